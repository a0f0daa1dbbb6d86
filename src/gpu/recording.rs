//! Command buffers that are recorded once and submitted many times.

use ash::vk;

use super::marks::OwnMark;
use super::{Context, Pipeline};
use crate::error::Result;
use crate::narrow;

const MAX_SPARE_POOLS: usize = 16;
/// A pool keeps the memory of its commands, so one that held more than this is not used again.
const MAX_SPARE_DISPATCHES: usize = 4096;

/// One side of a global memory barrier.
#[derive(Clone, Copy)]
pub(super) struct Stage(vk::PipelineStageFlags, vk::AccessFlags);

impl Stage {
    const READ_WRITE: vk::AccessFlags =
        vk::AccessFlags::from_raw(vk::AccessFlags::MEMORY_READ.as_raw() | vk::AccessFlags::MEMORY_WRITE.as_raw());
    const COMPUTE: Self = Self(
        vk::PipelineStageFlags::COMPUTE_SHADER,
        vk::AccessFlags::from_raw(vk::AccessFlags::SHADER_READ.as_raw() | vk::AccessFlags::SHADER_WRITE.as_raw()),
    );
    pub const TRANSFER: Self = Self(vk::PipelineStageFlags::TRANSFER, Self::READ_WRITE);
    pub const HOST: Self = Self(vk::PipelineStageFlags::HOST, vk::AccessFlags::HOST_READ);
    /// Whatever earlier submissions did.
    pub const ANY: Self =
        Self(vk::PipelineStageFlags::from_raw(Self::COMPUTE.0.as_raw() | Self::TRANSFER.0.as_raw()), Self::READ_WRITE);
}

impl Context {
    pub(super) fn begin(&self, commands: vk::CommandBuffer, usage: vk::CommandBufferUsageFlags) -> Result<()> {
        // SAFETY: callers own the command buffer and its pool, and it is not pending.
        unsafe { self.device.begin_command_buffer(commands, &vk::CommandBufferBeginInfo::default().flags(usage)) }
            .map_err(|cause| self.refused("vkBeginCommandBuffer", cause))
    }

    pub(super) fn end(&self, commands: vk::CommandBuffer) -> Result<()> {
        // SAFETY: callers own the command buffer, and it is recording.
        unsafe { self.device.end_command_buffer(commands) }.map_err(|cause| self.refused("vkEndCommandBuffer", cause))
    }

    pub(super) fn barrier(&self, commands: vk::CommandBuffer, from: Stage, to: Stage) {
        let memory = [vk::MemoryBarrier::default().src_access_mask(from.1).dst_access_mask(to.1)];
        // SAFETY: callers own the command buffer, and it is recording.
        unsafe { self.device.cmd_pipeline_barrier(commands, from.0, to.0, Default::default(), &memory, &[], &[]) };
    }
}

/// A command pool with one owner, who keeps it until its command buffers have run.
pub(super) struct Pool {
    context: &'static Context,
    raw: vk::CommandPool,
}

impl Pool {
    pub fn new(context: &'static Context) -> Result<Self> {
        let spare = context.spare_pools.lock().pop();
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(context.adapter.queue_family);
        // SAFETY: the device is alive.
        let raw = spare.map_or_else(|| unsafe { context.device.create_command_pool(&info, None) }, Ok);
        Ok(Self { context, raw: raw.map_err(|cause| context.refused("vkCreateCommandPool", cause))? })
    }

    pub fn command_buffer(&self) -> Result<vk::CommandBuffer> {
        let info = vk::CommandBufferAllocateInfo::default().command_pool(self.raw).command_buffer_count(1);
        // SAFETY: the pool has one owner.
        let buffers = unsafe { self.context.device.allocate_command_buffers(&info) };
        Ok(buffers.map_err(|cause| self.context.refused("vkAllocateCommandBuffers", cause))?[0])
    }

    pub fn reset(&self) -> Result<()> {
        // SAFETY: the pool has one owner, who resets it only when nothing of it is pending.
        unsafe { self.context.device.reset_command_pool(self.raw, Default::default()) }
            .map_err(|cause| self.context.refused("vkResetCommandPool", cause))
    }

    /// Frees the pool's command buffers, and leaves the pool for the next recording.
    fn recycle(&mut self, commands: &[vk::CommandBuffer]) {
        if !commands.is_empty() {
            // SAFETY: they are this pool's, and none is pending.
            unsafe { self.context.device.free_command_buffers(self.raw, commands) };
        }
        let mut spare = self.context.spare_pools.lock();
        if spare.len() < MAX_SPARE_POOLS {
            spare.push(std::mem::take(&mut self.raw));
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: nothing of the pool is pending, and a null handle is ignored.
        unsafe { self.context.device.destroy_command_pool(self.raw, None) };
    }
}

/// A submission of its own, so that none runs into a driver's watchdog.
pub(super) struct Submission {
    pub commands: vk::CommandBuffer,
    pub mark: Option<OwnMark>,
}

pub struct Recording {
    pool: Pool,
    pub(super) submissions: Vec<Submission>,
    queries: vk::QueryPool,
    stamps: u32,
    dispatches: usize,
}

impl Recording {
    /// The times of the stamps in the last run, in nanoseconds. The run must be over.
    pub fn timestamps(&self) -> Result<Vec<f64>> {
        let context = self.pool.context;
        let mut ticks = vec![0u64; self.stamps as usize];
        if !ticks.is_empty() {
            // SAFETY: the pool has this many queries, and each result is one u64.
            unsafe {
                context.device.get_query_pool_results(self.queries, 0, &mut ticks, vk::QueryResultFlags::TYPE_64)
            }
            .map_err(|cause| context.refused("reading timestamps", cause))?;
        }
        let tick = f64::from(context.adapter.tick.unwrap_or(0.0));
        Ok(ticks.iter().map(|&count| ticks_between(ticks[0], count, context.adapter.tick_bits) as f64 * tick).collect())
    }
}

/// A timestamp has only its low `bits`, and wraps there: Intel's has 36.
fn ticks_between(start: u64, end: u64, bits: u32) -> u64 {
    end.wrapping_sub(start) & u64::MAX.unbounded_shr(u64::BITS.saturating_sub(bits))
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.dispatches <= MAX_SPARE_DISPATCHES {
            self.pool.recycle(&self.submissions.iter().map(|submission| submission.commands).collect::<Vec<_>>());
        }
        // SAFETY: queued work holds the recording, so none uses the queries; a null handle is ignored.
        unsafe { self.pool.context.device.destroy_query_pool(self.queries, None) };
    }
}

pub struct Recorder {
    context: &'static Context,
    recording: Recording,
    commands: vk::CommandBuffer,
    bound: vk::Pipeline,
    stamp_capacity: u32,
    may_repeat: bool,
    writes_mapped_memory: bool,
}

impl Recorder {
    /// Starts a recording with room for `stamps` timestamps, where the device has them.
    pub fn new(context: &'static Context, stamps: u64, may_repeat: bool, writes_mapped_memory: bool) -> Result<Self> {
        let stamp_capacity =
            if context.adapter.tick.is_some() { narrow::to_u32("the timestamp count", stamps)? } else { 0 };
        let recording = Recording {
            pool: Pool::new(context)?,
            submissions: Vec::new(),
            queries: Default::default(),
            stamps: 0,
            dispatches: 0,
        };
        let mut recorder = Self {
            context,
            recording,
            commands: Default::default(),
            bound: Default::default(),
            stamp_capacity,
            may_repeat,
            writes_mapped_memory,
        };
        recorder.begin_submission()?;
        if stamp_capacity > 0 {
            let info =
                vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(stamp_capacity);
            // SAFETY: the device is alive, and the command buffer is recording.
            unsafe {
                let queries = context.device.create_query_pool(&info, None);
                recorder.recording.queries = queries.map_err(|cause| context.refused("vkCreateQueryPool", cause))?;
                context.device.cmd_reset_query_pool(recorder.commands, recorder.recording.queries, 0, stamp_capacity);
            }
        }
        Ok(recorder)
    }

    fn begin_submission(&mut self) -> Result<()> {
        self.commands = self.recording.pool.command_buffer()?;
        self.recording.submissions.push(Submission { commands: self.commands, mark: None });
        self.bound = vk::Pipeline::null();
        self.context.begin(self.commands, vk::CommandBufferUsageFlags::SIMULTANEOUS_USE)?;
        self.context.barrier(self.commands, Stage::ANY, Stage::COMPUTE);
        Ok(())
    }

    /// The barrier holds back the submission's mark, and serves the transfers that come next too.
    fn end_submission(&mut self) -> Result<()> {
        self.context.barrier(self.commands, Stage::ANY, Stage::TRANSFER);
        if self.writes_mapped_memory {
            self.context.barrier(self.commands, Stage::ANY, Stage::HOST);
        }
        if let Some(submission) = self.recording.submissions.last_mut().filter(|_| self.may_repeat) {
            submission.mark = OwnMark::record(self.context, self.commands)?;
        }
        self.context.end(self.commands)
    }

    /// Starts a new submission, which is also a barrier.
    pub fn cut(&mut self) -> Result<()> {
        self.end_submission()?;
        self.begin_submission()
    }

    /// How many have been started.
    pub fn submissions(&self) -> usize {
        self.recording.submissions.len()
    }

    pub fn barrier(&mut self) {
        self.context.barrier(self.commands, Stage::COMPUTE, Stage::COMPUTE);
    }

    /// Launches `groups` workgroups. The caller has checked every address in `push` against its buffer.
    pub fn dispatch(&mut self, pipeline: Pipeline, push: &[u32], groups: u32) {
        // SAFETY: words have no padding, and bytes need no alignment.
        let bytes = unsafe { std::slice::from_raw_parts(push.as_ptr().cast::<u8>(), size_of_val(push)) };
        self.recording.dispatches += 1;
        let (device, commands) = (&self.context.device, self.commands);
        // SAFETY: the command buffer is recording, pipelines are never destroyed, and all share this layout.
        unsafe {
            if std::mem::replace(&mut self.bound, pipeline.0) != pipeline.0 {
                device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::COMPUTE, pipeline.0);
            }
            device.cmd_push_constants(commands, self.context.layout, vk::ShaderStageFlags::COMPUTE, 0, bytes);
            device.cmd_dispatch(commands, groups, 1, 1);
        }
    }

    /// Notes when everything before it has finished, while there is room.
    pub fn stamp(&mut self) {
        let Recording { queries, stamps, .. } = &mut self.recording;
        if *stamps < self.stamp_capacity {
            let stage = vk::PipelineStageFlags::BOTTOM_OF_PIPE;
            // SAFETY: the command buffer is recording, and the query exists and was reset.
            unsafe { self.context.device.cmd_write_timestamp(self.commands, stage, *queries, *stamps) };
            *stamps += 1;
        }
    }

    pub fn finish(mut self) -> Result<Recording> {
        self.end_submission()?;
        Ok(self.recording)
    }
}

#[cfg(test)]
mod tests {
    use super::ticks_between;

    #[test]
    fn timestamps_wrap_at_their_valid_bits() {
        assert_eq!(ticks_between((1 << 36) - 3, 4, 36), 7);
        assert_eq!(ticks_between(u64::MAX - 2, 1 << 40, 64), (1 << 40) + 3);
    }
}

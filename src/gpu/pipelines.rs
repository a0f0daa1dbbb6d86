//! Builds each kernel's pipeline once, in parallel, from the disk cache where it can.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use ash::vk;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::workers::Workers;
use super::{Context, compile};
use crate::error::{Error, Result};
use crate::kernel::{Kernel, sources};
use crate::leash::{self, Leash};
use crate::{idle, kernel_cache, narrow, room};

/// Drivers' compilers recurse deeply.
const STACK_BYTES: usize = 16 << 20;
static BUILDERS: Workers = Workers::new("geist-vk build", 32, STACK_BYTES);
const PREBUILDERS: usize = 16;
/// What the compilers may take for one kernel. Neither survives an allocation that fails.
const BUILD_BYTES: usize = 64 << 20;

/// What RADV, Intel's drivers and NVK call the count of registers that went to memory, and AMD's drivers their bytes.
const SPILL_NAMES: [&str; 4] = ["Spilled VGPRs", "Spill Count", "Spills to memory", "scratchMemUsageInBytes"];

/// Lives as long as its device.
#[derive(Clone, Copy, Debug)]
pub struct Pipeline(pub(super) vk::Pipeline);

type Slot = Arc<OnceLock<Result<Pipeline>>>;

pub struct Pipelines {
    context: &'static Context,
    slots: Mutex<FxHashMap<Kernel, Slot>>,
    spilling: Mutex<Arc<FxHashSet<Kernel>>>,
    misses: AtomicUsize,
}

/// What the cache keeps of a kernel.
struct Entry {
    code: Vec<u32>,
    driver_data: Vec<u8>,
    /// A driver says so only when it compiles.
    spills: bool,
}

impl Entry {
    /// The SPIR-V's length in words, the SPIR-V, the driver's own data, and a byte for `spills`.
    fn pack(&self) -> Vec<u8> {
        let code: Vec<_> = self.code.iter().flat_map(|word| word.to_le_bytes()).collect();
        [&(self.code.len() as u64).to_le_bytes(), &code[..], &self.driver_data, &[self.spills.into()]].concat()
    }

    fn unpack(file: &[u8]) -> Option<Self> {
        let (len, rest) = file.split_first_chunk()?;
        let (code, rest) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*len)).ok()?.checked_mul(4)?)?;
        let (&spills, driver_data) = rest.split_last()?;
        let code: Vec<_> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        is_whole_module(&code).then(|| Self { code, driver_data: driver_data.into(), spills: spills == 1 })
    }
}

/// Whether the words are a SPIR-V header and whole instructions, up to the end of a function. Drivers do not check.
fn is_whole_module(code: &[u32]) -> bool {
    const MAGIC: u32 = 0x0723_0203;
    const FUNCTION_END: u32 = 1 << 16 | 56;
    let [MAGIC, _, _, _, 0, instructions @ ..] = code else { return false };
    let mut rest = instructions;
    while let [first @ 0x1_0000..=u32::MAX, _, ..] = rest {
        rest = rest.get((first >> 16) as usize..).unwrap_or_default();
    }
    rest == [FUNCTION_END]
}

/// Does nothing if the threads cannot start, or have no room to compile all at once.
fn in_parallel<T: Sync>(jobs: &[T], build: impl Fn(&T) + Sync) {
    if !jobs.is_empty()
        && let Some(pool) = BUILDERS.get()
        && room::ensure("compilers", BUILD_BYTES * pool.current_num_threads().min(jobs.len())).is_ok()
    {
        pool.in_place_scope_fifo(|scope| jobs.iter().for_each(|job| scope.spawn_fifo(|_| build(job))));
    }
}

impl Pipelines {
    pub fn new(context: &'static Context) -> Self {
        Self { context, slots: Mutex::default(), spilling: Mutex::default(), misses: AtomicUsize::new(0) }
    }

    /// How many kernels [`Self::get`] has had to build.
    pub fn misses(&self) -> usize {
        self.misses.load(Ordering::Relaxed)
    }

    /// The kernels built so far that spill registers, by their driver's word.
    pub fn spilling(&self) -> Arc<FxHashSet<Kernel>> {
        Arc::clone(&self.spilling.lock())
    }

    /// The pipeline of each kernel, or why it could not be built. The next call tries a failed one again.
    pub fn get(&self, kernels: &[&Kernel]) -> Vec<Result<Pipeline>> {
        let mut missing = Vec::new();
        let mut known = self.slots.lock();
        let mut slot_of = |kernel| match known.get(kernel) {
            Some(slot) if !matches!(slot.get(), Some(Err(_))) => Arc::clone(slot),
            _ => {
                let slot = Slot::default();
                known.insert(Kernel::clone(kernel), Arc::clone(&slot));
                missing.push((kernel, Arc::clone(&slot)));
                slot
            }
        };
        // Dispatches that come from one template share their kernel, which need be hashed only once.
        let mut by_address = FxHashMap::default();
        let shared_slot =
            |&kernel| Arc::clone(by_address.entry(std::ptr::from_ref(kernel)).or_insert_with(|| slot_of(kernel)));
        let slots: Vec<Slot> = kernels.iter().map(shared_slot).collect();
        drop(known);
        self.misses.fetch_add(missing.len(), Ordering::Relaxed);

        // Without threads, or room for them all to work at once, the caller builds one kernel at a time.
        in_parallel(&missing, |(kernel, slot)| _ = slot.get_or_init(|| self.build(kernel)));
        // Waits for any that another thread is building.
        kernels.iter().zip(slots).map(|(kernel, slot)| slot.get_or_init(|| self.build(kernel)).clone()).collect()
    }

    /// Whether the kernel has been asked for, whatever came of it.
    pub fn knows(&self, kernel: &Kernel) -> bool {
        self.slots.lock().contains_key(kernel)
    }

    /// Builds kernels that nobody needs yet, with the time that other threads leave. That may be little, so
    /// [`Self::get`] never waits for these threads: it builds the same kernel again.
    pub fn prebuild(&self, kernels: &[&Kernel], leash: &Leash) -> Option<()> {
        let build = |kernel: &Kernel| {
            let built = self.build(kernel);
            // Compilers make static objects as they first need them.
            leash::stop_at_exit();
            let mut slots = self.slots.lock();
            if !slots.contains_key(kernel) {
                slots.insert(kernel.clone(), Arc::new(built.into()));
            } else if let Ok(Pipeline(spare)) = built {
                // SAFETY: nobody else has seen it.
                unsafe { self.context.device.destroy_pipeline(spare, None) };
            }
        };
        room::ensure("compilers", BUILD_BYTES * PREBUILDERS.min(kernels.len())).ok()?;
        idle::each(kernels, PREBUILDERS, STACK_BYTES, leash, |kernel| _ = (!self.knows(kernel)).then(|| build(kernel)))
    }

    /// Names the kernel's code on this driver.
    fn key(&self, kernel: &Kernel) -> u128 {
        let (compiler, target) = (self.context.adapter.identity.compiler(), (kernel.subgroup, kernel.family.is_some()));
        sources::fingerprint(&format!("{}\n{compiler}{target:?}", kernel.source()))
    }

    fn pass_key(&self, kernels: &[Kernel]) -> u128 {
        xxh3_128(&kernels.iter().flat_map(|kernel| self.key(kernel).to_le_bytes()).collect::<Vec<_>>())
    }

    /// Whether these kernels have given a known answer on this driver before.
    pub fn have_passed(&self, kernels: &[Kernel]) -> bool {
        kernel_cache::load(self.pass_key(kernels)).is_some_and(|contents| contents.is_empty())
    }

    pub fn remember_pass(&self, kernels: &[Kernel]) {
        kernel_cache::store(self.pass_key(kernels), &[]);
    }

    fn build(&self, kernel: &Kernel) -> Result<Pipeline> {
        let start = std::time::Instant::now();
        room::ensure("compiling a kernel", BUILD_BYTES)?;
        let key = self.key(kernel);
        let subgroup = kernel.subgroup.map(|width| narrow::to_u32("the subgroup width", width)).transpose()?;
        let create = |code: &[u32], driver_data: &[u8]| {
            self.create(code, driver_data, subgroup).map_err(|cause| match cause {
                vk::Result::ERROR_DEVICE_LOST => self.context.lost("vkCreateComputePipelines", cause),
                _ => Error::Kernel(format!("the driver refused kernel {}: {cause:?}", kernel.label())),
            })
        };
        let cached = kernel_cache::load(key).and_then(|file| Entry::unpack(&file));
        let (pipeline, spills) = match cached.map(|entry| (create(&entry.code, &entry.driver_data), entry.spills)) {
            // The entry may be what the driver refuses.
            None | Some((Err(Error::Kernel(_)), _)) => {
                let code = compile(kernel)?;
                let (pipeline, driver_data) = create(&code, &[])?;
                let counts_spills = |(name, count): &(String, u64)| SPILL_NAMES.contains(&name.as_str()) && *count > 0;
                let spills = self.statistics(pipeline).iter().any(counts_spills);
                kernel_cache::store(key, &Entry { code, driver_data, spills }.pack());
                (pipeline, spills)
            }
            Some((created, spills)) => (created?.0, spills),
        };
        if spills {
            Arc::make_mut(&mut self.spilling.lock()).insert(kernel.clone());
        }
        let figures =
            || String::from_iter(self.statistics(pipeline).iter().map(|(name, value)| format!(", {name} {value}")));
        log::debug!("built {} in {:.0?}{}", kernel.label(), start.elapsed(), figures());
        Ok(pipeline)
    }

    /// Returns the pipeline, and what the driver would keep of it.
    fn create(
        &self,
        code: &[u32],
        driver_data: &[u8],
        subgroup: Option<u32>,
    ) -> ash::prelude::VkResult<(Pipeline, Vec<u8>)> {
        let Context { device, layout, adapter, statistics, .. } = self.context;
        let mut width = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default()
            .required_subgroup_size(subgroup.unwrap_or(0));
        let mut stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE).name(c"main");
        if subgroup.is_some() {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            if adapter.pins_subgroup {
                stage = stage.push_next(&mut width);
            }
        }
        let flags =
            if statistics.is_some() { vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR } else { Default::default() };
        // SAFETY: the code is the compiler's and the data is this driver's, each fresh or from this user's cache. The
        // module and the cache are this call's own, and a null cache is allowed.
        unsafe {
            let module = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(code), None)?;
            let cache_info = vk::PipelineCacheCreateInfo::default().initial_data(driver_data);
            let cache = device.create_pipeline_cache(&cache_info, None).ok();
            let info =
                vk::ComputePipelineCreateInfo::default().flags(flags).stage(stage.module(module)).layout(*layout);
            let created = device.create_compute_pipelines(cache.unwrap_or_default(), &[info], None);
            let kept = cache.and_then(|cache| device.get_pipeline_cache_data(cache).ok()).unwrap_or_default();
            device.destroy_pipeline_cache(cache.unwrap_or_default(), None);
            device.destroy_shader_module(module, None);
            created.map(|pipelines| (Pipeline(pipelines[0]), kept)).map_err(|(_, cause)| cause)
        }
    }

    /// Register counts and the like, in the driver's words.
    pub fn statistics(&self, pipeline: Pipeline) -> Vec<(String, u64)> {
        let Some(functions) = &self.context.statistics else { return Vec::new() };
        let info = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline.0);
        // SAFETY: the pipeline was made to keep statistics.
        let all = unsafe { functions.get_pipeline_executable_statistics(&info) }.unwrap_or_default();
        let counts = all.iter().filter(|figure| figure.format == vk::PipelineExecutableStatisticFormatKHR::UINT64);
        counts
            // SAFETY: the format says which member of the union is set.
            .map(|figure| (figure.name_as_c_str().unwrap_or_default().to_string_lossy(), unsafe { figure.value.u64 }))
            .map(|(name, value)| (name.into_owned(), value))
            .collect()
    }
}

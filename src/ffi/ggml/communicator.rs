//! ggml's all-reduce, which `--split-mode tensor` needs after each attention and each feed-forward.

use parking_lot::Mutex;

use super::abi::{FLAG_COMPUTE, Object, RawTensor};
use super::device::Gpu;
use super::{backend, buffer, decode, host};
use crate::backend::Stream;
use crate::backend::all_reduce::{AllReduce, Rank};
use crate::error::Result;
use crate::ffi::guard::guard;
use crate::quant::Type;

pub struct Communicator {
    /// The host frees a communicator before its backends.
    members: Vec<(&'static Gpu, &'static Mutex<Stream>)>,
    all_reduce: AllReduce,
}

/// None unless each backend is ours, on a device of its own. The host then adds up by itself.
pub unsafe extern "C" fn new(backends: *const Object, count: usize) -> Option<Box<Communicator>> {
    // SAFETY: the host passes this many living backends.
    let members = (0..count).map(|nth| unsafe { backend::parts(backends.add(nth).read()) });
    let members: Vec<_> = members.collect::<Option<_>>()?;
    let is_first = |nth: usize| members[..nth].iter().all(|earlier| !std::ptr::eq(earlier.0, members[nth].0));
    (count > 0 && (0..count).all(is_first))
        .then(|| Box::new(Communicator { members, all_reduce: AllReduce::default() }))
}

pub extern "C" fn free(communicator: Option<Box<Communicator>>) {
    _ = guard(|| {
        drop(communicator);
        Ok(())
    });
}

impl Communicator {
    /// Their common length, if all are f32 without gaps.
    fn length(tensors: &[&RawTensor]) -> Option<u64> {
        let length = |raw: &RawTensor| {
            let tensor = decode::layout(host::get(), raw).ok()?;
            (tensor.ty == Type::F32 && tensor.is_packed()).then(|| tensor.elements())
        };
        length(tensors[0]).filter(|&first| tensors.iter().all(|tensor| length(tensor) == Some(first)))
    }

    fn run(&mut self, tensors: &[&RawTensor], len: u64) -> Result<()> {
        let mut streams = Vec::from_iter(self.members.iter().map(|member| member.1.lock()));
        let mut ranks = Vec::new();
        for (((gpu, _), stream), tensor) in self.members.iter().zip(&mut streams).zip(tensors) {
            let contributes = !host::get().flags_compute || tensor.flags & FLAG_COMPUTE != 0;
            ranks.push(Rank { stream, place: buffer::locate_on(gpu, tensor)?, contributes });
        }
        self.all_reduce.run(&mut ranks, len)
    }
}

/// Gives false for tensors that the host must add up itself.
pub unsafe extern "C" fn all_reduce(communicator: &mut Communicator, tensors: *const &RawTensor) -> bool {
    // SAFETY: the host passes a tensor for each backend, of which there is at least one.
    let tensors = unsafe { std::slice::from_raw_parts(tensors, communicator.members.len()) };
    let Ok(Some(len @ 1..)) = guard(|| Ok(Communicator::length(tensors))) else { return false };
    let outcome = guard(|| communicator.run(tensors, len));
    // The host cannot hear of a failure here, and would go on from a part of the sum on any of the devices.
    for (gpu, _) in &communicator.members {
        _ = gpu.must("adding up over devices", || outcome.clone());
    }
    true
}

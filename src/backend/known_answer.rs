//! Checks each family of tuned kernels against answers worked out on the host, before its first use on a driver.
//! Drivers have compiled valid kernels to wrong ones, and said nothing.

use std::sync::Arc;

use half::f16;

use super::fallback::{self, Site};
use super::{Device, Memory, Options};
use crate::caps::Caps;
use crate::error::Result;
use crate::feature::{Feature, Features};
use crate::graph::Node;
use crate::kernel::Kernel;
use crate::narrow;
use crate::op::Op;
use crate::plan::Plan;
use crate::quant::Type;
use crate::tensor::{DIMS, REGION_ALIGNMENT, Region, Tensor};

/// Of the largest answer. Tuned kernels round their inputs to 8 bits at the coarsest.
const TOLERANCE: f32 = 0.03;
/// Every input is a whole multiple of this, which each type holds exactly.
const STEP: f32 = 1.0 / 64.0;

/// The length of the sums in a product, which is enough for workgroups to share them; and its rows.
const DEPTH: usize = 4352;
const ROWS: usize = 64;
/// The length of the sums in a convolution.
const PLANES: usize = 256;
/// The head size of attention, and its keys. A software driver takes half a minute to build for larger heads.
const HEAD: usize = 32;
const KEYS: usize = 256;
const ATTENTION_SCALE: f32 = 0.25;

/// A node, and the answer at an index of its result.
struct Case {
    node: Node,
    answer: fn(usize) -> f32,
}

/// Element `index` of source number `source`, in steps. It has no short period.
fn steps(source: usize, index: usize) -> i8 {
    let mixed = (index + 1).wrapping_mul(index + 7919 * (source + 1)).wrapping_mul(0x9E37_79B1);
    mixed.to_le_bytes()[3].cast_signed() / 2
}

fn value(source: usize, index: usize) -> f32 {
    f32::from(steps(source, index)) * STEP
}

fn contents(source: usize, tensor: &Tensor) -> Result<Vec<u8>> {
    let indexes = 0..narrow::to_usize("a length", tensor.elements())?;
    Ok(match tensor.ty {
        Type::F16 => indexes.flat_map(|index| f16::from_f32(value(source, index)).to_le_bytes()).collect(),
        Type::Q8_0 => {
            let bytes: Vec<_> = indexes.map(|index| steps(source, index).cast_unsigned()).collect();
            bytes.chunks(32).flat_map(|block| [&f16::from_f32(STEP).to_le_bytes(), block].concat()).collect()
        }
        _ => indexes.flat_map(|index| value(source, index).to_le_bytes()).collect(),
    })
}

fn product_answer(index: usize) -> f32 {
    (0..DEPTH).map(|at| value(0, index % ROWS * DEPTH + at) * value(1, index / ROWS * DEPTH + at)).sum()
}

/// The image is `PLANES` planes of `ROWS` pixels, and each kernel is one pixel.
fn convolution_answer(index: usize) -> f32 {
    (0..PLANES).map(|at| value(0, index / ROWS * PLANES + at) * value(1, at * ROWS + index % ROWS)).sum()
}

fn attention_answer(index: usize) -> f32 {
    let score = |key| (0..HEAD).map(|at| value(0, index / HEAD * HEAD + at) * value(1, key * HEAD + at)).sum::<f32>();
    let (sum, total) = (0..KEYS).fold((0.0, 0.0), |(sum, total), key| {
        let share = (score(key) * ATTENTION_SCALE).exp();
        (sum + share * value(2, key * HEAD + index % HEAD), total + share)
    });
    sum / total
}

fn tensor(ty: Type, ne: [usize; DIMS]) -> Tensor {
    Tensor::packed(ty, ne.map(|len| len as u64), Region::Nowhere)
}

fn cases() -> Vec<Case> {
    let case = |op, sources: &[Tensor], result, params: &[u32], answer| {
        let mut node = Node::new(op, sources, tensor(Type::F32, result));
        node.params[..params.len()].copy_from_slice(params);
        Case { node, answer }
    };
    let mut cases = Vec::new();
    for columns in [1, 5, 40] {
        let factors = [tensor(Type::Q8_0, [DEPTH, ROWS, 1, 1]), tensor(Type::F32, [DEPTH, columns, 1, 1])];
        cases.push(case(Op::MulMat, &factors, [ROWS, columns, 1, 1], &[], product_answer as fn(usize) -> f32));
    }
    for tokens in [1, 48] {
        let [queries, keys] = [tensor(Type::F32, [HEAD, tokens, 1, 1]), tensor(Type::F16, [HEAD, KEYS, 1, 1])];
        let scale = [ATTENTION_SCALE.to_bits()];
        cases.push(case(Op::FlashAttnExt, &[queries, keys, keys], [HEAD, 1, tokens, 1], &scale, attention_answer));
    }
    let factors = [tensor(Type::F16, [1, 1, PLANES, ROWS]), tensor(Type::F32, [ROWS, 1, PLANES, 1])];
    cases.push(case(Op::Conv2d, &factors, [ROWS, 1, ROWS, 1], &[1, 1, 0, 0, 1, 1], convolution_answer));
    cases
}

fn families<'a>(kernels: impl IntoIterator<Item = &'a Kernel>) -> Features {
    kernels.into_iter().filter_map(|kernel| kernel.family).collect()
}

impl Case {
    fn kernels(&self, caps: &Caps) -> Vec<Kernel> {
        let plan = Plan::new(std::slice::from_ref(&self.node), caps);
        plan.iter().flat_map(Plan::dispatches).map(|dispatch| dispatch.kernel.clone()).collect()
    }

    fn tensors(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.node.sources.iter_mut().flatten().map(|source| &mut source.tensor).chain([&mut self.node.dst])
    }

    fn is_answered_by(&self, result: &[u8]) -> bool {
        /// A sample keeps the host's share of the work short. The stride is prime, so it meets every row and column.
        const STRIDE: usize = 13;
        let found = result.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word));
        let stride = if result.len() > size_of::<[f32; ROWS]>() { STRIDE } else { 1 };
        let pairs: Vec<_> =
            found.enumerate().step_by(stride).map(|(index, found)| (found, (self.answer)(index))).collect();
        let limit = TOLERANCE * pairs.iter().map(|pair| pair.1.abs()).fold(0.0, f32::max);
        pairs.iter().all(|(found, wanted)| (found - wanted).abs() <= limit)
    }
}

/// Runs the cases as one graph, so that their kernels build side by side. Gives whether each was right.
fn run(device: &Arc<Device>, options: Options, cases: &mut [&mut Case]) -> Result<Vec<bool>> {
    let mut size = 0;
    for tensor in cases.iter_mut().flat_map(|case| case.tensors()) {
        tensor.offset = size;
        size += tensor.bytes().next_multiple_of(REGION_ALIGNMENT);
    }
    let buffer = device.allocate(size, Memory::Device, options.strict)?;
    // NaN, so that a result that is never written is wrong.
    buffer.fill(0, size, 0xFF)?;
    for case in cases.iter_mut() {
        case.tensors().for_each(|tensor| tensor.region = Region::Buffer(buffer.id()));
        for (source, tensor) in case.node.inputs().enumerate() {
            buffer.write(tensor.offset, &contents(source, tensor)?)?;
        }
    }
    device.unvetted_stream(options)?.compute(cases.iter().map(|case| case.node.clone()).collect(), None)?;
    let check = |case: &&mut Case| {
        let mut result = vec![0; narrow::to_usize("a length", case.node.dst.bytes())?];
        buffer.read(case.node.dst.offset, &mut result).map(|()| case.is_answered_by(&result))
    };
    cases.iter().map(check).collect()
}

/// Checks the families in `plan` that have not been checked, and gives up those that fail.
pub fn vet(device: &Arc<Device>, options: Options, caps: &Caps, plan: &Plan) -> Result<()> {
    let used = families(plan.dispatches().map(|dispatch| &dispatch.kernel));
    let is_new = |&family: &Feature| !device.vetted.lock().contains(&(caps.features, family));
    let new: Features = used.iter().filter(is_new).collect();
    if new == Features::default() {
        return Ok(());
    }
    let pipelines = &device.opened()?.pipelines;
    let (mut due, kernels): (Vec<_>, Vec<_>) = (cases().into_iter())
        .map(|case| (case.kernels(caps), case))
        .filter(|(kernels, _)| {
            families(kernels).iter().any(|family| new.has(family)) && !pipelines.have_passed(kernels)
        })
        .map(|(kernels, case)| (case, kernels))
        .unzip();
    let verdicts =
        if due.is_empty() { Vec::new() } else { run(device, options, &mut due.iter_mut().collect::<Vec<_>>())? };
    // If a kernel did not build, others ran in its place, and the plan will be made again.
    if device.caps().without(options.disabled) != *caps {
        return Ok(());
    }
    for ((case, kernels), right) in due.iter().zip(&kernels).zip(verdicts) {
        if right {
            pipelines.remember_pass(kernels);
            continue;
        }
        for family in families(kernels).iter().filter(|&family| device.caps().has(family)) {
            let (name, driver) = (family.name(), &device.identity().driver);
            let reason = format!("the {name} kernels missed the known answer to {} on {driver}", case.node);
            fallback::note(Site::PlainKernel, &reason, 0, options.strict)?;
            device.give_up_on(family);
        }
    }
    let left = device.caps();
    device.vetted.lock().extend(new.iter().filter(|&family| left.has(family)).map(|family| (caps.features, family)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_family_has_a_case() {
        let all = [Caps::large(), Caps::large().without(Features::default().with(Feature::Coopmat))];
        let kernels: Vec<_> = cases().iter().flat_map(|case| all.map(|caps| case.kernels(&caps))).flatten().collect();
        let covered: Vec<_> = families(&kernels).iter().collect();
        assert_eq!(covered, [Feature::IntDot, Feature::Coopmat, Feature::MatVec, Feature::Gemm, Feature::Attention]);
    }

    #[test]
    fn only_the_answer_passes() {
        for case in cases() {
            let count = usize::try_from(case.node.dst.elements()).unwrap();
            let passes = |result: &dyn Fn(usize) -> f32| {
                case.is_answered_by(&(0..count).flat_map(|index| result(index).to_le_bytes()).collect::<Vec<_>>())
            };
            assert!(passes(&case.answer));
            assert!(!passes(&|_| f32::NAN) && !passes(&|_| 0.0) && !passes(&|index| (case.answer)(index ^ 1)));
        }
    }
}

//! Checks each family of tuned kernels against answers worked out on the host, before its first use on a driver.
//! Drivers have compiled valid kernels to wrong ones, and said nothing.

mod case;

use std::sync::Arc;

use self::case::{Case, Value};
use super::fallback::{self, Site};
use super::{Device, Memory, Options};
use crate::caps::Caps;
use crate::error::{Error, Result};
use crate::feature::{Feature, Features};
use crate::graph::Node;
use crate::kernel::Kernel;
use crate::op::Op;
use crate::plan::Plan;
use crate::quant::Type;
use crate::tensor::{Region, Tensor};
use crate::{narrow, quirks};

/// The length of the sums in a matmul, which is enough for workgroups to share them; and its rows.
const DEPTH: usize = 4352;
const ROWS: usize = 64;
/// The length of other sums.
const SHORT_DEPTH: usize = 256;
/// The head size of attention, and its keys. A software driver takes half a minute to build for larger heads.
const HEAD: usize = 32;
const KEYS: usize = 256;

struct Check {
    name: &'static str,
    case: Case,
    answer: Value,
}

fn check(name: &'static str, build: &dyn Fn(&mut Case) -> Value) -> Check {
    let mut case = Case::default();
    let last = build(&mut case);
    let (case, answer) = case.finish(&last);
    Check { name, case, answer }
}

/// Sums and maxima over parts of a subgroup and over several, in rows that leave some threads idle.
fn subgroup_checks() -> [Check; 3] {
    let norm = |op, shape| {
        move |case: &mut Case| {
            let x = case.input(Type::F32, shape);
            case.norm(op, &x)
        }
    };
    [
        check("a norm of short rows", &norm(Op::RmsNorm, [20, 37])),
        check("a norm of long rows", &norm(Op::Norm, [DEPTH + 3, 3])),
        check("a soft-max", &|case| {
            let scores = case.input(Type::F32, [KEYS + 5, 1]);
            case.masked_soft_max(&scores)
        }),
    ]
}

fn checks(caps: &Caps) -> Vec<Check> {
    let after_norm = |op, ty, [len, rows, columns]: [usize; 3]| {
        move |case: &mut Case| {
            let x = case.input(Type::F32, [len, columns]);
            let normal = case.norm(op, &x);
            case.matmul(ty, rows, &normal)
        }
    };
    // With this many, the mat-vec holds an input of floats in shared memory. The last workgroup has some spare threads.
    let many_rows = usize::try_from(5 * caps.cores + 3).unwrap_or(ROWS);
    vec![
        check("a token's matmul", &after_norm(Op::RmsNorm, Type::Q8_0, [DEPTH, ROWS, 1])),
        check("a matmul of five tokens", &after_norm(Op::RmsNorm, Type::Q8_0, [DEPTH, ROWS, 5])),
        check("a prompt's matmul", &after_norm(Op::RmsNorm, Type::Q8_0, [DEPTH, ROWS, 40])),
        check("a token's matmul with f16", &after_norm(Op::RmsNorm, Type::F16, [SHORT_DEPTH, many_rows, 1])),
        check("a matmul after a layer norm", &after_norm(Op::Norm, Type::F16, [SHORT_DEPTH, ROWS + 5, 1])),
        check("a matmul after a soft-max", &|case| {
            let scores = case.input(Type::F32, [KEYS, 1]);
            let weights = case.masked_soft_max(&scores);
            case.matmul(Type::F16, ROWS + 5, &weights)
        }),
        check("a new token's attention", &|case| {
            let [q, k, v] = [(); 3].map(|()| case.input(Type::F32, [HEAD, 1]));
            let [q, k] = case.rotated([q, k]);
            let [k, v] = [k, v].map(|row| {
                let cache = case.cache([HEAD, HEAD]);
                case.appended(&cache, &row)
            });
            case.attention(&q, &k, &v)
        }),
        check("a prompt's attention", &|case| {
            let (q, [k, v]) = (case.input(Type::F32, [HEAD, 48]), [(); 2].map(|()| case.cache([HEAD, KEYS])));
            case.attention(&q, &k, &v)
        }),
        check("a prompt's matmul after a layer norm", &after_norm(Op::Norm, Type::Q8_0, [DEPTH, ROWS, 40])),
        check("a prompt's matmul with bf16", &after_norm(Op::RmsNorm, Type::BF16, [SHORT_DEPTH, ROWS, 40])),
        check("a convolution", &|case| case.convolution([ROWS, SHORT_DEPTH, ROWS])),
        check("a router's matmul", &after_norm(Op::RmsNorm, Type::F32, [DEPTH, 5, 3])),
    ]
}

fn families<'a>(kernels: impl IntoIterator<Item = &'a Kernel>) -> Features {
    kernels.into_iter().filter_map(|kernel| kernel.family).collect()
}

impl Check {
    fn kernels(&self, caps: &Caps) -> Vec<Kernel> {
        let plan = Plan::new(&self.case.nodes, caps);
        plan.iter().flat_map(Plan::kernels).cloned().collect()
    }

    /// What to give up if the answer is wrong. A layout that the driver never promised is the first suspect.
    fn suspects(&self, caps: &Caps) -> Features {
        let (kernels, layout) = (self.kernels(caps), Features::default().with(Feature::KnownLayout));
        if families(&kernels).has(Feature::Bf16) {
            // The checks before this one have vouched for the rest.
            return Features::default().with(Feature::Bf16);
        }
        if self.kernels(&caps.without(layout)) == kernels { families(&kernels) } else { layout }
    }

    fn passes(&self, device: &Arc<Device>, options: Options) -> Result<bool> {
        let buffer = device.allocate(self.case.bytes, Memory::Device, options.strict)?;
        // NaN, so that a result that is never written is wrong.
        buffer.fill(0, self.case.bytes, 0xFF)?;
        self.case.inputs.iter().try_for_each(|input| buffer.write(input.tensor.offset, &input.bytes()))?;
        let place = |tensor: &mut Tensor| {
            if tensor.region == Region::Nowhere {
                tensor.region = Region::Buffer(buffer.id());
            }
        };
        let mut nodes: Vec<Node> = self.case.nodes.clone();
        nodes.iter_mut().flat_map(Node::tensors_mut).for_each(place);
        device.untested_stream(options)?.compute(nodes, None)?;
        let mut result = vec![0; narrow::to_usize("a length", self.answer.tensor.bytes())?];
        buffer.read(self.answer.tensor.offset, &mut result)?;
        Ok(self.answer.is_matched_by(&result))
    }

    fn convict(&self, suspect: Feature, device: &Device, options: Options) -> Result<()> {
        let (name, driver) = (suspect.name(), &device.identity().driver);
        let reason = format!("the {name} kernels missed the known answer to {} on {driver}", self.name);
        fallback::note(Site::PlainKernel, &reason, 0, options.strict).map(|()| device.give_up_on(suspect))
    }
}

/// Plain kernels use subgroups too. On a driver that little is known of, those come under test before all else.
pub fn test_subgroups(device: &Arc<Device>, options: Options) -> Result<()> {
    let caps = device.caps_under(options);
    let key = (caps.features, Feature::Subgroups);
    if !quirks::is_untried(device.identity()) || !caps.has(key.1) || device.self_tested.lock().contains(&key) {
        return Ok(());
    }
    let pipelines = &device.opened()?.pipelines;
    for check in subgroup_checks() {
        let kernels = check.kernels(&caps);
        if !pipelines.have_passed(&kernels) {
            match check.passes(device, options) {
                Ok(true) => pipelines.remember_pass(&kernels),
                Ok(false) | Err(Error::Kernel(_)) => return check.convict(Feature::Subgroups, device, options),
                Err(error) => return Err(error),
            }
        }
    }
    device.self_tested.lock().insert(key);
    Ok(())
}

/// Checks the families in `plan` that have not been checked, and gives up those that fail.
pub fn self_test(device: &Arc<Device>, options: Options, caps: &Caps, plan: &Plan) -> Result<()> {
    let used = families(plan.kernels());
    let is_new = |&family: &Feature| !device.self_tested.lock().contains(&(caps.features, family));
    let new: Features = used.iter().filter(is_new).collect();
    if new == Features::default() {
        return Ok(());
    }
    let pipelines = &device.opened()?.pipelines;
    let is_due = |(kernels, _): &(Vec<Kernel>, Check)| {
        families(kernels).iter().any(|family| new.has(family)) && !pipelines.have_passed(kernels)
    };
    let due: Vec<_> = checks(caps).into_iter().map(|check| (check.kernels(caps), check)).filter(is_due).collect();
    // Side by side, and with those of the plan. One that fails to build is met again where it is needed.
    let kernels = due.iter().flat_map(|(kernels, _)| kernels).chain(plan.kernels());
    pipelines.get(&kernels.collect::<Vec<_>>());
    for (kernels, check) in &due {
        let has_passed = check.passes(device, options)?;
        // If a kernel did not build, others ran in its place, and the plan will be made again.
        if device.caps_under(options) != *caps {
            return Ok(());
        }
        if !has_passed {
            return check.suspects(caps).iter().try_for_each(|suspect| check.convict(suspect, device, options));
        }
        pipelines.remember_pass(kernels);
    }
    device.self_tested.lock().extend(new.iter().map(|family| (caps.features, family)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without(feature: Feature) -> Caps {
        Caps::large().without(Features::default().with(feature))
    }

    #[test]
    fn every_family_has_a_check() {
        let kernels_of = |caps: Caps| checks(&caps).into_iter().flat_map(move |check| check.kernels(&caps));
        let kernels: Vec<_> = [Caps::large(), without(Feature::Coopmat)].into_iter().flat_map(kernels_of).collect();
        let covered: Vec<_> = families(&kernels).iter().collect();
        assert_eq!(
            covered,
            [Feature::IntDot, Feature::Coopmat, Feature::Bf16, Feature::MatVec, Feature::Gemm, Feature::Attention]
        );
    }

    #[test]
    fn the_checks_of_subgroups_have_them_and_nothing_tuned() {
        let kernels: Vec<_> = subgroup_checks().iter().flat_map(|check| check.kernels(&Caps::large())).collect();
        assert!(
            kernels.len() == 3 && kernels.iter().all(|kernel| kernel.subgroup.is_some() && kernel.family.is_none())
        );
    }

    #[test]
    fn the_checks_run_fused() {
        let shaders =
            |check: &Check| check.kernels(&Caps::large()).iter().map(Kernel::label).collect::<Vec<_>>().join(" ");
        let wanted = [
            "matvec.q8_0",
            "small_n.q8_0",
            "convert_f16.q8_0 gemm.q8_0",
            "matvec.f16",
            "matvec.f16",
            "matvec.f16",
            "decode.f16",
            "block_mask prefill.f16",
            "convert_f16.q8_0 gemm.q8_0",
            "convert_f16.bf16 gemm.bf16",
            "conv_coopmat",
            "dots.f32",
        ];
        assert_eq!(checks(&Caps::large()).iter().map(shaders).collect::<Vec<_>>(), wanted);
    }

    #[test]
    fn a_failure_costs_the_layout_before_it_costs_a_family() {
        let suspects = |caps: Caps| {
            let names = |check: &Check| check.suspects(&caps).iter().map(Feature::name).collect::<Vec<_>>().join(" ");
            let all = checks(&caps);
            [0, 1, 2, 7].map(|nth| names(&all[nth]))
        };
        assert_eq!(suspects(Caps::large()), ["matvec", "known-layout", "known-layout", "known-layout"]);
        assert_eq!(suspects(without(Feature::KnownLayout)), ["matvec", "gemm", "gemm", "attention"]);
    }

    #[test]
    fn only_the_answer_passes() {
        for Check { name, answer, .. } in checks(&Caps::large()).into_iter().chain(subgroup_checks()) {
            let right = answer.bytes();
            let swapped: Vec<_> = right.chunks(4).rev().flatten().copied().collect();
            let wrong = [vec![0; right.len()], vec![0xFF; right.len()], swapped];
            assert!(answer.is_matched_by(&right) && !wrong.iter().any(|result| answer.is_matched_by(result)), "{name}");
        }
    }
}

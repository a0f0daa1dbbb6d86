//! OPT_STEP_ADAMW and OPT_STEP_SGD. Both update their first source, which the result is a view or a copy of.

use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::basic::layout::in_quads;
use crate::ops::movement::copy;
use crate::ops::{Lowering, ensure_shape, require_type};
use crate::quant::Type;

const ADAM_SETTINGS: u64 = 7;
const DESCENT_SETTINGS: u64 = 2;

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let [weights, gradient] = node.srcs()?;
    let (moments, settings, count) = match node.op {
        Op::OptStepAdamw => (Some([node.src(2)?, node.src(3)?]), node.src(4)?, ADAM_SETTINGS),
        _ => (None, node.src(2)?, DESCENT_SETTINGS),
    };
    require_type(Type::F32, node.inputs().chain([&node.dst]))?;
    ensure_shape("the settings", settings, [count, 1, 1, 1])?;
    ensure_shape("the gradient", gradient, weights.ne)?;
    ensure_shape("the result", &node.dst, weights.ne)?;
    for moment in moments.into_iter().flatten() {
        ensure_shape("a moment", moment, weights.ne)?;
    }
    let launch = out
        .launch("training/optimiser")
        .define("QUADS", in_quads([weights, gradient]) && in_quads(moments.into_iter().flatten()))
        .write("weights", weights)
        .read("gradient", gradient)
        .optional("ADAM", moments, |launch, [first, second]| {
            launch.write("first_moments", first).write("second_moments", second)
        })
        .read_address("settings", settings)
        .uint("setting_stride", settings.nb[0]);
    out.push(launch.elements(weights.ne))?;
    copy(out, weights, &node.dst)
}

//! RMS_NORM, L2_NORM, NORM and GROUP_NORM.

use super::layout::in_quads;
use super::rows::{self, Outcome};
use crate::error::Result;
use crate::expr::{Expr, MAX_OPERANDS};
use crate::graph::Node;
use crate::kernel::Launch;
use crate::op::Op;
use crate::ops::movement::copy;
use crate::ops::{Anchor, Lowering, ensure_shape, require_floats};
use crate::quant::Type;
use crate::tensor::Tensor;

/// Its epilogue can read operands that have one value for each channel, or for all.
pub const GROUP: Anchor = Anchor {
    takes: |epilogue, images| {
        epilogue.operands.iter().all(|operand| operand.ne[..2] == [1, 1] && [1, images.ne[2]].contains(&operand.ne[2]))
    },
    ..Anchor::new(group, MAX_OPERANDS)
};

pub fn lower(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let src = source(node)?;
    let launch = match node.op {
        Op::Norm => out.launch("basic/layer_norm"),
        op => out.launch("basic/norm").define("OP", op),
    };
    push(launch.quad_epilogue(epilogue, src.ne, in_quads([src, &node.dst])), src, &node.dst, node.float(0), out)
}

/// A group of channels is one long row. The last group may be shorter than the rest, or missing.
fn group(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let (mut src, mut dst) = (*source(node)?, node.dst);
    let groups = node.count(0)?;
    ensure!(groups > 0, "there must be at least one group");
    let has_gaps = |tensor: &Tensor| !tensor.sliced(3, 0..1).is_packed();
    if has_gaps(&src) {
        src = out.scratch(Type::F32, src.ne);
        copy(out, node.src(0)?, &src)?;
    }
    if has_gaps(&dst) {
        dst = out.scratch(Type::F32, dst.ne);
    }

    let channels = src.ne[2];
    let per_group = channels.div_ceil(groups);
    let whole = channels - channels % per_group;
    for (part, size) in [(0..whole, per_group), (whole..channels, channels - whole)] {
        if size == 0 {
            continue;
        }
        let as_rows = |tensor: &Tensor| {
            let [width, height, channels, images] = tensor.sliced(2, part.clone()).ne;
            let mut view = tensor.sliced(2, part.clone()).reshaped([width * height * size, channels / size, 1, images]);
            view.nb[3] = tensor.nb[3];
            view
        };
        let mut epilogue = epilogue.clone();
        for operand in epilogue.operands.iter_mut().filter(|operand| operand.ne[2] > 1) {
            let view = operand.sliced(2, part.clone());
            let [.., channel, image] = view.nb;
            *operand = Tensor {
                ne: [size, view.ne[2] / size, 1, view.ne[3]],
                nb: [channel, channel * size, 0, image],
                ..view
            };
        }
        let (stretch, src, dst) = (src.ne[0] * src.ne[1], as_rows(&src), as_rows(&dst));
        let launch = out.launch("basic/layer_norm").stretched_epilogue(&epilogue, stretch, in_quads([&src, &dst]));
        push(launch, &src, &dst, node.float(1), out)?;
    }
    if dst == node.dst { Ok(()) } else { copy(out, &dst, &node.dst) }
}

fn source(node: &Node) -> Result<&Tensor> {
    let src = node.src(0)?;
    require_floats([src, &node.dst])?;
    ensure_shape("the result", &node.dst, src.ne)?;
    Ok(src)
}

fn push(launch: Launch, src: &Tensor, dst: &Tensor, epsilon: f32, out: &mut Lowering) -> Result<()> {
    ensure!(epsilon >= 0.0, "epsilon is {epsilon}, and must be zero or more");
    let launch = launch.read("src", src).write("dst", dst);
    rows::push(out, launch.float("epsilon", epsilon), src.ne, Outcome::Rewrite)
}

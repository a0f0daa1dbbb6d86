//! RMS_NORM, L2_NORM, NORM and GROUP_NORM.

use super::layout::in_quads;
use super::rows::{self, Outcome};
use super::tail::Tail;
use crate::error::Result;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::op::Op;
use crate::ops::movement::copy;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::quant::Type;
use crate::tensor::Tensor;

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    lower_with(node, &Tail::default(), out)
}

pub fn lower_with(node: &Node, tail: &Tail, out: &mut Lowering) -> Result<()> {
    let src = source(node)?;
    let launch = match node.op {
        Op::Norm => out.launch("basic/layer_norm"),
        op => out.launch("basic/norm").define("OP", op),
    };
    push(launch, src, &node.dst, node.float(0), tail, out)
}

pub fn group(node: &Node, out: &mut Lowering) -> Result<()> {
    group_with(node, &Tail::default(), out)
}

/// Whether `operand` has one value for each channel of `images`, or for all: what a group norm's tail can read.
pub fn is_per_channel(operand: &Tensor, images: &Tensor) -> bool {
    operand.ne[..2] == [1, 1] && [1, images.ne[2]].contains(&operand.ne[2])
}

/// A group of channels is one long row. The last group may be shorter than the rest, or missing.
pub fn group_with(node: &Node, tail: &Tail, out: &mut Lowering) -> Result<()> {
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
        let tail = tail.stretched(src.ne[0] * src.ne[1], |operand| {
            if operand.ne[2] == 1 {
                return *operand;
            }
            let view = operand.sliced(2, part.clone());
            let [.., channel, image] = view.nb;
            Tensor { ne: [size, view.ne[2] / size, 1, view.ne[3]], nb: [channel, channel * size, 0, image], ..view }
        });
        push(out.launch("basic/layer_norm"), &as_rows(&src), &as_rows(&dst), node.float(1), &tail, out)?;
    }
    if dst == node.dst { Ok(()) } else { copy(out, &dst, &node.dst) }
}

fn source(node: &Node) -> Result<&Tensor> {
    let src = node.src(0)?;
    require_floats([src, &node.dst])?;
    ensure_shape("the result", &node.dst, src.ne)?;
    Ok(src)
}

fn push(launch: Launch, src: &Tensor, dst: &Tensor, epsilon: f32, tail: &Tail, out: &mut Lowering) -> Result<()> {
    ensure!(epsilon >= 0.0, "epsilon is {epsilon}, and must be zero or more");
    let launch = tail.bind(launch, src.ne[0], in_quads([src, dst])).read("src", src).write("dst", dst);
    rows::push(out, launch.float("epsilon", epsilon), src.ne, Outcome::Rewrite)
}

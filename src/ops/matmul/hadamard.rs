//! A matmul with a matrix that the caller says is Hadamard's, done as the fast transform.

use super::Matmul;
use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::Lowering;
use crate::ops::basic::layout::{QUAD, in_quads};
use crate::ops::movement::detached;

const HINT_WORD: usize = 1;
const HINT: u32 = 1;
const WORKGROUP: u64 = 256;
/// Longer rows do not fit in a workgroup's registers.
const MAX_LEN: u64 = 1 << 14;

pub fn is_transform(node: &Node) -> bool {
    let len = node.dst.ne[0];
    node.op == Op::MulMat
        && node.params[HINT_WORD] == HINT
        && node.src(0).is_ok_and(|matrix| matrix.ne[0] == len)
        && len.is_power_of_two()
        && (QUAD..=MAX_LEN).contains(&len)
}

pub fn lower(matmul: &Matmul, out: &mut Lowering) -> Result<()> {
    let dst = &matmul.dst;
    let src = detached(out, &matmul.input.x, dst)?;
    let (quads, threads) = (dst.ne[0] / QUAD, WORKGROUP.min(out.caps.max_workgroup));
    let lanes = quads.min(threads);
    let launch = out
        .launch("matmul/hadamard")
        .workgroup(threads)
        .define("LANES", lanes)
        .define("PER_THREAD", quads / lanes)
        .define("QUADS", in_quads([&src, dst]))
        .read("src", &src)
        .write("dst", dst)
        .headroom("the number of rows", dst.rows() + threads);
    out.push(launch.groups(dst.rows().div_ceil(threads / lanes)))
}

//! Describes a copy between two views as the fewest nested loops.

use crate::tensor::{DIMS, Tensor};

/// One loop of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: u64,
    /// Bytes from one step to the next, in the source and in the destination.
    pub strides: [u64; 2],
}

/// Drops loops of one step, and joins each loop to the one before where both sides run on without a gap.
pub fn merged(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut loops: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.len > 1) {
        match loops.last_mut() {
            Some(inner) if inner.strides.map(|stride| stride * inner.len) == axis.strides => inner.len *= axis.len,
            _ => loops.push(axis),
        }
    }
    loops
}

/// The loops over the elements or blocks of one tensor, innermost last.
fn stack(tensor: &Tensor) -> Vec<Axis> {
    let mut steps = tensor.ne;
    steps[0] /= tensor.ty.block_len();
    let mut loops = merged((0..DIMS).map(|dim| Axis { len: steps[dim], strides: [tensor.nb[dim]; 2] }));
    loops.reverse();
    loops
}

/// Loops that pair the n-th elements or blocks of two tensors with equally many, ordered by the destination's stride.
/// None if the gaps of one fall inside the runs of the other, or if it takes more loops than a tensor has dimensions.
pub fn paired(src: &Tensor, dst: &Tensor) -> Option<Vec<Axis>> {
    let mut sides = [stack(src), stack(dst)];
    let mut loops = Vec::new();
    while let [Some(from), Some(to)] = [sides[0].pop(), sides[1].pop()] {
        let len = gcd(from.len, to.len);
        if len == 1 {
            return None;
        }
        loops.push(Axis { len, strides: [from.strides[0], to.strides[0]] });
        for (side, axis) in sides.iter_mut().zip([from, to]).filter(|(_, axis)| axis.len > len) {
            side.push(Axis { len: axis.len / len, strides: axis.strides.map(|stride| stride * len) });
        }
    }
    loops.sort_by_key(|axis| axis.strides[1]);
    Some(merged(loops)).filter(|loops| loops.len() <= DIMS)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

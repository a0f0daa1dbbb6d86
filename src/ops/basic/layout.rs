//! Views that let a kernel move memory in long rows and wide loads.

use smallvec::SmallVec;

use crate::tensor::{DIMS, Tensor};

/// Elements that `base/quads.glsl` moves at once.
pub const QUAD: u64 = 4;

/// A merged dimension stays this short, which leaves a shader room to count past its end.
const LONGEST_MERGED: u64 = 1 << 31;

/// Whether every row of every tensor is whole, aligned groups of four floats: `QUADS` in `base/cursor.glsl`.
pub fn in_quads<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> bool {
    tensors.into_iter().all(|tensor| {
        tensor.ty.is_float()
            && tensor.ne[0].is_multiple_of(QUAD)
            && tensor.has_packed_rows()
            && tensor.row_alignment() >= QUAD * tensor.ty.block_bytes()
    })
}

/// The same elements in the same order, in as few dimensions as all the tensors allow.
/// Each has the shape of the first or repeats to it, and none is quantised.
pub fn merged<const N: usize>(tensors: [&Tensor; N]) -> [Tensor; N] {
    let mut views = tensors.map(|tensor| *tensor);
    merge_dimensions(&mut views);
    views
}

/// As [`merged`], in place.
pub fn merge_dimensions(views: &mut [Tensor]) {
    let tensors = SmallVec::<[Tensor; 6]>::from(&*views);
    views.iter_mut().for_each(|view| view.ne = [1; DIMS]);
    let mut last = 0;
    for dim in (0..DIMS).filter(|&dim| tensors[0].ne[dim] != 1) {
        let (inner, outer) = (views[0].ne[last], tensors[0].ne[dim]);
        let continues = |(view, tensor): (&Tensor, &Tensor)| match (view.ne[last], tensor.ne[dim]) {
            (1, 1) => true,
            sizes => sizes == (inner, outer) && view.nb[last].checked_mul(inner) == Some(tensor.nb[dim]),
        };
        if inner != 1 && (inner * outer > LONGEST_MERGED || !views.iter().zip(&tensors).all(continues)) {
            last += 1;
        }
        for (view, tensor) in views.iter_mut().zip(&tensors) {
            if view.ne[last] == 1 {
                view.nb[last] = tensor.nb[dim];
            }
            view.ne[last] *= tensor.ne[dim];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quant::Type;
    use crate::tensor::Region;

    fn packed(ne: [u64; DIMS]) -> Tensor {
        Tensor::packed(Type::F32, ne, Region::Nowhere)
    }

    #[test]
    fn dimensions_merge_up_to_a_gap() {
        let view = packed([5, 7, 11, 13]).sliced(1, 0..6);
        let [whole, gapped] = merged([&packed(view.ne), &view]);
        assert_eq!((whole.ne, gapped.ne), ([30, 143, 1, 1], [30, 143, 1, 1]));
        assert_eq!((whole.nb[1], gapped.nb[1]), (120, 140));
    }

    #[test]
    fn a_repeated_operand_keeps_its_period() {
        let [image, bias] = merged([&packed([8, 8, 3, 2]), &packed([1, 1, 3, 1])]);
        assert_eq!((image.ne, bias.ne, bias.nb[1]), ([64, 3, 2, 1], [1, 3, 1, 1], 4));
    }

    #[test]
    fn a_merged_row_fits_in_32_bits() {
        assert_eq!(merged([&packed([1 << 16, 1 << 17, 1, 1])])[0].ne, [1 << 16, 1 << 17, 1, 1]);
    }

    #[test]
    fn quads_need_alignment_and_whole_groups() {
        let rows = packed([16, 2, 1, 1]);
        assert!(in_quads([&rows, &rows.sliced(0, 4..12)]));
        assert!(!in_quads([&rows.sliced(0, 1..9)]) && !in_quads([&rows.sliced(0, 0..6)]));
    }
}

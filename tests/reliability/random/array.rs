//! The elements of a tensor, as intervals, and where in memory they lie.

use super::interval::Interval;
use crate::harness::Tensor;

/// The indexes of a shape's rows, in order.
pub fn rows_of([_, ne1, ne2, ne3]: [usize; 4]) -> impl Iterator<Item = [usize; 3]> {
    (0..ne1 * ne2 * ne3).map(move |nth| [nth % ne1, nth / ne1 % ne2, nth / ne1 / ne2])
}

fn places_in(tensor: Tensor, rows: impl Iterator<Item = [usize; 3]>) -> Vec<usize> {
    let (nb, row_len, start) = (tensor.nb(), tensor.ne()[0], tensor.root().1);
    let (len, bytes) = (tensor.ty().block_len(), tensor.ty().block_bytes());
    let starts = rows.map(|[i1, i2, i3]| start + i1 * nb[1] + i2 * nb[2] + i3 * nb[3]);
    starts.flat_map(|start| (0..row_len).map(move |at| (start + at / len * nb[0]) / bytes * len + at % len)).collect()
}

/// Which element of its root each element of a tensor is.
pub fn places(tensor: Tensor) -> Vec<usize> {
    places_in(tensor, rows_of(tensor.ne()))
}

/// The places that a node writes. The indexes of a SET_ROWS must be a leaf.
pub fn written(node: Tensor) -> Vec<usize> {
    match node.op().as_str() {
        "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE" => Vec::new(),
        "SET_ROWS" => {
            let bytes = node.source(1).bytes();
            let indexes: Vec<_> = bytes.as_chunks().0.iter().map(|&index| usize::from_le_bytes(index)).collect();
            places_in(node, rows_of(node.source(0).ne()).map(|[i1, i2, i3]| [indexes[i1], i2, i3]))
        }
        _ => places(node),
    }
}

/// Without gaps.
pub struct Array {
    pub ne: [usize; 4],
    pub values: Vec<Interval>,
}

impl Array {
    /// The array repeats along every dimension.
    pub fn row(&self, [i1, i2, i3]: [usize; 3]) -> &[Interval] {
        let [len, ne1, ne2, ne3] = self.ne;
        &self.values[(i1 % ne1 + ne1 * (i2 % ne2 + ne2 * (i3 % ne3))) * len..][..len]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[Interval]> {
        self.values.chunks(self.ne[0])
    }

    pub fn repeated_to(&self, ne: [usize; 4]) -> Vec<Interval> {
        rows_of(ne).flat_map(|at| self.row(at).iter().copied().cycle().take(ne[0])).collect()
    }

    /// An element that is an index, unless a near tie left it open.
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub fn index(&self, column: usize, row: [usize; 3]) -> Option<usize> {
        let index = self.row(row)[column];
        (index.low == index.high).then_some(index.low as usize)
    }
}

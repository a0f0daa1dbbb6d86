//! A typed, strided view of memory.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::narrow;
use crate::quant::Type;

pub const DIMS: usize = 4;

/// The permutations that leave rows as they are.
pub const ROW_ORDERS: [[usize; DIMS]; 6] =
    [[0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 1, 2], [0, 3, 2, 1]];

/// No tensor has more elements or spans more bytes, so that products of a few sizes cannot overflow.
pub const MAX_EXTENT: u64 = 1 << 48;

/// The start of every region is a multiple of this.
pub const REGION_ALIGNMENT: u64 = 256;

/// Names a buffer for the life of the process: a freed buffer's id never returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub u64);

/// The memory that an offset counts from. Different regions never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Region {
    /// No memory yet: good for asking about support, and for nothing else.
    Nowhere,
    Buffer(BufferId),
    /// A result that lives only while its graph runs. The planner finds it room.
    Temporary(usize),
    /// Working memory of an op's kernels. The planner finds it room.
    Scratch(usize),
    /// Words that are zero before a kernel runs, and that it must leave zero.
    Counters(usize),
}

/// Bytes of a region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub region: Region,
    pub bytes: Range<u64>,
    pub stripes: Option<Stripes>,
}

/// Says that of every `pitch` bytes from the start of a span, only the first `used` belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stripes {
    used: u64,
    pitch: u64,
}

impl Span {
    pub fn new(region: Region, bytes: Range<u64>) -> Self {
        Self { region, bytes, stripes: None }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.region == other.region && narrow::overlap(&self.bytes, &other.bytes) && !self.interleaves(other)
    }

    fn interleaves(&self, other: &Self) -> bool {
        self.stripes.zip(other.stripes).is_some_and(|(own @ Stripes { pitch, .. }, others)| {
            let ahead = (other.bytes.start % pitch + pitch - self.bytes.start % pitch) % pitch;
            pitch == others.pitch && own.used <= ahead && ahead + others.used <= pitch
        })
    }
}

/// Shapes and strides are in ggml's order: dimension 0 varies fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub ty: Type,
    /// Elements along each dimension.
    pub ne: [u64; DIMS],
    /// Bytes between neighbours along each dimension; along dimension 0, between blocks.
    pub nb: [u64; DIMS],
    pub region: Region,
    pub offset: u64,
}

impl Tensor {
    /// A tensor without gaps at the start of `region`. Sizes that overflow saturate, and fail [`Self::validate`].
    pub fn packed(ty: Type, ne: [u64; DIMS], region: Region) -> Self {
        let row = ty.blocks(ne[0]).saturating_mul(ty.block_bytes());
        let plane = row.saturating_mul(ne[1]);
        Self { ty, ne, nb: [ty.block_bytes(), row, plane, plane.saturating_mul(ne[2])], region, offset: 0 }
    }

    /// Checks what every other method assumes.
    pub fn validate(&self) -> Result<()> {
        let Self { ty, ne, nb, offset, .. } = *self;
        ensure!(ne[0].is_multiple_of(ty.block_len()), "a row of {} elements is not whole {ty} blocks", ne[0]);
        let elements = ne.iter().try_fold(1u64, |count, &len| count.checked_mul(len.max(1)));
        let end = self.checked_extent().and_then(|extent| extent.checked_add(offset));
        if [elements, end].iter().any(|size| size.is_none_or(|size| size > MAX_EXTENT)) {
            return Err(Error::Invalid(format!("shape {ne:?} with strides {nb:?} at offset {offset} is too large")));
        }
        let aligned = |bytes: u64| bytes.is_multiple_of(ty.alignment());
        ensure!(
            self.is_empty() || aligned(offset) && (0..DIMS).all(|dim| self.steps(dim) <= 1 || aligned(nb[dim])),
            "offset {offset} or strides {nb:?} would split a {ty} value"
        );
        Ok(())
    }

    /// How many elements, or blocks along dimension 0, the stride of `dim` separates.
    fn steps(&self, dim: usize) -> u64 {
        if dim == 0 { self.ty.blocks(self.ne[0]) } else { self.ne[dim] }
    }

    fn checked_extent(&self) -> Option<u64> {
        if self.is_empty() {
            return Some(0);
        }
        (0..DIMS).try_fold(self.ty.block_bytes(), |bytes, dim| {
            bytes.checked_add(self.steps(dim).saturating_sub(1).checked_mul(self.nb[dim])?)
        })
    }

    /// Bytes from the first element to the end of the last.
    pub fn extent(&self) -> u64 {
        self.checked_extent().unwrap_or(u64::MAX)
    }

    pub fn span(&self) -> Span {
        Span::new(self.region, self.offset..self.offset.saturating_add(self.extent()))
    }

    /// The same, which knows the gaps between the rows where those are regular.
    pub fn striped_span(&self) -> Span {
        let strides = || (1..DIMS).filter(|&dim| self.ne[dim] > 1).map(|dim| self.nb[dim]);
        let used = self.ty.row_bytes(self.ne[0]);
        let is_regular = |&pitch: &u64| pitch > used && self.has_packed_rows() && strides().all(|nb| nb % pitch == 0);
        Span { stripes: strides().min().filter(is_regular).map(|pitch| Stripes { used, pitch }), ..self.span() }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.region == other.region && self.span().overlaps(&other.span())
    }

    /// Whether no two of them overlap.
    pub fn are_apart<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> bool {
        all.clone().enumerate().all(|(nth, tensor)| !all.clone().take(nth).any(|other| other.overlaps(tensor)))
    }

    pub fn elements(&self) -> u64 {
        self.ne.iter().product()
    }

    pub fn rows(&self) -> u64 {
        self.ne[1..].iter().product()
    }

    /// The bytes of the elements themselves, without gaps.
    pub fn bytes(&self) -> u64 {
        self.ty.row_bytes(self.ne[0]) * self.rows()
    }

    pub fn is_empty(&self) -> bool {
        self.ne.contains(&0)
    }

    /// Whether each row is without gaps.
    pub fn has_packed_rows(&self) -> bool {
        self.steps(0) <= 1 || self.nb[0] == self.ty.block_bytes()
    }

    /// Whether all elements follow each other in order, without gaps.
    pub fn is_packed(&self) -> bool {
        let packed = Self::packed(self.ty, self.ne, self.region);
        (0..DIMS).all(|dim| self.steps(dim) <= 1 || self.nb[dim] == packed.nb[dim])
    }

    /// Whether both name the same elements at the same addresses.
    pub fn is_same_view(&self, other: &Self) -> bool {
        (self.ty, self.ne, self.region, self.offset) == (other.ty, other.ne, other.region, other.offset)
            && (0..DIMS).all(|dim| self.steps(dim) <= 1 || self.nb[dim] == other.nb[dim])
    }

    /// Whether this is all of a packed tensor's elements, in their order.
    pub fn is_reshape_of(&self, other: &Self) -> bool {
        other.is_packed() && self.elements() == other.elements() && self.is_same_view(&other.reshaped(self.ne))
    }

    /// Whether this is one packed row of `len` f32.
    pub fn is_f32_row(&self, len: u64) -> bool {
        self.ty == Type::F32 && self.ne == [len, 1, 1, 1] && self.is_packed()
    }

    /// Whether repeating this tensor a whole number of times along each dimension gives `ne`.
    pub fn repeats_to(&self, ne: [u64; DIMS]) -> bool {
        (0..DIMS).all(|dim| ne[dim].is_multiple_of(self.ne[dim]))
    }

    /// The largest power of two, up to 16, that divides the address of every row.
    pub fn row_alignment(&self) -> u64 {
        let bits = (1..DIMS).filter(|&dim| self.ne[dim] > 1).fold(self.offset | 16, |bits, dim| bits | self.nb[dim]);
        1 << bits.trailing_zeros()
    }

    /// The same packed elements under another shape.
    #[must_use]
    pub fn reshaped(&self, ne: [u64; DIMS]) -> Self {
        Self { offset: self.offset, ..Self::packed(self.ty, ne, self.region) }
    }

    /// A view that repeats to shape `to` with the elements, in order, that this one gives when it repeats to `from`.
    /// None where no strides say that. The type is not quantised.
    pub fn broadcast_reshaped(&self, from: [u64; DIMS], to: [u64; DIMS]) -> Option<Self> {
        if from == to {
            return Some(*self);
        }
        // What is left of a run of dimensions whose steps continue each other: its length and its stride.
        let (mut left, mut stride) = (1, 0);
        let mut dims = (0..DIMS).filter(|&dim| from[dim] > 1);
        let mut view = Self { ne: [1; DIMS], nb: [self.ty.block_bytes(), 0, 0, 0], ..*self };
        for dim in (0..DIMS).filter(|&dim| to[dim] > 1) {
            while left % to[dim] != 0 {
                let next = dims.next().filter(|&next| [1, from[next]].contains(&self.ne[next]))?;
                let step = if self.ne[next] == 1 { 0 } else { self.nb[next] };
                if left == 1 {
                    stride = step;
                } else if Some(step) != stride.checked_mul(left) {
                    return None;
                }
                left *= from[next];
            }
            if stride > 0 {
                (view.ne[dim], view.nb[dim]) = (to[dim], stride);
            }
            (left, stride) = (left / to[dim], stride.saturating_mul(to[dim]));
        }
        (left == 1 && dims.next().is_none()).then_some(view)
    }

    /// The view whose dimension `i` is this one's `order[i]`.
    #[must_use]
    pub fn permuted(&self, order: [usize; DIMS]) -> Self {
        Self { ne: order.map(|dim| self.ne[dim]), nb: order.map(|dim| self.nb[dim]), ..*self }
    }

    /// The view of `part` along `dim`. Along dimension 0 it must be whole blocks.
    #[must_use]
    pub fn sliced(&self, dim: usize, part: Range<u64>) -> Self {
        let mut view = *self;
        view.offset += (if dim == 0 { part.start / self.ty.block_len() } else { part.start }) * self.nb[dim];
        view.ne[dim] = part.end - part.start;
        view
    }
}

impl std::fmt::Display for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dims = self.ne.iter().rposition(|&len| len != 1).unwrap_or(0) + 1;
        write!(f, "{}{:?}", self.ty, &self.ne[..dims])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(ty: Type, ne: [u64; DIMS]) -> Tensor {
        Tensor::packed(ty, ne, Region::Nowhere)
    }

    #[test]
    fn a_view_spans_from_its_first_block_to_its_last() {
        let view = packed(Type::Q4_0, [64, 16, 1, 1]).sliced(1, 3..5).sliced(0, 32..64);
        assert_eq!(view.span().bytes, 126..180);
        assert_eq!((view.bytes(), view.row_alignment(), view.is_packed()), (36, 2, false));
    }

    #[test]
    fn striped_spans_overlap_whenever_their_elements_do() {
        let whole = |pitch| packed(Type::F32, [pitch, 3, 2, 1]);
        let views = || {
            let columns =
                |pitch| (0..pitch).flat_map(move |first| (first + 1..=pitch).map(move |end| (pitch, first..end)));
            let views = [4, 6].into_iter().flat_map(columns).map(|(pitch, columns)| whole(pitch).sliced(0, columns));
            views.flat_map(|view| [view, view.permuted([0, 2, 1, 3]), Tensor { offset: view.offset + 12, ..view }])
        };
        let elements = |view: Tensor| {
            let steps = move |dim: usize| (0..view.ne[dim]).map(move |step| step * view.nb[dim]);
            steps(0).flat_map(move |x| steps(1).flat_map(move |y| steps(2).map(move |z| view.offset + x + y + z)))
        };
        for (a, b) in views().flat_map(|a| views().map(move |b| (a, b))) {
            let meet = elements(a).any(|own| elements(b).any(|other| own == other));
            assert!(!meet || a.striped_span().overlaps(&b.striped_span()), "{a:?} and {b:?}");
        }
        let [left, right] = [0..4, 4..6].map(|columns| whole(6).sliced(0, columns));
        assert!(left.overlaps(&right) && !left.striped_span().overlaps(&right.striped_span()));
    }

    #[test]
    fn a_broadcast_view_is_reshaped_where_strides_can_say_it() {
        let view = |tensor: Tensor, from, to| tensor.broadcast_reshaped(from, to).map(|view| (view.ne, view.nb));
        let (flat, heads) = ([24, 5, 1, 1], [8, 3, 5, 1]);
        assert_eq!(view(packed(Type::F32, [24, 1, 1, 1]), flat, heads), Some(([8, 3, 1, 1], [4, 32, 0, 0])));
        assert_eq!(view(packed(Type::F32, [1, 5, 1, 1]), flat, heads), Some(([1, 1, 5, 1], [4, 0, 4, 0])));
        assert_eq!(view(packed(Type::F32, [1, 3, 1, 1]), heads, flat), None);
        assert_eq!(view(packed(Type::F32, [8, 5, 1, 1]), flat, heads), None, "a short row repeats");
        let gapped = packed(Type::F16, [16, 3, 5, 1]).sliced(0, 8..16);
        assert_eq!(view(gapped, heads, flat), None);
        assert_eq!(view(gapped, heads, [2, 4, 15, 1]), Some(([2, 4, 15, 1], [2, 4, 32, 0])));
        assert_eq!(view(gapped, heads, [8, 3, 1, 1]), None, "elements are left over");
    }

    #[test]
    fn bad_geometry_is_refused() {
        assert!(packed(Type::Q4_0, [33, 1, 1, 1]).validate().is_err());
        assert!(packed(Type::F32, [1 << 40, 1 << 40, 1, 1]).validate().is_err());
        assert!(Tensor { offset: 2, ..packed(Type::F32, [4, 1, 1, 1]) }.validate().is_err());
        assert!(Tensor { offset: u64::MAX - 3, ..packed(Type::F32, [4, 1, 1, 1]) }.validate().is_err());
    }

    #[test]
    fn strides_of_single_dimensions_do_not_matter() {
        let row = packed(Type::F32, [8, 1, 1, 1]);
        let odd = Tensor { nb: [4, 7, 9, 11], ..row };
        assert!(odd.is_packed() && odd.is_same_view(&row) && odd.validate().is_ok());
    }
}

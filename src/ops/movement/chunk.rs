//! The piece of a row that a thread moves with one load and one store: the host's side of `movement/chunk.glsl`.

use crate::error::Result;
use crate::kernel::Launch;
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

const WIDEST_BYTES: u64 = 16;
const WIDEST_CONVERSION: u64 = 4;

/// `len` neighbouring elements. Between equal types the elements are plain bytes, so every type shares the pipelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub from: Type,
    pub to: Type,
    pub len: u64,
}

/// Whether shaders load and store single elements of this type as numbers.
pub fn is_number(ty: Type) -> bool {
    ty.is_float() || matches!(ty, Type::F8_E4M3 | Type::I32)
}

impl Chunk {
    /// One element, or one byte if the types are equal.
    pub fn narrowest(from: Type, to: Type) -> Result<Self> {
        if from == to {
            return Ok(Self { from: Type::I8, to: Type::I8, len: 1 });
        }
        require!(is_number(from) && is_number(to), "no kernel converts {from} to {to}");
        Ok(Self { from, to, len: 1 })
    }

    /// The widest chunk that divides `len` packed elements, and whose size on each side divides those `addresses`.
    pub fn widened(self, len: u64, addresses: [u64; 2]) -> Self {
        let limits = if self.from == self.to { &[WIDEST_BYTES, 8, 4, 2][..] } else { &[WIDEST_CONVERSION] };
        let fits = |wide: &Self| {
            len.is_multiple_of(wide.len)
                && addresses[0].is_multiple_of(wide.src_bytes())
                && addresses[1].is_multiple_of(wide.dst_bytes())
        };
        limits.iter().map(|&len| Self { len, ..self }).find(fits).unwrap_or(self)
    }

    /// The widest chunk that suits the rows of every tensor. The sources have one type.
    pub fn for_rows(sources: &[&Tensor], dst: &Tensor) -> Result<Self> {
        let chunk = Self::narrowest(sources[0].ty, dst.ty)?;
        let raw = chunk.from == chunk.to;
        if !(dst.has_packed_rows() && sources.iter().all(|src| src.has_packed_rows())) {
            require!(!raw || dst.ty.block_bytes() == dst.ty.alignment(), "rows of {} cannot have gaps", dst.ty);
            return Ok(if raw { Self { len: dst.ty.block_bytes(), ..chunk } } else { chunk });
        }
        // A power of two divides several numbers when it divides their union of bits.
        let lens = sources.iter().chain([&dst]).fold(0, |bits, tensor| bits | chunk.shape(tensor)[0]);
        let src_addresses = sources.iter().fold(0, |bits, src| bits | src.row_alignment());
        Ok(chunk.widened(lens, [src_addresses, dst.row_alignment()]))
    }

    pub fn src_bytes(self) -> u64 {
        self.len * self.from.block_bytes()
    }

    pub fn dst_bytes(self) -> u64 {
        self.len * self.to.block_bytes()
    }

    /// The shape of `tensor`, with rows counted in chunks.
    pub fn shape(self, tensor: &Tensor) -> [u64; DIMS] {
        let mut ne = tensor.ne;
        ne[0] = if self.from == self.to { tensor.ty.row_bytes(ne[0]) } else { ne[0] } / self.len;
        ne
    }

    /// The strides that go with [`Self::shape`].
    pub fn strides(self, tensor: &Tensor) -> [u64; DIMS] {
        let mut nb = std::array::from_fn(|dim| if tensor.ne[dim] > 1 { tensor.nb[dim] } else { 0 });
        if tensor.has_packed_rows() {
            nb[0] = if self.from == self.to { self.len } else { self.len * tensor.ty.block_bytes() };
        }
        nb
    }

    pub fn define(self, launch: Launch) -> Launch {
        launch
            .define("SRC_TYPE", self.from.shader_name())
            .define("DST_TYPE", self.to.shader_name())
            .define("SRC_BYTES", self.src_bytes())
            .define("DST_BYTES", self.dst_bytes())
            .define("CHUNK_LEN", self.len)
    }

    /// Gives a kernel `src`, `dst` and their strides in these chunks.
    pub fn bind(self, launch: Launch, src: &Tensor, dst: &Tensor) -> Launch {
        self.define(launch)
            .read_address("src", src)
            .uvec4("src_strides", self.strides(src))
            .write_address("dst", dst)
            .uvec4("dst_strides", self.strides(dst))
    }
}

//! Launches `attention/prefill.comp`, the kernel for many tokens.

use super::{Attention, OCTET};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::ops::Lowering;
use crate::quant::Type;
use crate::tensor::Tensor;

/// Larger heads do not fit in registers.
const MAX_HEAD_SIZE: u64 = 256;
/// Where matrices are emulated, the kernel for larger heads takes minutes to build.
const MAX_EMULATED_HEAD_SIZE: u64 = 64;
/// Keys in a word of the mask's survey, which is the smallest tile; the largest is twice that.
const WORD_KEYS: u64 = 32;
const SURVEY_WORKGROUP: u64 = 128;
/// No workgroup takes more keys than this, so that none runs very long.
const MAX_PART_KEYS: u64 = 1 << 15;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    subgroups: u64,
    keys: u64,
}

impl Tiling {
    fn shared_bytes(&self, attention: &Attention, caps: &Caps) -> u64 {
        let row_bytes = |cache: &Tensor| 2 * OCTET * ((cache.ne[0].next_multiple_of(caps.matrix_side) / OCTET) | 1);
        let elements = caps.matrix_side * caps.matrix_side;
        // The layout probe, and for each subgroup one matrix of f32 and one of f16.
        let passing = if caps.has(Feature::KnownLayout) { 0 } else { elements * (4 + 6 * self.subgroups) };
        self.keys * (row_bytes(attention.k) + row_bytes(attention.v)) + passing + attention.table_bytes()
    }

    /// None where the other kernel is better, or this one cannot do it.
    pub fn choose(attention: &Attention, caps: &Caps) -> Option<Self> {
        let rows = attention.q.ne[1] * attention.shared_heads();
        let largest = if caps.emulates_matrices { MAX_EMULATED_HEAD_SIZE } else { MAX_HEAD_SIZE };
        // f32 and bf16 may hold what f16 cannot.
        let fits = |cache: &Tensor| cache.ne[0] <= largest && !matches!(cache.ty, Type::F32 | Type::BF16);
        let usable = caps.has(Feature::Attention) && caps.has(Feature::Coopmat) && attention.row_list.is_none();
        let is_long = attention.key_count() > tune("prefill.long", 1024);
        let least_rows =
            if is_long { tune("prefill.long_rows", 9) } else { tune("prefill.rows", 2) * caps.matrix_side + 1 };
        if !usable || !fits(attention.k) || !fits(attention.v) || rows < least_rows {
            return None;
        }
        let most = tune("prefill.subgroups", 8).min(caps.max_workgroup / caps.subgroup);
        let subgroups = rows.div_ceil(caps.matrix_side).next_power_of_two().max(4).min(most);
        let small_heads = attention.k.ne[0] + attention.v.ne[0] <= MAX_HEAD_SIZE;
        let widest =
            if small_heads && subgroups == most && !caps.emulates_matrices { tune("prefill.words", 2) } else { 1 };
        let mut tilings = (1..=widest).rev().map(|words| Self { subgroups, keys: words * WORD_KEYS });
        tilings.find(|tiling| tiling.shared_bytes(attention, caps) <= caps.max_shared_bytes)
    }
}

/// For each tile of rows, two words for every 32 keys. Layers with the same mask share the result.
fn survey(attention: &Attention, mask: &Tensor, tile_rows: u64, out: &mut Lowering) -> Result<Tensor> {
    let (tokens, shared_heads, keys) = (attention.q.ne[1], attention.shared_heads(), attention.key_count());
    let [views] = out.shared("survey", &[*mask], &[tokens, shared_heads, keys, tile_rows], |out| {
        let (chunks, count) =
            (keys.div_ceil(SURVEY_WORKGROUP), (tokens * shared_heads).div_ceil(tile_rows) * mask.ne[2] * mask.ne[3]);
        let views = out.scratch(Type::I32, [2 * chunks * SURVEY_WORKGROUP / WORD_KEYS, count, 1, 1]);
        let launch = out
            .launch("attention/survey")
            .workgroup(SURVEY_WORKGROUP)
            .read("mask", mask)
            .write_address("views", &views);
        let launch = launch.uint("tokens", tokens).uint("shared_heads", shared_heads).uint("tile_rows", tile_rows);
        let launch = launch
            .uint("key_count", keys)
            .uint("view_bytes", views.nb[1])
            .headroom("the survey's size", views.elements());
        out.push(launch.groups(chunks * count))?;
        Ok([views])
    })?;
    Ok(views)
}

pub fn lower(attention: &Attention, tiling: Tiling, out: &mut Lowering) -> Result<()> {
    let (caps, shared_heads, [_, tokens, heads, batches]) = (out.caps, attention.shared_heads(), attention.q.ne);
    let tile_rows = tiling.subgroups * caps.matrix_side;
    let groups = (tokens * shared_heads).div_ceil(tile_rows) * (heads / shared_heads) * batches;
    let per_core = if tiling.keys == WORD_KEYS { tune("prefill.narrow_groups", 2) } else { tune("prefill.groups", 1) };
    let parts = (caps.cores * per_core / groups).max(1);
    let part_keys = attention
        .key_count()
        .div_ceil(parts)
        .max(tune("prefill.part", 256))
        .min(MAX_PART_KEYS)
        .next_multiple_of(tiling.keys);

    let mut launch =
        out.launch("attention/prefill").tuned(Feature::Attention).workgroup(tiling.subgroups * caps.subgroup);
    if let Some(mask) = attention.mask {
        let views = survey(attention, mask, tile_rows, out)?;
        launch = launch.read_address("views", &views).uint("view_bytes", views.nb[1]);
    }
    attention.push(
        launch.matrices().define("TILE", tiling.keys).uint("shared_heads", shared_heads),
        groups,
        part_keys,
        out,
    )
}

//! What the kernels for many tokens share: tiles of rows and keys, and the block mask that tells which to skip.

use super::Attention;
use crate::config::tune;
use crate::error::Result;
use crate::kernel::Launch;
use crate::ops::Lowering;
use crate::quant::Type;
use crate::tensor::Tensor;

/// The most keys in a word of the block mask. A tile is half that, that, or twice that.
pub const WORD_KEYS: u64 = 32;
const WORKGROUP: u64 = 128;
/// No workgroup takes more keys than this, so that none runs very long.
pub const MAX_SPLIT_KEYS: u64 = 1 << 15;

impl Attention<'_> {
    pub(super) fn is_long(&self) -> bool {
        self.key_count() > tune("prefill.long", 1024)
    }

    /// The rows that read the same keys.
    pub(super) fn group_rows(&self) -> u64 {
        self.q.ne[1] * self.gqa_group()
    }

    /// Workgroups for each split of the keys.
    pub(super) fn row_tiles(&self, tile_rows: u64) -> u64 {
        self.group_rows().div_ceil(tile_rows) * (self.q.ne[2] / self.gqa_group()) * self.q.ne[3]
    }

    /// The block mask notes the row list's gaps, so it must tell batches apart.
    pub(super) fn can_walk_tiles(&self) -> bool {
        self.row_list.is_none() || self.mask.is_some_and(|mask| mask.ne[3] == self.q.ne[3])
    }

    /// For `attention/tiles.glsl`. A core holds `per_core` workgroups.
    pub(super) fn walk_tiles(
        &self,
        launch: Launch,
        [rows, keys]: [u64; 2],
        per_core: u64,
        out: &mut Lowering,
    ) -> Result<Launch> {
        let (groups, tiles, cores) = (self.row_tiles(rows), self.group_rows().div_ceil(rows), out.caps.cores);
        let are_paired = per_core > 1 && groups <= 2 * cores;
        let launch = launch.uint("late_tiles", if are_paired { tiles * cores / groups } else { tiles });
        let masks = self.mask.map(|mask| block_mask(self, mask, [rows, keys.min(WORD_KEYS)], out)).transpose()?;
        let bind = |launch: Launch, masks: &Tensor| {
            launch.read_address("block_masks", masks).uint("block_mask_bytes", masks.nb[1])
        };
        Ok(masks.iter().fold(launch, bind).define("TILE", keys).uint("gqa_group", self.gqa_group()))
    }
}

/// For each tile of rows, two words for every few keys. Layers with the same mask share the result.
fn block_mask(
    attention: &Attention,
    mask: &Tensor,
    [tile_rows, word_keys]: [u64; 2],
    out: &mut Lowering,
) -> Result<Tensor> {
    let (tokens, gqa_group, keys) = (attention.q.ne[1], attention.gqa_group(), attention.key_count());
    let cache_rows = attention.k.ne[1];
    let inputs: Vec<Tensor> = [mask].into_iter().chain(attention.row_list).copied().collect();
    let settings = [tokens, gqa_group, keys, tile_rows, word_keys, cache_rows];
    let [block_masks] = out.shared("block_mask", &inputs, &settings, |out| {
        let (chunks, count) =
            (keys.div_ceil(WORKGROUP), (tokens * gqa_group).div_ceil(tile_rows) * mask.ne[2] * mask.ne[3]);
        let block_masks = out.scratch(Type::I32, [2 * chunks * WORKGROUP / word_keys, count, 1, 1]);
        let launch = out
            .launch("attention/block_mask")
            .workgroup(WORKGROUP)
            .define("WORD_KEYS", word_keys)
            .optional("ROW_LIST", attention.row_list, |launch, list| {
                launch.read("row_list", list).uint("cache_rows", cache_rows)
            })
            .read("mask", mask)
            .write_address("block_masks", &block_masks);
        let launch = launch.uint("tokens", tokens).uint("gqa_group", gqa_group).uint("tile_rows", tile_rows);
        let launch = launch
            .uint("key_count", keys)
            .uint("block_mask_bytes", block_masks.nb[1])
            .headroom("the block mask's size", block_masks.elements());
        out.push(launch.groups(chunks * count))?;
        Ok([block_masks])
    })?;
    Ok(block_masks)
}

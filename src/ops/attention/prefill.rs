//! Launches `attention/prefill.comp`, the kernel for many tokens on cooperative matrices.

use super::block_mask::{MAX_SPLIT_KEYS, WORD_KEYS};
use super::{Attention, MAX_HEAD_SIZE, OCTET, to_f16};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::ops::Lowering;
use crate::ops::candidate::{Candidate, cheapest};
use crate::tensor::Tensor;

/// Larger heads do not fit in one subgroup's registers.
const MAX_WHOLE_HEAD: u64 = 256;
/// Subgroups that share their rows, where heads are sliced.
const SLICES: u64 = 4;
/// The smallest workgroup for whole heads.
const FEW_SUBGROUPS: u64 = 4;
/// With this many rows on the same keys, most tiles are seen whole, so wide ones pay in a small workgroup too.
const MANY_ROWS: u64 = 512;
/// Where matrices are emulated, the kernel for larger heads takes minutes to build.
const MAX_EMULATED_WHOLE_HEAD: u64 = 64;
const MAX_EMULATED_HEAD: u64 = 80;
/// A software driver ends long loops early, and a row that is done again takes a turn for each key.
const MAX_EMULATED_SPLIT_KEYS: u64 = 1 << 11;
/// Starting a workgroup and merging its results take as long as this many keys.
const SPLIT_COST_KEYS: u64 = 512;
/// Each split takes working memory of the result's size, so only a few waves are evened out, by a few splits.
const MAX_UNEVEN_WAVES: u64 = 4;
const MAX_EVENING_SPLITS: u64 = 4;
/// The shader's one flag, with its padding.
const FLAG_BYTES: u64 = 16;
/// What a thread needs besides its matrices.
const BASE_REGISTERS: u64 = 31;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    subgroups: u64,
    slices: u64,
    keys: u64,
}

impl Tiling {
    fn rows(&self, caps: &Caps) -> u64 {
        self.subgroups / self.slices * caps.mma_dim
    }

    /// Workgroups for each split of the keys.
    fn groups(&self, attention: &Attention, caps: &Caps) -> u64 {
        attention.row_tiles(self.rows(caps))
    }

    /// Whether each value is the start of its key, as in latent attention, and the kernel loads them once.
    fn shares_tiles(&self, attention: &Attention) -> bool {
        let (k, v) = (*attention.k, *attention.v);
        let whole_rows = Tensor { ne: [k.ne[0], v.ne[1], v.ne[2], v.ne[3]], ..v };
        self.slices > 1 && v.ne[0] <= k.ne[0] && whole_rows == k
    }

    /// Whether a tile's arithmetic is long enough to hide two waits for memory.
    fn is_staggered(&self, attention: &Attention, caps: &Caps) -> bool {
        let is_full = attention.group_rows() >= self.rows(caps);
        self.slices == 1 && is_full && (self.subgroups > FEW_SUBGROUPS || !attention.is_long())
    }

    fn shared_bytes(&self, attention: &Attention, caps: &Caps) -> u64 {
        let step = caps.mma_dim * self.slices;
        let tile_bytes = |cache: &Tensor| self.keys * 2 * OCTET * ((cache.ne[0].next_multiple_of(step) / OCTET) | 1);
        let values = if self.shares_tiles(attention) { 0 } else { tile_bytes(attention.v) };
        let elements = caps.mma_dim * caps.mma_dim;
        // The layout probe, and for each subgroup a tile's scores and a factor for each row.
        let passed = elements + self.subgroups * caps.mma_dim * (self.keys + 1);
        let passing = if caps.has(Feature::KnownLayout) { 0 } else { 4 * passed };
        let partial_scores = if self.slices > 1 { 4 * self.subgroups * caps.mma_dim * self.keys } else { 0 };
        tile_bytes(attention.k) + values + passing + partial_scores + FLAG_BYTES + attention.table_bytes()
    }

    /// Its slice of the queries and of the results, and a tile's scores with the operands that meet them.
    fn registers(&self, attention: &Attention, caps: &Caps) -> u64 {
        let fragment = caps.registers().per_fragment;
        let matrices = |cache: &Tensor| cache.ne[0].div_ceil(caps.mma_dim * self.slices);
        let results = matrices(attention.v) * caps.mma_dim * caps.mma_dim / caps.subgroup;
        BASE_REGISTERS + matrices(attention.k) * fragment + results + self.keys * fragment / 4
    }

    /// None where the other kernel is better, or this one cannot do it.
    pub fn choose(attention: &Attention, caps: &Caps) -> Option<Self> {
        let Attention { k, v, .. } = *attention;
        let (rows, head) = (attention.group_rows(), k.ne[0].max(v.ne[0]));
        let (whole, largest) = if caps.emulates_matrices {
            (MAX_EMULATED_WHOLE_HEAD, MAX_EMULATED_HEAD)
        } else {
            (MAX_WHOLE_HEAD, MAX_HEAD_SIZE)
        };
        let is_large = head > tune("prefill.whole_head", whole);
        let usable = caps.has(Feature::Attention)
            && caps.has(Feature::Coopmat)
            && !caps.has_few_registers()
            && attention.can_walk_tiles()
            && !attention.is_small_batch(is_large, caps);
        // The other kernel reads a large key once for every two heads, and any key once for each token.
        let least_rows = match (attention.is_long(), is_large) {
            (true, true) => tune("prefill.large_rows", 5),
            (true, false) => tune("prefill.long_rows", 9),
            (false, _) => tune("prefill.rows", 2) * caps.mma_dim + u64::from(attention.gqa_group() > 1),
        };
        if !usable || caps.tune("prefill", 1) == 0 || head > tune("prefill.head", largest) || rows < least_rows {
            return None;
        }

        // Where each subgroup has shared memory of its own, smaller workgroups leave room for a second on the core.
        let most = if caps.has(Feature::KnownLayout) || is_large { 8 } else { FEW_SUBGROUPS };
        let most = caps.tune("prefill.subgroups", most).next_power_of_two().min(caps.max_workgroup / caps.subgroup);
        let row_steps = rows.div_ceil(caps.mma_dim).next_power_of_two();
        let small_heads = k.ne[0] + v.ne[0] <= MAX_WHOLE_HEAD;
        // From the fastest.
        let mut tilings = Vec::new();
        let mut sliced = Vec::new();
        if (is_large || !small_heads) && most >= SLICES {
            let tiling = |subgroups, keys| Self { subgroups, slices: SLICES, keys };
            if !is_large && row_steps == 1 {
                sliced.push(tiling(SLICES, WORD_KEYS));
            }
            sliced.extend((1..=row_steps.min(most / SLICES)).rev().map(|steps| tiling(steps * SLICES, WORD_KEYS / 2)));
        }
        // With few rows, slices also give every subgroup work.
        if row_steps == 1 {
            tilings.append(&mut sliced);
        }
        if !is_large {
            let mut narrow = Self { subgroups: row_steps.max(FEW_SUBGROUPS).min(most), slices: 1, keys: WORD_KEYS };
            // Where keys are few, smaller workgroups fill the device at less cost than a merge.
            if small_heads && !attention.is_long() && narrow.groups(attention, caps) < tune("prefill.fill", caps.cores)
            {
                narrow.subgroups = narrow.subgroups.min(FEW_SUBGROUPS);
            }
            if small_heads
                && (narrow.subgroups == most || rows >= MANY_ROWS && caps.has(Feature::KnownLayout))
                && !caps.emulates_matrices
            {
                tilings.push(Self { keys: caps.tune("prefill.words", 2).clamp(1, 2) * WORD_KEYS, ..narrow });
            }
            tilings.extend([narrow, Self { subgroups: narrow.subgroups.min(FEW_SUBGROUPS), ..narrow }]);
        }
        let candidates = tilings.into_iter().chain(sliced).zip(0u8..).map(|(tile, rank)| Candidate {
            tile,
            threads: tile.subgroups * caps.subgroup,
            shared_bytes: tile.shared_bytes(attention, caps),
            registers: tile.registers(attention, caps),
            cost: rank.into(),
        });
        cheapest(caps, candidates)
    }

    /// How many keys a workgroup takes.
    fn split_keys(&self, attention: &Attention, caps: &Caps) -> u64 {
        let groups = self.groups(attention, caps);
        let (per_core, least) = if self.slices > 1 {
            (if self.subgroups == SLICES { tune("prefill.sliced_groups", 2) } else { 1 }, 4 * self.rows(caps))
        } else if self.keys == WORD_KEYS {
            (tune("prefill.narrow_groups", 2), tune("prefill.kv_split", 256))
        } else {
            (tune("prefill.groups", 1), tune("prefill.kv_split", 256))
        };
        let merge_costs_more = !attention.is_long() && groups * tune("prefill.idle", 3) > caps.cores;
        let at_once = caps.cores * per_core;
        let kv_splits = match at_once / groups {
            _ if merge_costs_more || groups > MAX_UNEVEN_WAVES * at_once => 1,
            0 | 1 => even_waves(groups, at_once, attention.key_count()),
            splits => splits,
        };
        let most = if caps.emulates_matrices { MAX_EMULATED_SPLIT_KEYS } else { MAX_SPLIT_KEYS };
        attention.key_count().div_ceil(kv_splits).max(least).min(most).next_multiple_of(self.keys)
    }
}

/// Into how many splits to cut the keys, so that the last wave of workgroups leaves few cores idle.
fn even_waves(groups: u64, at_once: u64, keys: u64) -> u64 {
    let time = |&splits: &u64| (groups * splits).div_ceil(at_once) * (keys / splits + SPLIT_COST_KEYS);
    (1..=MAX_EVENING_SPLITS).min_by_key(time).unwrap_or(1)
}

pub fn lower(attention: &Attention, tiling: Tiling, out: &mut Lowering) -> Result<()> {
    let caps = out.caps;
    let launch = out.launch("attention/prefill").tuned(Feature::Attention).workgroup(tiling.subgroups * caps.subgroup);
    let launch = to_f16::bind(attention, launch, tiling.rows(&caps), !tiling.shares_tiles(attention), out)?;
    let launch = attention
        .walk_tiles(launch, [tiling.rows(&caps), tiling.keys], 2 * FEW_SUBGROUPS / tiling.subgroups, out)?
        .matrices()
        .define("SLICES", tiling.slices)
        .define("SHARED_TILE", tiling.shares_tiles(attention))
        .define("STAGGERED", tiling.is_staggered(attention, &caps));
    attention.push(launch, tiling.groups(attention, &caps), tiling.split_keys(attention, &caps), out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_split_only_where_that_fills_the_last_wave() {
        let splits =
            [(320, 16896), (320, 1024), (128, 16896), (264, 16896)].map(|(groups, keys)| even_waves(groups, 132, keys));
        assert_eq!(splits, [2, 1, 1, 1]);
    }
}

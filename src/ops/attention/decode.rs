//! Launches `attention/decode.comp`: the kernel for few tokens, and the plain kernel for any number.

use super::{Attention, OCTET, padded_len};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::kernel::Launch;
use crate::ops::Lowering;

/// Threads on a key where there are no subgroups.
const PLAIN_LANES: u64 = 16;
const PLAIN_WORKGROUP: u64 = 64;
/// Of a tuned workgroup, however narrow its subgroups are.
const LEAST_THREADS: u64 = 128;
/// Each slot's maximum and sum, the lane group sums without subgroups, and the queries or a new token's rows.
const SPARE_SHARED_BYTES: u64 = 8192;
const SHORT_KEYS: u64 = 512;
const SMALL_BATCH: u64 = 8;
/// That a workgroup takes.
const MAX_HEADS: u64 = 4;
/// Lane groups on a short cache, where each workgroup has a core to itself.
const SHORT_LANE_GROUPS: u64 = 16;
/// No lane group takes more keys than this, so that no loop runs very long.
const MAX_LANE_GROUP_KEYS: u64 = 512;
/// In flight, even where that leaves a core few subgroups.
const FEWEST_KEYS: u64 = 2;
/// What a thread needs for an octet of a query or a result, or for one of a key with its value; and besides those.
const OCTET_REGISTERS: u64 = 8;
const BASE_REGISTERS: u64 = 64;
/// The same with no margin against spills.
const USUAL_BASE_REGISTERS: u64 = 48;

impl Attention<'_> {
    /// Whether the time is all latency, with a workgroup for each row.
    fn is_short(&self, caps: &Caps) -> bool {
        self.key_count() <= SHORT_KEYS && self.dst.rows() <= 2 * caps.cores
    }

    /// Whether this kernel beats those for prompts, however many heads share their keys. Large heads take it more rounds.
    pub(super) fn is_small_batch(&self, has_large_heads: bool, caps: &Caps) -> bool {
        self.is_short(caps) && self.q.ne[1] <= SMALL_BATCH && (!has_large_heads || self.key_count() <= SHORT_KEYS / 2)
    }
}

pub fn lower(attention: &Attention, launch: Launch, out: &mut Lowering) -> Result<()> {
    let caps = out.caps;
    let (tuned, keys, rows) = (caps.has(Feature::Attention), attention.key_count(), attention.dst.rows());
    let value_size = padded_len(attention.v);
    let octets = padded_len(attention.k).max(value_size) / OCTET;
    let widest = if caps.has(Feature::Subgroups) { caps.subgroup } else { PLAIN_LANES };
    let lanes = octets.next_power_of_two().min(widest);
    let held_octets = octets.div_ceil(lanes);

    // A short cache is all latency: every head gets a large workgroup, and nothing is left to merge.
    // A long one is all bandwidth: heads share their loads, and the keys are split to fill the device.
    let is_short = attention.is_short(&caps);
    let may_share = tuned && !is_short && caps.has(Feature::Subgroups);
    let most_heads = if may_share { caps.tune("decode.heads", MAX_HEADS).min(MAX_HEADS) / held_octets } else { 1 };
    // In rows. What does not fit is given up in this order: keys in flight, queries in registers, heads, early values.
    let rows_in = |registers: u64| registers.saturating_sub(BASE_REGISTERS) / (held_octets * OCTET_REGISTERS);
    let room = rows_in(caps.registers().per_thread);
    let suits = |&heads: &u64| attention.gqa_group().is_multiple_of(heads) && heads.next_power_of_two() < room;
    let heads = (1..=most_heads.min(lanes)).rfind(suits).unwrap_or(1);
    let places = heads.next_power_of_two();
    let shares_queries = 2 * places >= room;
    let keys_with_room = room.saturating_sub(if shares_queries { places } else { 2 * places });
    let uncrowded_keys = rows_in(caps.registers().uncrowded).saturating_sub(2 * places).max(FEWEST_KEYS);
    // With few keys and a workgroup for most cores, a merge would cost more than it saves.
    let is_whole = is_short || keys <= SHORT_KEYS && 2 * rows / heads > caps.cores;
    // With the most heads, one more workgroup on each core hides more of the wait than two more keys.
    let most_keys = match (tuned, is_short) {
        (true, true) => caps.tune("decode.short_keys", 4),
        (true, false) => caps.tune("decode.keys", if places == MAX_HEADS && !is_whole { FEWEST_KEYS } else { 4 }),
        (false, _) => 1,
    };
    let in_flight = (most_keys / held_octets).min(keys_with_room).min(uncrowded_keys).max(1);
    let mut threads = match (tuned, is_whole) {
        (true, true) if rows <= caps.cores => tune("decode.short_threads", (8 * widest).max(SHORT_LANE_GROUPS * lanes)),
        (true, true) if is_short || rows / heads <= caps.cores => {
            tune("decode.short_threads", (8 * widest).max(LEAST_THREADS))
        }
        (true, _) => tune("decode.threads", (4 * widest).max(LEAST_THREADS)),
        (false, _) => PLAIN_WORKGROUP.max(widest),
    }
    .min(caps.max_workgroup);
    let slot_threads = if caps.has(Feature::Subgroups) { widest } else { lanes };
    let shared =
        |threads: u64| threads / slot_threads * heads * value_size * 4 + SPARE_SHARED_BYTES + attention.table_bytes();
    // More threads share what is spare.
    if tuned && shared(threads) > caps.uncrowded_shared_bytes(threads) && caps.can_be_crowded() {
        threads = (2 * threads).min(caps.max_workgroup);
    }
    while threads > slot_threads && shared(threads) > caps.max_shared_bytes {
        threads /= 2;
    }

    let (lane_groups, groups) = (threads / lanes, rows / heads);
    // All of them at once: a second wave would take as long as the first.
    let registers = USUAL_BASE_REGISTERS + held_octets * OCTET_REGISTERS * (2 * places + in_flight);
    let per_core = (caps.registers().per_core / (threads * registers)).clamp(1, 4);
    let kv_splits = if is_whole { 1 } else { (caps.cores * caps.tune("decode.groups", per_core) / groups).max(1) };
    let split_keys = keys
        .div_ceil(kv_splits)
        .max(tune("decode.kv_split", 64))
        .min(lane_groups * MAX_LANE_GROUP_KEYS)
        .next_multiple_of(lane_groups * in_flight);

    let mut launch = launch.workgroup(threads);
    if tuned {
        launch = launch.tuned(Feature::Attention);
    }
    let launch = launch.define("LANES", lanes).define("HEADS", heads).define("KEYS", in_flight);
    let scans = tuned && is_short && attention.mask.is_some() && keys <= split_keys;
    let launch = launch.define("SCANS", if scans { SHORT_KEYS.div_ceil(threads) } else { 0 });
    let has_room = keys_with_room > 0 && !caps.has_few_registers();
    let launch = launch.define("STARTS_EARLY", scans && has_room && attention.row_list.is_none());
    let launch = launch.define("SHARED_QUERIES", shares_queries).define("LATE_VALUES", keys_with_room == 0);
    attention.push(launch, groups, split_keys, out)
}

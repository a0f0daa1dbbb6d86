//! Flash attention: softmax(q k + mask) v, without the scores ever being stored.

mod block_mask;
mod decode;
mod prefill;
mod rope_append;
mod tiled;
mod to_f16;

pub use rope_append::RopeAppend;

use super::matmul::is_whole_quads;
use super::{Anchor, Entry, Lowering, ensure_shape, require_floats, require_type};
use crate::error::Result;
use crate::expr::Expr;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::op::Op;
use crate::quant::Type;
use crate::tensor::Tensor;

/// Word 3 asks for a precision of the sums, which are always f32. Word 4 is a hint.
pub const OPS: &[Entry] = &[Entry::anchored(Op::FlashAttnExt, 6, 5, Anchor::new(lower, EPILOGUE_OPERANDS))];

pub const EPILOGUE_OPERANDS: usize = 2;

/// Kernels read keys and values in pieces of this many elements.
const OCTET: u64 = 8;
const MAX_HEAD_SIZE: u64 = 1024;
/// The most versions of a row that one thread of the merge joins through shared memory.
const MERGE_SLOTS: u64 = 8;
/// Few long rows are merged this many values to a workgroup, with twice the slots.
const MERGE_SPAN: u64 = 64;

struct Attention<'a> {
    /// Head size, tokens, heads, batches.
    q: &'a Tensor,
    k: &'a Tensor,
    v: &'a Tensor,
    mask: Option<&'a Tensor>,
    sinks: Option<&'a Tensor>,
    row_list: Option<&'a Tensor>,
    /// Value size, heads, tokens, batches.
    dst: &'a Tensor,
    epilogue: &'a Expr,
    scale: f32,
    max_bias: f32,
    soft_cap: f32,
    /// Whether the shapes of the queries and the result are compiled in.
    has_fixed_rows: bool,
}

fn lower(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let attention = Attention::of(node, epilogue)?;
    if attention.key_count() == 0 {
        return super::lower(&Node::new(Op::Fill, &[node.dst], node.dst), out);
    }
    if let Some(tiling) = prefill::Tiling::choose(&attention, &out.caps) {
        prefill::lower(&attention, tiling, out)
    } else if let Some(tiling) = tiled::Tiling::choose(&attention, &out.caps) {
        tiled::lower(&attention, tiling, out)
    } else {
        decode::lower(&attention, out.launch("attention/decode").define("ROPE_APPEND", false), out)
    }
}

/// Whether the type's decoder keeps its runs in order, as `attention/octets.glsl` needs.
fn is_cache_type(ty: Type) -> bool {
    ty.is_float() || ty == Type::F8_E4M3 || ty.block_len() == 32
}

/// The head size of keys or values, as the kernels see it.
fn padded_len(cache: &Tensor) -> u64 {
    cache.ne[0].next_multiple_of(OCTET)
}

impl<'a> Attention<'a> {
    fn of(node: &'a Node, epilogue: &'a Expr) -> Result<Self> {
        let [q, k, v] = node.srcs()?;
        let [mask, sinks, row_list] = [3, 4, 5].map(|index| node.optional_src(index));
        let [scale, max_bias, soft_cap] = [0, 1, 2].map(|word| node.float(word));
        let attention = Self {
            q,
            k,
            v,
            mask,
            sinks,
            row_list,
            dst: &node.dst,
            epilogue,
            scale,
            max_bias,
            soft_cap,
            has_fixed_rows: false,
        };
        attention.check().map(|()| attention)
    }

    fn check(&self) -> Result<()> {
        let Self { q, k, v, dst, .. } = *self;
        require_floats([q, dst].into_iter().chain(self.mask))?;
        for cache in [k, v] {
            require!(is_cache_type(cache.ty), "no attention kernel reads {}", cache.ty);
            let size = cache.ne[0];
            require!((1..=MAX_HEAD_SIZE).contains(&size), "head size {size} is not from 1 to {MAX_HEAD_SIZE}");
            ensure!(
                (2..4).all(|dim| cache.ne[dim] > 0 && q.ne[dim].is_multiple_of(cache.ne[dim])),
                "{cache} does not repeat over {q}"
            );
        }
        ensure!(k.ne[0] == q.ne[0] && k.ne[1] == v.ne[1], "{k} does not fit {q} and {v}");
        ensure_shape("the result", dst, [v.ne[0], q.ne[2], q.ne[1], q.ne[3]])?;
        if let Some(mask) = self.mask {
            let covers = mask.ne[0] >= self.key_count() && mask.ne[1] >= q.ne[1] && mask.ne[2] > 0 && mask.ne[3] > 0;
            ensure!(covers, "the mask {mask} does not cover {q} and {k}");
        }
        if let Some(sinks) = self.sinks {
            require_type(Type::F32, [sinks])?;
            ensure!(sinks.is_packed() && sinks.elements() == q.ne[2], "{sinks} is not one sink for each head");
        }
        if let Some(list) = self.row_list {
            require_type(Type::I32, [list])?;
            ensure_shape("the row list", list, [list.ne[0], q.ne[3], 1, 1])?;
            ensure!(k.ne[1] > 0, "the row list has no rows to name");
        }
        Ok(())
    }

    fn key_count(&self) -> u64 {
        self.row_list.map_or(self.k.ne[1], |list| list.ne[0])
    }

    /// How many neighbouring heads have the same keys, values and mask.
    fn gqa_group(&self) -> u64 {
        let alike = self.k.ne[2] == self.v.ne[2] && self.mask.is_none_or(|mask| mask.ne[2] == 1);
        if alike { self.q.ne[2] / self.k.ne[2] } else { 1 }
    }

    fn table_bytes(&self) -> u64 {
        self.k.ty.decoder().table_bytes + self.v.ty.decoder().table_bytes
    }

    fn bind_result(&self, launch: Launch) -> Launch {
        let launch = launch.define("DV", padded_len(self.v)).define("V_LEN", self.v.ne[0]).write("dst", self.dst);
        let launch = launch.define("WIDE_RESULT", is_whole_quads(self.dst));
        launch.optional("SINKS", self.sinks, |launch, sinks| launch.read_address("sinks", sinks))
    }

    /// Adds `launch` with `groups` workgroups for each stretch of `split_keys` keys, and the merge if there are
    /// several.
    fn push(&self, launch: Launch, groups: u64, split_keys: u64, out: &mut Lowering) -> Result<()> {
        let Self { q, k, v, dst, .. } = *self;
        let (kv_splits, value_len) = (self.key_count().div_ceil(split_keys).max(1), padded_len(v));
        let split =
            (kv_splits > 1).then(|| [value_len, 2].map(|len| out.scratch(Type::F32, [len, kv_splits, dst.rows(), 1])));
        let bind_rows = |launch| {
            let launch = self.bind_result(launch).read("q", q);
            if split.is_some() { launch } else { launch.epilogue(self.epilogue, dst.ne) }
        };
        let launch = if self.has_fixed_rows { launch.fixed(bind_rows) } else { bind_rows(launch) }
            .define("DK", padded_len(k))
            .define("K_LEN", k.ne[0])
            .define("K_TYPE", k.ty.shader_name())
            .define("V_TYPE", v.ty.shader_name())
            .define("K_ALIGN", k.row_alignment())
            .define("V_ALIGN", v.row_alignment())
            .define("WIDE", is_whole_quads(q))
            .decoder("k", k)
            .decoder("v", v)
            .read("k", k)
            .read("v", v)
            .float("scale", self.scale)
            .uint("key_count", self.key_count())
            .uint("split_keys", split_keys)
            .uint("kv_splits", kv_splits)
            .headroom("the number of keys", 2 * kv_splits * split_keys)
            .headroom("the number of rows", 2 * kv_splits * dst.rows())
            .optional("MASK", self.mask, |launch, mask| launch.read("mask", mask))
            .optional("ROW_LIST", self.row_list, |launch, list| launch.read("row_list", list))
            .optional("ALIBI", (self.max_bias > 0.0).then_some(self.max_bias), |launch, bias| {
                launch.float("max_bias", bias)
            })
            .optional("SOFT_CAP", (self.soft_cap != 0.0).then_some(self.soft_cap), |launch, cap| {
                launch.float("soft_cap", cap)
            })
            .optional("SPLIT_KV", split, |launch, [partials, totals]| {
                launch.write_address("partials", &partials).write_address("totals", &totals)
            });
        let flops = (2 * (k.ne[0] + v.ne[0]) * self.key_count()).saturating_mul(dst.rows());
        out.push(launch.flops(flops).groups(groups * kv_splits))?;

        let Some([partials, totals]) = split else { return Ok(()) };
        let is_cut = value_len > 2 * MERGE_SPAN && value_len.is_multiple_of(MERGE_SPAN) && dst.rows() < out.caps.cores;
        let (span, most_slots) = if is_cut { (MERGE_SPAN, 2 * MERGE_SLOTS) } else { (value_len, MERGE_SLOTS) };
        let slots =
            (out.caps.max_workgroup.min(256) / (span / 4)).clamp(1, most_slots.min(kv_splits.next_power_of_two()));
        let launch = self
            .bind_result(out.launch("attention/merge"))
            .epilogue(self.epilogue, dst.ne)
            .define("SPLIT_KV", false)
            .define("HEADS", 1)
            .define("SPAN", span)
            .define("SLOTS", slots);
        out.push(
            launch
                .read_address("partials", &partials)
                .read_address("totals", &totals)
                .uint("kv_splits", kv_splits)
                .groups(dst.rows() * (value_len / span)),
        )
    }
}

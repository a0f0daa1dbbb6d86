//! One token's attention together with what comes before it: see `attention/rope_append.glsl`.

use super::{Attention, OCTET, decode, prefill};
use crate::caps::Caps;
use crate::error::Result;
use crate::expr::Expr;
use crate::feature::Feature;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::op::Op;
use crate::ops::Lowering;
use crate::ops::rope::Rotation;
use crate::quant::Type;
use crate::tensor::Tensor;

/// For a pair of a new row, with its weights and the work on its angle.
const PAIR_REGISTERS: u64 = 28;

/// The new rows are held in shared memory.
const MAX_HEAD_SIZE: u64 = 256;

#[derive(Clone)]
pub struct RopeAppend {
    /// FLASH_ATTN_EXT, which reads the result of `query` and the caches that `key` and `value` write.
    pub attention: Node,
    pub epilogue: Expr,
    pub query: Rotation,
    pub key: Rotation,
    /// SET_ROWS.
    pub value: Node,
    /// The input and the epsilon of an RMS_NORM of each head, which makes the rows that `value` writes.
    pub value_norm: Option<(Tensor, f32)>,
}

/// Whether attention's view of a cache is the first rows of `cache`, which holds all heads of a token in each.
fn is_start_of(view: &Tensor, cache: &Tensor) -> bool {
    let [size, rows, heads, _] = view.ne;
    let by_head =
        Tensor { ne: [size, rows, heads, 1], nb: [cache.nb[0], cache.nb[1], size * cache.nb[0], 0], ..*cache };
    cache.ne == [size * heads, cache.ne[1], 1, 1]
        && (2..=cache.ne[1]).contains(&rows)
        && view.is_same_view(&by_head)
        && view.ty == Type::F16
        && view.has_packed_rows()
        && view.row_alignment() == 16
}

impl RopeAppend {
    /// The queries as attention sees them, but before their rotation.
    fn queries(&self) -> Tensor {
        self.query.input.permuted([0, 2, 1, 3])
    }

    /// What the kernel reads to make the `values` that SET_ROWS would write.
    fn value_input<'a>(&'a self, values: &'a Tensor) -> &'a Tensor {
        self.value_norm.as_ref().map_or(values, |(input, _)| input)
    }

    pub fn key_cache(&self) -> Tensor {
        let Tensor { ne, nb, .. } = self.key.dst;
        Tensor { ne: [ne[0] * ne[1], ne[2], 1, 1], nb: [nb[0], nb[2], 0, 0], ..self.key.dst }
    }

    /// Whether the kernel can do all of it.
    pub fn fits(&self, caps: &Caps) -> bool {
        let (Self { query, key, value, .. }, key_cache) = (self, self.key_cache());
        let (Ok(attention), Ok([values, place])) = (Attention::of(&self.attention, &self.epilogue), value.srcs())
        else {
            return false;
        };
        let [size, _, heads, _] = attention.k.ne;
        let new_values = self.value_input(values);
        let turns_alike = |rotation: &Rotation| {
            let node = &rotation.node;
            (
                node.op,
                node.params,
                node.optional_src(1).copied(),
                node.optional_src(2).copied(),
                rotation.norm.is_some(),
            )
        };
        let reads: Vec<_> = [&query.input, &key.input, new_values, place]
            .into_iter()
            .chain(&key.row_list)
            .chain(key.node.inputs().skip(1))
            .chain([query, key].into_iter().filter_map(|rotation| rotation.norm.as_ref().map(|norm| &norm.weight)))
            .chain(attention.mask)
            .chain(attention.sinks)
            .chain(self.epilogue.operands.iter().filter(|operand| !operand.is_same_view(attention.dst)))
            .collect();
        let writes = [attention.dst, &key_cache, &value.dst];
        let is_apart = |(index, written): (usize, &&Tensor)| {
            !reads.iter().chain(&writes[..index]).any(|other| written.overlaps(other))
        };

        caps.has(Feature::Attention)
            && prefill::Tiling::choose(&attention, caps).is_none()
            && attention.row_list.is_none()
            && attention.mask.is_none_or(|mask| mask.ne[2] == 1)
            && attention.gqa_group() * heads == attention.q.ne[2]
            && size <= MAX_HEAD_SIZE
            && size.is_multiple_of(OCTET)
            && attention.v.ne == attention.k.ne
            && query.row_list.is_none()
            && query.epilogue.as_factor().is_some()
            && query.dst.ne == [size, attention.q.ne[2], 1, 1]
            && attention.q.is_same_view(&query.dst.permuted([0, 2, 1, 3]))
            && key.row_list.is_some()
            && key.input.ne == [size, heads, 1, 1]
            && turns_alike(query) == turns_alike(key)
            && value.op == Op::SetRows
            && values.ne == [size * heads, 1, 1, 1]
            && place.elements() == 1
            && matches!(place.ty, Type::I32 | Type::I64)
            && (query.input.ty == Type::F32 && query.input.has_packed_rows())
            && [&key.input, new_values].iter().all(|rows| rows.ty == Type::F32 && rows.is_packed())
            && self.value_norm.is_none_or(|(input, _)| input.ne == key.input.ne && key.norm.is_some())
            && is_start_of(attention.k, &key_cache)
            && is_start_of(attention.v, &value.dst)
            && key_cache.ne == value.dst.ne
            && writes.iter().enumerate().all(is_apart)
    }

    pub fn lower(&self, out: &mut Lowering) -> Result<()> {
        let (queries, [values, value_place]) = (self.queries(), self.value.srcs()?);
        let mut attention =
            Attention { q: &queries, has_fixed_rows: true, ..Attention::of(&self.attention, &self.epilogue)? };
        attention.scale *= self.query.epilogue.as_factor().unwrap_or(1.0);
        let angles = self.query.angles()?;
        let bind = |launch: Launch| {
            let launch = self.key.row_list.iter().fold(angles(launch), |launch, list| launch.read("key_place", list));
            launch
                .read("value_place", value_place)
                .read_address("new_keys", &self.key.input)
                .read_address("new_values", self.value_input(values))
                .writes(&self.key_cache())
                .writes(&self.value.dst)
                .uint("gqa_group", attention.gqa_group())
                .optional("NORM", self.query.norm.zip(self.key.norm), |launch, (query, key)| {
                    let launch = launch.read_address("query_norm", &query.weight).float("query_eps", query.eps);
                    launch.read_address("key_norm", &key.weight).float("key_eps", key.eps)
                })
                .optional("VALUE_NORM", self.value_norm, |launch, (_, eps)| launch.float("value_eps", eps))
        };
        // Of the caches only a row is written.
        let launch = out.launch("attention/decode").fixed(bind).uint("cache_rows", self.value.dst.ne[1]).traffic(0);
        let held_pairs = (out.caps.registers().per_thread / PAIR_REGISTERS).max(1);
        decode::lower(&attention, launch.define("ROPE_APPEND", true).define("HELD_PAIRS", held_pairs), out)
    }
}

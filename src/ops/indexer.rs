//! LIGHTNING_INDEXER: for each token and key, a weighted sum over heads of the positive parts of their dot products.

use crate::error::Result;
use crate::feature::Feature;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::basic::layout::in_quads;
use crate::ops::movement::staged;
use crate::ops::{Entry, Lowering, ensure_shape, require_floats};
use crate::quant::Type;
use crate::tensor::Tensor;

pub const OPS: &[Entry] = &[Entry::new(Op::LightningIndexer, 4, 0, lower)];

const PLAIN_KEYS: u64 = 32;
/// Below this much arithmetic, preparing the queries for matmuls costs more than it saves.
const MIN_TUNED_FLOPS: u64 = 1 << 25;
const SUBGROUPS: u64 = 4;
/// Tiles of keys that a subgroup keeps in registers, and the longest keys that it has room for.
const KEY_TILES: u64 = 2;
const MAX_TUNED_LEN: u64 = 128;

struct Operands<'a> {
    q: &'a Tensor,
    k: &'a Tensor,
    weights: &'a Tensor,
    mask: &'a Tensor,
    dst: &'a Tensor,
    flops: u64,
}

fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let [q, k, weights, mask] = node.srcs()?;
    require_floats([q, weights, mask, &node.dst])?;
    let [len, heads, tokens, streams] = q.ne;
    let keys = k.ne[2];
    ensure_shape("the keys", k, [len, 1, keys, streams])?;
    ensure_shape("the weights", weights, [heads, tokens, 1, streams])?;
    ensure_shape("the mask", mask, [keys, tokens, 1, mask.ne[3]])?;
    ensure!(streams.is_multiple_of(mask.ne[3]), "the mask {mask} does not repeat to {streams} streams");
    ensure_shape("the result", &node.dst, [keys, tokens, 1, streams])?;
    crate::narrow::to_u32("the largest dimension", len.max(heads).max(keys).max(tokens) + (1 << 16))?;

    let flops = node.dst.elements().saturating_mul(2 * len * heads);
    staged(out, node.inputs(), &node.dst, |out, dst| {
        let operands = Operands { q, k, weights, mask, dst, flops };
        if flops >= MIN_TUNED_FLOPS && suits_matrices(out, k) { tuned(out, &operands) } else { plain(out, &operands) }
    })
}

fn plain(out: &mut Lowering, &Operands { q, k, weights, mask, dst, flops }: &Operands) -> Result<()> {
    let launch = out
        .launch("indexer/indexer")
        .define("KEYS", PLAIN_KEYS)
        .define("QUADS", in_quads([q]))
        .decoder("k", k)
        .read("q", q)
        .read("k", k)
        .read("weights", weights)
        .read("mask", mask)
        .write("dst", dst);
    out.push(launch.groups(dst.ne[0].div_ceil(PLAIN_KEYS) * dst.rows()).flops(flops))
}

fn suits_matrices(out: &Lowering, k: &Tensor) -> bool {
    let (caps, len) = (&out.caps, k.ne[0]);
    let keys = SUBGROUPS * KEY_TILES * caps.mma_dim;
    // Padded rows of f16, then each key's scale and column of f32 sums.
    let shared = keys * (2 * (len + 8) + 4 * (1 + caps.mma_dim)) + k.ty.decoder().table_bytes;
    caps.has(Feature::Gemm)
        && !caps.has_few_registers()
        && len.is_power_of_two()
        && (k.ty.decoder().unit_len..=MAX_TUNED_LEN).contains(&len)
        && caps.subgroup >= len / k.ty.decoder().unit_len
        && shared <= caps.max_shared_bytes
}

/// The rows of a matrix of queries are a few heads of each of a block of tokens; the other heads follow in later steps.
fn tuned(out: &mut Lowering, &Operands { q, k, weights, mask, dst, flops }: &Operands) -> Result<()> {
    let [len, heads, tokens, streams] = q.ne;
    let mma_dim = out.caps.mma_dim;
    let token_block = tokens.next_power_of_two().min(mma_dim);
    let (token_blocks, steps) = (tokens.div_ceil(token_block), heads.div_ceil(mma_dim / token_block));
    let rows = mma_dim * steps * token_blocks * streams;
    let tiles = out.scratch(Type::F16, [len, rows, 1, 1]);
    let factors = out.scratch(Type::F32, [rows, 1, 1, 1]);
    let workgroup = SUBGROUPS * out.caps.subgroup;
    let start = |out: &Lowering, shader| {
        let launch = out.launch(shader).tuned(Feature::Gemm).workgroup(workgroup);
        launch
            .matrices()
            .define("LEN", len)
            .uint("token_block", token_block)
            .uint("token_blocks", token_blocks)
            .uint("steps", steps)
    };

    let lane_group = (len / 4).min(out.caps.subgroup);
    let launch = start(out, "indexer/indexer_queries").define("LANE_GROUP", lane_group).define("QUADS", in_quads([q]));
    let launch = launch.read("q", q).read("weights", weights).write_address("tiles", &tiles);
    out.push(launch.write_address("factors", &factors).threads(rows * lane_group))?;

    // A workgroup decodes its keys once, so it takes as many token blocks as still leave every core several workgroups.
    let key_groups = dst.ne[0].div_ceil(SUBGROUPS * KEY_TILES * mma_dim) * streams;
    let token_blocks_per_group = (token_blocks * key_groups / (8 * out.caps.cores)).clamp(1, token_blocks.min(16));
    let launch = start(out, "indexer/indexer_matrices")
        .define("KEY_TILES", KEY_TILES)
        .define("LANE_GROUP", len / k.ty.decoder().unit_len)
        .decoder("k", k)
        .read("k", k)
        .read_address("tiles", &tiles)
        .read_address("factors", &factors)
        .read("mask", mask)
        .write("dst", dst)
        .uint("token_blocks_per_group", token_blocks_per_group);
    out.push(launch.groups(key_groups * token_blocks.div_ceil(token_blocks_per_group)).flops(flops))
}

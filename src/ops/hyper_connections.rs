//! DSV4_HC_PRE, DSV4_HC_POST and DSV4_HC_COMB: hyper-connections, which mix several residual streams.

use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::basic::layout::in_quads;
use crate::ops::movement::staged;
use crate::ops::{Entry, Lowering, ensure_shape, require_floats};

pub const OPS: &[Entry] = &[
    Entry::new(Op::Dsv4HcComb, 3, 2, comb),
    Entry::new(Op::Dsv4HcPre, 2, 2, pre),
    Entry::new(Op::Dsv4HcPost, 4, 0, post),
];

/// Threads keep every stream in registers.
const MAX_STREAMS: u64 = 32;
/// The only count that DSV4_HC_COMB is defined for.
const COMBINED_STREAMS: u64 = 4;
/// One thread runs them all, and must not outlast a driver's watchdog.
const MAX_ROUNDS: u64 = 10_000;

fn check_streams(streams: u64) -> Result<()> {
    require!((1..=MAX_STREAMS).contains(&streams), "there are {streams} streams, and kernels take 1 to {MAX_STREAMS}");
    Ok(())
}

fn pre(node: &Node, out: &mut Lowering) -> Result<()> {
    let [x, weights] = node.srcs()?;
    require_floats([x, weights, &node.dst])?;
    let [len, streams, tokens, _] = x.ne;
    let gated = node.int(1) != 0;
    ensure_shape("the input", x, [len, streams, tokens, 1])?;
    ensure_shape("the weights", weights, if gated { x.ne } else { [streams, tokens, 1, 1] })?;
    ensure_shape("the result", &node.dst, [len, tokens, 1, 1])?;
    ensure!(streams > 0, "there are no streams");
    staged(out, [x, weights], &node.dst, |out, dst| {
        let launch = out
            .launch("hyper_connections/pre")
            .define("GATED", gated)
            .define("QUADS", in_quads([x, dst].into_iter().chain(gated.then_some(weights))))
            .read("x", x)
            .read("weights", weights)
            .write("dst", dst);
        out.push(launch.float("scale", node.float(0)).elements(dst.ne))
    })
}

fn post(node: &Node, out: &mut Lowering) -> Result<()> {
    let [x, residual, gains] = node.srcs()?;
    require_floats(node.inputs().chain([&node.dst]))?;
    let [len, streams, tokens, _] = node.dst.ne;
    check_streams(streams)?;
    ensure_shape("the input", x, [len, tokens, 1, 1])?;
    ensure_shape("the residual", residual, [len, streams, tokens, 1])?;
    ensure_shape("the result", &node.dst, residual.ne)?;
    ensure_shape("the weights", gains, [streams, tokens, 1, 1])?;
    let mixing = node.optional_src(3);
    if let Some(mixing) = mixing {
        ensure_shape("the mixing matrix", mixing, [streams, streams, tokens, 1])?;
    }
    staged(out, node.inputs(), &node.dst, |out, dst| {
        let launch = out
            .launch("hyper_connections/post")
            .define("STREAMS", streams)
            .define("QUADS", in_quads([x, residual, dst]))
            .read("x", x)
            .read("residual", residual)
            .read("gains", gains)
            .optional("MIXES", mixing, |launch, mixing| launch.read("mixing", mixing));
        out.push(launch.write("dst", dst).elements(x.ne))
    })
}

fn comb(node: &Node, out: &mut Lowering) -> Result<()> {
    let [mixes, scales, base] = node.srcs()?;
    require_floats([mixes, scales, base, &node.dst])?;
    let (len, tokens, rounds) = ((2 + COMBINED_STREAMS) * COMBINED_STREAMS, mixes.ne[1], node.count(1)?);
    ensure_shape("the mixes", mixes, [len, tokens, 1, 1])?;
    ensure_shape("the scales", scales, [scales.ne[0].max(3), 1, 1, 1])?;
    ensure_shape("the base", base, [len, 1, 1, 1])?;
    ensure_shape("the result", &node.dst, [COMBINED_STREAMS, COMBINED_STREAMS, tokens, 1])?;
    ensure!(rounds > 0, "the number of iterations is zero");
    require!(rounds <= MAX_ROUNDS, "{rounds} iterations are more than {MAX_ROUNDS}");
    staged(out, [mixes, scales, base], &node.dst, |out, dst| {
        let launch = out.launch("hyper_connections/comb").workgroup(64);
        let launch = launch.read("mixes", mixes).read("scales", scales).read("base", base).write("dst", dst);
        out.push(launch.float("epsilon", node.float(0)).uint("rounds", rounds).threads(tokens))
    })
}

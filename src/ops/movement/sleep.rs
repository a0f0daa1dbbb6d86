//! SLEEP: passes a tensor on, late. Hosts test their scheduling with it.

use super::copy::copy;
use crate::error::Result;
use crate::feature::Feature;
use crate::graph::Node;
use crate::ops::{Lowering, ensure_shape};

/// A wait cannot be sliced, and must stay far from any watchdog.
const MAX_MICROSECONDS: u64 = 200_000;

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([a], microseconds) = (node.srcs()?, node.count(0)?);
    ensure_shape("the result", &node.dst, a.ne)?;
    require!(out.caps.has(Feature::Clock), "the device has no clock that counts nanoseconds");
    require!(microseconds <= MAX_MICROSECONDS, "{microseconds} microseconds are more than {MAX_MICROSECONDS}");
    copy(out, a, &node.dst)?;
    // It stores nothing, but whatever reads the result must wait as if it did.
    let launch = out.launch("movement/sleep").workgroup(1).writes(&node.dst).traffic(0);
    out.push(launch.uint("nanoseconds", 1000 * microseconds).groups(1))
}

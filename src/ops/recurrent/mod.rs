//! Recurrent and hybrid layers.

mod conv;
mod recurrence;
mod scans;
#[cfg(test)]
mod tests;

pub use self::conv::MIN_TILED_TOKENS;
pub use self::scans::{HeadNorm, delta_net_after_norms};
use super::{Anchor, Entry};
use crate::expr::MAX_OPERANDS;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::anchored(Op::SsmConv, 2, 0, Anchor::new(conv::lower, MAX_OPERANDS)),
    Entry::anchored(Op::SsmScan, 7, 1, scans::anchor::<1>(scans::ssm)),
    Entry::anchored(Op::GatedDeltaNet, 6, 1, scans::anchor::<2>(scans::delta_net)),
    Entry::anchored(Op::RwkvWkv6, 6, 0, scans::anchor::<0>(scans::wkv6)),
    Entry::anchored(Op::RwkvWkv7, 7, 0, scans::anchor::<0>(scans::wkv7)),
    Entry::anchored(Op::GatedLinearAttn, 5, 1, scans::anchor::<0>(scans::gated_linear)),
];

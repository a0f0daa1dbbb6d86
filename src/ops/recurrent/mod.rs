//! Recurrent and hybrid layers.

mod conv;
mod delta_net;
mod recurrence;
mod scans;
#[cfg(test)]
mod tests;

pub use self::conv::most_joined_tokens;
pub use self::delta_net::{Filter, Filters, HeadNorm, Inputs, delta_net_with, takes_norms};
use super::{Anchor, Entry};
use crate::expr::MAX_OPERANDS;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::anchored(Op::SsmConv, 2, 0, Anchor::new(conv::lower, MAX_OPERANDS)),
    Entry::anchored(Op::SsmScan, 7, 1, scans::anchor::<1>(scans::ssm)),
    Entry::anchored(Op::GatedDeltaNet, 6, 1, scans::anchor::<2>(delta_net::lower)),
    Entry::anchored(Op::RwkvWkv6, 6, 0, scans::anchor::<0>(scans::wkv6)),
    Entry::anchored(Op::RwkvWkv7, 7, 0, scans::anchor::<0>(scans::wkv7)),
    Entry::anchored(Op::GatedLinearAttn, 5, 1, scans::anchor::<0>(scans::gated_linear)),
];

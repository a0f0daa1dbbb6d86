//! Recurrent and hybrid layers.

pub mod conv;
mod recurrence;
mod scans;
#[cfg(test)]
mod tests;

use super::Entry;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::new(Op::SsmConv, 2, 0, conv::lower),
    Entry::new(Op::SsmScan, 7, 1, scans::ssm),
    Entry::new(Op::GatedDeltaNet, 6, 1, scans::delta_net),
    Entry::new(Op::RwkvWkv6, 6, 0, scans::wkv6),
    Entry::new(Op::RwkvWkv7, 7, 0, scans::wkv7),
    Entry::new(Op::GatedLinearAttn, 5, 1, scans::gated_linear),
];

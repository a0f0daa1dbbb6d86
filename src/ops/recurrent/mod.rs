//! Recurrent and hybrid layers.

mod conv;
mod delta_net;
mod recurrence;
mod scans;
mod states;
#[cfg(test)]
mod tests;

pub use self::conv::most_joined_tokens;
pub use self::delta_net::{Filter, Filters, HeadNorm, Inputs, takes_norms};
pub use self::states::Gather;
use super::{Anchor, Entry, Lowering};
use crate::error::{Error, Result};
use crate::expr::{Expr, MAX_OPERANDS};
use crate::graph::Node;
use crate::op::Op;
use crate::tensor::Tensor;

pub const OPS: &[Entry] = &[
    Entry::anchored(Op::SsmConv, 2, 0, Anchor::new(conv::lower, MAX_OPERANDS)),
    Entry::new(Op::SsmScan, 7, 1, lower),
    Entry::new(Op::GatedDeltaNet, 6, 1, lower),
    Entry::new(Op::RwkvWkv6, 6, 0, lower),
    Entry::new(Op::RwkvWkv7, 7, 0, lower),
    Entry::new(Op::GatedLinearAttn, 5, 1, lower),
];

/// The work of other nodes that a recurrence's kernel does too.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    /// Only a delta net takes these.
    pub inputs: Inputs,
    pub gather: Option<Gather>,
    /// For the tokens' results.
    pub epilogue: Expr,
    /// Where those and the last states go, in place of the two parts of the node's result.
    pub results: Option<Tensor>,
    pub states: Option<Tensor>,
}

impl Extras {
    /// What the kernel reads besides its node's sources and the epilogue's operands.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.tensors().chain(self.gather.iter().flat_map(|gather| [&gather.table, &gather.ids]))
    }
}

/// An op that is a recurrence. Its result is that of each token, and then the states.
pub struct Scan {
    lower: fn(&Node, &Extras, &mut Lowering) -> Result<()>,
    /// The source that the tokens' results are shaped like.
    like: usize,
    /// The source that holds the initial states.
    pub initial: usize,
}

impl Scan {
    pub fn of(op: Op) -> Option<Self> {
        match op {
            Op::SsmScan => Some(Self { lower: scans::ssm, like: 1, initial: 0 }),
            Op::GatedDeltaNet => Some(Self { lower: delta_net::lower, like: 2, initial: 5 }),
            Op::RwkvWkv6 => Some(Self { lower: scans::wkv6, like: 0, initial: 5 }),
            Op::RwkvWkv7 => Some(Self { lower: scans::wkv7, like: 0, initial: 6 }),
            Op::GatedLinearAttn => Some(Self { lower: scans::gated_linear, like: 0, initial: 4 }),
            _ => None,
        }
    }

    /// The two parts of a packed result. The states are one row.
    pub fn parts(&self, node: &Node) -> Option<[Tensor; 2]> {
        let all = node.dst.elements();
        let like = node.optional_src(self.like).filter(|like| like.elements() < all && node.dst.is_packed())?;
        Some([node.dst.reshaped(like.ne), node.dst.reshaped([all, 1, 1, 1]).sliced(0, like.elements()..all)])
    }
}

fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    lower_with(node, &Extras::default(), out)
}

pub fn lower_with(node: &Node, extras: &Extras, out: &mut Lowering) -> Result<()> {
    let scan = Scan::of(node.op).ok_or_else(|| Error::Unsupported(format!("{} is no recurrence", node.op)))?;
    (scan.lower)(node, extras, out)
}

//! A kernel's own work, and the element-wise nodes that follow it.

use super::Step;
use super::flow::Flow;
use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::Lowering;
use crate::ops::basic::tail::{Link, MAX_LINKS, Tail};
use crate::ops::basic::{binary, norm, unary};
use crate::ops::moe::Combine;
use crate::ops::recurrent::conv;
use crate::tensor::Tensor;

type Lower = fn(&Node, &Tail, &mut Lowering) -> Result<()>;

#[derive(Clone)]
pub enum Head {
    /// The node of this number, and how to lower it with a tail.
    Node(usize, Lower),
    Combine(Box<Combine>),
}

#[derive(Clone)]
pub struct Chain {
    head: Head,
    tail: Tail,
    dst: Tensor,
}

impl Chain {
    pub fn lower(&self, nodes: &[Node], out: &mut Lowering) -> Result<()> {
        match &self.head {
            &Head::Node(index, lower) => lower(&Node { dst: self.dst, ..nodes[index].clone() }, &self.tail, out),
            Head::Combine(combine) => combine.lower(&self.tail, &self.dst, out),
        }
    }

    /// Whether the kernel can read the operands, and reads each input before that is overwritten.
    fn is_possible(&self, nodes: &[Node]) -> bool {
        // The weighted sum saves so much that it is worth going through working memory.
        let Head::Node(index, _) = self.head else { return true };
        let (node, dst) = (&nodes[index], &self.dst);
        node.inputs().chain(self.tail.operands()).all(|input| !input.overlaps(dst) || input.is_same_view(dst))
            && (node.op != Op::GroupNorm || self.tail.operands().all(|operand| norm::is_per_channel(operand, dst)))
    }
}

/// Makes a group of `members`, which do `head`, and as many of the nodes after them as is safe.
/// The last member is the last in the graph.
pub fn grow(flow: &mut Flow, head: Head, mut members: Vec<usize>) {
    let Some(mut last) = members.last().copied() else { return };
    let mut chain = Chain { head, tail: Tail::default(), dst: flow.nodes[last].dst };
    let mut best = None;
    while flow.can_wait(&members, last) {
        if members.len() > 1 && chain.is_possible(flow.nodes) {
            best = Some((members.len(), chain.clone()));
        }
        let Some((next, slot)) = flow.next(last).filter(|_| chain.tail.links.len() < MAX_LINKS) else { break };
        let Some(link) = Link::of(&flow.nodes[next], slot) else { break };
        chain.tail.links.push(link);
        (last, chain.dst) = (next, flow.nodes[next].dst);
        members.push(next);
    }
    if let Some((count, chain)) = best {
        flow.commit(&members[..count], Step::Chain(Box::new(chain)));
    }
}

fn lowering(node: &Node) -> Option<Lower> {
    let lower: Lower = match node.op {
        Op::Add | Op::Sub | Op::Mul | Op::Div => binary::lower_with,
        Op::RmsNorm | Op::L2Norm | Op::Norm => norm::lower_with,
        Op::GroupNorm => norm::group_with,
        Op::SsmConv => conv::lower_with,
        // To the unary kernel a copy is the identity. One that transposes is better left to its own kernel.
        Op::Cont if node.optional_src(0).is_some_and(|src| src.ne == node.dst.ne && src.has_packed_rows()) => {
            unary::lower_with
        }
        op if unary::is_unary(op) => unary::lower_with,
        _ => return None,
    };
    node.inputs().all(|input| input.ty.is_float()).then_some(lower)
}

pub fn find(flow: &mut Flow) {
    for index in 0..flow.nodes.len() {
        if let Some(lower) = lowering(&flow.nodes[index]).filter(|_| flow.is_free(index)) {
            grow(flow, Head::Node(index, lower), vec![index]);
        }
    }
}

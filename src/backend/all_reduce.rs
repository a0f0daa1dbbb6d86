//! Gives each of several devices the sum of a tensor over all of them. Each adds in the order of the ranks, so all get
//! the same bits, on every run.

use super::peers::{self, Place, Transfer};
use super::{Buffer, Memory, Stream};
use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::plan::dataflow;
use crate::quant::Type;
use crate::tensor::{REGION_ALIGNMENT, Region, Tensor};

/// One device's part. Its stream is on a device of its own.
pub struct Rank<'a> {
    pub stream: &'a mut Stream,
    pub place: Place<'a>,
    /// If not, what it holds is junk, and counts as zero.
    pub contributes: bool,
}

#[derive(Default)]
pub struct AllReduce {
    /// For each rank, room for the tensors of the others.
    inboxes: Vec<Buffer>,
}

/// `dst` becomes the sum of the `terms`, which it may be one of.
fn sum(terms: &[Tensor], dst: Tensor) -> Vec<Node> {
    let mut nodes = match terms {
        [] => vec![Node::new(Op::Fill, &[dst], dst)],
        [only] => Vec::from_iter((*only != dst).then(|| Node::new(Op::Cpy, &[*only], dst))),
        [first, rest @ ..] => {
            let partial = |nth| Tensor::packed(Type::F32, dst.ne, Region::Temporary(nth));
            let add = |(nth, term): (usize, &Tensor)| {
                let so_far = nth.checked_sub(1).map_or(*first, partial);
                Node::new(Op::Add, &[so_far, *term], if nth + 1 == rest.len() { dst } else { partial(nth) })
            };
            rest.iter().enumerate().map(add).collect()
        }
    };
    dataflow::link(&mut nodes);
    nodes
}

impl AllReduce {
    /// Queues it for tensors of `len` f32, without waiting.
    pub fn run(&mut self, ranks: &mut [Rank], len: u64) -> Result<()> {
        let Some(strict) = ranks.first().map(|rank| rank.stream.options().strict).filter(|_| len > 0) else {
            return Ok(());
        };
        let bytes = Type::F32.row_bytes(len);
        let (stride, others) = (bytes.next_multiple_of(REGION_ALIGNMENT), ranks.len() as u64 - 1);
        if self.inboxes.len() != ranks.len() || self.inboxes[0].size() < stride * others {
            self.inboxes.clear();
            let allocate = |rank: &Rank| rank.stream.device().allocate(stride * others.max(1), Memory::Device, strict);
            self.inboxes = ranks.iter().map(allocate).collect::<Result<_>>()?;
        }
        let sources = Vec::from_iter((0..ranks.len()).filter(|&rank| ranks[rank].contributes));
        let slot = |from: usize, to: usize| (&self.inboxes[to], (from - usize::from(from > to)) as u64 * stride);

        let pairs =
            sources.iter().flat_map(|&from| (0..ranks.len()).filter(move |&to| to != from).map(move |to| (from, to)));
        let transfers = pairs.map(|(from, to)| Transfer { to: slot(from, to), from: ranks[from].place, len: bytes });
        peers::copy_all(&Vec::from_iter(transfers), strict)?;

        let tensor = |(buffer, offset): Place| Tensor {
            offset,
            ..Tensor::packed(Type::F32, [len, 1, 1, 1], Region::Buffer(buffer.id()))
        };
        for (to, rank) in ranks.iter_mut().enumerate() {
            let terms = sources.iter().map(|&from| tensor(if from == to { rank.place } else { slot(from, to) }));
            let nodes = sum(&Vec::from_iter(terms), tensor(rank.place));
            if !nodes.is_empty() {
                rank.stream.compute(nodes, None)?;
            }
        }
        Ok(())
    }
}

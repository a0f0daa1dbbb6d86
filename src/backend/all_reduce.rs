//! Gives each of several devices the sum of a tensor over all of them. Each adds in the order of the ranks, so all get
//! the same bits, on every run.

use std::sync::Arc;

use super::peers::{self, Place, Transfer};
use super::{Buffer, Memory, Stream, Ticket};
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::op::Op;
use crate::plan::dataflow;
use crate::quant::Type;
use crate::tensor::{REGION_ALIGNMENT, Region, Tensor};

/// Up to here latency is all that counts, and kernels read the parts from host memory.
const SMALL_BYTES: u64 = 128 << 10;
/// Small sums take this many places in turn, so that no device waits for another to have read the last.
const TURNS: usize = 8;

/// One device's part. Its stream is on a device of its own, and the same in every sum.
pub struct Rank<'a> {
    pub stream: &'a mut Stream,
    pub place: Place<'a>,
    /// If not, what it holds is junk, and counts as zero.
    pub contributes: bool,
}

#[derive(Default)]
pub struct AllReduce {
    /// Has an error where the devices share no memory.
    board: Option<Result<Board>>,
    /// For each rank, room for the large tensors of the others.
    inboxes: Vec<Buffer>,
}

/// Host memory where each rank posts its part for all the others.
struct Board {
    /// Each rank's buffer over it.
    views: Vec<Buffer>,
    turn: usize,
    /// For each turn, the ticket after which each rank has read it.
    read: [Vec<Ticket>; TURNS],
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

fn sources(ranks: &[Rank]) -> Vec<usize> {
    Vec::from_iter((0..ranks.len()).filter(|&rank| ranks[rank].contributes))
}

/// Queues each rank's sum, where `part(from, to)` is the place at which one finds another's.
fn add_up<'a>(ranks: &mut [Rank], len: u64, part: impl Fn(usize, usize) -> Place<'a>) -> Result<()> {
    let tensor = |(buffer, offset): Place| Tensor {
        offset,
        ..Tensor::packed(Type::F32, [len, 1, 1, 1], Region::Buffer(buffer.id()))
    };
    let sources = sources(ranks);
    for (to, rank) in ranks.iter_mut().enumerate() {
        let terms = sources.iter().map(|&from| tensor(if from == to { rank.place } else { part(from, to) }));
        let nodes = sum(&Vec::from_iter(terms), tensor(rank.place));
        if !nodes.is_empty() {
            rank.stream.compute(nodes, None)?;
        }
    }
    Ok(())
}

impl Board {
    fn new(ranks: &[Rank]) -> Result<Self> {
        let devices = Vec::from_iter(ranks.iter().map(|rank| Arc::clone(rank.stream.device())));
        let views = Buffer::shared_by(&devices, (TURNS * ranks.len()) as u64 * SMALL_BYTES)?;
        Ok(Self { views, turn: 0, read: Default::default() })
    }

    fn run(&mut self, ranks: &mut [Rank], len: u64) -> Result<()> {
        self.turn = (self.turn + 1) % TURNS;
        let (views, turn) = (&self.views, self.turn);
        let offset = |from: usize| (turn * views.len() + from) as u64 * SMALL_BYTES;
        let mut posted = Vec::new();
        for from in sources(ranks) {
            let (view, Rank { stream, place, .. }) = (&views[from], &mut ranks[from]);
            for (reader, &ticket) in views.iter().zip(&self.read[turn]) {
                view.device().follow(reader.device(), ticket)?;
            }
            stream.copy(Transfer { to: (view, offset(from)), from: *place, len: Type::F32.row_bytes(len) })?;
            posted.push((view.device(), stream.ticket()));
        }
        for view in views {
            posted.iter().try_for_each(|(source, ticket)| view.device().follow(source, *ticket))?;
        }
        add_up(ranks, len, |from, to| (&views[to], offset(from)))?;
        self.read[turn] = ranks.iter().map(|rank| rank.stream.ticket()).collect();
        Ok(())
    }
}

impl AllReduce {
    /// Queues it for tensors of `len` f32, without waiting.
    pub fn run(&mut self, ranks: &mut [Rank], len: u64) -> Result<()> {
        let Some(strict) = ranks.first().map(|rank| rank.stream.options().strict).filter(|_| len > 0) else {
            return Ok(());
        };
        let bytes = Type::F32.row_bytes(len);
        if bytes <= SMALL_BYTES {
            match self.board.get_or_insert_with(|| Board::new(ranks)) {
                Ok(board) => return board.run(ranks, len),
                Err(error @ Error::Failed(_)) => return Err(error.clone()),
                Err(_) => {}
            }
        }
        let (stride, others) = (bytes.next_multiple_of(REGION_ALIGNMENT), ranks.len() - 1);
        if self.inboxes.first().is_none_or(|inbox| inbox.size() < stride * others as u64) {
            self.inboxes.clear();
            let room = stride * others.max(1) as u64;
            let allocate = |rank: &Rank| rank.stream.device().allocate(room, Memory::Device, strict);
            self.inboxes = ranks.iter().map(allocate).collect::<Result<_>>()?;
        }
        let slot = |from: usize, to: usize| (&self.inboxes[to], (from - usize::from(from > to)) as u64 * stride);
        let pairs = sources(ranks).into_iter().flat_map(|from| (0..=others).map(move |to| (from, to)));
        let transfer = |(from, to)| Transfer { to: slot(from, to), from: ranks[from].place, len: bytes };
        peers::copy_all(&Vec::from_iter(pairs.filter(|(from, to)| from != to).map(transfer)), strict)?;
        add_up(ranks, len, slot)
    }
}

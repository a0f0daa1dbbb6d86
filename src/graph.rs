//! Nodes: what both front doors decode their callers' graphs into.
//!
//! A graph is a slice of nodes, and means running them one after the other. Views are not nodes: a tensor carries
//! its own offset and strides.

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::op::Op;
use crate::tensor::Tensor;

pub const PARAM_WORDS: usize = 16;
pub const MAX_SOURCES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub tensor: Tensor,
    /// The earlier node of the graph whose result this is, or is a view of. No node in between changes it.
    pub producer: Option<usize>,
}

/// Most nodes have no more than two, and then allocate nothing.
pub type Sources = SmallVec<[Option<Source>; 2]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    /// ggml 1.0.0's `op_params`, except that word 0 of a unary or GLU op, which names the sub-op there, is zero.
    pub params: [u32; PARAM_WORDS],
    /// In ggml's order, without trailing gaps. A source that only names the destination (the second of CPY, the third
    /// of SET_ROWS) is left out.
    pub sources: Sources,
    pub dst: Tensor,
    /// Whether the result may go unwritten or be kept elsewhere: nothing can read it after the graph, and every reader
    /// names this node as its producer.
    pub temporary: bool,
    /// Whether the graph computes every source, so that none is a weight.
    pub reads_only_results: bool,
}

impl Node {
    /// A node whose result is kept, with zero parameters and sources of unknown origin.
    pub fn new(op: Op, sources: &[Tensor], dst: Tensor) -> Self {
        let sources = sources.iter().map(|&tensor| Some(Source { tensor, producer: None })).collect();
        Self::unlinked(op, [0; PARAM_WORDS], sources, dst)
    }

    /// A node as a front door has it, before `plan::dataflow` has placed it in its graph.
    pub fn unlinked(op: Op, params: [u32; PARAM_WORDS], sources: Sources, dst: Tensor) -> Self {
        Self { op, params, sources, dst, temporary: false, reads_only_results: false }
    }

    /// False where some of `dst` may stay as it was.
    pub fn writes_whole_result(&self) -> bool {
        match self.op {
            Op::SetRows | Op::Sleep => false,
            Op::Set | Op::Acc => !self.optional_src(0).is_some_and(|base| base.overlaps(&self.dst)),
            // Snapshots of the state from before the first token are left out.
            Op::SsmScan | Op::GatedDeltaNet => self.params[0] <= 1,
            op => !op.writes_sources(),
        }
    }

    pub fn optional_src(&self, index: usize) -> Option<&Tensor> {
        self.sources.get(index)?.as_ref().map(|source| &source.tensor)
    }

    pub fn src(&self, index: usize) -> Result<&Tensor> {
        self.optional_src(index).ok_or_else(|| Error::Invalid(format!("source {index} is missing")))
    }

    /// The first `N` sources, which must all be there.
    pub fn srcs<const N: usize>(&self) -> Result<[&Tensor; N]> {
        let mut found = [&self.dst; N];
        for (index, slot) in found.iter_mut().enumerate() {
            *slot = self.src(index)?;
        }
        Ok(found)
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        self.sources.iter().flatten().map(|source| &source.tensor)
    }

    /// The sources, and then the result.
    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.sources.iter_mut().flatten().map(|source| &mut source.tensor).chain([&mut self.dst])
    }

    pub fn int(&self, word: usize) -> i32 {
        self.params[word].cast_signed()
    }

    pub fn float(&self, word: usize) -> f32 {
        f32::from_bits(self.params[word])
    }

    /// A parameter that counts something, and so is not negative.
    pub fn count(&self, word: usize) -> Result<u64> {
        let value = self.int(word);
        u64::try_from(value).map_err(|_| Error::Invalid(format!("parameter {word} is {value}, and cannot be negative")))
    }
}

/// Every use of a node's result, in the order of the readers: the producer, the reader and the number of its source.
pub fn uses(nodes: &[Node]) -> impl Iterator<Item = (usize, usize, usize)> {
    nodes.iter().enumerate().flat_map(|(reader, node)| {
        let sources = node.sources.iter().enumerate();
        sources.filter_map(move |(slot, source)| Some((source.as_ref()?.producer?, reader, slot)))
    })
}

impl std::fmt::Display for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let inputs: Vec<_> = self.inputs().map(Tensor::to_string).collect();
        write!(f, "{}({}) -> {}", self.op, inputs.join(", "), self.dst)
    }
}

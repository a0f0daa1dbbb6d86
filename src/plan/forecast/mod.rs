//! From one graph of a language model, the kernels that its other batch sizes and depths will need.
//!
//! It plans guesses at those graphs. They never run, so a wrong guess costs only a kernel that is built late or in vain.

mod depth;
mod recurrent;
mod resize;

use std::sync::Arc;

use rustc_hash::FxHashSet;

use self::recurrent::Batch;
use self::resize::{Layout, resized};
use super::Plan;
use crate::caps::Caps;
use crate::graph::Node;
use crate::kernel::Kernel;
use crate::op::Op;

/// Up to here nearly every batch size has its own tiles. Beyond, they change only at multiples of `SIZE_STEP`.
const EVERY_SIZE_UP_TO: u64 = 32;
const SIZE_STEP: u64 = 8;
/// How many prompts may share a batch, where that changes a recurrent layer's kernels.
const PROMPTS: [u64; 4] = [1, 2, 4, 8];

pub struct Forecast {
    nodes: Vec<Node>,
    tokens: u64,
}

/// The first write to a cache of keys.
fn first_append(nodes: &[Node]) -> Option<&Node> {
    nodes.iter().find(|node| node.op == Op::SetRows)
}

/// The ways to spread this many tokens that recurrent layers tell apart.
fn batches(tokens: u64, most_sequences: u64) -> impl Iterator<Item = Batch> {
    let counts = PROMPTS.into_iter().filter(move |&count| count < tokens).chain([tokens]);
    counts
        .filter(move |&count| count <= most_sequences.max(1) && tokens.is_multiple_of(count))
        .map(move |sequences| Batch { each: tokens / sequences, sequences })
}

impl Forecast {
    /// None unless the graph adds several tokens to a cache or a state. With one, its shapes do not tell where the tokens lie.
    pub fn of(nodes: &[Node], empty_tail: &[Node]) -> Option<Self> {
        let tokens = recurrent::tokens(nodes).or_else(|| Some(first_append(nodes)?.optional_src(1)?.elements()))?;
        let is_model = tokens > 1 && nodes.iter().any(|node| node.op == Op::MulMat);
        is_model.then(|| Self { nodes: [nodes, empty_tail].concat(), tokens })
    }

    /// Batch sizes up to `most`, the powers of two first.
    pub fn sizes(most: u64) -> Vec<u64> {
        let mut sizes: Vec<_> = (1..=most).filter(|&size| size <= EVERY_SIZE_UP_TO || size % SIZE_STEP == 0).collect();
        sizes.sort_by_key(|size| !size.is_power_of_two());
        sizes
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The kernels for batches of this size, at any depth and however their tokens are spread over sequences.
    pub fn kernels(&self, tokens: u64, caps: &Caps, spilling: &FxHashSet<Kernel>) -> FxHashSet<Kernel> {
        let plan = |mut nodes: Vec<Node>| {
            let phases = Plan::in_place(&mut nodes, caps, spilling).into_iter().flat_map(|plan| plan.phases);
            phases.flatten().map(|dispatch| Arc::unwrap_or_clone(dispatch.kernel))
        };
        let is_attention = |kernel: &Kernel| kernel.shader.starts_with("attention/");
        let parts = recurrent::parts(&self.nodes);
        let resize = |nodes, batch, layout| resized(nodes, &parts, self.tokens, batch, layout, caps);
        // A prompt wants so few logits that the nodes which make them overwrite next to nothing.
        let prompt = &self.nodes[..resize::tail_start(&self.nodes, &parts, self.tokens)];
        let mut kernels = FxHashSet::default();
        for batch in batches(tokens, recurrent::most_sequences(&self.nodes, &parts)) {
            let spread = resize(&self.nodes, batch, Layout::Spread);
            if batch.sequences == 1 {
                kernels.extend(depth::variants(&spread, tokens).flat_map(plan).filter(is_attention));
            }
            let reserved = [&self.nodes, prompt].map(|nodes| resize(nodes, batch, Layout::Reserved));
            kernels.extend(reserved.into_iter().chain([spread]).flat_map(plan));
        }
        kernels
    }
}

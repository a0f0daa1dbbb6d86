//! From one graph of a language model, the kernels that its other batch sizes and depths will need.
//!
//! It plans guesses at those graphs. They never run, so a wrong guess costs only a kernel that is built late or in vain.

mod depth;
mod resize;

use rustc_hash::FxHashSet;

use self::resize::{Layout, resized};
use super::Plan;
use crate::caps::Caps;
use crate::graph::Node;
use crate::kernel::Kernel;
use crate::op::Op;

/// Up to here nearly every batch size has its own tiles. Beyond, they change only at multiples of `SIZE_STEP`.
const EVERY_SIZE_UP_TO: u64 = 32;
const SIZE_STEP: u64 = 8;

pub struct Forecast {
    nodes: Vec<Node>,
    tokens: u64,
}

/// The first write to a cache of keys.
fn first_append(nodes: &[Node]) -> Option<&Node> {
    nodes.iter().find(|node| node.op == Op::SetRows)
}

impl Forecast {
    /// None unless the graph adds several tokens to a cache. With one, its shapes do not tell where the tokens lie.
    pub fn of(nodes: &[Node], empty_tail: &[Node]) -> Option<Self> {
        let tokens = first_append(nodes)?.optional_src(1)?.elements();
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
            phases.flatten().map(|dispatch| dispatch.kernel)
        };
        let is_attention = |kernel: &Kernel| kernel.shader.starts_with("attention/");
        let resize = |nodes, layout| resized(nodes, [self.tokens, tokens], layout, caps);
        let spread = resize(&self.nodes, Layout::Spread);
        // A prompt wants so few logits that the nodes which make them overwrite next to nothing.
        let prompt = &self.nodes[..resize::tail_start(&self.nodes, self.tokens)];
        let mut kernels: FxHashSet<_> = depth::variants(&spread, tokens).flat_map(plan).filter(is_attention).collect();
        kernels.extend(
            [spread, resize(&self.nodes, Layout::Reserved), resize(prompt, Layout::Reserved)]
                .into_iter()
                .flat_map(plan),
        );
        kernels
    }
}

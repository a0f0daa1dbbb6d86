//! Builds graphs, and lays them out as a host does: a result takes over memory as soon as that is dead.

use std::ops::Range;

use geist_vk::caps::Caps;
use geist_vk::graph::{Node, Source};
use geist_vk::op::Op::{self, *};
use geist_vk::plan::{Plan, dataflow};
use geist_vk::quant::Type;
use geist_vk::tensor::{BufferId, DIMS, REGION_ALIGNMENT, Region, Tensor};

use super::{index, shape};

/// Until the graph is laid out, its region is `Scratch` with the number of its block.
pub type Value = Source;

pub fn view(value: Value, change: impl FnOnce(Tensor) -> Tensor) -> Value {
    Value { tensor: change(value.tensor), ..value }
}

pub fn reshaped(value: Value, lens: &[u64]) -> Value {
    view(value, |tensor| tensor.reshaped(shape(lens)))
}

fn block_of(tensor: &Tensor) -> usize {
    let Region::Scratch(block) = tensor.region else { panic!("{tensor} is already laid out") };
    block
}

/// The memory of an input or of a result.
#[derive(Default)]
struct Block {
    bytes: u64,
    /// An input's first contents, repeated to fill it.
    pattern: Vec<u8>,
    /// Whether it is read after the graph.
    kept: bool,
}

pub struct Graph {
    nodes: Vec<Node>,
    blocks: Vec<Block>,
    pub seed: u64,
    rng: fastrand::Rng,
}

impl Default for Graph {
    fn default() -> Self {
        Self::seeded(0)
    }
}

/// A graph that keeps the result of `build`.
pub fn built(build: impl FnOnce(&mut Graph) -> Value) -> Graph {
    let mut graph = Graph::default();
    let result = build(&mut graph);
    graph.keep(result);
    graph
}

pub struct LaidOut {
    pub nodes: Vec<Node>,
    pub bytes: u64,
    /// Where each input lies, with its pattern.
    pub inputs: Vec<(Range<u64>, Vec<u8>)>,
    pub outputs: Vec<Tensor>,
}

impl Graph {
    pub fn seeded(seed: u64) -> Self {
        Self { nodes: Vec::new(), blocks: Vec::new(), seed, rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.rng.u64(..limit)
    }

    fn block(&mut self, ty: Type, ne: [u64; DIMS], pattern: Vec<u8>) -> Tensor {
        let tensor = Tensor::packed(ty, ne, Region::Scratch(self.blocks.len()));
        self.blocks.push(Block { bytes: tensor.bytes(), kept: !pattern.is_empty(), pattern });
        tensor
    }

    pub fn given(&mut self, ty: Type, lens: &[u64], pattern: Vec<u8>) -> Value {
        Value { tensor: self.block(ty, shape(lens), pattern), producer: None }
    }

    /// Floats are one of `levels` values from -1 to 1. Quantised blocks are random, with small finite f16 factors.
    pub fn noise(&mut self, ty: Type, lens: &[u64], levels: u64) -> Value {
        const PERIOD: u64 = 10_007;
        const SMALL_EXPONENT: u64 = 0xa7;
        let mut pattern = Vec::new();
        for _ in 0..PERIOD.min(lens.iter().product()) {
            let value = 2.0 * self.below(levels) as f32 / levels as f32 - 1.0;
            match ty {
                Type::F32 => pattern.extend(value.to_le_bytes()),
                Type::F16 => pattern.extend(half::f16::from_f32(value).to_le_bytes()),
                Type::BF16 => pattern.extend(half::bf16::from_f32(value).to_le_bytes()),
                _ => pattern.extend(
                    [256, 256]
                        .map(|limit| self.below(limit))
                        .into_iter()
                        .zip([0xff, SMALL_EXPONENT])
                        .map(|(byte, mask)| u8::try_from(byte & mask).unwrap()),
                ),
            }
        }
        if ty == Type::MXFP4 {
            // A block starts with a power of two, biased by 127.
            let block = index(ty.block_bytes());
            pattern.truncate(pattern.len() / block * block);
            pattern.iter_mut().step_by(block).for_each(|exponent| *exponent = 120 + *exponent % 4);
        }
        self.given(ty, lens, pattern)
    }

    pub fn typed(&mut self, ty: Type, lens: &[u64]) -> Value {
        self.noise(ty, lens, 1021)
    }

    pub fn input(&mut self, lens: &[u64]) -> Value {
        self.typed(Type::F32, lens)
    }

    pub fn indexes(&mut self, lens: &[u64], nth: impl Fn(u64) -> u64) -> Value {
        let words = (0..lens.iter().product()).flat_map(|at| u32::try_from(nth(at)).unwrap().to_le_bytes());
        self.given(Type::I32, lens, words.collect())
    }

    /// A node whose result goes to existing memory.
    pub fn onto(&mut self, op: Op, params: &[u32], sources: &[Value], dst: Tensor) -> Value {
        let mut node = Node { sources: sources.iter().copied().map(Some).collect(), ..Node::new(op, &[], dst) };
        node.params[..params.len()].copy_from_slice(params);
        self.nodes.push(node);
        Value { tensor: dst, producer: None }
    }

    pub fn node(&mut self, op: Op, params: &[u32], sources: &[Value], ty: Type, lens: &[u64]) -> Value {
        let dst = self.block(ty, shape(lens), Vec::new());
        self.onto(op, params, sources, dst)
    }

    /// A node whose result is shaped like its first source.
    pub fn map(&mut self, op: Op, params: &[f32], sources: &[Value]) -> Value {
        let params: Vec<_> = params.iter().map(|param| param.to_bits()).collect();
        self.node(op, &params, sources, Type::F32, &sources[0].tensor.ne)
    }

    pub fn in_place(&mut self, op: Op, params: &[f32], sources: &[Value]) -> Value {
        let params: Vec<_> = params.iter().map(|param| param.to_bits()).collect();
        self.onto(op, &params, sources, sources[0].tensor)
    }

    pub fn matmul(&mut self, weights: Value, x: Value, ids: Option<Value>) -> Value {
        let [_, columns, planes, volumes] = x.tensor.ne;
        let lens = [weights.tensor.ne[1], ids.map_or(columns, |ids| ids.tensor.ne[0]), planes, volumes];
        match ids {
            Some(ids) => self.node(MulMatId, &[], &[weights, x, ids], Type::F32, &lens),
            None => self.node(MulMat, &[], &[weights, x], Type::F32, &lens),
        }
    }

    pub fn keep(&mut self, value: Value) {
        self.blocks[block_of(&value.tensor)].kept = true;
    }

    /// Each block's offset, and the bytes in all.
    fn allocate(&self) -> (Vec<u64>, u64) {
        let mut last_use = vec![usize::MAX; self.blocks.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            let blocks = node.inputs().chain([&node.dst]).map(block_of);
            blocks.filter(|&block| !self.blocks[block].kept).for_each(|block| last_use[block] = at);
        }
        let (mut offsets, mut total) = (vec![None; self.blocks.len()], 0);
        let mut live: Vec<(Range<u64>, usize)> = Vec::new();
        let inputs = (0..self.blocks.len()).filter(|&block| !self.blocks[block].pattern.is_empty());
        let results = self.nodes.iter().enumerate().map(|(at, node)| (block_of(&node.dst), Some(at)));
        for (block, at) in inputs.map(|block| (block, None)).chain(results) {
            if offsets[block].is_some() {
                continue;
            }
            live.retain(|&(_, block)| at.is_none_or(|at| last_use[block] >= at));
            let bytes = self.blocks[block].bytes.next_multiple_of(REGION_ALIGNMENT);
            let dying = at.and_then(|at| {
                let node = &self.nodes[at];
                let is_alike = |input: &&Tensor| {
                    last_use[block_of(input)] == at
                        && self.blocks[block_of(input)].bytes == node.dst.bytes()
                        && Tensor { region: node.dst.region, ..**input }.is_same_view(&node.dst)
                };
                let may_overwrite =
                    [Add, Sub, Mul, Div, Scale, Silu, Sigmoid, Norm, RmsNorm, SoftMax, Rope].contains(&node.op);
                offsets[block_of(node.inputs().filter(|_| may_overwrite).find(is_alike)?)]
            });
            let is_free = |&start: &u64| live.iter().all(|(used, _)| used.end <= start || start + bytes <= used.start);
            let gap = live.iter().map(|(used, _)| used.end).chain([0]).filter(is_free).min();
            let start = dying.or(gap).unwrap();
            live.push((start..start + bytes, block));
            (offsets[block], total) = (Some(start), total.max(start + bytes));
        }
        (offsets.into_iter().map(Option::unwrap).collect(), total)
    }

    pub fn lay_out(&self, buffer: BufferId) -> LaidOut {
        let (offsets, bytes) = self.allocate();
        let place = |tensor: &mut Tensor| {
            (tensor.offset, tensor.region) = (tensor.offset + offsets[block_of(tensor)], Region::Buffer(buffer));
        };
        let (mut nodes, mut outputs) = (self.nodes.clone(), Vec::new());
        for node in &mut nodes {
            let block = &self.blocks[block_of(&node.dst)];
            node.tensors_mut().for_each(place);
            outputs.extend(block.kept.then_some(node.dst));
        }
        // As the layers after them would, later nodes overwrite all that is not kept.
        let kept = self.blocks.iter().zip(&offsets).filter(|(block, _)| block.kept);
        let mut kept: Vec<_> = kept.map(|(block, &start)| start..start + block.bytes).collect();
        kept.push(bytes..bytes);
        kept.sort_by_key(|range| range.start);
        let memory = Tensor::packed(Type::I8, [bytes, 1, 1, 1], Region::Buffer(buffer));
        let starts = [0].into_iter().chain(kept.iter().map(|range| range.end));
        nodes.extend(starts.zip(&kept).map(|(start, next)| Node::new(Fill, &[], memory.sliced(0, start..next.start))));
        dataflow::link(&mut nodes);
        nodes.truncate(self.nodes.len());

        let inputs = self.blocks.iter().zip(&offsets).filter(|(block, _)| !block.pattern.is_empty());
        let inputs = inputs.map(|(block, &start)| (start..start + block.bytes, block.pattern.clone())).collect();
        LaidOut { nodes, bytes, inputs, outputs }
    }

    pub fn outline(&self, caps: &Caps) -> String {
        outline(&self.lay_out(BufferId(1)).nodes, caps)
    }
}

/// The plan's kernels, with a bar for each barrier.
pub fn outline(nodes: &[Node], caps: &Caps) -> String {
    let plan = Plan::new(nodes, caps).unwrap();
    let phases = plan.phases.iter().map(|phase| {
        let names: Vec<_> = phase.iter().map(|dispatch| dispatch.kernel.shader.rsplit('/').next().unwrap()).collect();
        names.join(" ")
    });
    phases.collect::<Vec<_>>().join(" | ")
}

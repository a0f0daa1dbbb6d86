//! A graph of seeded inputs, which runs on a device and on the host.

use std::sync::Arc;

use geist_vk::backend::{Buffer, Device, Memory, Options};
use geist_vk::caps::DeviceKind;
use geist_vk::graph::{Node, Source};
use geist_vk::op::Op;
use geist_vk::quant::Type;
use geist_vk::tensor::{Region, Tensor};
use half::{bf16, f16};

use super::{index, reference, weights};
use crate::Result;

/// A graph in a device's memory.
pub struct Loaded {
    pub nodes: Vec<Node>,
    buffers: Vec<Buffer>,
}

impl Loaded {
    fn buffer(&self, tensor: &Tensor) -> Result<&Buffer> {
        let Region::Temporary(number) = tensor.region else { return Err("the tensor is not the graph's".into()) };
        Ok(&self.buffers[number])
    }

    /// NaN or -1, so that a result that is never written is wrong.
    pub fn spoil(&self, tensor: &Tensor) -> Result<()> {
        Ok(self.buffer(tensor)?.fill(0, tensor.bytes(), 0xFF)?)
    }

    pub fn read(&self, tensor: &Tensor) -> Result<Vec<f32>> {
        let mut bytes = vec![0; index(tensor.bytes())];
        self.buffer(tensor)?.read(0, &mut bytes)?;
        Ok(weights::decode_all(tensor.ty, &bytes))
    }
}

/// The first element that is off by more than `tolerance` of the largest.
pub fn first_wrong(found: &[f32], wanted: &[f32], tolerance: f32) -> Option<usize> {
    let limit = tolerance * wanted.iter().fold(0.0_f32, |largest, value| largest.max(value.abs()));
    let is_right = |&i: &usize| (found[i] - wanted[i]).abs() <= limit;
    (0..wanted.len()).find(|i| !is_right(i))
}

/// The error allowed in any element, as a share of its result's largest. Kernels for these ops may round their
/// inputs, to 8 bits at the coarsest; the others round only what they store as f16.
const ROUNDING_OPS: [Op; 5] = [Op::MulMat, Op::MulMatId, Op::FlashAttnExt, Op::Conv2d, Op::SetRows];
pub const COARSE: f32 = 0.02;
const FINE: f32 = 0.001;

/// How many different blocks a tensor of weights is made of.
const DISTINCT_BLOCKS: usize = 127;

/// Until the graph runs, its region is `Temporary` with the number of its buffer.
pub type Value = Source;

pub fn view(value: Value, change: impl FnOnce(Tensor) -> Tensor) -> Value {
    Value { tensor: change(value.tensor), ..value }
}

pub fn shape(lens: &[u64]) -> [u64; 4] {
    std::array::from_fn(|dim| lens.get(dim).copied().unwrap_or(1))
}

pub struct Graph {
    /// Whether to use the sizes of real models, for which a software driver would need hours.
    pub is_large: bool,
    random: fastrand::Rng,
    nodes: Vec<Node>,
    /// Each buffer's tensor, and its bytes if it is an input.
    buffers: Vec<(Tensor, Option<Vec<u8>>)>,
    kept: Vec<Region>,
}

impl Graph {
    pub fn new(device: &Device) -> Self {
        let (nodes, buffers, kept) = Default::default();
        Self {
            is_large: device.identity().kind != DeviceKind::Cpu,
            random: fastrand::Rng::with_seed(1),
            nodes,
            buffers,
            kept,
        }
    }

    fn buffer(&mut self, ty: Type, lens: &[u64], bytes: Option<Vec<u8>>) -> Tensor {
        let tensor = Tensor::packed(ty, shape(lens), Region::Temporary(self.buffers.len()));
        self.buffers.push((tensor, bytes));
        tensor
    }

    /// An input of floats or I32, from each element's number and a random number from -1 to 1.
    #[expect(clippy::cast_possible_truncation, reason = "indexes are small whole numbers")]
    pub fn given(&mut self, ty: Type, lens: &[u64], value: impl Fn(u64, f32) -> f32) -> Value {
        let mut bytes = Vec::new();
        for value in (0..lens.iter().product()).map(|at| value(at, 2.0 * self.random.f32() - 1.0)) {
            match ty {
                Type::F16 => bytes.extend(f16::from_f32(value).to_le_bytes()),
                Type::BF16 => bytes.extend(bf16::from_f32(value).to_le_bytes()),
                Type::I32 => bytes.extend((value as i32).to_le_bytes()),
                _ => bytes.extend(value.to_le_bytes()),
            }
        }
        Value { tensor: self.buffer(ty, lens, Some(bytes)), producer: None }
    }

    /// Random bytes, until they stand for numbers of an ordinary size on both sides of zero. That needs no encoder, and
    /// meets every code.
    fn block(&mut self, ty: Type) -> Vec<u8> {
        let mut block = vec![0; index(ty.block_bytes())];
        loop {
            self.random.fill(&mut block);
            let values = (0..index(ty.block_len())).filter_map(|i| weights::decode(ty, &block, i));
            let sizes = values.clone().map(f32::abs);
            let is_balanced = || !ty.is_quantised() || values.sum::<f32>().abs() < 0.5 * sizes.clone().sum::<f32>();
            if sizes.clone().all(|size| size < 2.0) && sizes.clone().any(|size| size > 0.25) && is_balanced() {
                return block;
            }
        }
    }

    pub fn typed(&mut self, ty: Type, lens: &[u64]) -> Value {
        if ty.is_float() {
            return self.given(ty, lens, |_, random| random);
        }
        let blocks: Vec<_> = (0..DISTINCT_BLOCKS).map(|_| self.block(ty)).collect();
        let picks = (0..ty.blocks(lens.iter().product())).map(|_| &blocks[self.random.usize(..DISTINCT_BLOCKS)]);
        let bytes = picks.flatten().copied().collect();
        Value { tensor: self.buffer(ty, lens, Some(bytes)), producer: None }
    }

    pub fn input(&mut self, lens: &[u64]) -> Value {
        self.typed(Type::F32, lens)
    }

    pub fn indexes(&mut self, lens: &[u64], nth: impl Fn(u64) -> u64) -> Value {
        self.given(Type::I32, lens, |at, _| nth(at) as f32)
    }

    /// A node whose result goes to `dst`.
    pub fn onto(&mut self, op: Op, params: &[u32], sources: &[Value], dst: Tensor) -> Value {
        let mut node = Node { sources: sources.iter().copied().map(Some).collect(), ..Node::new(op, &[], dst) };
        node.params[..params.len()].copy_from_slice(params);
        self.nodes.push(node);
        Value { tensor: dst, producer: Some(self.nodes.len() - 1) }
    }

    pub fn node(&mut self, op: Op, params: &[u32], sources: &[Value], ty: Type, lens: &[u64]) -> Value {
        let dst = self.buffer(ty, lens, None);
        self.onto(op, params, sources, dst)
    }

    /// A node whose result is shaped like its first source.
    pub fn map(&mut self, op: Op, params: &[f32], sources: &[Value]) -> Value {
        let params: Vec<_> = params.iter().map(|param| param.to_bits()).collect();
        self.node(op, &params, sources, Type::F32, &sources[0].tensor.ne)
    }

    /// Has a result compared although another node reads it. Those that none reads are compared anyway.
    pub fn keep(&mut self, value: Value) {
        self.kept.push(value.tensor.region);
    }

    fn is_compared(&self, region: Region) -> bool {
        self.kept.contains(&region) || self.nodes.iter().flat_map(Node::inputs).all(|input| input.region != region)
    }

    /// The nodes as the device gets them.
    fn placed(&self, buffers: &[Buffer]) -> Vec<Node> {
        let mut nodes = self.nodes.clone();
        for node in &mut nodes {
            node.temporary = !self.is_compared(node.dst.region) && node.op != Op::SetRows;
            for tensor in node.tensors_mut() {
                if let Region::Temporary(number) = tensor.region {
                    tensor.region = Region::Buffer(buffers[number].id());
                }
            }
        }
        nodes
    }

    fn answers(&self) -> Result<reference::Memory> {
        let values = |(tensor, bytes): &(Tensor, Option<Vec<u8>>)| {
            Some((tensor.region, weights::decode_all(tensor.ty, bytes.as_ref()?)))
        };
        let mut memory = reference::Memory(self.buffers.iter().filter_map(values).collect());
        self.nodes.iter().try_for_each(|node| memory.compute(node))?;
        Ok(memory)
    }

    pub fn load(&self, device: &Arc<Device>) -> Result<Loaded> {
        let buffers = self.buffers.iter().map(|(tensor, _)| device.allocate(tensor.bytes(), Memory::Device, true));
        let buffers = buffers.collect::<std::result::Result<Vec<_>, _>>()?;
        let loaded = Loaded { nodes: self.placed(&buffers), buffers };
        for (tensor, bytes) in &self.buffers {
            match bytes {
                Some(bytes) => loaded.buffer(tensor)?.write(0, bytes)?,
                None => loaded.spoil(tensor)?,
            }
        }
        Ok(loaded)
    }

    /// Runs the graph, and compares its results with the host's.
    pub fn check(&self, device: &Arc<Device>, loaded: &Loaded, options: Options) -> Result<()> {
        let mut stream = device.stream(options)?;
        stream.compute(loaded.nodes.clone(), None)?;
        let answers = self.answers()?;
        stream.synchronize()?;

        for (at, node) in self.nodes.iter().enumerate().filter(|(_, node)| self.is_compared(node.dst.region)) {
            let (found, wanted) = (loaded.read(&node.dst)?, &answers.0[&node.dst.region]);
            if let Some(i) = first_wrong(&found, wanted, self.tolerance(at)) {
                return Err(format!("element {i} of {node} is {}, not {}", found[i], wanted[i]).into());
            }
        }
        Ok(())
    }

    fn tolerance(&self, at: usize) -> f32 {
        let node = &self.nodes[at];
        let own = match node.dst.ty {
            Type::I32 => return 0.0,
            _ if ROUNDING_OPS.contains(&node.op) => COARSE,
            _ => FINE,
        };
        let producers = node.sources.iter().flatten().filter_map(|source| source.producer);
        producers.map(|producer| self.tolerance(producer)).fold(own, f32::max)
    }
}

//! One buffer, mirrored on the host, that a test lays its tensors out in.

use geist_vk::backend::{Buffer, Memory};
use geist_vk::feature::Feature;
use geist_vk::graph::Node;
use geist_vk::op::Op;
use geist_vk::quant::Type;
use geist_vk::tensor::{Region, Tensor};

use super::{Shape, device, execute, index, starts};

const SIZE: usize = 16 << 20;
/// Fills the gaps: a large number in every float type, so that reading one shows.
const GUARD: u8 = 0x7b;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Packed,
    /// As little aligned as the type allows, with gaps between rows and the outer dimensions in a random order.
    Rows,
    /// The same, and the elements of a row are apart too.
    Elements,
}

pub const LAYOUTS: [Layout; 3] = [Layout::Packed, Layout::Rows, Layout::Elements];

pub struct Arena {
    pub disabled: &'static [Feature],
    buffer: Buffer,
    bytes: Vec<u8>,
    used: u64,
    rng: fastrand::Rng,
}

fn places(tensor: &Tensor) -> impl Iterator<Item = usize> + use<> {
    let size = tensor.ty.block_bytes();
    starts(tensor).into_iter().flat_map(move |start| index(start)..index(start + size))
}

impl Arena {
    pub fn new() -> Self {
        let buffer = device().allocate(SIZE as u64, Memory::Device, false).unwrap();
        Self { disabled: &[], buffer, bytes: vec![GUARD; SIZE], used: 0, rng: fastrand::Rng::with_seed(1) }
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.rng.u64(..limit)
    }

    /// Multiples of 1/128 between -1 and 1, which every float type holds exactly.
    pub fn random(&mut self, count: u64) -> Vec<f32> {
        (0..count).map(|_| self.below(256) as f32 / 128.0 - 1.0).collect()
    }

    pub fn tensor(&mut self, ty: Type, ne: Shape, layout: Layout) -> Tensor {
        let mut tensor = Tensor::packed(ty, ne, Region::Buffer(self.buffer.id()));
        tensor.offset = self.used.next_multiple_of(256) + 256;
        if layout != Layout::Packed {
            tensor.offset += ty.alignment();
            let mut order = [0, 1, 2, 3];
            let first_moved = u64::from(layout == Layout::Rows);
            for dim in first_moved..4 {
                order.swap(index(dim), index(dim + self.below(4 - dim)));
            }
            let mut stride = ty.block_bytes() * if layout == Layout::Rows { 1 } else { 1 + self.below(2) };
            for dim in order {
                tensor.nb[dim] = stride;
                stride = stride * ne[dim] / if dim == 0 { ty.block_len() } else { 1 } + ty.alignment();
            }
        }
        self.used = tensor.span().bytes.end;
        tensor
    }

    pub fn write(&mut self, tensor: &Tensor, bytes: &[u8]) {
        assert_eq!(bytes.len() as u64, tensor.bytes());
        places(tensor).zip(bytes).for_each(|(place, &byte)| self.bytes[place] = byte);
    }

    pub fn read(&self, tensor: &Tensor) -> Vec<u8> {
        places(tensor).map(|place| self.bytes[place]).collect()
    }

    pub fn filled(&mut self, ty: Type, ne: Shape, layout: Layout, bytes: &[u8]) -> Tensor {
        let tensor = self.tensor(ty, ne, layout);
        self.write(&tensor, bytes);
        tensor
    }

    pub fn floats(&mut self, ne: Shape, layout: Layout, values: &[f32]) -> Tensor {
        self.filled(Type::F32, ne, layout, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
    }

    pub fn indexes(&mut self, ty: Type, layout: Layout, values: &[i64]) -> Tensor {
        let size = index(ty.block_bytes());
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect();
        self.filled(ty, [values.len() as u64, 1, 1, 1], layout, &bytes)
    }

    /// Runs one node, checks that no byte outside its result changed, and returns the result's bytes.
    pub fn run(&mut self, op: Op, params: &[u32], sources: &[Tensor], dst: Tensor) -> Vec<u8> {
        let mut node = Node::new(op, sources, dst);
        node.params[..params.len()].copy_from_slice(params);
        let mut before = self.bytes[..index(self.used) + 256].to_vec();
        self.buffer.write(0, &before).unwrap();
        execute(self.disabled.iter().copied().collect(), |stream| stream.compute(vec![node.clone()], None).unwrap());
        self.buffer.read(0, &mut self.bytes[..before.len()]).unwrap();
        places(&dst).for_each(|place| before[place] = self.bytes[place]);
        assert!(before == self.bytes[..before.len()], "{node} wrote outside its result");
        self.read(&dst)
    }

    /// Forgets every tensor.
    pub fn clear(&mut self) {
        self.bytes[..index(self.used)].fill(GUARD);
        self.used = 0;
    }
}

pub fn as_floats(bytes: &[u8]) -> Vec<f32> {
    bytes.chunks(4).map(|word| f32::from_le_bytes(word.try_into().unwrap())).collect()
}

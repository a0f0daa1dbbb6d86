//! A ggml graph, with the data of its leaves. Nodes run in the order in which they are added.

use std::cell::RefCell;

use fastrand::Rng;

use super::ggml::{self, ContextOptions, Handle};
use super::{Tensor, Type, int};

const CONTEXT_BYTES: usize = 1 << 20;

pub struct Graph {
    pub leaf_context: Handle,
    pub context: Handle,
    pub raw: Handle,
    pub data: RefCell<Vec<(Tensor, Vec<u8>)>>,
    /// What is compared after a run.
    pub checked: RefCell<Vec<Tensor>>,
    rng: RefCell<Rng>,
}

fn shape(ne: &[usize]) -> [usize; 4] {
    std::array::from_fn(|dim| ne.get(dim).copied().unwrap_or(1))
}

impl Graph {
    pub fn new(seed: usize) -> Self {
        let [leaf_context, context] =
            [(); 2].map(|()| ggml::init(ContextOptions { size: CONTEXT_BYTES, memory: 0, no_alloc: true }));
        let (data, checked) = Default::default();
        let rng = Rng::with_seed(seed as u64).into();
        Self { leaf_context, context, raw: ggml::new_graph(context), data, checked, rng }
    }

    pub fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Values between `-size` and `size`.
    pub fn floats(&self, count: usize, size: f32) -> Vec<f32> {
        let mut rng = self.rng.borrow_mut();
        (0..count).map(|_| (2.0 * rng.f32() - 1.0) * size).collect()
    }

    /// `count` different numbers below `limit`.
    pub fn distinct(&self, count: usize, limit: usize) -> Vec<usize> {
        let mut all: Vec<_> = (0..limit).collect();
        self.rng.borrow_mut().shuffle(&mut all);
        all[..count].to_vec()
    }

    /// A leaf of junk.
    pub fn blank(&self, ty: Type, ne: &[usize]) -> Tensor {
        ggml::new_tensor(self.leaf_context, ty, 4, shape(ne).as_ptr())
    }

    pub fn leaf(&self, ty: Type, ne: &[usize], bytes: Vec<u8>) -> Tensor {
        let tensor = self.blank(ty, ne);
        assert_eq!(bytes.len(), ggml::nbytes(tensor));
        self.data.borrow_mut().push((tensor, bytes));
        tensor
    }

    pub fn encode(ty: Type, values: &[f32]) -> Vec<u8> {
        let mut bytes = vec![0; ggml::row_size(ty, values.len())];
        ggml::quantize_chunk(ty, values.as_ptr(), bytes.as_mut_ptr(), 0, 1, values.len(), 0);
        bytes
    }

    pub fn values(&self, ty: Type, ne: &[usize], values: &[f32]) -> Tensor {
        self.leaf(ty, ne, Self::encode(ty, values))
    }

    pub fn constant(&self, ty: Type, ne: &[usize], value: f32) -> Tensor {
        self.values(ty, ne, &vec![value; ne.iter().product()])
    }

    /// A leaf of values between `-size` and `size`.
    pub fn random(&self, ty: Type, ne: &[usize], size: f32) -> Tensor {
        let values = self.floats(ne.iter().product(), size);
        self.values(ty, ne, &values)
    }

    pub fn input(&self, ne: &[usize]) -> Tensor {
        self.random(Type::F32, ne, 1.0)
    }

    /// Weights whose matmuls are no larger than their activations.
    pub fn weights(&self, ty: Type, ne: &[usize]) -> Tensor {
        self.random(ty, ne, (ne[0] as f32).sqrt().recip())
    }

    pub fn indexes(&self, ty: Type, ne: &[usize], values: &[usize]) -> Tensor {
        let width = ggml::row_size(ty, 1);
        self.leaf(ty, ne, values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width)).collect())
    }

    /// A view without gaps, `offset` bytes in.
    pub fn packed_view(&self, a: Tensor, ne: &[usize], offset: usize) -> Tensor {
        let [ne0, ne1, ne2, ne3] = shape(ne);
        let row = ggml::row_size(a.ty(), ne0);
        self.view_4d(a, ne0, ne1, ne2, ne3, row, row * ne1, row * ne1 * ne2, offset)
    }

    /// The box of shape `ne` that starts at the index `start`.
    pub fn part(&self, a: Tensor, ne: &[usize], start: &[usize]) -> Tensor {
        let ([ne0, ne1, ne2, ne3], nb) = (shape(ne), a.nb());
        let offset = (1..start.len()).map(|dim| start[dim] * nb[dim]).sum::<usize>() + ggml::row_size(a.ty(), start[0]);
        self.view_4d(a, ne0, ne1, ne2, ne3, nb[1], nb[2], nb[3], offset)
    }

    pub fn reshape(&self, a: Tensor, ne: &[usize]) -> Tensor {
        let [ne0, ne1, ne2, ne3] = shape(ne);
        self.reshape_4d(a, ne0, ne1, ne2, ne3)
    }

    /// Keeps a tensor without gaps, and compares it after each run.
    pub fn check(&self, tensor: Tensor) -> Tensor {
        assert!(ggml::is_contiguous(tensor));
        ggml::set_output(tensor);
        self.checked.borrow_mut().push(tensor);
        tensor
    }

    pub fn nodes(&self) -> Vec<Tensor> {
        let count = usize::try_from(ggml::graph_n_nodes(self.raw)).unwrap();
        (0..count).map(|index| ggml::graph_node(self.raw, int(index))).collect()
    }

    /// One line for each node, with a star on those that are compared.
    pub fn listing(&self) -> String {
        let line = |node: &Tensor| {
            let star = self.checked.borrow().iter().position(|checked| checked == node).map(|at| format!(" *{at}"));
            format!("{} {:?}{:?} {:?}{}\n", node.op(), node.ty(), (*node).ne(), node.nb(), star.unwrap_or_default())
        };
        self.nodes().iter().map(line).collect()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        ggml::free(self.context);
        ggml::free(self.leaf_context);
    }
}

//! What the tests share. An [`Arena`] places the tensors of one node by hand, and a [`Graph`] lays many out as a host
//! does.

mod arena;
mod close;
mod device;
mod graph;
pub mod models;
pub mod profiles;

pub use arena::{Arena, LAYOUTS, Layout, as_floats};
pub use close::{Tolerance, assert_close};
pub use device::*;
use geist_vk::tensor::DIMS;
pub use graph::{Graph, Value, built, outline, reshaped, view};

pub type Shape = [u64; DIMS];

pub fn index(value: u64) -> usize {
    usize::try_from(value).unwrap()
}

pub fn shape(lens: &[u64]) -> Shape {
    std::array::from_fn(|dim| lens.get(dim).copied().unwrap_or(1))
}

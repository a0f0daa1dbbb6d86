//! Graphs for callers without ggml: tensors that own their memory, inferred shapes and packed parameters.
//!
//! Every refusal leaves things as they were, and names the argument as `include/geist_vk.h` does.

mod aliasing;
mod context;
mod graph;
pub mod request;
mod shapes;
mod storage;
mod value;

pub use context::Context;
pub use graph::{Graph, MAX_NODES};
pub use request::Request;
pub use storage::Storage;
pub use value::{Value, layout};

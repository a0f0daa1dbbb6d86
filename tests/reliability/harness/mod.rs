//! What the tests share: ggml's functions, graphs built with them, and processes of their own to run in.

#[allow(unsafe_code)]
#[macro_use]
pub mod ggml;

#[allow(unsafe_code)]
pub mod chains;
#[path = "../../core/harness/close.rs"]
mod close;
mod graph;
mod process;
mod session;
mod types;

pub use ggml::Tensor;
pub use graph::Graph;
pub use process::{Child, setting};
pub use session::{Backend, Placement, Session, assert_all_close, assert_like_cpu, floats};
pub use types::Type;

/// A size or an index, in the integer type that its user wants.
pub fn int<T: TryFrom<usize>>(value: usize) -> T {
    T::try_from(value).ok().expect("the value fits")
}

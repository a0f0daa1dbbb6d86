//! The safe facade that both C interfaces use: devices, buffers and streams of graphs.

mod budget;
mod buffer;
mod device;
pub mod fallback;
mod known_answer;
mod plans;
mod profile;
mod program;
mod selection;
mod stream;

pub use buffer::{Buffer, Memory};
pub use device::{Device, devices};
pub use plans::LARGE_GRAPH_NODES;
pub use stream::{Options, Stream};

pub use crate::gpu::{Adapter, Survey, Ticket, survey};

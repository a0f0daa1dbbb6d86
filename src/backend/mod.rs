//! The safe facade that both C interfaces use: devices, buffers and streams of graphs.

pub mod all_reduce;
mod budget;
mod buffer;
mod device;
pub mod fallback;
mod keepalive;
mod known_answer;
pub mod peers;
mod plans;
mod profile;
mod program;
mod selection;
mod stream;

pub use buffer::{Buffer, Memory};
pub use device::{Device, devices};
pub use plans::LARGE_GRAPH_NODES;
pub use stream::{Needs, Options, Stream};

pub use crate::gpu::{Adapter, HostMemory, Survey, Ticket, survey};

//! The only user of Vulkan. What it exports is safe to call from any thread.
//!
//! The instance and opened devices are never destroyed: drivers fault when that happens during exit or unload.

mod adapter;
mod bfloat16;
mod bridge;
mod compile;
mod context;
mod gate;
mod heaps;
mod import;
mod in_place;
mod instance;
mod marks;
mod memory;
mod pipelines;
mod queue;
mod recording;
mod sparse;
mod spirv;
mod transfer;
mod workers;

pub use adapter::Adapter;
pub use bridge::{Bridge, Parcel};
pub use compile::compile;
pub use context::Context;
pub use heaps::Fit;
pub use import::HostMemory;
pub use instance::{Survey, survey};
pub use memory::{Allocation, Placement};
pub use pipelines::{Pipeline, Pipelines};
pub use queue::{Queue, Ticket};
pub use recording::{Recorder, Recording};

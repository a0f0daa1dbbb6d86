//! The ggml plug-in: one binary for every ggml from 0.9.4 to 1.0.0.
//!
//! It imports nothing from ggml. It finds the host that called it, measures that host's structures, and translates
//! ops and types by name. Functions in vtables trust the host to pass the objects that they were made for.

mod abi;
mod backend;
mod buffer;
mod communicator;
mod declines;
mod decode;
mod device;
mod device_vtable;
mod event;
mod exports;
mod host;
mod loader;
mod names;
mod optimize;
mod pinned;
mod probe;
mod reads;
mod record;
mod registry;
mod snapshot;
mod symbols;
mod takeover;

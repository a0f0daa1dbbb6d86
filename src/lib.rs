//! A Vulkan compute backend for ggml hosts and for C and C++ engines.
//!
//! The supported interfaces are the C ones. The Rust modules are public for the command and the tests only.
//! Each module imports only from those above it; docs/architecture.md has the picture.

#[macro_use]
pub mod error;
pub mod narrow;
pub mod room;

#[allow(unsafe_code)]
pub mod os;

pub mod feature;
pub mod leash;

pub mod config;
pub mod logging;
pub mod usage;

pub mod kernel_cache;

pub mod architecture;
pub mod tuning;

pub mod caps;
pub mod quirks;

pub mod quant;
pub mod tensor;

pub mod graph;
pub mod op;

pub mod expr;

mod idle;
pub mod kernel;

pub mod ops;

pub mod plan;

#[allow(unsafe_code)]
pub mod gpu;

pub mod backend;

pub mod builder;

#[allow(unsafe_code)]
mod ffi;

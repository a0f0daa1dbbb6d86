//! Graphs on the core, without ggml: single ops, fusion, and the kernels that each device profile gets.

mod fusion;
mod harness;
mod kernels;
mod ops;

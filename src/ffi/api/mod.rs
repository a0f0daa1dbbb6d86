//! Our own C interface. `include/geist_vk.h` is generated from these files, comments included, so the documentation
//! of public items is written for C programmers. Nothing that has been released may change: only add.
//!
//! The safety contract of every function is the one at the top of the header: a pointer is NULL, or is what its type
//! says, and lives through the call.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod buffer;
mod context;
mod fence;
mod graph;
mod library;
mod ops;
mod tensor;

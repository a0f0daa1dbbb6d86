//! The two front doors, and the panic guard that they share.

mod api;
mod ggml;
mod guard;

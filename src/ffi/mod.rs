//! The two front doors, and the panic guard that they share.

mod ggml;
mod guard;

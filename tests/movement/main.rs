//! The movement and recurrent ops on a device, in the layouts and sizes that ggml's own cases leave out.

mod arena;
mod copies;
mod recurrences;

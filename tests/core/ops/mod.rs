//! Single ops on a device, in the layouts, sizes and values that ggml's own cases leave out.

mod basic;
mod copies;
mod recurrences;

//! Refusals and kernel choices, without a GPU.

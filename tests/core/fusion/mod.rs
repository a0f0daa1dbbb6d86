//! Fusion: what the planner makes of graphs as hosts lay them out, and that fused kernels agree with the nodes that
//! they stand for.

mod attention;
mod chains;
mod concats;
mod expressions;
mod float_weights;
mod gates;
mod matmuls;
mod moe;
mod plans;
mod prologues;
mod random;
mod recurrences;
mod segments;
mod states;
mod transforms;

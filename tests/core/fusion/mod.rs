//! Fusion: what the planner makes of graphs as hosts lay them out, and that fused kernels agree with the nodes that
//! they stand for.

mod attention;
mod chains;
mod experts;
mod float_weights;
mod gates;
mod parts;
mod plans;
mod products;
mod prologues;
mod random;

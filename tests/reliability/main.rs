//! Drives the built library through a real ggml, and compares it with ggml's CPU backend. docs/reliability.md says how
//! to run this. Tests that need a large GPU are ignored by default.

// The harness uses signals, resource limits and /proc.
#![cfg(target_os = "linux")]

mod attention;
mod caches;
mod devices;
mod exhaustion;
mod extremes;
mod failures;
mod fallbacks;
mod growth;
mod hard_cases;
mod harness;
mod large;
mod limits;
mod lost_work;
mod model;
mod own_api;
mod prebuilding;
mod quantising;
mod random;
mod range;
mod readable;
mod replay;
mod strange_hosts;
mod switches;
mod threads;
mod unified;

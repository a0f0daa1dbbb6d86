//! Answers `supports_op`, and accounts for each no.
//!
//! The host asks about one node many times, and about nodes that it never runs. So a decline is counted once for each
//! distinct node or weight, and the warning is worded once for each op and its types.

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::abi::RawTensor;
use super::device::Gpu;
use super::host::{self, Host};
use super::names::Action;
use super::{buffer, decode};
use crate::backend::fallback::{self, Site};
use crate::config;
use crate::error::{Error, Result};

/// Bounds the memory that a host with ever new shapes can take.
const REMEMBERED: usize = 1 << 16;

#[derive(Default)]
struct Declines {
    counted: FxHashSet<u64>,
    reasons: FxHashMap<String, String>,
}

static DECLINES: Mutex<Option<Declines>> = Mutex::new(None);

fn verdict(host: &Host, gpu: &Gpu, raw: &RawTensor) -> Result<()> {
    let node = decode::unplaced(host, raw)?;
    gpu.device.supports(&node)?;
    let limit = gpu.device.max_buffer_size();
    for tensor in node.inputs().chain([&node.dst]) {
        require!(tensor.extent() <= limit, "{node}: {tensor} is larger than the largest buffer, of {limit} bytes");
    }
    Ok(())
}

fn count(host: &Host, raw: &RawTensor, cause: &Error) -> Result<()> {
    // To place a weight, the host asks about its op with the weight in a buffer of no size.
    let weight =
        raw.sources().find(|source| host.names.action(source) == Action::Leaf && buffer::is_placeholder(source));
    let types: Vec<_> = raw.sources().map(|source| host.names.type_name(source)).collect();
    let op = format!("{}({})", host.names.op_name(raw), types.join(", "));
    let (site, instance, kind) = match weight {
        Some(weight) => (Site::Weight, weight.name(), format!("weights for {op} stay on the host")),
        None => {
            (Site::Op, host.names.describe(raw), format!("{op} is declined, and runs elsewhere if the host needs it"))
        }
    };
    let bytes = weight.map_or(0, |weight| host.extent(weight) as u64);
    let reason = {
        let mut declines = DECLINES.lock();
        let Declines { counted, reasons } = declines.get_or_insert_default();
        if counted.len() == REMEMBERED {
            counted.clear();
        }
        if !counted.insert(xxh3_64(format!("{instance} {bytes}").as_bytes())) {
            return Ok(());
        }
        reasons.entry(kind).or_insert_with_key(|kind| format!("{kind}; the first was {cause}")).clone()
    };
    fallback::note(site, &reason, bytes, false)
}

/// Under strict mode the answer is always yes, and `graph_compute` gives the error if the node is ever run.
pub fn accepts(gpu: &Gpu, raw: &RawTensor) -> Result<bool> {
    let host = host::get();
    if config::get().strict || matches!(host.names.action(raw), Action::Leaf | Action::View) {
        return Ok(true);
    }
    match verdict(host, gpu, raw) {
        Ok(()) => Ok(true),
        Err(cause @ (Error::Unsupported(_) | Error::Invalid(_))) => count(host, raw, &cause).map(|()| false),
        Err(failure) => Err(failure),
    }
}

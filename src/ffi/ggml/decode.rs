//! Turns the host's tensors and graphs into nodes with the meaning of ggml 1.0.0.

use super::abi::{RawGraph, RawTensor};
use super::buffer;
use super::device::Gpu;
use super::host::Host;
use super::names::Action;
use crate::error::{Error, Result};
use crate::graph::{Node, Source, Sources};
use crate::op::Op;
use crate::plan::dataflow;
use crate::tensor::{Region, Tensor};

/// Where a tensor's bytes are: a region, and an offset in it.
type Place = (Region, u64);

fn tensor(host: &Host, raw: &RawTensor, (region, offset): Place) -> Result<Tensor> {
    ensure!(raw.ne.iter().all(|&len| len >= 0), "shape {:?} is negative", raw.ne);
    let (ne, nb) = (raw.ne.map(i64::cast_unsigned), raw.nb.map(|stride| stride as u64));
    Ok(Tensor { ty: host.names.ty(raw)?, ne, nb, region, offset })
}

/// A tensor's type and shape, without its place.
pub fn layout(host: &Host, raw: &RawTensor) -> Result<Tensor> {
    tensor(host, raw, (Region::Nowhere, 0)).and_then(|layout| layout.validate().map(|()| layout))
}

/// Rewrites what an older host means by a node, or declines it.
fn modernise(host: &Host, node: &mut Node) -> Result<()> {
    match node.op {
        // The count of state snapshots came in 0.20.0.
        Op::SsmScan if node.params[0] == 0 => node.params[0] = 1,
        // Before 0.15.0 the state's shape gave the count of snapshots, and they were in the opposite order.
        Op::GatedDeltaNet if node.params[0] == 0 => {
            require!(!host.is_older_than([0, 9, 8]), "ggml before 0.9.8 orders heads and state differently");
            let [size, heads, _, sequences] = node.src(2)?.ne;
            let shape = [size, size, heads, sequences];
            let state = *node.src(5)?;
            state.validate()?;
            let single = shape.iter().try_fold(1u64, |count, &len| count.checked_mul(len)) == Some(state.elements());
            require!(single && state.is_packed(), "ggml before 0.15.0 orders state snapshots differently");
            node.sources[5] = node.sources[5].map(|source| Source { tensor: state.reshaped(shape), ..source });
            node.params[0] = 1;
        }
        _ => {}
    }
    Ok(())
}

fn node(host: &Host, raw: &RawTensor, place: impl Fn(&RawTensor) -> Result<Place>) -> Result<Node> {
    let mut params = raw.params;
    let op = match host.names.action(raw) {
        Action::Compute(op) => op,
        Action::ComputeNamed(op) => {
            params[0] = 0;
            op
        }
        _ => return Err(Error::Unsupported("there is no kernel for this op".into())),
    };
    let mut given = raw.src;
    match op {
        Op::Cpy => given[1] = None,
        Op::SetRows => given[2] = None,
        _ => {}
    }
    let count = given.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let mut sources = Sources::with_capacity(count);
    for source in &given[..count] {
        sources.push(match source {
            Some(raw) => Some(Source { tensor: tensor(host, raw, place(raw)?)?, producer: None }),
            None => None,
        });
    }
    let mut node = Node::unlinked(op, params, sources, tensor(host, raw, place(raw)?)?);
    modernise(host, &mut node)?;
    Ok(node)
}

/// A node that may have no memory yet, for asking about support.
pub fn unplaced(host: &Host, raw: &RawTensor) -> Result<Node> {
    node(host, raw, |tensor| Ok((Region::Nowhere, tensor.view_offs as u64)))
        .map_err(|error| error.within(host.names.describe(raw)))
}

/// Whether an entry of the host's graph becomes a node.
pub fn is_computed(host: &Host, raw: &RawTensor) -> bool {
    !matches!(host.names.action(raw), Action::View | Action::Leaf) && host.wants(raw)
}

pub fn graph(host: &Host, gpu: &Gpu, graph: &RawGraph) -> Result<Vec<Node>> {
    let mut nodes = Vec::with_capacity(graph.nodes().len());
    for raw in graph.nodes() {
        if is_computed(host, raw) {
            let decoded = node(host, raw, |tensor| place(gpu, tensor));
            nodes.push(decoded.map_err(|error| error.within(host.names.describe(raw)))?);
        }
    }
    dataflow::link(&mut nodes);
    Ok(nodes)
}

/// The nodes at the graph's end that have no elements, as when the host wants no token's logits. They only help to
/// foresee its later graphs, so any that do not decode are left out.
pub fn empty_tail(host: &Host, gpu: &Gpu, graph: &RawGraph) -> Vec<Node> {
    let start = graph.nodes().iter().rposition(|raw| is_computed(host, raw)).map_or(0, |last| last + 1);
    let empty = graph.nodes()[start..].iter().filter(|raw| raw.is_empty());
    empty.filter_map(|raw| node(host, raw, |tensor| place(gpu, tensor)).ok()).collect()
}

fn place(gpu: &Gpu, tensor: &RawTensor) -> Result<Place> {
    if tensor.is_empty() {
        // It may be in a buffer of no size, or in none. Nothing reads it, but its offset tells where it will grow.
        return Ok((Region::Nowhere, buffer::locate_on(gpu, tensor).map_or(0, |(_, offset)| offset)));
    }
    let (buffer, offset) = buffer::locate_on(gpu, tensor)?;
    Ok((Region::Buffer(buffer.id()), offset))
}

//! Turns the host's tensors and graphs into nodes with the meaning of ggml 1.0.0.

use rustc_hash::FxHashMap;

use super::abi::{FLAG_COMPUTE, RawGraph, RawTensor};
use super::buffer;
use super::device::Gpu;
use super::host::Host;
use super::names::Action;
use crate::error::{Error, Result};
use crate::graph::{Node, Source, Sources};
use crate::op::Op;
use crate::tensor::{Region, Tensor};

/// Where a tensor's bytes are: a region, and an offset in it.
type Place = (Region, u64);

fn tensor(host: &Host, raw: &RawTensor, (region, offset): Place) -> Result<Tensor> {
    ensure!(raw.ne.iter().all(|&len| len >= 0), "shape {:?} is negative", raw.ne);
    let (ne, nb) = (raw.ne.map(i64::cast_unsigned), raw.nb.map(|stride| stride as u64));
    Ok(Tensor { ty: host.names.ty(raw)?, ne, nb, region, offset })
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

fn node(
    host: &Host,
    raw: &RawTensor,
    place: impl Fn(&RawTensor) -> Result<Place>,
    mut producer: impl FnMut(&RawTensor) -> Option<usize>,
) -> Result<Node> {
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
            Some(raw) => Some(Source { tensor: tensor(host, raw, place(raw)?)?, producer: producer(raw) }),
            None => None,
        });
    }
    let mut node = Node { op, params, sources, dst: tensor(host, raw, place(raw)?)?, temporary: false };
    modernise(host, &mut node)?;
    Ok(node)
}

/// A node that may have no memory yet, for asking about support.
pub fn unplaced(host: &Host, raw: &RawTensor) -> Result<Node> {
    node(host, raw, |tensor| Ok((Region::Nowhere, tensor.view_offs as u64)), |_| None)
        .map_err(|error| error.within(host.names.describe(raw)))
}

/// What is known of one entry of the host's graph.
struct Entry {
    /// The node whose result the entry is, or is a view of.
    producer: Option<usize>,
    /// How often the graph has named it as a source.
    uses: i32,
}

/// Decodes whole graphs. It keeps its tables between calls only to save allocating them.
#[derive(Default)]
pub struct Decoder {
    entries: Vec<Entry>,
    positions: FxHashMap<usize, usize>,
    /// Nodes whose memory is reached other than by naming them as a source.
    exposed: Vec<usize>,
}

impl Decoder {
    fn producer_of(&self, tensor: &RawTensor) -> Option<usize> {
        self.entries[*self.positions.get(&tensor.key())?].producer
    }

    fn expose(&mut self, tensor: &RawTensor) -> Option<usize> {
        let owner = self.producer_of(tensor.root());
        self.exposed.extend(owner);
        owner
    }

    /// Counts a use of `tensor`, and gives its producer.
    fn consume(&mut self, tensor: &RawTensor) -> Option<usize> {
        match self.positions.get(&tensor.key()) {
            Some(&position) => {
                self.entries[position].uses += 1;
                self.entries[position].producer
            }
            // A view that is no part of the graph is in nobody's count.
            None if tensor.view_src.is_some() => self.expose(tensor),
            None => None,
        }
    }

    fn add(&mut self, host: &Host, gpu: &Gpu, raw: &RawTensor, nodes: &mut Vec<Node>) -> Result<()> {
        let producer = match host.names.action(raw) {
            Action::View => raw.src[0].and_then(|source| self.consume(source)),
            Action::Leaf => raw.view_src.and_then(|root| self.expose(root)),
            _ if !host.wants(raw) => raw.view_src.and_then(|root| self.expose(root)),
            _ => {
                let mut node = node(host, raw, |tensor| place(gpu, tensor), |source| self.consume(source))
                    .map_err(|error| error.within(host.names.describe(raw)))?;
                node.temporary = raw.view_src.is_none();
                if let Some(root) = raw.view_src {
                    self.expose(root);
                }
                if node.op.writes_sources() {
                    raw.sources().for_each(|source| _ = self.expose(source));
                }
                nodes.push(node);
                Some(nodes.len() - 1)
            }
        };
        self.positions.insert(raw.key(), self.entries.len());
        self.entries.push(Entry { producer, uses: 0 });
        Ok(())
    }

    pub fn graph(&mut self, host: &Host, gpu: &Gpu, graph: &RawGraph) -> Result<Vec<Node>> {
        self.entries.clear();
        self.positions.clear();
        self.exposed.clear();
        let mut nodes = Vec::with_capacity(graph.nodes().len());
        for raw in graph.nodes() {
            self.add(host, gpu, raw, &mut nodes)?;
        }
        if let (false, Some(last)) = (host.flags_compute, graph.nodes().last()) {
            // Programs of that age read the embeddings that feed the last node without flagging them.
            last.sources().for_each(|source| _ = self.expose(source));
        }
        for &index in &self.exposed {
            nodes[index].temporary = false;
        }
        for (raw, entry) in graph.nodes().iter().zip(&self.entries) {
            if let Some(node) = entry.producer.map(|index| &mut nodes[index]).filter(|node| node.temporary) {
                // A cast names itself as its destination, and the host counts that.
                let own = i32::from(raw.src[1].is_some_and(|source| source.key() == raw.key()));
                node.temporary =
                    raw.flags & !FLAG_COMPUTE == 0 && entry.uses > 0 && graph.use_count(raw) == Some(entry.uses + own);
            }
        }
        Ok(nodes)
    }
}

fn place(gpu: &Gpu, tensor: &RawTensor) -> Result<Place> {
    if tensor.is_empty() {
        // It may be in a buffer of no size, or in none. Nothing reads it.
        return Ok((Region::Nowhere, 0));
    }
    let (buffer, offset) = buffer::locate_on(gpu, tensor)?;
    Ok((Region::Buffer(buffer.id()), offset))
}

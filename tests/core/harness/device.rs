//! Runs nodes on the device; and a graph with and without fusion.

use std::sync::Arc;

use geist_vk::backend::{self, Device, Memory, Options, Stream};
use geist_vk::caps::Caps;
use geist_vk::feature::{Feature, Features};
use geist_vk::graph::Node;
use geist_vk::quant::Type;
use geist_vk::tensor::{BufferId, DIMS, Tensor};

use super::{Graph, assert_close, index};

/// For kernels that differ only in the order of their f32 roundings. Tolerances are shares of a result's peak.
pub const ROUNDING: f32 = 1e-5;
/// For matmuls that round their input to f16 or to bytes: after the norm's factor when apart, before it when fused.
pub const NARROWED: f32 = 3e-3;

pub const FLOOR: &[Feature] = &[Feature::Int64, Feature::SmallStorage, Feature::Subgroups];

pub fn device() -> &'static Arc<Device> {
    backend::devices().unwrap().first().expect("these tests need a Vulkan device")
}

pub fn caps(disabled: &[Feature]) -> Caps {
    device().caps().without(disabled.iter().copied().collect())
}

/// Runs what `queue` gives to a strict stream, to its end.
pub fn execute(disabled: Features, queue: impl FnOnce(&mut Stream)) {
    let mut stream = device().stream(Options { strict: true, disabled, tuning: None }).unwrap();
    queue(&mut stream);
    stream.synchronize().unwrap();
}

/// Where each element or block starts, in order.
pub fn starts(tensor: &Tensor) -> Vec<u64> {
    let mut steps = tensor.ne;
    steps[0] /= tensor.ty.block_len();
    (0..DIMS).fold(vec![tensor.offset], |inner, dim| {
        (0..steps[dim]).flat_map(|step| inner.iter().map(move |start| start + step * tensor.nb[dim])).collect()
    })
}

fn values(tensor: &Tensor, memory: &[u8]) -> Vec<f32> {
    let value = |start: u64| {
        let bytes = &memory[index(start)..];
        match tensor.ty {
            Type::F16 => half::f16::from_le_bytes(*bytes.first_chunk().unwrap()).to_f32(),
            Type::I32 => i32::from_le_bytes(*bytes.first_chunk().unwrap()) as f32,
            _ => f32::from_le_bytes(*bytes.first_chunk().unwrap()),
        }
    };
    starts(tensor).into_iter().map(value).collect()
}

/// The unquantised results that the graph keeps. Checks that no input changes, other than where a node says so.
pub fn run(graph: &Graph, disabled: Features) -> Vec<Vec<f32>> {
    run_with(graph, disabled, |stream, nodes| stream.compute(nodes, None).unwrap())
}

/// All of [`run`]'s results, one after the other.
pub fn results(graph: &Graph, disabled: &[Feature]) -> Vec<f32> {
    run(graph, disabled.iter().copied().collect()).concat()
}

/// As [`run`], where `queue` gives the nodes to the stream.
pub fn run_with(graph: &Graph, disabled: Features, queue: impl FnOnce(&mut Stream, Vec<Node>)) -> Vec<Vec<f32>> {
    let buffer = device().allocate(graph.lay_out(BufferId(0)).bytes, Memory::Device, false).unwrap();
    let layout = graph.lay_out(buffer.id());
    // A NaN in every float type, so that reading what nobody stored shows.
    let mut before = vec![0xff; index(layout.bytes)];
    for (bytes, pattern) in &layout.inputs {
        let input = &mut before[index(bytes.start)..index(bytes.end)];
        input.iter_mut().zip(pattern.iter().cycle()).for_each(|(byte, &given)| *byte = given);
    }
    buffer.write(0, &before).unwrap();
    execute(disabled, |stream| queue(stream, layout.nodes));
    let mut after = vec![0; before.len()];
    buffer.read(0, &mut after).unwrap();
    for (bytes, _) in &layout.inputs {
        let is_output = layout.outputs.iter().any(|output| bytes.contains(&output.offset));
        let bytes = index(bytes.start)..index(bytes.end);
        assert!(is_output || before[bytes.clone()] == after[bytes], "an input changed");
    }
    layout.outputs.iter().filter(|output| !output.ty.is_quantised()).map(|output| values(output, &after)).collect()
}

#[track_caller]
pub fn assert_agrees(graph: &Graph, disabled: &[Feature], tolerance: f32) {
    let what = format!("{} (seed {})", graph.outline(&caps(disabled)), graph.seed);
    let disabled: Features = disabled.iter().copied().collect();
    let (fused, apart) = (run(graph, disabled), run(graph, disabled.with(Feature::Fusion)));
    assert!(!apart.is_empty(), "{what}: nothing is kept");
    for (fused, apart) in fused.iter().zip(&apart) {
        assert_close(fused, apart, tolerance, &what);
    }
}

/// Checks that the graph becomes exactly `kernels`, and that those give the results of its nodes.
#[track_caller]
pub fn assert_fuses(graph: &Graph, disabled: &[Feature], kernels: &str, tolerance: f32) {
    assert_eq!(graph.outline(&caps(disabled)), kernels);
    assert_ne!(graph.outline(&caps(&[disabled, &[Feature::Fusion]].concat())), kernels);
    assert_agrees(graph, disabled, tolerance);
}

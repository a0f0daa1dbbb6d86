//! Seeded graphs of nodes that could fuse, with shared results, work in place, overlapping views and reused memory.

use geist_vk::caps::Caps;
use geist_vk::feature::Feature;
use geist_vk::op::Form;
use geist_vk::op::Op::{self, *};
use geist_vk::plan::Plan;
use geist_vk::quant::Type;
use geist_vk::tensor::{BufferId, Region, Span};

use crate::harness::profiles::hopper;
use crate::harness::{FLOOR, Graph, Value, assert_agrees, caps, index, view};

const SIDE: u64 = 8;
const NORM_GRAPHS: u64 = 40;
/// Rounding errors grow through several matmuls in a row.
const TOLERANCE: f32 = 1e-4;
/// With how many sources each has.
const OPS: [(Op, usize); 7] = [(Add, 2), (Add, 2), (Tanh, 1), (Relu, 1), (Cont, 1), (MulMat, 2), (MulMat, 2)];
/// For prologues, with MUL_MAT by new weights.
const ROW_OPS: [(Op, usize); 8] =
    [(Add, 2), (Mul, 2), (RmsNorm, 1), (RmsNorm, 1), (Norm, 1), (SoftMax, 1), (MulMat, 1), (MulMat, 1)];

fn random_graph(seed: u64, nodes: usize, ops: &[(Op, usize)], rows: u64) -> Graph {
    let mut graph = Graph::seeded(seed);
    // Two of the first values overlap.
    let both = graph.input(&[SIDE, rows + 1]);
    let mut values = vec![graph.input(&[SIDE, rows])];
    values.extend([0, 1].map(|row| view(both, |tensor| tensor.sliced(1, row..row + rows))));
    for _ in 0..nodes {
        // The first source is mostly the latest value, which makes chains.
        let sources: [Value; 2] = [3, 1].map(|odds| {
            let any = index(graph.below(values.len() as u64));
            values[if graph.below(odds) == 0 { any } else { values.len() - 1 }]
        });
        let (op, count) = ops[index(graph.below(ops.len() as u64))];
        // An epsilon this large keeps a norm from magnifying rounding errors.
        let params: &[f32] = if op.form() == Some(Form::RowWise) { &[0.5] } else { &[] };
        let value = match op {
            MulMat if count == 1 => graph.linear(Type::F32, SIDE, sources[0], None),
            MulMat => graph.matmul(sources[1], sources[0], None),
            _ if graph.below(3) == 0 => graph.in_place(op, params, &sources[..count]),
            _ => graph.map(op, params, &sources[..count]),
        };
        if graph.below(8) == 0 {
            graph.keep(value);
        }
        values.push(value);
    }
    graph.keep(values[values.len() - 1]);
    graph
}

fn dispatches(graph: &Graph, caps: &Caps) -> usize {
    Plan::new(&graph.lay_out(BufferId(1)).nodes, caps).unwrap().dispatches().count()
}

#[test]
fn random_graphs_give_the_same_results_fused() {
    let (fused, apart) = (caps(FLOOR), caps(&[FLOOR, &[Feature::Fusion]].concat()));
    let mut shortened = 0;
    for graph in (0..100).map(|seed| random_graph(seed, 8, &OPS, SIDE)) {
        assert_agrees(&graph, FLOOR, TOLERANCE);
        shortened += usize::from(dispatches(&graph, &fused) < dispatches(&graph, &apart));
    }
    assert!(shortened > 45, "only {shortened} graphs had anything fused");
}

#[test]
fn random_graphs_of_norms_give_the_same_results_fused() {
    let mut stores = 0;
    for graph in (0..NORM_GRAPHS).map(|seed| random_graph(seed, 8, &ROW_OPS, 1)) {
        assert_agrees(&graph, &[], TOLERANCE);
        let plan = Plan::new(&graph.lay_out(BufferId(1)).nodes, &caps(&[])).unwrap();
        stores += plan.dispatches().filter(|dispatch| dispatch.writes.len() > 1).count();
    }
    assert!(stores > 5, "only {stores} kernels stored a result on their way");
}

#[test]
fn no_dispatch_touches_what_another_of_its_phase_writes() {
    for (seed, caps) in (0..300).zip([hopper(), Caps::floor()].into_iter().cycle()) {
        let mut graph = random_graph(seed, 30, &OPS, SIDE);
        let x = graph.input(&[256, 1 + seed % 40]);
        let result = (0..2).fold(x, |x, _| graph.experts(Type::Q4_K, 16, 256, x));
        graph.keep(result);
        let plan = Plan::new(&graph.lay_out(BufferId(1)).nodes, &caps).unwrap();
        let placed = |span: &Span| {
            let Some(start) = plan.offset_of(span.region) else { return span.clone() };
            let counts = matches!(span.region, Region::Counters(_));
            assert!(start + span.bytes.end <= if counts { plan.counter_bytes } else { plan.scratch_bytes });
            let region = if counts { Region::Counters(0) } else { Region::Scratch(0) };
            Span { region, bytes: start + span.bytes.start..start + span.bytes.end, ..*span }
        };
        for phase in &plan.phases {
            for (nth, writer) in phase.iter().enumerate() {
                let others = phase[..nth].iter().chain(&phase[nth + 1..]);
                let mut touched = others.flat_map(|other| other.reads.iter().chain(&other.writes)).map(placed);
                let clashes = touched.any(|span| writer.writes.iter().any(|write| placed(write).overlaps(&span)));
                assert!(!clashes, "seed {seed}: {}", writer.kernel.shader);
            }
        }
    }
}

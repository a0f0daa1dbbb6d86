//! Element-wise nodes after norms, other element-wise nodes and the short convolution; and rotations.

use geist_vk::op::Op::{self, *};
use geist_vk::quant::Type;

use crate::harness::models::EPSILON;
use crate::harness::{FLOOR, Graph, ROUNDING, Value, assert_fuses, view};

/// A node, and the shape of its second operand if it has one.
type Step<'a> = (Op, &'a [u64]);

/// Checks `head` and `steps` as one `kernel`: with all features, and then explicitly in place on the floor.
#[track_caller]
fn check(kernel: &str, head: impl Fn(&mut Graph) -> Value, steps: &[Step]) {
    for in_place in [false, true] {
        let mut graph = Graph::default();
        let mut value = head(&mut graph);
        for &(op, lens) in steps {
            let operand = (!lens.is_empty()).then(|| graph.input(lens));
            let sources: Vec<_> = [value].into_iter().chain(operand).collect();
            let params: &[f32] = if matches!(op, Scale | Clamp) { &[-0.5, 0.25] } else { &[] };
            value = if in_place { graph.in_place(op, params, &sources) } else { graph.map(op, params, &sources) };
        }
        graph.keep(value);
        assert_fuses(&graph, if in_place { FLOOR } else { &[] }, kernel, ROUNDING);
    }
}

fn of_input(op: Op, params: &[f32], lens: &[u64]) -> impl Fn(&mut Graph) -> Value {
    move |graph| {
        let x = graph.input(lens);
        graph.map(op, params, &[x])
    }
}

#[test]
fn norms_take_their_weights_and_biases() {
    // Threads hold one quad, two, and four. With four the operands are loaded late.
    for lens in [[1536, 3], [5376, 1], [1536, 200]] {
        check("norm", of_input(RmsNorm, &[EPSILON], &lens), &[(Mul, &lens[..1]), (Add, &lens)]);
    }
    check("norm", of_input(L2Norm, &[EPSILON], &[33, 4, 2]), &[(Scale, &[])]);
    check("layer_norm", of_input(Norm, &[EPSILON], &[384, 5, 2]), &[(Mul, &[384]), (Add, &[384, 1, 2])]);
}

#[test]
fn a_norm_of_very_long_rows_does_its_tail_in_the_last_pass() {
    let mut graph = Graph::default();
    let x = graph.input(&[100_000]);
    let normal = graph.norm(x);
    graph.keep(normal);
    assert_fuses(&graph, &[], "norm | norm", ROUNDING);
}

#[test]
fn a_group_norm_takes_a_weight_and_a_bias_for_each_channel() {
    // The second has planes that are not whole quads, and a short last group.
    for (lens, kernels) in [([8, 6, 12, 2], "layer_norm"), ([3, 5, 11, 1], "layer_norm layer_norm")] {
        let head = |graph: &mut Graph| {
            let x = graph.input(&lens);
            graph.node(GroupNorm, &[3, EPSILON.to_bits()], &[x], Type::F32, &lens)
        };
        check(kernels, head, &[(Mul, &[1, 1, lens[2]]), (Add, &[1, 1, lens[2], lens[3]]), (Silu, &[]), (Sub, &[1])]);
    }
}

#[test]
fn element_wise_nodes_run_together() {
    check("map", of_input(Sigmoid, &[], &[64, 3, 2]), &[(Mul, &[64, 3, 2])]);
    check("map", of_input(Scale, &[3.0], &[30, 6]), &[(Tanh, &[]), (Add, &[10, 2]), (Clamp, &[]), (Mul, &[1, 6])]);
    let sum = |graph: &mut Graph| {
        let both = [(); 2].map(|()| view(graph.input(&[41, 7]), |tensor| tensor.sliced(0, 1..41)));
        graph.map(Add, &[], &both)
    };
    check("map", sum, &[(Add, &[40, 7][..]); 3]);
    check("map | map", sum, &[(Add, &[40, 7][..]); 6]);
}

#[test]
fn the_copy_that_ends_a_convolution_takes_its_bias() {
    let head = |graph: &mut Graph| {
        let planes = view(graph.input(&[6, 4, 2, 5]), |tensor| tensor.permuted([0, 1, 3, 2]));
        graph.map(Cont, &[], &[planes])
    };
    check("map", head, &[(Add, &[1, 1, 5]), (Add, &[6, 4, 5, 2])]);
}

#[test]
fn the_short_convolution_takes_its_bias_and_activation() {
    for (tokens, kernel) in [(1, "conv"), (35, "conv_tiled")] {
        let head = |graph: &mut Graph| {
            let sources = [graph.input(&[tokens + 3, 70, 2]), graph.input(&[4, 70])];
            graph.node(SsmConv, &[], &sources, Type::F32, &[70, tokens, 2])
        };
        check(kernel, head, &[(Add, &[70]), (Silu, &[])]);
    }
}

#[test]
fn a_rotation_takes_the_norm_of_its_heads_and_the_write_to_the_cache() {
    /// A rounding that falls the other way moves an f16 by this much.
    const F16_STEP: f32 = 1.0 / 1024.0;
    for (normalised, cached, mode) in [(true, true, 2), (true, false, 0), (false, true, 0)] {
        let mut graph = Graph::default();
        let mut heads = graph.input(&[64, 3, 5]);
        if normalised {
            heads = graph.norm(heads);
        }
        heads = graph.rotated(heads, mode);
        if cached {
            heads = graph.cached(heads, 9);
        }
        graph.keep(heads);
        assert_fuses(&graph, &[], "rope", if cached { F16_STEP } else { ROUNDING });
    }
}

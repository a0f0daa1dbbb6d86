//! What a recurrent layer's kernels take over from the nodes before them.

use geist_vk::op::Op::{self, *};
use geist_vk::quant::Type::F32;

use crate::harness::profiles::hopper;
use crate::harness::{FLOOR, Graph, ROUNDING, Value, assert_agrees, assert_fuses, reshaped, view};

const CHANNELS: u64 = 70;

/// Filters the tokens after `older`, and copies the last three columns to `state`.
fn filter(graph: &mut Graph, older: Value, state: Value, tokens: u64) {
    let sequences = older.tensor.ne[2];
    let newest = view(graph.input(&[CHANNELS, tokens, sequences]), |tensor| tensor.permuted([1, 0, 2, 3]));
    let window = graph.node(Concat, &[0], &[older, newest], F32, &[3 + tokens, CHANNELS, sequences]);
    graph.onto(Cpy, &[], &[view(window, |tensor| tensor.sliced(0, tokens..tokens + 3))], state.tensor);
    let sources = [window, graph.input(&[4, CHANNELS])];
    let filtered = graph.node(SsmConv, &[], &sources, F32, &[CHANNELS, tokens, sequences]);
    let result = graph.map(Silu, &[], &[filtered]);
    graph.keep(result);
}

#[test]
fn a_convolution_reads_its_state_and_the_new_tokens_where_they_are() {
    for (tokens, sequences, disabled, kernels) in [
        (1, 1, &[][..], "concat conv"),
        (2, 3, FLOOR, "concat conv"),
        (5, 2, &[], "copy conv"),
        (32, 1, &[], "copy conv"),
        (33, 1, &[], "copy conv"),
        (48, 3, FLOOR, "copy conv"),
    ] {
        let mut graph = Graph::default();
        let (older, state) = (graph.input(&[3, CHANNELS, sequences]), graph.input(&[3 * CHANNELS, sequences]));
        filter(&mut graph, older, state, tokens);
        assert_fuses(&graph, disabled, kernels, ROUNDING);
    }
}

#[test]
fn a_state_that_is_updated_in_place_is_joined_first() {
    let mut graph = Graph::default();
    let state = graph.input(&[3, CHANNELS]);
    filter(&mut graph, state, state, 1);
    assert_fuses(&graph, &[], "concat | copy conv", ROUNDING);
}

fn delta_net(head: u64, tokens: u64, op: Op, scale: &[f32]) -> Graph {
    let mut graph = Graph::default();
    let all = graph.input(&[head, 8, tokens]);
    let [q, k, v] = [0..2, 2..4, 4..8].map(|heads| view(all, |tensor| tensor.sliced(1, heads)));
    let [q, k] = [(q, 0.5), (k, 1e-6)].map(|(heads, eps)| {
        let normal = graph.map(op, &[eps], &[heads]);
        if scale.is_empty() { normal } else { graph.map(Scale, scale, &[normal]) }
    });
    let sources = [q, k, v, graph.input(&[1, 4, tokens]), graph.input(&[1, 4, tokens]), graph.input(&[head, head, 4])];
    let both = graph.node(GatedDeltaNet, &[1], &sources, F32, &[4 * head, tokens + head]);
    graph.keep(reshaped(both, &[head, 4, tokens]));
    graph
}

#[test]
fn a_delta_net_normalises_the_queries_and_keys_of_a_few_tokens() {
    assert_fuses(&delta_net(128, 1, RmsNorm, &[0.088]), &[], "delta_net", ROUNDING);
    assert_fuses(&delta_net(18, 3, L2Norm, &[]), &[], "delta_net", ROUNDING);
    assert_fuses(&delta_net(20, 2, RmsNorm, &[0.2]), FLOOR, "delta_net", ROUNDING);
    assert_fuses(&delta_net(32, 19, RmsNorm, &[0.17]), &[], "delta_net", ROUNDING);
    assert_fuses(&delta_net(16, 5, L2Norm, &[]), &[], "delta_net", ROUNDING);
    for graph in [delta_net(20, 5, L2Norm, &[]), delta_net(16, 1, L2Norm, &[0.5, 0.1]), delta_net(16, 1, Norm, &[])] {
        assert!(graph.outline(&hopper()).ends_with("norm | delta_net"));
        assert_agrees(&graph, &[], ROUNDING);
    }
}

/// A layer whose queries, keys and values are parts of one convolution, or each have their own.
fn filtered_delta_net(head: u64, [tokens, sequences]: [u64; 2], gates: u64, is_joint: bool) -> (Graph, Value) {
    let mut graph = Graph::default();
    let mut filtered = |heads: u64| {
        let channels = head * heads;
        let older = graph.input(&[3, channels, sequences]);
        let newest = view(graph.input(&[channels, tokens, sequences]), |tensor| tensor.permuted([1, 0, 2, 3]));
        let window = graph.node(Concat, &[0], &[older, newest], F32, &[3 + tokens, channels, sequences]);
        let state = graph.input(&[3 * channels, sequences]);
        graph.onto(Cpy, &[], &[view(window, |tensor| tensor.sliced(0, tokens..tokens + 3))], state.tensor);
        let sources = [window, graph.input(&[4, channels])];
        let sums = graph.node(SsmConv, &[], &sources, F32, &[channels, tokens, sequences]);
        reshaped(graph.map(Silu, &[], &[sums]), &[head, heads, tokens, sequences])
    };
    let [q, k, v] = if is_joint {
        let all = filtered(8);
        [0..2, 2..4, 4..8].map(|heads| view(all, |tensor| tensor.sliced(1, heads)))
    } else {
        [2, 2, 4].map(filtered)
    };
    let [q, k] = [q, k].map(|heads| graph.map(L2Norm, &[1e-6], &[heads]));
    let [gate, beta] = [gates, 1].map(|len| graph.input(&[len, 4, tokens, sequences]));
    let sources = [q, k, v, gate, beta, graph.input(&[head, head, 4, sequences])];
    let both = graph.node(GatedDeltaNet, &[1], &sources, F32, &[4 * head, (tokens + head) * sequences]);
    graph.keep(both);
    (graph, v)
}

#[test]
fn a_delta_net_filters_its_one_token() {
    for (head, sequences, gates, disabled) in
        [(128, 1, 1, &[][..]), (18, 3, 18, &[]), (20, 2, 1, FLOOR), (160, 1, 1, &[])]
    {
        assert_fuses(&filtered_delta_net(head, [1, sequences], gates, true).0, disabled, "concat delta_net", ROUNDING);
    }
    assert_fuses(&filtered_delta_net(32, [1, 2], 32, false).0, &[], "concat concat concat delta_net", ROUNDING);
    assert_fuses(&filtered_delta_net(16, [2, 1], 1, true).0, &[], "concat conv | delta_net", ROUNDING);

    let (mut graph, values) = filtered_delta_net(16, [1, 1], 1, true);
    graph.keep(values);
    assert_fuses(&graph, &[], "concat conv | delta_net", ROUNDING);
}

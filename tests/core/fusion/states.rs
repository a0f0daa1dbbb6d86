//! A recurrence that takes its states from a cache, and puts them back.

use geist_vk::feature::Feature::{self, Fusion};
use geist_vk::op::Op::{self, *};
use geist_vk::quant::Type::F32;

use crate::harness::{
    FLOOR, Graph, ROUNDING, Tolerance, Value, assert_close, assert_fuses, caps, index, reshaped, results, view,
};

const SLOTS: u64 = 6;
const HEADS: u64 = 2;
const SCANS: [(Op, &str); 5] = [
    (GatedDeltaNet, "delta_net"),
    (SsmScan, "ssm_scan"),
    (RwkvWkv6, "linear_attention"),
    (GatedLinearAttn, "linear_attention"),
    (RwkvWkv7, "wkv7"),
];

#[derive(Clone, Copy)]
struct Layer<'a> {
    op: Op,
    head: u64,
    tokens: u64,
    /// The slot that each sequence starts from.
    ids: &'a [u64],
    /// The element of the cache from which the last states are stored.
    first: u64,
    /// Nodes that come between the GET_ROWS and the recurrence. It gets the cache and the initial states.
    meanwhile: fn(&mut Graph, Value, Value),
}

impl Layer<'_> {
    fn state_len(&self) -> u64 {
        self.head * self.head * HEADS
    }

    fn graph(&self) -> Graph {
        let (Self { op, head, tokens, .. }, len, sequences) = (*self, self.state_len(), self.ids.len() as u64);
        let mut graph = Graph::default();
        let (cache, ids) = (graph.input(&[len, SLOTS]), graph.indexes(&[sequences], |nth| self.ids[index(nth)]));
        let initial =
            if op == SsmScan { cache } else { graph.node(GetRows, &[], &[cache, ids], F32, &[len, sequences]) };
        (self.meanwhile)(&mut graph, cache, initial);

        let (vectors, gates) = ([head, HEADS, tokens, sequences], [1, HEADS, tokens, sequences]);
        let mut inputs = |shapes: &[[u64; 4]]| Vec::from_iter(shapes.iter().map(|lens| graph.input(lens)));
        let flat = [head, HEADS, tokens * sequences, 1];
        let square = |count| reshaped(initial, &[head, head, HEADS, count]);
        let (params, sources) = match op {
            GatedDeltaNet => {
                (1, [inputs(&[vectors, vectors, vectors, gates, gates]), vec![square(sequences)]].concat())
            }
            SsmScan => {
                let others = inputs(&[vectors, [HEADS, tokens, sequences, 1], [1, HEADS, 1, 1], vectors, vectors]);
                (1, [vec![square(SLOTS)], others, vec![ids]].concat())
            }
            RwkvWkv6 => (0, [inputs(&[flat, flat, flat, [head, HEADS, 1, 1], flat]), vec![initial]].concat()),
            GatedLinearAttn => (1f32.to_bits(), [inputs(&[flat; 4]), vec![initial]].concat()),
            _ => (0, [inputs(&[flat; 6]), vec![initial]].concat()),
        };
        let (outputs, states) = (vectors.iter().product::<u64>(), len * sequences);
        let both = graph.node(op, &[params], &sources, F32, &[outputs + states]);
        let place = reshaped(cache, &[len * SLOTS]).tensor.sliced(0, self.first..self.first + states);
        graph.onto(Cpy, &[], &[view(both, |tensor| tensor.sliced(0, outputs..outputs + states))], place);
        let outputs = graph.map(Tanh, &[], &[reshaped(both, &[outputs])]);
        // All of the cache counts, as no other slot may change.
        let cache = graph.map(Neg, &[], &[cache]);
        [outputs, cache].into_iter().for_each(|value| graph.keep(value));
        graph
    }
}

fn layer(op: Op, head: u64, ids: &[u64], first_slot: u64) -> Layer<'_> {
    Layer { op, head, tokens: 1, ids, first: first_slot * head * head * HEADS, meanwhile: |_, _, _| {} }
}

#[test]
fn one_sequence_updates_its_state_in_the_cache() {
    for (op, kernel) in SCANS {
        for (head, tokens, from, disabled) in [(32, 1, 2, &[][..]), (18, 5, 4, FLOOR)] {
            let graph = Layer { tokens, ..layer(op, head, &[from], 2) }.graph();
            assert_fuses(&graph, disabled, &format!("{kernel} | map"), ROUNDING);
        }
    }
}

#[test]
fn sequences_may_start_from_states_that_others_replace() {
    // Steady, turned round, moved along, branching from one, and from elsewhere.
    for ids in [[1, 2, 3], [3, 1, 2], [0, 1, 2], [2, 2, 2], [5, 0, 4]] {
        for (op, kernel) in SCANS {
            let graph = layer(op, if op == GatedDeltaNet { 70 } else { 8 }, &ids, 1).graph();
            assert_fuses(&graph, &[], &format!("save_states | {kernel} | map"), ROUNDING);
        }
    }
}

#[test]
fn an_unknown_slot_gives_nan_as_get_rows_does() {
    for ids in [&[SLOTS][..], &[2, u32::MAX.into()]] {
        let graph = layer(GatedDeltaNet, 8, ids, 1).graph();
        let [fused, apart] = [&[][..], &[Fusion]].map(|disabled: &[Feature]| results(&graph, disabled));
        assert!(apart.iter().any(|value| value.is_nan()));
        let tolerance = Tolerance { relative: ROUNDING.into(), ..ROUNDING.into() };
        assert_close(&fused, &apart, tolerance, "against the nodes");
    }
}

#[test]
fn states_are_copied_where_anything_would_notice() {
    let usual = layer(GatedDeltaNet, 8, &[1], 1);
    let clears: fn(&mut Graph, Value, Value) = |graph, cache, _| _ = graph.in_place(Scale, &[0.0, 0.0], &[cache]);
    for (layer, kernel) in [
        (Layer { first: usual.first + 4, ..usual }, "copy"),
        (Layer { meanwhile: clears, ..usual }, "get_rows"),
        (Layer { meanwhile: |graph, _, initial| graph.keep(initial), ..usual }, "get_rows"),
    ] {
        let graph = layer.graph();
        assert!(graph.outline(&caps(&[])).contains(kernel));
        assert_close(&results(&graph, &[]), &results(&graph, &[Fusion]), ROUNDING, kernel);
    }
}

//! Seeded random graphs against the CPU backend. `GEIST_VK_TEST_GRAPHS` sets how many in all, and
//! `GEIST_VK_TEST_SEED` the first seed. With a count of 1, every mode runs that one seed.

mod generator;

use std::cell::Cell;

use generator::{Edits, generate};

use crate::harness::{Backend, Child, Graph, Placement, Rng, Session, Type, assert_close, setting};

const MODES: usize = 5;
const RUNS: usize = 3;

/// Changes the data of some leaves, and a parameter where the host has not promised to leave those alone.
fn edit(edits: &Edits, placement: Placement, seed: usize) {
    let mut rng = Rng::new(seed);
    for &leaf in &edits.leaves {
        let len: usize = leaf.ne().iter().product();
        // States start afresh, or rounding errors would pile up from run to run.
        leaf.write(0, &Graph::encode(Type::F32, &rng.floats(len, 1.0)));
    }
    for &matrix in &edits.matrices {
        let [len, rows, ..] = matrix.ne();
        let row = Graph::encode(matrix.ty(), &rng.floats(len, (len as f32).sqrt().recip()));
        matrix.write(rng.below(rows) * row.len(), &row);
    }
    if placement != Placement::Scheduled && !edits.scales.is_empty() && rng.one_in(2) {
        rng.pick(&edits.scales).set_param(0, rng.pick(&[0.25, 0.375]));
    }
}

fn check_graph(cpu: &Backend, vulkan: &Backend, seed: usize) {
    let placement = Rng::new(!seed).pick(&[Placement::Separate, Placement::Reusing, Placement::Scheduled]);
    let open = |backend, placement| {
        let edits = Cell::new(Edits::default());
        (Session::new(backend, placement, seed, |g| edits.set(generate(g))), edits.take())
    };
    let ((reference, reference_edits), (tested, edits)) = (open(cpu, Placement::Separate), open(vulkan, placement));
    for run in 0..RUNS {
        let context = || format!("seed {seed}, run {run}, {placement:?}\n{}", tested.graph.listing());
        assert_eq!(tested.start(), 0, "{}", context());
        let wanted = reference.run();
        tested.wait();
        assert_close(&tested.results(), &wanted, edits.tolerance, context);
        edit(&reference_edits, placement, seed * RUNS + run);
        edit(&edits, placement, seed * RUNS + run);
    }
    // The buffers are freed under queued work, and the next graph gets their memory.
    assert_eq!(tested.start(), 0);
}

fn check_mode(mode: usize, disabled: &str) {
    let child = Child::of(|| {
        let (first, count) = (setting("SEED", 0), setting("GRAPHS", 40));
        let (cpu, vulkan) = (Backend::cpu(), Backend::vulkan());
        for index in (mode % count..count).step_by(MODES) {
            check_graph(&cpu, &vulkan, first + index);
        }
    });
    child.strict().validated().with("GEIST_VK_DISABLE", disabled).run();
}

#[test]
fn graphs_match_the_cpu() {
    check_mode(0, "");
}

#[test]
fn graphs_match_the_cpu_without_fusion() {
    check_mode(1, "fusion");
}

#[test]
fn graphs_match_the_cpu_without_replay() {
    check_mode(2, "replay");
}

#[test]
fn graphs_match_the_cpu_without_either() {
    check_mode(3, "fusion,replay");
}

#[test]
fn graphs_match_the_cpu_on_plain_kernels() {
    check_mode(4, "tuned");
}

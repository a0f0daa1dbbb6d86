//! Seeded random graphs, in which everything that a host may read is judged against what the ops mean. The CPU backend
//! is judged too, which keeps those meanings honest; but only on ordinary values, because it overflows on others.
//!
//! `GEIST_VK_TEST_GRAPHS` sets how many graphs in all, and `GEIST_VK_TEST_SEED` the first seed. With a count of 1,
//! every mode runs that one seed.

mod array;
mod attention;
mod draws;
mod generator;
mod interval;
mod judge;
mod matmuls;
mod meaning;
mod patterns;
mod readable;

use std::cell::RefCell;

use draws::Draws;
use generator::generate;
use judge::{Judged, Tally, judge};
use readable::Sightings;

use crate::harness::Placement::{self, Reusing, Scheduled, Separate};
use crate::harness::ggml::Watcher;
use crate::harness::{Backend, Child, Graph, Session, Tensor, setting};

const MODES: usize = 5;
/// Building kernels takes nearly all the time, so each graph runs with many numbers. Two runs in a row have the same
/// sizes and parameters, so that the second is a replay; the first two have ordinary ones.
const RUNS: usize = 12;

fn draws(seed: usize, run: usize) -> Draws {
    let nth = (seed * RUNS + run) as u64;
    Draws::new((run >= 2).then_some(nth / 2), !nth)
}

/// A graph on a backend.
struct Trial<'a> {
    session: Session<'a>,
    seed: usize,
    placement: Placement,
    /// In the order in which they were built. The scheduler lets the backend change it.
    nodes: Vec<Tensor>,
}

impl<'a> Trial<'a> {
    fn new(backend: &'a Backend, placement: Placement, seed: usize) -> Self {
        let mut nodes = Vec::new();
        let session = Session::new(backend, placement, seed, |g| {
            generate(g, &draws(seed, 0));
            nodes = g.nodes();
        });
        Self { session, seed, placement, nodes }
    }

    /// Takes the data and the parameters of the same graph with other numbers.
    fn refill(&self, run: usize) {
        let twin = Graph::new(self.seed);
        generate(&twin, &draws(self.seed, run));
        for ((leaf, bytes), (_, new)) in self.session.graph.data.borrow_mut().iter_mut().zip(twin.data.take()) {
            leaf.write(0, &new);
            *bytes = new;
        }
        for (node, twin) in self.nodes.iter().zip(twin.nodes()) {
            node.set_param(0, twin.param(0));
        }
    }

    /// An eval callback stops at every matmul, as llama-imatrix does, or at a few nodes of any kind. It reads all
    /// that is there, which includes that node's sources.
    fn run_watched(&self, sightings: &mut Sightings) {
        let (dice, asked) = (Graph::new(self.seed), RefCell::new(Vec::new()));
        let stops_at_matmuls = dice.one_in(2);
        self.session.run_watched(Watcher {
            wants: &|node| {
                asked.borrow_mut().push(node);
                if stops_at_matmuls { node.op().starts_with("MUL_MAT") } else { dice.one_in(8) }
            },
            look: &mut |_| sightings.look(&asked.borrow(), &[]),
        });
    }

    fn check(&self, run: usize, judged: Judged, tally: &mut Tally) {
        self.refill(run);
        let (graph, mut sightings) = (&self.session.graph, Sightings::default());
        let is_watched = self.placement == Scheduled && run / 2 % 2 == 1;
        if is_watched {
            self.run_watched(&mut sightings);
        } else {
            self.session.run();
        }
        sightings.look(&graph.nodes(), &graph.data.borrow());
        if let Err(fault) = judge(&self.nodes, &graph.data.borrow(), &sightings, judged, tally) {
            let Self { seed, placement, .. } = self;
            panic!(
                "{fault}\nseed {seed}, run {run}, {judged:?}, {placement:?}, watched: {is_watched}\n{}",
                self.listing()
            );
        }
    }

    fn listing(&self) -> String {
        let name = |tensor: Tensor| match self.nodes.iter().position(|&node| node == tensor) {
            Some(nth) => format!("#{nth}"),
            None => format!("{:?}{:?}", tensor.ty(), tensor.ne()),
        };
        let line = |&node: &Tensor| {
            let sources = (0..4).map(|slot| node.source(slot)).filter(|&source| source != Tensor::NONE);
            let precision = (node.op().starts_with("MUL_MAT") && matmuls::asks_for_f32(node)).then(|| "in f32".into());
            let sources = sources.map(name).chain(precision).collect::<Vec<_>>().join(", ");
            format!(
                "{} = {}({sources}) {:?}{:?} at {}\n",
                name(node),
                node.op(),
                node.ty(),
                node.ne(),
                node.location().1
            )
        };
        self.nodes.iter().map(line).collect()
    }
}

fn check_graph(cpu: &Backend, vulkan: &Backend, seed: usize, tally: &mut Tally) {
    Trial::new(cpu, Reusing, seed).check(0, Judged::Cpu, &mut Tally::default());
    let trial = Trial::new(vulkan, [Scheduled, Reusing, Scheduled, Separate][seed % 4], seed);
    (0..RUNS).for_each(|run| trial.check(run, Judged::Device, tally));
    // The buffers are freed under queued work, and the next graph gets their memory.
    assert_eq!(trial.session.start(), 0);
}

fn check_mode(mode: usize, disabled: &str) {
    let child = Child::of(|| {
        let (first, count) = (setting("SEED", 0), setting("GRAPHS", 40));
        let (cpu, vulkan, mut tally) = (Backend::cpu(), Backend::vulkan(), Tally::default());
        for index in (mode % count..count).step_by(MODES) {
            check_graph(&cpu, &vulkan, first + index, &mut tally);
        }
        println!("{tally:?}");
        assert!(count == 1 || tally.sharp > tally.compared / 4 * 3, "too many intervals are wide");
    });
    // The CPU backend has a fusion of its own, which leaves a norm unstored.
    child.strict().validated().with("GEIST_VK_DISABLE", disabled).with("GGML_CPU_DISABLE_FUSION", 1).run();
}

#[test]
fn graphs_are_right() {
    check_mode(0, "");
}

#[test]
fn graphs_are_right_without_fusion() {
    check_mode(1, "fusion");
}

#[test]
fn graphs_are_right_without_replay() {
    check_mode(2, "replay");
}

#[test]
fn graphs_are_right_without_either() {
    check_mode(3, "fusion,replay");
}

#[test]
fn graphs_are_right_on_plain_kernels() {
    check_mode(4, "tuned");
}

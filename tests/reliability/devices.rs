//! Several devices, which are one device listed several times: copies, events and the all-reduce.

use crate::failures::{ALL_RIGHT, fail_each_call, is_poison};
use crate::harness::Placement::Separate;
use crate::harness::ggml::{self, Communicator, NULL, figure};
use crate::harness::{Backend, Child, Graph, Session, Tensor, Type, floats};

const SUMS_IN_A_ROW: usize = 40;

/// A graph that doubles its one leaf.
struct Doubler<'a> {
    session: Session<'a>,
    input: Tensor,
    output: Tensor,
}

impl<'a> Doubler<'a> {
    fn new(backend: &'a Backend, len: usize) -> Option<Self> {
        let graph = Graph::new(0);
        let input = graph.constant(Type::F32, &[len], 0.0);
        let output = graph.scale(input, 2.0);
        Some(Self { session: Session::try_new(backend, graph, Separate)?, input, output })
    }

    fn set(&self, values: &[f32]) {
        self.input.write(0, &Graph::encode(Type::F32, values));
    }

    fn result(&self) -> Vec<f32> {
        floats(Type::F32, &self.output.bytes())
    }
}

fn backends<const N: usize>() -> [Backend; N] {
    std::array::from_fn(|index| Backend::try_vulkan(index).unwrap())
}

fn doublers<const N: usize>(backends: &[Backend; N], len: usize) -> [Doubler<'_>; N] {
    backends.each_ref().map(|backend| Doubler::new(backend, len).unwrap())
}

#[test]
fn copies_keep_their_order_and_the_caller_does_not_wait() {
    let child = Child::of(|| {
        let backends = backends::<2>();
        // The last goes round the ring that the devices share, and ends inside a parcel.
        for len in [1, 4099, (5 << 20) + 3] {
            // Each is a graph of its own, as one that is started again before it has run holds the caller up.
            let places = [0, 1, 0].map(|device| &backends[device]);
            let stages = places.map(|backend| Doubler::new(backend, len).unwrap());
            // Builds the kernels.
            stages.iter().for_each(|stage| assert_eq!((stage.session.start(), stage.result()[0]), (0, 0.0)));
            let values = Graph::new(len).floats(len, 1.0);
            stages[0].set(&values);
            let waits = figure("the caller's waits");
            for [from, to] in [[0, 1], [1, 2]] {
                assert_eq!(stages[from].session.start(), 0);
                ggml::backend_tensor_copy_async(places[from].0, places[to].0, stages[from].output, stages[to].input);
                ggml::backend_tensor_memset(stages[from].output, 0, 0, 4 * len);
            }
            assert_eq!(stages[2].session.start(), 0);
            // What is in flight is bounded, so many parcels do hold the caller up.
            assert!(figure("the caller's waits") == waits || len > 1 << 20);
            assert!(stages[2].result().iter().zip(&values).all(|(found, value)| *found == 8.0 * value));
        }
    });
    let child = child.strict().devices(2).layer("");
    child.validated().run();
    child.unified().run();
}

#[test]
fn every_rank_gets_the_sum_in_the_order_of_the_ranks() {
    let child = Child::of(|| {
        let backends = backends::<3>();
        let handles = backends.each_ref().map(|backend| backend.0);
        assert!(Communicator::new(&[handles[0], handles[0]]).is_none());
        assert!(Communicator::new(&[handles[0], Backend::cpu().0]).is_none());
        for count in [2, 3] {
            let communicator = Communicator::new(&handles[..count]).unwrap();
            for (len, contributors) in [(7, 0b111), (1 << 20 | 5, 0b111), (300, 0b110), (300, 0b001), (300, 0)] {
                let (ranks, mut wanted) = (&doublers(&backends, len)[..count], vec![0.0; len]);
                for (nth, rank) in ranks.iter().enumerate() {
                    let (values, contributes) = (Graph::new(nth).floats(len, 1e3), contributors >> nth & 1 == 1);
                    rank.set(&if contributes { values.clone() } else { vec![f32::NAN; len] });
                    assert_eq!(rank.session.start(), 0);
                    rank.output.set_computed(contributes);
                    wanted.iter_mut().zip(values).filter(|_| contributes).for_each(|(sum, value)| *sum += 2.0 * value);
                }
                assert!(communicator.all_reduce(&Vec::from_iter(ranks.iter().map(|rank| rank.output))));
                assert!(ranks.iter().all(|rank| rank.result() == wanted), "{count} ranks of {len}, {contributors:b}");
            }
            // Far more sums in a row than there are places for them, with no wait between.
            let ranks = &doublers(&backends, 64)[..count];
            ranks.iter().for_each(|rank| rank.output.write(0, &Graph::encode(Type::F32, &[1.0; 64])));
            ranks.iter().for_each(|rank| rank.output.set_computed(true));
            let outputs = Vec::from_iter(ranks.iter().map(|rank| rank.output));
            let wanted = (0..SUMS_IN_A_ROW).fold(1.0, |value, _| {
                assert!(communicator.all_reduce(&outputs));
                (0..count).map(|_| value).sum::<f32>()
            });
            assert!(ranks.iter().all(|rank| rank.result() == [wanted; 64]));
            let other = Graph::new(0);
            assert!(!communicator.all_reduce(&vec![other.blank(Type::F16, &[8]); count]));
        }
    });
    child.strict().devices(3).validated().run();
}

/// Two tokens of a model that is split by layers and by tensors. None if anything was refused or poisoned.
fn run_split_tokens() -> Option<()> {
    let backends = [Backend::try_vulkan(0)?, Backend::try_vulkan(1)?];
    let stages = [Doubler::new(&backends[0], 4)?, Doubler::new(&backends[1], 4)?];
    let communicator = Communicator::new(&[backends[0].0, backends[1].0])?;
    let event = ggml::backend_event_new(backends[0].device());
    let outcome = [1.0, 10.0].into_iter().try_for_each(|token| {
        stages[0].set(&[token; 4]);
        (stages[0].session.start() == 0).then_some(())?;
        ggml::backend_event_record(event, backends[0].0);
        ggml::backend_event_wait(backends[1].0, event);
        ggml::backend_tensor_copy_async(backends[0].0, backends[1].0, stages[0].output, stages[1].input);
        (stages[1].session.start() == 0).then_some(())?;
        assert!(communicator.all_reduce(&[stages[0].output, stages[1].output]));
        let reads = [1, 0].map(|rank| stages[rank].output.bytes());
        assert!(
            reads.iter().all(|bytes| is_poison(bytes) || floats(Type::F32, bytes) == [6.0 * token; 4]),
            "{reads:?}"
        );
        (!reads.iter().any(|bytes| is_poison(bytes))).then_some(())
    });
    ggml::backend_event_free(event);
    outcome
}

#[test]
fn failing_each_call_in_turn_hangs_no_device_and_gives_no_stale_sum() {
    let child = Child::of(|| {
        let registry = ggml::backend_load(ggml::c_path(&ggml::LIBRARY).as_ptr());
        if registry != NULL && run_split_tokens().is_some() {
            println!("{ALL_RIGHT}");
        }
    });
    let child = child.devices(2);
    fail_each_call(&child);
    let submissions = child.layer("census=1").run().matches("call vkQueueSubmit:").count();
    for submission in 1..=submissions {
        child.layer(&format!("drop={submission}")).says(&["reported work as done that the GPU did not finish"]);
    }
}

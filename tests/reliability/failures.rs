//! Vulkan calls that fail: the host must hear of it or get NaN, never a crash, a hang or an old result.

use crate::harness::Placement::{Reusing, Scheduled, Separate};
use crate::harness::ggml::{self, NULL, figure};
use crate::harness::{Backend, Child, Graph, Session, Type, assert_all_close, floats, setting};
use crate::{model, threads};

/// What a child prints if no result was refused.
pub const ALL_RIGHT: &str = "all results are right";
const FAILED: i32 = -1;
/// Waits poll any number of times, so only the first calls of each function are failed.
const CALLS_OF_EACH: usize = 24;
/// What a device keeps for later use: staging memory, with its buffers and command pools.
const KEPT_BYTES: usize = 32 << 20;
const KEPT_OBJECTS: usize = 24;

pub fn is_poison(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0xFF)
}

/// Runs a few tokens as llama.cpp would. Gives how many came out right; the others must be refused or poisoned.
fn run_tokens() -> Option<usize> {
    const BYTES: usize = 512;
    let (cpu, backend) = (Backend::cpu(), Backend::try_vulkan(0)?);
    let reference = Session::new(&cpu, Separate, 0, model::small(1));
    let graph = Graph::new(0);
    model::small(1)(&graph);
    let session = Session::try_new(&backend, graph, Scheduled)?;
    let output = *session.graph.checked.borrow().last().unwrap();
    let (logits, event) = (backend.allocate_pinned(BYTES), ggml::backend_event_new(backend.device()));
    assert_ne!(logits, NULL);

    let mut right = 0;
    for token in 0..3 {
        let input = Graph::encode(Type::F32, &Graph::new(token).floats(BYTES / 4, 1.0));
        reference.leaf(0).write(0, &input);
        let wanted = reference.run().pop().unwrap();
        session.leaf(0).write(0, &input);
        if session.start() != 0 {
            continue;
        }
        ggml::backend_tensor_get_async(backend.0, output, ggml::backend_buffer_get_base(logits), 0, BYTES);
        if token == 1 {
            ggml::backend_event_record(event, backend.0);
            ggml::backend_event_synchronize(event);
        } else {
            session.wait();
        }
        let reads = [ggml::host_bytes(logits, BYTES), output.bytes()];
        for bytes in reads.iter().filter(|bytes| !is_poison(bytes)) {
            assert_all_close(&[floats(Type::F32, bytes)], std::slice::from_ref(&wanted), model::TOLERANCE, String::new);
        }
        if reads.iter().any(|bytes| is_poison(bytes)) {
            assert_eq!(session.start(), FAILED, "a failed read must fail the next graph");
        } else {
            right += 1;
        }
    }
    ggml::backend_event_free(event);
    ggml::backend_buffer_free(logits);
    Some(right)
}

#[test]
fn failing_each_call_in_turn_never_crashes_leaks_or_gives_stale_data() {
    let child = Child::of(|| {
        // The device may be missing, if listing it is what fails.
        let registry = ggml::backend_load(ggml::c_path(&ggml::LIBRARY).as_ptr());
        let right = if registry == NULL { None } else { run_tokens() };
        if right == Some(3) {
            println!("{ALL_RIGHT}");
        }
        assert_eq!(figure("own buffers"), 0);
        assert!(figure("bytes") <= KEPT_BYTES && figure("objects") <= KEPT_OBJECTS, "{}", figure("objects"));
    });
    fail_each_call(&child);
}

/// Runs `child` once for each way in which each of its Vulkan calls can fail. A refused result needs a message.
pub fn fail_each_call(child: &Child) {
    // The first run fills the kernel cache, so that the second makes the calls that the later ones will.
    let [_, census] = [(); 2].map(|()| child.layer("census=1").says(&[ALL_RIGHT]));
    let calls: Vec<_> = census.lines().filter_map(|line| line.split_once("layer: call ")).map(|pair| pair.1).collect();
    let early = |call: &&&str| call.split([':', ' ']).nth(1).unwrap().parse::<usize>().unwrap() <= CALLS_OF_EACH;
    let mut faults = Vec::new();
    for call in calls.iter().filter(early) {
        let (call, can_lose) = call.split_once(' ').map_or((*call, false), |pair| (pair.0, true));
        faults.push(format!("fail={call}"));
        faults.extend(can_lose.then(|| format!("lose={call}")));
    }
    assert!(faults.iter().any(|fault| fault.contains("vkQueueSubmit")));
    let stride = setting("FAULT_STRIDE", 1);
    threads::in_parallel(faults.len() / stride, |index| {
        let log = child.layer(&faults[index * stride]).run();
        let told = log.lines().any(|line| line.contains("geist-vk:") && !line.contains("Vulkan0 is"));
        assert!(log.contains(ALL_RIGHT) || told, "{} failed in silence:\n{log}", faults[index * stride]);
    });
    println!("{} faults were tried", faults.len() / stride);
}

#[test]
fn a_lost_device_poisons_reads_and_fails_graphs() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session =
            Session::new(&backend, Reusing, 0, |g| _ = g.check(g.scale(g.constant(Type::F32, &[4], 2.0), 3.0)));
        let output = session.graph.checked.borrow()[0];
        assert_eq!(session.run(), [[6.0; 4]]);
        let status = (0..10).map(|_| session.start()).find(|&status| status != 0);
        assert_eq!(status, Some(FAILED));
        println!("the graph failed");
        assert!(is_poison(&output.bytes()) && is_poison(&session.leaf(0).bytes()));
        assert_eq!((session.start(), backend.allocate(64)), (FAILED, NULL));
        assert!(ggml::backend_supports_op(backend.0, output));
    });
    for fault in ["fail=vkQueueSubmit:5", "lose=vkQueueSubmit:5"] {
        child.layer(fault).says(&["vkQueueSubmit failed", "read as NaN"]);
        child.layer(fault).strict().aborts("GEIST_VK_STRICT: vkQueueSubmit failed");
    }
}

#[test]
fn without_any_pipeline_graphs_fail_and_transfers_work() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Reusing, 0, model::small(1));
        assert_eq!(session.start(), FAILED);
        assert_eq!(session.leaf(0).bytes(), session.graph.data.borrow()[0].1);
    });
    child.layer("refuse=all").says(&["the driver refused kernel"]);
}

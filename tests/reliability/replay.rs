//! A graph that keeps its `uid` and changes in any other way runs as it now is.

use crate::harness::Placement::Scheduled;
use crate::harness::ggml::{self, Handle};
use crate::harness::{Backend, Child, Session, Tensor, Type, floats};

/// Where a `ggml_tensor` has its fields, in bytes.
const TYPE: usize = 0;
const BUFFER: usize = 8;
const SHAPE: usize = 16;
const STRIDES: usize = 48;
const OP: usize = 80;
const FLAGS: usize = 148;
const SOURCES: usize = 152;
const DATA: usize = 248;

#[allow(unsafe_code)]
mod raw {
    use super::*;

    fn field<T>(tensor: Tensor, offset: usize) -> *mut T {
        // SAFETY: a `Tensor` is the address of a `ggml_tensor`.
        unsafe { std::mem::transmute::<Tensor, *mut u8>(tensor) }.wrapping_add(offset).cast()
    }

    pub fn get<T>(tensor: Tensor, offset: usize) -> T {
        // SAFETY: the tests name a field of this type, in a living tensor.
        unsafe { field::<T>(tensor, offset).read() }
    }

    pub fn set<T>(tensor: Tensor, offset: usize, value: T) {
        // SAFETY: as above.
        unsafe { field::<T>(tensor, offset).write(value) }
    }

    pub fn clear(graph: Handle) {
        let address = ggml::symbol(&ggml::GGML, "ggml_graph_clear");
        // SAFETY: the signature is the one in ggml's header.
        unsafe { std::mem::transmute::<usize, extern "C" fn(Handle)>(address)(graph) }
    }
}

/// Runs SCALE by 2 of the first leaf twice, so that it is replayed, and then once more after `edit`.
/// The leaves are 1 to 4 and 5 to 8, each in two rows.
#[track_caller]
fn assert_after(edit: impl FnOnce(&Session, Tensor), wanted: [f32; 4]) {
    let backend = Backend::vulkan();
    let session = Session::new(&backend, Scheduled, 1, |g| {
        let [first, _] = [[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]].map(|row| g.values(Type::F32, &[2, 2], &row));
        g.check(g.scale(first, 2.0));
    });
    for _ in 0..2 {
        assert_eq!(session.run(), [[2.0, 4.0, 6.0, 8.0]]);
    }
    let node = session.graph.nodes()[0];
    let whole = ggml::nbytes(node);
    ggml::backend_tensor_memset(node, 0, 0, whole);
    edit(&session, node);
    for _ in 0..2 {
        assert_eq!(session.run(), [wanted]);
    }
}

#[test]
fn an_edited_graph_runs_as_it_now_is() {
    let child = Child::of(|| {
        assert_after(|_, node| node.set_param(0, 3.0), [3.0, 6.0, 9.0, 12.0]);
        assert_after(|s, node| raw::set(node, SOURCES, s.leaf(1)), [10.0, 12.0, 14.0, 16.0]);
        assert_after(|s, _| raw::set(s.leaf(0), DATA, raw::get::<usize>(s.leaf(1), DATA)), [10.0, 12.0, 14.0, 16.0]);
        assert_after(|s, _| raw::set(s.leaf(0), STRIDES + 8, 0usize), [2.0, 4.0, 2.0, 4.0]);
        assert_after(|_, node| raw::set(node, FLAGS, 0i32), [0.0; 4]);
        let copy = |s: &Session, node| raw::set(node, OP, raw::get::<i32>(ggml::cont(s.graph.context, node), OP));
        let unscaled = |s: &Session, node: Tensor| {
            copy(s, node);
            node.set_param(0, 0.0);
        };
        assert_after(unscaled, [1.0, 2.0, 3.0, 4.0]);
        // The bytes of 1 and 2 as f32 are 0, 1.875, 0 and 2 as f16.
        let halves = |s: &Session, node| {
            unscaled(s, node);
            s.run();
            raw::set(s.leaf(0), TYPE, Type::F16);
            raw::set(s.leaf(0), STRIDES, [2usize, 4, 8, 8]);
        };
        assert_after(halves, [0.0, 1.875, 0.0, 2.0]);
        let one_row = |s: &Session, node| {
            [node, s.leaf(0)].into_iter().for_each(|tensor| raw::set(tensor, SHAPE + 8, 1usize));
            assert_eq!(s.run(), [[2.0, 4.0]]);
            raw::set(node, SHAPE + 8, 2usize);
            assert_eq!(floats(Type::F32, &node.bytes()), [2.0, 4.0, 0.0, 0.0]);
            raw::set(s.leaf(0), SHAPE + 8, 2usize);
        };
        assert_after(one_row, [2.0, 4.0, 6.0, 8.0]);
    });
    child.strict().run();
}

#[test]
fn a_graph_that_is_cleared_and_rebuilt_runs_as_it_now_is() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session =
            Session::new(&backend, Scheduled, 1, |g| _ = g.check(g.scale(g.constant(Type::F32, &[4], 1.0), 2.0)));
        let graph = &session.graph;
        let compute = || assert_eq!(ggml::backend_graph_compute_async(backend.0, graph.raw), 0);
        assert_eq!(session.run(), [[2.0; 4]]);
        compute();
        raw::clear(graph.raw);
        let tripled = graph.scale(session.leaf(0), 3.0);
        let buffer = backend.allocate(256);
        ggml::backend_tensor_alloc(buffer, tripled, ggml::backend_buffer_get_base(buffer));
        compute();
        assert_eq!(floats(Type::F32, &tripled.bytes()), [3.0; 4]);
        ggml::backend_buffer_free(buffer);
    });
    child.strict().run();
}

#[test]
fn a_new_buffer_at_a_freed_ones_address_is_the_one_that_is_read() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session =
            Session::new(&backend, Scheduled, 1, |g| _ = g.check(g.scale(g.constant(Type::F32, &[4], 1.0), 2.0)));
        let (input, mut last, mut reuses) = (session.leaf(0), ggml::NULL, 0);
        for round in 1..=20u8 {
            let buffer = backend.allocate(256);
            reuses += usize::from(std::mem::replace(&mut last, buffer) == buffer);
            raw::set(input, BUFFER, buffer);
            input.write(0, &f32::from(round).to_le_bytes().repeat(4));
            assert_eq!(session.run(), [[2.0 * f32::from(round); 4]]);
            ggml::backend_buffer_free(buffer);
        }
        assert!(reuses > 0, "no address came twice, so nothing was shown");
    });
    child.strict().run();
}

/// The device starts on a long graph before its end has been checked.
#[test]
fn a_long_graph_that_is_edited_anywhere_runs_once_as_it_now_is() {
    const NODES: usize = 1000;
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        // Each run counts itself in a leaf, early enough to be in the head or not.
        for counted_at in [40, 500] {
            let session = Session::new(&backend, Scheduled, 1, |g| {
                let [count, one] = [0.0, 1.0].map(|value| g.constant(Type::F32, &[1], value));
                let step = |x, nth: usize| match nth {
                    _ if nth == counted_at => g.mul(x, g.div(one, g.add_inplace(count, one))),
                    _ if nth.is_multiple_of(2) => g.scale(x, 1.0),
                    _ => g.sum_rows(x),
                };
                g.check((0..NODES).fold(one, step));
            });
            let (nodes, mut factor, mut runs) = (session.graph.nodes(), 1.0, 0.0);
            let scales: Vec<_> = nodes.iter().filter(|node| node.op() == "SCALE").collect();
            for edited in [scales.len() - 1, 1, 100] {
                for _ in 0..3 {
                    runs += 1.0;
                    let found = session.run()[0][0];
                    assert!((found * runs / factor - 1.0).abs() < 1e-5, "run {runs} gave {found}");
                }
                scales[edited].set_param(0, 2.0);
                factor *= 2.0;
            }
        }
    });
    child.strict().run();
}

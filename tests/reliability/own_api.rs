//! The library's own C interface under the same faults and threads as the plug-in.

use std::ptr::{null, null_mut};

use crate::harness::ggml::{self, NULL, figure, own};
use crate::harness::{Child, Graph, Type, floats};
use crate::{failures, threads};

const F32: u32 = 1;
const READ: u32 = 1;
const SIDE: usize = 64;
const BYTES: usize = 4 * SIDE;

fn ok(status: u32) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(ggml::text(own::last_error())) }
}

/// Multiplies ones by each of `values` in turn, and checks each result that is not refused. It frees all that it made.
fn multiply(values: &[f32]) -> Result<(), String> {
    let [mut context, mut graph, mut buffer, mut weights, mut x, mut y] = [NULL; 6];
    let mut work = || {
        ok(own::context_init(0, 0, &mut context))?;
        ok(own::buffer_init(context, BYTES, 0, &mut buffer))?;
        ok(own::tensor_init(context, F32, 2, [SIDE; 2].as_ptr(), &mut weights))?;
        ok(own::tensor_init_in(buffer, 0, F32, 1, &SIDE, null(), &mut x))?;
        ok(own::tensor_set(weights, 0, SIDE * BYTES, Graph::encode(Type::F32, &[1.0; SIDE * SIDE]).as_ptr()))?;
        ok(own::graph_init(context, &mut graph))?;
        ok(own::mul_mat(graph, weights, x, &mut y))?;
        ok(own::graph_keep(graph, y))?;
        for &value in values {
            let (input, mut result, mut mapped) = (Graph::encode(Type::F32, &[value; SIDE]), [0; BYTES], null_mut());
            ok(own::tensor_set(x, 0, BYTES, input.as_ptr()))?;
            ok(own::graph_compute(graph))?;
            ok(own::buffer_map(buffer, 0, BYTES, READ, &mut mapped)).inspect_err(|_| assert!(mapped.is_null()))?;
            assert_eq!(ggml::bytes_at(mapped, BYTES), input);
            ok(own::buffer_unmap(buffer))?;
            ok(own::tensor_get(y, 0, BYTES, result.as_mut_ptr()))?;
            assert_eq!(floats(Type::F32, &result), [value * SIDE as f32; SIDE]);
        }
        Ok(())
    };
    let outcome = work();
    own::graph_free(graph);
    [weights, x].into_iter().for_each(own::tensor_free);
    own::buffer_free(buffer);
    own::context_free(context);
    outcome
}

#[test]
fn failing_each_call_in_turn_gives_a_status_and_a_message() {
    let child = Child::of(|| {
        match multiply(&[1.0, 2.0]) {
            Ok(()) => println!("{}", failures::ALL_RIGHT),
            Err(message) => println!("geist-vk: {}", Some(message).filter(|text| !text.is_empty()).unwrap()),
        }
        assert_eq!(figure("own buffers"), 0);
    });
    failures::fail_each_call(&child);
}

#[test]
fn contexts_that_race_to_first_use_each_get_their_own_results() {
    let child = Child::of(|| {
        threads::together(8, |thread| {
            (0..10).for_each(|round| multiply(&[thread as f32, (9 + round) as f32]).unwrap())
        });
    });
    child.strict().validated().run();
}

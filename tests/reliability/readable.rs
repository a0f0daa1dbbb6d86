//! Results that no flag protects, but that a host can read because nothing overwrites them.

use crate::harness::Placement::{Reusing, Scheduled, Separate};
use crate::harness::ggml::Watcher;
use crate::harness::{Backend, Child, Session, Tensor, Type, assert_all_close};

const WIDTH: usize = 64;
const EPSILON: f32 = 1e-5;

fn read(tensor: Tensor) -> Vec<f32> {
    tensor.ty().decode(&tensor.bytes())
}

/// The rows of `x`, each divided by its root mean square and multiplied by `gain`.
fn normalised(x: Tensor, gain: Tensor) -> Vec<f32> {
    let (x, gain) = (read(x), read(gain));
    let row = |row: &[f32]| {
        let size = (row.iter().map(|value| value * value).sum::<f32>() / WIDTH as f32 + EPSILON).sqrt();
        row.iter().zip(&gain).map(|(value, gain)| value / size * gain).collect::<Vec<_>>()
    };
    x.chunks(WIDTH).flat_map(row).collect()
}

/// As llama-imatrix does.
#[test]
fn an_eval_callback_reads_the_normalised_input_of_a_matmul() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        for (ty, tokens) in [(Type::F16, 16), (Type::F16, 1), (Type::Q8_0, 1), (Type::Q8_0, 4)] {
            let session = Session::new(&backend, Scheduled, 0, |g| {
                let normed = g.mul(g.rms_norm(g.input(&[WIDTH, tokens]), EPSILON), g.input(&[WIDTH]));
                g.mul_mat(g.weights(ty, &[WIDTH, WIDTH]), normed);
            });
            let mut seen = Vec::new();
            session.run_watched(Watcher {
                wants: &|node| node.op() == "MUL_MAT",
                look: &mut |matmul| seen.push(read(matmul.source(1))),
            });
            let wanted = normalised(session.leaf(0), session.leaf(1));
            assert_all_close(&seen, &[wanted], 1e-6, || format!("{ty:?} weights, {tokens} tokens"));
        }
    });
    child.strict().run();
}

#[test]
fn a_result_with_its_own_memory_is_stored_though_its_reader_could_fuse() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Separate, 0, |g| {
            g.check(g.sigmoid(g.scale(g.constant(Type::F32, &[WIDTH], 1.0), 2.0)));
        });
        assert_all_close(&session.run(), &[vec![0.880_797; WIDTH]], 1e-6, String::new);
        assert_eq!(read(session.graph.nodes()[0]), [2.0; WIDTH]);
    });
    child.strict().run();
}

/// llama.cpp b7423 reads a model's embeddings without flagging them. In Granite, a matmul and a SCALE follow them.
#[test]
fn embeddings_are_stored_though_scaled_logits_follow() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        for (placement, tokens) in [(Scheduled, 1), (Scheduled, 5), (Reusing, 16)] {
            let session = Session::new(&backend, placement, 0, |g| {
                let embeddings = g.mul(g.rms_norm(g.input(&[WIDTH, tokens]), EPSILON), g.input(&[WIDTH]));
                g.scale(g.mul_mat(g.weights(Type::F16, &[WIDTH, 4 * WIDTH]), embeddings), 0.125);
            });
            session.run();
            let wanted = normalised(session.leaf(0), session.leaf(1));
            assert_all_close(&[read(session.graph.nodes()[1])], &[wanted], 1e-6, || format!("{tokens} tokens"));
        }
    });
    child.strict().run();
}

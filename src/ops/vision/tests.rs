//! What the lowerings accept and refuse. `tests/graphs` checks their numbers.

use crate::caps::Caps;
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::kernel::Dispatch;
use crate::op::Op;
use crate::ops::{Lowering, lower};
use crate::quant::Type;
use crate::tensor::{BufferId, DIMS, Region, Tensor};

type Shape = [u64; DIMS];

fn node(op: Op, params: &[i32], sources: &[Shape], dst: Shape) -> Node {
    let tensor = |&ne: &Shape| Tensor::packed(Type::F32, ne, Region::Nowhere);
    let mut node = Node::new(op, &sources.iter().map(tensor).collect::<Vec<_>>(), tensor(&dst));
    for (word, value) in node.params.iter_mut().zip(params) {
        *word = value.cast_unsigned();
    }
    node
}

fn plan(node: &Node, caps: &Caps) -> Result<Vec<Dispatch>> {
    let mut out = Lowering::new(caps);
    lower(node, &mut out).map(|()| out.dispatches)
}

fn refusal(node: &Node) -> String {
    plan(node, &Caps::large()).expect_err("the node is refused").to_string()
}

fn conv(image: Shape, channels: u64) -> Node {
    let [width, height, inputs, batches] = image;
    node(Op::Conv2d, &[1; 6], &[[3, 3, inputs, channels], image], [width, height, channels, batches])
}

fn one_of_each() -> Vec<Node> {
    let (image, kernel, patches) = ([8, 6, 4, 2], [3, 3, 4, 5], [36, 8, 6, 2]);
    vec![
        node(Op::Im2col, &[1; 7], &[kernel, image], patches),
        node(Op::Im2col, &[2, 0, 1, 0, 1, 0, 0], &[[3, 4, 5, 1], [8, 4, 2, 1]], [12, 4, 2, 1]),
        node(Op::Im2col3d, &[1, 1, 1, 1, 1, 1, 1, 1, 1, 2], &[[3, 3, 3, 2], [8, 6, 4, 4]], [54, 8, 6, 8]),
        node(Op::Im2colBack, &[1; 7], &[patches, kernel], image),
        node(Op::Col2im1d, &[2, 3, 1], &[[12, 7, 1, 1]], [14, 3, 1, 1]),
        conv(image, 5),
        node(Op::Conv3d, &[1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 1, 5], &[[3, 3, 3, 10], image], [8, 6, 4, 5]),
        node(Op::ConvTranspose1d, &[2, 0, 1], &[[3, 5, 4, 1], [8, 4, 1, 1]], [17, 5, 1, 1]),
        node(Op::ConvTranspose2d, &[2], &[[3, 3, 5, 4], image], [17, 13, 5, 2]),
        node(Op::Conv2dDw, &[1; 6], &[[3, 3, 1, 4], image], image),
        node(Op::Pool1d, &[1, 2, 2, 0], &[image], [4, 6, 4, 2]),
        node(Op::Pool2d, &[0, 2, 2, 2, 2, 0, 0], &[image], [4, 3, 4, 2]),
        node(Op::Pool2dBack, &[0, 2, 2, 2, 2, 0, 0], &[[4, 3, 4, 2], image], image),
        node(Op::Upscale, &[1], &[image], [16, 12, 4, 2]),
        node(Op::Pad, &[1, 2, -1, 0], &[image], [11, 5, 4, 2]),
        node(Op::PadReflect1d, &[7, 2], &[image], [17, 6, 4, 2]),
        node(Op::Roll, &[1, -2], &[image], image),
        node(Op::WinPart, &[2, 1, 4], &[[8, 6, 4, 1]], [8, 4, 4, 2]),
        node(Op::WinUnpart, &[4], &[[8, 4, 4, 2]], [8, 6, 4, 1]),
        node(Op::TimestepEmbedding, &[7, 10_000], &[[3, 1, 1, 1]], [7, 3, 1, 1]),
        node(Op::GetRelPos, &[], &[[8, 5, 1, 1]], [8, 3, 3, 1]),
        node(Op::AddRelPos, &[], &[[9, 6, 2, 1], [3, 2, 3, 2], [3, 2, 3, 2]], [9, 6, 2, 1]),
    ]
}

#[test]
fn every_op_lowers_on_the_floor_and_on_a_large_device() {
    let nodes = one_of_each();
    assert!(super::OPS.iter().all(|entry| nodes.iter().any(|node| node.op == entry.op)));
    for node in &nodes {
        assert!(plan(node, &Caps::floor()).unwrap().iter().all(|dispatch| dispatch.kernel.family.is_none()));
        assert!(plan(node, &Caps::large()).unwrap().iter().all(|dispatch| !dispatch.kernel.is_indirect), "{node}");
    }
}

#[test]
fn a_result_of_another_shape_is_invalid() {
    for good in one_of_each().iter().filter(|node| node.op != Op::Upscale) {
        for dim in 0..DIMS {
            let mut bad = good.clone();
            bad.dst.ne[dim] += 4;
            assert!(matches!(plan(&bad, &Caps::large()), Err(Error::Invalid(_))), "{bad}");
        }
    }
}

#[test]
fn a_result_that_is_not_float_is_declined() {
    for mut node in one_of_each() {
        node.dst.ty = Type::I32;
        assert!(matches!(plan(&node, &Caps::large()), Err(Error::Unsupported(_))), "{node}");
    }
}

#[test]
fn extreme_parameters_and_sizes_give_an_answer() {
    let answers = |node: &Node| match plan(node, &Caps::large()) {
        Ok(dispatches) => !dispatches.is_empty(),
        Err(error) => error.to_string().starts_with(node.op.name()),
    };
    for good in one_of_each() {
        for (word, value) in (0..12).flat_map(|word| [i32::MIN, -1, 0, i32::MAX].map(|value| (word, value))) {
            let mut odd = good.clone();
            odd.params[word] = value.cast_unsigned();
            assert!(answers(&odd), "{odd} with word {word} = {value}");
        }
        for source in 0..good.sources.len() {
            for (dim, len) in (0..DIMS).flat_map(|dim| [0, 1 << 31, 1 << 36].map(|len| (dim, len))) {
                let mut odd = good.clone();
                odd.sources[source].as_mut().unwrap().tensor.ne[dim] = len;
                assert!(answers(&odd), "{odd}");
            }
        }
    }
}

#[test]
fn refusals_name_their_cause() {
    let image = [8, 6, 4, 2];
    let cases = [
        (node(Op::Conv2d, &[0, 1, 1, 1, 1, 1], &[[3, 3, 4, 5], image], image), "a stride is 0"),
        (node(Op::Conv2d, &[1; 6], &[[3, 3, 3, 4], image], image), "does not have the channels"),
        (node(Op::Conv2d, &[1; 6], &[[30, 3, 4, 4], image], image), "a window of 30 does not fit"),
        (node(Op::ConvTranspose1d, &[1, 1, 1], &[[1, 4, 4, 1], [8, 4, 1, 1]], [8, 4, 1, 1]), "padding of 0"),
        (node(Op::Pool2d, &[2, 1, 1, 1, 1], &[image], image), "pooling of kind 2"),
        (node(Op::Upscale, &[0x202], &[image], image), "scaling mode 0x202"),
        (node(Op::PadReflect1d, &[8, 0], &[image], [16, 6, 4, 2]), "too short to reflect"),
        (conv([1 << 16, 1 << 15, 1, 1], 1), "the number of patches is 2147483648"),
        (conv([1 << 12, 1 << 12, 257, 1], 1), "does not fit in 32 bits"),
    ];
    for (node, cause) in cases {
        assert!(refusal(&node).contains(cause), "{}", refusal(&node));
    }
}

#[test]
fn patches_may_pass_four_gibibytes() {
    let large = node(Op::Im2col, &[1; 7], &[[3, 3, 256, 1], [1024, 1024, 256, 3]], [2304, 1024, 1024, 3]);
    assert!(large.dst.elements() > 1 << 32);
    assert_eq!(plan(&large, &Caps::large()).unwrap().len(), 1);
}

#[test]
fn a_deep_convolution_of_few_pixels_is_split() {
    let shaders = |ty: Type, mut node: Node| -> Vec<_> {
        let weights = &mut node.sources[0].as_mut().unwrap().tensor;
        *weights = Tensor::packed(ty, weights.ne, Region::Nowhere);
        plan(&node, &Caps::large()).unwrap().iter().map(|dispatch| dispatch.kernel.shader).collect()
    };
    assert_eq!(shaders(Type::F16, conv([8, 8, 1280, 1], 1280)), ["vision/conv_coopmat", "vision/conv_sum"]);
    assert_eq!(shaders(Type::F16, conv([512, 512, 128, 1], 128)), ["vision/conv_coopmat"]);
    assert_eq!(shaders(Type::F16, conv([512, 512, 3, 1], 128)), ["vision/conv"]);
    // Weights of f32 may not be rounded.
    assert_eq!(shaders(Type::F32, conv([8, 8, 1280, 1], 1280)), ["vision/conv", "vision/conv_sum"]);
}

#[test]
fn pooling_takes_the_shape_that_half_a_pixel_of_padding_gives() {
    let pooled = |width| node(Op::Pool2d, &[0, 2, 1, 1, 1], &[[8, 1, 1, 1]], [width, 1, 1, 1]);
    assert_eq!([6, 7, 8, 9].map(|width| plan(&pooled(width), &Caps::floor()).is_ok()), [false, true, true, false]);
}

#[test]
fn a_result_that_overlaps_a_source_goes_through_working_memory() {
    for mut node in one_of_each() {
        let buffer = Region::Buffer(BufferId(1));
        node.sources.last_mut().unwrap().as_mut().unwrap().tensor.region = buffer;
        node.dst.region = buffer;
        let dispatches = plan(&node, &Caps::large()).unwrap();
        assert!(dispatches[0].writes.iter().all(|span| matches!(span.region, Region::Scratch(_))), "{node}");
    }
}

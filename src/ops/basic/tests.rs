//! What the element-wise, row, sampling and training ops accept and refuse.

use crate::caps::Caps;
use crate::error::Result;
use crate::graph::Node;
use crate::kernel::Dispatch;
use crate::op::Op::{self, *};
use crate::ops::{self, Lowering};
use crate::quant::Type;
use crate::tensor::{BufferId, Region, Tensor};

fn tensor(ty: Type, shape: &[u64]) -> Tensor {
    Tensor::packed(ty, std::array::from_fn(|dim| shape.get(dim).copied().unwrap_or(1)), Region::Nowhere)
}

fn f(shape: &[u64]) -> Tensor {
    tensor(Type::F32, shape)
}

fn i(shape: &[u64]) -> Tensor {
    tensor(Type::I32, shape)
}

fn with(mut node: Node, word: u32) -> Node {
    node.params[0] = word;
    node
}

fn lower(node: &Node, caps: &Caps) -> Result<Vec<Dispatch>> {
    let mut out = Lowering::new(caps);
    ops::lower(node, &mut out).map(|()| out.dispatches)
}

/// A well-formed node for each lowering, with rows of `n` columns.
fn examples(n: u64) -> Vec<Node> {
    let (x, one) = (f(&[n, 3, 2, 2]), f(&[1]));
    let alike = |op: Op, count: usize| Node::new(op, &vec![x; count], x);
    let mut nodes = vec![
        Node::new(Add1, &[x, one], x),
        Node::new(AddId, &[x, f(&[n, 5]), i(&[3, 2])], x),
        Node::new(Geglu, &[f(&[2 * n, 3, 2, 2])], x),
        Node::new(SoftMax, &[x, tensor(Type::F16, &[n, 4]), f(&[2])], x),
        with(alike(GroupNorm, 1), 2),
        Node::new(SumRows, &[x], f(&[1, 3, 2, 2])),
        Node::new(Sum, &[x], one),
        Node::new(CountEqual, &[i(&[n, 3]); 2], tensor(Type::I64, &[1])),
        Node::new(Arange, &[], f(&[n])),
        Node::new(Diag, &[f(&[n, 1, 1])], f(&[n, n, 1])),
        Node::new(OutProd, &[f(&[n, 3]), f(&[5, 3, 2])], f(&[n, 5, 2])),
        Node::new(SolveTri, &[f(&[3, 3, 2, 2]), x], x),
        Node::new(Argsort, &[x], i(&x.ne)),
        Node::new(Argmax, &[f(&[n, 3])], i(&[3])),
        Node::new(TopK, &[x], i(&[4, 3, 2, 2])),
        Node::new(TopKMask, &[f(&[n]), i(&[4, 3]), f(&[9, 3]), i(&[2, 9]), i(&[1, 3])], f(&[n, 3])),
        Node::new(CrossEntropyLoss, &[x, x], one),
        Node::new(CrossEntropyLossBack, &[one, x, x], x),
        Node::new(RepeatBack, &[x], f(&[4, 3])),
        Node::new(GetRowsBack, &[f(&[n, 3]), i(&[3])], f(&[n, 9])),
        Node::new(OptStepAdamw, &[x, x, x, x, f(&[7])], x),
        Node::new(OptStepSgd, &[x, x, f(&[2])], x),
    ];
    nodes.extend([Silu, RmsNorm, Norm, Cumsum, Fill, Tri, DiagMaskInf].map(|op| alike(op, 1)));
    nodes.extend([Mul, Swiglu, SiluBack, RmsNormBack].map(|op| alike(op, 2)));
    nodes
}

#[test]
fn support_depends_on_neither_the_device_nor_offsets() {
    for mut node in [8, 1000, 300_000].into_iter().flat_map(examples) {
        for offset in [0, 4] {
            for tensor in node.tensors_mut() {
                (tensor.region, tensor.offset) = (Region::Buffer(BufferId(1)), offset);
            }
            for caps in [Caps::floor(), Caps::large()] {
                assert!(!lower(&node, &caps).unwrap().is_empty(), "{node}");
            }
        }
    }
}

#[test]
fn an_operand_of_another_shape_is_refused() {
    for node in examples(8) {
        let mut wrong = node.clone();
        wrong.dst.ne[3] += 6;
        assert!(lower(&wrong, &Caps::large()).is_err(), "{wrong}");
        for index in 0..node.sources.len() {
            let mut wrong = node.clone();
            wrong.sources[index].as_mut().unwrap().tensor.ne[3] += 6;
            // These sum over a source of any size.
            assert_eq!(lower(&wrong, &Caps::large()).is_ok(), matches!(node.op, Sum | RepeatBack), "{wrong}");
        }
    }
}

#[test]
fn an_operand_of_another_type_is_refused() {
    for node in examples(8) {
        let mut wrong = node.clone();
        wrong.dst.ty = Type::I8;
        assert!(lower(&wrong, &Caps::large()).is_err(), "{wrong}");
        for index in (0..node.sources.len()).filter(|_| node.op != Fill) {
            let mut wrong = node.clone();
            wrong.sources[index].as_mut().unwrap().tensor.ty = Type::I8;
            assert!(lower(&wrong, &Caps::large()).is_err(), "{wrong}");
        }
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let (x, long) = (f(&[8, 4]), f(&[u32::MAX.into()]));
    for (node, cause) in [
        (Node::new(SoftMax, &[x, f(&[8, 3])], x), "does not cover"),
        (Node::new(SoftMax, &[x, f(&[8, 4, 0])], x), "does not cover"),
        (Node::new(GroupNorm, &[x], x), "at least one group"),
        (with(Node::new(RmsNorm, &[x], x), (-1f32).to_bits()), "epsilon is -1"),
        (with(Node::new(Tri, &[x], x), 4), "kind 4"),
        (with(Node::new(DiagMaskInf, &[x], x), u32::MAX), "cannot be negative"),
        (with(Node::new(Argsort, &[x], i(&[8, 4])), 2), "the order is 2"),
        (Node::new(TopK, &[x], i(&[9, 4])), "does not have 9 values"),
        (Node::new(Argmax, &[long], i(&[1])), "cannot index"),
        (Node::new(SoftMax, &[long], long), "the row length"),
        (Node::new(GetRowsBack, &[x, i(&[5])], x), "the gradient"),
        (Node::new(OptStepSgd, &[x, x, f(&[1])], x), "the settings"),
    ] {
        let error = lower(&node, &Caps::large()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_empty_source_of_any_shape_causes_no_panic() {
    for node in examples(8) {
        for (index, dim) in (0..node.sources.len()).flat_map(|index| (0..4).map(move |dim| (index, dim))) {
            let mut emptied = node.clone();
            emptied.sources[index].as_mut().unwrap().tensor.ne[dim] = 0;
            if let Ok(dispatches) = lower(&emptied, &Caps::large()) {
                assert!(!dispatches.is_empty(), "{emptied} leaves its result unwritten");
            }
        }
    }
}

#[test]
fn a_result_goes_through_working_memory_only_where_it_would_spoil_a_source() {
    let x = Tensor { region: Region::Buffer(BufferId(1)), ..f(&[8, 8]) };
    let dispatches = |op, sources: &[Tensor]| lower(&Node::new(op, sources, x), &Caps::large()).unwrap().len();
    assert_eq!(dispatches(Add, &[x, x]), 1);
    assert_eq!(dispatches(Add, &[x, x.sliced(1, 0..1)]), 2);
    assert_eq!(dispatches(Relu, &[x.permuted([1, 0, 2, 3])]), 2);
    assert_eq!(dispatches(OutProd, &[x, x]), 2);
}

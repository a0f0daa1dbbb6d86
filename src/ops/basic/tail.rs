//! Element-wise nodes that a kernel does to its result before storing it: the host's side of `base/tail.glsl`.

use super::layout::{in_quads, merged};
use super::unary;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::op::Op;
use crate::tensor::Tensor;

pub const MAX_LINKS: usize = 4;

/// What the shader calls each link's op, fetching function and operand.
const NAMES: [[&str; 3]; MAX_LINKS] = [
    ["LINK0", "FETCH0", "operand0"],
    ["LINK1", "FETCH1", "operand1"],
    ["LINK2", "FETCH2", "operand2"],
    ["LINK3", "FETCH3", "operand3"],
];

#[derive(Clone, Copy, Debug)]
pub struct Link {
    op: Op,
    /// The second operand of a binary op, which repeats to the shape of the result.
    operand: Option<Tensor>,
    settings: [u64; 4],
}

impl Link {
    /// What `node` does to its source number `slot`, if that is element-wise and keeps the shape.
    pub fn of(node: &Node, slot: usize) -> Option<Self> {
        let operand = match (node.op, slot) {
            (Op::Add | Op::Mul, 0 | 1) | (Op::Sub | Op::Div, 0) => Some(*node.optional_src(1 - slot)?),
            (op, 0) if unary::is_unary(op) => None,
            _ => return None,
        };
        let shape = node.dst.ne;
        let fits = node.inputs().chain([&node.dst]).all(|tensor| tensor.ty.is_float() && tensor.repeats_to(shape))
            && [0, slot].iter().all(|&slot| node.optional_src(slot).is_some_and(|source| source.ne == shape));
        fits.then(|| Self { op: node.op, operand, settings: unary::settings(node) })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tail {
    /// Up to [`MAX_LINKS`].
    pub links: Vec<Link>,
    /// How many neighbouring columns each value of an operand's row serves, where rows do not simply repeat.
    stretch: Option<u64>,
}

impl Tail {
    pub fn operands(&self) -> impl Iterator<Item = &Tensor> {
        self.links.iter().filter_map(|link| link.operand.as_ref())
    }

    fn with_views(&self, mut view: impl FnMut(usize, &Tensor) -> Tensor) -> Self {
        let relink =
            |(index, link): (usize, &Link)| Link { operand: link.operand.map(|old| view(index, &old)), ..*link };
        Self { links: self.links.iter().enumerate().map(relink).collect(), ..*self }
    }

    /// The same tail over other views of its operands, whose values each serve `stretch` columns.
    #[must_use]
    pub fn stretched(&self, stretch: u64, view: impl Fn(&Tensor) -> Tensor) -> Self {
        Self { stretch: Some(stretch), ..self.with_views(|_, operand| view(operand)) }
    }

    /// As [`merged`], for a kernel's own tensors together with the operands.
    pub fn merged(&self, own: [&Tensor; 3]) -> ([Tensor; 3], Self) {
        let operand = |index: usize| self.links.get(index)?.operand.as_ref();
        let all: [_; 3 + MAX_LINKS] = std::array::from_fn(|index| {
            index.checked_sub(own.len()).map_or_else(|| own[index], |link| operand(link).unwrap_or(own[0]))
        });
        let [first, second, third, operands @ ..] = merged(all);
        ([first, second, third], self.with_views(|index, _| operands[index]))
    }

    /// Defines `QUADS` too, given the length of the result's rows and whether the kernel's own tensors allow it.
    pub fn bind(&self, launch: Launch, columns: u64, quads: bool) -> Launch {
        let fetch = |operand: &Tensor| match operand.ne[0] {
            1 => "one_value",
            _ if self.stretch.is_some() => "stretched_row",
            len if len == columns => "whole_row",
            _ => "short_row",
        };
        let quads = quads
            && self.operands().all(|operand| match self.stretch {
                Some(stretch) => stretch.is_multiple_of(super::layout::QUAD),
                None => operand.ne[0] != columns || in_quads([operand]),
            });
        let launch = launch.define("QUADS", quads).define("LINKS", self.links.len() as u64);
        let launch = launch.optional("STRETCHED", self.stretch, |launch, stretch| launch.uint("stretch", stretch));
        self.links.iter().zip(NAMES).fold(launch, |launch, (link, [op, function, name])| {
            let launch = launch.define(op, link.op);
            match &link.operand {
                Some(operand) => launch.define(function, fetch(operand)).read(name, operand),
                None => launch.define(function, "constants").uvec4(name, link.settings),
            }
        })
    }
}

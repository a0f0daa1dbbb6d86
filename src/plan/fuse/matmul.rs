//! Matmuls, with the biases, gate, sums, gain, activation and copy after them.

use smallvec::{SmallVec, smallvec};

use super::Step;
use super::destination::destination;
use super::flow::{Flow, REACH};
use crate::caps::Caps;
use crate::op::Op;
use crate::ops::basic::binary::add_id_operands;
use crate::ops::basic::unary::glu_operands;
use crate::ops::matmul::{Gate, Matmul, hadamard};
use crate::ops::moe::Combine;
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

/// A GLU's parameter words.
const ALPHA: usize = 2;
const LIMIT: usize = 3;

/// Those that models put between two matmuls.
const ACTIVATIONS: [Op; 5] = [Op::Gelu, Op::GeluErf, Op::GeluQuick, Op::Silu, Op::Relu];

#[derive(Clone)]
struct Group {
    /// The last one is the last in the graph.
    members: SmallVec<[usize; 8]>,
    /// Boxed, because groups are moved often.
    matmul: Box<Matmul>,
}

impl Group {
    fn start(flow: &Flow, index: usize) -> Option<Self> {
        let node = &flow.nodes[index];
        let is_matmul = matches!(node.op, Op::MulMat | Op::MulMatId) && !hadamard::is_transform(node);
        let matmul = (is_matmul && flow.is_free(index)).then(|| Matmul::of(node).ok())??;
        Some(Self { members: smallvec![index], matmul: Box::new(matmul) })
    }

    /// The matmul whose result is that of node `index`: the node itself, or the one that it adds biases to.
    fn making(flow: &Flow, index: usize) -> Option<Self> {
        match flow.nodes[index].op {
            Op::AddId => Self::start(flow, flow.previous(index, 0)?)?.biased(flow),
            _ => Self::start(flow, index),
        }
    }

    fn last(&self) -> usize {
        self.members[self.members.len() - 1]
    }

    /// Ends at node `index` instead, if that is safe. Kernels see to a result that overlaps their input.
    fn ending_at(mut self, flow: &Flow, index: usize) -> Option<Self> {
        self.reach(flow, index, flow.nodes[index].dst)?;
        Some(self)
    }

    /// As [`Self::ending_at`], where `dst` is a view of all of that node's result. Changes nothing if that is not safe.
    fn reach(&mut self, flow: &Flow, index: usize, dst: Tensor) -> Option<&mut Matmul> {
        let matmul = &mut self.matmul;
        self.members.push(index);
        let safe = dst.ty.is_float()
            && dst.ne == matmul.dst.ne
            && !matmul.tables().any(|table| dst.overlaps(&table))
            && matmul.addends.iter().all(|addend| may_add_onto(addend, &dst))
            && flow.can_wait(&self.members, index);
        if !safe {
            self.members.pop();
            return None;
        }
        matmul.dst = dst;
        Some(matmul)
    }

    /// Joins the ADD_ID that gives each of the matmul's experts its bias.
    fn biased(&self, flow: &Flow) -> Option<Self> {
        let (sum, _) = flow.next(self.last()).filter(|&(sum, slot)| flow.nodes[sum].op == Op::AddId && slot == 0)?;
        let ([_, &biases, ids], [_, rows, experts, _]) =
            (add_id_operands(&flow.nodes[sum]).ok()?, self.matmul.weights.ne);
        let fits = ids.is_same_view(&self.matmul.ids?)
            && (biases.ty, biases.ne) == (Type::F32, [rows, experts, 1, 1])
            && biases.is_packed()
            && u32::try_from(biases.nb[1]).is_ok();
        let mut larger = fits.then(|| self.clone())?;
        larger.matmul.biases = Some(biases);
        larger.ending_at(flow, sum)
    }

    /// Ends at the GLU at `unit`, whose gate is the matmul with `weights` and `biases`.
    fn with_gate(mut self, flow: &Flow, unit: usize, weights: Tensor, biases: Option<Tensor>) -> Option<Self> {
        let node = &flow.nodes[unit];
        let (alpha, limit) = (node.float(ALPHA), node.float(LIMIT));
        self.matmul.gate = Some(Gate { weights, biases, op: node.op, alpha, limit });
        self.ending_at(flow, unit)
    }

    /// Joins the like matmul that this one is gated with.
    fn gated(&self, flow: &Flow) -> Option<Self> {
        let (unit, _) = flow.next(self.last()).filter(|&(unit, _)| flow.nodes[unit].op.is_glu())?;
        let source = |slot| Self::making(flow, flow.previous(unit, slot)?);
        let (gate, mut up) = (source(0)?, source(1)?);
        let likeness = |group: &Self| {
            let Matmul { weights, input, ids, biases, coarsest, .. } = *group.matmul;
            (weights.ty, weights.ne, weights.nb, input, ids, biases.is_some(), coarsest)
        };
        if likeness(&gate) != likeness(&up) {
            return None;
        }
        up.members.extend(gate.members);
        up.with_gate(flow, unit, gate.matmul.weights, gate.matmul.biases)
    }

    /// Joins the GLU of the two halves of the result, where one matrix holds the gate's rows too.
    fn halved(&self, flow: &Flow) -> Option<Self> {
        let uses = flow.uses_of_temporary(self.last()).filter(|_| self.matmul.biases.is_none())?;
        let (unit, Matmul { weights, dst, .. }) = (uses.first()?.0, &*self.matmul);
        let (node, half) = (&flow.nodes[unit], dst.ne[0] / 2);
        let is_sole_input = node.inputs().count() == uses.len() && uses.iter().all(|read| read.0 == unit);
        if !(node.op.is_glu() && flow.is_free(unit) && is_sole_input) {
            return None;
        }
        let [gate, up] = glu_operands(node).ok()?.map(|operand| {
            let rows =
                [0..half, half..2 * half].into_iter().find(|rows| operand.is_same_view(&dst.sliced(0, rows.clone())));
            rows.map(|rows| weights.sliced(1, rows))
        });
        let mut larger = self.clone();
        (larger.matmul.weights, larger.matmul.dst.ne[0]) = (up?, half);
        larger.with_gate(flow, unit, gate?, None)
    }

    /// Takes the sums, the gain, the activation and the copy that follow, and the nodes.
    fn commit(mut self, flow: &mut Flow) {
        while self.take_sum(flow).is_some() {}
        self.take_gain(flow);
        self.take_activation(flow);
        self.take_copy(flow);
        flow.commit(&self.members, Step::Matmul(self.matmul));
    }

    /// Joins the ADD that follows: a bias, or the residual stream.
    fn take_sum(&mut self, flow: &Flow) -> Option<()> {
        let (sum, slot) = flow.next(self.last()).filter(|&(sum, slot)| flow.nodes[sum].op == Op::Add && slot < 2)?;
        let (addend, dst) = (*flow.nodes[sum].optional_src(1 - slot)?, flow.nodes[sum].dst);
        let fits = addend.ty.is_float()
            && (0..DIMS).all(|dim| addend.ne[dim] == dst.ne[dim] || slot == 0 && addend.ne[dim] == 1)
            && may_add_onto(&addend, &dst)
            && self.matmul.has_room_for_addend();
        fits.then(|| self.reach(flow, sum, dst))??.addends.push(addend);
        Some(())
    }

    fn take_gain(&mut self, flow: &Flow) -> Option<()> {
        let (next, dst, gain) = flow.scaling(self.last())?;
        self.reach(flow, next, dst)?.gain = Some(gain);
        Some(())
    }

    fn take_activation(&mut self, flow: &Flow) -> Option<()> {
        let (next, _) = flow.next(self.last())?;
        let node = Some(&flow.nodes[next]).filter(|node| ACTIVATIONS.contains(&node.op))?;
        self.reach(flow, next, node.dst)?.activation = Some(node.op);
        Some(())
    }

    /// Stores straight to where a copy puts the result: in a cache, or with its heads side by side.
    fn take_copy(&mut self, flow: &Flow) -> Option<()> {
        let (index, _) = flow.sole_reader(self.last())?;
        let copy = Some(&flow.nodes[index]).filter(|node| matches!(node.op, Op::Cpy | Op::Cont | Op::Dup))?;
        let dst = destination(&self.matmul.dst, copy.optional_src(0)?, &copy.dst)?;
        self.reach(flow, index, dst).map(|_| ())
    }
}

/// A thread loads an addend before it stores that same element, and no other.
fn may_add_onto(addend: &Tensor, dst: &Tensor) -> bool {
    !dst.overlaps(addend) || dst.is_same_view(addend)
}

/// Makes a group of every matmul, even where nothing joins it.
pub fn find(flow: &mut Flow) {
    for index in 0..flow.nodes.len() {
        let Some(alone) = Group::start(flow, index) else { continue };
        let alone = alone.biased(flow).unwrap_or(alone);
        alone.gated(flow).or_else(|| alone.halved(flow)).unwrap_or(alone).commit(flow);
    }
}

/// Folds the weighted sum of one token's experts, whose nodes are `members`, into their matmul. False if it cannot.
pub fn take_combine(flow: &mut Flow, combine: &Combine, members: &[usize], caps: &Caps) -> bool {
    let group = || {
        let mut group =
            Group::making(flow, flow.previous(members[0], 0)?).filter(|group| group.matmul.can_combine(caps))?;
        let (&last, others) = members.split_last()?;
        group.members.extend_from_slice(others);
        group.matmul.combine = Some(combine.weights);
        group.matmul.dst.ne[1] = 1;
        group.ending_at(flow, last)
    };
    group().map(|group| group.commit(flow)).is_some()
}

/// Matmuls of one input will run side by side: tells each its share of the device.
pub fn find_siblings(flow: &mut Flow) {
    let mut matmuls: Vec<(usize, &mut Matmul)> = (flow.steps.iter_mut().enumerate())
        .filter_map(|(index, step)| if let Step::Matmul(matmul) = step { Some((index, &mut **matmul)) } else { None })
        .collect();
    let mut rest = matmuls.as_mut_slice();
    while !rest.is_empty() {
        let joins = |next: usize| {
            let (position, matmul) = &rest[next];
            position - rest[0].0 <= REACH && rest[..next].iter().all(|(_, earlier)| runs_beside(matmul, earlier))
        };
        let count = (1..rest.len()).find(|&next| !joins(next)).unwrap_or(rest.len());
        let (siblings, later) = rest.split_at_mut(count);
        let whole = siblings.iter().map(|(_, matmul)| matmul.effort()).sum();
        siblings.iter_mut().for_each(|(_, matmul)| matmul.device_share = (matmul.effort(), whole));
        rest = later;
    }
}

/// Whether both become ready at once, and neither must wait for the other.
fn runs_beside(later: &Matmul, earlier: &Matmul) -> bool {
    let disturbs = |writer: &Matmul, other: &Matmul| {
        [&other.dst, &other.weights, &other.input.x]
            .into_iter()
            .chain(&other.addends)
            .any(|used| used.overlaps(&writer.dst))
    };
    (later.input, later.ids) == (earlier.input, earlier.ids) && !disturbs(later, earlier) && !disturbs(earlier, later)
}

//! Matmuls, with their experts' biases, their gate, their epilogue and the copy after that.

use smallvec::smallvec;

use super::Step;
use super::destination::destination;
use super::flow::{Flow, REACH};
use super::grow::{Budget, Group, Members};
use crate::caps::Caps;
use crate::expr::Value;
use crate::op::{Form, Op};
use crate::ops::basic::{add_id, elementwise};
use crate::ops::matmul::{EPILOGUE_OPERANDS, Gate, Matmul, Share, hadamard};
use crate::ops::moe::Combine;
use crate::quant::Type;

/// The nodes that a matmul's kernel does before its epilogue.
#[derive(Clone)]
struct Anchor {
    /// The last one is the last in the graph, and the matmul's result is its own.
    members: Members,
    /// Boxed, because it is moved often.
    matmul: Box<Matmul>,
}

impl Anchor {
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

    /// Joins the ADD_ID that gives each of the matmul's experts its bias.
    fn biased(&self, flow: &Flow) -> Option<Self> {
        let (sum, _) = flow.next(self.last()).filter(|&(sum, slot)| flow.nodes[sum].op == Op::AddId && slot == 0)?;
        let ([_, &biases, ids], [_, rows, experts, _]) =
            (add_id::operands(&flow.nodes[sum]).ok()?, self.matmul.weights.ne);
        let fits = ids.is_same_view(&self.matmul.ids?)
            && (biases.ty, biases.ne) == (Type::F32, [rows, experts, 1, 1])
            && biases.is_packed()
            && u32::try_from(biases.nb[1]).is_ok();
        let mut larger = fits.then(|| self.clone())?;
        (larger.matmul.biases, larger.matmul.dst) = (Some(biases), flow.nodes[sum].dst);
        larger.members.push(sum);
        Some(larger)
    }

    /// Joins the GLU of the two halves of the result, where one matrix holds the gate's rows too.
    fn halved(&self, flow: &Flow) -> Option<Self> {
        let uses = flow.uses_of_temporary(self.last()).filter(|_| self.matmul.biases.is_none())?;
        let (unit, Matmul { weights, dst, .. }) = (uses.first()?.0, &*self.matmul);
        let (node, half) = (&flow.nodes[unit], dst.ne[0] / 2);
        let is_sole_input = node.inputs().count() == uses.len() && uses.iter().all(|read| read.0 == unit);
        if !(node.op.form() == Some(Form::Glu) && flow.is_free(unit) && is_sole_input) {
            return None;
        }
        let sources = elementwise::sources(node).ok()?;
        let [gate, up] = [0, 1].map(|nth| {
            let is_source = |rows: &std::ops::Range<u64>| sources[nth].1.is_same_view(&dst.sliced(0, rows.clone()));
            [0..half, half..2 * half].into_iter().find(is_source).map(|rows| weights.sliced(1, rows))
        });
        let mut larger = self.clone();
        let matmul = &mut *larger.matmul;
        (matmul.weights, matmul.gate, matmul.dst) = (up?, Some(Gate { weights: gate?, biases: None }), node.dst);
        matmul.epilogue.apply(node, Value::Gate, Some(Value::Own));
        larger.members.push(unit);
        Some(larger)
    }

    /// The matmul that makes node `index`, if it differs from this one only in where its weights and biases lie.
    fn twin(&self, flow: &Flow, index: usize) -> Option<Self> {
        let likeness = |anchor: &Self| {
            let Matmul { weights, input, ids, biases, precision, .. } = *anchor.matmul;
            (weights.ty, weights.ne, weights.nb, input, ids, biases.is_some(), precision)
        };
        let has_room = self.matmul.gate.is_none() && self.matmul.combine.is_none();
        has_room.then(|| Self::making(flow, index))?.filter(|twin| likeness(twin) == likeness(self))
    }

    /// The matmul that does the group, if that is safe. Kernels see to a result that overlaps their input.
    fn doing(&self, flow: &Flow, group: &Group) -> Option<Box<Matmul>> {
        let mut matmul = self.matmul.clone();
        if let Some(gate) = group.gate {
            let Matmul { weights, biases, .. } = *self.twin(flow, gate)?.matmul;
            matmul.gate = Some(Gate { weights, biases });
        }
        (matmul.epilogue, matmul.dst) = (group.expr.clone(), group.dst);
        let is_safe = group.members.len() == 1
            || group.is_alias_free([], true) && !matmul.tables().any(|table| table.overlaps(&group.dst));
        is_safe.then_some(matmul)
    }

    /// Takes all that can follow, and the nodes. False if even the anchor's own cannot run together.
    fn commit(&self, flow: &mut Flow) -> bool {
        let gate = |index| Some(self.twin(flow, index)?.members);
        let budget = Budget { gate: Some(&gate), ..Budget::epilogue(EPILOGUE_OPERANDS) };
        let start = Group::after(&self.members, self.matmul.dst, self.matmul.epilogue.clone());
        let Some((matmul, group)) = start.largest(flow, budget, |group| Some((self.doing(flow, &group)?, group)))
        else {
            return false;
        };
        let copied = with_copy(flow, &group).and_then(|group| Some((self.doing(flow, &group)?, group)));
        let (matmul, group) = copied.unwrap_or((matmul, group));
        flow.commit(&group.members, Step::Matmul(matmul));
        true
    }
}

/// Stores straight to where a copy puts the result: in a cache, or with its heads side by side.
fn with_copy(flow: &Flow, group: &Group) -> Option<Group> {
    let (index, _) = flow.sole_reader(group.last())?;
    let copy = Some(&flow.nodes[index]).filter(|node| matches!(node.op, Op::Cpy | Op::Cont | Op::Dup))?;
    let mut larger = group.clone();
    larger.dst = destination(&group.dst, copy.optional_src(0)?, &copy.dst)?;
    larger.members.push(index);
    flow.can_wait(&larger.members, index).then_some(larger)
}

/// Makes a group of every matmul, even where nothing joins it.
pub fn find(flow: &mut Flow) {
    for index in 0..flow.nodes.len() {
        if let Some(alone) = Anchor::start(flow, index) {
            let larger = alone.biased(flow).or_else(|| alone.halved(flow));
            if !larger.is_some_and(|larger| larger.commit(flow)) {
                alone.commit(flow);
            }
        }
    }
}

/// Folds the weighted sum of each token's experts, whose nodes are `members`, into their matmul. False if it cannot.
pub fn take_combine(flow: &mut Flow, combine: &Combine, members: &[usize], caps: &Caps) -> bool {
    let anchor = flow.previous(members[0], 0).and_then(|previous| Anchor::making(flow, previous));
    anchor.filter(|anchor| anchor.matmul.can_combine(caps)).is_some_and(|mut anchor| {
        anchor.members.extend_from_slice(members);
        (anchor.matmul.combine, anchor.matmul.dst) = (Some(combine.weights), flow.nodes[anchor.last()].dst);
        anchor.matmul.choice_scales = combine.scales;
        anchor.commit(flow)
    })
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
        if count > 1 {
            let efforts = Vec::from_iter(siblings.iter().map(|(_, matmul)| matmul.effort()));
            let (whole, mut before) = (efforts.iter().sum(), 0);
            for ((_, matmul), own) in siblings.iter_mut().zip(efforts) {
                matmul.device_share = Share { before, own, whole };
                before += own;
            }
        }
        rest = later;
    }
}

/// Whether both become ready at once, and neither must wait for the other.
fn runs_beside(later: &Matmul, earlier: &Matmul) -> bool {
    let disturbs = |writer: &Matmul, other: &Matmul| {
        [&other.dst, &other.weights, &other.input.x]
            .into_iter()
            .chain(&other.epilogue.operands)
            .any(|used| used.overlaps(&writer.dst))
    };
    // With several columns, a matmul that may not round takes another kernel, in an earlier phase or at another speed.
    let is_alike = later.precision.allows_f16() == earlier.precision.allows_f16() || later.dst.rows() == 1;
    (later.input, later.ids) == (earlier.input, earlier.ids)
        && is_alike
        && !disturbs(later, earlier)
        && !disturbs(earlier, later)
}

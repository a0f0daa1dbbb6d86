//! Grows an expression from a kernel's own nodes, along the data. Every element-wise pattern is found here.
//!
//! Each step takes the first reader of the latest result, with the side branches that lead only to that reader.

use smallvec::SmallVec;

use super::flow::{Flow, REACH};
use crate::expr::{Expr, MAX_OPERANDS, MAX_TERMS, Term, Value};
use crate::op::{Form, Op};
use crate::ops::basic::elementwise;
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

pub type Members = SmallVec<[usize; 8]>;

/// Few kernels take more steps of growth than this.
const USUAL_GROUPS: usize = 4;

/// What a kernel can take on.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    pub operands: usize,
    pub row_ops: usize,
    /// Of results on the way.
    pub stores: usize,
    /// Whether the kernel is so small that it may as well wait for an operand that comes phases after its own input.
    pub is_light: bool,
    /// Whether the group runs where its first node stood, rather than its last.
    pub runs_early: bool,
    /// The nodes that make this node's result as the kernel's [`Value::Gate`], if it can.
    pub gate: Option<&'a dyn Fn(usize) -> Option<Members>>,
}

impl Budget<'_> {
    pub const LIGHT: Self = Self { is_light: true, ..Self::epilogue(MAX_OPERANDS) };
    /// For `expr/row.glsl`.
    pub const ROWS: Self = Self { row_ops: 3, stores: 2, ..Self::LIGHT };

    pub const fn epilogue(operands: usize) -> Self {
        Self { operands, row_ops: 0, stores: 0, is_light: false, runs_early: false, gate: None }
    }
}

/// A member whose result is a value of the expression.
#[derive(Clone, Copy)]
struct Known {
    node: usize,
    value: Value,
}

#[derive(Clone)]
pub struct Group {
    /// The last one is the last in the graph.
    pub members: Members,
    pub expr: Expr,
    /// The last member's result, in the kernel's shape.
    pub dst: Tensor,
    /// The member whose result is [`Value::Gate`].
    pub gate: Option<usize>,
    /// The members whose results are the expression's stores.
    pub stored: Members,
    /// From where growth started to the last member.
    known: SmallVec<[Known; 8]>,
    /// As much of the first one's result as the group has.
    start: Tensor,
}

impl Group {
    /// After a kernel's own `members`. `result` is what the last one makes, and `expr` how it does so from the
    /// kernel's.
    pub fn after(members: &[usize], result: Tensor, expr: Expr) -> Self {
        let known = members.last().map(|&node| Known { node, value: expr.result() }).into_iter().collect();
        Self { members: members.into(), expr, dst: result, gate: None, stored: Members::new(), known, start: result }
    }

    /// Node `index` as an expression of its first source, and that source.
    pub fn at(flow: &Flow, index: usize) -> Option<(Tensor, Self)> {
        let node = &flow.nodes[index];
        let (sources, mut expr) = (term_sources(flow, index)?, Expr::default());
        let (input, second) = (sources[0].1, sources.get(1).map(|&(_, second)| expr.load(second)));
        expr.apply(node, Value::Own, second);
        (input.ne == node.dst.ne).then(|| (input, Self::after(&[index], node.dst, expr)))
    }

    pub fn last(&self) -> usize {
        self.members[self.members.len() - 1]
    }

    /// The largest group that `budget` allows and the kernel `accepts`, from this one on.
    pub fn largest<T>(self, flow: &Flow, budget: Budget, mut accepts: impl FnMut(Self) -> Option<T>) -> Option<T> {
        let first = Some(self).filter(|group| group.is_in_time(flow, budget))?;
        let pulling = first.grown(flow, budget, &[true, false]);
        let has_pulled = pulling.last()?.members.len() >= pulling[0].members.len() + pulling.len();
        // A side branch takes more operands than its result would, which the nodes further on may need.
        let spare = has_pulled.then(|| pulling[0].clone());
        let mut best = |groups: Vec<Self>| {
            groups.into_iter().rev().find_map(|group| {
                let reach = (group.last(), group.expr.operands.len());
                Some((reach, accepts(group.with_stores(flow, budget)?)?))
            })
        };
        let ((last, operands), pulling) = best(pulling)?;
        let is_full = operands > 1 && operands == budget.operands;
        let further = spare.filter(|_| is_full).and_then(|first| best(first.grown(flow, budget, &[false])));
        Some(further.filter(|((other, _), _)| *other > last).map_or(pulling, |(_, loading)| loading))
    }

    /// This group, and each that a further step makes of it. Each step is by the first of the `ways` to pull that works.
    fn grown(self, flow: &Flow, budget: Budget, ways: &[bool]) -> Vec<Self> {
        let mut groups = Vec::with_capacity(USUAL_GROUPS);
        groups.push(self);
        while let Some(larger) = ways.iter().find_map(|&pulls| groups.last()?.step(flow, budget, pulls)) {
            groups.push(larger);
        }
        groups
    }

    /// Whether nothing that the kernel stores lies on anything else that it touches. A thread that loads an element
    /// before it stores that same one may work `in_place`, on the operands and on those of its `inputs` that are
    /// marked.
    pub fn is_alias_free<'a>(&'a self, inputs: impl IntoIterator<Item = (&'a Tensor, bool)>, in_place: bool) -> bool {
        let writes = || self.expr.stored().chain([&self.dst]);
        let mut reads = inputs.into_iter().chain(self.expr.operands.iter().map(|operand| (operand, true)));
        let is_safe =
            |read: &Tensor, same: bool| writes().all(|to| !to.overlaps(read) || same && to.is_same_view(read));
        reads.all(|(read, may_be_same)| is_safe(read, in_place && may_be_same)) && Tensor::are_apart(writes())
    }

    /// With a store of its last result too, for a kernel that does not store that by itself.
    pub fn with_last_stored(mut self, budget: Budget) -> Option<Self> {
        self.expr.stores.push((self.expr.result(), self.dst));
        (self.expr.stores.len() <= budget.stores).then_some(self)
    }

    /// Whether nothing would notice that the results on the way are stored only at `position`.
    pub fn can_store_at(&self, flow: &Flow, position: usize) -> bool {
        self.stored.iter().all(|&member| flow.can_store_late(member, &self.members, position))
    }

    fn is_in_time(&self, flow: &Flow, budget: Budget) -> bool {
        if budget.runs_early {
            flow.can_hurry(&self.members, self.known[0].node)
        } else {
            flow.can_wait(&self.members, self.last())
        }
    }

    fn result_of<'a>(&'a self, flow: &'a Flow, member: usize) -> &'a Tensor {
        if member == self.known[0].node { &self.start } else { &flow.nodes[member].dst }
    }

    fn readers(&self, flow: &Flow, member: usize) -> impl Iterator<Item = usize> {
        flow.uses_of_part(member, *self.result_of(flow, member)).map(|(reader, _)| reader)
    }

    /// With a store for each result on the way that is needed outside the group.
    fn with_stores(mut self, flow: &Flow, budget: Budget) -> Option<Self> {
        for nth in 0..self.known.len() - 1 {
            let Known { node, value } = self.known[nth];
            if !flow.nodes[node].temporary || self.readers(flow, node).any(|reader| !self.members.contains(&reader)) {
                let view = self.in_kernel_shape(self.result_of(flow, node))?;
                self.expr.stores.push((value, view));
                self.stored.push(node);
            }
        }
        (self.stored.len() <= budget.stores).then_some(self)
    }

    fn in_kernel_shape(&self, result: &Tensor) -> Option<Tensor> {
        result.broadcast_reshaped(result.ne, self.start.ne).filter(|view| view.ne == self.start.ne)
    }

    fn step(&self, flow: &Flow, budget: Budget, pulls: bool) -> Option<Self> {
        let next = self.readers(flow, self.last()).next().filter(|&next| next - self.last() <= REACH)?;
        let (result, sources) = (&flow.nodes[next].dst, term_sources(flow, next)?);
        let mut larger = Self { dst: self.in_kernel_shape(result)?, ..self.clone() };
        larger.take(&Growth { flow, budget, pulls }, next, &sources, result.ne)?;
        let Expr { terms, operands, .. } = &larger.expr;
        let fits =
            operands.len() <= budget.operands && terms.len() <= MAX_TERMS && larger.expr.row_ops() <= budget.row_ops;
        (fits && larger.is_in_time(flow, budget)).then_some(larger)
    }

    /// Adds node `index`, whose result repeats to `shape`: the kernel's elements, in their order.
    fn take(&mut self, growth: &Growth, index: usize, sources: &[(usize, Tensor)], shape: [u64; DIMS]) -> Option<()> {
        let node = &growth.flow.nodes[index];
        let keeps_rows = [node.dst.ne[0], shape[0]] == [self.start.ne[0]; 2];
        let reshapes = sources[0].1.ne != node.dst.ne;
        if node.op.form() == Some(Form::RowWise) && !keeps_rows || reshapes && node.dst.ne != shape {
            return None;
        }
        let shape = if reshapes { sources[0].1.ne } else { shape };
        let mut values = [None; 2];
        for (value, (slot, view)) in values.iter_mut().zip(sources) {
            *value = Some(self.read(growth, (index, *slot), view, shape)?);
        }
        let value = self.expr.apply(node, values[0]?, values[1]);
        self.members.push(index);
        self.known.push(Known { node: index, value });
        Some(())
    }

    /// The value of `view`, which is the source `read`.
    fn read(&mut self, growth: &Growth, read: (usize, usize), view: &Tensor, shape: [u64; DIMS]) -> Option<Value> {
        let Growth { flow, budget, .. } = *growth;
        if let Some(producer) = flow.producer(read.0, read.1) {
            let result = *self.result_of(flow, producer);
            let is_same = view.is_same_view(&result);
            // The kernel's elements in their order.
            let is_whole = view.ne == shape && (is_same || view.is_reshape_of(&result));
            if self.members.contains(&producer) {
                return self.value_of(flow, producer).filter(|_| is_whole);
            }
            if (is_same || is_whole) && self.pull(growth, producer, read, if is_same { shape } else { result.ne })? {
                return self.value_of(flow, producer);
            }
            // The later kernel can take the node, and this one need not wait for it.
            if !budget.is_light && flow.is_free(producer) && flow.depth(producer) > flow.depth(self.known[0].node) {
                return None;
            }
        }
        Some(self.expr.load(view.broadcast_reshaped(shape, self.start.ne)?))
    }

    /// Takes a side branch, if it leads only to `read` and the kernel can do it. None if that went wrong halfway.
    fn pull(&mut self, growth: &Growth, index: usize, read: (usize, usize), shape: [u64; DIMS]) -> Option<bool> {
        let Growth { flow, budget, pulls } = *growth;
        let node = &flow.nodes[index];
        if !(pulls && node.temporary && flow.uses(index) == [read] && self.members.len() < MAX_TERMS) {
            return Some(false);
        }
        let may_gate = self.gate.is_none() && node.dst.ne == shape;
        if let Some(members) = budget.gate.filter(|_| may_gate).and_then(|gate| gate(index)) {
            self.members.extend(members);
            self.known.push(Known { node: index, value: Value::Gate });
            self.gate = Some(index);
            return Some(true);
        }
        let is_wanted = node.op.form() != Some(Form::RowWise) || budget.row_ops > 0;
        match term_sources(flow, index).filter(|_| is_wanted && self.known[0].node.saturating_sub(REACH) <= index) {
            Some(sources) => self.take(growth, index, &sources, shape).map(|()| true),
            None => Some(false),
        }
    }

    fn value_of(&mut self, flow: &Flow, member: usize) -> Option<Value> {
        let (value, ty) = (self.known.iter().find(|known| known.node == member)?.value, flow.nodes[member].dst.ty);
        Some(if ty == Type::F32 { value } else { self.expr.push(Term::Round(ty, value)) })
    }
}

/// What stays the same through one step.
#[derive(Clone, Copy)]
struct Growth<'a> {
    flow: &'a Flow<'a>,
    budget: Budget<'a>,
    /// Whether side branches are taken, or only their results loaded.
    pulls: bool,
}

/// The sources of a free node that can be a term. A copy that transposes is better left to its own kernel.
fn term_sources(flow: &Flow, index: usize) -> Option<elementwise::Sources> {
    let node = Some(&flow.nodes[index]).filter(|node| node.op.form().is_some() && flow.is_free(index))?;
    elementwise::sources(node).ok().filter(|sources| node.op != Op::Cont || sources[0].1.has_packed_rows())
}

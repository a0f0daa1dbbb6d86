//! The router of a mixture of experts: probabilities, the choice of the best, and their weights.
//!
//! Readers of the choice may stand before the last of these nodes, so the group runs where its sort stood, and stores
//! the weights early.

use super::Step;
use super::flow::{Flow, REACH};
use crate::caps::Caps;
use crate::graph::Node;
use crate::op::{Form, Op};
use crate::ops::moe::{Normaliser, Router, Scores};
use crate::quant::Type;
use crate::tensor::Tensor;

const DESCENDING: u32 = 1;

#[derive(Clone)]
struct Group {
    sort: usize,
    /// The nodes from the GET_ROWS on, in order. The last one makes the weights.
    later: Vec<usize>,
    router: Router,
}

/// GET_ROWS sees a matrix of probabilities or weights as rows of one column.
fn as_matrix(column: &Tensor) -> Tensor {
    column.permuted([1, 2, 0, 3])
}

fn as_column(matrix: &Tensor) -> Tensor {
    matrix.permuted([2, 0, 1, 3])
}

/// Whether the node's tensors are f32, and its result has the shape of its first source.
fn keeps_shape(node: &Node) -> bool {
    node.inputs().chain([&node.dst]).all(|tensor| tensor.ty == Type::F32)
        && node.optional_src(0).is_some_and(|source| source.ne == node.dst.ne)
}

/// As `activate` in the shader takes them.
fn parameters(node: &Node) -> [u64; 4] {
    std::array::from_fn(|nth| node.op.parameter_words().nth(nth).map_or(0, |word| node.params[word].into()))
}

fn is_plain_soft_max(node: &Node) -> bool {
    node.op == Op::SoftMax && node.inputs().count() == 1
}

impl Group {
    /// A sort, and the GET_ROWS that looks up its first columns.
    fn start(flow: &Flow, sort: usize) -> Option<Self> {
        let node = &flow.nodes[sort];
        let (&scores, all_ids) = (node.optional_src(0)?, node.dst);
        let [experts, tokens, 1, 1] = scores.ne else { return None };
        let sorts = match node.op {
            Op::Argsort => node.params[0] == DESCENDING && all_ids.ne == scores.ne,
            _ => all_ids.ne[0] <= experts && all_ids.ne[1..] == scores.ne[1..],
        };
        let leading = |&(reader, slot): &(usize, usize)| {
            let view = flow.nodes[reader].optional_src(slot)?;
            (view.ne[0] <= all_ids.ne[0] && view.is_same_view(&all_ids.sliced(0, 0..view.ne[0]))).then_some(view.ne[0])
        };
        let uses = flow.uses(sort);
        let lookup = uses.iter().find(|&&(reader, slot)| flow.nodes[reader].op == Op::GetRows && slot == 1)?;
        let (gather, chosen) = (&flow.nodes[lookup.0], leading(lookup)?);
        let table = gather.optional_src(0)?;
        let fits = sorts
            && flow.is_free(lookup.0)
            && all_ids.ty == Type::I32
            && [scores.ty, table.ty, gather.dst.ty] == [Type::F32; 3]
            && (table.ne, gather.dst.ne) == ([1, experts, tokens, 1], [1, chosen, tokens, 1]);
        let widest_use = uses.iter().try_fold(0, |widest: u64, read| Some(widest.max(leading(read)?)));
        let ranked = widest_use.filter(|_| node.temporary).unwrap_or(all_ids.ne[0]);
        let router = Router {
            logits: as_matrix(table),
            gating: Vec::new(),
            gating_scale: 1.0,
            scores: if as_matrix(table).is_same_view(&scores) { Scores::Probabilities } else { Scores::Given(scores) },
            ids: all_ids.sliced(0, 0..ranked),
            late_soft_max: None,
            normaliser: None,
            scale: None,
            weights: as_matrix(&gather.dst),
        };
        let group = Self { sort, later: vec![lookup.0], router };
        (fits && group.last() - sort <= REACH && !flow.is_written(table, sort..group.last())).then_some(group)
    }

    fn last(&self) -> usize {
        self.later[self.later.len() - 1]
    }

    /// Makes node `index` the last, if its source number `slot` is the weights.
    fn ending_at(&self, flow: &Flow, (index, slot): (usize, usize)) -> Option<Self> {
        let (node, weights) = (&flow.nodes[index], &self.router.weights);
        let source = node.optional_src(0).filter(|_| slot == 0 && keeps_shape(node) && flow.is_free(index))?;
        let mut larger = self.clone();
        larger.later.push(index);
        larger.router.weights = if source.is_same_view(weights) {
            node.dst
        } else {
            source.is_same_view(&as_column(weights)).then(|| as_matrix(&node.dst))?
        };
        Some(larger)
    }

    fn with_soft_max(&self, flow: &Flow) -> Option<Self> {
        let read = flow.sole_reader(self.last())?;
        let (node, mut larger) = (&flow.nodes[read.0], self.ending_at(flow, read)?);
        larger.router.late_soft_max = Some(node.float(0));
        (is_plain_soft_max(node) && node.dst.ne == self.router.weights.ne).then_some(larger)
    }

    /// Joins SUM_ROWS, an optional CLAMP or SCALE of the sum, and DIV.
    fn normalised(&self, flow: &Flow) -> Option<Self> {
        let &[(sum, 0), division] = flow.uses_of_temporary(self.last())? else { return None };
        let (weights, divisor) = (&self.router.weights, flow.producer(division.0, 1)?);
        let (adder, divider, last) = (&flow.nodes[sum], &flow.nodes[division.0], &flow.nodes[divisor]);
        let is_guard =
            || flow.next(sum) == Some((divisor, 0)) && last.op.form() == Some(Form::Unary) && keeps_shape(last);
        let fits = (adder.op, divider.op) == (Op::SumRows, Op::Div)
            && flow.is_free(sum)
            && (adder.dst.ty, adder.dst.ne) == (Type::F32, [1, weights.ne[1], 1, 1])
            && (divisor == sum || is_guard())
            && adder.optional_src(0)?.is_same_view(weights)
            && divider.optional_src(0)?.is_same_view(weights)
            && divider.optional_src(1)?.is_same_view(&last.dst)
            && !flow.is_written(&last.dst, divisor + 1..division.0);
        let mut larger = fits.then(|| self.clone())?;
        larger.later.extend([sum].into_iter().chain((divisor != sum).then_some(divisor)));
        larger.router.normaliser = Some(Normaliser {
            guard: (divisor != sum).then(|| (last.op, parameters(last))),
            // Older hosts clamp in place, and then nothing says that the divisor is dead.
            divisors: flow.next(divisor).is_none().then_some(last.dst),
        });
        larger.ending_at(flow, division)
    }

    fn scaled(&self, flow: &Flow) -> Option<Self> {
        let read = flow.sole_reader(self.last())?;
        let (node, mut larger) = (&flow.nodes[read.0], self.ending_at(flow, read)?);
        larger.router.scale = Some([node.float(0), node.float(1)]);
        (node.op == Op::Scale).then_some(larger)
    }

    /// Whether no node would notice that the results are all stored where the sort stands.
    fn can_store_early(&self, flow: &Flow) -> bool {
        let results: Vec<_> = self.router.results().collect();
        let bystanders = (self.sort + 1..self.last()).filter(|between| !self.later.contains(between));
        self.last() - self.sort <= REACH
            && Tensor::are_apart(results.iter().copied())
            && bystanders.into_iter().all(|between| !results[1..].iter().any(|early| flow.touches(between, early)))
    }

    /// Joins the ADD that makes scores of the probabilities. Returns its number.
    fn take_bias(&mut self, flow: &Flow) -> Option<usize> {
        let sum = flow.previous(self.sort, 0)?;
        let (node, probabilities) = (&flow.nodes[sum], &self.router.logits);
        let ([source, bias], [experts, tokens, ..]) = (node.srcs().ok()?, probabilities.ne);
        let fits = node.op == Op::Add
            && keeps_shape(node)
            && source.is_same_view(probabilities)
            && [[experts, 1, 1, 1], [experts, tokens, 1, 1]].contains(&bias.ne)
            && !flow.is_written(probabilities, sum..self.sort)
            && flow.can_wait(&[sum], self.sort);
        fits.then(|| self.router.scores = Scores::Biased(*bias)).map(|()| sum)
    }

    /// Joins the nodes that make the probabilities, where only the group reads those. Adds them to `earlier`.
    fn take_gating(&mut self, flow: &Flow, earlier: &mut Vec<usize>) -> Option<()> {
        let lookup = self.later[0];
        let last = flow.producer(lookup, 0).filter(|&last| flow.is_free(last))?;
        let scorer = (earlier.first().copied().unwrap_or(self.sort), 0);
        let is_ours = |read: &(usize, usize)| {
            *read == (lookup, 0) || *read == scorer && !matches!(self.router.scores, Scores::Given(_))
        };
        let is_gating = |index: usize, ops: &[Op]| {
            let node = &flow.nodes[index];
            ops.contains(&node.op) && keeps_shape(node) && node.inputs().count() == 1
        };
        let mut gating = vec![last];
        if is_gating(last, &[Op::Sqrt]) {
            gating.insert(0, flow.previous(last, 0).filter(|&first| is_gating(first, &[Op::Softplus]))?);
        } else if !is_gating(last, &[Op::SoftMax, Op::Sigmoid]) {
            return None;
        }
        let (first, members) = (&flow.nodes[gating[0]], [gating.as_slice(), earlier].concat());
        let uses = flow.uses_of_temporary(last)?;
        let fits = uses.iter().all(is_ours)
            && (uses.contains(&scorer) || matches!(self.router.scores, Scores::Given(_)))
            && flow.nodes[last].dst.is_same_view(&self.router.logits)
            && flow.can_wait(&members, self.sort);
        self.router.logits = *first.optional_src(0).filter(|_| fits)?;
        self.router.gating = gating.iter().map(|&index| flow.nodes[index].op).collect();
        self.router.gating_scale = first.float(0);
        *earlier = members;
        Some(())
    }
}

/// The longest group around a sort that is safe.
fn grow(flow: &Flow, sort: usize, caps: &Caps) -> Option<Group> {
    let mut groups = vec![Group::start(flow, sort).filter(|group| group.router.fits(caps))?];
    for extend in [Group::with_soft_max, Group::normalised, Group::scaled] {
        groups.extend(extend(groups.last()?, flow));
    }
    groups.into_iter().rfind(|group| group.can_store_early(flow))
}

pub fn find(flow: &mut Flow, caps: &Caps) {
    for sort in 0..flow.nodes.len() {
        if matches!(flow.nodes[sort].op, Op::Argsort | Op::TopK)
            && flow.is_free(sort)
            && let Some(mut group) = grow(flow, sort, caps)
        {
            let mut earlier = Vec::from_iter(group.take_bias(flow));
            group.take_gating(flow, &mut earlier);
            flow.note_stores(sort, group.router.results());
            flow.commit_at(sort, &[earlier, group.later].concat(), Step::Router(Box::new(group.router)));
        }
    }
}

/// Hands the choice at `sort` to the matmul that makes its logits, if no node in between would notice.
fn join_matmul(flow: &mut Flow, sort: usize, caps: &Caps) -> Option<()> {
    let Step::Router(router) = &flow.steps[sort] else { return None };
    let routes = |step: &Step| matches!(step, Step::Matmul(matmul) if matmul.can_route(router, caps));
    let position = (sort.saturating_sub(REACH)..sort).rfind(|&position| routes(&flow.steps[position]))?;
    let near = sort.saturating_sub(REACH)..flow.nodes.len().min(sort + REACH + 1);
    let members = Vec::from_iter(near.filter(|&member| [position, sort].contains(&flow.position(member))));
    let is_unseen = router.tensors().all(|tensor| !flow.is_noticed(&tensor, &members, position + 1..sort));
    let router = is_unseen.then(|| router.clone())?;
    if let Step::Matmul(matmul) = &mut flow.steps[position] {
        matmul.router = Some(router);
    }
    flow.steps[sort] = Step::Folded(position);
    Some(())
}

pub fn join_matmuls(flow: &mut Flow, caps: &Caps) {
    for sort in 0..flow.nodes.len() {
        join_matmul(flow, sort, caps);
    }
}

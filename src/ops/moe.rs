//! The kernels on either side of a mixture of experts' matmuls. Each stands for a group of nodes, and for no one op.

use super::Lowering;
use super::basic::layout::in_quads;
use super::movement::{detached, staged};
use crate::caps::Caps;
use crate::error::Result;
use crate::expr::Expr;
use crate::feature::Feature;
use crate::kernel::Launch;
use crate::op::Op;
use crate::tensor::Tensor;

/// Experts that a thread of the router keeps in registers.
const MAX_PER_THREAD: u64 = 32;
/// The same in a mat-vec, whose workgroups may be large.
const MAX_PER_MATVEC_THREAD: u64 = 16;
/// Its last workgroup has about this many subgroups. More tokens would wait for each other.
const MAX_MATVEC_TOKENS: u64 = 8;
/// In instructions: a round, in which the router ranks one expert; and the sort with its barriers.
const ROUND_COST: u64 = 100;
const SORT_COST: u64 = 128 * ROUND_COST;
/// Up to here rounds win whatever the costs say: their code is short.
const FEW_RANKS: u64 = 16;
/// Small workgroups spread one token's sum over many cores.
const COMBINE_WORKGROUP: u64 = 128;

/// What the experts are ranked by.
#[derive(Clone, Copy, Debug)]
pub enum Scores {
    Probabilities,
    /// The probabilities plus this, which has one row or one for each token.
    Biased(Tensor),
    Given(Tensor),
}

/// Divides the weights by their sum.
#[derive(Clone, Copy, Debug)]
pub struct Normaliser {
    /// The unary op that keeps the sum from zero, with its settings.
    pub guard: Option<(Op, [u64; 4])>,
    /// Where the divisor goes, if it must be stored.
    pub divisors: Option<Tensor>,
}

/// From logits to each token's experts and their weights. Every tensor has a row for each token.
#[derive(Clone, Debug)]
pub struct Router {
    pub logits: Tensor,
    /// What makes probabilities of them, in order: SOFT_MAX, or up to two unary ops without parameters.
    pub gating: Vec<Op>,
    /// The factor before a gating SOFT_MAX.
    pub gating_scale: f32,
    pub scores: Scores,
    /// The best experts in order: at least as many as there are weights.
    pub ids: Tensor,
    /// The factor before a SOFT_MAX of the chosen weights.
    pub late_soft_max: Option<f32>,
    pub normaliser: Option<Normaliser>,
    /// A last factor and addend.
    pub scale: Option<[f32; 2]>,
    pub weights: Tensor,
}

impl Router {
    pub fn fits(&self, caps: &Caps) -> bool {
        caps.has(Feature::Subgroups)
            && self.per_thread(caps) <= MAX_PER_THREAD
            && self.rounds_cost().min(self.counting_cost(caps)) <= SORT_COST
    }

    fn per_thread(&self, caps: &Caps) -> u64 {
        self.logits.ne[0].div_ceil(caps.subgroup)
    }

    fn rounds_cost(&self) -> u64 {
        self.ids.ne[0] * ROUND_COST
    }

    /// Of ranking all experts at once, by comparing each with those of the best lanes.
    fn counting_cost(&self, caps: &Caps) -> u64 {
        2 * (caps.subgroup + self.per_thread(caps).pow(2) * self.ids.ne[0].min(caps.subgroup))
    }

    pub fn results(&self) -> impl Iterator<Item = &Tensor> {
        let divisors = self.normaliser.as_ref().and_then(|normaliser| normaliser.divisors.as_ref());
        [&self.ids, &self.weights].into_iter().chain(divisors)
    }

    fn other(&self) -> Option<Tensor> {
        match self.scores {
            Scores::Probabilities => None,
            Scores::Biased(other) | Scores::Given(other) => Some(other),
        }
    }

    /// All that it reads and writes.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor> {
        self.results().copied().chain([self.logits]).chain(self.other())
    }

    /// Whether the last workgroup of the kernel that stores the logits, and `also` these, can do the choice.
    pub fn can_follow<'a>(&'a self, also: impl Iterator<Item = &'a Tensor>, caps: &Caps) -> bool {
        let touched: Vec<_> = self.tensors().chain(also.copied()).collect();
        self.per_thread(caps) <= MAX_PER_MATVEC_THREAD
            && self.logits.ne[1] <= MAX_MATVEC_TOKENS
            && Tensor::are_apart(touched.iter())
    }

    pub fn lower(&self, out: &mut Lowering) -> Result<()> {
        // One token's results must not land on what another has yet to read.
        let mut input = |tensor: Tensor| self.results().try_fold(tensor, |tensor, dst| detached(out, &tensor, dst));
        let (logits, mut router) = (input(self.logits)?, self.clone());
        if let Scores::Biased(other) | Scores::Given(other) = &mut router.scores {
            *other = input(*other)?;
        }
        let launch = out.launch("moe/router").workgroup(out.caps.subgroup).read("logits", &logits);
        out.push(router.bind(launch, &out.caps).groups(logits.ne[1]))
    }

    /// The arguments of `moe/route.glsl`, but for the logits.
    pub fn bind(&self, launch: Launch, caps: &Caps) -> Launch {
        let gating = |index: usize| self.gating.get(index).map_or(0, |&op| op as u64);
        launch
            .define("PER_THREAD", self.per_thread(caps))
            .define("COUNTS_RANKS", self.ids.ne[0] > FEW_RANKS && self.counting_cost(caps) < self.rounds_cost())
            .define("GATING", gating(0))
            .define("SECOND_GATING", gating(1))
            .define("BIASED_SCORES", matches!(self.scores, Scores::Biased(_)))
            .write("chosen_ids", &self.ids)
            .write("chosen_weights", &self.weights)
            .define("RANKED", self.ids.ne[0])
            .float("gating_scale", self.gating_scale)
            .optional("HAS_OTHER", self.other(), |launch, other| launch.read("other", &other))
            .optional("LATE_SOFT_MAX", self.late_soft_max, |launch, scale| launch.float("late_scale", scale))
            .optional("NORMALISES", self.normaliser, |launch, Normaliser { guard, divisors }| {
                let (op, settings) = guard.map_or((0, [0; 4]), |(op, settings)| (op as u64, settings));
                let launch = launch.define("GUARD", op).uvec4("guard", settings);
                launch.optional("KEEPS_DIVISOR", divisors, |launch, divisors| launch.write("divisors", &divisors))
            })
            .optional("SCALES", self.scale, |launch, [scale, shift]| {
                launch.float("last_scale", scale).float("last_shift", shift)
            })
    }
}

/// The weighted sum of the results of each token's experts.
#[derive(Clone, Copy, Debug)]
pub struct Combine {
    /// Columns by choices by tokens.
    pub results: Tensor,
    /// One by choices by tokens.
    pub weights: Tensor,
    /// Shaped like the weights, and applied before them.
    pub scales: Option<Tensor>,
    /// The biases and the ids of an ADD_ID that the results pass through first.
    pub biases: Option<[Tensor; 2]>,
}

impl Combine {
    pub fn lower(&self, epilogue: &Expr, dst: &Tensor, out: &mut Lowering) -> Result<()> {
        let Self { results, weights, scales, biases } = self;
        let at_risk = epilogue.operands.iter().filter(|operand| !operand.is_same_view(dst)).chain([results, weights]);
        staged(out, at_risk.chain(scales).chain(biases.iter().flatten()), dst, |out, dst| {
            let launch = out.launch("moe/combine").workgroup(COMBINE_WORKGROUP).define("CHOICES", results.ne[1]);
            let launch = launch.read("results", results).read("weights", weights).write("dst", dst);
            let launch = launch
                .optional("BIASED", *biases, |launch, [rows, ids]| launch.read("biases", &rows).read("ids", &ids));
            let launch = launch.optional("SCALED", *scales, |launch, scales| launch.read("scales", &scales));
            let quads = in_quads([results, dst]) && in_quads(biases.as_ref().map(|[rows, _]| rows));
            out.push(launch.quad_epilogue(epilogue, dst.ne, quads).elements(dst.ne))
        })
    }
}

//! A matmul with all that is fused around it, and the choice of its kernel.

mod bind;
mod convert_f16;
mod dots;
mod gemm;
mod gemm_tile;
pub mod hadamard;
mod matvec;
mod precision;
mod simt;
mod small_n;

pub use self::bind::is_whole_quads;
pub use self::precision::Precision;
use super::moe::Router;
use super::{Entry, Lowering, ensure_shape, require_floats, require_type};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::{Error, Result};
use crate::expr::{Expr, Norm};
use crate::feature::Feature;
use crate::graph::Node;
use crate::kernel;
use crate::op::Op;
use crate::quant::{RUN, Type};
use crate::tensor::{MAX_EXTENT, Tensor};

/// Words 0 and 3 ask for a precision. Word 1 is a hint.
pub const OPS: &[Entry] = &[Entry::new(Op::MulMat, 2, 4, lower), Entry::new(Op::MulMatId, 3, 4, lower)];

/// Kernels load these beside a result's sums, and early.
pub const EPILOGUE_OPERANDS: usize = 2;
/// No decoder's unit is longer than this.
const MAX_UNIT: u64 = 4 * RUN;

/// What it costs the mat-vec to wait for memory once, as weights that another kernel would read in that time.
const ROUND_EFFORT: u64 = 128;

/// The dimensions of an expert matmul's input and result, with its choices and tokens as batches of one column.
const CHOICES_AS_BATCHES: [usize; 4] = [0, 3, 1, 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input {
    pub x: Tensor,
    /// The prologue that every kernel can do.
    pub norm: Option<Norm>,
}

/// A second matrix of the same type and geometry, whose result the epilogue has too.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub weights: Tensor,
    /// There if the first matrix has them.
    pub biases: Option<Tensor>,
}

#[derive(Clone, Debug)]
pub struct Matmul {
    pub weights: Tensor,
    pub input: Input,
    /// Any other, where [`Self::reads_through`] allows.
    pub prologue: Option<Expr>,
    /// Each token's choice of experts.
    pub ids: Option<Tensor>,
    /// A packed row of f32 for each expert, added first.
    pub biases: Option<Tensor>,
    pub gate: Option<Gate>,
    /// A weight for each of a token's choices, whose results are then summed into one.
    pub combine: Option<Tensor>,
    /// A factor for each of those choices, which comes before its weight.
    pub choice_scales: Option<Tensor>,
    pub epilogue: Expr,
    pub dst: Tensor,
    /// The choice of experts from the result, where [`Self::can_route`] allows.
    pub router: Option<Box<Router>>,
    pub precision: Precision,
    pub device_share: Share,
}

/// Matmuls that run side by side share the device in proportion to their efforts.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// Of those that are dispatched before this one.
    pub before: u64,
    pub own: u64,
    pub whole: u64,
}

fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let matmul = Matmul::of(node)?;
    if hadamard::is_transform(node) { hadamard::lower(&matmul, out) } else { matmul.lower(out) }
}

/// Whether this is a kernel for few columns whose workgroups all run at once, and can do so on any [`Share`] of the cores.
pub fn takes_any_share(kernel: &kernel::Kernel) -> bool {
    [matvec::SHADER, dots::SHADER].contains(&kernel.shader)
}

/// How a kernel with a prologue reads each row of its input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    /// In a dispatch before its own.
    Once,
    InEachWorkgroup,
}

enum Kernel {
    MatVec,
    Dots(dots::Tile),
    SmallN(small_n::Division),
    Gemm(gemm_tile::Tiling),
    Simt(simt::Tiling),
}

impl Matmul {
    /// A MUL_MAT or MUL_MAT_ID node, checked.
    pub fn of(node: &Node) -> Result<Self> {
        let [weights, x] = node.srcs()?;
        require!(node.params[2] == 0, "parameter word 2 has no known meaning");
        require_floats([x, &node.dst])?;
        ensure!(weights.ne[0] == x.ne[0], "the rows of {weights} and {x} differ in length");
        let ids = if node.op == Op::MulMatId { Some(*node.src(2)?) } else { None };
        if let Some(ids) = &ids {
            require_type(Type::I32, [ids])?;
            ensure_shape("the expert list", ids, [ids.ne[0], x.ne[2], 1, 1])?;
            ensure_shape("the result", &node.dst, [weights.ne[1], ids.ne[0], x.ne[2], 1])?;
            ensure!(
                weights.ne[2] > 0 && weights.ne[3] == 1 && x.ne[3] == 1,
                "{weights} or {x} is not three-dimensional"
            );
            require!(
                x.ne[1] == 1 || x.ne[1] == ids.ne[0],
                "{x} has neither one row for a token nor one for each choice"
            );
        } else {
            ensure_shape("the result", &node.dst, [weights.ne[1], x.ne[1], x.ne[2], x.ne[3]])?;
            ensure!((2..4).all(|dim| x.ne[dim].is_multiple_of(weights.ne[dim])), "{weights} does not repeat over {x}");
        }
        Ok(Self {
            weights: *weights,
            input: Input { x: *x, norm: None },
            prologue: None,
            ids,
            biases: None,
            gate: None,
            combine: None,
            choice_scales: None,
            epilogue: Expr::default(),
            dst: node.dst,
            router: None,
            precision: Precision::of(node, weights),
            device_share: Share { before: 0, own: 1, whole: 1 },
        })
    }

    /// What workgroups read whatever part of the result they make, besides the input.
    pub fn tables(&self) -> impl Iterator<Item = Tensor> {
        let gate = self.gate.map_or([None; 2], |gate| [Some(gate.weights), gate.biases]);
        [Some(self.weights), self.biases, self.ids, self.combine, self.choice_scales].into_iter().chain(gate).flatten()
    }

    pub fn can_combine(&self, caps: &Caps) -> bool {
        matvec::can_combine(self, caps)
    }

    pub fn can_route(&self, router: &Router, caps: &Caps) -> bool {
        self.ids.is_none()
            && self.router.is_none()
            && self.dst.is_same_view(&router.logits)
            && caps.has(Feature::MatVec)
            && router.can_follow(self.prologue.iter().flat_map(Expr::stored), caps)
            && matches!(self.kernel(caps), Kernel::MatVec | Kernel::Dots(_))
    }

    /// None where the matmul's kernel cannot do `prologue` to `x`, to make its input.
    pub fn reads_through(&self, x: &Tensor, prologue: &Expr, caps: &Caps) -> Option<Reads> {
        let mut changed = Self { input: Input { x: *x, norm: None }, prologue: Some(prologue.clone()), ..self.clone() };
        changed.arrange_columns();
        match self.ids.is_none().then(|| changed.kernel(caps))? {
            Kernel::MatVec if matvec::has_room_for_prologue(&changed, caps) => Some(Reads::InEachWorkgroup),
            Kernel::Gemm(_) if convert_f16::has_room_for(prologue, x, caps) => Some(Reads::Once),
            _ => None,
        }
    }

    fn kernel(&self, caps: &Caps) -> Kernel {
        let small_n = || small_n::Division::choose(self, caps).map(Kernel::SmallN);
        let gemm =
            || (!matvec::is_better(self, caps)).then(|| gemm_tile::Tiling::choose(self, caps).map(Kernel::Gemm))?;
        let simt = || simt::Tiling::choose(self, caps).map(Kernel::Simt);
        let dots = || dots::Tile::choose(self, caps).map(Kernel::Dots);
        self.combine
            .is_none()
            .then(|| small_n().or_else(gemm).or_else(dots).or_else(simt))
            .flatten()
            .unwrap_or(Kernel::MatVec)
    }

    pub fn lower(mut self, out: &mut Lowering) -> Result<()> {
        if self.weights.ne[0] == 0 {
            // A sum of nothing. Fusion leaves these alone.
            return super::lower(&Node::new(Op::Fill, &[self.dst], self.dst), out);
        }
        self.arrange_columns();
        match self.kernel(&out.caps) {
            Kernel::MatVec => matvec::lower(self, out),
            Kernel::Dots(tile) => dots::lower(&self, tile, out),
            _ if self.router.is_some() => Err(Error::Unsupported("this kernel chooses no experts".into())),
            Kernel::Gemm(tiling) => gemm::lower(&self, tiling, out),
            _ if self.prologue.is_some() => Err(Error::Unsupported("this kernel takes no prologue".into())),
            Kernel::SmallN(division) => small_n::lower(&self, division, out),
            Kernel::Simt(tiling) => simt::lower(&self, tiling, out),
        }
    }

    /// Experts' choices become batches. Where one matrix meets several batches, they become its columns if they can.
    fn arrange_columns(&mut self) {
        if self.ids.is_some() {
            [self.input.x, self.dst] = [self.input.x, self.dst].map(|tensor| tensor.permuted(CHOICES_AS_BATCHES));
            self.epilogue = self.epilogue.permuted(CHOICES_AS_BATCHES);
        } else if self.weights.rows() == self.weights.ne[1] && self.dst.rows() > self.dst.ne[1] {
            self.join_batches();
        }
    }

    fn join_batches(&mut self) -> Option<()> {
        let joined = |tensor: &Tensor| tensor.is_packed().then(|| tensor.reshaped([tensor.ne[0], tensor.rows(), 1, 1]));
        let (x, dst) = (joined(&self.input.x)?, joined(&self.dst)?);
        let epilogue = self.epilogue.reshaped(self.dst.ne, dst.ne)?;
        if let Some(prologue) = &mut self.prologue {
            *prologue = prologue.reshaped(self.input.x.ne, x.ne)?;
        }
        (self.input.x, self.dst, self.epilogue) = (x, dst, epilogue);
        Some(())
    }

    fn matrices(&self) -> u64 {
        1 + u64::from(self.gate.is_some())
    }

    /// The bytes of the weights that are in use.
    fn weight_bytes(&self) -> u64 {
        let experts = self.weights.ne[2];
        let bytes = self.matrices() * self.weights.bytes();
        self.ids.map_or(bytes, |ids| bytes / experts * ids.elements().min(experts))
    }

    /// A measure of the work, in weights, that compares matmuls which run side by side.
    pub fn effort(&self) -> u64 {
        let planes = self.ids.map_or(self.weights.ne[2] * self.weights.ne[3], |ids| ids.elements());
        let weights =
            (self.matrices() * self.weights.ne[0] * self.weights.ne[1]).saturating_mul(planes).min(MAX_EXTENT);
        // Blocks that are not whole aligned vectors take more loads.
        let scaled = |effort: u64, percent: u64| {
            if self.weights.ty.block_bytes().is_multiple_of(16) { effort } else { effort * percent / 100 }
        };
        match self.ids.map_or(self.dst.ne[1], |_| 1) {
            1 => scaled(weights.div_ceil(matvec::round_len(self)) * ROUND_EFFORT, tune("matvec.misaligned", 150)),
            // The widths at which a kernel waits for its loads of weights more than for anything else.
            2..=small_n::COLUMNS | 17..=32 => scaled(weights, tune("small_n.misaligned", 190)),
            _ => weights,
        }
    }

    /// This matmul's share of `whole`, rounded down so that the shares never add up to more.
    fn share_of(&self, whole: u64) -> u64 {
        (whole * self.device_share.own / self.device_share.whole).max(1)
    }

    /// Columns that each matrix meets; for experts, on average.
    fn columns_per_matrix(&self) -> u64 {
        self.dst.rows().div_ceil(self.weights.ne[2] * self.weights.ne[3])
    }

    pub fn has_siblings(&self) -> bool {
        self.device_share.own < self.device_share.whole
    }

    /// Whether the kernel for many columns takes the weights as they are, and rounds the input to their type as the CPU
    /// backend does.
    fn multiplies_bf16(&self, caps: &Caps) -> bool {
        self.weights.ty == Type::BF16 && caps.has(Feature::Bf16)
    }

    /// Whether the weights' type reaches past f16.
    fn has_wide_weights(&self) -> bool {
        self.weights.ty.is_wide_float()
    }
}

//! Matmuls, with what can be folded into them: a norm or a soft-max before; biases, a gate, sums and an
//! activation after.

mod convert_f16;
mod gemm;
mod gemm_tile;
pub mod hadamard;
mod matvec;
mod prologue;
mod simt;
mod small_n;

pub use self::prologue::Prologue;
use super::basic::layout::in_quads;
use super::{Entry, Lowering, ensure_shape, require_floats, require_type};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::op::Op;
use crate::quant::{RUN, Type};
use crate::tensor::Tensor;

/// Words 0 and 3 ask for a precision. Word 1 is a hint.
pub const OPS: &[Entry] = &[Entry::new(Op::MulMat, 2, 4, lower), Entry::new(Op::MulMatId, 3, 4, lower)];

const MAX_ADDENDS: usize = 2;

/// The parameters that name the coarsest form that the sums and the input may take. Zero leaves it to us.
const SUMS_WORD: usize = 0;
const COARSEST_WORD: usize = 3;
const PRECISION_F32: u32 = 10;
const PRECISION_BF16: u32 = 15;
const PRECISION_Q8: u32 = 30;

/// The dimensions of an expert matmul's input and result, with its choices and tokens as batches of one column.
const CHOICES_AS_BATCHES: [usize; 4] = [0, 3, 1, 2];

/// A norm, then MUL by one row of weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub eps: f32,
    /// Packed f32.
    pub weight: Tensor,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Input {
    pub x: Tensor,
    /// An RMS_NORM.
    pub norm: Option<Norm>,
}

/// A second matrix of the same type and geometry, whose matmul gates the first one's.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub weights: Tensor,
    /// There if the first matrix has them.
    pub biases: Option<Tensor>,
    pub op: Op,
    pub alpha: f32,
    pub limit: f32,
}

#[derive(Clone, Debug)]
pub struct Matmul {
    pub weights: Tensor,
    pub input: Input,
    pub prologue: Option<Prologue>,
    /// Each token's choice of experts.
    pub ids: Option<Tensor>,
    /// A packed row of f32 for each expert, added first.
    pub biases: Option<Tensor>,
    pub gate: Option<Gate>,
    /// A weight for each of one token's choices, whose results are then summed into one.
    pub combine: Option<Tensor>,
    /// Along each dimension, as long as the result or one element.
    pub addends: Vec<Tensor>,
    /// A factor, after the sums.
    pub gain: Option<f32>,
    /// A unary op without parameters, last of all.
    pub activation: Option<Op>,
    pub dst: Tensor,
    /// The coarsest form that the operands may be rounded to.
    pub coarsest: u32,
    /// The effort of this matmul, and of all that will run beside it: they share the device in that proportion.
    pub device_share: (u64, u64),
}

fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let matmul = Matmul::of(node)?;
    if hadamard::is_transform(node) { hadamard::lower(&matmul, out) } else { matmul.lower(out) }
}

/// Sums are always f32, so whoever asks for that wants the operands left alone too. So does whoever stores weights as
/// f32. Two computed tensors, as in a diffusion model's attention, may round to f16's 11 bits.
fn coarsest(node: &Node, weights: &Tensor) -> u32 {
    let is_exact = node.params[SUMS_WORD] == PRECISION_F32 || weights.ty == Type::F32 && !node.reads_only_results;
    if is_exact { PRECISION_F32 } else { node.params[COARSEST_WORD] }
}

impl Input {
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        std::iter::once(&self.x).chain(self.norm.as_ref().map(|norm| &norm.weight))
    }

    fn bind(&self, launch: Launch) -> Launch {
        launch.define("WIDE", self.tensors().all(is_whole_quads)).read("x", &self.x).optional(
            "NORM",
            self.norm,
            Norm::bind,
        )
    }
}

impl Norm {
    pub fn bind(launch: Launch, norm: Self) -> Launch {
        launch.read_address("norm_weight", &norm.weight).float("eps", norm.eps)
    }
}

/// Whether rows can be loaded as aligned vectors of four f32.
pub fn is_whole_quads(tensor: &Tensor) -> bool {
    tensor.ty == Type::F32 && in_quads([tensor])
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
            addends: Vec::new(),
            gain: None,
            activation: None,
            dst: node.dst,
            coarsest: coarsest(node, weights),
            device_share: (1, 1),
        })
    }

    /// Kernels load two values beside a result's sums. Biases take their place, except in a MoE combine.
    /// Models multiply a gated result again before they add to it.
    pub fn has_room_for_addend(&self) -> bool {
        self.gate.is_none() && (self.biases.is_none() || self.combine.is_some()) && self.addends.len() < MAX_ADDENDS
    }

    /// What workgroups read whatever part of the result they make, besides the input.
    pub fn tables(&self) -> impl Iterator<Item = Tensor> {
        let gate = self.gate.map_or([None; 2], |gate| [Some(gate.weights), gate.biases]);
        [Some(self.weights), self.biases, self.ids, self.combine].into_iter().chain(gate).flatten()
    }

    pub fn can_combine(&self, caps: &Caps) -> bool {
        matvec::can_combine(self, caps)
    }

    pub fn can_prepare(&self, prologue: &Prologue, caps: &Caps) -> bool {
        prologue::suits(self) && matvec::can_prepare(self, prologue, caps)
    }

    pub fn lower(mut self, out: &mut Lowering) -> Result<()> {
        if self.weights.ne[0] == 0 {
            // A sum of nothing. Fusion leaves these alone.
            return super::lower(&Node::new(Op::Fill, &[self.dst], self.dst), out);
        }
        if self.ids.is_some() {
            for tensor in [&mut self.input.x, &mut self.dst].into_iter().chain(&mut self.addends) {
                *tensor = tensor.permuted(CHOICES_AS_BATCHES);
            }
        } else {
            self.join_batches();
        }
        let caps = out.caps;
        if self.combine.is_some() || self.prologue.is_some() {
            matvec::lower(self, out)
        } else if let Some(division) = small_n::Division::choose(&self, &caps) {
            small_n::lower(&self, division, out)
        } else if let Some(tiling) =
            gemm_tile::Tiling::choose(&self, &caps).filter(|_| !matvec::is_better(&self, &caps))
        {
            gemm::lower(&self, tiling, out)
        } else if let Some(tiling) = simt::Tiling::choose(&self, &caps) {
            simt::lower(&self, tiling, out)
        } else {
            matvec::lower(self, out)
        }
    }

    /// Where one matrix meets several batches, and no operand has gaps, they become its columns.
    fn join_batches(&mut self) {
        let joined = |tensor: &Tensor| tensor.is_packed().then(|| tensor.reshaped([tensor.ne[0], tensor.rows(), 1, 1]));
        let repeats_alike = |addend: &Tensor| addend.is_packed() && [1, self.dst.rows()].contains(&addend.rows());
        if self.weights.rows() == self.weights.ne[1]
            && self.addends.iter().all(repeats_alike)
            && let Some((x, dst)) = joined(&self.input.x).zip(joined(&self.dst))
        {
            (self.input.x, self.dst, self.addends) = (x, dst, self.addends.iter().filter_map(joined).collect());
        }
    }

    /// Everything but the input, which kernels read in different forms, and the expert list.
    fn bind(&self, launch: Launch) -> Launch {
        let mut launch = launch.read("w", &self.weights).decoder("w", &self.least_aligned()).write("dst", &self.dst);
        launch = launch
            .define("GLU", self.gate.map_or(0, |gate| gate.op as u64))
            .define("ACTIVATION", self.activation.map_or(0, |op| op as u64))
            .define("ADDENDS", self.addends.len() as u64)
            .optional("HAS_GAIN", self.gain, |launch, gain| launch.float("gain", gain))
            .optional("BIASED", self.biases, |launch, biases| launch.read_address("biases", &biases));
        if self.weights.ne[0].is_multiple_of(RUN) {
            launch = launch.define("WHOLE_UNITS", true);
        }
        if let Some(gate) = &self.gate {
            launch = launch.read_address("gate", &gate.weights).float("alpha", gate.alpha).float("limit", gate.limit);
            launch = gate.biases.iter().fold(launch, |launch, biases| launch.read_address("gate_biases", biases));
        }
        for (name, addend) in ["addend0", "addend1"].into_iter().zip(&self.addends) {
            launch = launch.read(name, addend);
        }
        launch.flops((2 * self.matrices() * self.weights.ne[0]).saturating_mul(self.dst.elements()))
    }

    fn least_aligned(&self) -> Tensor {
        let gate = self.gate.map_or(self.weights, |gate| gate.weights);
        std::cmp::min_by_key(self.weights, gate, Tensor::row_alignment)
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

    /// A measure of the work that compares matmuls of one input.
    pub fn effort(&self) -> u64 {
        let weights = self.matrices() * self.weights.ne[0] * self.weights.ne[1];
        // Blocks that are not whole aligned vectors take more loads.
        let scaled = |effort: u64, percent: u64| {
            if self.weights.ty.block_bytes().is_multiple_of(16) { effort } else { effort * percent / 100 }
        };
        match self.dst.ne[1] {
            1 => scaled(weights.div_ceil(matvec::round_len(self)), tune("matvec.misaligned", 150)),
            2..=small_n::COLUMNS => scaled(weights, tune("small_n.misaligned", 190)),
            _ => weights,
        }
    }

    /// This matmul's share of `whole`, rounded down so that the shares never add up to more.
    fn share_of(&self, whole: u64) -> u64 {
        (whole * self.device_share.0 / self.device_share.1).max(1)
    }

    /// Columns that each matrix meets; for experts, on average.
    fn columns_per_matrix(&self) -> u64 {
        self.dst.rows().div_ceil(self.weights.ne[2] * self.weights.ne[3])
    }

    /// Whether the weights' type reaches past f16.
    fn has_wide_weights(&self) -> bool {
        self.weights.ty.is_wide_float()
    }

    /// What the kernels on cooperative matrices need to know of the weights' type.
    fn bind_range(&self, launch: Launch) -> Launch {
        let is_quantised = self.weights.ty.is_quantised();
        launch.define("FLOAT_WEIGHTS", !is_quantised).define("MAY_NOT_FIT", is_quantised || self.has_wide_weights())
    }

    fn may_use_q8(&self) -> bool {
        self.coarsest == 0 || self.coarsest >= PRECISION_Q8
    }

    /// Scaled f16 has the range of bf16, and more precision.
    fn may_use_f16(&self) -> bool {
        self.coarsest == 0 || self.coarsest >= PRECISION_BF16
    }
}

/// No decoder's unit is longer than this.
const MAX_UNIT: u64 = 4 * RUN;

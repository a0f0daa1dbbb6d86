//! GATED_DELTA_NET as a [`Recurrence`], with the work on its inputs that its kernel can do as well.

use super::Extras;
use super::recurrence::{Operand, Recurrence, operand};
use crate::caps::Caps;
use crate::error::Result;
use crate::expr::Expr;
use crate::feature::Feature;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::op::Op;
use crate::ops::basic::layout::QUAD;
use crate::ops::movement::detached;
use crate::ops::{Lowering, ensure_shape, require_type};
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

/// A thread holds all the taps of a channel.
const MAX_TAPS: u64 = 8;
/// With more tokens than these, repeating the norms in every lane group, or in every workgroup, costs more than their
/// phase.
const MAX_LANE_GROUP_NORMS: u64 = 4;
const MAX_WORKGROUP_NORMS: u64 = 32;
/// A lane group is no narrower than a head of this size.
const MIN_STAGED_HEAD: u64 = 16;

/// RMS_NORM or L2_NORM, and a factor after it.
#[derive(Clone, Copy, Debug)]
pub struct HeadNorm {
    pub op: Op,
    pub eps: f32,
    pub factor: f32,
}

/// Some channels of one token's SSM_CONV.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    /// The convolution's state, the token, and the taps.
    tensors: [Tensor; 3],
}

/// What makes the queries, the keys and the values.
#[derive(Clone, Debug)]
pub struct Filters {
    pub of: [Filter; 3],
    /// It has no operands.
    pub epilogue: Expr,
}

/// What every workgroup does for itself: the filters, and then the norms of the queries and the keys.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub filters: Option<Filters>,
    pub norms: Option<[HeadNorm; 2]>,
}

impl Filter {
    /// The channels that make `heads`, a view of the `result` of a convolution that has its token as a third source.
    pub fn of(conv: &Node, result: &Tensor, heads: &Tensor) -> Option<Self> {
        let [older, taps, newest] = conv.srcs().ok().filter(|_| conv.op == Op::SsmConv)?;
        let ([len, count, _, sequences], all) = (heads.ne, result.ne[0]);
        let first = heads.offset.checked_sub(result.offset)? / result.ty.block_bytes();
        let channels = Some(first..first + len * count).filter(|channels| channels.end <= all)?;
        let whole = result.sliced(0, channels.clone());
        let shaped =
            Tensor { ne: [len, count, 1, sequences], nb: [whole.nb[0], len * whole.nb[0], 0, whole.nb[2]], ..whole };
        let fits = result.ne == [all, 1, sequences, 1]
            && heads.is_same_view(&shaped)
            && taps.ne[0] <= MAX_TAPS
            && [older.ne, newest.ne, taps.ne]
                == [[taps.ne[0] - 1, all, sequences, 1], [1, all, sequences, 1], [taps.ne[0], all, 1, 1]];
        fits.then(|| Self { tensors: [older, newest, taps].map(|tensor| tensor.sliced(1, channels.clone())) })
    }
}

impl Filters {
    fn bind(&self, mut launch: Launch, dst: &Tensor, out: &mut Lowering) -> Result<Launch> {
        const NAMES: [[&str; 3]; 3] =
            [["q_older", "q_newest", "q_taps"], ["k_older", "k_newest", "k_taps"], ["v_older", "v_newest", "v_taps"]];
        let taps = self.of[0].tensors[2].ne[0];
        for (filter, names) in self.of.iter().zip(NAMES) {
            require!(filter.tensors[2].ne[0] == taps && filter.tensors[2].ty.is_float(), "the filters differ");
            for (tensor, name) in filter.tensors.iter().zip(names) {
                let tensor = detached(out, tensor, dst)?;
                launch = launch.fixed(|launch| launch.read_strides(name, &tensor));
            }
        }
        Ok(launch.define("TAPS", taps).constant_prologue(&self.epilogue))
    }
}

impl Inputs {
    /// What the kernel reads besides its node's sources.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.filters.iter().flat_map(|filters| &filters.of).flat_map(|filter| &filter.tensors)
    }
}

/// Whether a head is one quad in each of some threads of a subgroup, on its way to shared memory.
fn stages_norms(len: u64, caps: &Caps) -> bool {
    caps.has(Feature::Subgroups) && len.is_power_of_two() && (MIN_STAGED_HEAD..=QUAD * caps.subgroup).contains(&len)
}

/// Whether it pays to have [`Inputs::norms`], for values of this shape.
pub fn takes_norms([len, _, tokens, _]: [u64; DIMS], caps: &Caps) -> bool {
    tokens <= if stages_norms(len, caps) { MAX_WORKGROUP_NORMS } else { MAX_LANE_GROUP_NORMS }
}

pub fn lower(node: &Node, extras: &Extras, out: &mut Lowering) -> Result<()> {
    let inputs = &extras.inputs;
    let [q, k, v, g, beta, initial] = node.srcs()?;
    require_type(Type::F32, [v, g, beta])?;
    let [len, heads, tokens, sequences] = v.ne;
    for shared in [q, k] {
        ensure!(
            shared.ne[0] == len && shared.ne[2] == tokens && shared.ne[1] > 0 && sequences.is_multiple_of(shared.ne[3]),
            "{shared} does not repeat to the shape of {v}"
        );
    }
    let varies = g.ne[0] != 1;
    ensure_shape("the gate", g, [if varies { len } else { 1 }, heads, tokens, sequences])?;
    ensure_shape("beta", beta, [1, heads, tokens, sequences])?;
    ensure_shape("the state", initial, [len, len, heads, sequences])?;
    let launch = out
        .launch("recurrent/delta_net")
        .define("DECAY_VARIES", varies)
        .define("STAGES_NORMS", inputs.norms.is_some() && inputs.filters.is_none() && stages_norms(len, &out.caps))
        .optional("NORMS", inputs.norms, |launch, [query, key]| {
            let settings = [query.eps, query.factor, key.eps, key.factor].map(|number| number.to_bits().into());
            let launch = launch.define("QUERY_NORM", query.op).define("KEY_NORM", key.op);
            launch.fixed(|launch| launch.uvec4("norm_settings", settings))
        })
        .uvec4("sharing", [q.ne[1], sequences / q.ne[3].max(1), k.ne[1], sequences / k.ne[3].max(1)]);
    let operands: [Operand; 5] = [operand!(q), operand!(k), operand!(g), operand!(v), operand!(beta)];
    let gates: [Operand; 2] = [operand!(g), operand!(beta)];
    let (launch, own_vectors, (vectors, others)) = match &inputs.filters {
        Some(filters) => (filters.bind(launch, &node.dst, out)?, 2, gates.split_at(varies.into())),
        None => (launch, 0, operands.split_at(if varies { 3 } else { 2 })),
    };
    let snapshots = node.count(0)?;
    let initial = *initial;
    Recurrence { len, shape: v.ne, snapshots, transposed: false, initial, ids: None, own_vectors, vectors, others }
        .lower(out, launch.epilogue(&extras.epilogue, v.ne), &node.dst, extras)
}

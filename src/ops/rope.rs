//! Rotary position embedding, with what can be folded into it: a norm of each head before, and an epilogue or a
//! cache write after.

use std::f32::consts::TAU;

use super::{Entry, Lowering, ensure_shape, require_floats, require_type};
use crate::caps::Caps;
use crate::error::Result;
use crate::expr::{Expr, Norm};
use crate::feature::Feature;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::op::Op;
use crate::quant::Type;
use crate::tensor::Tensor;

pub const OPS: &[Entry] =
    &[Entry::new(Op::Rope, 3, 16, lower).in_place_on(1), Entry::new(Op::RopeBack, 3, 16, lower).in_place_on(1)];

/// Parameter words.
const DIMS: usize = 1;
const MODE: usize = 2;
const UNROUNDED: usize = 3;
const TRAINED_CONTEXT: usize = 4;
const BASE: usize = 5;
const FREQUENCY_SCALE: usize = 6;
const EXTRAPOLATION: usize = 7;
const MAGNITUDE: usize = 8;
const BETA_FAST: usize = 9;
const BETA_SLOW: usize = 10;
const SECTIONS: usize = 11;
const OFFSET: usize = 15;

/// Modes.
const NORMAL: u64 = 0;
const NEOX: u64 = 2;
const MULTI: u64 = 8;
const VISION: u64 = 24;
const INTERLEAVED: u64 = 40;

/// With a norm, a lane group of at least this many threads holds a head, in at most this many pairs each.
const NORM_LANES: u64 = 32;
const MAX_PAIRS: u64 = 16;
/// Heads that share a thread's sines, once there are enough rows to fill the device anyway.
const SHARED_HEADS: u64 = 4;
const ROWS_PER_CORE: u64 = 16;

#[derive(Clone)]
pub struct Rotation {
    /// The ROPE node.
    pub node: Node,
    pub input: Tensor,
    pub norm: Option<Norm>,
    /// Empty where there is a row list.
    pub epilogue: Expr,
    pub dst: Tensor,
    /// Where along the result's dimension 2 each token goes.
    pub row_list: Option<Tensor>,
}

fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    Rotation::of(node)?.lower(out)
}

/// The frequencies, with YaRN's ramp between the pairs that turn often over the trained context and those that do not.
fn frequencies(launch: Launch, node: &Node) -> Launch {
    const NARROWEST_RAMP: f32 = 0.001;
    const YARN_GAIN: f32 = 0.1;
    let (dims, base, scale) = (node.int(DIMS) as f32, node.float(BASE), node.float(FREQUENCY_SCALE));
    let pair_turning =
        |word| dims * (node.int(TRAINED_CONTEXT) as f32 / (node.float(word) * TAU)).ln() / (2.0 * base.ln());
    let (mut start, mut end) = (pair_turning(BETA_FAST), pair_turning(BETA_SLOW));
    if node.params[UNROUNDED] == 0 {
        (start, end) = (start.floor(), end.ceil());
    }
    let (start, end) = (start.max(0.0), end.min(dims - 1.0));
    let yarn = node.float(EXTRAPOLATION) != 0.0;
    launch
        .float("log2_ratio", base.powf(-2.0 / dims).log2())
        .float("frequency_scale", scale)
        .float("extrapolation", node.float(EXTRAPOLATION))
        .float("ramp_start", if yarn { start } else { 0.0 })
        .float("ramp_slope", if yarn { (end - start).max(NARROWEST_RAMP).recip() } else { 0.0 })
        .float("magnitude", node.float(MAGNITUDE) * if yarn { 1.0 - YARN_GAIN * scale.ln() } else { 1.0 })
        .float("direction", if node.op == Op::RopeBack { -1.0 } else { 1.0 })
}

impl Rotation {
    pub fn of(node: &Node) -> Result<Self> {
        let input = *node.src(0)?;
        require_floats([&input, &node.dst])?;
        ensure_shape("the result", &node.dst, input.ne)?;
        Ok(Self { node: node.clone(), input, norm: None, epilogue: Expr::default(), dst: node.dst, row_list: None })
    }

    pub fn can_normalise(input: &Tensor, caps: &Caps) -> bool {
        caps.has(Feature::Subgroups) && input.ne[0] <= 2 * MAX_PAIRS * NORM_LANES
    }

    /// Checks the parameters, and returns what adds the arguments of `rope/angles.glsl`.
    pub fn angles(&self) -> Result<impl FnOnce(Launch) -> Launch> {
        let (node, [len, _, tokens, _]) = (&self.node, self.input.ne);
        let (dims, mode, offset) = (node.count(DIMS)?, node.count(MODE)?, node.count(OFFSET)?);
        require!([NORMAL, NEOX, MULTI, VISION, INTERLEAVED].contains(&mode), "mode {mode} has no known meaning");
        require!(node.params[0] == 0 && node.params[UNROUNDED] <= 1, "parameter word 0 or 3 has no known meaning");
        let pairs = if mode == VISION { dims } else { dims / 2 };
        ensure!(
            [len, dims, offset].iter().all(|count| count.is_multiple_of(2)) && offset + 2 * pairs <= len,
            "{dims} dimensions from {offset} are not whole pairs in a row of {len}"
        );
        let sections = [0, 1, 2, 3].map(|section| u64::from(node.params[SECTIONS + section]));
        let axes = if mode & MULTI == 0 { 1 } else { 4 };
        ensure!(
            axes == 1 || (1..=len).contains(&sections.iter().sum()),
            "sections {sections:?} do not fit a row of {len}"
        );
        let (positions, factors) = (node.src(1)?, node.optional_src(2));
        require_type(Type::I32, [positions])?;
        require_type(Type::F32, factors)?;
        ensure!(
            positions.rows() > 0 && positions.ne[0] >= axes * tokens,
            "{positions} is too few positions for {tokens} tokens"
        );
        ensure!(
            factors.is_none_or(|factors| factors.rows() > 0 && factors.ne[0] >= pairs.max(1)),
            "there are too few frequency factors"
        );

        Ok(move |launch| {
            frequencies(launch, node)
                .define("MODE", mode)
                .read("positions", positions)
                .optional("FACTORS", factors, |launch, factors| launch.read("factors", factors))
                .uvec4("sections", sections)
                .uint("first_pair", offset / 2)
                .uint("pairs", pairs)
        })
    }

    pub fn lower(&self, out: &mut Lowering) -> Result<()> {
        let [len, heads, tokens, batches] = self.input.ne;
        let launch = self.angles()?(out.launch("rope/rope"));
        let lanes = if self.norm.is_some() { out.caps.subgroup.max(NORM_LANES) } else { len / 2 };
        let shared_heads = if self.input.rows() >= ROWS_PER_CORE * out.caps.cores { SHARED_HEADS } else { 1 };
        let launch = launch
            .define("PAIRS", (len / 2).div_ceil(lanes))
            .define("HEADS", shared_heads)
            .read("a", &self.input)
            .write("dst", &self.dst)
            .optional("ROW_LIST", self.row_list, |launch, list| launch.read("row_list", &list))
            .optional("NORM", self.norm, |launch, norm| launch.norm(norm).define("LANE_GROUP", lanes))
            .epilogue(&self.epilogue, self.input.ne)
            .uint("lanes", lanes);
        out.push(
            launch.threads(lanes * heads.div_ceil(shared_heads) * tokens * batches).traffic(2 * self.input.bytes()),
        )
    }
}

//! The host's side of `recurrent/recurrence.glsl`, which runs every linear recurrence.

use super::Extras;
use super::states::{States, strides};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::kernel::Launch;
use crate::ops::basic::layout::{QUAD, in_quads};
use crate::ops::movement::{copy, detached};
use crate::ops::{Lowering, require_type};
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

const WORKGROUP: u64 = 128;
const QUAD_BYTES: u64 = 16;
/// Quads of state that a thread may hold, and quads of the next tokens that it may load ahead.
const MAX_HELD_QUADS: u64 = 8;
const MAX_AHEAD_QUADS: u64 = 10;
/// Enough threads on a core to hide one token's chain of dependent steps.
const BUSY_THREADS: u64 = 192;
/// A stretch of tokens is unrolled. One that updates more quads than this runs slower, unless it is of the shortest.
const STRETCH_QUADS: u64 = 32;
const SHORTEST_STRETCH: u64 = 8;
/// With so few tokens, fetching a long stretch's code takes more time than it saves.
const FEW_TOKENS: u64 = 32;
const FEW_TOKENS_STRETCH: u64 = 4;
/// What a thread needs besides its quads.
const BASE_REGISTERS: u64 = 64;

/// An argument: the names of its address and of its strides in the shader, and the tensor.
pub type Operand<'a> = (&'static str, &'static str, &'a Tensor);

/// An [`Operand`] that the shader knows by the name of this variable.
macro_rules! operand {
    ($tensor:ident) => {
        (stringify!($tensor), concat!(stringify!($tensor), "_strides"), &$tensor)
    };
}
pub(super) use operand;

/// Every head of every sequence has a state of `rows` by `len`, and each token gives one result for each row.
pub struct Recurrence<'a> {
    pub len: u64,
    /// Rows, heads, tokens and sequences: the shape of the results, which the states follow in the node's result.
    pub shape: [u64; DIMS],
    /// How many of the latest states are kept.
    pub snapshots: u64,
    /// Whether states are stored with neighbouring rows side by side.
    pub transposed: bool,
    /// As they are stored.
    pub initial: Tensor,
    /// Which of them each sequence starts from.
    pub ids: Option<Tensor>,
    /// Vectors before these that the kernel works out, for its only token.
    pub own_vectors: u64,
    /// What a token gives for each element of a row, and all rows of a head share.
    pub vectors: &'a [Operand<'a>],
    pub others: &'a [Operand<'a>],
}

/// How threads divide a state: a lane group holds `rows` rows, and each member `parts` quads of each.
struct Division {
    lane_group: u64,
    parts: u64,
    rows: u64,
    /// Tokens that pass through shared memory at a time.
    stretch: u64,
    /// Whether a thread has the registers to work on several tokens at once.
    is_unrolled: bool,
}

impl Recurrence<'_> {
    fn vector_count(&self) -> u64 {
        self.own_vectors + self.vectors.len() as u64
    }

    fn division(&self, caps: &Caps) -> Result<Division> {
        let quads = self.len.div_ceil(QUAD);
        let widest = if caps.has(Feature::Subgroups) { caps.subgroup.min(32) } else { 8 };
        // Narrower lane groups, and rows that share a thread's reads of shared memory, save work but leave fewer
        // threads.
        let all_rows = self.shape[0] * self.shape[1] * self.shape[3];
        let is_busy = |threads: u64| {
            threads
                >= caps.cores
                    * tune(
                        "recurrence.threads",
                        if self.shape[2] > FEW_TOKENS { BUSY_THREADS / 2 } else { BUSY_THREADS },
                    )
        };
        let wanted_parts = tune("recurrence.parts", if is_busy(all_rows * quads / 4) { 4 } else { 2 });
        let lane_group = (1 << (quads / wanted_parts.max(1)).max(4).ilog2())
            .min(widest)
            .max(quads.div_ceil(MAX_HELD_QUADS).next_power_of_two());
        let parts = quads.div_ceil(lane_group);
        let spare_quads = caps.registers().per_thread.saturating_sub(BASE_REGISTERS) / QUAD;
        let is_unrolled = (2 * self.vector_count() + 1) * parts <= spare_quads;
        // A long recurrence lasts as long as its fullest core's workgroups do.
        let is_uneven =
            |groups: u64| self.shape[2] > FEW_TOKENS && (caps.cores + 1..=caps.cores * 3 / 2).contains(&groups);
        let suits = |rows: &u64| {
            is_unrolled
                && !is_uneven(all_rows / rows * lane_group / WORKGROUP)
                && rows * parts <= MAX_HELD_QUADS
                && rows * WORKGROUP / lane_group <= self.shape[0]
                && is_busy(all_rows / rows * lane_group)
        };
        let rows = [4, 2].into_iter().find(suits).unwrap_or(1);

        let token_quads = self.vector_count() * lane_group * parts + rows * WORKGROUP / lane_group;
        let room = (caps.max_shared_bytes / QUAD_BYTES - WORKGROUP / QUAD).min(MAX_AHEAD_QUADS * WORKGROUP);
        require!(lane_group <= WORKGROUP && token_quads <= room, "a state with rows of {} is too large", self.len);
        let stretch = (STRETCH_QUADS / (rows * parts)).clamp(SHORTEST_STRETCH, 2 * SHORTEST_STRETCH);
        let stretch = if self.shape[2] <= FEW_TOKENS { FEW_TOKENS_STRETCH } else { stretch };
        let longest = if self.shape[2] == 1 { 1 } else { tune("recurrence.stretch", stretch).next_power_of_two() };
        // A short stretch is loaded ahead with a quad of each vector in a thread.
        let longest = if is_unrolled {
            longest
        } else {
            longest.min((WORKGROUP / (lane_group * parts).next_power_of_two()).max(1))
        };
        Ok(Division { lane_group, parts, rows, stretch: (1 << (room / token_quads).ilog2()).min(longest), is_unrolled })
    }

    /// `launch` has the inputs and the epilogue of the `extras`.
    pub fn lower(&self, out: &mut Lowering, launch: Launch, dst: &Tensor, extras: &Extras) -> Result<()> {
        let [rows, heads, tokens, sequences] = self.shape;
        let operands = || self.vectors.iter().chain(self.others);
        require_type(Type::F32, self.vectors.iter().map(|operand| operand.2).chain([&self.initial, dst]))?;
        let steps = self.snapshots.checked_mul(self.len).and_then(|steps| steps.checked_add(tokens));
        ensure!(self.snapshots > 0, "at least one state must be kept");
        ensure!(
            self.len > 0 && steps.and_then(|steps| steps.checked_mul(rows * heads * sequences)) == Some(dst.elements()),
            "{dst} is not the size of results {:?} and {} states",
            self.shape,
            self.snapshots
        );
        if !dst.is_packed() {
            // Snapshots from before the first token stay as they were.
            let packed = out.scratch(dst.ty, dst.ne);
            copy(out, dst, &packed)?;
            self.lower(out, launch, &packed, extras)?;
            return copy(out, &packed, dst);
        }

        let results = extras.results.unwrap_or(*dst).reshaped(self.shape);
        let all_states = [self.len, rows, heads, sequences * self.snapshots];
        let states = States {
            initial: if extras.gather.is_some() { self.initial } else { detached(out, &self.initial, dst)? },
            ids: self.ids.map(|ids| detached(out, &ids, dst)).transpose()?,
            own: Tensor { offset: dst.offset + results.bytes(), ..*dst }.reshaped(all_states),
        };
        let states = extras.gather.into_iter().try_fold(states, States::gathered)?;
        let mut launch = launch.workgroup(WORKGROUP);
        let mut quads = true;
        for (index, (name, strides_name, tensor)) in operands().enumerate() {
            let tensor = detached(out, tensor, dst)?;
            quads &= index >= self.vectors.len() || in_quads([&tensor]);
            launch = launch.read_address(name, &tensor).uvec4(strides_name, strides(&tensor));
        }

        let next = extras.states.map(|next| next.reshaped(all_states));
        launch = states.bind(launch, next, if self.transposed { [1, 0, 2, 3] } else { [0, 1, 2, 3] }, out)?;

        let division = self.division(&out.caps)?;
        // The shader counts a little past the last of each.
        crate::narrow::to_u32("the number of tokens or rows", tokens.max(rows) + (1 << 16))?;
        crate::narrow::to_u32("the number of states", all_states[3])?;
        if tokens > 1 && out.caps.strides_lanes() {
            launch = launch.define("STRIDED_LANES", true);
        }
        let launch = launch
            .define("LEN", self.len)
            .define("VECTORS", self.vector_count())
            .define("OWN_VECTORS", self.own_vectors)
            .define("LANE_GROUP", division.lane_group)
            .define("PARTS", division.parts)
            .define("ROWS", division.rows)
            .define("STRETCH", division.stretch)
            .define("UNROLLED", division.is_unrolled)
            .define("VECTOR_QUADS", quads)
            .write_address("results", &results)
            .uvec4("results_strides", strides(&results))
            .uvec4("shape", self.shape)
            .uint("snapshots", self.snapshots)
            .groups(rows.div_ceil(division.rows * WORKGROUP / division.lane_group) * heads * sequences);
        let traffic = 2 * dst.bytes() + self.vectors.iter().map(|operand| operand.2.bytes()).sum::<u64>();
        out.push(launch.flops(results.elements().saturating_mul(8 * self.len)).traffic(traffic))
    }
}

//! Launches `matmul/dots.comp`, the kernel for small matmuls of f32.

use super::{Input, Matmul, is_whole_quads};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::ops::Lowering;
use crate::ops::basic::layout::QUAD;
use crate::ops::candidate::even_part;
use crate::ops::movement::detached;

pub const SHADER: &str = "matmul/dots";
const WORKGROUP: u64 = 256;
/// Of a tile, in rows and in columns.
const MAX_SIDE: u64 = 4;
/// Shorter rows would leave most threads idle.
const MIN_LEN: u64 = 512;
/// With more columns, or more tiles for each core, kernels that keep their input in shared memory load less.
const MAX_COLUMNS: u64 = 64;
const MAX_CORE_TILES: u64 = 8;
/// With more, a core would not hold two workgroups.
const MAX_REGISTERS: u64 = 128;
const MAX_STEPS: u64 = 4;
/// What a thread needs besides the quads that it has in flight.
const BASE_REGISTERS: u64 = 48;

/// Rows and columns.
#[derive(Clone, Copy, Debug)]
pub struct Tile([u64; 2]);

impl Tile {
    /// None where this kernel cannot do the matmul, or should not.
    pub fn choose(matmul: &Matmul, caps: &Caps) -> Option<Self> {
        let Matmul { weights, dst, ids: None, gate: None, prologue: None, .. } = matmul else { return None };
        let is_usable = caps.has(Feature::MatVec)
            && caps.has(Feature::Subgroups)
            && matmul.input.tensors().chain([weights]).all(is_whole_quads)
            && dst.rows() == dst.ne[1]
            && dst.ne[1] <= MAX_COLUMNS
            && weights.ne[0] >= MIN_LEN;
        // No more rows than columns, and no fewer tiles than most of the cores.
        let columns = dst.ne[1].next_power_of_two().min(MAX_SIDE);
        let halved = |&Self([rows, _]): &Self| (rows > 1).then_some(Self([rows / 2, columns]));
        let is_enough = |tile: &Self| tile.0[0] == 1 || 4 * tile.count(matmul) >= 3 * caps.cores;
        let tile = std::iter::successors(is_usable.then_some(Self([columns, columns])), halved).find(is_enough)?;
        (tile.count(matmul) <= caps.cores * tune("dots.core_tiles", MAX_CORE_TILES)).then_some(tile)
    }

    fn count(self, matmul: &Matmul) -> u64 {
        matmul.dst.ne[0].div_ceil(self.0[0]) * matmul.dst.ne[1].div_ceil(self.0[1])
    }
}

pub fn lower(matmul: &Matmul, tile: Tile, out: &mut Lowering) -> Result<()> {
    let (caps, Tile([rows, columns]), groups) = (out.caps, tile, tile.count(matmul));
    // Some workgroups would store before others have read.
    let input = Input { x: detached(out, &matmul.input.x, &matmul.dst)?, ..matmul.input };
    let threads = tune("dots.threads", WORKGROUP).min(caps.max_workgroup);
    let room =
        caps.registers().uncrowded.min(MAX_REGISTERS).saturating_sub(BASE_REGISTERS) / (QUAD * (rows + columns + 1));
    let steps = even_part(matmul.weights.ne[0].div_ceil(QUAD * threads), room.clamp(1, MAX_STEPS));

    let launch = out.launch(SHADER).tuned(Feature::MatVec).workgroup(threads);
    let launch = matmul.bind_router(launch, groups, out);
    let launch = matmul
        .bind(input.bind(launch))
        .define("ROWS", rows)
        .define("COLUMNS", columns)
        .define("STEPS", steps)
        .define("EXPERTS", false)
        .headroom("the row length", matmul.weights.ne[0] + QUAD * steps * threads);
    out.push(launch.groups(groups).traffic(matmul.weight_bytes() + input.x.bytes() + matmul.dst.bytes()))
}

//! ARGSORT: a stable merge sort, in shared memory while runs fit there.

use crate::error::Result;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::narrow;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
use crate::quant::Type;
use crate::tensor::Tensor;

/// Elements that a workgroup sorts. The largest fills the shared memory that every device has.
const TILES: [u64; 3] = [256, 1024, 2048];
const WIDEST_GROUP: u64 = 1024;
const MERGE_GROUP: u64 = 128;
/// Runs that one pass through memory merges.
const WAYS: u64 = 4;

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let src = node.src(0)?;
    require_indexable(src, &node.dst)?;
    ensure_shape("the result", &node.dst, src.ne)?;
    let order = node.count(0)?;
    ensure!(order <= 1, "the order is {order}, where 0 is ascending and 1 is descending");
    push(src, &node.dst, order == 1, out)
}

/// Checks the types of an op that stores columns of `src` in `dst`.
pub fn require_indexable(src: &Tensor, dst: &Tensor) -> Result<()> {
    require_floats([src])?;
    require_type(Type::I32, [dst])?;
    ensure!(i32::try_from(src.ne[0]).is_ok(), "an i32 cannot index the columns of {src}");
    Ok(())
}

/// Stores the first columns of each row in sorted order: as many as `dst` has room for.
pub fn push(src: &Tensor, dst: &Tensor, descending: bool, out: &mut Lowering) -> Result<()> {
    let (columns, rows) = (src.ne[0], src.rows());
    let tile = TILES.into_iter().find(|&tile| tile >= columns).unwrap_or(TILES[TILES.len() - 1]);
    let mut run = columns.next_power_of_two().min(tile);
    let runs_per_row = columns.div_ceil(run);
    narrow::to_u32("the number of rows", (rows * runs_per_row).next_multiple_of(tile / run))?;
    let mut launch = out
        .launch("sampling/sort_tile")
        .workgroup(1 << tile.min(WIDEST_GROUP).min(out.caps.max_workgroup).ilog2())
        .define("TILE", tile)
        .read("src", src)
        .uint("descending", descending.into())
        .uint("run_bits", run.ilog2().into())
        .uint("runs_per_row", runs_per_row)
        .groups((rows * runs_per_row).div_ceil(tile / run));

    // Passes take turns with two pairs of buffers.
    let buffers = [(); 2].map(|()| [(); 2].map(|()| out.scratch(Type::I32, src.ne)));
    for [keys, sorted] in buffers.iter().cycle() {
        if run >= columns {
            break;
        }
        out.push(launch.define("LAST", false).write("dst", sorted).write("dst_keys", keys))?;
        launch = merge(keys, sorted, run, out);
        run *= WAYS;
    }
    out.push(launch.define("LAST", true).write("dst", dst))
}

fn merge(keys: &Tensor, columns: &Tensor, run: u64, out: &Lowering) -> Launch {
    let launch = out.launch("sampling/sort_merge").workgroup(MERGE_GROUP).define("WAYS", WAYS);
    let groups = keys.ne[0].div_ceil(MERGE_GROUP) * keys.rows();
    launch.read("keys", keys).read("columns", columns).uint("run", run).groups(groups)
}

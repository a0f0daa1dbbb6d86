//! ARGMAX and TOP_K.

use super::sort::{self, require_indexable};
use crate::caps::Caps;
use crate::error::Result;
use crate::feature::Feature;
use crate::graph::Node;
use crate::ops::basic::layout::{QUAD, in_quads};
use crate::ops::basic::rows::{self, Outcome};
use crate::ops::{Lowering, ensure_shape};
use crate::quant::Type;

/// Rows up to this long share a workgroup of the sort, which beats a workgroup each.
const SHORT_ROW: u64 = 256;
/// Threads and quads a thread, by the length of the segment that they hold.
const SHAPES: [(u64, u64); 3] = [(256, 1), (256, 4), (1024, 4)];
/// A pass that does not finish must shorten its row this many times.
const LEAST_SHRINK: u64 = 4;

pub fn argmax(node: &Node, out: &mut Lowering) -> Result<()> {
    let (src, dst) = (node.src(0)?, &node.dst);
    require_indexable(src, dst)?;
    ensure_shape("the source", src, [src.ne[0], src.ne[1], 1, 1])?;
    ensure_shape("the result", dst, [src.ne[1], 1, 1, 1])?;
    let launch = out.launch("sampling/argmax").define("QUADS", in_quads([src])).read("src", src).write("dst", dst);
    rows::push(out, launch, src.ne, Outcome::Report)
}

/// The threads and quads a thread for one pass over rows of `columns`, unless `k` is too large for any.
fn pass_shape(columns: u64, k: u64, caps: &Caps) -> Option<(u64, u64)> {
    // Without subgroups, each thread needs its own shared memory for the scans.
    let widest = if caps.has(Feature::Subgroups) { caps.max_workgroup } else { caps.max_workgroup.min(SHAPES[0].0) };
    let shapes = SHAPES.map(|(threads, per_thread)| (1 << threads.min(widest).ilog2(), per_thread));
    let holds = |&(threads, per_thread): &(u64, u64)| threads * per_thread * QUAD;
    let [_, middle, largest] = shapes;
    let finishes = shapes.into_iter().find(|shape| holds(shape) >= columns);
    // Short segments spread over more cores, which pays if the next pass is short too.
    let spreads = (columns.div_ceil(holds(&middle)) * k <= holds(&middle)).then_some(middle);
    finishes.or(spreads).or((k * LEAST_SHRINK <= holds(&largest)).then_some(largest))
}

/// Each pass keeps the best of each segment, until a row is one segment. The order in a result row has no meaning.
pub fn top_k(node: &Node, out: &mut Lowering) -> Result<()> {
    let (src, dst) = (node.src(0)?, &node.dst);
    require_indexable(src, dst)?;
    let [k, ne1, ne2, ne3] = dst.ne;
    ensure_shape("the source", src, [src.ne[0], ne1, ne2, ne3])?;
    ensure!(k <= src.ne[0], "a row of {src} does not have {k} values");
    if src.ne[0] <= SHORT_ROW {
        return sort::push(src, dst, true, out);
    }

    let (mut values, mut columns) = (*src, None);
    while let Some((threads, per_thread)) = pass_shape(values.ne[0], k, &out.caps) {
        let segment = threads * per_thread * QUAD;
        let segments = values.ne[0].div_ceil(segment);
        let launch = out
            .launch("sampling/select")
            .workgroup(threads)
            .define("PER_THREAD", per_thread)
            .define("LAST", segments == 1)
            .optional("RESUMES", columns, |launch, columns| launch.read("src_columns", &columns))
            .read("src", &values)
            .uint("k", k)
            .uint("segments", segments)
            .groups(segments * src.rows());
        if segments == 1 {
            return out.push(launch.write("dst", dst));
        }
        let kept = [values.ne[0] / segment * k + (values.ne[0] % segment).min(k), ne1, ne2, ne3];
        let (keys, origins) = (out.scratch(Type::I32, kept), out.scratch(Type::I32, kept));
        out.push(launch.write("dst", &origins).write("dst_keys", &keys))?;
        (values, columns) = (keys, Some(origins));
    }
    sort::push(src, dst, true, out)
}

//! Unary and binary ops and gated linear units, alone or in any mixture; and expressions with several norms of a row.

use smallvec::{SmallVec, smallvec};

use super::layout::{QUAD, in_quads, merge_dimensions};
use super::soft_max;
use crate::caps::Caps;
use crate::error::{Error, Result};
use crate::expr::{Expr, Value};
use crate::feature::Feature;
use crate::graph::Node;
use crate::op::{Form, Op};
use crate::ops::movement::copy;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::quant::Type;
use crate::tensor::Tensor;

/// The most quads of a row that a thread of `expr/row.glsl` keeps, and what it needs beside them.
pub const MAX_OWN_QUADS: u64 = 4;
const BASE_REGISTERS: u64 = 24;
const MIN_ROW_WORKGROUP: u64 = 128;
const MAX_ROW_LANES: u64 = 1024;

/// One or two views, each with the number of the source that it is of. Each repeats to the first one's shape.
pub type Sources = SmallVec<[(usize, Tensor); 2]>;

/// The gate and the values that it scales: two sources, or the halves of one.
fn glu_sources(node: &Node) -> Result<Sources> {
    let src = node.src(0)?;
    let half = |nth: u64| (0, src.sliced(0, nth * (src.ne[0] / 2)..(nth + 1) * (src.ne[0] / 2)));
    let sources = match node.optional_src(1) {
        Some(up) => [(0, *src), (1, *up)],
        None if node.int(1) == 0 => [half(0), half(1)],
        None => [half(1), half(0)],
    };
    ensure_shape("the second source", &sources[1].1, sources[0].1.ne)?;
    Ok(sources.into())
}

/// What a node that can be a term of an expression reads, checked.
pub fn sources(node: &Node) -> Result<Sources> {
    let form = node.op.form().ok_or_else(|| Error::Unsupported("it is no term of an expression".into()))?;
    require_floats(node.inputs().chain([&node.dst]))?;
    let first = *node.src(0)?;
    let mut sources: Sources = smallvec![(0, first)];
    match form {
        Form::Copy => {
            ensure!(first.elements() == node.dst.elements(), "{first} and {} differ in size", node.dst);
            return Ok(sources);
        }
        Form::Unary => {}
        Form::Binary => {
            let second = node.src(1)?;
            ensure!(second.repeats_to(first.ne), "{second} does not repeat to the shape of {first}");
            ensure!(node.op != Op::Add1 || second.elements() == 1, "{second} is not a single value");
            sources.push((1, *second));
        }
        Form::Glu => sources = glu_sources(node)?,
        Form::RowWise if node.op == Op::SoftMax => {
            let (_, mask, sinks) = soft_max::operands(node)?;
            require!(sinks.is_none() && node.float(1) == 0.0, "an expression has neither sinks nor slopes");
            sources.extend(mask.map(|mask| (1, mask.sliced(1, 0..first.ne[1]))));
        }
        Form::RowWise => {
            ensure!(node.float(0) >= 0.0, "epsilon is {}, and must be zero or more", node.float(0));
        }
    }
    ensure_shape("the result", &node.dst, sources[0].1.ne)?;
    Ok(sources)
}

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let first = node.src(0)?;
    if node.op.form() == Some(Form::Binary) && (first.ty.is_quantised() || first.ty == Type::F8_E4M3) {
        ensure_shape("the result", &node.dst, first.ne)?;
        let wide = out.scratch(Type::F32, first.ne);
        copy(out, first, &wide)?;
        lower(&Node::new(node.op, &[wide, *node.src(1)?], wide), out)?;
        return copy(out, &wide, &node.dst);
    }
    let (sources, mut expr) = (sources(node)?, Expr::default());
    let second = sources.get(1).map(|&(_, second)| expr.load(second));
    expr.apply(node, Value::Own, second);
    map(&sources[0].1, &expr, &node.dst, out)
}

/// Stores an element-wise expression of `src`.
pub fn map(src: &Tensor, expr: &Expr, dst: &Tensor, out: &mut Lowering) -> Result<()> {
    let mut views: SmallVec<[_; 6]> = [*src, *dst].into_iter().chain(expr.operands.iter().copied()).collect();
    merge_dimensions(&mut views);
    let (src, dst, expr) = (&views[0], &views[1], Expr { operands: views[2..].into(), ..expr.clone() });
    let launch = out.launch("expr/map").quad_epilogue(&expr, dst.ne, in_quads([src, dst]));
    out.push(launch.read("src", src).write("dst", dst).elements(dst.ne))
}

/// Whether this many threads have the registers to hold a row of `len` and the operands.
pub fn row_fits(expr: &Expr, len: u64, lanes: u64, caps: &Caps) -> bool {
    let own_quads = len.div_ceil(QUAD * lanes);
    let registers = BASE_REGISTERS + QUAD * own_quads * (1 + expr.operands.len() as u64);
    caps.has(Feature::Subgroups) && own_quads <= MAX_OWN_QUADS && registers <= caps.thread_registers(lanes)
}

/// The threads on each row in [`map_rows`], if it can do the expression. Few rows get all that they can use.
pub fn row_lanes(src: &Tensor, expr: &Expr, caps: &Caps) -> Option<u64> {
    let widest = src.ne[0].div_ceil(QUAD).next_power_of_two().min(MAX_ROW_LANES).min(caps.max_workgroup);
    let mut fitting =
        (0..=widest.ilog2()).map(|bits| 1 << bits).filter(|&lanes| row_fits(expr, src.ne[0], lanes, caps));
    if src.rows() <= caps.cores { fitting.next_back() } else { fitting.next() }
}

/// Stores an expression of `src` that has row-wise terms.
pub fn map_rows(src: &Tensor, expr: &Expr, dst: &Tensor, out: &mut Lowering) -> Result<()> {
    let lanes = row_lanes(src, expr, &out.caps).ok_or_else(|| Error::Unsupported("the rows are too long".into()))?;
    let mut expr = expr.clone();
    expr.stores.push((expr.result(), *dst));
    let launch =
        out.launch("expr/map_rows").workgroup(lanes.max(MIN_ROW_WORKGROUP)).read("x", src).prologue(&expr, src);
    let launch = launch.define("LANE_GROUP", lanes).define("OWN_QUADS", src.ne[0].div_ceil(QUAD * lanes));
    out.push(launch.threads(src.rows() * lanes))
}

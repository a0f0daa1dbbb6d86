//! GET_ROWS and SET_ROWS. An index outside the table reads as NaN (-1 in integers), and writes nothing.

use super::blocks;
use super::chunk::Chunk;
use super::copy::{detached, staged};
use crate::error::Result;
use crate::graph::Node;
use crate::ops::{Lowering, ensure_shape};
use crate::quant::Type;
use crate::tensor::Tensor;

fn check_indexes(indexes: &Tensor) -> Result<()> {
    require!(matches!(indexes.ty, Type::I32 | Type::I64), "the indexes {indexes} are not i32 or i64");
    ensure!(indexes.ne[3] == 1, "the indexes {indexes} have more than three dimensions");
    Ok(())
}

pub fn get(node: &Node, out: &mut Lowering) -> Result<()> {
    let [table, indexes] = node.srcs()?;
    check_indexes(indexes)?;
    let [count, planes, batches, _] = indexes.ne;
    ensure!(table.ne[2..] == [planes, batches], "the indexes {indexes} do not have a row for each plane of {table}");
    ensure_shape("the result", &node.dst, [table.ne[0], count, planes, batches])?;
    require!(node.dst.ty == table.ty || node.dst.ty.is_float(), "rows of {} cannot become {}", table.ty, node.dst.ty);
    staged(out, [table, indexes], &node.dst, |out, dst| {
        if table.ty.is_quantised() && table.ty != dst.ty {
            return blocks::decode(out, table, Some(indexes), dst);
        }
        let chunk = Chunk::for_rows(&[table], dst)?;
        let launch = chunk.bind(out.launch("movement/get_rows"), table, dst).read("indexes", indexes);
        let traffic = dst.bytes() + table.ty.row_bytes(dst.elements());
        out.push(launch.uint("table_rows", table.ne[1]).elements(chunk.shape(dst)).traffic(traffic))
    })
}

pub fn set(node: &Node, out: &mut Lowering) -> Result<()> {
    let [rows, indexes] = node.srcs()?;
    let table = &node.dst;
    check_indexes(indexes)?;
    let [len, count, planes, batches] = rows.ne;
    ensure_shape("the result", table, [len, table.ne[1], planes, batches])?;
    ensure!(
        indexes.ne[0] == count && planes.is_multiple_of(indexes.ne[1]) && batches.is_multiple_of(indexes.ne[2]),
        "the indexes {indexes} do not repeat to the rows of {rows}"
    );
    if rows.is_empty() {
        return Ok(());
    }
    let (rows, indexes) = (&detached(out, rows, table)?, &detached(out, indexes, table)?);
    if table.ty.is_quantised() && table.ty != rows.ty {
        return blocks::encode(out, rows, Some(indexes), table);
    }
    let chunk = Chunk::for_rows(&[rows], table)?;
    let launch = chunk.bind(out.launch("movement/set_rows"), rows, table).read("indexes", indexes);
    let traffic = rows.bytes() + table.ty.row_bytes(rows.elements());
    out.push(launch.uint("table_rows", table.ne[1]).elements(chunk.shape(rows)).traffic(traffic))
}

//! The type and shape of a result, from its op, sources and parameters.
//!
//! The checks here are those that inference needs, and those that can name an argument. The op checks the rest.

use super::Request;
use crate::error::{Error, Result};
use crate::op::{Form, Op};
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

type Shape = (Type, [u64; DIMS]);

/// None where the caller must say.
pub(super) fn infer(request: &Request) -> Result<Option<Shape>> {
    use Op::*;
    let first = || request.source(0).map(|(_, a)| a);
    let like_first = || first().map(|a| (a.ty, a.ne));
    let with_width = |ty, width, a: &Tensor| (ty, [width, a.ne[1], a.ne[2], a.ne[3]]);
    Ok(Some(match request.op {
        op if op == Fill || op.form() == Some(Form::Unary) => like_first()?,
        op if op.form() == Some(Form::Glu) => glu(request)?,
        Dup | Cont | Cumsum | Norm | RmsNorm | GroupNorm | L2Norm | SoftMax | AddId | Add1 | Roll | Tri => {
            like_first()?
        }
        DiagMaskInf | DiagMaskZero | SiluBack | SigmoidBack | RmsNormBack | SoftMaxBack | Sleep => like_first()?,
        Add | Sub | Mul | Div => broadcast(request)?,
        Rope | RopeBack => rope(request)?,
        Sum => (first()?.ty, [1; DIMS]),
        SumRows => with_width(first()?.ty, 1, first()?),
        Mean => with_width(Type::F32, 1, first()?),
        Argsort => (Type::I32, first()?.ne),
        Argmax => {
            let (name, a) = request.source(0)?;
            ensure!(a.ne[2..] == [1, 1], "{name} is {a}, which is not a matrix");
            (Type::I32, [a.ne[1], 1, 1, 1])
        }
        Concat => concat(request)?,
        GetRows => get_rows(request)?,
        MulMat => matmul(request)?,
        MulMatId => expert_matmul(request)?,
        FlashAttnExt => attention(request)?,
        Conv2d => convolution(request)?,
        _ => return Ok(None),
    }))
}

fn broadcast(request: &Request) -> Result<Shape> {
    let ((a_name, a), (b_name, b)) = (request.source(0)?, request.source(1)?);
    ensure!(b.repeats_to(a.ne), "{b_name} is {b}, which does not repeat to {a_name}, {a}");
    Ok((a.ty, a.ne))
}

fn glu(request: &Request) -> Result<Shape> {
    let (gate_name, gate) = request.source(0)?;
    if let Ok((up_name, up)) = request.source(1) {
        ensure!(up.ne == gate.ne, "{up_name} is {up}, but {gate_name} is {gate}");
        return Ok((gate.ty, gate.ne));
    }
    ensure!(gate.ne[0].is_multiple_of(2), "{gate_name} is {gate}, whose rows have no two halves");
    Ok((gate.ty, [gate.ne[0] / 2, gate.ne[1], gate.ne[2], gate.ne[3]]))
}

fn rope(request: &Request) -> Result<Shape> {
    let ((a_name, a), (name, positions)) = (request.source(0)?, request.source(1)?);
    let per_token = if request.params[2] & super::request::ROPE_SECTIONED == 0 { 1 } else { 4 };
    let needed = a.ne[2] * per_token;
    ensure!(positions.ne == [needed, 1, 1, 1], "{name} is {positions}, but {a_name}, {a}, needs {needed} of them");
    Ok((a.ty, a.ne))
}

fn concat(request: &Request) -> Result<Shape> {
    let ((a_name, a), (b_name, b)) = (request.source(0)?, request.source(1)?);
    let dim = request.params[0] as usize;
    ensure!(dim < DIMS, "dim is {dim}, and must be under {DIMS}");
    let fits = a.ty == b.ty && (0..DIMS).all(|other| other == dim || a.ne[other] == b.ne[other]);
    ensure!(fits, "{b_name} is {b}, which cannot follow {a_name}, {a}, along dimension {dim}");
    let mut ne = a.ne;
    ne[dim] += b.ne[dim];
    Ok((a.ty, ne))
}

fn get_rows(request: &Request) -> Result<Shape> {
    let ((table_name, table), (name, rows)) = (request.source(0)?, request.source(1)?);
    ensure!(
        rows.ne[1..] == [table.ne[2], table.ne[3], 1],
        "{name} is {rows}, which does not fit {table_name}, {table}"
    );
    let ty = if table.ty == Type::I32 { Type::I32 } else { Type::F32 };
    Ok((ty, [table.ne[0], rows.ne[0], rows.ne[1], rows.ne[2]]))
}

/// The first two sources, whose rows must be of one length.
fn factors<'a>(request: &Request<'a>) -> Result<[&'a Tensor; 2]> {
    let ((a_name, a), (b_name, b)) = (request.source(0)?, request.source(1)?);
    ensure!(a.ne[0] == b.ne[0], "{b_name} is {b}, whose rows are not as long as those of {a_name}, {a}");
    Ok([a, b])
}

fn matmul(request: &Request) -> Result<Shape> {
    let [weights, x] = factors(request)?;
    let batches = (2..DIMS).all(|dim| x.ne[dim].is_multiple_of(weights.ne[dim]));
    ensure!(batches, "{request}: the batches of the first do not divide those of the second");
    Ok((Type::F32, [weights.ne[1], x.ne[1], x.ne[2], x.ne[3]]))
}

fn expert_matmul(request: &Request) -> Result<Shape> {
    let ([experts, x], (name, ids)) = (factors(request)?, request.source(2)?);
    ensure!(ids.ne[1..] == [x.ne[2], 1, 1], "{name} is {ids}, which is not one row for each of {} tokens", x.ne[2]);
    Ok((Type::F32, [experts.ne[1], ids.ne[0], x.ne[2], 1]))
}

fn attention(request: &Request) -> Result<Shape> {
    let ([q, k], (name, v)) = (factors(request)?, request.source(2)?);
    ensure!(v.ne[1] == k.ne[1], "{name} is {v}, which is not one row for each of {} keys", k.ne[1]);
    Ok((Type::F32, [v.ne[0], q.ne[2], q.ne[1], q.ne[3]]))
}

fn convolution(request: &Request) -> Result<Shape> {
    let ((kernel_name, kernel), (name, image)) = (request.source(0)?, request.source(1)?);
    ensure!(kernel.ne[2] == image.ne[2], "{name} is {image}, whose channels are not those of {kernel_name}, {kernel}");
    let side = |dim: usize| {
        let [stride, padding, dilation] = [0, 2, 4].map(|word| u64::from(request.params[word + dim]));
        let reach = kernel.ne[dim].checked_sub(1)?.checked_mul(dilation)?.checked_add(1)?;
        Some((image.ne[dim] + 2 * padding).checked_sub(reach)?.checked_div(stride)? + 1)
    };
    let (width, height) = side(0).zip(side(1)).ok_or_else(|| {
        Error::Invalid(format!("{kernel_name} is {kernel}, which does not fit {name}, {image}, or a stride is 0"))
    })?;
    Ok((Type::F32, [width, height, kernel.ne[3], image.ne[3]]))
}

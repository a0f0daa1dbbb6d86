//! Gives a kernel its epilogue or its prologue: the host's side of `shaders/expr`.

use super::basic::layout::{QUAD, in_quads};
use crate::expr::{Expr, Norm};
use crate::kernel::{Access, Columns, Launch, Role};
use crate::tensor::{DIMS, Tensor};

fn access(operand: &Tensor, shape: [u64; DIMS]) -> Access {
    let columns = match operand.ne[0] {
        len if len == shape[0] => Columns::Whole,
        1 => Columns::One,
        _ => Columns::Short,
    };
    let wraps = (0..DIMS).any(|dim| ![1, shape[dim]].contains(&operand.ne[dim]));
    Access { columns, wraps, is_row: operand.is_f32_row(shape[0]) }
}

/// `quads` says whether the kernel's own tensors allow `QUADS`.
fn bind_quads(launch: Launch, role: Role, expr: &Expr, shape: [u64; DIMS], quads: bool) -> Launch {
    let is_segment = |operand: &Tensor| expr.segment == Some(operand.ne[0]);
    let whole =
        expr.operands.iter().filter(|operand| operand.ne[0] == shape[0] || is_segment(operand)).chain(expr.stored());
    // Loads of quads always wrap, so variants that differ in that would be the same code.
    let access = |operand: &Tensor| match access(operand, shape) {
        Access { columns: Columns::Short, .. } if is_segment(operand) => {
            Access { columns: Columns::Segment, wraps: false, is_row: operand.is_f32_row(operand.ne[0]) }
        }
        other => Access { wraps: false, ..other },
    };
    launch.define("QUADS", quads && in_quads(whole)).program(role, expr, access)
}

impl Launch {
    /// For `expr/epilogue.glsl`, in a kernel whose result has this shape.
    pub(super) fn epilogue(self, expr: &Expr, shape: [u64; DIMS]) -> Self {
        self.program(Role::Epilogue, expr, |operand| access(operand, shape))
    }

    /// For `expr/quad_epilogue.glsl`. Defines `QUADS`, given whether the kernel's own tensors allow it.
    pub(super) fn quad_epilogue(self, expr: &Expr, shape: [u64; DIMS], quads: bool) -> Self {
        bind_quads(self, Role::Epilogue, expr, shape, quads)
    }

    /// The same, where each value of an operand's row serves `stretch` neighbouring columns.
    pub(super) fn stretched_epilogue(self, expr: &Expr, stretch: u64, quads: bool) -> Self {
        let access = |operand: &Tensor| {
            let columns = if operand.ne[0] == 1 { Columns::One } else { Columns::Stretched };
            Access { columns, wraps: false, is_row: false }
        };
        let quads = quads && (expr.operands.is_empty() || stretch.is_multiple_of(QUAD));
        self.define("QUADS", quads).define("STRETCHED", true).uint("stretch", stretch).program(
            Role::Epilogue,
            expr,
            access,
        )
    }

    /// For `expr/row.glsl`, in a kernel that has `x` as an argument.
    pub(super) fn prologue(self, expr: &Expr, x: &Tensor) -> Self {
        let launch = self.define("SEGMENT", expr.segment.unwrap_or(0));
        bind_quads(launch, Role::Prologue, expr, x.ne, in_quads([x]))
    }

    /// Element-wise terms without operands, which the kernel expands itself.
    pub(super) fn constant_prologue(self, expr: &Expr) -> Self {
        self.program(Role::Prologue, expr, |operand| access(operand, operand.ne))
    }

    /// For a kernel that applies a norm's factor after its own work.
    pub(super) fn norm(self, norm: Norm) -> Self {
        self.read_address("norm_weight", &norm.weight).float("eps", norm.eps)
    }
}

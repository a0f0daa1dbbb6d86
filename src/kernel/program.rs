//! What an [`Expr`](crate::expr::Expr) adds to a kernel's key, and the GLSL macros that it is printed as.
//! The files in `shaders/expr` expand them.

use std::fmt::{Display, Formatter, Result};

use smallvec::SmallVec;

use crate::expr::{Term, Terms, Value};
use crate::op::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Prologue,
    Epilogue,
}

/// How an operand's row covers the kernel's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Columns {
    Whole,
    One,
    /// It is shorter, and repeats.
    Short,
    /// It is as long as a prologue's segment, and repeats.
    Segment,
    /// Each value serves `stretch` neighbouring columns.
    Stretched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub columns: Columns,
    /// Whether some dimension is neither whole nor one element, so that indexes must wrap.
    pub wraps: bool,
    /// One packed row of f32, of which only the address is passed.
    pub is_row: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub role: Role,
    pub terms: Terms,
    pub operands: SmallVec<[Access; 4]>,
    pub result: Value,
    pub stores: SmallVec<[Value; 2]>,
}

impl Role {
    /// What the arguments' numbers follow: for operands, parameters and stores.
    pub(super) fn names(self) -> [&'static str; 3] {
        match self {
            Self::Prologue => ["prologue_operand", "prologue_parameter", "prologue_store"],
            Self::Epilogue => ["epilogue_operand", "epilogue_parameter", "epilogue_store"],
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Own => write!(f, "own"),
            Self::Gate => write!(f, "gate_sum"),
            Self::Operand(nth) => write!(f, "operands[{nth}]"),
            Self::Term(nth) => write!(f, "term{nth}"),
        }
    }
}

/// `parameters` is a `vec4`.
fn write_term(f: &mut Formatter<'_>, nth: usize, term: Term, parameters: &str) -> Result {
    let value = match term {
        Term::Unary(op, x) if term.is_row_wise() => return write!(f, "ROW(term{nth}, OP_{op}, {x}, {parameters})"),
        Term::Unary(op, x) => format!("activate(OP_{op}, AT({x}), {parameters})"),
        Term::Binary(Op::Add, x, y) => format!("AT({x}) + AT({y})"),
        Term::Binary(Op::Sub, x, y) => format!("AT({x}) - AT({y})"),
        Term::Binary(Op::Mul, x, y) => format!("AT({x}) * AT({y})"),
        Term::Binary(Op::Div, x, y) => format!("AT({x}) / AT({y})"),
        Term::Binary(op, x, y) => format!("gated(OP_{op}, AT({x}), AT({y}), {parameters})"),
        Term::Round(ty, x) => format!("rounded_as({}, AT({x}))", ty.shader_name()),
    };
    write!(f, "MAP(term{nth}, {value})")
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (role, [operand, parameter, store]) = (format!("{:?}", self.role).to_uppercase(), self.role.names());
        writeln!(f, "#define {role}_OPERANDS {}", self.operands.len())?;
        writeln!(f, "#define {role}_LENGTH {}\n#define {role}_RESULT {}", self.terms.len(), self.result)?;

        write!(f, "#define {role}_LOADS(LOAD)")?;
        for (nth, Access { columns, wraps, is_row }) in self.operands.iter().enumerate() {
            let tensor = if *is_row { format!("f32_row({operand}{nth})") } else { format!("{operand}{nth}") };
            let function = format!("{columns:?}").to_lowercase();
            write!(f, " \\\n    LOAD({nth}, {tensor}, {function}_columns, {wraps})")?;
        }

        write!(f, "\n#define {role}_TERMS")?;
        let mut next_parameter = 0..;
        for (nth, &term) in self.terms.iter().enumerate() {
            let count =
                if let Term::Unary(op, _) | Term::Binary(op, ..) = term { op.parameter_words().len() } else { 0 };
            let given = next_parameter.by_ref().take(count).map(|nth| format!("{parameter}{nth}"));
            let parameters: Vec<_> = given.chain(std::iter::repeat("0".into())).take(4).collect();
            write!(f, " \\\n    ")?;
            write_term(f, nth, term, &format!("vec4({})", parameters.join(", ")))?;
        }
        for (nth, value) in self.stores.iter().enumerate() {
            write!(f, " \\\n    STORE({store}{nth}, {value})")?;
        }
        writeln!(f)
    }
}

//! A kernel variant, and a dispatch of it with the bytes that it reads and writes.

mod launch;
mod preamble;
mod program;
pub mod sources;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use launch::Launch;
use program::Program;
pub use program::{Access, Columns, Role};
use smallvec::SmallVec;

use crate::caps::FloatModes;
use crate::feature::Feature;
use crate::op::Op;
use crate::quant::Type;
use crate::tensor::{Region, Span};

/// The value of a preprocessor definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Number(u64),
    Text(&'static str),
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Number(flag.into())
    }
}

impl From<Op> for Value {
    /// Equal to the op's `OP_` constant in the shader.
    fn from(op: Op) -> Self {
        Self::Number(op as u64)
    }
}

impl From<&'static str> for Value {
    fn from(text: &'static str) -> Self {
        Self::Text(text)
    }
}

/// What a shader sees under an argument's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Argument {
    Uint,
    Int,
    Float,
    Uvec4,
    Address,
    Tensor(Type),
}

/// Of a definition or an argument.
#[derive(Clone, Copy, Debug, Eq)]
struct Name(&'static str);

/// Finding a dispatch's pipeline compares dozens of names, which are nearly always the same literal.
impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || self.0 == other.0
    }
}

/// Everything that decides a pipeline's code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The path under `shaders/`, without `.comp`.
    pub shader: &'static str,
    pub workgroup: u64,
    /// The width that the pipeline must be pinned to, where the kernel may use subgroups.
    pub subgroup: Option<u64>,
    /// What to turn off if this kernel cannot be built. None for a plain kernel.
    pub family: Option<Feature>,
    /// What the kernel declares.
    pub float_modes: FloatModes,
    /// Whether no variable may index an array of cooperative matrices.
    pub has_constant_matrix_indexes: bool,
    /// Whether the arguments are too many for push constants, which then hold their address.
    pub is_indirect: bool,
    defines: Vec<(Name, Value)>,
    /// Name, the number after it, kind, and how many of its last words are compiled in.
    arguments: Vec<(Name, Option<usize>, Argument, usize)>,
    /// Those words. Not a `Vec`: glibc takes a slow path to compare empty ones, whose address is not mapped.
    fixed_words: SmallVec<[u32; 2]>,
    /// Prefix, type and row alignment of each block decoder.
    decoders: SmallVec<[(&'static str, Type, u64); 1]>,
    programs: SmallVec<[Program; 1]>,
}

/// Every dispatch of a new graph is looked up by this, so it leaves out the names, which seldom tell kernels apart.
impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.shader, self.workgroup).hash(state);
        self.defines.iter().for_each(|(_, value)| value.hash(state));
        self.arguments.iter().for_each(|(_, _, kind, _)| kind.hash(state));
        self.programs.iter().for_each(|program| program.terms.hash(state));
        self.fixed_words.hash(state);
        self.decoders.iter().for_each(|(_, ty, alignment)| (ty, alignment).hash(state));
    }
}

/// Two argument words that hold an address once the plan is placed in memory.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub word: usize,
    pub region: Region,
    pub offset: u64,
}

/// A dispatch is minor where those beside it, with itself, have this many times its work.
pub const MINOR_SHARE: u64 = 8;

#[derive(Clone, Debug)]
pub struct Dispatch<K = Arc<Kernel>> {
    /// Shared with the dispatch's copies, once [`Launch`] has finished it.
    pub kernel: K,
    pub words: Vec<u32>,
    pub pointers: Vec<Pointer>,
    /// Workgroups, numbered along one axis. They may be launched in several slices.
    pub groups: u32,
    pub reads: Vec<Span>,
    pub writes: SmallVec<[Span; 1]>,
    /// Memory traffic and arithmetic, for the profile and for cutting submissions.
    pub bytes: u64,
    pub flops: u64,
}

/// Push constants before the arguments: the first workgroup of the slice.
pub const PUSH_HEADER_WORDS: usize = 1;

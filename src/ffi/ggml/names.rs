//! Translates the host's op and type numbers, which change between versions, by their names.
//!
//! The host's name functions check no bounds, so they only ever get numbers that were read from a real tensor. For ops
//! that is not enough: koboldcpp numbers its own past the end of the table of names.

use std::ffi::c_char;
use std::sync::OnceLock;

use super::abi::RawTensor;
use super::loader::Library;
use super::symbols::{functions, text};
use crate::error::{Error, Result};
use crate::op::Op;
use crate::quant::Type;

functions!(Lookups {
    ggml_op_name: unsafe extern "C" fn(u32) -> *const c_char,
    ggml_unary_op_name: unsafe extern "C" fn(u32) -> *const c_char,
    ggml_glu_op_name: unsafe extern "C" fn(u32) -> *const c_char,
    ggml_type_name: unsafe extern "C" fn(u32) -> *const c_char,
    ggml_blck_size: unsafe extern "C" fn(u32) -> u64,
    ggml_type_size: unsafe extern "C" fn(u32) -> usize,
});

/// What a tensor's op does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing: the tensor holds data, or names another's.
    Leaf,
    /// Nothing: the tensor is a view of its first source.
    View,
    Compute(Op),
    /// A unary or GLU op, which is named in the first parameter word.
    ComputeNamed(Op),
    Unknown(&'static str),
}

#[derive(Clone, Copy)]
enum Family {
    Single(Action),
    Unary,
    Glu,
}

const MOST_NAMES: u32 = 256;

struct Cache<T>(Box<[OnceLock<T>]>);

impl<T: Copy> Cache<T> {
    fn new() -> Self {
        Self((0..MOST_NAMES).map(|_| OnceLock::new()).collect())
    }

    fn get(&self, number: u32, find: impl Fn() -> T) -> T {
        self.0.get(number as usize).map_or_else(&find, |cell| *cell.get_or_init(&find))
    }
}

pub struct Names {
    call: Lookups,
    /// The number of the last op that we could know.
    last_op: u32,
    ops: Cache<Family>,
    unary: Cache<Action>,
    glu: Cache<Action>,
    types: Cache<Option<Type>>,
}

impl Names {
    pub fn new(library: &Library, version: [u32; 3]) -> Result<Self> {
        let call = Lookups::find(library)?;
        // SAFETY: a ggml with names for GLU ops has the op GLU, and the search stops there.
        let glu = (0..MOST_NAMES).find(|&op| unsafe { text((call.ggml_op_name)(op)) } == "GLU");
        // GLU was the last op, until 1.0.0 put SLEEP and SIGMOID_BACK after it.
        let after_glu = if version < [1, 0, 0] { 0 } else { 2 };
        let last_op = glu.ok_or_else(|| Error::Unsupported("it has no op GLU".into()))? + after_glu;
        Ok(Self { call, last_op, ops: Cache::new(), unary: Cache::new(), glu: Cache::new(), types: Cache::new() })
    }

    pub fn action(&self, tensor: &RawTensor) -> Action {
        if tensor.op > self.last_op {
            return Action::Unknown("an op of this host's own");
        }
        // SAFETY: the table of names reaches that far.
        let family = self.ops.get(tensor.op, || match unsafe { text((self.call.ggml_op_name)(tensor.op)) } {
            "UNARY" => Family::Unary,
            "GLU" => Family::Glu,
            "NONE" => Family::Single(Action::Leaf),
            "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE" => Family::Single(Action::View),
            name => Family::Single(Op::from_name(name).map_or(Action::Unknown(name), Action::Compute)),
        });
        let (cache, name_of) = match family {
            Family::Single(action) => return action,
            Family::Unary => (&self.unary, self.call.ggml_unary_op_name),
            Family::Glu => (&self.glu, self.call.ggml_glu_op_name),
        };
        cache.get(tensor.params[0], || {
            // SAFETY: the number is that of a real tensor of this family.
            let name = unsafe { text(name_of(tensor.params[0])) };
            Op::from_name(name).map_or(Action::Unknown(name), Action::ComputeNamed)
        })
    }

    pub fn op_name(&self, tensor: &RawTensor) -> &'static str {
        match self.action(tensor) {
            Action::Leaf => "NONE",
            Action::View => "VIEW",
            Action::Compute(op) | Action::ComputeNamed(op) => op.name(),
            Action::Unknown(name) => name,
        }
    }

    pub fn type_name(&self, tensor: &RawTensor) -> &'static str {
        // SAFETY: the number is that of a real tensor.
        unsafe { text((self.call.ggml_type_name)(tensor.ty)) }
    }

    pub fn ty(&self, tensor: &RawTensor) -> Result<Type> {
        let known = self.types.get(tensor.ty, || {
            // SAFETY: the number is that of a real tensor.
            let block =
                unsafe { ((self.call.ggml_blck_size)(tensor.ty), (self.call.ggml_type_size)(tensor.ty) as u64) };
            Type::from_name(self.type_name(tensor)).filter(|ty| (ty.block_len(), ty.block_bytes()) == block)
        });
        known.ok_or_else(|| Error::Unsupported(format!("this host's type {} is unknown", self.type_name(tensor))))
    }

    /// A node with its types and shapes, whether or not we know them.
    pub fn describe(&self, node: &RawTensor) -> String {
        let tensor = |tensor: &RawTensor| format!("{}{:?}", self.type_name(tensor), tensor.ne);
        let sources: Vec<_> = node.sources().map(tensor).collect();
        format!("{}({}) -> {}", self.op_name(node), sources.join(", "), tensor(node))
    }
}

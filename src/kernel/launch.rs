//! The builder that ops describe a dispatch with.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Access, Argument, Dispatch, Kernel, Name, PUSH_HEADER_WORDS, Pointer, Program, Role, Value};
use crate::caps::{Caps, FloatModes};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::feature::Feature;
use crate::narrow;
use crate::tensor::{DIMS, Tensor};

/// Fits every device's shared memory and register file, where the device allows it at all.
const DEFAULT_WORKGROUP: u64 = 256;

/// Elements that one thread of `base/elements.glsl` visits.
const ELEMENTS_PER_THREAD: u64 = 4;

/// Room that few dispatches outgrow: growing these lists would be a large part of planning a graph.
const USUAL_DEFINES: usize = 32;
const USUAL_ARGUMENTS: usize = 16;
const USUAL_WORDS: usize = 64;
const USUAL_TENSORS: usize = 6;

/// Each named argument becomes a global of that name in the shader. The first error is kept for [`Self::finish`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch(Box<Draft>);

/// Boxed, because every step of the builder moves it.
#[derive(Clone, Debug)]
struct Draft {
    caps: Caps,
    dispatch: Dispatch<Kernel>,
    error: Option<Error>,
    is_fixing: bool,
    /// What follows the name of the next argument.
    number: Option<usize>,
}

impl Launch {
    pub fn new(shader: &'static str, caps: &Caps) -> Self {
        let kernel = Kernel {
            shader,
            workgroup: DEFAULT_WORKGROUP.min(caps.max_workgroup),
            subgroup: None,
            family: None,
            float_modes: caps.float_modes,
            has_constant_matrix_indexes: caps.has(Feature::Coopmat) && !caps.has(Feature::MatrixArrays),
            is_indirect: false,
            defines: Vec::with_capacity(USUAL_DEFINES),
            arguments: Vec::with_capacity(USUAL_ARGUMENTS),
            fixed_words: SmallVec::new(),
            decoders: SmallVec::new(),
            programs: SmallVec::new(),
        };
        let dispatch = Dispatch {
            kernel,
            words: Vec::with_capacity(USUAL_WORDS),
            pointers: Vec::with_capacity(USUAL_TENSORS),
            groups: 0,
            reads: Vec::with_capacity(USUAL_TENSORS),
            writes: SmallVec::new(),
            bytes: 0,
            flops: 0,
        };
        Self(Box::new(Draft { caps: *caps, dispatch, error: None, is_fixing: false, number: None }))
            .define("NATIVE_F16", caps.has(Feature::F16) && caps.float_modes == FloatModes::ALL)
            .define("ORDERED_SUBGROUPS", caps.architecture.has_ordered_subgroups())
            .define("UNROLLS", caps.has(Feature::Unroll))
            .define("HAS_INT64", caps.has(Feature::Int64))
            .define("HAS_SMALL_STORAGE", caps.has(Feature::SmallStorage))
    }

    /// Marks a tuned kernel. If it fails to build, the graph is planned again without `family`.
    pub fn tuned(mut self, family: Feature) -> Self {
        self.0.dispatch.kernel.family = Some(family);
        self
    }

    /// Threads in a workgroup: `WORKGROUP` in the shader. Set it before the grid.
    pub fn workgroup(mut self, threads: u64) -> Self {
        self.0.dispatch.kernel.workgroup = threads;
        self
    }

    /// Each distinct value is a pipeline of its own, so sizes that vary belong in arguments.
    pub fn define(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.0.dispatch.kernel.defines.push((Name(name), value.into()));
        self
    }

    /// Applies `add` where there is a value, and defines `flag` as 1 or 0 to tell the shader.
    pub fn optional<T>(self, flag: &'static str, value: Option<T>, add: impl FnOnce(Self, T) -> Self) -> Self {
        let launch = self.define(flag, value.is_some());
        match value {
            Some(value) => add(launch, value),
            None => launch,
        }
    }

    /// Compiles in the arguments that `add` gives, but for their addresses. For what a model never changes, where
    /// push constants would not hold it.
    pub fn fixed(mut self, add: impl FnOnce(Self) -> Self) -> Self {
        let before = std::mem::replace(&mut self.0.is_fixing, true);
        self = add(self);
        self.0.is_fixing = before;
        self
    }

    pub fn uint(mut self, name: &'static str, value: u64) -> Self {
        let word = self.narrow(name, value);
        self.argument(name, Argument::Uint, &[word])
    }

    pub fn int(self, name: &'static str, value: i32) -> Self {
        self.argument(name, Argument::Int, &[value.cast_unsigned()])
    }

    pub fn float(self, name: &'static str, value: f32) -> Self {
        self.argument(name, Argument::Float, &[value.to_bits()])
    }

    pub fn uvec4(mut self, name: &'static str, values: [u64; DIMS]) -> Self {
        let words = values.map(|value| self.narrow(name, value));
        self.argument(name, Argument::Uvec4, &words)
    }

    /// A `Tensor` that the kernel reads.
    pub fn read(self, name: &'static str, tensor: &Tensor) -> Self {
        self.reads(tensor).tensor(name, tensor)
    }

    /// A `Tensor` that the kernel reads, without its shape. When fixed, it suits any that has the same strides.
    pub fn read_strides(self, name: &'static str, tensor: &Tensor) -> Self {
        self.reads(tensor).tensor(name, &Tensor { ne: tensor.ne.map(|len| len.min(2)), ..*tensor })
    }

    /// A `Tensor` that the kernel writes, and may read as well.
    pub fn write(self, name: &'static str, tensor: &Tensor) -> Self {
        self.writes(tensor).tensor(name, tensor)
    }

    /// Only the `Addr` of a tensor that the kernel reads: a fifth of the argument space.
    pub fn read_address(self, name: &'static str, tensor: &Tensor) -> Self {
        self.reads(tensor).pointer(tensor).argument(name, Argument::Address, &[0; 2])
    }

    /// Only the `Addr` of a tensor that the kernel writes, and may read as well.
    pub fn write_address(self, name: &'static str, tensor: &Tensor) -> Self {
        self.writes(tensor).pointer(tensor).argument(name, Argument::Address, &[0; 2])
    }

    /// Includes the decoder for the rows of `tensor`, with `prefix` and an underscore before its names.
    /// `quant/interface.glsl` describes them.
    pub fn decoder(mut self, prefix: &'static str, tensor: &Tensor) -> Self {
        if !tensor.ty.has_decoder() {
            self.refuse(Error::Unsupported(format!("no kernel reads {}", tensor.ty)));
        } else if !tensor.has_packed_rows() {
            self.refuse(Error::Unsupported(format!("the rows of {tensor} have gaps")));
        }
        self.0.dispatch.kernel.decoders.push((prefix, tensor.ty, tensor.row_alignment()));
        self
    }

    /// Adds an expression, with its tensors and numbers as arguments.
    pub fn program(mut self, role: Role, expr: &Expr, access: impl Fn(&Tensor) -> Access) -> Self {
        let [operand, parameter, store] = role.names();
        let operands: SmallVec<_> = expr.operands.iter().map(access).collect();
        for (nth, (tensor, Access { is_row, .. })) in expr.operands.iter().zip(&operands).enumerate() {
            self.0.number = Some(nth);
            self = if *is_row { self.read_address(operand, tensor) } else { self.read(operand, tensor) };
        }
        for (nth, &value) in expr.parameters.iter().enumerate() {
            self.0.number = Some(nth);
            self = self.float(parameter, value);
        }
        for (nth, tensor) in expr.stored().enumerate() {
            self.0.number = Some(nth);
            self = self.write(store, tensor);
        }
        let (terms, stores) = (expr.terms.clone(), expr.stores.iter().map(|&(value, _)| value).collect());
        self.0.dispatch.kernel.programs.push(Program { role, terms, operands, result: expr.result(), stores });
        self
    }

    /// Launches this many workgroups: `group` in the shader counts them.
    pub fn groups(mut self, count: u64) -> Self {
        self.0.dispatch.groups = self.narrow("the number of workgroups", count);
        self
    }

    /// Launches at least `count` threads. The shader compares `global_thread` with `thread_count`.
    pub fn threads(mut self, count: u64) -> Self {
        let workgroup = self.0.dispatch.kernel.workgroup;
        self.narrow("the number of threads", count.next_multiple_of(workgroup));
        self.uint("thread_count", count).groups(count.div_ceil(workgroup))
    }

    /// Covers every index of the shape `ne`, for `base/elements.glsl`. Short rows share a workgroup.
    pub fn elements(mut self, ne: [u64; DIMS]) -> Self {
        let workgroup = self.0.dispatch.kernel.workgroup;
        let lanes = ne[0].div_ceil(ELEMENTS_PER_THREAD).next_power_of_two().min(workgroup);
        let (chunk, rows_per_group) = (lanes * ELEMENTS_PER_THREAD, workgroup / lanes);
        let rows = ne[1] * ne[2] * ne[3];
        self.narrow("the row length", ne[0].next_multiple_of(chunk));
        self.narrow("the number of rows", rows.next_multiple_of(rows_per_group));
        self.define("ELEMENTS_PER_THREAD", ELEMENTS_PER_THREAD)
            .uvec4("grid_shape", ne)
            .uint("grid_lane_bits", lanes.trailing_zeros().into())
            .groups(ne[0].div_ceil(chunk) * rows.div_ceil(rows_per_group))
    }

    /// Refuses the dispatch unless `largest`, which the shader will form from its arguments, fits in 32 bits.
    pub fn headroom(mut self, what: &str, largest: u64) -> Self {
        self.narrow(what, largest);
        self
    }

    /// Defines what `base/matrix.glsl` needs.
    pub fn matrices(self) -> Self {
        let caps @ Caps { mma_shape: [m, n, k], .. } = self.0.caps;
        let launch = self.define("MMA_DIM", caps.mma_dim).define("MMA_M", m).define("MMA_N", n).define("MMA_K", k);
        launch.define("KNOWN_LAYOUT", caps.has(Feature::KnownLayout))
    }

    /// The arithmetic, where it outweighs the memory traffic.
    pub fn flops(mut self, flops: u64) -> Self {
        self.0.dispatch.flops = flops;
        self
    }

    /// The memory traffic, where the kernel touches only part of its tensors. Set it after them.
    pub fn traffic(mut self, bytes: u64) -> Self {
        self.0.dispatch.bytes = bytes;
        self
    }

    pub fn finish(self) -> Result<Dispatch> {
        let Draft { caps, mut dispatch, error, .. } = *self.0;
        if let Some(error) = error {
            return Err(error);
        }
        let kernel = &mut dispatch.kernel;
        require!(
            (1..=caps.max_workgroup).contains(&kernel.workgroup),
            "{} needs workgroups of {} threads",
            kernel.shader,
            kernel.workgroup
        );
        let whole_subgroups = caps.has(Feature::Subgroups) && kernel.workgroup.is_multiple_of(caps.subgroup);
        kernel.subgroup = whole_subgroups.then_some(caps.subgroup);
        kernel.is_indirect =
            size_of::<u32>() as u64 * (PUSH_HEADER_WORDS + dispatch.words.len()) as u64 > caps.max_push_bytes;
        let Dispatch { kernel, words, pointers, groups, reads, writes, bytes, flops } = dispatch;
        Ok(Dispatch { kernel: Arc::new(kernel), words, pointers, groups, reads, writes, bytes, flops })
    }

    fn refuse(&mut self, error: Error) {
        self.0.error.get_or_insert(error);
    }

    fn narrow(&mut self, what: &str, value: u64) -> u32 {
        narrow::to_u32(what, value).unwrap_or_else(|error| {
            self.refuse(error);
            0
        })
    }

    fn argument(mut self, name: &'static str, kind: Argument, words: &[u32]) -> Self {
        let address_words = if matches!(kind, Argument::Address | Argument::Tensor(_)) { 2 } else { 0 };
        let (passed, fixed) = words.split_at(if self.0.is_fixing { address_words } else { words.len() });
        self.0.dispatch.kernel.arguments.push((Name(name), self.0.number.take(), kind, fixed.len()));
        self.0.dispatch.kernel.fixed_words.extend(fixed.iter().copied());
        self.0.dispatch.words.extend_from_slice(passed);
        self
    }

    fn pointer(mut self, tensor: &Tensor) -> Self {
        let word = self.0.dispatch.words.len();
        self.0.dispatch.pointers.push(Pointer { word, region: tensor.region, offset: tensor.offset });
        self
    }

    fn tensor(mut self, name: &'static str, tensor: &Tensor) -> Self {
        let mut words = [0; 2 + 2 * DIMS];
        for dim in 0..DIMS {
            words[2 + dim] = self.narrow("a dimension", tensor.ne[dim]);
            // A stride that is never taken may be of any size.
            words[2 + DIMS + dim] = self.narrow("a stride", if tensor.ne[dim] > 1 { tensor.nb[dim] } else { 0 });
        }
        self.pointer(tensor).argument(name, Argument::Tensor(tensor.ty), &words)
    }

    fn reads(mut self, tensor: &Tensor) -> Self {
        self.0.dispatch.bytes += tensor.bytes();
        self.0.dispatch.reads.push(tensor.span());
        self
    }

    /// Memory that the kernel writes through an argument that it has anyway.
    pub fn writes(mut self, tensor: &Tensor) -> Self {
        self.0.dispatch.bytes += tensor.bytes();
        self.0.dispatch.writes.push(tensor.striped_span());
        self
    }
}

//! The common ops, each of which infers its result and packs its own parameters.

use super::arguments::{self, Growing};
use super::graph::{append, geist_vk_graph, geist_vk_op, store};
use super::library::geist_vk_status;
use super::tensor::{geist_vk_tensor, geist_vk_type, optional, value};
use crate::builder::Request;
use crate::builder::request::{Attention, Rope};
use crate::error::{Error, Result};
use crate::op::Op;
use crate::ops::matmul::Precision;
use crate::quant::Type;

/// Which elements of a row turn together.
pub type geist_vk_rope_mode = u32;

/// Neighbours, as in Llama.
pub const GEIST_VK_ROPE_NORMAL: geist_vk_rope_mode = 0;
/// Elements half of `dims` apart, as in GPT-NeoX and Qwen.
pub const GEIST_VK_ROPE_NEOX: geist_vk_rope_mode = 2;
/// As NEOX, in sections that each follow one of a token's four positions.
pub const GEIST_VK_ROPE_SECTIONS: geist_vk_rope_mode = 8;
/// The sections of vision encoders. `dims` is half a row.
pub const GEIST_VK_ROPE_VISION: geist_vk_rope_mode = 24;
/// As SECTIONS, with the sections interleaved.
pub const GEIST_VK_ROPE_INTERLEAVED: geist_vk_rope_mode = 40;

#[repr(C)]
pub struct geist_vk_rope_options {
    pub struct_size: u32,
    pub mode: geist_vk_rope_mode,
    /// f32 [dims / 2], which divide the frequencies, or NULL.
    pub freq_factors: *const geist_vk_tensor,
    /// How many elements of each row turn. 0: the rest of the row.
    pub dims: u32,
    /// The first of them.
    pub first_dim: u32,
    /// 0: 10000.
    pub freq_base: f32,
    /// Multiplies the positions. 0: 1.
    pub freq_scale: f32,
    /// YaRN: the context length of training.
    pub original_context: u32,
    /// YaRN: how much to extrapolate. 0 turns YaRN off.
    pub ext_factor: f32,
    /// YaRN. 0: 32.
    pub beta_fast: f32,
    /// YaRN. 0: 1.
    pub beta_slow: f32,
    /// Multiplies the turned elements. 0: 1.
    pub attn_factor: f32,
    /// YaRN: 1 keeps the bounds of the ramp from being rounded to whole pairs.
    pub exact_bounds: u32,
    /// Pairs in each section, for the modes that have sections.
    pub sections: [u32; 4],
}

// SAFETY: `repr(C)` numbers and a raw pointer after the size, without padding.
unsafe impl Growing for geist_vk_rope_options {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, sections) + size_of::<[u32; 4]>();
}

#[repr(C)]
pub struct geist_vk_attention_options {
    pub struct_size: u32,
    /// Multiplies the scores. 0: one over the square root of a query's length.
    pub scale: f32,
    /// ALiBi, which scales the mask by a slope for each head. 0: none.
    pub max_bias: f32,
    /// Scores become soft_cap * tanh(score / soft_cap). 0: no cap.
    pub soft_cap: f32,
    /// f32 [heads]: a score for each head that takes a share of the weight but has no value. Or NULL.
    pub sinks: *const geist_vk_tensor,
}

// SAFETY: `repr(C)` numbers and a raw pointer after the size, without padding.
unsafe impl Growing for geist_vk_attention_options {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, sinks) + size_of::<usize>();
}

#[repr(C)]
pub struct geist_vk_conv_options {
    pub struct_size: u32,
    /// Along width and height. 0: 1.
    pub stride: [u32; 2],
    /// Zeros on either side.
    pub padding: [u32; 2],
    /// 0: 1.
    pub dilation: [u32; 2],
}

// SAFETY: `repr(C)` numbers after the size, without padding.
unsafe impl Growing for geist_vk_conv_options {
    const FIRST_SIZE: usize = 28;
}

/// How far a matmul may round its input. Its sums are always f32.
pub type geist_vk_precision = u32;

/// To 8 bits a block for quantised weights, and to 11 bits for f16 and bf16 weights. f32 weights round nothing.
pub const GEIST_VK_PRECISION_DEFAULT: geist_vk_precision = 0;
/// To 11 bits at the coarsest, over all of f32's range.
pub const GEIST_VK_PRECISION_F16: geist_vk_precision = 1;
/// Not at all.
pub const GEIST_VK_PRECISION_F32: geist_vk_precision = 2;

#[repr(C)]
pub struct geist_vk_matmul_options {
    pub struct_size: u32,
    pub precision: geist_vk_precision,
    /// As for geist_vk_mul_mat_id, where `weights` are experts. Or NULL.
    pub ids: *const geist_vk_tensor,
}

// SAFETY: `repr(C)` numbers and a raw pointer after the size, without padding.
unsafe impl Growing for geist_vk_matmul_options {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, ids) + size_of::<usize>();
}

/// A request whose sources must all be there.
fn on<'a>(op: Op, sources: &[(&'static str, Option<&'a geist_vk_tensor>)]) -> Result<Request<'a>> {
    sources.iter().try_fold(Request::new(op), |request, &(name, source)| Ok(request.with(name, value(name, source)?)))
}

fn normalisation(op: Op, a: Option<&geist_vk_tensor>, epsilon: f32) -> Result<Request<'_>> {
    ensure!(epsilon >= 0.0, "epsilon is {epsilon}, and must be 0 or more");
    on(op, &[("a", a)])?.floats(0, &[("epsilon", epsilon)])
}

/// An op with one source and no parameters: an activation such as SILU or GELU; SQR, SQRT, LOG, SIN or COS; SUM;
/// SUM_ROWS, MEAN, CUMSUM or ARGMAX, along dimension 0; or a gated unit such as SWIGLU on the two halves of each row.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_unary(
    graph: Option<&geist_vk_graph>,
    op: geist_vk_op,
    a: Option<&geist_vk_tensor>,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || on(arguments::op(op)?, &[("a", a)])?.without_parameters();
    // SAFETY: the header's contract.
    unsafe { append("unary", graph, result, request) }
}

/// An op with two sources and no parameters: ADD, SUB, MUL or DIV, where `b` repeats to the shape of `a`; or a gated
/// unit such as SWIGLU, which is the activation of `a` times `b`.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_binary(
    graph: Option<&geist_vk_graph>,
    op: geist_vk_op,
    a: Option<&geist_vk_tensor>,
    b: Option<&geist_vk_tensor>,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || on(arguments::op(op)?, &[("a", a), ("b", b)])?.without_parameters();
    // SAFETY: the header's contract.
    unsafe { append("binary", graph, result, request) }
}

/// `a` * `scale` + `bias`.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_scale(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    scale: f32,
    bias: f32,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || on(Op::Scale, &[("a", a)])?.floats(0, &[("scale", scale), ("bias", bias)]);
    // SAFETY: the header's contract.
    unsafe { append("scale", graph, result, request) }
}

/// `a`, held between `min` and `max`.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_clamp(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    min: f32,
    max: f32,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || {
        ensure!(min <= max, "min is {min}, but max is {max}");
        on(Op::Clamp, &[("a", a)])?.floats(0, &[("min", min), ("max", max)])
    };
    // SAFETY: the header's contract.
    unsafe { append("clamp", graph, result, request) }
}

/// Each row of `a` less its mean, over the square root of its variance plus `epsilon`.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_norm(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    epsilon: f32,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || normalisation(Op::Norm, a, epsilon);
    // SAFETY: the header's contract.
    unsafe { append("norm", graph, result, request) }
}

/// Each row of `a` over the square root of its mean square plus `epsilon`.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_rms_norm(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    epsilon: f32,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || normalisation(Op::RmsNorm, a, epsilon);
    // SAFETY: the header's contract.
    unsafe { append("rms_norm", graph, result, request) }
}

/// The softmax of each row of `a` * `scale` + `mask`. `mask` is f16 or f32, or NULL.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_soft_max(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    mask: Option<&geist_vk_tensor>,
    scale: f32,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || on(Op::SoftMax, &[("a", a)])?.with("mask", optional(mask)).floats(0, &[("scale", scale)]);
    // SAFETY: the header's contract.
    unsafe { append("soft_max", graph, result, request) }
}

/// The dot product of each row of `weights` [k, m] with each row of `x` [k, n], as f32 [m, n]. Along dimensions 2
/// and 3, consecutive matrices of `x` share one of `weights` where it has fewer.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_mul_mat(
    graph: Option<&geist_vk_graph>,
    weights: Option<&geist_vk_tensor>,
    x: Option<&geist_vk_tensor>,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || on(Op::MulMat, &[("weights", weights), ("x", x)]);
    // SAFETY: the header's contract.
    unsafe { append("mul_mat", graph, result, request) }
}

/// The products of a mixture of experts, as f32 [m, used, tokens]. `experts` is [k, m, count], `x` is
/// [k, 1 or used, tokens], and `ids`, i32 [used, tokens], picks each token's experts.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_mul_mat_id(
    graph: Option<&geist_vk_graph>,
    experts: Option<&geist_vk_tensor>,
    x: Option<&geist_vk_tensor>,
    ids: Option<&geist_vk_tensor>,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || on(Op::MulMatId, &[("experts", experts), ("x", x), ("ids", ids)]);
    // SAFETY: the header's contract.
    unsafe { append("mul_mat_id", graph, result, request) }
}

/// geist_vk_mul_mat or geist_vk_mul_mat_id, with a choice of precision. `options` may be NULL.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_matmul(
    graph: Option<&geist_vk_graph>,
    weights: Option<&geist_vk_tensor>,
    x: Option<&geist_vk_tensor>,
    options: *const geist_vk_matmul_options,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || {
        // SAFETY: the header's contract.
        let given = unsafe { arguments::options(options) }?;
        let precision = match given.precision {
            GEIST_VK_PRECISION_DEFAULT => Precision::DEFAULT,
            GEIST_VK_PRECISION_F16 => Precision::F16,
            GEIST_VK_PRECISION_F32 => Precision::F32,
            other => {
                Err(Error::Invalid(format!("options->precision is {other}, which is no GEIST_VK_PRECISION_ value")))?
            }
        };
        // SAFETY: the header's contract.
        let request = match unsafe { given.ids.as_ref() } {
            Some(ids) => on(Op::MulMatId, &[("weights", weights), ("x", x), ("options->ids", Some(ids))]),
            None => on(Op::MulMat, &[("weights", weights), ("x", x)]),
        };
        Ok(request?.words(0, &precision.words()))
    };
    // SAFETY: the header's contract.
    unsafe { append("matmul", graph, result, request) }
}

/// Rotary position embedding of `a` [head size, heads, tokens]. `positions` is i32 [tokens], or four such lists in a
/// row for the modes with sections. `options` may be NULL.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_rope(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    positions: Option<&geist_vk_tensor>,
    options: *const geist_vk_rope_options,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || {
        // SAFETY: the header's contract.
        let given = unsafe { arguments::options(options) }?;
        let modes = [
            GEIST_VK_ROPE_NORMAL,
            GEIST_VK_ROPE_NEOX,
            GEIST_VK_ROPE_SECTIONS,
            GEIST_VK_ROPE_VISION,
            GEIST_VK_ROPE_INTERLEAVED,
        ];
        ensure!(modes.contains(&given.mode), "options->mode is {}, which is no GEIST_VK_ROPE_ value", given.mode);
        ensure!(given.exact_bounds <= 1, "options->exact_bounds is {}, and must be 0 or 1", given.exact_bounds);
        let rope = Rope {
            mode: given.mode,
            dims: given.dims,
            first_dim: given.first_dim,
            freq_base: given.freq_base,
            freq_scale: given.freq_scale,
            original_context: given.original_context,
            ext_factor: given.ext_factor,
            attn_factor: given.attn_factor,
            beta_fast: given.beta_fast,
            beta_slow: given.beta_slow,
            exact_bounds: given.exact_bounds == 1,
            sections: given.sections,
            // SAFETY: the header's contract.
            freq_factors: optional(unsafe { given.freq_factors.as_ref() }),
        };
        rope.request(value("a", a)?, value("positions", positions)?)
    };
    // SAFETY: the header's contract.
    unsafe { append("rope", graph, result, request) }
}

/// Scaled dot-product attention, as f32 [value size, heads, tokens]. `q` is f32 [head size, tokens, heads], `k` is
/// [head size, keys, key heads] and `v` is [value size, keys, key heads]; consecutive heads share a key head.
/// `mask`, f16 [keys, tokens], is added to the scores. `mask` and `options` may be NULL.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_attention(
    graph: Option<&geist_vk_graph>,
    q: Option<&geist_vk_tensor>,
    k: Option<&geist_vk_tensor>,
    v: Option<&geist_vk_tensor>,
    mask: Option<&geist_vk_tensor>,
    options: *const geist_vk_attention_options,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || {
        // SAFETY: the header's contract.
        let given = unsafe { arguments::options(options) }?;
        // SAFETY: the header's contract.
        let sinks = optional(unsafe { given.sinks.as_ref() });
        let attention = Attention { scale: given.scale, max_bias: given.max_bias, soft_cap: given.soft_cap, sinks };
        attention.request([value("q", q)?, value("k", k)?, value("v", v)?], optional(mask))
    };
    // SAFETY: the header's contract.
    unsafe { append("attention", graph, result, request) }
}

/// Slides `kernel` [width, height, channels in, channels out] over `image` [width, height, channels in, batch], giving
/// f32 [width, height, channels out, batch]. `options` may be NULL.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_conv_2d(
    graph: Option<&geist_vk_graph>,
    kernel: Option<&geist_vk_tensor>,
    image: Option<&geist_vk_tensor>,
    options: *const geist_vk_conv_options,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || {
        // SAFETY: the header's contract.
        let geist_vk_conv_options { stride, padding, dilation, .. } = unsafe { arguments::options(options) }?;
        let words = [stride.map(|step| step.max(1)), padding, dilation.map(|step| step.max(1))];
        Ok(on(Op::Conv2d, &[("kernel", kernel), ("image", image)])?.words(0, words.as_flattened()))
    };
    // SAFETY: the header's contract.
    unsafe { append("conv_2d", graph, result, request) }
}

/// The rows of `table` [length, count] that `rows`, i32 [n], names, as [length, n]: i32 if `table` is, and else f32.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_get_rows(
    graph: Option<&geist_vk_graph>,
    table: Option<&geist_vk_tensor>,
    rows: Option<&geist_vk_tensor>,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || on(Op::GetRows, &[("table", table), ("rows", rows)]);
    // SAFETY: the header's contract.
    unsafe { append("get_rows", graph, result, request) }
}

/// `a` followed by `b` along dimension `dim`.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_concat(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    b: Option<&geist_vk_tensor>,
    dim: u32,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || Ok(on(Op::Concat, &[("a", a), ("b", b)])?.words(0, &[dim]));
    // SAFETY: the header's contract.
    unsafe { append("concat", graph, result, request) }
}

/// The indexes of the `k` largest elements of each row of `a`, as i32, in no stated order.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_top_k(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    k: u64,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || {
        let tensor = value("a", a)?.tensor();
        ensure!((1..=tensor.ne[0]).contains(&k), "k is {k}, but a is {tensor}");
        Ok(on(Op::TopK, &[("a", a)])?.giving(Type::I32, [k, tensor.ne[1], tensor.ne[2], tensor.ne[3]]))
    };
    // SAFETY: the header's contract.
    unsafe { append("top_k", graph, result, request) }
}

/// A copy of `a` without gaps, as `type`.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_cast(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    r#type: geist_vk_type,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    let request = || {
        let (ty, tensor) = (arguments::element_type(r#type)?, value("a", a)?.tensor());
        Ok(on(if ty == tensor.ty { Op::Cont } else { Op::Cpy }, &[("a", a)])?.giving(ty, tensor.ne))
    };
    // SAFETY: the header's contract.
    unsafe { append("cast", graph, result, request) }
}

/// Writes the elements of `a`, in order, to `destination`, which has as many and may have another type or shape.
/// Nodes that are added later see them.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_copy(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    destination: Option<&geist_vk_tensor>,
) -> geist_vk_status {
    store("copy", graph, destination, || on(Op::Cpy, &[("a", a)]))
}

/// Writes each row of `a` [length, n] to the row of `destination` [length, count] that `rows`, i32 or i64 [n], names,
/// converting its type: the way to append to a cache. Nodes that are added later see them.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_set_rows(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    rows: Option<&geist_vk_tensor>,
    destination: Option<&geist_vk_tensor>,
) -> geist_vk_status {
    store("set_rows", graph, destination, || on(Op::SetRows, &[("a", a), ("rows", rows)]))
}

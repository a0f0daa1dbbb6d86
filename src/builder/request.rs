//! A node as a caller asks for it, and the parameter words of the ops that have many.

use super::value::{Home, Value};
use super::{aliasing, shapes};
use crate::error::{Error, Result};
use crate::graph::{Node, PARAM_WORDS, Source};
use crate::op::{Form, Op};
use crate::quant::Type;
use crate::tensor::{DIMS, Region, Tensor};

/// The bit of a ROPE mode that asks for four positions a token.
pub(super) const ROPE_SECTIONED: u32 = 8;

pub struct Request<'a> {
    pub(super) op: Op,
    /// Each with the name that messages give it.
    pub(super) sources: Vec<(&'static str, Option<&'a Value>)>,
    pub(super) params: [u32; PARAM_WORDS],
    /// Where the result goes; a placeholder gives only its type and shape. None asks for inference.
    pub(super) target: Option<(&'static str, &'a Value)>,
    /// The type and shape of the result, where the op does not imply them and there is no target.
    shape: Option<(Type, [u64; DIMS])>,
}

impl<'a> Request<'a> {
    pub fn new(op: Op) -> Self {
        Self { op, sources: Vec::new(), params: [0; PARAM_WORDS], target: None, shape: None }
    }

    /// Adds the next source, or a gap.
    #[must_use]
    pub fn with(mut self, name: &'static str, source: impl Into<Option<&'a Value>>) -> Self {
        self.sources.push((name, source.into()));
        self
    }

    /// Sets parameter words, from word `first` on.
    #[must_use]
    pub fn words(mut self, first: usize, words: &[u32]) -> Self {
        self.params[first..first + words.len()].copy_from_slice(words);
        self
    }

    /// Sets parameter words to named numbers, of which none may be NaN.
    pub fn floats(mut self, first: usize, floats: &[(&str, f32)]) -> Result<Self> {
        for (word, (name, value)) in self.params[first..].iter_mut().zip(floats) {
            ensure!(!value.is_nan(), "{name} is not a number");
            *word = value.to_bits();
        }
        Ok(self)
    }

    #[must_use]
    pub fn writing(self, name: &'static str, target: impl Into<Option<&'a Value>>) -> Self {
        Self { target: target.into().map(|target| (name, target)), ..self }
    }

    #[must_use]
    pub fn giving(self, ty: Type, ne: [u64; DIMS]) -> Self {
        Self { shape: Some((ty, ne)), ..self }
    }

    /// Refuses an op that would take the zeros for parameters, or that does not take this many sources.
    pub fn without_parameters(self) -> Result<Self> {
        use Op::*;
        let (op, count) = (self.op, self.sources.len());
        let fits = match op {
            Scale | Clamp | LeakyRelu | Fill | Xielu | SwigluOai | SwigluClamp => false,
            Sum | SumRows | Mean | Cumsum | Argmax => count == 1,
            Add | Sub | Mul | Div => count == 2,
            _ => op.form() == Some(Form::Glu) || op.form() == Some(Form::Unary) && count == 1,
        };
        ensure!(fits, "op is {op}, which needs other arguments: use its own function, or geist_vk_graph_append");
        Ok(self)
    }

    /// Whether the op implies the type and shape of its result, when its sources are right.
    pub fn infers_result(&self) -> bool {
        shapes::infer(self) != Ok(None)
    }

    pub(super) fn source(&self, index: usize) -> Result<(&'static str, &'a Tensor)> {
        match self.sources.get(index) {
            Some(&(name, Some(value))) => Ok((name, &value.tensor)),
            Some((name, None)) => Err(Error::Invalid(format!("{name} is NULL, but {} needs it", self.op))),
            None => Err(Error::Invalid(format!("op is {}, which needs more sources", self.op))),
        }
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = (&'static str, &'a Value)> {
        self.sources.iter().filter_map(|&(name, value)| Some((name, value?)))
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = (&'static str, &'a Value)> {
        self.inputs().chain(self.target)
    }

    /// The target, if it has memory.
    pub(super) fn destination(&self) -> Option<(&'static str, &'a Value)> {
        self.target.filter(|(_, target)| !matches!(target.home, Home::Nowhere))
    }

    fn result(&self, region: Region) -> Result<Tensor> {
        let op = self.op;
        let inferred = match self.target {
            // A copy may give its result any shape with as many elements.
            Some((_, target)) if matches!(op, Op::Cpy | Op::Dup | Op::Cont) => {
                ensure!(target.tensor.elements() == self.source(0)?.1.elements(), "{self}: the element counts differ");
                None
            }
            _ => shapes::infer(self)?,
        };
        let (ty, ne) = match (self.target, inferred.or(self.shape)) {
            (Some((name, Value { tensor, .. })), Some((_, ne))) if tensor.ne != ne => {
                return Err(Error::Invalid(format!("{name} is {tensor}, but {op} gives the shape {ne:?}")));
            }
            (Some((_, target)), _) => (target.tensor.ty, target.tensor.ne),
            (None, Some(inferred)) => inferred,
            (None, None) => return Err(Error::Invalid(format!("result is NULL, but {op} does not imply its shape"))),
        };
        if let Some((name, target)) = self.destination() {
            aliasing::check(self, name, target)?;
            return Ok(target.tensor);
        }
        let tensor = Tensor::packed(ty, ne, region);
        tensor.validate().map_err(|error| error.within(format!("the result of {self}")))?;
        Ok(tensor)
    }

    /// The node, without links to other nodes. A result without memory goes to `region`.
    pub(super) fn node(&self, region: Region) -> Result<Node> {
        let dst = self.result(region)?;
        let count = self.sources.iter().rposition(|(_, value)| value.is_some()).map_or(0, |last| last + 1);
        let source = |value: &Value| Source { tensor: value.tensor, producer: None };
        let sources = self.sources[..count].iter().map(|(_, value)| value.map(source)).collect();
        Ok(Node::unlinked(self.op, self.params, sources, dst))
    }
}

/// The operands by name, as in `a = f32[4], b = f32[3]`.
impl std::fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let operands: Vec<_> = self.operands().map(|(name, value)| format!("{name} = {}", value.tensor)).collect();
        f.write_str(&operands.join(", "))
    }
}

fn or_default(value: f32, default: f32) -> f32 {
    if value == 0.0 { default } else { value }
}

/// Zero stands for the usual value in every field.
pub struct Rope<'a> {
    pub mode: u32,
    pub dims: u32,
    pub first_dim: u32,
    pub freq_base: f32,
    pub freq_scale: f32,
    pub original_context: u32,
    pub ext_factor: f32,
    pub attn_factor: f32,
    pub beta_fast: f32,
    pub beta_slow: f32,
    pub exact_bounds: bool,
    pub sections: [u32; 4],
    pub freq_factors: Option<&'a Value>,
}

impl<'a> Rope<'a> {
    pub fn request(&self, a: &'a Value, positions: &'a Value) -> Result<Request<'a>> {
        let (row, first) = (a.tensor.ne[0], u64::from(self.first_dim));
        let dims = if self.dims == 0 { row.saturating_sub(first) } else { self.dims.into() };
        let fits = dims.is_multiple_of(2) && first + dims <= row;
        ensure!(fits, "dims {dims} from first_dim {first} is not an even part of the rows of a, {}", a.tensor);
        let dims = crate::narrow::to_u32("dims", dims)?;
        let request = Request::new(Op::Rope).with("a", a).with("positions", positions);
        let request = request.with("freq_factors", self.freq_factors).words(11, &self.sections);
        request
            .words(1, &[dims, self.mode, self.exact_bounds.into(), self.original_context])
            .words(15, &[self.first_dim])
            .floats(
                5,
                &[
                    ("freq_base", or_default(self.freq_base, 10_000.0)),
                    ("freq_scale", or_default(self.freq_scale, 1.0)),
                    ("ext_factor", self.ext_factor),
                    ("attn_factor", or_default(self.attn_factor, 1.0)),
                    ("beta_fast", or_default(self.beta_fast, 32.0)),
                    ("beta_slow", or_default(self.beta_slow, 1.0)),
                ],
            )
    }
}

/// Zero stands for the usual value in every field.
pub struct Attention<'a> {
    pub scale: f32,
    pub max_bias: f32,
    pub soft_cap: f32,
    pub sinks: Option<&'a Value>,
}

impl<'a> Attention<'a> {
    pub fn request(&self, [q, k, v]: [&'a Value; 3], mask: Option<&'a Value>) -> Result<Request<'a>> {
        ensure!(mask.is_some() || self.max_bias == 0.0, "max_bias scales the mask, but mask is NULL");
        let scale = or_default(self.scale, (q.tensor.ne[0] as f32).sqrt().recip());
        let request = Request::new(Op::FlashAttnExt).with("q", q).with("k", k).with("v", v);
        let request = request.with("mask", mask).with("sinks", self.sinks);
        request.floats(0, &[("scale", scale), ("max_bias", self.max_bias), ("soft_cap", self.soft_cap)])
    }
}

//! The arguments that the matmul kernels share: the host's side of `matmul/operands.glsl`.

use super::{Input, Matmul};
use crate::kernel::Launch;
use crate::ops::Lowering;
use crate::ops::basic::layout::in_quads;
use crate::quant::{RUN, Type};
use crate::tensor::Tensor;

/// Whether rows can be loaded as aligned vectors of four f32.
pub fn is_whole_quads(tensor: &Tensor) -> bool {
    tensor.ty == Type::F32 && in_quads([tensor])
}

impl Input {
    pub(super) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        std::iter::once(&self.x).chain(self.norm.as_ref().map(|norm| &norm.weight))
    }

    pub(super) fn bind(&self, launch: Launch) -> Launch {
        let launch = launch.define("WIDE", self.tensors().all(is_whole_quads)).read("x", &self.x);
        launch.optional("NORM", self.norm, Launch::norm)
    }
}

impl Matmul {
    /// Everything but the input, which kernels read in different forms, and the expert list.
    pub(super) fn bind(&self, launch: Launch) -> Launch {
        let gate = self.gate.map_or(self.weights, |gate| gate.weights);
        let least_aligned = std::cmp::min_by_key(self.weights, gate, Tensor::row_alignment);
        let mut launch = launch
            .read("w", &self.weights)
            .decoder("w", &least_aligned)
            .write("dst", &self.dst)
            .epilogue(&self.epilogue, self.dst.ne)
            .optional("BIASED", self.biases, |launch, biases| launch.read_address("biases", &biases))
            .optional("GATED", self.gate, |launch, gate| {
                let launch = launch.read_address("gate", &gate.weights);
                gate.biases.iter().fold(launch, |launch, biases| launch.read_address("gate_biases", biases))
            });
        if self.weights.ne[0].is_multiple_of(RUN) {
            launch = launch.define("WHOLE_UNITS", true);
        }
        launch.flops((2 * self.matrices() * self.weights.ne[0]).saturating_mul(self.dst.elements()))
    }

    /// The host's side of `matmul/routing.glsl`, for a dispatch of so many workgroups.
    pub(super) fn bind_router(&self, launch: Launch, groups: u64, out: &mut Lowering) -> Launch {
        launch.optional("ROUTES", self.router.as_ref(), |launch, router| {
            let launch = launch.write_address("counter", &out.counters(1)).uint("all_groups", groups);
            let launch = launch.write_address("mailbox", &out.counters(self.dst.elements()));
            let bind = |launch| router.bind(launch, &out.caps);
            if self.dst.ne[1] == 1 { launch.fixed(bind) } else { bind(launch) }
        })
    }

    /// What the kernels on cooperative matrices need to know of the weights' type.
    pub(super) fn bind_range(&self, launch: Launch, multiplies_bf16: bool) -> Launch {
        let is_quantised = self.weights.ty.is_quantised();
        let is_operand = multiplies_bf16 || self.weights.ty == Type::F16;
        let launch = if multiplies_bf16 { launch.define("BF16_MATRICES", true) } else { launch };
        launch
            .define("FLOAT_WEIGHTS", !is_quantised)
            .define("READY_WEIGHTS", is_operand)
            .define("MAY_NOT_FIT", is_quantised || self.has_wide_weights() && !is_operand)
    }
}

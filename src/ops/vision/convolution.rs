//! CONV_2D, CONV_3D and the transposed convolutions: each is an implicit GEMM, whose patches are never stored.

use super::implicit_gemm::{ImplicitGemm, STEP};
use super::patches::{Patches, Volume};
use super::window::{Axis, Window, positive, require_index};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::feature::Feature;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

struct Convolution {
    patches: Patches,
    /// A batch for each channel of the result.
    weights: Volume,
    /// x, y, z and channel.
    kernel: [u64; DIMS],
    dst: Tensor,
    channels: u64,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Planar,
    Solid,
    /// Planar, with these strides along x and y.
    Transposed([u64; 2]),
}

pub fn lower_2d(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let [weights, image] = node.srcs()?;
    require_floats([weights, image, &node.dst])?;
    let ([.., inputs, batches], channels) = (image.ne, weights.ne[3]);
    ensure!(weights.ne[2] == inputs, "the kernel {weights} does not have the channels of {image}");
    let window = Window::of(node, 2, 2, image.ne, weights.ne)?;
    ensure_shape("the result", &node.dst, [window.0[0].output, window.0[1].output, channels, batches])?;
    let patches = Patches { image: Volume::planar(image), window, channels: inputs, batches };
    let (weights, kernel) = (Volume::planar(weights), window.each(|axis| axis.taps, inputs));
    Convolution { patches, weights, kernel, dst: node.dst, channels, form: Form::Planar }.lower(epilogue, out)
}

pub fn lower_3d(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let [weights, image] = node.srcs()?;
    require_floats([weights, image, &node.dst])?;
    let (inputs, batches, channels) = (node.count(9)?, node.count(10)?, node.count(11)?);
    ensure!(weights.ne[3] == inputs * channels, "{weights} is not {channels} kernels of {inputs} channels");
    ensure!(image.ne[3] == inputs * batches, "{image} is not {batches} images of {inputs} channels");
    let window = Window::of(node, 3, 3, image.ne, weights.ne)?;
    ensure_shape("the result", &node.dst, window.each(|axis| axis.output, channels * batches))?;
    let patches = Patches { image: Volume::solid(image, inputs), window, channels: inputs, batches };
    let (weights, kernel) = (Volume::solid(weights, inputs), window.each(|axis| axis.taps, inputs));
    Convolution { patches, weights, kernel, dst: node.dst, channels, form: Form::Solid }.lower(epilogue, out)
}

pub fn lower_transposed_1d(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let [weights, signal] = node.srcs()?;
    require!(node.int(1) == 0 && node.int(2) == 1, "only a padding of 0 and a dilation of 1 have a known meaning");
    ensure!(weights.ne[3] == 1, "the kernel {weights} has four dimensions");
    ensure!(signal.ne[2..] == [1, 1], "the signal {signal} is not a matrix");
    let [signal, dst] = [signal, &node.dst].map(|tensor| tensor.permuted([0, 2, 1, 3]));
    transposed(&weights.permuted([0, 3, 1, 2]), &signal, &dst, [positive(node, 0, "the stride")?, 1])?
        .lower(&epilogue.permuted([0, 2, 1, 3]), out)
}

pub fn lower_transposed_2d(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let [weights, image] = node.srcs()?;
    transposed(weights, image, &node.dst, [positive(node, 0, "the stride")?; 2])?.lower(epilogue, out)
}

/// `vision/convolution.glsl` says how this becomes an ordinary convolution.
fn transposed(weights: &Tensor, image: &Tensor, dst: &Tensor, strides: [u64; 2]) -> Result<Convolution> {
    require_floats([weights, image, dst])?;
    let ([width, height, channels, inputs], batches) = (weights.ne, image.ne[3]);
    ensure!(image.ne[2] == inputs, "the kernel {weights} does not have the channels of {image}");
    let mut shape = [0, 0, channels, batches];
    let mut axes = [Axis::FLAT; 3];
    for (dim, stride) in strides.into_iter().enumerate() {
        let (input, kernel) = (image.ne[dim], weights.ne[dim]);
        ensure!(input > 0 && kernel > 0, "dimension {dim} of the image or of the kernel is empty");
        require_index("the result's length", input.saturating_mul(stride).saturating_add(kernel))?;
        shape[dim] = (input - 1) * stride + kernel;
        let taps = kernel.div_ceil(stride);
        let padding = i32::try_from(taps - 1).map_err(|_| Error::Unsupported(format!("{weights} is too long")))?;
        axes[dim] = Axis::new(input, taps, 1, padding, 1)?;
    }
    ensure_shape("the result", dst, shape)?;
    Ok(Convolution {
        patches: Patches { image: Volume::planar(image), window: Window(axes), channels: inputs, batches },
        weights: Volume::planar(&weights.permuted([0, 1, 3, 2])),
        kernel: [width, height, 1, inputs],
        dst: *dst,
        channels,
        form: Form::Transposed(strides),
    })
}

impl Convolution {
    fn phases(&self) -> Option<[u64; 2]> {
        if let Form::Transposed(strides) = self.form { Some(strides) } else { None }
    }

    /// Whether each row of weights can be loaded eight at a time.
    fn has_whole_chunks(&self) -> bool {
        let Volume { tensor, batch_step, .. } = self.weights;
        self.phases().is_none()
            && tensor.ty == Type::F16
            && self.weights.is_packed(self.kernel)
            && self.patches.depth().is_multiple_of(8)
            && [tensor.offset, batch_step * tensor.ty.block_bytes()].iter().all(|bytes| bytes.is_multiple_of(16))
    }

    /// Adds every operand. `target` has the result's shape, but may have more batches.
    fn operands(&self, launch: Launch, target: &Tensor) -> Result<Launch> {
        let result =
            if let Form::Solid = self.form { Volume::solid(target, self.channels) } else { Volume::planar(target) };
        Ok(result
            .write(self.patches.read(launch)?)
            .uint("result_channels", self.channels)
            .define("WEIGHT_TYPE", self.weights.tensor.ty.shader_name())
            .read_address("weights", &self.weights.tensor)
            .uvec4("weight_steps", self.weights.steps)
            .uint("weight_batch_step", self.weights.batch_step)
            .optional("TRANSPOSED", self.phases(), |launch, [x, y]| {
                launch
                    .uint("phases_x", x)
                    .uint("phases_y", y)
                    .uint("kernel_width", self.kernel[0])
                    .uint("kernel_height", self.kernel[1])
                    .uint("result_width", target.ne[0])
                    .uint("result_height", target.ne[1])
            }))
    }

    fn lower(&self, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
        let rows = self.phases().into_iter().flatten().fold(self.channels, u64::saturating_mul);
        let gemm = ImplicitGemm { rows, pixels: self.patches.pixels(), depth: self.patches.depth() };
        require_index("the number of kernels", rows)?;
        self.patches.require_indexes()?;
        self.weights.require_reach(self.kernel)?;

        let tile = gemm.tile(self.weights.tensor.ty == Type::F32, &out.caps);
        let split_depth = gemm.split_depth(&tile, &out.caps);
        let splits = gemm.depth.div_ceil(split_depth).max(1);
        let [x, y, z, last] = self.dst.ne;
        let target = if splits > 1 { out.scratch(Type::F32, [x, y, z, last * splits]) } else { self.dst };

        let none = Expr::default();
        let launch = if tile.coopmat {
            out.launch("vision/conv_coopmat")
                .tuned(Feature::Coopmat)
                .matrices()
                .define("WHOLE_CHUNKS", self.has_whole_chunks())
        } else {
            out.launch("vision/conv")
        };
        let launch = launch
            .workgroup(tile.workgroup)
            .define("TILE_ROWS", tile.rows)
            .define("TILE_PIXELS", tile.pixels)
            .define("SOLID", matches!(self.form, Form::Solid))
            .epilogue(if splits > 1 { &none } else { epilogue }, self.dst.ne)
            .define("STEP", STEP)
            .uint("split_depth", split_depth)
            .groups(gemm.tiles(&tile) * splits)
            .flops((2 * rows * gemm.pixels).saturating_mul(gemm.depth));
        out.push(self.operands(launch, &target)?)?;
        if splits > 1 {
            let sum = out.launch("vision/conv_sum").read_address("parts", &target).uint("splits", splits);
            out.push(sum.write("dst", &self.dst).epilogue(epilogue, self.dst.ne).threads(self.dst.elements()))?;
        }
        Ok(())
    }
}

//! An image seen as a matrix of patches: the host's side of `vision/patches.glsl`.

use super::window::{Window, require_index};
use crate::error::Result;
use crate::kernel::Launch;
use crate::narrow;
use crate::tensor::{DIMS, Tensor};

/// A float tensor seen with five dimensions: x, y, z, channel and batch. Steps count elements.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    pub tensor: Tensor,
    /// Along all but the batch.
    pub steps: [u64; DIMS],
    pub batch_step: u64,
}

/// Zero along a dimension of one element, whose stride may be of any size.
fn steps(tensor: &Tensor) -> [u64; DIMS] {
    std::array::from_fn(|dim| if tensor.ne[dim] > 1 { tensor.nb[dim] / tensor.ty.block_bytes() } else { 0 })
}

/// The step of the slower of two indexes that share the last dimension, where the faster has `inner` values.
fn outer_step(tensor: &Tensor, inner: u64) -> u64 {
    if tensor.ne[3] > inner { steps(tensor)[3].saturating_mul(inner) } else { 0 }
}

impl Volume {
    /// A tensor of shape [x, y, channel, batch].
    pub fn planar(tensor: &Tensor) -> Self {
        let [x, y, channel, batch_step] = steps(tensor);
        Self { tensor: *tensor, steps: [x, y, 0, channel], batch_step }
    }

    /// A tensor of shape [x, y, z, channel and batch].
    pub fn solid(tensor: &Tensor, channels: u64) -> Self {
        Self { tensor: *tensor, steps: steps(tensor), batch_step: outer_step(tensor, channels) }
    }

    /// A tensor of shape [channel, x, y, z and batch].
    pub fn channels_first(tensor: &Tensor, planes: u64) -> Self {
        let [channel, x, y, z] = steps(tensor);
        Self {
            tensor: *tensor,
            steps: [x, y, if planes > 1 { z } else { 0 }, channel],
            batch_step: outer_step(tensor, planes),
        }
    }

    /// Declines unless a 32-bit offset reaches all of one batch of this `shape`.
    pub fn require_reach(&self, shape: [u64; DIMS]) -> Result<()> {
        let terms = (0..DIMS).map(|dim| shape[dim].saturating_sub(1).saturating_mul(self.steps[dim]));
        narrow::to_u32("the last element of one image or kernel", terms.fold(0, u64::saturating_add)).map(drop)
    }

    /// Whether each batch of this `shape` is without gaps.
    pub fn is_packed(&self, shape: [u64; DIMS]) -> bool {
        (0..DIMS).all(|dim| shape[dim] <= 1 || self.steps[dim] == shape[..dim].iter().product())
    }

    /// Adds the arguments of the shader's result.
    pub fn write(&self, launch: Launch) -> Launch {
        launch
            .define("RESULT_TYPE", self.tensor.ty.shader_name())
            .write_address("result", &self.tensor)
            .uvec4("result_steps", self.steps)
            .uint("result_batch_step", self.batch_step)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Patches {
    pub image: Volume,
    pub window: Window,
    pub channels: u64,
    pub batches: u64,
}

impl Patches {
    /// The values in a patch.
    pub fn depth(&self) -> u64 {
        self.window.depth(self.channels)
    }

    /// The patches. Saturates.
    pub fn pixels(&self) -> u64 {
        self.window.0.iter().fold(self.batches, |count, axis| count.saturating_mul(axis.output))
    }

    /// The unit of each axis in a tap's position, and then the guard bits.
    fn fields(&self) -> Result<[u64; DIMS]> {
        let spans = self.window.each(|axis| axis.span(), 0);
        let mut fields = [0; DIMS];
        let mut used = 0;
        for dim in 0..3 {
            fields[dim] = 1 << used;
            used += spans[dim].ilog2() + 2;
            require!(used <= u32::BITS, "a window that spans {:?} is too large", &spans[..3]);
            fields[3] |= 1 << (used - 1);
        }
        Ok(fields)
    }

    /// Declines if the shader's indexes could wrap.
    pub fn require_indexes(&self) -> Result<()> {
        require_index("the size of a patch", self.depth())?;
        require_index("the number of patches", self.pixels())?;
        self.image.require_reach(self.window.each(|axis| axis.input, self.channels))
    }

    /// Adds the shader's arguments.
    pub fn read(&self, launch: Launch) -> Result<Launch> {
        let Self { image, window, channels, batches } = *self;
        self.require_indexes()?;
        // The shader divides by the taps, so an empty window is one without channels.
        let taps = window.each(|axis| axis.taps.max(1), if self.depth() == 0 { 0 } else { channels });
        Ok(window
            .slide(launch)
            .define("IMAGE_TYPE", image.tensor.ty.shader_name())
            .read_address("image", &image.tensor)
            .uvec4("image_steps", image.steps)
            .uint("image_batch_step", image.batch_step)
            .uvec4("image_size", window.each(|axis| axis.input, 0))
            .uvec4("grid", window.each(|axis| axis.output, batches))
            .uvec4("window", taps)
            .uvec4("fields", self.fields()?))
    }
}

//! The geometry of a window that slides over an image.

use crate::error::{Error, Result};
use crate::graph::Node;
use crate::kernel::Launch;
use crate::tensor::DIMS;

/// No coordinate or count is larger, so that a shader can add two, or turn one into bytes, in 32 bits.
const MAX_INDEX: u64 = (1 << 30) - (1 << 16);

/// Declines a coordinate or a count that a shader's arithmetic might wrap.
pub fn require_index(what: &str, value: u64) -> Result<()> {
    require!(value <= MAX_INDEX, "{what} is {value}, and can be at most {MAX_INDEX}");
    Ok(())
}

/// A parameter that is at least one.
pub fn positive(node: &Node, word: usize, what: &str) -> Result<u64> {
    ensure!(node.int(word) > 0, "{what} is {}, and must be positive", node.int(word));
    node.count(word)
}

/// A signed value as the word that a shader adds or subtracts, wrapping.
pub fn wrapping(value: i32) -> u64 {
    value.cast_unsigned().into()
}

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The image's length.
    pub input: u64,
    /// The places where the window stops.
    pub output: u64,
    pub taps: u64,
    pub stride: u64,
    /// On each side. Negative padding crops.
    pub padding: i32,
    pub dilation: u64,
}

impl Axis {
    /// An axis that the op does not have.
    pub const FLAT: Self = Self { input: 1, output: 1, taps: 1, stride: 1, padding: 0, dilation: 1 };

    /// `stride` is positive.
    pub fn new(input: u64, taps: u64, stride: u64, padding: i32, dilation: u64) -> Result<Self> {
        let padded = input + 2 * u64::from(padding.unsigned_abs());
        require_index("the padded length plus the window's", padded.saturating_add(taps.saturating_mul(dilation)))?;
        require_index("the stride", stride)?;
        let span = (i128::from(taps) - 1) * i128::from(dilation) + 1;
        // Rounds towards zero, as ggml does: a window that overhangs by less than a stride still stops once.
        let output = (i128::from(input) + 2 * i128::from(padding) - span) / i128::from(stride) + 1;
        let output = u64::try_from(output)
            .map_err(|_| Error::Invalid(format!("a window of {span} does not fit a length of {input}")))?;
        Ok(Self { input, output, taps, stride, padding, dilation })
    }

    /// From the first tap to the last.
    pub fn span(&self) -> u64 {
        self.taps.saturating_sub(1) * self.dilation + 1
    }
}

/// Along x, y and z.
#[derive(Clone, Copy, Debug)]
pub struct Window(pub [Axis; 3]);

impl Window {
    /// The first `used` axes of a node whose parameters start with `listed` strides, paddings and dilations.
    pub fn of(node: &Node, used: usize, listed: usize, image: [u64; DIMS], kernel: [u64; DIMS]) -> Result<Self> {
        let mut axes = [Axis::FLAT; 3];
        for (dim, axis) in axes.iter_mut().enumerate().take(used) {
            let stride = positive(node, dim, "a stride")?;
            *axis = Axis::new(image[dim], kernel[dim], stride, node.int(listed + dim), node.count(2 * listed + dim)?)?;
        }
        Ok(Self(axes))
    }

    /// One value of each axis, and then `last`.
    pub fn each(&self, value: impl Fn(&Axis) -> u64, last: u64) -> [u64; DIMS] {
        [value(&self.0[0]), value(&self.0[1]), value(&self.0[2]), last]
    }

    /// The taps of all channels. Saturates.
    pub fn depth(&self, channels: u64) -> u64 {
        self.0.iter().fold(channels, |count, axis| count.saturating_mul(axis.taps))
    }

    /// Adds the arguments `stride`, `padding` and `dilation`.
    pub fn slide(&self, launch: Launch) -> Launch {
        launch
            .uvec4("stride", self.each(|axis| axis.stride, 0))
            .uvec4("padding", self.each(|axis| wrapping(axis.padding), 0))
            .uvec4("dilation", self.each(|axis| axis.dilation, 0))
    }
}

//! Audio and vision: convolutions, pooling, padding and resampling.

mod convolution;
mod depthwise;
mod im2col;
mod implicit_gemm;
mod pad;
mod patches;
mod pool;
mod position;
mod resample;
#[cfg(test)]
mod tests;
mod window;

use super::{Anchor, Entry};
use crate::op::Op;

/// A bias and a residual.
const EPILOGUE_OPERANDS: usize = 2;

pub const OPS: &[Entry] = &[
    Entry::new(Op::Im2col, 2, 7, im2col::lower).in_place_on(0),
    Entry::new(Op::Im2col3d, 2, 10, im2col::lower_3d).in_place_on(0),
    Entry::new(Op::Im2colBack, 2, 7, im2col::lower_back).in_place_on(0),
    Entry::new(Op::Col2im1d, 1, 3, im2col::lower_col2im).in_place_on(0),
    Entry::anchored(Op::Conv2d, 2, 6, Anchor::new(convolution::lower_2d, EPILOGUE_OPERANDS)).in_place_on(0),
    Entry::anchored(Op::Conv3d, 2, 12, Anchor::new(convolution::lower_3d, EPILOGUE_OPERANDS)).in_place_on(0),
    Entry::anchored(Op::ConvTranspose1d, 2, 3, Anchor::new(convolution::lower_transposed_1d, EPILOGUE_OPERANDS))
        .in_place_on(0),
    Entry::anchored(Op::ConvTranspose2d, 2, 1, Anchor::new(convolution::lower_transposed_2d, EPILOGUE_OPERANDS))
        .in_place_on(0),
    Entry::anchored(Op::Conv2dDw, 2, 6, Anchor::new(depthwise::lower, EPILOGUE_OPERANDS)).in_place_on(0),
    Entry::new(Op::Pool1d, 1, 4, pool::lower_1d).in_place_on(0),
    Entry::new(Op::Pool2d, 1, 7, pool::lower_2d).in_place_on(0),
    Entry::new(Op::Pool2dBack, 2, 7, pool::lower_back).in_place_on(0),
    Entry::new(Op::Upscale, 1, 1, resample::lower).in_place_on(0),
    Entry::new(Op::Pad, 1, 9, pad::lower).in_place_on(0),
    Entry::new(Op::PadReflect1d, 1, 2, pad::lower_reflect).in_place_on(0),
    Entry::new(Op::Roll, 1, 4, pad::lower_roll).in_place_on(0),
    Entry::new(Op::WinPart, 1, 3, pad::lower_win_part).in_place_on(0),
    Entry::new(Op::WinUnpart, 1, 1, pad::lower_win_unpart).in_place_on(0),
    Entry::new(Op::TimestepEmbedding, 1, 2, position::lower_timestep).in_place_on(0),
    Entry::new(Op::GetRelPos, 1, 0, position::lower_get_rel_pos).in_place_on(0),
    Entry::new(Op::AddRelPos, 3, 1, position::lower_add_rel_pos).in_place_on(1),
];

//! What the bytes of each weight type stand for, one element at a time. The layouts are ggml's formats, and each
//! type's decoder in shaders/quant describes its own.

use std::sync::LazyLock;

use geist_vk::kernel::sources;
use geist_vk::quant::Type::{self, *};
use half::{bf16, f16};

const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const E2M1_SIZES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
const IQ2_SIZES: [f32; 4] = [8.0, 25.0, 43.0, f32::NAN];
const IQ3_XXS_SIZES: [f32; 8] = [4.0, 12.0, 20.0, 28.0, 36.0, 44.0, 52.0, 62.0];

/// The words of a codebook, from the table that the shaders have.
struct Codebook(Vec<usize>);

impl Codebook {
    fn read(name: &str) -> Self {
        let source = sources::read(&format!("quant/codebooks/{name}.glsl")).unwrap_or_default();
        Self(source.split("0x").skip(1).filter_map(|word| usize::from_str_radix(word.get(..8)?, 16).ok()).collect())
    }

    /// The level of element `i` in an entry of four.
    fn of_four(&self, entry: usize, i: usize) -> usize {
        self.0[entry % self.0.len()] >> (4 * (entry / self.0.len()) + 8 * (i % 4)) & 15
    }

    fn of_eight(&self, entry: usize, i: usize) -> usize {
        self.of_four(entry, i) >> (2 * (i / 4 % 2)) & 3
    }
}

static CODEBOOKS: LazyLock<[Codebook; 6]> =
    LazyLock::new(|| ["iq1", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"].map(Codebook::read));

struct Block<'a>(&'a [u8]);

impl Block<'_> {
    /// Field `nth` of those of `width` bits that follow each other from byte `at`.
    fn field(&self, at: usize, width: usize, nth: usize) -> usize {
        self.bits(at, width * nth, width)
    }

    fn bits(&self, at: usize, first: usize, width: usize) -> usize {
        let bytes = self.0[at + first / 8..].iter().take(3).rev();
        bytes.fold(0, |word, &byte| word << 8 | usize::from(byte)) >> (first % 8) & ((1 << width) - 1)
    }

    /// The same, where a row of `span` bytes gives its lowest fields first, then its next ones, and so on.
    fn planar(&self, at: usize, width: usize, span: usize, nth: usize) -> usize {
        let per_row = span * 8 / width;
        self.field(at + nth / per_row * span + nth % span, width, nth % per_row / span)
    }

    fn half(&self, at: usize) -> f32 {
        f16::from_le_bytes([self.0[at], self.0[at + 1]]).into()
    }

    fn signed(&self, at: usize) -> f32 {
        self.0[at].cast_signed().into()
    }

    /// The weight of Q4_K or Q5_K with this code.
    fn with_k_scales(&self, i: usize, code: usize) -> f32 {
        let [scale, minimum] = [0, 1].map(|which| match i / 32 {
            run @ 0..4 => self.field(4 + 4 * which + run, 6, 0),
            run => self.field(8 + run, 4, which) | self.field(4 * which + run, 2, 3) << 4,
        });
        self.half(0) * (scale * code) as f32 - self.half(2) * minimum as f32
    }
}

fn sign(is_negative: usize) -> f32 {
    if is_negative & 1 == 1 { -1.0 } else { 1.0 }
}

/// Of seven bits, and an eighth that makes the count of negative elements even.
fn even_sign(bits: usize, i: usize) -> f32 {
    sign((bits | (bits.count_ones() as usize) << 7) >> (i % 8))
}

fn odd(number: usize) -> f32 {
    (2 * number + 1) as f32
}

fn e2m1(code: usize) -> f32 {
    sign(code >> 3) * E2M1_SIZES[code & 7]
}

fn e4m3(code: usize) -> f32 {
    let size = match (code >> 3 & 15, code & 7) {
        (15, 7) => f32::NAN,
        (0, fraction) => fraction as f32 / 512.0,
        (exponent, fraction) => ((8 + fraction) << exponent) as f32 / 1024.0,
    };
    sign(code >> 7) * size
}

/// Element `i` of a block, or None for a type that holds no weights.
pub fn decode(ty: Type, bytes: &[u8], i: usize) -> Option<f32> {
    let b = Block(bytes);
    let [iq1, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s] = &*CODEBOOKS;
    let (byte, nibble) = (|at| b.field(at, 8, 0), |at| b.planar(at, 4, 16, i));
    let (pair, centred) = (|at| b.planar(at, 2, 32, i), |code: usize, zero: f32| code as f32 - zero);
    // The element's run of 32, and which eight of that run it is in.
    let (run, eight) = (i / 32, i / 8 % 4);
    Some(match ty {
        F32 => f32::from_le_bytes(bytes.try_into().ok()?),
        I32 => i32::from_le_bytes(bytes.try_into().ok()?) as f32,
        F16 => b.half(0),
        BF16 => bf16::from_le_bytes(bytes.try_into().ok()?).into(),
        F8_E4M3 => e4m3(byte(0)),
        Q1_0 => -b.half(0) * sign(b.field(2, 1, i)),
        Q2_0 => b.half(0) * centred(b.field(2, 2, i), 1.0),
        Q4_0 => b.half(0) * centred(nibble(2), 8.0),
        Q4_1 => b.half(0) * nibble(4) as f32 + b.half(2),
        Q5_0 => b.half(0) * centred(nibble(6) | b.field(2, 1, i) << 4, 16.0),
        Q5_1 => b.half(0) * (nibble(8) | b.field(4, 1, i) << 4) as f32 + b.half(2),
        Q8_0 => b.half(0) * b.signed(2 + i),
        Q2_K => b.half(80) * (b.field(i / 16, 4, 0) * pair(16)) as f32 - b.half(82) * b.field(i / 16, 4, 1) as f32,
        Q3_K => {
            let scale = b.planar(96, 4, 8, i / 16) | b.planar(104, 2, 4, i / 16) << 4;
            b.half(108) * centred(scale, 32.0) * centred(pair(32) | b.planar(0, 1, 32, i) << 2, 4.0)
        }
        Q4_K => b.with_k_scales(i, b.planar(16, 4, 32, i)),
        Q5_K => b.with_k_scales(i, b.planar(48, 4, 32, i) | b.planar(16, 1, 32, i) << 4),
        Q6_K => b.half(208) * b.signed(192 + i / 16) * centred(b.planar(0, 4, 64, i) | pair(128) << 4, 32.0),
        IQ1_S => {
            let level = iq1.of_eight(byte(2 + i / 8) | b.field(34 + 2 * run, 3, eight) << 8, i);
            let shift = sign(b.field(34 + 2 * run, 1, 15)) / 8.0;
            b.half(0) * odd(b.field(34 + 2 * run, 3, 4)) * (centred(level, 1.0) + shift)
        }
        IQ1_M => {
            let factor = (0..4).map(|part| b.field(48 + 2 * part, 4, 3) << (4 * part)).sum::<usize>();
            let top = b.field(32, 4, i / 8);
            let level = centred(iq1.of_eight(byte(i / 8) | (top & 7) << 8, i), 1.0) + sign(top >> 3) / 8.0;
            f32::from(f16::from_bits(factor.try_into().ok()?)) * odd(b.field(48 + 2 * (i / 64), 3, i / 16 % 4)) * level
        }
        IQ2_XXS => {
            let size = IQ2_SIZES[iq2_xxs.of_eight(byte(2 + 8 * run + eight), i)];
            b.half(0) / 8.0 * odd(b.field(6 + 8 * run, 4, 7)) * size * even_sign(b.field(6 + 8 * run, 7, eight), i)
        }
        IQ2_XS => {
            let code = b.field(2, 16, i / 8);
            let size = IQ2_SIZES[iq2_xs.of_eight(code & 511, i)];
            b.half(0) / 8.0 * odd(b.field(66, 4, i / 16)) * size * even_sign(code >> 9, i)
        }
        IQ2_S => {
            let size = IQ2_SIZES[iq2_s.of_eight(byte(2 + i / 8) | b.field(66, 2, i / 8) << 8, i)];
            b.half(0) / 8.0 * odd(b.field(74, 4, i / 16)) * size * sign(b.field(34, 1, i))
        }
        IQ3_XXS => {
            let size = IQ3_XXS_SIZES[iq3_xxs.of_four(byte(2 + i / 4), i) & 7];
            b.half(0) / 4.0 * odd(b.field(66 + 4 * run, 4, 7)) * size * even_sign(b.field(66 + 4 * run, 7, eight), i)
        }
        IQ3_S => {
            let size = odd(iq3_s.of_four(byte(2 + i / 4) | b.field(66, 1, i / 4) << 8, i) & 7);
            b.half(0) * odd(b.field(106, 4, run)) * size * sign(b.field(74, 1, i))
        }
        IQ4_NL => b.half(0) * f32::from(IQ4_VALUES[nibble(2)]),
        IQ4_XS => {
            b.half(0) * centred(b.field(4, 4, run) | b.field(2, 2, run) << 4, 32.0) * f32::from(IQ4_VALUES[nibble(8)])
        }
        TQ1_0 => {
            let (first, at, span) = [(240, 48, 4), (160, 32, 16), (0, 0, 32)].into_iter().find(|piece| i >= piece.0)?;
            let fraction =
                (0..(i - first) / span).fold(byte(at + (i - first) % span), |fraction, _| fraction * 3 % 256);
            b.half(52) * centred(fraction * 3 / 256, 1.0)
        }
        TQ2_0 => b.half(64) * centred(pair(0), 1.0),
        MXFP4 => centred(byte(0), 127.0).exp2() * e2m1(nibble(1)),
        NVFP4 => e4m3(byte(i / 16) & 127) * e2m1(b.planar(4, 4, 8, i)),
        F64 | I8 | I16 | I64 | Q8_1 | Q8_K => return None,
    })
}

/// The values of whole blocks.
pub fn decode_all(ty: Type, bytes: &[u8]) -> Vec<f32> {
    let (size, len) = (super::index(ty.block_bytes()), super::index(ty.block_len()));
    bytes.chunks(size).flat_map(|block| (0..len).filter_map(move |i| decode(ty, block, i))).collect()
}

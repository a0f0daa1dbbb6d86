//! ggml's element types, and its own conversions of them.

use super::ggml;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
#[allow(non_camel_case_types)]
pub enum Type {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q4_1 = 3,
    Q5_0 = 6,
    Q5_1 = 7,
    Q8_0 = 8,
    Q2_K = 10,
    Q3_K = 11,
    Q4_K = 12,
    Q5_K = 13,
    Q6_K = 14,
    IQ2_XXS = 16,
    IQ2_XS = 17,
    IQ3_XXS = 18,
    IQ1_S = 19,
    IQ4_NL = 20,
    IQ3_S = 21,
    IQ2_S = 22,
    IQ4_XS = 23,
    I32 = 26,
    I64 = 27,
    IQ1_M = 29,
    BF16 = 30,
    TQ1_0 = 34,
    TQ2_0 = 35,
    MXFP4 = 39,
    NVFP4 = 40,
    Q1_0 = 41,
    Q2_0 = 42,
    F8_E4M3 = 43,
}

use Type::*;

impl Type {
    pub const FLOATS: [Self; 4] = [F32, F16, BF16, F8_E4M3];
    /// The block formats that the CPU backend can write.
    pub const ENCODABLE: [Self; 18] = [
        Q1_0, Q2_0, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, TQ1_0, TQ2_0, MXFP4,
        NVFP4,
    ];
    /// Those that it can only read.
    pub const CODEBOOKS: [Self; 7] = [IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S];

    pub fn block_len(self) -> usize {
        ggml::blck_size(self)
    }

    pub fn block_bytes(self) -> usize {
        ggml::row_size(self, self.block_len())
    }

    pub fn is_quantised(self) -> bool {
        self.block_len() > 1
    }

    /// The numbers that `bytes` stand for.
    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            F32 => bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
            I32 => bytes.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word) as f32).collect(),
            I64 => bytes.as_chunks().0.iter().map(|&word| i64::from_le_bytes(word) as f32).collect(),
            _ => {
                let mut values = vec![0.0; bytes.len() / self.block_bytes() * self.block_len()];
                (ggml::get_type_traits(self).to_float.unwrap())(bytes.as_ptr(), values.as_mut_ptr(), values.len());
                values
            }
        }
    }
}

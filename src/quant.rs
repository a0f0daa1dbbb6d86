//! Element types and block formats. The names and block layouts are those of ggml and GGUF.

/// Elements in a run of `quant/interface.glsl`.
pub const RUN: u64 = 16;

/// What the host must know of a type's file in `shaders/quant`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoder {
    /// The elements that one thread decodes at a time; and the same in a kernel that defines `LONG_UNITS`.
    pub unit_len: u64,
    pub long_unit_len: u64,
    /// About what a thread needs to keep a unit in flight and to align it.
    pub registers: u64,
    /// Of fetching and decoding a weight, counted in the columns that cooperative matrices multiply it by in that time.
    pub cost: u64,
    /// Runs that share a scale and a bias, where each 64 elements are whole units.
    pub factor_runs: u64,
    /// The shared memory that it fills with its codebook.
    pub table_bytes: u64,
}

const fn unit(unit_len: u64, registers: u64, cost: u64) -> Decoder {
    Decoder { unit_len, long_unit_len: unit_len, registers, cost, factor_runs: 1, table_bytes: 0 }
}

/// Stands in for a type that no kernel reads. It has a unit, as tiles are worked out before a launch refuses the type.
const NONE: Decoder = unit(RUN, 0, 0);

impl Decoder {
    const fn long(self, long_unit_len: u64) -> Self {
        Self { long_unit_len, ..self }
    }

    const fn paired(self) -> Self {
        Self { factor_runs: 2, ..self }
    }

    const fn table(self, table_bytes: u64) -> Self {
        Self { table_bytes, ..self }
    }
}

/// How a kernel quantises to a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoder {
    /// The scales follow from a formula.
    Formula,
    /// Each part of this many elements has a scale that is searched for.
    Search(u64),
    /// It is not quantised; or it needs a search of a codebook, which ggml too does only offline.
    Lacking,
}

use Encoder::*;

macro_rules! types {
    ($($variant:ident = $number:literal, $gguf:literal, $name:literal, $block_len:literal, $block_bytes:literal,
       $decoder:expr, $encoder:expr;)+) => {
        /// The numbers are part of the C interface: add new ones at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types)]
        pub enum Type {
            $($variant = $number,)+
        }

        impl Type {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            /// As `ggml_type_name` spells it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            pub const fn from_gguf(number: u32) -> Option<Self> {
                match number { $($gguf => Some(Self::$variant),)+ _ => None }
            }

            /// The constant that stands for this type in shaders.
            pub const fn shader_name(self) -> &'static str {
                match self { $(Self::$variant => concat!("TYPE_", stringify!($variant)),)+ }
            }

            /// Elements in a block; 1 where the type is not quantised.
            pub const fn block_len(self) -> u64 {
                match self { $(Self::$variant => $block_len,)+ }
            }

            pub const fn block_bytes(self) -> u64 {
                match self { $(Self::$variant => $block_bytes,)+ }
            }

            /// Meaningful where [`Self::has_decoder`].
            pub const fn decoder(self) -> &'static Decoder {
                match self { $(Self::$variant => &const { $decoder },)+ }
            }

            pub const fn encoder(self) -> Encoder {
                match self { $(Self::$variant => $encoder,)+ }
            }
        }

        $(const _: () = assert!(Type::$variant.block_len().is_power_of_two());)+
    };
}

// The C number, GGUF's, the name, the elements and bytes of a block, the decoder and the encoder.
types! {
    F32 = 1, 0, "f32", 1, 4, unit(16, 16, 10), Lacking;
    F16 = 2, 1, "f16", 1, 2, unit(16, 8, 10), Lacking;
    BF16 = 3, 30, "bf16", 1, 2, unit(16, 8, 10), Lacking;
    F64 = 4, 28, "f64", 1, 8, NONE, Lacking;
    F8_E4M3 = 5, 43, "f8_e4m3", 1, 1, unit(16, 4, 24), Lacking;
    I8 = 6, 24, "i8", 1, 1, NONE, Lacking;
    I16 = 7, 25, "i16", 1, 2, NONE, Lacking;
    I32 = 8, 26, "i32", 1, 4, NONE, Lacking;
    I64 = 9, 27, "i64", 1, 8, NONE, Lacking;
    Q4_0 = 10, 2, "q4_0", 32, 18, unit(32, 13, 22).paired(), Formula;
    Q4_1 = 11, 3, "q4_1", 32, 20, unit(32, 14, 22).paired(), Formula;
    Q5_0 = 12, 6, "q5_0", 32, 22, unit(32, 17, 24).paired(), Formula;
    Q5_1 = 13, 7, "q5_1", 32, 24, unit(32, 17, 24).paired(), Formula;
    Q8_0 = 14, 8, "q8_0", 32, 34, unit(32, 17, 22).paired(), Formula;
    Q8_1 = 15, 9, "q8_1", 32, 36, NONE, Lacking;
    Q2_K = 16, 10, "q2_K", 256, 84, unit(64, 19, 24), Search(16);
    Q3_K = 17, 11, "q3_K", 256, 110, unit(64, 27, 24), Search(16);
    Q4_K = 18, 12, "q4_K", 256, 144, unit(32, 8, 11).long(64).paired(), Search(32);
    Q5_K = 19, 13, "q5_K", 256, 176, unit(32, 12, 11).paired(), Search(32);
    Q6_K = 20, 14, "q6_K", 256, 210, unit(64, 28, 26), Search(16);
    Q8_K = 21, 15, "q8_K", 256, 292, NONE, Lacking;
    IQ1_S = 22, 19, "iq1_s", 256, 50, unit(32, 16, 24).table(4096), Lacking;
    IQ1_M = 23, 29, "iq1_m", 256, 56, unit(32, 16, 24).table(4096), Lacking;
    IQ2_XXS = 24, 16, "iq2_xxs", 256, 66, unit(32, 16, 24).table(2048), Lacking;
    IQ2_XS = 25, 17, "iq2_xs", 256, 74, unit(32, 16, 24).table(4096), Lacking;
    IQ2_S = 26, 22, "iq2_s", 256, 82, unit(32, 16, 24).table(8192), Lacking;
    IQ3_XXS = 27, 18, "iq3_xxs", 256, 98, unit(32, 16, 24).table(1024), Lacking;
    IQ3_S = 28, 21, "iq3_s", 256, 110, unit(32, 16, 24).table(2048), Lacking;
    IQ4_NL = 29, 20, "iq4_nl", 32, 18, unit(32, 15, 24).paired().table(256), Formula;
    IQ4_XS = 30, 23, "iq4_xs", 256, 136, unit(32, 15, 24).paired().table(256), Search(32);
    TQ1_0 = 31, 34, "tq1_0", 256, 54, unit(64, 22, 24), Formula;
    TQ2_0 = 32, 35, "tq2_0", 256, 66, unit(64, 16, 24), Formula;
    MXFP4 = 33, 39, "mxfp4", 32, 17, unit(32, 15, 24).paired(), Formula;
    NVFP4 = 34, 40, "nvfp4", 64, 36, unit(32, 15, 24), Formula;
    Q1_0 = 35, 41, "q1_0", 128, 18, unit(64, 16, 24), Formula;
    Q2_0 = 36, 42, "q2_0", 64, 18, unit(64, 16, 24), Formula;
}

impl Type {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.name() == name)
    }

    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&ty| ty as u32 == number)
    }

    pub const fn is_quantised(self) -> bool {
        self.block_len() > 1
    }

    /// Whether this is one of the types that every arithmetic kernel loads and stores.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    /// Whether this is a float type that reaches past f16.
    pub const fn is_wide_float(self) -> bool {
        matches!(self, Self::F32 | Self::BF16)
    }

    /// What the address of every element or block must be a multiple of.
    pub const fn alignment(self) -> u64 {
        let natural = 1 << self.block_bytes().trailing_zeros();
        let widest_field = if self.is_quantised() { 2 } else { 4 };
        if natural < widest_field { natural } else { widest_field }
    }

    /// Whether kernels can read rows of this type.
    pub const fn has_decoder(self) -> bool {
        self.decoder().registers > 0
    }

    /// Whole blocks in `len` elements. Planning asks this of every tensor many times, so it shifts rather than divides.
    pub const fn blocks(self, len: u64) -> u64 {
        len >> self.block_len().ilog2()
    }

    /// Bytes in a row of `len` elements, which must be whole blocks.
    pub const fn row_bytes(self, len: u64) -> u64 {
        self.blocks(len) * self.block_bytes()
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

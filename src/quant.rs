//! Element types and block formats. The names and block layouts are those of ggml and GGUF.

macro_rules! types {
    ($($variant:ident = $number:literal, $name:literal, $block_len:literal, $block_bytes:literal;)+) => {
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
        }

        $(const _: () = assert!(Type::$variant.block_len().is_power_of_two());)+
    };
}

types! {
    F32 = 1, "f32", 1, 4;
    F16 = 2, "f16", 1, 2;
    BF16 = 3, "bf16", 1, 2;
    F64 = 4, "f64", 1, 8;
    F8_E4M3 = 5, "f8_e4m3", 1, 1;
    I8 = 6, "i8", 1, 1;
    I16 = 7, "i16", 1, 2;
    I32 = 8, "i32", 1, 4;
    I64 = 9, "i64", 1, 8;
    Q4_0 = 10, "q4_0", 32, 18;
    Q4_1 = 11, "q4_1", 32, 20;
    Q5_0 = 12, "q5_0", 32, 22;
    Q5_1 = 13, "q5_1", 32, 24;
    Q8_0 = 14, "q8_0", 32, 34;
    Q8_1 = 15, "q8_1", 32, 36;
    Q2_K = 16, "q2_K", 256, 84;
    Q3_K = 17, "q3_K", 256, 110;
    Q4_K = 18, "q4_K", 256, 144;
    Q5_K = 19, "q5_K", 256, 176;
    Q6_K = 20, "q6_K", 256, 210;
    Q8_K = 21, "q8_K", 256, 292;
    IQ1_S = 22, "iq1_s", 256, 50;
    IQ1_M = 23, "iq1_m", 256, 56;
    IQ2_XXS = 24, "iq2_xxs", 256, 66;
    IQ2_XS = 25, "iq2_xs", 256, 74;
    IQ2_S = 26, "iq2_s", 256, 82;
    IQ3_XXS = 27, "iq3_xxs", 256, 98;
    IQ3_S = 28, "iq3_s", 256, 110;
    IQ4_NL = 29, "iq4_nl", 32, 18;
    IQ4_XS = 30, "iq4_xs", 256, 136;
    TQ1_0 = 31, "tq1_0", 256, 54;
    TQ2_0 = 32, "tq2_0", 256, 66;
    MXFP4 = 33, "mxfp4", 32, 17;
    NVFP4 = 34, "nvfp4", 64, 36;
    Q1_0 = 35, "q1_0", 128, 18;
    Q2_0 = 36, "q2_0", 64, 18;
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

    /// What the address of every element or block must be a multiple of.
    pub const fn alignment(self) -> u64 {
        let natural = 1 << self.block_bytes().trailing_zeros();
        let widest_field = if self.is_quantised() { 2 } else { 4 };
        if natural < widest_field { natural } else { widest_field }
    }

    /// The shared memory that the type's decoder fills with its codebook.
    pub const fn table_bytes(self) -> u64 {
        match self {
            Self::IQ4_NL | Self::IQ4_XS => 256,
            Self::IQ3_XXS => 1 << 10,
            Self::IQ2_XXS | Self::IQ3_S => 2 << 10,
            Self::IQ1_S | Self::IQ1_M | Self::IQ2_XS => 4 << 10,
            Self::IQ2_S => 8 << 10,
            _ => 0,
        }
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

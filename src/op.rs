//! The operations. Each means what the ggml 1.0.0 op of the same name means.

macro_rules! ops {
    ($($variant:ident = $number:literal, $name:literal;)+) => {
        /// ggml's unary and GLU sub-ops are ops of their own here.
        /// The numbers are part of the C interface: never change or reuse one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $($variant = $number,)+
        }

        impl Op {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            /// As `ggml_op_name`, `ggml_unary_op_name` or `ggml_glu_op_name` spells it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }
        }
    };
}

ops! {
    Dup = 1, "DUP";
    Add = 2, "ADD";
    AddId = 3, "ADD_ID";
    Add1 = 4, "ADD1";
    Acc = 5, "ACC";
    Sub = 6, "SUB";
    Mul = 7, "MUL";
    Div = 8, "DIV";
    Sqr = 9, "SQR";
    Sqrt = 10, "SQRT";
    Log = 11, "LOG";
    Sin = 12, "SIN";
    Cos = 13, "COS";
    Sum = 14, "SUM";
    SumRows = 15, "SUM_ROWS";
    Cumsum = 16, "CUMSUM";
    Mean = 17, "MEAN";
    Argmax = 18, "ARGMAX";
    CountEqual = 19, "COUNT_EQUAL";
    Repeat = 20, "REPEAT";
    RepeatBack = 21, "REPEAT_BACK";
    Concat = 22, "CONCAT";
    SiluBack = 23, "SILU_BACK";
    Norm = 24, "NORM";
    RmsNorm = 25, "RMS_NORM";
    RmsNormBack = 26, "RMS_NORM_BACK";
    GroupNorm = 27, "GROUP_NORM";
    L2Norm = 28, "L2_NORM";
    MulMat = 29, "MUL_MAT";
    MulMatId = 30, "MUL_MAT_ID";
    OutProd = 31, "OUT_PROD";
    Scale = 32, "SCALE";
    Set = 33, "SET";
    Cpy = 34, "CPY";
    Cont = 35, "CONT";
    GetRows = 36, "GET_ROWS";
    GetRowsBack = 37, "GET_ROWS_BACK";
    SetRows = 38, "SET_ROWS";
    Diag = 39, "DIAG";
    DiagMaskInf = 40, "DIAG_MASK_INF";
    DiagMaskZero = 41, "DIAG_MASK_ZERO";
    SoftMax = 42, "SOFT_MAX";
    SoftMaxBack = 43, "SOFT_MAX_BACK";
    Rope = 44, "ROPE";
    RopeBack = 45, "ROPE_BACK";
    Clamp = 46, "CLAMP";
    ConvTranspose1d = 47, "CONV_TRANSPOSE_1D";
    Im2col = 48, "IM2COL";
    Im2colBack = 49, "IM2COL_BACK";
    Im2col3d = 50, "IM2COL_3D";
    Col2im1d = 51, "COL2IM_1D";
    Conv2d = 52, "CONV_2D";
    Conv3d = 53, "CONV_3D";
    Conv2dDw = 54, "CONV_2D_DW";
    ConvTranspose2d = 55, "CONV_TRANSPOSE_2D";
    Pool1d = 56, "POOL_1D";
    Pool2d = 57, "POOL_2D";
    Pool2dBack = 58, "POOL_2D_BACK";
    Upscale = 59, "UPSCALE";
    Pad = 60, "PAD";
    PadReflect1d = 61, "PAD_REFLECT_1D";
    Roll = 62, "ROLL";
    Arange = 63, "ARANGE";
    TimestepEmbedding = 64, "TIMESTEP_EMBEDDING";
    Argsort = 65, "ARGSORT";
    TopK = 66, "TOP_K";
    TopKMask = 67, "TOP_K_MASK";
    LeakyRelu = 68, "LEAKY_RELU";
    Tri = 69, "TRI";
    Fill = 70, "FILL";
    FlashAttnExt = 71, "FLASH_ATTN_EXT";
    SsmConv = 72, "SSM_CONV";
    SsmScan = 73, "SSM_SCAN";
    WinPart = 74, "WIN_PART";
    WinUnpart = 75, "WIN_UNPART";
    GetRelPos = 76, "GET_REL_POS";
    AddRelPos = 77, "ADD_REL_POS";
    RwkvWkv6 = 78, "RWKV_WKV6";
    GatedLinearAttn = 79, "GATED_LINEAR_ATTN";
    RwkvWkv7 = 80, "RWKV_WKV7";
    SolveTri = 81, "SOLVE_TRI";
    GatedDeltaNet = 82, "GATED_DELTA_NET";
    LightningIndexer = 83, "LIGHTNING_INDEXER";
    Dsv4HcComb = 84, "DSV4_HC_COMB";
    Dsv4HcPre = 85, "DSV4_HC_PRE";
    Dsv4HcPost = 86, "DSV4_HC_POST";
    CrossEntropyLoss = 87, "CROSS_ENTROPY_LOSS";
    CrossEntropyLossBack = 88, "CROSS_ENTROPY_LOSS_BACK";
    OptStepAdamw = 89, "OPT_STEP_ADAMW";
    OptStepSgd = 90, "OPT_STEP_SGD";
    SigmoidBack = 91, "SIGMOID_BACK";
    Sleep = 92, "SLEEP";

    Abs = 201, "ABS";
    Sgn = 202, "SGN";
    Neg = 203, "NEG";
    Step = 204, "STEP";
    Tanh = 205, "TANH";
    Elu = 206, "ELU";
    Relu = 207, "RELU";
    Sigmoid = 208, "SIGMOID";
    Gelu = 209, "GELU";
    GeluQuick = 210, "GELU_QUICK";
    Silu = 211, "SILU";
    Hardswish = 212, "HARDSWISH";
    Hardsigmoid = 213, "HARDSIGMOID";
    Exp = 214, "EXP";
    Expm1 = 215, "EXPM1";
    Softplus = 216, "SOFTPLUS";
    GeluErf = 217, "GELU_ERF";
    Xielu = 218, "XIELU";
    Floor = 219, "FLOOR";
    Ceil = 220, "CEIL";
    Round = 221, "ROUND";
    Trunc = 222, "TRUNC";

    Reglu = 301, "REGLU";
    Geglu = 302, "GEGLU";
    Swiglu = 303, "SWIGLU";
    SwigluOai = 304, "SWIGLU_OAI";
    GegluErf = 305, "GEGLU_ERF";
    GegluQuick = 306, "GEGLU_QUICK";
    SwigluClamp = 307, "SWIGLU_CLAMP";
}

/// How an op is a term of a fused expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Each element comes from the same element of the one source.
    Unary,
    /// The second source repeats to the shape of the first.
    Binary,
    /// A gated linear unit.
    Glu,
    /// Each element also depends on a sum over its row.
    RowWise,
    Copy,
}

impl Op {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|op| op.name() == name)
    }

    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|&op| op as u32 == number)
    }

    pub const fn form(self) -> Option<Form> {
        use Op::*;
        Some(match self {
            Add | Add1 | Sub | Mul | Div => Form::Binary,
            Sqr | Sqrt | Log | Sin | Cos | LeakyRelu | Scale | Clamp => Form::Unary,
            RmsNorm | L2Norm | Norm | SoftMax => Form::RowWise,
            Cont => Form::Copy,
            _ if self as u32 >= Reglu as u32 => Form::Glu,
            _ if self as u32 >= Abs as u32 => Form::Unary,
            _ => return None,
        })
    }

    /// The floats among its parameters that a term takes, in the order in which `base/activation.glsl` does.
    pub const fn parameter_words(self) -> std::ops::Range<usize> {
        use Op::*;
        match self {
            LeakyRelu | RmsNorm | L2Norm | Norm => 0..1,
            Scale | Clamp => 0..2,
            Xielu => 1..5,
            SwigluOai | SwigluClamp => 2..4,
            _ => 0..0,
        }
    }

    /// Whether the op changes its sources as well as its result.
    pub const fn writes_sources(self) -> bool {
        matches!(self, Self::OptStepAdamw | Self::OptStepSgd)
    }
}

impl std::fmt::Display for Op {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

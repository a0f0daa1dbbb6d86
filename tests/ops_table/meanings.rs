//! The names of each op's sources and parameter words, in order.

use geist_vk::op::Op;

const WINDOW_2D: &str = "stride x, stride y, padding x, padding y, dilation x, dilation y";
const PATCHES: &str = "stride x, stride y, padding x, padding y, dilation x, dilation y, is 2-D";
const POOL_2D: &str = "kind (0 max; 1 average), width, height, stride x, stride y, padding x, padding y";
const ROPE: &str = "-, dims, mode, exact bounds, original context, freq base:f, freq scale:f, ext factor:f, \
                    attn factor:f, beta fast:f, beta slow:f, section 0, section 1, section 2, section 3, first dim";

/// Two lists with commas. `?` marks an optional source, `:f` a float, and `-` a word without a use.
pub fn of(op: Op) -> (&'static str, &'static str) {
    use Op::*;
    match op {
        Add | Sub | Mul | Div | CountEqual | OutProd => ("a, b", ""),
        AddId => ("a, rows, ids", ""),
        Add1 => ("a, scalar", ""),
        Acc | Set => ("a, b", "stride 1, stride 2, stride 3, offset of b in a (all in bytes), in place"),
        Concat => ("a, b", "dim"),
        SiluBack | SigmoidBack => ("gradient, x", ""),
        Norm | RmsNorm | L2Norm => ("a", "epsilon:f"),
        RmsNormBack => ("gradient, x", "epsilon:f"),
        GroupNorm => ("a", "groups, epsilon:f"),
        MulMat => ("weights, x", "precision, Hadamard hint, precision hint, precision"),
        MulMatId => ("experts, x, ids", "precision, Hadamard hint, precision hint, precision"),
        Scale => ("a", "scale:f, bias:f"),
        GetRows => ("table, rows", ""),
        GetRowsBack => ("gradient, rows", ""),
        SetRows => ("a, rows", ""),
        DiagMaskInf | DiagMaskZero => ("a", "past tokens"),
        SoftMax => ("a, mask?, sinks?", "scale:f, max bias:f"),
        SoftMaxBack => ("gradient, y", "scale:f, max bias:f"),
        Rope | RopeBack => ("a, positions, freq factors?", ROPE),
        Clamp => ("a", "min:f, max:f"),
        ConvTranspose1d => ("kernel, signal", "stride, padding, dilation"),
        Im2col => ("kernel, image", PATCHES),
        Im2colBack => ("gradient, kernel", PATCHES),
        Im2col3d => (
            "kernel, volume",
            "stride x, stride y, stride z, padding x, padding y, padding z, dilation x, dilation y, dilation z, \
             channels",
        ),
        Col2im1d => ("columns", "stride, channels, padding"),
        Conv2d | Conv2dDw => ("kernel, image", WINDOW_2D),
        Conv3d => (
            "kernel, volume",
            "stride x, stride y, stride z, padding x, padding y, padding z, dilation x, dilation y, dilation z, \
             channels in, batch, channels out",
        ),
        ConvTranspose2d => ("kernel, image", "stride"),
        Pool1d => ("a", "kind (0 max; 1 average), width, stride, padding"),
        Pool2d => ("a", POOL_2D),
        Pool2dBack => ("gradient, x", POOL_2D),
        Upscale => ("a", "mode (0 nearest; 1 bilinear; 2 bicubic; add 256 to align corners and 512 to antialias)"),
        Pad => ("a", "before 0, after 0, before 1, after 1, before 2, after 2, before 3, after 3, circular"),
        PadReflect1d => ("a", "before, after"),
        Roll => ("a", "shift 0, shift 1, shift 2, shift 3"),
        Arange => ("", "start:f, stop:f, step:f"),
        TimestepEmbedding => ("timesteps", "length, max period"),
        Argsort => ("a", "order (0 ascending; 1 descending)"),
        TopKMask => ("mask, picks, scores?, blocks?, extra?", ""),
        LeakyRelu => ("a", "slope:f"),
        Tri => ("a", "part (0 upper with the diagonal; 1 upper; 2 lower with the diagonal; 3 lower)"),
        Sleep => ("a", "microseconds"),
        Fill => ("a", "value:f"),
        FlashAttnExt => (
            "q, k, v, mask?, sinks?, key rows?",
            "scale:f, max bias:f, soft cap:f, precision hint, sparsity hint, precision hint, precision hint",
        ),
        SsmConv => ("signal, kernel", ""),
        SsmScan => ("states, x, dt, A, B, C, ids", "snapshots"),
        WinPart => ("a", "windows across, windows down, side"),
        WinUnpart => ("a", "side"),
        AddRelPos => ("a, across, down", "in place"),
        RwkvWkv6 => ("k, v, r, time first, time decay, state", ""),
        GatedLinearAttn => ("k, v, q, gate, state", "scale:f"),
        RwkvWkv7 => ("r, w, k, v, a, b, state", ""),
        SolveTri => ("lower triangle, right side", ""),
        GatedDeltaNet => ("q, k, v, gate, beta, state", "snapshots"),
        LightningIndexer => ("q, k, weights, mask", ""),
        Dsv4HcComb => ("mixes, scale, base", "epsilon:f, iterations"),
        Dsv4HcPre => ("x, weights", "scale:f, gated"),
        Dsv4HcPost => ("x, residual, post, comb?", ""),
        CrossEntropyLoss => ("logits, labels", ""),
        CrossEntropyLossBack => ("gradient, logits, labels", ""),
        OptStepAdamw => ("weights, gradient, m, v, settings", ""),
        OptStepSgd => ("weights, gradient, settings", ""),
        Xielu => ("a", "-, beta + softplus(alpha n):f, softplus(alpha p):f, beta:f, epsilon:f"),
        SwigluOai => ("gate, up?", "-, swap halves, alpha:f, limit:f"),
        SwigluClamp => ("gate, up?", "-, swap halves, -, limit:f"),
        _ if op.form() == Some(geist_vk::op::Form::Glu) => ("gate, up?", "-, swap halves"),
        _ => ("a", ""),
    }
}

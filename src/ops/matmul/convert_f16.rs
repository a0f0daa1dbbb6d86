//! Launches `matmul/convert_f16.comp`, which scales rows into f16's range for the matrix kernel.

use super::gemm_tile::{THREADS_PER_ROW, Tiling};
use super::{Input, MAX_UNIT, Matmul};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::expr::Expr;
use crate::feature::Feature;
use crate::kernel::Launch;
use crate::ops::Lowering;
use crate::ops::basic::elementwise::{MAX_OWN_QUADS, row_fits};
use crate::quant::Type;
use crate::tensor::{Region, Tensor};

/// Quads that a thread holds between finding the amax and converting. It reads any more twice.
const KEPT: u64 = MAX_OWN_QUADS;
const MIN_WORKGROUP: u64 = 128;

/// Elements of a row in a K-block: half of a run from each row lane.
const K_BLOCK: u64 = 32;

/// The input as f16, by K-block and row, and a factor for each row.
pub struct Converted {
    pub values: Tensor,
    pub scales: Tensor,
}

/// The threads on a row of `len`.
fn lanes(len: u64, caps: &Caps) -> u64 {
    len.div_ceil(4 * KEPT).next_power_of_two().min(tune("convert_f16.lanes", 1024)).min(caps.max_workgroup)
}

/// A prologue needs its whole row in registers, however a tiling pads and orders that.
fn prologue_len(x: &Tensor) -> u64 {
    x.ne[0].next_multiple_of(THREADS_PER_ROW * MAX_UNIT)
}

pub fn has_room_for(prologue: &Expr, x: &Tensor, caps: &Caps) -> bool {
    prologue.segment.is_none() && row_fits(prologue, prologue_len(x), lanes(prologue_len(x), caps), caps)
}

fn launch(input: &Input, prologue: Option<&Expr>, scales: &Tensor, out: &Lowering) -> Launch {
    let lane_group = lanes(if prologue.is_some() { prologue_len(&input.x) } else { input.x.ne[0] }, &out.caps);
    let launch = out.launch("matmul/convert_f16").tuned(Feature::Gemm).workgroup(lane_group.max(MIN_WORKGROUP));
    let launch =
        input.bind(launch).write_address("scales", scales).define("LANE_GROUP", lane_group).define("KEPT", KEPT);
    let launch = prologue.into_iter().fold(launch, |launch, prologue| launch.prologue(prologue, &input.x));
    launch.headroom("the row length", input.x.ne[0] + 8 * KEPT * lane_group).threads(input.x.rows() * lane_group)
}

/// In the order in which `tiling` reads the weights. Matmuls that share an input and that order share the result.
pub fn convert(matmul: &Matmul, tiling: &Tiling, out: &mut Lowering) -> Result<Converted> {
    let (input, weights, prologue) = (&matmul.input, &matmul.weights, matmul.prologue.as_ref());
    let (padded_len, rows) = (input.x.ne[0].next_multiple_of(THREADS_PER_ROW * tiling.unit_len), input.x.rows());
    // Only the type of the weights matters, and all floats that become f16 are in one order.
    let is_bf16 = matmul.multiplies_bf16(&out.caps);
    let ty = if weights.ty.is_quantised() || is_bf16 { weights.ty } else { Type::F16 };
    let order = Tensor::packed(ty, [0; 4], Region::Nowhere);
    // Only the order of the rows matters, so reshaped views count as the same input.
    let x =
        if input.x.is_packed() && prologue.is_none() { input.x.reshaped([input.x.ne[0], rows, 1, 1]) } else { input.x };
    let input = &Input { x, ..*input };
    let mut inputs: Vec<_> = input.tensors().copied().collect();
    let mut settings = vec![input.norm.map_or(0, |norm| norm.eps.to_bits().into()), order.ty as u64, tiling.unit_len];
    if let Some(prologue) = prologue {
        inputs.extend_from_slice(&prologue.operands);
        settings.extend(prologue.words());
        if !prologue.stores.is_empty() {
            out.forget("convert_f16");
        }
    }
    let [values, scales] = out.shared("convert_f16", &inputs, &settings, |out| {
        let values = out.scratch(Type::F16, [K_BLOCK, rows, padded_len / K_BLOCK, 1]);
        let scales = out.scratch(Type::F32, [rows, 1, 1, 1]);
        let launch = tiling
            .ask_for_units(launch(input, prologue, &scales, out), order.ty)
            .decoder("w", &order)
            .define("CONVERT", true);
        let launch = if is_bf16 { launch.define("BF16_MATRICES", true) } else { launch };
        let launch = launch.write_address("input_f16", &values).uint("k_block_bytes", values.nb[2]);
        out.push(launch.uint("padded_len", padded_len))?;
        Ok([values, scales])
    })?;
    Ok(Converted { values, scales })
}

/// A scale for each row of each matrix, for weights whose type reaches past f16.
pub fn row_scales(matrices: &[Tensor], out: &mut Lowering) -> Result<Tensor> {
    let scales = out.scratch(Type::F32, [matrices[0].rows(), matrices.len() as u64, 1, 1]);
    crate::narrow::to_u32("the number of weight rows", scales.elements())?;
    for (index, &x) in (0..).zip(matrices) {
        out.push(
            launch(&Input { x, norm: None }, None, &scales.sliced(1, index..index + 1), out).define("CONVERT", false),
        )?;
    }
    Ok(scales)
}

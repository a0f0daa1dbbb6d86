//! A quick computation whose exact result is known: quantised weights times a few columns, and times many.

use std::sync::Arc;

use geist_vk::backend::Device;
use geist_vk::builder::{Context, Graph, Request, layout};
use geist_vk::op::Op;
use geist_vk::quant::Type;
use half::f16;

use crate::Result;

const DEPTH: u64 = 256;
const ROWS: u64 = 64;
const BLOCK: u64 = Type::Q8_0.block_len();

/// Room for the f32 rounding of scales in sums that reach two million. A typical term is in the thousands.
const TOLERANCE: f32 = 4.0;

/// A whole number from -127 to 127. Every fourth is 127, so that rounding any run to eight bits changes nothing.
fn sample(index: u64) -> i8 {
    if index.is_multiple_of(4) { i8::MAX } else { (index * index / 7).to_le_bytes()[0].cast_signed().max(-i8::MAX) }
}

fn check_product(context: &Arc<Context>, columns: u64) -> Result<()> {
    let activation = |index: u64| sample(index + DEPTH * ROWS);
    let block = |block: u64| {
        let values = (0..BLOCK).map(move |index| sample(block * BLOCK + index).cast_unsigned());
        f16::ONE.to_le_bytes().into_iter().chain(values)
    };
    let weights = context.tensor(layout(Type::Q8_0, &[DEPTH, ROWS], None)?)?;
    weights.write(0, &(0..DEPTH * ROWS / BLOCK).flat_map(block).collect::<Vec<_>>())?;
    let x = context.tensor(layout(Type::F32, &[DEPTH, columns], None)?)?;
    x.write(0, &(0..DEPTH * columns).flat_map(|index| f32::from(activation(index)).to_ne_bytes()).collect::<Vec<_>>())?;

    let mut graph = Graph::new(context.clone());
    let product = graph.append(&Request::new(Op::MulMat).with("weights", &weights).with("x", &x))?;
    let result = graph.append(&Request::new(Op::Neg).with("a", &product))?;
    graph.keep(&result)?;
    graph.compute()?;
    let mut bytes = vec![0; usize::try_from(result.tensor().bytes())?];
    result.read(0, &mut bytes)?;

    for (index, found) in (0..).zip(bytes.as_chunks().0.iter().map(|&word| f32::from_ne_bytes(word))) {
        let (row, column) = (index % ROWS, index / ROWS);
        let term = |k| f32::from(sample(row * DEPTH + k)) * f32::from(activation(column * DEPTH + k));
        // Every partial sum is a whole number under 2^24, so this is exact.
        let expected = -(0..DEPTH).map(term).sum::<f32>();
        if (found - expected).abs() > TOLERANCE || found.is_nan() {
            return Err(format!("element {index} of a {columns}-column product is {found}, not {expected}").into());
        }
    }
    Ok(())
}

pub fn check(device: &Arc<Device>) -> Result<()> {
    let context = Context::new(device, true)?;
    [1, 64].into_iter().try_for_each(|columns| check_product(&context, columns))
}

//! Refuses results that would race with their own sources or with themselves.

use super::Request;
use super::value::{Home, Value};
use crate::error::Result;
use crate::ops;
use crate::tensor::{DIMS, Tensor};

/// Whether each dimension steps over all the narrower ones, so that no two elements share an address.
fn is_distinct(tensor: &Tensor) -> bool {
    let steps = |dim: usize| if dim == 0 { tensor.ne[0] / tensor.ty.block_len() } else { tensor.ne[dim] };
    let mut dims: Vec<_> = (0..DIMS).filter(|&dim| steps(dim) > 1).map(|dim| (tensor.nb[dim], steps(dim))).collect();
    dims.sort_unstable();
    let widen =
        |covered: u64, &(stride, steps): &(u64, u64)| (stride >= covered).then(|| covered + stride * (steps - 1));
    tensor.is_empty() || dims.iter().try_fold(tensor.ty.block_bytes(), widen).is_some()
}

/// Checks `request`, whose result is written to `target`.
pub(super) fn check(request: &Request, name: &str, target: &Value) -> Result<()> {
    let dst = &target.tensor;
    ensure!(is_distinct(dst), "{name} has strides {:?}, which may give two elements one address", dst.nb);
    for (index, (source_name, source)) in request.sources.iter().enumerate() {
        let Some(source) = source.filter(|source| !matches!(source.home, Home::Nowhere)) else { continue };
        let in_place =
            source.tensor.is_same_view(dst) && ops::entry(request.op).is_some_and(|op| op.works_in_place(index));
        ensure!(in_place || !source.tensor.overlaps(dst), "{name} overlaps {source_name}, and would spoil it");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builder::layout;
    use crate::quant::Type;

    #[test]
    fn strides_that_fold_onto_each_other_are_seen() {
        let distinct = |strides: &[u64]| is_distinct(&layout(Type::F32, &[4, 3], Some(strides)).unwrap());
        assert!(distinct(&[4, 16]) && distinct(&[12, 4]) && distinct(&[8, 28]));
        assert!(!distinct(&[4, 12]) && !distinct(&[4, 0]) && !distinct(&[0, 16]));
    }
}

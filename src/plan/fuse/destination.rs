//! Where a kernel must store its result to do the work of a copy as well.

use crate::tensor::{ROW_ORDERS, Tensor};

/// The view that each element of `result` goes to when its view `src` is copied to `dst`. None where there is no such
/// view, or it would scatter the rows of a matrix.
pub fn destination(result: &Tensor, src: &Tensor, dst: &Tensor) -> Option<Tensor> {
    // A matmul's strides have 32 bits, where a copy's have more.
    let suits = dst.ty.is_float() && u32::try_from(dst.extent()).is_ok();
    if !suits || src.elements() != dst.elements() || src.elements() != result.elements() {
        return None;
    }
    let keeps_order = result.is_packed() && src.is_same_view(&result.reshaped(src.ne));
    if dst.is_packed() && keeps_order {
        Some(dst.reshaped(result.ne))
    } else if dst.is_packed() {
        let order = ROW_ORDERS.into_iter().find(|&order| src.permuted(order).is_same_view(result))?;
        Some(dst.reshaped(src.ne).permuted(order))
    } else {
        // One column, into a line of any stride.
        let along =
            dst.ne.iter().position(|&len| len == dst.elements()).filter(|_| keeps_order && result.rows() == 1)?;
        Some(Tensor { ne: result.ne, nb: [dst.nb[along], 0, 0, 0], ..*dst })
    }
}

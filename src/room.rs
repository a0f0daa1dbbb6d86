//! Asks for host memory before work whose size a caller controls, since an allocation that fails ends the process.
//!
//! Another thread can still take the memory in between.

use crate::error::{Error, Result};

/// For the small allocations that any call makes, and for the message if the next call finds no room.
const MARGIN_BYTES: usize = 64 << 10;

fn exhausted(what: &str, bytes: usize) -> Error {
    Error::OutOfMemory(format!("the host has no room for {what} ({bytes} bytes)"))
}

/// Fails unless `bytes` more could be allocated now. No page is touched.
pub fn ensure(what: &str, bytes: usize) -> Result<()> {
    let (mut probe, bytes) = (Vec::<u8>::new(), bytes.saturating_add(MARGIN_BYTES));
    probe.try_reserve_exact(bytes).map_err(|_| exhausted(what, bytes))?;
    std::hint::black_box(&mut probe);
    Ok(())
}

/// Makes room for one more item, and for the small allocations that come with it.
pub fn grow<T>(what: &str, items: &mut Vec<T>) -> Result<()> {
    items.try_reserve(1).map_err(|_| exhausted(what, 2 * size_of_val(items.as_slice())))?;
    ensure(what, 0)
}

//! A tensor together with the memory, or the node, that it comes from.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::Storage;
use crate::backend::{Buffer, Device};
use crate::error::{Error, Result};
use crate::narrow;
use crate::quant::Type;
use crate::tensor::{DIMS, Region, Tensor};

/// The result of a node that was given no memory.
pub(super) struct Intermediate {
    pub graph: NonZeroU64,
    pub node: usize,
    pub device: Arc<Device>,
    /// Memory of its own, once the caller asks to read it.
    pub kept: OnceLock<Arc<Storage>>,
    /// Whether `kept` holds what the graph's last run computed.
    pub computed: AtomicBool,
}

#[derive(Clone)]
pub(super) enum Home {
    Nowhere,
    Stored(Arc<Storage>),
    Intermediate(Arc<Intermediate>),
}

#[derive(Clone)]
pub struct Value {
    pub(super) tensor: Tensor,
    pub(super) home: Home,
}

fn padded(shape: &[u64]) -> Result<[u64; DIMS]> {
    ensure!((1..=DIMS).contains(&shape.len()), "dims is {}, and must be 1 to {DIMS}", shape.len());
    Ok(std::array::from_fn(|dim| shape.get(dim).copied().unwrap_or(1)))
}

/// A checked tensor without memory. It is packed unless `strides` has one for each entry of `shape`.
pub fn layout(ty: Type, shape: &[u64], strides: Option<&[u64]>) -> Result<Tensor> {
    let mut tensor = Tensor::packed(ty, padded(shape)?, Region::Nowhere);
    tensor.validate().map_err(|error| error.within("shape"))?;
    if let Some(strides) = strides {
        tensor.nb.iter_mut().zip(strides).for_each(|(slot, &stride)| *slot = stride);
        tensor.validate().map_err(|error| error.within("strides"))?;
    }
    Ok(tensor)
}

impl Value {
    /// A type and a shape, and nothing else.
    pub fn placeholder(layout: Tensor) -> Self {
        Self { tensor: layout, home: Home::Nowhere }
    }

    pub fn stored(storage: Arc<Storage>, offset: u64, layout: Tensor) -> Result<Self> {
        narrow::range_within(offset, layout.extent(), storage.buffer().size())?;
        let tensor = Tensor { region: Region::Buffer(storage.buffer().id()), offset, ..layout };
        tensor.validate()?;
        Ok(Self { tensor, home: Home::Stored(storage) })
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// None for a placeholder.
    pub fn device(&self) -> Option<&Arc<Device>> {
        match &self.home {
            Home::Nowhere => None,
            Home::Stored(storage) => Some(storage.buffer().device()),
            Home::Intermediate(result) => Some(&result.device),
        }
    }

    pub(super) fn ensure_on(&self, device: &Arc<Device>) -> Result<()> {
        if let Some(own) = self.device() {
            ensure!(Arc::ptr_eq(own, device), "it is on device {}, not on device {}", own.index(), device.index());
        }
        Ok(())
    }

    pub(super) fn ensure_writable(&self) -> Result<()> {
        if let Home::Stored(storage) = &self.home { storage.ensure_writable() } else { Ok(()) }
    }

    /// A view with any `layout`, from byte `offset` of this tensor.
    pub fn window(&self, offset: u64, layout: Tensor) -> Result<Self> {
        let a = &self.tensor;
        ensure!(a.is_packed(), "a is a view with gaps or in another order: view the tensor that it comes from");
        let is_inside = narrow::range_within(offset, layout.extent(), a.bytes()).is_ok();
        ensure!(is_inside, "offset {offset}, shape and strides reach outside a, which has {} bytes", a.bytes());
        let step = a.ty.block_bytes();
        ensure!(offset.is_multiple_of(step), "offset {offset} would split an element or a block of {a}");
        ensure!(layout.nb.iter().all(|nb| nb.is_multiple_of(step)), "strides would split an element or a block of {a}");
        Ok(self.view(Tensor { region: a.region, offset: a.offset + offset, ..layout }))
    }

    fn view(&self, tensor: Tensor) -> Self {
        Self { tensor, home: self.home.clone() }
    }

    pub fn reshape(&self, shape: &[u64]) -> Result<Self> {
        let a = &self.tensor;
        let wanted = layout(a.ty, shape, None)?;
        ensure!(wanted.elements() == a.elements(), "shape {shape:?} does not have as many elements as a, which is {a}");
        ensure!(a.is_packed(), "a is a view with gaps or in another order: cast it to its own type first");
        Ok(self.view(a.reshaped(wanted.ne)))
    }

    /// The view with two dimensions swapped.
    pub fn transpose(&self, dim_a: usize, dim_b: usize) -> Result<Self> {
        ensure!(dim_a < DIMS, "dim_a is {dim_a}, and must be under {DIMS}");
        ensure!(dim_b < DIMS, "dim_b is {dim_b}, and must be under {DIMS}");
        let mut order = std::array::from_fn(|dim| dim);
        order.swap(dim_a, dim_b);
        let a = &self.tensor;
        ensure!(order[0] == 0 || !a.ty.is_quantised(), "a is {a}, whose blocks must stay along dimension 0");
        Ok(self.view(a.permuted(order)))
    }

    pub fn slice(&self, dim: usize, start: u64, length: u64) -> Result<Self> {
        ensure!(dim < DIMS, "dim is {dim}, and must be under {DIMS}");
        let a = &self.tensor;
        let end = start.checked_add(length).filter(|&end| end <= a.ne[dim]).ok_or_else(|| {
            Error::Invalid(format!("start {start} and length {length} reach outside dimension {dim} of {a}"))
        })?;
        let whole = |count: u64| dim > 0 || count.is_multiple_of(a.ty.block_len());
        ensure!(whole(start) && whole(length), "start {start} or length {length} would split a block of {a}");
        // The strides of an empty view are not checked, so they must not move its offset.
        let empty = length == 0 || a.is_empty();
        Ok(self.view(a.sliced(dim, if empty { 0..length } else { start..end })))
    }

    /// The buffer that holds `len` bytes from `offset` in this tensor, and where in it they start.
    pub(super) fn locate(&self, name: &str, offset: u64, len: u64) -> Result<(&Buffer, u64)> {
        let storage = match &self.home {
            Home::Stored(storage) => storage,
            Home::Nowhere => return Err(Error::Invalid(format!("{name} is a placeholder, which has no memory"))),
            Home::Intermediate(result) => {
                let kept = result.kept.get().ok_or_else(|| {
                    Error::Invalid(format!("{name} exists only while its graph runs: call geist_vk_graph_keep on it"))
                })?;
                kept.buffer().device().check()?;
                ensure!(result.computed.load(Ordering::Acquire), "{name} has no value yet: compute its graph first");
                kept
            }
        };
        ensure!(self.tensor.is_packed(), "{name} is a view with gaps or in another order: copy it in a graph");
        self.ensure_holds(offset, len)?;
        Ok((storage.unmapped().map_err(|error| error.within(name))?, self.tensor.offset + offset))
    }

    pub fn ensure_holds(&self, offset: u64, size: u64) -> Result<()> {
        let bytes = self.tensor.bytes();
        let inside = narrow::range_within(offset, size, bytes).is_ok();
        ensure!(inside, "offset {offset} and size {size} reach outside a tensor of {bytes} bytes");
        Ok(())
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.ensure_writable().map_err(|error| error.within("tensor"))?;
        let (buffer, start) = self.locate("tensor", offset, data.len() as u64)?;
        buffer.write(start, data)
    }

    pub fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        let (buffer, start) = self.locate("tensor", offset, data.len() as u64)?;
        buffer.read(start, data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placeholder(ty: Type, shape: &[u64]) -> Value {
        Value::placeholder(layout(ty, shape, None).unwrap())
    }

    #[test]
    fn views_keep_blocks_whole() {
        let weights = placeholder(Type::Q4_0, &[64, 8]);
        assert_eq!(weights.slice(0, 32, 32).unwrap().tensor.offset, 18);
        assert!(weights.slice(0, 16, 32).is_err());
        assert!(weights.transpose(0, 1).is_err());
        assert!(weights.reshape(&[16, 32]).is_err());
    }

    #[test]
    fn an_empty_slice_ignores_wild_strides() {
        let row = Value::placeholder(layout(Type::F32, &[4, 1], Some(&[4, u64::MAX])).unwrap());
        let empty = row.slice(0, 1, 2).unwrap().slice(1, 1, 0).unwrap();
        assert_eq!((empty.tensor.offset, empty.tensor.ne), (4, [2, 0, 1, 1]));
    }
}

//! A buffer that the host can map, whatever memory it is in.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::Buffer;
use crate::error::{Error, Result};
use crate::narrow;

/// A mapped address is as aligned as its offset, up to this.
const MAP_ALIGNMENT: usize = 64;

/// The host's copy of bytes that it cannot address.
struct Shadow {
    bytes: Vec<u8>,
    /// Where in `bytes` the copy starts.
    start: usize,
    offset: u64,
    writable: bool,
}

enum Mapping {
    /// The host has the memory itself, or a thread is moving bytes to or from the copy.
    Held {
        ready: bool,
    },
    Copied(Shadow),
}

pub struct Storage {
    buffer: Buffer,
    mapping: Mutex<Option<Mapping>>,
    is_read_only: bool,
}

impl Storage {
    pub(super) fn new(buffer: Buffer, is_read_only: bool) -> Arc<Self> {
        Arc::new(Self { buffer, mapping: Mutex::new(None), is_read_only })
    }

    pub(super) fn ensure_writable(&self) -> Result<()> {
        ensure!(!self.is_read_only, "its memory was lent for reading only");
        Ok(())
    }

    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn is_mapped(&self) -> bool {
        self.mapping.lock().is_some()
    }

    /// The buffer, unless it is mapped: the host and the device would then see different bytes.
    pub(super) fn unmapped(&self) -> Result<&Buffer> {
        ensure!(!self.is_mapped(), "its buffer is mapped: unmap it first");
        Ok(&self.buffer)
    }

    /// Waits for the work that uses the buffer, and returns the address of the bytes. It is valid until [`Self::unmap`].
    pub fn map(&self, offset: u64, size: u64, writable: bool) -> Result<*mut u8> {
        ensure!(size > 0, "size is 0");
        narrow::range_within(offset, size, self.buffer.size())?;
        if writable {
            self.ensure_writable().map_err(|error| error.within("buffer"))?;
        }
        {
            let mut mapping = self.mapping.lock();
            ensure!(mapping.is_none(), "buffer is mapped already");
            *mapping = Some(Mapping::Held { ready: false });
        }
        let (mapping, outcome) = match self.expose(offset, size, writable) {
            Ok((mapping, address)) => (Some(mapping), Ok(address)),
            Err(error) => (None, Err(error)),
        };
        *self.mapping.lock() = mapping;
        outcome
    }

    fn expose(&self, offset: u64, size: u64, writable: bool) -> Result<(Mapping, *mut u8)> {
        let device = self.buffer.device();
        device.check()?;
        let (first, len) = (narrow::to_usize("offset", offset)?, narrow::to_usize("size", size)?);
        if let Some(base) = self.buffer.host_pointer() {
            self.buffer.wait_until_unused()?;
            return Ok((Mapping::Held { ready: true }, base.as_ptr().wrapping_add(first)));
        }
        let mut bytes = Vec::<u8>::new();
        bytes
            .try_reserve_exact(len.saturating_add(MAP_ALIGNMENT))
            .map_err(|_| Error::OutOfMemory(format!("size {size}: the host has no room for a copy")))?;
        let start = first.wrapping_sub(bytes.as_ptr().addr()) % MAP_ALIGNMENT;
        bytes.resize(start + len, 0);
        self.buffer.read(offset, &mut bytes[start..])?;
        let address = bytes.as_mut_ptr().wrapping_add(start);
        Ok((Mapping::Copied(Shadow { bytes, start, offset, writable }), address))
    }

    /// Ends the mapping. If the bytes cannot be written back, and the device lives, it stays for another try.
    pub fn unmap(&self) -> Result<()> {
        let ending = {
            let mut mapping = self.mapping.lock();
            ensure!(!matches!(*mapping, None | Some(Mapping::Held { ready: false })), "buffer is not mapped");
            mapping.replace(Mapping::Held { ready: false })
        };
        let outcome = match &ending {
            Some(Mapping::Copied(copy)) if copy.writable => self.buffer.write(copy.offset, &copy.bytes[copy.start..]),
            _ => self.buffer.device().check(),
        };
        *self.mapping.lock() = ending.filter(|_| !matches!(outcome, Ok(()) | Err(Error::Failed(_))));
        outcome
    }

    /// Ends any mapping for good.
    pub fn abandon_mapping(&self) {
        if self.is_mapped()
            && let Err(error) = self.unmap()
        {
            // Tensors may outlive the handle, and must not show what was there before the lost write.
            self.buffer.device().fail(format!("a freed buffer's mapped bytes were lost: {error}"));
            *self.mapping.lock() = None;
        }
    }
}

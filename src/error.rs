//! Errors, and the latch that remembers a device's first failure.

use std::sync::OnceLock;

/// What went wrong. The text names the cause and is meant for users.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request is malformed. Nothing was changed.
    #[error("{0}")]
    Invalid(String),
    /// The request is well formed, but no kernel does it on this device.
    #[error("{0}")]
    Unsupported(String),
    /// An allocation was refused. The device stays usable.
    #[error("{0}")]
    OutOfMemory(String),
    /// There is no loader, no driver or no usable device.
    #[error("{0}")]
    NoDevice(String),
    /// A kernel could not be built. The device stays usable.
    #[error("{0}")]
    Kernel(String),
    /// Strict mode refused a fallback.
    #[error("{0}")]
    Fallback(String),
    /// Work was lost. Every later use of the device fails with the same error.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// The same kind of error, with `what` in front of its text.
    #[must_use]
    pub fn within(mut self, what: impl std::fmt::Display) -> Self {
        let (Self::Invalid(text)
        | Self::Unsupported(text)
        | Self::OutOfMemory(text)
        | Self::NoDevice(text)
        | Self::Kernel(text)
        | Self::Fallback(text)
        | Self::Failed(text)) = &mut self;
        *text = format!("{what}: {text}");
        self
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::Invalid(format!($($text)+)));
        }
    };
}

/// Returns [`Error::Unsupported`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::Unsupported(format!($($text)+)));
        }
    };
}

/// The sticky failure flag of a device: the first error wins, and is never cleared.
#[derive(Debug, Default)]
pub struct Latch(OnceLock<Error>);

impl Latch {
    /// Sets the flag unless it is set, and returns the error that it now holds.
    pub fn trip(&self, cause: impl std::fmt::Display) -> Error {
        self.0.get_or_init(|| Error::Failed(cause.to_string())).clone()
    }

    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |error| Err(error.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failure_wins() {
        let latch = Latch::default();
        assert_eq!(latch.check(), Ok(()));
        latch.trip("first");
        assert_eq!(latch.trip("second"), Error::Failed("first".into()));
        assert_eq!(latch.check(), Err(Error::Failed("first".into())));
    }
}

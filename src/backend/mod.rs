//! The safe facade.

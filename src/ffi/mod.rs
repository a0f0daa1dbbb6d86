//! The two C interfaces.

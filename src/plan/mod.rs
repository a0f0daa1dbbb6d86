//! Fusion, ordering and barriers.

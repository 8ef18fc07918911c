//! Ranges of real containers.

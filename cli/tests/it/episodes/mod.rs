//! Checkpoints and resets.

//! Judges plans, backend results and observations.

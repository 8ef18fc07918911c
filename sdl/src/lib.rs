//! Reads a RAES scenario into validated resources, with source positions.

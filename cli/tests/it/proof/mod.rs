//! Pictures, reports, attestations, captures and forwarded ports.

//! Set-up, checks, schemas, evidence, policy and benchmarks.

fn main() {}

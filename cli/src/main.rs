//! Builds a cyber range from a RAES scenario, and proves that what runs is what was planned.

fn main() {}

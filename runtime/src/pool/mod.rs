//! Warm copies of a scenario, and their leases.

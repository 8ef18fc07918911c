//! Applies, verifies and destroys ranges through any backend and store.

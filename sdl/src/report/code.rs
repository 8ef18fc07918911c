//! The codes of problems. Scripts match on them, so they never change.

pub(crate) const FILE: &str = "sdl.file";
pub(crate) const ENCODING: &str = "sdl.encoding";
pub(crate) const SYNTAX: &str = "sdl.syntax";
pub(crate) const LIMIT: &str = "sdl.limit";
pub(crate) const MERGE: &str = "sdl.merge";
pub(crate) const REPEATED: &str = "sdl.repeated";
pub(crate) const SPELLING: &str = "sdl.spelling";
pub(crate) const LEGACY: &str = "sdl.legacy";
pub(crate) const UNKNOWN_FIELD: &str = "sdl.unknown-field";
pub(crate) const MISSING_FIELD: &str = "sdl.missing-field";
pub(crate) const VALUE: &str = "sdl.value";
pub(crate) const VARIABLE: &str = "sdl.variable";
pub(crate) const IMPORT: &str = "sdl.import";
pub(crate) const REFERENCE: &str = "sdl.reference";
pub(crate) const CONFLICT: &str = "sdl.conflict";
pub(crate) const CYCLE: &str = "sdl.cycle";
pub(crate) const UNSUPPORTED: &str = "sdl.unsupported";
pub(crate) const UNBUILDABLE: &str = "sdl.unbuildable";

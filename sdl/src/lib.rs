//! Reads a RAES scenario or a [Compose project](compose) into validated resources, with source
//! positions. This crate never knows a backend or a snapshot.
//!
//! ```
//! use plumbline_sdl::Reader;
//!
//! let text = "name: lab\nnodes:\n  web: {type: compute}\n";
//! let scenario = Reader::new().read_str("lab.sdl.yaml", text)?;
//! assert_eq!(scenario.resources().resources[0].address.as_str(), "provision.node.web");
//!
//! let problems = Reader::new().read_str("lab.sdl.yaml", "name: lab\nnode: {}\n").unwrap_err();
//! assert_eq!((problems[0].line, &*problems[0].hint), (2, "did you mean `nodes`?"));
//! # Ok::<(), plumbline_sdl::Problems>(())
//! ```
//!
//! Each file goes from bytes to a tree (`yaml`), has its `variables` put in, and is held against
//! the grammar (`schema`, `conform`). `imports` joins the files into one `document`, `rules` checks
//! what spans several declarations, and `compile` writes the resources. No step stops at an error.

mod block;
mod compile;
pub mod compose;
mod conform;
mod declarations;
mod document;
mod duration;
mod imports;
mod limits;
mod locate;
mod look_alike;
mod module;
mod outline;
mod placeholder;
mod reader;
mod realization;
mod references;
mod report;
mod rules;
mod schema;
mod text;
mod tree;
mod variables;
mod version;
mod yaml;

pub use compile::evidence::LOG_INTEGRITY;
pub use locate::SourceMap;
pub use look_alike::look_alike;
pub use outline::Outline;
pub use reader::{Reader, Scenario};
pub use report::{Problem, Problems, Severity};
pub use text::{InvalidText, decode_text};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

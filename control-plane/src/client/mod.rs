//! A client of the server. It is a `Service`, and answers as one in process does.

mod http;
mod images;
mod lines;
mod machines;
mod operations;
mod pools;
mod reads;
mod runs;
mod seats;
mod upload;

pub use http::Client;
pub use upload::files_of;

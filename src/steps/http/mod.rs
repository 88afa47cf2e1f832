//! The HTTP step: one request, an assertion about the answer, and outputs from it.
//!
//! Health sources and notifications make their requests through [`HttpCall`] too.

mod escape;
mod kind;
mod redirects;
mod request;
mod response;
mod runner;
mod transport;

pub use self::escape::{Syntax, fill};
pub use self::request::HttpCall;
pub use self::response::check_response;
pub use self::transport::send;

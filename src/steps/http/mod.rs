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

pub use self::escape::{FillError, Syntax, fill};
pub use self::request::{HttpCall, RequestError};
pub use self::response::check_response;
pub use self::transport::{SendError, send};

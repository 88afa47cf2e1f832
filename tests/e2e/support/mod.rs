//! What every end-to-end test uses. The benchmarks include this module too.
//!
//! A test makes a [`Sandbox`], commits files to its repository, and runs the real `belay` there:
//!
//! ```text
//! let sandbox = Sandbox::with(&app("1"));    // A repository with one commit.
//! let _daemon = sandbox.serve(&[]);          // It is killed when it is dropped.
//! sandbox.settle();                          // Waits until that commit is deployed.
//! sandbox.deploy(&app("bad"));               // Commits, and waits again.
//! assert_eq!(sandbox.journal(), ["1", "bad", "1"]);
//! ```
//!
//! A *fixture* is several files in one string, each starting with a line `#- path`.
//!
//! Scripts in the sandbox have two extra commands. `note TEXT` adds a line to the *journal*, so that the test can see
//! what ran, and in what order. `hold NAME` blocks until the test calls `sandbox.open(NAME)`.

mod daemon;
mod fixtures;
mod json;
mod output;
mod process;
mod sandbox;
mod wait;

#[allow(unused_imports, reason = "the benchmarks have their own fixtures")]
pub use self::fixtures::*;
pub use self::json::*;
pub use self::output::*;
pub use self::process::*;
pub use self::sandbox::*;
pub use self::wait::*;

/// The folder of belay's own source.
pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// The binary under test.
pub const BELAY: &str = env!("CARGO_BIN_EXE_belay");

//! How work on a cluster tells of its progress, and how it goes wrong.

use std::time::{Duration, Instant};

use crate::base::diagnostic::Diagnostic;

pub trait Observer {
    fn say(&self, line: &str);

    /// Keeps a text out of everything that is said from now on.
    fn hide(&self, secret: &str);

    fn is_stopped(&self) -> bool;

    /// Tells whether newer work is ready to take this work's place. Unlike a stop, it is heeded only while nothing but
    /// health is waited for.
    fn is_asked_to_give_way(&self) -> bool {
        false
    }

    fn pause(&self, length: Duration) -> Fallible<()> {
        let start = Instant::now();
        while !self.is_stopped() {
            let Some(left) = length.checked_sub(start.elapsed()) else { return Ok(()) };
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        Err(Fault::Stopped)
    }
}

/// For work that has no log, and that nobody can stop.
pub struct Unobserved;

impl Observer for Unobserved {
    fn say(&self, _: &str) {}

    fn hide(&self, _: &str) {}

    fn is_stopped(&self) -> bool {
        false
    }
}

pub type Fallible<T> = Result<T, Fault>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{}", .0.message)]
    Api(ApiRefusal),
    #[error("{0}{hint}", hint = .0.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default())]
    File(Box<Diagnostic>),
    /// A cluster, chart repository or registry gave no answer for as long as belay would wait.
    #[error("{0}")]
    Unreachable(String),
    /// An object has been applied, and has failed or has not become ready in time.
    #[error("{0}")]
    Unhealthy(String),
    /// A wait for health has ended early for the sake of newer work. It says what was not ready.
    #[error("{0}")]
    GaveWay(String),
    /// A program is not installed.
    #[error("{0}")]
    Lacking(String),
    #[error("was stopped")]
    Stopped,
    #[error("{0}")]
    Other(String),
}

#[derive(Debug)]
pub struct ApiRefusal {
    pub code: u16,
    pub message: String,
    /// The fields at fault.
    pub fields: Vec<String>,
}

impl Fault {
    pub fn code(&self) -> Option<u16> {
        if let Self::Api(refusal) = self { Some(refusal.code) } else { None }
    }
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

impl From<&str> for Fault {
    fn from(message: &str) -> Self {
        Self::Other(message.to_owned())
    }
}

impl From<Box<Diagnostic>> for Fault {
    fn from(problem: Box<Diagnostic>) -> Self {
        Self::File(problem)
    }
}

impl From<Diagnostic> for Fault {
    fn from(problem: Diagnostic) -> Self {
        Self::File(problem.into())
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Other(format!("cannot use belay's own files: {error}; check the free space and permissions"))
    }
}

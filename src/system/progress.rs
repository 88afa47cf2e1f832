//! How a step's work tells of its progress, and how that work goes wrong.

use std::time::{Duration, Instant};

use crate::base::diagnostic::Diagnostic;

/// Takes the log of work that runs inside the daemon, and tells that work when to stop.
pub trait Observer {
    /// Adds a line to the log.
    fn say(&self, line: &str);

    /// Keeps a text out of everything that is said from now on.
    fn hide(&self, secret: &str);

    /// Tells whether a text holds something that the log would hide.
    fn hides_any_of(&self, _text: &str) -> bool {
        false
    }

    fn is_stopped(&self) -> bool;

    /// Tells whether newer work is ready to take this work's place. Unlike a stop, this is heeded only during
    /// a wait for health.
    fn is_asked_to_give_way(&self) -> bool {
        false
    }

    /// Sleeps, or returns [`Fault::Stopped`] soon after the work has been stopped.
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

/// Why a step's work has ended early. The message is what the user reads.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// A cluster has refused a request.
    #[error("{}", .0.message)]
    Api(ApiRefusal),
    /// Something is wrong in a file of the repository.
    #[error("{}", with_hint(.0))]
    File(Box<Diagnostic>),
    /// A cluster, chart repository or registry gave no answer for as long as belay would wait.
    #[error("{0}")]
    Unreachable(String),
    /// A wait has found that an object has failed, is gone, or is not ready in time. The text names the object first.
    #[error("{0}")]
    NotReady(String),
    /// An object has been applied, and has failed or has not become ready in time.
    #[error("{0}")]
    Unhealthy(String),
    /// A wait for health has ended early for the sake of newer work. It says what was not ready.
    #[error("{0}")]
    GaveWay(String),
    /// A program is not installed.
    #[error("{0}")]
    Lacking(String),
    /// Something is wrong in what the user has written, and belay knows what to do about it.
    #[error("{message}; {hint}")]
    Mistake { message: String, hint: String },
    /// A program such as `helm` has failed, or has not ended in time. The text has the program's own complaint.
    #[error("{0}")]
    Program(String),
    #[error("cannot use belay's own files: {0}; check the free space and permissions")]
    OwnFiles(std::io::Error),
    #[error("was stopped")]
    Stopped,
    /// belay itself cannot go on, for the reason given.
    #[error("{0}")]
    Other(String),
}

fn with_hint(problem: &Diagnostic) -> String {
    match &problem.hint {
        Some(hint) => format!("{problem}; {hint}"),
        None => problem.to_string(),
    }
}

/// A cluster's answer to a request that it has not carried out.
#[derive(Debug)]
pub struct ApiRefusal {
    /// The HTTP status.
    pub code: u16,
    pub message: String,
    /// The fields at fault.
    pub fields: Vec<String>,
}

impl Fault {
    pub fn mistake(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Mistake { message: message.into(), hint: hint.into() }
    }

    /// Returns the HTTP status, if a cluster has refused a request.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(refusal) => Some(refusal.code),
            _ => None,
        }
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
        Self::OwnFiles(error)
    }
}

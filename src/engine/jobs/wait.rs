//! What a job waits for, as people are told.

use std::collections::BTreeSet;
use std::fmt;

use crate::base::calendar::Zone;
use crate::base::time::Time;
use crate::engine::{Stall, WHY_AUTHORS_ARE_HIDDEN};

/// Why a job that could go on does not.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Approval {
        key: String,
        deadline: Option<Time>,
        /// Whether it needs one more vote than its rules say.
        has_hidden_authors: bool,
    },
    /// `until` is `None` for a stop that lasts until someone lifts it.
    Freeze {
        name: String,
        until: Option<Time>,
    },
    /// A file with gate rules that might cover the job has an error. The text says which.
    Broken(String),
    /// The step named has failed.
    Intervention(String),
    /// The `verify` step named is inconclusive.
    Judgement(String),
    Inputs(BTreeSet<String>),
    Time(Time),
    Barrier(String),
    /// Its place at the head of the queue named.
    Queue(String),
    /// One of its attempts has stalled.
    Runner(Stall),
    /// It says what cannot be reached.
    Outage(String),
    /// belay has yet to see what runs on the target. It says how that stands.
    Look(String),
}

impl Wait {
    /// Returns when the wait ends by itself, for those that no step's deadline covers.
    pub fn until(&self) -> Option<Time> {
        match self {
            Self::Approval { deadline, .. } => *deadline,
            Self::Freeze { until, .. } => *until,
            _ => None,
        }
    }

    pub fn needs_person(&self) -> bool {
        matches!(self, Self::Approval { .. } | Self::Intervention(_) | Self::Judgement(_) | Self::Inputs(_))
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approval { has_hidden_authors: false, .. } => write!(f, "an approval"),
            Self::Approval { has_hidden_authors: true, .. } => {
                write!(f, "an approval, with one more vote than usual, because {WHY_AUTHORS_ARE_HIDDEN}")
            }
            Self::Freeze { name, until: Some(until) } => {
                write!(f, "the end of {name}, at {}", Zone::default().show(*until))
            }
            Self::Freeze { name, until: None } => write!(f, "the end of {name}"),
            Self::Intervention(step) => write!(f, "`belay intervene RUN ACTION`, as the step `{step}` has failed"),
            Self::Judgement(step) => write!(f, "`belay intervene RUN ACTION`, as the step `{step}` is inconclusive"),
            Self::Inputs(names) => write!(
                f,
                "`belay input RUN NAME=VALUE` to give {}",
                names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
            ),
            Self::Time(time) => write!(f, "the time {}", Zone::default().show(*time)),
            Self::Barrier(name) => write!(f, "the others at the barrier `{name}`"),
            Self::Queue(key) => write!(f, "its turn at `{key}`"),
            Self::Runner(Stall::Unplaced(what)) => write!(f, "{what}"),
            Self::Runner(Stall::Silent(who)) => write!(f, "word from {who}"),
            Self::Runner(Stall::NoRoom) => write!(f, "room on the disk of the state folder"),
            Self::Outage(problem) => write!(f, "the end of an outage, and keeps trying: {problem}"),
            Self::Look(progress) => write!(f, "a look at its target: {progress}"),
            Self::Broken(problem) => write!(f, "a rule to be mended: {problem}"),
        }
    }
}

//! Format 1: the JSON in which runs, jobs, releases and marks are stored, and launches are sent to runners.
//!
//! Each type here mirrors a working type and spells out its keys, and `stored_as!` serializes the working type through
//! it. So a working type can be renamed freely: its mirror stops compiling until it follows, and the JSON stays.
//!
//! - A key, or a variant's word, never changes. What earlier releases have stored would no longer open.
//! - A new key needs `#[serde(default)]`, because what is already stored lacks it.
//!
//! A type that the API shows too, such as `Outcome` or `Vote`, derives `Serialize` itself, since its names are public
//! anyway. So does `AttemptId`, which is a bare string. The same rules hold for those.

mod jobs;
mod launches;
mod marks;
mod releases;
mod runs;
mod steps;
mod targets;
mod tuples;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::engine::{Awaits, FailureMessage, Report, Wait};

    #[test]
    fn a_wait_for_a_queue_keeps_its_stored_word() {
        let stored = json!({"turn": "database"});
        assert_eq!(json!(Wait::Queue("database".to_owned())), stored);
        assert!(matches!(serde_json::from_value(stored), Ok(Awaits::Queue(key)) if key == "database"));
    }

    #[test]
    fn a_failures_message_is_stored_as_one_string() {
        let cases = [
            ("exited with status 1", FailureMessage::Conduct("exited with status 1".to_owned())),
            ("failed: the tool failed: no input", FailureMessage::Cause("the tool failed: no input".to_owned())),
        ];
        for (text, message) in cases {
            let stored = json!({"failed": [text, {}]});
            let report = Report::Failed(message, Default::default());
            assert_eq!(json!(report), stored);
            assert_eq!(serde_json::from_value::<Report>(stored).unwrap(), report);
        }
    }
}

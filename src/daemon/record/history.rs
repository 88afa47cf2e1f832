//! Writes the message of a commit of the record, so that `git log` is a history of deployments.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::text::printable;
use crate::daemon::store::AuditEntry;
use crate::engine::{Release, ReleaseId, Trigger};

/// The most entries that one message tells of.
pub const MOST_ENTRIES: usize = 2000;
/// The actor of what no person has asked for.
const NOBODY: &str = "belay";
const LONGEST_SUBJECT: usize = 100;
const LONGEST_LINE: usize = 300;

/// Tells whether an entry of the audit trail is about something that the record holds.
pub fn is_recorded(action: &str) -> bool {
    !matches!(action, "login" | "end-login" | "test-notification")
}

/// Names the commit's author in each entry about a release that a push has made, as nobody else has asked for it.
pub fn name_authors<'a>(entries: &mut [AuditEntry], releases: impl Iterator<Item = &'a Arc<Release>>) {
    let pushed = releases.filter(|release| release.origin.trigger == Trigger::Push && release.promoted_from.is_empty());
    let authors: HashMap<ReleaseId, &String> =
        pushed.map(|release| (release.id, &release.origin.commit.author)).collect();
    for entry in entries {
        if matches!(entry.action.as_str(), "deploy" | "fail")
            && let Some(author) = entry.release.and_then(|release| authors.get(&release))
            && !author.is_empty()
        {
            entry.actor = format!("commit by {author}");
        }
    }
}

/// Tells of the entries, which are oldest first. `otherwise` is the subject if there are none.
pub fn message(entries: &[AuditEntry], otherwise: &str) -> String {
    let main = entries.iter().min_by_key(|entry| rank(entry));
    let Some(main) = main else { return otherwise.to_owned() };
    let subject = line(main, LONGEST_SUBJECT);
    if entries.len() == 1 {
        return subject;
    }
    let others = entries.iter().filter(|entry| entry.action != "run").count().saturating_sub(1);
    let more = if others > 0 { format!(", and {others} more") } else { String::new() };
    let lines: Vec<String> = entries.iter().map(|entry| format!("- {}", line(entry, LONGEST_LINE))).collect();
    format!("{subject}{more}\n\n{}", lines.join("\n"))
}

/// Orders entries for the subject: what went wrong or was stopped comes first, and the mere start of a run last.
fn rank(entry: &AuditEntry) -> u8 {
    match entry.action.as_str() {
        "rollback" | "fail" | "undo" | "freeze" | "pause" | "reject" => 0,
        "deploy" => 1,
        "run" => 3,
        _ => 2,
    }
}

/// Writes one line, as in `deploy api in production: release 7 (1.4.2) [alice]`.
fn line(entry: &AuditEntry, longest: usize) -> String {
    let concerns = entry.concerns();
    let mut text = match (&entry.target, entry.run) {
        (None, Some(run)) => {
            let verb = if entry.action == "run" { "start" } else { &entry.action };
            let of_services = if concerns.is_empty() { String::new() } else { format!(" ({concerns})") };
            format!("{verb} run {run}{of_services}")
        }
        _ => format!("{} {concerns}", entry.action).trim_end().to_owned(),
    };
    if !entry.detail.is_empty() {
        text = format!("{text}: {}", entry.detail);
    }
    if text.chars().count() > longest {
        text = text.chars().take(longest).chain("...".chars()).collect();
    }
    if entry.actor != NOBODY {
        text = format!("{text} [{}]", entry.actor);
    }
    printable(&text)
}

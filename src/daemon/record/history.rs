//! Writes the message of a commit of the record, so that `git log` is a history of deployments.

use crate::base::text::printable;
use crate::daemon::store::AuditEntry;

/// The most entries that one message tells of.
pub const MOST_ENTRIES: usize = 2000;
const LONGEST_SUBJECT: usize = 100;
const LONGEST_LINE: usize = 300;

/// Tells whether an entry of the audit trail is about something that the record holds.
pub fn is_recorded(action: &str) -> bool {
    !matches!(action, "login" | "end-login" | "test-notification")
}

/// Tells of the entries, which are oldest first. `otherwise` is the subject if there are none.
pub fn message(entries: &[AuditEntry], otherwise: &str) -> String {
    // The start of a run says less than what came of it.
    let main = entries.iter().find(|entry| entry.action != "run").or(entries.first());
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

/// Writes one line, as in `deploy api/production: release 7 (1.4.2) [alice]`.
fn line(entry: &AuditEntry, longest: usize) -> String {
    let mut text = format!("{} {}", entry.action, entry.concerns()).trim_end().to_owned();
    if !entry.detail.is_empty() {
        text = format!("{text}: {}", entry.detail);
    }
    if text.chars().count() > longest {
        text = text.chars().take(longest).chain("...".chars()).collect();
    }
    printable(&format!("{text} [{}]", entry.actor))
}

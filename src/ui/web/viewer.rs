//! The pieces of HTML that depend on who is looking, and when: forms and relative times.

use std::time::Duration;

use maud::{Markup, html};

use super::text::short_duration;
use crate::base::calendar::Zone;
use crate::base::time::{Time, format_duration};
use crate::system::access::Principal;
use crate::system::roles::Permission;
use crate::system::state_folder::StateFolder;

/// Who a page is rendered for, and when.
pub struct Viewer<'a> {
    pub who: &'a Principal,
    pub csrf_proof: String,
    /// New for each rendering, so that a form which is sent twice can be told from one that is filled in twice.
    pub page_id: String,
    pub now: Time,
    pub folder: &'a StateFolder,
}

/// A button that says what it will do, and asks before doing it.
pub struct Confirmation<'a> {
    /// The element's id, by which the script keeps the question open while the page is refreshed.
    pub id: &'a str,
    pub label: &'a str,
    pub action: &'a str,
    pub hidden_fields: &'a [(&'a str, &'a str)],
    pub explanation: Markup,
}

impl Viewer<'_> {
    pub fn may(&self, permission: Permission) -> bool {
        permission.is_granted_to(self.who)
    }

    /// Tells whether the viewer's token is limited to some environments.
    pub fn is_limited(&self) -> bool {
        !self.who.reaches(None)
    }

    /// Wraps `content` in a form that posts to `/do/ACTION`. `actions.rs` lists the actions.
    pub fn form(&self, action: &str, hidden_fields: &[(&str, &str)], content: Markup) -> Markup {
        html! {
            form method="post" action={ "/do/" (action) } {
                input type="hidden" name="proof" value=(self.csrf_proof);
                input type="hidden" name="page_id" value=(self.page_id);
                @for (name, value) in hidden_fields {
                    input type="hidden" name=(name) value=(value);
                }
                (content)
            }
        }
    }

    pub fn confirm(&self, confirmation: Confirmation) -> Markup {
        let Confirmation { id, label, action, hidden_fields, explanation } = confirmation;
        let question = html! {
            strong { (label) "?" }
            (explanation)
            div.actions {
                button.danger { (label) }
                button type="button" data-close { "Close" }
            }
        };
        html! {
            details.menu id=(id) {
                summary.button { (label) "…" }
                div.popup { (self.form(action, hidden_fields, question)) }
            }
        }
    }

    /// Shows a time relative to now, such as "3h ago".
    pub fn time(&self, time: Time) -> Markup {
        let seconds_ahead = time.since(self.now).as_secs();
        let age = self.now.since(time);
        let text = if seconds_ahead > 0 {
            format!("in {}", format_duration(Duration::from_secs(seconds_ahead), 2))
        } else if age.as_secs() < 60 {
            "just now".to_owned()
        } else {
            format!("{} ago", format_duration(age, 1))
        };
        html! { time datetime=(time) title=(Zone::default().show(time)) { (text) } }
    }

    /// Shows how long something took. If it has not ended, the script goes on counting.
    pub fn took(&self, started: Option<Time>, ended: Option<Time>) -> Markup {
        let Some(started) = started else { return html! {} };
        let elapsed = ended.unwrap_or(self.now).since(started);
        let count_from = ended.is_none().then_some(elapsed.as_secs());
        html! { span.took data-elapsed=[count_from] { (short_duration(elapsed)) } }
    }
}

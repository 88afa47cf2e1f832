//! The table of a service's releases.

use maud::{Markup, html};

use super::target_card::target_fields;
use crate::base::text::word;
use crate::daemon::queries::ReleaseView;
use crate::engine::{Adoption, ReleaseStatus};
use crate::system::roles::Permission;
use crate::ui::web::components::{badge, commit, table, tone};
use crate::ui::web::urls::run_page;
use crate::ui::web::viewer::{Confirmation, Viewer};

pub fn render(viewer: &Viewer, releases: &[ReleaseView]) -> Markup {
    let headings = ["Release", "Status", "Version", "Commit", "Where", "Run", "Started", ""];
    table(&headings, "It has had no releases yet.", releases.iter().map(|release| release_row(viewer, release)))
}

fn release_row(viewer: &Viewer, release: &ReleaseView) -> Markup {
    html! {
        tr id={ "release-" (release.id) } {
            td.name { (release.id) }
            td { (status_badge(release)) (verification_flag(release)) }
            td { span.version { (release.version.as_deref().unwrap_or_default()) } }
            td.wide { div.clip { (commit(&release.commit, &release.subject)) } }
            td.faint { (release.target.location()) }
            td {
                @if let Some(run) = release.run {
                    a data-row href=(run_page(run)) { "#" (run) " " (release.pipeline) }
                } @else {
                    span.faint { "adopted" @if release.is_unverified() { ", unverified" } }
                }
            }
            td.faint { (viewer.time(release.started_at)) }
            td.number {
                @if viewer.may(Permission::Rollback) && can_be_restored(release) { (restore_button(viewer, release)) }
            }
        }
    }
}

fn was_replaced(release: &ReleaseView) -> bool {
    !release.live && release.status == ReleaseStatus::Succeeded
}

fn can_be_restored(release: &ReleaseView) -> bool {
    was_replaced(release) && release.adoption.and_then(Adoption::defect).is_none()
}

fn status_badge(release: &ReleaseView) -> Markup {
    if release.live {
        badge(&"live")
    } else if release.adoption == Some(Adoption::Unknown) {
        badge(&"unknown")
    } else if was_replaced(release) {
        html! { span.badge.idle { "replaced" } }
    } else {
        badge(&release.status)
    }
}

fn verification_flag(release: &ReleaseView) -> Markup {
    let Some(last) = release.verifications.last() else { return html! {} };
    let verdict = word(&last.finding.verdict);
    html! {
        " "
        span class={ "flag " (tone(&verdict)) } title=(last.finding.detail) {
            @if verdict == "passed" { "verified" } @else { "verification " (verdict) }
        }
    }
}

fn restore_button(viewer: &Viewer, release: &ReleaseView) -> Markup {
    let id = release.id.to_string();
    let mut fields = target_fields(&release.target);
    fields.push(("to", &id));
    viewer.confirm(Confirmation {
        id: &format!("restore-{id}"),
        label: "Restore",
        action: "rollback",
        hidden_fields: &fields,
        explanation: html! {
            p { "This restores release " (id) " on " (release.target) ", and pauses that until someone resumes it." }
        },
    })
}

//! What is around every page.

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::ASSET_FOLDER;
use super::components::{Viewer, prose};
use super::oidc::{GROUP_OVERAGE, GROUP_OVERAGE_HINT};
use super::visitor::{Visitor, form_proof};
use crate::base::text::word;
use crate::daemon::queries::{Rejection, RejectionCode, Visible};
use crate::daemon::store::StoreError;
use crate::system::access::Role;

/// A rejection, as a page.
pub struct Refusal(pub Rejection);

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        Self(rejection)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Rejection { code, message, hint } = self.0;
        let content = html! { h1 { (prose(&sentence(&message))) } p { (prose(&sentence(&hint))) } a.button href="/" { "Go to the overview" } };
        (code.status(), bare("That did not work", &content)).into_response()
    }
}

pub async fn not_found() -> Refusal {
    Refusal(
        RejectionCode::NotFound
            .because("there is no such page", format!("the API is under `{}`", crate::ui::api::PREFIX)),
    )
}

/// Messages are written to follow `error:`, and here they stand alone. One that starts with a target's name, such as
/// `api in staging`, keeps its case.
pub fn sentence(text: &str) -> String {
    let mut words = text.split(' ');
    let is_plain = words.next().is_some_and(|first| {
        first != "belay" && !first.is_empty() && first.bytes().all(|byte| byte.is_ascii_lowercase())
    }) && (words.next() != Some("in") || text.starts_with("log in"));
    let end = if text.is_empty() || text.ends_with(['.', '?']) { "" } else { "." };
    if is_plain { format!("{}{}{end}", text[..1].to_uppercase(), &text[1..]) } else { format!("{text}{end}") }
}

fn head(title: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) " · belay" }
            link rel="icon" href={ (*ASSET_FOLDER) "/icon.svg" };
            link rel="stylesheet" href={ (*ASSET_FOLDER) "/app.css" };
            script src={ (*ASSET_FOLDER) "/theme.js" } {}
        }
    }
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src={ (*ASSET_FOLDER) "/icon.svg" } alt="" width="24" height="24"; "belay" } }
}

/// Makes a page that needs no login.
pub fn bare(title: &str, content: &Markup) -> Markup {
    html! { (DOCTYPE) html lang="en" { (head(title)) body.bare { (brand()) main.card { (content) } } } }
}

/// Each with the key that follows `g` to reach it.
const SECTIONS: [(&str, &str, char); 6] = [
    ("Overview", "/", 'o'),
    ("Runs", "/runs", 'r'),
    ("Metrics", "/dora", 'm'),
    ("Schedule", "/schedule", 's'),
    ("Problems", "/problems", 'p'),
    ("Audit", "/audit", 'a'),
];

impl Visitor {
    /// `gather` runs on the writer's thread, so it only reads. `render` gives the title and the content.
    pub async fn page<T: Send + 'static>(
        self,
        section: &str,
        gather: impl FnOnce(&Visible) -> Result<T, Rejection> + Send + 'static,
        render: impl FnOnce(&Viewer, T) -> (String, Markup),
    ) -> Result<Markup, Refusal> {
        let (handle, who) = (&self.site.handle, self.who.clone());
        // Read first, so that a change during the rest is seen as one.
        let generation = *handle.generation.borrow();
        let (data, now, problems) = handle
            .read(move |world| {
                let visible = world.seen_by(&who);
                Ok((gather(&visible)?, world.now, count_problems(&visible)?))
            })
            .await?;
        let page_id = crate::system::access::new_secret().map_err(StoreError::from).map_err(Rejection::from)?;
        let viewer = Viewer { who: &self.who, proof: form_proof(&self.secret), page_id, now, folder: &handle.folder };
        let (title, content) = render(&viewer, data);
        let sections = SECTIONS
            .iter()
            .filter(|(name, ..)| *name != "Audit" || self.who.has(Role::Admin) && self.who.reaches(None));
        Ok(html! {
            (DOCTYPE)
            html lang="en" {
                (head(&title))
                body data-generation=(generation) {
                    a.skip href="#content" { "Skip to the content" }
                    header #top {
                        (brand())
                        nav aria-label="Sections" {
                            @for (name, path, key) in sections.clone() {
                                a href=(path) data-key=(key) aria-current=[(*name == section).then_some("page")] {
                                    (name) @if *name == "Problems" && problems > 0 { " " span.count { (problems) } }
                                }
                            }
                        }
                        (account(&viewer))
                    }
                    p #offline role="status" hidden { "The daemon does not answer, so this page is out of date. It keeps trying." }
                    @if self.are_groups_withheld {
                        p.callout.wary #overage { "You have only the roles that everyone has, because " (GROUP_OVERAGE) ". " (prose(&sentence(GROUP_OVERAGE_HINT))) }
                    }
                    main #content { (content) }
                    div #toast role="status" aria-live="polite" {}
                    dialog #keys aria-label="Keyboard" {
                        h2 { "Keyboard" }
                        dl.facts {
                            dt { kbd { "/" } } dd { "Filter" }
                            dt { kbd { "j" } " " kbd { "k" } } dd { "Next and previous row or step" }
                            dt { kbd { "←" } " " kbd { "↑" } " " kbd { "↓" } " " kbd { "→" } } dd { "Move in the grid" }
                            @for (name, _, key) in sections { dt { kbd { "g" } " " kbd { (key) } } dd { (name) } }
                        }
                        form method="dialog" { button { "Close" } }
                    }
                    script type="module" src={ (*ASSET_FOLDER) "/app.js" } {}
                }
            }
        })
    }
}

fn count_problems(visible: &Visible) -> Result<usize, Rejection> {
    let world = visible.world;
    let in_files = world.first_tip().into_iter().flat_map(|(_, tip)| &tip.diagnostics);
    let count = world.problems.len() + in_files.filter(|found| found.is_error()).count();
    if count == 0 || !visible.is_limited() {
        return Ok(count);
    }
    Ok(visible.status()?.diagnostics.iter().filter(|found| found.is_error()).count())
}

fn account(viewer: &Viewer) -> Markup {
    let who = viewer.who;
    html! {
        details.menu #account {
            summary.button.quiet { span.clip { (who.name) } }
            div.popup {
                p.faint { "Role: " (Vec::from_iter(who.roles.iter().map(word)).join(", ")) @if !who.reaches(None) { ", in " (who.environments.join(", ")) } }
                div.segments.scripted role="group" aria-label="Theme" {
                    @for (theme, name) in [("auto", "Auto"), ("light", "Light"), ("dark", "Dark")] { button type="button" data-theme=(theme) { (name) } }
                }
                button.scripted type="button" data-keys { "Keyboard shortcuts" }
                form method="post" action="/logout" { input type="hidden" name="proof" value=(viewer.proof); button { "Log out" } }
            }
        }
    }
}

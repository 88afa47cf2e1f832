//! What is around every page: the head, the navigation and the account menu.

use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::components::{prose, prose_sentence};
use super::oidc::{GROUP_OVERAGE, GROUP_OVERAGE_HINT};
use super::text::{join, statement_sentence};
use super::viewer::Viewer;
use crate::base::text::word;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::roles::Permission;
use crate::ui::api;

/// A page's own part, without what is around it.
pub struct Page {
    pub title: String,
    pub content: Markup,
}

/// What the layout needs to know besides the page itself.
pub struct Frame {
    pub section: Section,
    /// The generation of the state that the page shows. The script asks to be told of a later one.
    pub generation: u64,
    pub problem_count: usize,
    pub are_groups_withheld: bool,
}

/// An entry in the navigation bar.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Overview,
    Runs,
    Metrics,
    Schedule,
    Problems,
    Audit,
}

struct SectionLink {
    section: Section,
    name: &'static str,
    path: &'static str,
    /// The keyboard shortcut is `g` and then this key.
    key: char,
}

static SECTION_LINKS: [SectionLink; 6] = [
    SectionLink { section: Section::Overview, name: "Overview", path: "/", key: 'o' },
    SectionLink { section: Section::Runs, name: "Runs", path: "/runs", key: 'r' },
    SectionLink { section: Section::Metrics, name: "Metrics", path: "/dora", key: 'm' },
    SectionLink { section: Section::Schedule, name: "Schedule", path: "/schedule", key: 's' },
    SectionLink { section: Section::Problems, name: "Problems", path: "/problems", key: 'p' },
    SectionLink { section: Section::Audit, name: "Audit", path: "/audit", key: 'a' },
];

/// A rejection, as a page.
pub struct ErrorPage(pub Rejection);

impl From<Rejection> for ErrorPage {
    fn from(rejection: Rejection) -> Self {
        Self(rejection)
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let message = statement_sentence(&self.0.to_statement());
        let Rejection { code, hint, .. } = self.0;
        let content = html! {
            h1 { (prose(&message)) }
            p { (prose_sentence(&hint)) }
            a.button href="/" { "Go to the overview" }
        };
        (code.status(), bare("That did not work", &content)).into_response()
    }
}

pub async fn not_found() -> ErrorPage {
    ErrorPage(RejectionCode::NotFound.because("there is no such page", format!("the API is under `{}`", api::PREFIX)))
}

/// Lays out a page that needs no login.
pub fn bare(title: &str, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            (head(title))
            body.bare {
                (brand())
                main.card { (content) }
            }
        }
    }
}

/// Lays out a page for someone who is logged in.
pub fn with_navigation(viewer: &Viewer, frame: &Frame, page: &Page) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            (head(&page.title))
            body data-generation=(frame.generation) {
                a.skip href="#content" { "Skip to the content" }
                header #top {
                    (brand())
                    (navigation(viewer, frame))
                    (account_menu(viewer))
                }
                p #offline role="status" hidden {
                    "The daemon does not answer, so this page is out of date. It keeps trying."
                }
                @if frame.are_groups_withheld { (group_overage_warning()) }
                main #content { (page.content) }
                div #toast role="status" aria-live="polite" {}
                (keyboard_help(viewer))
                script type="module" src=(assets::url("app.js")) {}
            }
        }
    }
}

fn head(title: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) " · belay" }
            link rel="icon" href=(assets::url("icon.svg"));
            link rel="stylesheet" href=(assets::url("app.css"));
            script src=(assets::url("theme.js")) {}
        }
    }
}

fn brand() -> Markup {
    html! {
        a.brand href="/" {
            img src=(assets::url("icon.svg")) alt="" width="24" height="24";
            "belay"
        }
    }
}

fn section_links(viewer: &Viewer) -> impl Iterator<Item = &'static SectionLink> {
    let may_view_audit = viewer.may(Permission::ViewAudit) && !viewer.is_limited();
    SECTION_LINKS.iter().filter(move |link| link.section != Section::Audit || may_view_audit)
}

fn navigation(viewer: &Viewer, frame: &Frame) -> Markup {
    html! {
        nav aria-label="Sections" {
            @for link in section_links(viewer) {
                @let is_current = link.section == frame.section;
                a href=(link.path) data-key=(link.key) aria-current=[is_current.then_some("page")] {
                    (link.name)
                    @if link.section == Section::Problems && frame.problem_count > 0 {
                        " " span.count { (frame.problem_count) }
                    }
                }
            }
        }
    }
}

fn account_menu(viewer: &Viewer) -> Markup {
    let who = viewer.who;
    html! {
        details.menu #account {
            summary.button.quiet { span.clip { (who.name) } }
            div.popup {
                p.faint {
                    "Role: " (join(who.roles.iter().map(word), ", "))
                    @if viewer.is_limited() { ", in " (who.environments.join(", ")) }
                }
                div.segments.scripted role="group" aria-label="Theme" {
                    button type="button" data-theme="auto" { "Auto" }
                    button type="button" data-theme="light" { "Light" }
                    button type="button" data-theme="dark" { "Dark" }
                }
                button.scripted type="button" data-keys { "Keyboard shortcuts" }
                form method="post" action="/logout" {
                    input type="hidden" name="proof" value=(viewer.csrf_proof);
                    button { "Log out" }
                }
            }
        }
    }
}

fn group_overage_warning() -> Markup {
    html! {
        p.callout.wary #overage {
            "You have only the roles that everyone has, because " (GROUP_OVERAGE) ". "
            (prose_sentence(GROUP_OVERAGE_HINT))
        }
    }
}

fn keyboard_help(viewer: &Viewer) -> Markup {
    html! {
        dialog #keys aria-label="Keyboard" {
            h2 { "Keyboard" }
            dl.facts {
                dt { kbd { "/" } }
                dd { "Filter" }
                dt { kbd { "j" } " " kbd { "k" } }
                dd { "Next and previous row or step" }
                dt { kbd { "←" } " " kbd { "↑" } " " kbd { "↓" } " " kbd { "→" } }
                dd { "Move in the grid" }
                @for link in section_links(viewer) {
                    dt { kbd { "g" } " " kbd { (link.key) } }
                    dd { (link.name) }
                }
            }
            form method="dialog" { button { "Close" } }
        }
    }
}

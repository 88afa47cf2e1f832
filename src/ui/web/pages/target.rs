//! The page of a service's targets: a card for each, and then their releases.

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::target_card::TargetCard;
use super::{PageResult, releases};
use crate::daemon::queries::{ReleaseView, TargetSelector, Visible};
use crate::system::rejection::{Rejection, RejectionCode};
use crate::ui::web::form::Form;
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::urls::link;
use crate::ui::web::viewer::Viewer;
use crate::ui::web::visitor::Visitor;

const RELEASES_AT_FIRST: usize = 50;
const MOST_RELEASES: usize = 1000;

struct ServiceTargets {
    wanted: TargetSelector,
    cards: Vec<TargetCard>,
    releases: Vec<ReleaseView>,
    /// How many releases were asked for.
    limit: usize,
}

pub async fn target(visitor: Visitor, RawQuery(query): RawQuery) -> PageResult {
    let form = Form::from_query(query);
    let wanted = form.targets()?;
    let limit = form.number("limit")?.unwrap_or(RELEASES_AT_FIRST).clamp(1, MOST_RELEASES);
    visitor
        .page(Section::Overview, move |visible| gather(visible, wanted, limit), |viewer, all| render(viewer, &all))
        .await
}

fn gather(visible: &Visible, wanted: TargetSelector, limit: usize) -> Result<ServiceTargets, Rejection> {
    let releases = visible.history(&wanted.clone().history(Some(limit)))?;
    let mut targets = match visible.why(&wanted) {
        Ok(targets) => targets,
        // A target that has been removed still has its history.
        Err(rejection) if rejection.code == RejectionCode::NotFound || !releases.is_empty() => Vec::new(),
        Err(rejection) => return Err(rejection),
    };
    let environments = visible.environments();
    targets.sort_by_key(|why| environments.iter().position(|(id, _)| *id == why.target.target.environment));

    let redactor = visible.redactor(None);
    let mut cards = Vec::new();
    for why in targets {
        cards.push(TargetCard::gather(visible.daemon, why, &redactor)?);
    }
    if cards.is_empty() && releases.is_empty() {
        // A limited token is refused alike whether the service is hidden from it or does not exist.
        visible.require_unlimited()?;
    }
    Ok(ServiceTargets { wanted, cards, releases, limit })
}

fn render(viewer: &Viewer, all: &ServiceTargets) -> Page {
    let wanted = &all.wanted;
    let service = ("service", Some(wanted.service.as_str()));
    let environment = ("environment", wanted.environment.as_deref());
    let this_page = link("/target", [service, environment, ("infrastructure", wanted.infrastructure.as_deref())]);
    let title = match &all.cards[..] {
        [only] if wanted.environment.is_some() => only.target().to_string(),
        _ => wanted.service.clone(),
    };
    let content = html! {
        div.heading {
            h1 { (title) }
            div.actions {
                @if wanted.environment.is_some() { a.button href=(link("/target", [service])) { "All environments" } }
                a.button href=(link("/dora", [service, environment])) { "Metrics" }
            }
        }
        @for (index, card) in all.cards.iter().enumerate() { (card.render(viewer, index, &this_page)) }
        (history(viewer, all, &this_page))
    };
    Page { title, content }
}

fn history(viewer: &Viewer, all: &ServiceTargets, this_page: &str) -> Markup {
    let may_have_more = all.releases.len() == all.limit && all.limit < MOST_RELEASES;
    html! {
        section #history {
            div.heading { h2 { "History" } }
            (releases::render(viewer, &all.releases))
            @if may_have_more {
                nav.paging { a.button href={ (this_page) "&limit=" (all.limit * 4) } { "Show more" } }
            }
        }
    }
}

//! The grid of services by environments.

use maud::{Markup, html};

use crate::base::snapshot::short;
use crate::base::text::word;
use crate::daemon::queries::{Agreement, Health, Rejection, Status, TargetCondition, TargetView};
use crate::model::catalog::DEFAULT;
use crate::ui::web::actions::Form;
use crate::ui::web::components::{Paging, Viewer, badge, link, target_page, tone};

const ROWS: usize = 100;
/// An environment with more infrastructures than this shows the ones that most need a look.
const TILES: usize = 3;

type Test = fn(&TargetView) -> bool;

/// Each filter's key, its name, its tone, and the targets that it lets through.
const FILTERS: [(&str, &str, &str, Test); 5] = {
    use TargetCondition::*;
    [
        ("moving", "In progress", "busy", |view| matches!(view.state, Deploying | RollingBack | Queued)),
        ("waiting", "Waiting", "wary", |view| matches!(view.state, Waiting | Paused | Blocked)),
        ("trouble", "In trouble", "bad", |view| {
            view.held
                || view.may_be_running
                || view.cluster.health == Health::Degraded
                || matches!(view.state, NeedsAttention | Broken | Failed)
        }),
        ("drifted", "Drifted", "wary", |view| view.cluster.sync == Agreement::OutOfSync),
        ("frozen", "Frozen", "cold", |view| view.frozen.is_some()),
    ]
};

/// The part of the grid that is asked for.
pub struct Lens {
    text: Option<String>,
    filter: Option<String>,
    page: Option<usize>,
}

impl Lens {
    pub fn of(query: &Form) -> Result<Self, Rejection> {
        Ok(Self { text: query.text("q"), filter: query.text("show"), page: query.number("page")? })
    }

    fn link(&self, filter: Option<&str>, page: Option<&str>) -> String {
        link("/", [("q", self.text.as_deref()), ("show", filter), ("page", page)])
    }
}

pub fn render(viewer: &Viewer, status: &Status, environments: &[(String, bool)], lens: &Lens) -> Markup {
    let (wanted, chosen) = (lens.text.as_deref().unwrap_or_default().trim().to_lowercase(), lens.filter.as_deref());
    let mut rows = Vec::from_iter(status.targets.chunk_by(|a, b| a.target.service == b.target.service));
    rows.retain(|row| row[0].target.service.to_lowercase().contains(&wanted));
    let counts = FILTERS.map(|(.., test)| rows.iter().filter(|row| row.iter().any(test)).count());
    let all = rows.len();
    FILTERS
        .iter()
        .filter(|(key, ..)| Some(*key) == chosen)
        .for_each(|(.., test)| rows.retain(|row| row.iter().any(test)));
    let paging = Paging::new(lens.page, ROWS, rows.len());
    let rows = &rows[paging.range()];
    let is_used = |id: &String| rows.iter().copied().flatten().any(|view| view.target.environment == *id);
    let columns = Vec::from_iter(environments.iter().filter(|(id, _)| is_used(id)));
    html! {
        section #services aria-label="Services by environment" {
            div.toolbar {
                nav.chips aria-label="Filters" {
                    a href=(lens.link(None, None)) aria-current=[chosen.is_none().then_some("true")] { "All services " b { (all) } }
                    @for ((key, name, tone, _), count) in FILTERS.iter().zip(counts) {
                        a class=[(count > 0).then_some(tone)] href=(lens.link(Some(key), None)) aria-current=[(chosen == Some(key)).then_some("true")] { (name) " " b { (count) } }
                    }
                }
                form role="search" action="/" data-filter {
                    input #filter type="search" name="q" value=[&lens.text] placeholder="Filter services" aria-label="Filter services" autocomplete="off";
                    @if let Some(key) = chosen { input type="hidden" name="show" value=(key); }
                }
            }
            @if status.targets.is_empty() {
                p.card.empty { "No pipeline deploys a service yet. Commit one, and it appears here." }
            } @else if rows.is_empty() {
                p.card.empty { "No service matches. " a href="/" { "Show all" } }
            } @else {
                div.card.scrolls {
                    table.grid {
                        thead { tr {
                            th scope="col" { "Service" }
                            @for (id, is_production) in &columns { th scope="col" { (id) @if *is_production && id != "production" { " " span.tag { "production" } } } }
                        } }
                        tbody {
                            @for row in rows {
                                tr id={ "service-" (row[0].target.service) } {
                                    th scope="row" { a data-row href=(link("/target", [("service", Some(&*row[0].target.service))])) { (row[0].target.service) } }
                                    @for (id, _) in &columns { (cell(viewer, id, row.iter().filter(|view| view.target.environment == *id).collect())) }
                                }
                            }
                        }
                    }
                }
            }
            (paging.links("services", |page| lens.link(chosen, Some(page))))
        }
    }
}

fn cell(viewer: &Viewer, environment: &str, mut views: Vec<&TargetView>) -> Markup {
    let Some(service) = views.first().map(|view| view.target.service.as_str()) else {
        return html! { td.none { span aria-label="no target" { "–" } } };
    };
    let more = views.len().saturating_sub(TILES);
    if more > 0 {
        views.sort_by_key(|view| {
            (view.state, view.cluster.health != Health::Degraded, view.cluster.sync != Agreement::OutOfSync)
        });
    }
    html! {
        td data-label=(environment) {
            @for view in views.iter().take(TILES) { (tile(viewer, view)) }
            @if more > 0 { a.more href=(link("/target", [("service", Some(service)), ("environment", Some(environment))])) { "and " (more) " more" } }
        }
    }
}

/// A target that a run is at work on leads to that run.
fn tile(viewer: &Viewer, view: &TargetView) -> Markup {
    let is_plain = view.state == TargetCondition::Live;
    let tone = if is_plain && view.cluster.health == Health::Degraded { "bad" } else { tone(&word(&view.state)) };
    // A live target's detail only says that Git is ahead, which its flag says too.
    let detail = if is_plain { None } else { view.detail.as_ref() };
    let href = view.active_run.map_or_else(|| target_page(&view.target), |run| format!("/runs/{run}"));
    html! {
        a class={ "tile " (tone) @if is_plain && tone == "good" { " calm" } } href=(href) title=[view.detail.as_ref().map(|text| text.replace('`', ""))] data-state=(word(&view.state)) {
            span.top { (version(view)) (badge(&view.state)) }
            span.notes {
                @if view.target.infrastructure != DEFAULT { span.place { (view.target.infrastructure) } }
                @if let (Some(time), None) = (view.deployed_at, detail) { (viewer.time(time)) }
                (flags(view))
                @if let Some(detail) = detail { span.clip { (detail.replace('`', "")) } }
            }
        }
    }
}

pub fn version(view: &TargetView) -> Markup {
    let live = view.version.as_deref().or(view.commit.as_deref().map(short));
    let incoming = view.incoming.as_deref().filter(|incoming| Some(*incoming) != live);
    html! { span.version.clip { (live.unwrap_or(if incoming.is_some() { "" } else { "none" })) @if let Some(incoming) = incoming { span.incoming { " → " (incoming) } } } }
}

/// Shows what holds of a target beside its state.
pub fn flags(view: &TargetView) -> Markup {
    let cluster = &view.cluster;
    let is_live = view.state == TargetCondition::Live;
    let all = [
        (view.may_be_running, "bad", "may be running", None),
        (cluster.health == Health::Healthy, "good", "healthy", None),
        (cluster.health == Health::Degraded, "bad", "degraded", cluster.health_detail.as_deref()),
        (
            cluster.health == Health::Unknown && cluster.health_detail.is_some(),
            "wary",
            "health unknown",
            cluster.health_detail.as_deref(),
        ),
        (is_live && view.verified == Some(crate::model::analysis::Verdict::Passed), "good", "verified", None),
        (cluster.sync == Agreement::OutOfSync, "wary", "drifted", cluster.sync_detail.as_deref()),
        (
            cluster.sync_detail.as_ref().is_some_and(|why| why.starts_with(crate::daemon::queries::INCOMPARABLE)),
            "wary",
            "unknown",
            cluster.sync_detail.as_deref(),
        ),
        (view.held && view.state != TargetCondition::Held, "bad", "held", None),
        (view.paused && view.state != TargetCondition::Paused, "wary", "paused", None),
        (view.frozen.is_some(), "cold", "frozen", view.frozen.as_deref()),
        (view.git_ahead && view.active_run.is_none(), "wary", "Git is ahead", None),
    ];
    html! { @for (_, tone, name, detail) in all.iter().filter(|(holds, ..)| *holds) { span class={ "flag " (tone) } title=[detail] { (name) } } }
}

//! The overview's grid of services by environments.

use maud::{Markup, html};

use super::tile;
use crate::daemon::queries::{Agreement, Health, Status, TargetCondition, TargetView};
use crate::system::rejection::Rejection;
use crate::ui::web::form::Form;
use crate::ui::web::paging::Paging;
use crate::ui::web::urls::link;
use crate::ui::web::viewer::Viewer;

const SERVICES_PER_PAGE: usize = 100;
/// An environment with more infrastructures than this shows the ones that most need a look.
const MOST_TILES_IN_A_CELL: usize = 3;

/// A column of the grid.
pub struct Environment {
    pub id: String,
    pub is_production: bool,
}

/// One service's targets. It is never empty.
type Row<'a> = &'a [TargetView];

/// A button above the grid, which keeps the services that have a matching target.
struct Filter {
    /// Its value in the query string.
    key: &'static str,
    name: &'static str,
    tone: &'static str,
    matches: fn(&TargetView) -> bool,
}

static FILTERS: [Filter; 5] = [
    Filter { key: "moving", name: "In progress", tone: "busy", matches: is_in_progress },
    Filter { key: "waiting", name: "Waiting", tone: "wary", matches: is_waiting },
    Filter { key: "trouble", name: "In trouble", tone: "bad", matches: is_in_trouble },
    Filter { key: "drifted", name: "Drifted", tone: "wary", matches: |view| view.cluster.sync == Agreement::OutOfSync },
    Filter { key: "frozen", name: "Frozen", tone: "cold", matches: |view| view.frozen.is_some() },
];

impl Filter {
    fn keeps(&self, row: Row) -> bool {
        row.iter().any(self.matches)
    }
}

fn is_in_progress(view: &TargetView) -> bool {
    matches!(view.state, TargetCondition::Deploying | TargetCondition::RollingBack | TargetCondition::Queued)
}

fn is_waiting(view: &TargetView) -> bool {
    matches!(view.state, TargetCondition::Waiting | TargetCondition::Paused | TargetCondition::Blocked)
}

fn is_in_trouble(view: &TargetView) -> bool {
    view.held
        || view.may_be_running
        || view.cluster.health == Health::Degraded
        || matches!(view.state, TargetCondition::NeedsAttention | TargetCondition::Broken | TargetCondition::Failed)
}

/// The part of the grid that is asked for.
pub struct GridQuery {
    search: Option<String>,
    filter: Option<String>,
    page: Option<usize>,
}

impl GridQuery {
    pub fn parse(query: &Form) -> Result<Self, Rejection> {
        Ok(Self { search: query.text("q"), filter: query.text("show"), page: query.number("page")? })
    }

    /// Returns the address of the same search, with another filter or page.
    fn link(&self, filter: Option<&str>, page: Option<&str>) -> String {
        link("/", [("q", self.search.as_deref()), ("show", filter), ("page", page)])
    }
}

pub fn render(viewer: &Viewer, status: &Status, environments: &[Environment], query: &GridQuery) -> Markup {
    let search = query.search.as_deref().unwrap_or_default().trim().to_lowercase();
    let mut rows: Vec<Row> = status.targets.chunk_by(|a, b| a.target.service == b.target.service).collect();
    rows.retain(|row| row[0].target.service.to_lowercase().contains(&search));

    // The buttons count what the search found, whichever filter is on.
    let filter_buttons = filter_buttons(&rows, query);
    let chosen_key = query.filter.as_deref();
    if let Some(filter) = FILTERS.iter().find(|filter| Some(filter.key) == chosen_key) {
        rows.retain(|row| filter.keeps(row));
    }
    let paging = Paging::new(query.page, SERVICES_PER_PAGE, rows.len());
    let rows = &rows[paging.range()];

    html! {
        section #services aria-label="Services by environment" {
            div.toolbar {
                (filter_buttons)
                (search_box(query))
            }
            @if status.targets.is_empty() {
                p.card.empty { "No pipeline deploys a service yet. Commit one, and it appears here." }
            } @else if rows.is_empty() {
                p.card.empty { "No service matches. " a href="/" { "Show all" } }
            } @else {
                div.card.scrolls { (grid(viewer, rows, environments)) }
            }
            (paging.links("services", |page| query.link(chosen_key, Some(page))))
        }
    }
}

fn filter_buttons(rows: &[Row], query: &GridQuery) -> Markup {
    html! {
        nav.chips aria-label="Filters" {
            a href=(query.link(None, None)) aria-current=[query.filter.is_none().then_some("true")] {
                "All services " b { (rows.len()) }
            }
            @for filter in &FILTERS { (filter_button(filter, rows, query)) }
        }
    }
}

fn filter_button(filter: &Filter, rows: &[Row], query: &GridQuery) -> Markup {
    let count = rows.iter().filter(|row| filter.keeps(row)).count();
    let tone = (count > 0).then_some(filter.tone);
    let is_chosen = query.filter.as_deref() == Some(filter.key);
    html! {
        a class=[tone] href=(query.link(Some(filter.key), None)) aria-current=[is_chosen.then_some("true")] {
            (filter.name) " " b { (count) }
        }
    }
}

fn search_box(query: &GridQuery) -> Markup {
    html! {
        form role="search" action="/" data-filter {
            input #filter type="search" name="q" value=[&query.search]
                placeholder="Filter services" aria-label="Filter services" autocomplete="off";
            @if let Some(key) = &query.filter { input type="hidden" name="show" value=(key); }
        }
    }
}

fn grid(viewer: &Viewer, rows: &[Row], environments: &[Environment]) -> Markup {
    let columns: Vec<&Environment> = environments.iter().filter(|column| has_target_in(rows, column)).collect();
    html! {
        table.grid {
            thead {
                tr {
                    th scope="col" { "Service" }
                    @for environment in &columns { (column_heading(environment)) }
                }
            }
            tbody {
                @for row in rows { (service_row(viewer, row, &columns)) }
            }
        }
    }
}

fn has_target_in(rows: &[Row], environment: &Environment) -> bool {
    rows.iter().copied().flatten().any(|view| view.target.environment == environment.id)
}

fn column_heading(environment: &Environment) -> Markup {
    html! {
        th scope="col" {
            (environment.id)
            @if environment.is_production && environment.id != "production" { " " span.tag { "production" } }
        }
    }
}

fn service_row(viewer: &Viewer, row: Row, columns: &[&Environment]) -> Markup {
    let service = row[0].target.service.as_str();
    html! {
        tr id={ "service-" (service) } {
            th scope="row" { a data-row href=(link("/target", [("service", Some(service))])) { (service) } }
            @for environment in columns { (cell(viewer, row, &environment.id)) }
        }
    }
}

fn cell(viewer: &Viewer, row: Row, environment: &str) -> Markup {
    let mut views: Vec<&TargetView> = row.iter().filter(|view| view.target.environment == environment).collect();
    if views.is_empty() {
        return html! { td.none { span aria-label="no target" { "–" } } };
    }
    let left_out = views.len().saturating_sub(MOST_TILES_IN_A_CELL);
    if left_out > 0 {
        views.sort_by_key(|view| {
            (view.state, view.cluster.health != Health::Degraded, view.cluster.sync != Agreement::OutOfSync)
        });
    }
    let service = row[0].target.service.as_str();
    html! {
        td data-label=(environment) {
            @for view in views.iter().take(MOST_TILES_IN_A_CELL) { (tile::render(viewer, view)) }
            @if left_out > 0 {
                a.more href=(link("/target", [("service", Some(service)), ("environment", Some(environment))])) {
                    "and " (left_out) " more"
                }
            }
        }
    }
}

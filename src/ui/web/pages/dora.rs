//! The page of the four DORA metrics.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::PageResult;
use super::chart::{Bar, BarChart, round_up};
use crate::base::text::count;
use crate::base::time::Time;
use crate::daemon::queries::{Dora, DoraQuery, Figures, Visible};
use crate::model::analysis::figure;
use crate::system::rejection::Rejection;
use crate::ui::web::form::Form;
use crate::ui::web::layout::{Page, Section};
use crate::ui::web::text::{join, short_duration};
use crate::ui::web::viewer::Viewer;
use crate::ui::web::visitor::Visitor;

/// The metrics, and the choices for their filters.
struct Metrics {
    dora: Dora,
    services: BTreeSet<String>,
    environments: BTreeSet<String>,
}

/// How one metric is shown.
struct Card {
    name: &'static str,
    /// The value over all periods, or `None` if there was nothing to measure.
    headline: Option<String>,
    caption: String,
    /// The height of a period's bar.
    value: fn(&Figures) -> Option<f64>,
    /// How much of that bar is red.
    bad_part: fn(&Figures) -> f64,
    format: fn(f64) -> String,
    /// Chooses the top of the axis, given the highest value.
    axis_top: fn(f64) -> f64,
}

pub async fn dora(visitor: Visitor, RawQuery(query): RawQuery) -> PageResult {
    let form = Form::from_query(query);
    let query =
        DoraQuery { days: form.number("days")?, service: form.text("service"), environment: form.text("environment") };
    visitor
        .page(Section::Metrics, move |visible| gather(visible, &query), |viewer, all| render(viewer, &all, &form))
        .await
}

fn gather(visible: &Visible, query: &DoraQuery) -> Result<Metrics, Rejection> {
    let targets = visible.daemon.known_targets().into_iter().filter(|target| visible.sees(target));
    Ok(Metrics {
        services: targets.map(|target| target.service.clone()).collect(),
        dora: visible.dora(query)?,
        environments: visible.environments().into_iter().map(|(id, _)| id).collect(),
    })
}

fn render(viewer: &Viewer, metrics: &Metrics, form: &Form) -> Page {
    let dora = &metrics.dora;
    let cards = [deployment_frequency, lead_time, change_failure_rate, time_to_restore].map(|card| card(&dora.total));
    let content = html! {
        div.heading {
            div {
                h1 { "Metrics" }
                p.faint {
                    "The last " (count(dora.days as usize, "day"))
                    @if !dora.environments.is_empty() { " in " (join(&dora.environments, ", ")) }
                }
            }
            (filters(viewer, metrics, form))
        }
        div.metrics {
            @for card in &cards { (card.render(&dora.periods)) }
        }
    };
    Page { title: "Metrics".to_owned(), content }
}

fn filters(viewer: &Viewer, metrics: &Metrics, form: &Form) -> Markup {
    let default_environments = if viewer.is_limited() { "By default" } else { "Production" };
    let chosen_days = metrics.dora.days;
    html! {
        form.actions action="/dora" data-filter {
            (filter(form, "service", "All services", &metrics.services))
            (filter(form, "environment", default_environments, &metrics.environments))
            select name="days" aria-label="Period" {
                @for days in BTreeSet::from([7, 30, 90, 365, chosen_days]) {
                    option value=(days) selected[days == chosen_days] { (count(days as usize, "day")) }
                }
            }
            noscript { button { "Show" } }
        }
    }
}

fn filter(form: &Form, name: &str, blank_label: &str, options: &BTreeSet<String>) -> Markup {
    html! {
        select name=(name) aria-label=(name) {
            option value="" { (blank_label) }
            @for id in options {
                option value=(id) selected[form.get(name) == Some(id)] { (id) }
            }
        }
    }
}

fn deployment_frequency(total: &Figures) -> Card {
    let per_day = total.deployments_per_day;
    let headline = if per_day >= 1.0 { format!("{per_day:.1} a day") } else { format!("{:.1} a week", per_day * 7.0) };
    Card {
        name: "Deployment frequency",
        headline: Some(headline),
        caption: format!("{}; the failed ones are red", count(total.deployments, "deployment")),
        value: |period| Some(period.deployments as f64),
        bad_part: |period| period.failures as f64,
        format: figure,
        axis_top: |highest| round_up(highest.max(2.0)),
    }
}

fn lead_time(total: &Figures) -> Card {
    Card {
        name: "Lead time for changes",
        headline: total.lead_time_seconds.map(|seconds| format_seconds(seconds as f64)),
        caption: "The median, from commit to live".to_owned(),
        value: |period| period.lead_time_seconds.map(|seconds| seconds as f64),
        bad_part: |_| 0.0,
        format: format_seconds,
        axis_top: round_up_seconds,
    }
}

fn change_failure_rate(total: &Figures) -> Card {
    Card {
        name: "Change failure rate",
        headline: total.change_failure_rate.map(format_share),
        caption: format!("{} failed or rolled back", total.failures),
        value: |period| period.change_failure_rate,
        bad_part: |period| period.change_failure_rate.unwrap_or(0.0),
        format: format_share,
        axis_top: |highest| round_up(highest.max(0.1)),
    }
}

fn time_to_restore(total: &Figures) -> Card {
    let mut caption = "The median, from the start of a bad deployment".to_owned();
    if total.unrestored > 0 {
        caption += &format!("; {} not restored yet", total.unrestored);
    }
    Card {
        name: "Time to restore",
        headline: total.time_to_restore_seconds.map(|seconds| format_seconds(seconds as f64)),
        caption,
        value: |period| period.time_to_restore_seconds.map(|seconds| seconds as f64),
        bad_part: |_| 0.0,
        format: format_seconds,
        axis_top: round_up_seconds,
    }
}

impl Card {
    fn render(&self, periods: &[Figures]) -> Markup {
        html! {
            section.card.metric {
                h2 { (self.name) }
                p.headline { (self.headline.as_deref().unwrap_or("–")) }
                p.faint { (self.caption) }
                @if self.headline.is_some() {
                    (self.chart(periods))
                } @else {
                    p.empty { "Nothing to measure in this period" }
                }
            }
        }
    }

    fn chart(&self, periods: &[Figures]) -> Markup {
        let bars: Vec<Bar> = periods.iter().map(|period| self.bar(period)).collect();
        let highest = bars.iter().map(|bar| bar.value).fold(0.0, f64::max);
        let first_day = periods.first().map(|period| format_day(period.from)).unwrap_or_default();
        let last_day = periods.last().map(|period| format_day(period.from)).unwrap_or_default();
        let chart = BarChart {
            label: self.name,
            bars: &bars,
            top: (self.axis_top)(highest),
            format: self.format,
            start_label: &first_day,
            end_label: &last_day,
        };
        chart.render()
    }

    fn bar(&self, period: &Figures) -> Bar {
        let value = (self.value)(period);
        let shown = value.map_or("none".to_owned(), self.format);
        Bar {
            value: value.unwrap_or(0.0),
            bad: (self.bad_part)(period),
            tooltip: format!("{}: {shown}", format_day(period.from)),
        }
    }
}

fn format_day(time: Time) -> String {
    jiff::Timestamp::from_millisecond(time.0).map(|time| time.strftime("%-d %b").to_string()).unwrap_or_default()
}

fn format_seconds(seconds: f64) -> String {
    short_duration(Duration::from_secs(seconds as u64))
}

fn format_share(share: f64) -> String {
    format!("{}%", figure(share * 100.0))
}

/// Rounds up in days, hours, minutes or seconds, whichever is the largest unit that fits twice.
fn round_up_seconds(seconds: f64) -> f64 {
    let unit = [86_400.0, 3600.0, 60.0].into_iter().find(|unit| seconds >= 2.0 * unit).unwrap_or(1.0);
    round_up((seconds / unit).max(2.0)) * unit
}

//! The four DORA metrics.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::RawQuery;
use maud::{Markup, html};

use super::Page;
use super::chart::{self, Bar, ceiling};
use crate::base::text::count;
use crate::base::time::Time;
use crate::daemon::queries::{Dora, DoraQuery, Figures, Visible};
use crate::model::analysis::figure;
use crate::ui::web::actions::Form;
use crate::ui::web::components::{Viewer, length};
use crate::ui::web::visitor::Visitor;

pub async fn dora(visitor: Visitor, RawQuery(query): RawQuery) -> Page {
    let form = Form::of_query(query);
    let query =
        DoraQuery { days: form.number("days")?, service: form.text("service"), environment: form.text("environment") };
    let gather = move |visible: &Visible| {
        let targets = Vec::from_iter(visible.world.known_targets().into_iter().filter(|target| visible.sees(target)));
        let services = BTreeSet::from_iter(targets.iter().map(|target| target.service.clone()));
        Ok((visible.dora(&query)?, services, BTreeSet::from_iter(visible.environments().into_iter().map(|(id, _)| id))))
    };
    let render = |viewer: &Viewer, (dora, services, environments): (Dora, BTreeSet<String>, BTreeSet<String>)| {
        let choice = |name: &str, any: &str, all: &BTreeSet<String>| {
            html! { select name=(name) aria-label=(name) { option value="" { (any) } @for id in all { option value=(id) selected[form.get(name) == Some(id)] { (id) } } } }
        };
        let content = html! {
            div.heading {
                div {
                    h1 { "Metrics" }
                    p.faint { "The last " (count(dora.days as usize, "day")) @if !dora.environments.is_empty() { " in " (Vec::from_iter(dora.environments.iter().cloned()).join(", ")) } }
                }
                form.actions action="/dora" data-filter {
                    (choice("service", "All services", &services))
                    (choice("environment", if viewer.who.reaches(None) { "Production" } else { "By default" }, &environments))
                    select name="days" aria-label="Period" { @for days in BTreeSet::from([7, 30, 90, 365, dora.days]) { option value=(days) selected[days == dora.days] { (count(days as usize, "day")) } } }
                    noscript { button { "Show" } }
                }
            }
            (cards(&dora))
        };
        ("Metrics".to_owned(), content)
    };
    visitor.page("Metrics", gather, render).await
}

fn day(time: Time) -> String {
    jiff::Timestamp::from_millisecond(time.0).map(|time| time.strftime("%-d %b").to_string()).unwrap_or_default()
}

fn cards(Dora { total, periods, .. }: &Dora) -> Markup {
    let (time, percent) = (
        |seconds: f64| length(Duration::from_secs(seconds as u64)),
        |share: f64| format!("{}%", figure(share * 100.0)),
    );
    let ends =
        [periods.first(), periods.last()].map(|period| period.map(|period| day(period.from)).unwrap_or_default());
    let card = |name: &str,
                headline: Option<String>,
                basis: String,
                pick: fn(&Figures) -> (Option<f64>, f64),
                show: &dyn Fn(f64) -> String,
                top: &dyn Fn(f64) -> f64| {
        let bar = |period: &Figures| {
            let (value, bad) = pick(period);
            Bar {
                value: value.unwrap_or(0.0),
                bad,
                title: format!("{}: {}", day(period.from), value.map_or("none".to_owned(), show)),
            }
        };
        let bars = Vec::from_iter(periods.iter().map(bar));
        let high = top(bars.iter().map(|bar| bar.value).fold(0.0, f64::max));
        html! {
            section.card.metric {
                h2 { (name) }
                p.headline { (headline.as_deref().unwrap_or("–")) }
                p.faint { (basis) }
                @if headline.is_some() { (chart::bars(name, &bars, high, show, [&ends[0], &ends[1]])) } @else { p.empty { "Nothing to measure in this period" } }
            }
        }
    };
    // A round number of the largest unit that it has two of.
    let round_time = |seconds: f64| {
        let unit = [86_400.0, 3600.0, 60.0].into_iter().find(|unit| seconds >= 2.0 * unit).unwrap_or(1.0);
        ceiling((seconds / unit).max(2.0)) * unit
    };
    let per_day = total.deployments_per_day;
    let frequency = if per_day >= 1.0 { format!("{per_day:.1} a day") } else { format!("{:.1} a week", per_day * 7.0) };
    let open = if total.unrestored > 0 { format!("; {} not restored yet", total.unrestored) } else { String::new() };
    html! {
        div.metrics {
            (card("Deployment frequency", Some(frequency), format!("{}; the failed ones are red", count(total.deployments, "deployment")),
                |period| (Some(period.deployments as f64), period.failures as f64), &figure, &|most| ceiling(most.max(2.0))))
            (card("Lead time for changes", total.lead_time_seconds.map(|seconds| time(seconds as f64)), "The median, from commit to live".to_owned(),
                |period| (period.lead_time_seconds.map(|seconds| seconds as f64), 0.0), &time, &round_time))
            (card("Change failure rate", total.change_failure_rate.map(percent), format!("{} failed or rolled back", total.failures),
                |period| (period.change_failure_rate, period.change_failure_rate.unwrap_or(0.0)), &percent, &|most| ceiling(most.max(0.1))))
            (card("Time to restore", total.time_to_restore_seconds.map(|seconds| time(seconds as f64)), format!("The median, from the start of a bad deployment{open}"),
                |period| (period.time_to_restore_seconds.map(|seconds| seconds as f64), 0.0), &time, &round_time))
        }
    }
}

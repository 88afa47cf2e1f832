//! A verification's samples, as charts.

use maud::{Markup, html};

use super::chart::{self, Line};
use crate::model::analysis::{Against, Evidence, Finding, Logs, Verification};
use crate::ui::web::components::{badge, length, prose};

const MOST_PATTERNS: usize = 8;

/// Samples come with no change of state, so while `is_running` the script is told to ask again.
pub fn render(attempt: &str, all: &Verification, is_running: bool) -> Markup {
    html! {
        div.verification id={ "samples-" (attempt) } data-sampling[is_running] {
            @if is_running {
                p.faint { progress max=(all.rounds) value=(all.done) aria-label="Samples" {} " " (all.done) " of " (all.rounds) " samples, " (all.interval) " apart" }
            }
            div.charts { @for source in &all.sources { (evidence(all, source)) } }
        }
    }
}

fn evidence(all: &Verification, source: &Evidence) -> Markup {
    let other = if source.against == Against::Stable { "stable" } else { "previous release" };
    let figure = |name: &str,
                  finding: &Finding,
                  (samples, baseline): (&[Option<f64>], &[Option<f64>]),
                  limits: &[f64],
                  more: Markup| {
        let has_baseline = baseline.iter().any(Option::is_some);
        let lines = [Line { class: "baseline", values: baseline }, Line { class: "current", values: samples }];
        // A limit that is far off would press the samples flat.
        let reach = 3.0 * samples.iter().chain(baseline).flatten().fold(0.0, |most: f64, value| most.max(value.abs()));
        let drawn = Vec::from_iter(limits.iter().copied().filter(|limit| limit.abs() <= reach || reach == 0.0));
        let label = format!("{} {name}: {}", source.name, finding.detail);
        html! {
            figure.wide[source.logs.is_some()] {
                figcaption { b { (source.name) } " " span.faint { (name) } @if let Some(verdict) = finding.verdict { (badge(&verdict)) } }
                (chart::lines(&label, &lines, &drawn, all.rounds, &length(all.interval.0 * all.rounds as u32)))
                p.legend {
                    span.current { "this release" }
                    @if has_baseline { span.baseline { (other) } }
                    @for limit in limits { span.limit[drawn.contains(limit)] { "limit " (crate::model::analysis::figure(*limit)) @if !drawn.contains(limit) { ", off the chart" } } }
                }
                p.finding { (prose(&finding.detail)) }
                (more)
            }
        }
    };
    let problem =
        html! { @if let Some(problem) = &source.problem { p.finding.faint { "Last problem: " (prose(problem)) } } };
    html! {
        @if let Some(logs) = &source.logs {
            @let [samples, baseline] = [false, true].map(|side| logs.rates(logs.patterns.iter(), side));
            (figure("error lines for each pod", &source.finding, (&samples, &baseline), &[], patterns(logs, other)))
        } @else if source.series.is_empty() {
            figure { figcaption { b { (source.name) } @if let Some(verdict) = source.finding.verdict { (badge(&verdict)) } } p.finding { "No samples." } (problem) }
        }
        @for (index, series) in source.series.iter().enumerate() {
            @let limits = Vec::from_iter(series.rule.min.into_iter().chain(series.rule.max));
            @let name = if source.kind == "http" && series.name == "latency" { "latency in ms" } else { &series.name };
            (figure(name, &series.finding, (&series.samples, &series.baseline), &limits, if index == 0 { problem.clone() } else { html! {} }))
        }
    }
}

fn patterns(logs: &Logs, other: &str) -> Markup {
    let total = |counts: &std::collections::BTreeMap<usize, u32>| counts.values().sum::<u32>();
    let mut seen = Vec::from_iter(logs.patterns.iter().filter(|pattern| !pattern.counts.is_empty()));
    seen.sort_by_key(|pattern| (pattern.flag.is_none(), std::cmp::Reverse(total(&pattern.counts))));
    html! {
        @if !seen.is_empty() {
            table.patterns {
                thead { tr { th { "Error" } th.number { "this release" } th.number { (other) } } }
                tbody {
                    @for pattern in seen.iter().take(MOST_PATTERNS) {
                        tr {
                            td { @if let Some(flag) = &pattern.flag { span.flag.bad { (flag) } " " } code title=(pattern.text) { (pattern.example) } }
                            td.number { (total(&pattern.counts)) }
                            td.number { (total(&pattern.baseline)) }
                        }
                    }
                }
            }
        }
    }
}

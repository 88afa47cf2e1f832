//! A verification's samples, as charts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::chart::{Line, LineChart};
use crate::model::analysis::{Against, Evidence, Finding, Logs, Series, Verification, figure};
use crate::ui::web::components::{badge, prose};
use crate::ui::web::text::short_duration;

const MOST_PATTERNS: usize = 8;

/// One thing that a health source measured, for the new release and for its baseline.
struct Measurement<'a> {
    name: &'a str,
    finding: &'a Finding,
    samples: &'a [Option<f64>],
    baseline: &'a [Option<f64>],
    limits: &'a [f64],
}

/// New samples are no change of the daemon's state, so while `is_running` the script is told to ask again.
pub fn render(attempt: &str, verification: &Verification, is_running: bool) -> Markup {
    html! {
        div.verification id={ "samples-" (attempt) } data-sampling[is_running] {
            @if is_running { (progress(verification)) }
            div.charts {
                @for source in &verification.sources { (source_charts(verification, source)) }
            }
        }
    }
}

fn progress(Verification { done, rounds, interval, .. }: &Verification) -> Markup {
    html! {
        p.faint {
            progress max=(rounds) value=(done) aria-label="Samples" {}
            " " (done) " of " (rounds) " samples, " (interval) " apart"
        }
    }
}

fn source_charts(verification: &Verification, source: &Evidence) -> Markup {
    html! {
        @if let Some(logs) = &source.logs {
            (logs_chart(verification, source, logs))
        } @else if source.series.is_empty() {
            (no_samples(source))
        }
        @for (index, series) in source.series.iter().enumerate() {
            @let footer = if index == 0 { last_problem(source) } else { Markup::default() };
            (series_chart(verification, source, series, footer))
        }
    }
}

fn logs_chart(verification: &Verification, source: &Evidence, logs: &Logs) -> Markup {
    let measurement = Measurement {
        name: "error lines for each pod",
        finding: &source.finding,
        samples: &logs.rates(logs.patterns.iter(), false),
        baseline: &logs.rates(logs.patterns.iter(), true),
        limits: &[],
    };
    chart(verification, source, &measurement, patterns(logs, baseline_name(source)))
}

fn series_chart(verification: &Verification, source: &Evidence, series: &Series, footer: Markup) -> Markup {
    let is_http_latency = source.kind == "http" && series.name == "latency";
    let limits: Vec<f64> = [series.rule.min, series.rule.max].into_iter().flatten().collect();
    let measurement = Measurement {
        name: if is_http_latency { "latency in ms" } else { &series.name },
        finding: &series.finding,
        samples: &series.samples,
        baseline: &series.baseline,
        limits: &limits,
    };
    chart(verification, source, &measurement, footer)
}

fn no_samples(source: &Evidence) -> Markup {
    html! {
        figure {
            figcaption {
                b { (source.name) }
                @if let Some(verdict) = source.finding.verdict { (badge(&verdict)) }
            }
            p.finding { "No samples." }
            (last_problem(source))
        }
    }
}

fn last_problem(source: &Evidence) -> Markup {
    let Some(problem) = &source.problem else { return html! {} };
    html! { p.finding.faint { "Last problem: " (prose(problem)) } }
}

fn baseline_name(source: &Evidence) -> &'static str {
    if source.against == Against::Stable { "stable" } else { "previous release" }
}

fn chart(verification: &Verification, source: &Evidence, measurement: &Measurement, footer: Markup) -> Markup {
    let Measurement { name, finding, samples, baseline, .. } = measurement;
    let drawn_limits = measurement.limits_near_samples();
    let chart = LineChart {
        label: &format!("{} {name}: {}", source.name, finding.detail),
        lines: &[Line { class: "baseline", values: baseline }, Line { class: "current", values: samples }],
        limits: &drawn_limits,
        rounds: verification.rounds,
        end_label: &short_duration(verification.interval.0 * verification.rounds as u32),
    };
    html! {
        figure.wide[source.logs.is_some()] {
            figcaption {
                b { (source.name) } " " span.faint { (name) }
                @if let Some(verdict) = finding.verdict { (badge(&verdict)) }
            }
            (chart.render())
            (legend(source, measurement, &drawn_limits))
            p.finding { (prose(&finding.detail)) }
            (footer)
        }
    }
}

impl Measurement<'_> {
    /// Leaves out a limit that is so far off that drawing it would press the samples flat.
    fn limits_near_samples(&self) -> Vec<f64> {
        let values = self.samples.iter().chain(self.baseline).flatten();
        let largest = values.map(|value| value.abs()).fold(0.0, f64::max);
        if largest == 0.0 {
            return self.limits.to_vec();
        }
        self.limits.iter().copied().filter(|limit| limit.abs() <= 3.0 * largest).collect()
    }
}

fn legend(source: &Evidence, measurement: &Measurement, drawn_limits: &[f64]) -> Markup {
    let has_baseline = measurement.baseline.iter().any(Option::is_some);
    html! {
        p.legend {
            span.current { "this release" }
            @if has_baseline { span.baseline { (baseline_name(source)) } }
            @for limit in measurement.limits {
                @let is_drawn = drawn_limits.contains(limit);
                span.limit[is_drawn] {
                    "limit " (figure(*limit))
                    @if !is_drawn { ", off the chart" }
                }
            }
        }
    }
}

/// Lists the kinds of error line that the new release logged: flagged ones first, and then the most frequent.
fn patterns(logs: &Logs, baseline_name: &str) -> Markup {
    let mut patterns: Vec<_> = logs.patterns.iter().filter(|pattern| !pattern.counts.is_empty()).collect();
    if patterns.is_empty() {
        return html! {};
    }
    patterns.sort_by_key(|pattern| (pattern.flag.is_none(), Reverse(total(&pattern.counts))));
    html! {
        table.patterns {
            thead {
                tr {
                    th { "Error" }
                    th.number { "this release" }
                    th.number { (baseline_name) }
                }
            }
            tbody {
                @for pattern in patterns.iter().take(MOST_PATTERNS) {
                    tr {
                        td {
                            @if let Some(flag) = &pattern.flag { span.flag.bad { (flag) } " " }
                            code title=(pattern.text) { (pattern.example) }
                        }
                        td.number { (total(&pattern.counts)) }
                        td.number { (total(&pattern.baseline)) }
                    }
                }
            }
        }
    }
}

fn total(counts: &BTreeMap<usize, u32>) -> u32 {
    counts.values().sum()
}

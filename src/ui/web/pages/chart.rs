//! Charts. The plot stretches to its box, and its labels are HTML, so they keep their size.

use maud::{Markup, html};

use crate::model::analysis::figure;

pub struct Line<'a> {
    pub class: &'static str,
    pub values: &'a [Option<f64>],
}

pub struct Bar {
    pub value: f64,
    /// The part of it that is drawn as bad.
    pub bad: f64,
    pub title: String,
}

/// Rounds up to 1, 2, 4, 6, 8 or 10 times a power of ten, so that half of it is a plain number too.
pub fn ceiling(value: f64) -> f64 {
    let unit = 10_f64.powf(value.log10().floor());
    let round = [1.0, 2.0, 4.0, 6.0, 8.0, 10.0].into_iter().map(|step| step * unit).find(|round| *round >= value);
    round.filter(|round| round.is_normal()).unwrap_or(value.max(0.0))
}

/// `ticks` go from the top down.
fn plot(label: &str, ticks: [String; 3], ends: [&str; 2], marks: Markup) -> Markup {
    html! {
        div.chart {
            div.ticks aria-hidden="true" { @for tick in ticks { span { (tick) } } }
            svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label=(label) { path.rule d="M0 0H1000M0 50H1000M0 100H1000" {} (marks) }
            div.ends aria-hidden="true" { @for end in ends { span { (end) } } }
        }
    }
}

pub fn lines(label: &str, lines: &[Line], limits: &[f64], rounds: usize, length: &str) -> Markup {
    let all = || lines.iter().flat_map(|line| line.values).flatten().chain(limits).copied();
    let (low, high) = (-ceiling(-all().fold(0.0, f64::min)), ceiling(all().fold(0.0, f64::max)));
    let high = if high > low { high } else { 1.0 };
    let y = |value: f64| 100.0 * (high / 2.0 - value / 2.0) / (high / 2.0 - low / 2.0);
    let path = |values: &[Option<f64>]| {
        let (step, mut is_joined) = (1000.0 / (rounds.max(values.len()).max(2) - 1) as f64, false);
        let points = values.iter().enumerate().filter_map(|(round, value)| {
            let was_joined = std::mem::replace(&mut is_joined, value.is_some());
            // A sample between two gaps is a line of no length, which is drawn as a dot.
            let (pen, dot) = if was_joined { ('L', "") } else { ('M', "h0") };
            Some(format!("{pen}{:.1} {:.1}{dot}", round as f64 * step, y((*value)?)))
        });
        String::from_iter(points)
    };
    let marks = html! {
        @for limit in limits { path.limit d={ "M0 " (format!("{:.1}", y(*limit))) "H1000" } {} }
        @for line in lines { path class=(line.class) d=(path(line.values)) {} }
    };
    plot(label, [high, high / 2.0 + low / 2.0, low].map(figure), ["start", length], marks)
}

pub fn bars(label: &str, bars: &[Bar], high: f64, show: impl Fn(f64) -> String, ends: [&str; 2]) -> Markup {
    let step = 1000.0 / bars.len() as f64;
    let rect = |class: &str, place: usize, value: f64| {
        let height = if value > 0.0 { (100.0 * value / high).max(1.5) } else { 0.0 };
        let [x, y, width, height] =
            [step * (place as f64 + 0.15), 100.0 - height, step * 0.7, height].map(|length| format!("{length:.1}"));
        html! { rect class=(class) x=(x) y=(y) width=(width) height=(height) {} }
    };
    let marks = html! {
        @for (place, bar) in bars.iter().enumerate() { g { title { (bar.title) } (rect("slot", place, high)) (rect("bar", place, bar.value)) (rect("bar bad", place, bar.bad)) } }
    };
    plot(label, [show(high), show(high / 2.0), "0".to_owned()], ends, marks)
}

//! Line and bar charts. The SVG plot stretches to its box, and its labels are HTML, so they keep their size.

use maud::{Markup, html};

use crate::model::analysis::figure;

/// The size of the plot, in the units of its `viewBox`.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
/// A bar for any value above zero is at least this high, so that it can be seen.
const LOWEST_BAR: f64 = 1.5;

/// Samples over time, with limits drawn across.
pub struct LineChart<'a> {
    /// What a screen reader says in place of the picture.
    pub label: &'a str,
    pub lines: &'a [Line<'a>],
    pub limits: &'a [f64],
    /// How many samples a line will have when it is complete.
    pub rounds: usize,
    pub end_label: &'a str,
}

pub struct Line<'a> {
    pub class: &'static str,
    /// `None` leaves a gap.
    pub values: &'a [Option<f64>],
}

pub struct BarChart<'a> {
    /// What a screen reader says in place of the picture.
    pub label: &'a str,
    pub bars: &'a [Bar],
    /// The value at the top of the axis.
    pub top: f64,
    pub format: fn(f64) -> String,
    pub start_label: &'a str,
    pub end_label: &'a str,
}

pub struct Bar {
    pub value: f64,
    /// The part of the value that is drawn as bad.
    pub bad: f64,
    pub tooltip: String,
}

/// The labels around a plot.
struct Axes<'a> {
    /// From the top down.
    ticks: [String; 3],
    start: &'a str,
    end: &'a str,
}

/// The range of values that the vertical axis covers.
#[derive(Clone, Copy)]
struct Scale {
    low: f64,
    high: f64,
}

/// Rounds up to 1, 2, 4, 6, 8 or 10 times a power of ten, so that half of the result is a plain number too.
pub fn round_up(value: f64) -> f64 {
    let power_of_ten = 10_f64.powf(value.log10().floor());
    let candidates = [1.0, 2.0, 4.0, 6.0, 8.0, 10.0].map(|factor| factor * power_of_ten);
    match candidates.into_iter().find(|candidate| *candidate >= value) {
        Some(rounded) if rounded.is_normal() => rounded,
        _ => value.max(0.0),
    }
}

impl LineChart<'_> {
    pub fn render(&self) -> Markup {
        let scale = self.scale();
        let marks = html! {
            @for limit in self.limits { path.limit d=(format!("M0 {:.1}H1000", scale.y(*limit))) {} }
            @for line in self.lines { path class=(line.class) d=(self.path(line, scale)) {} }
        };
        let ticks = [scale.high, scale.middle(), scale.low].map(figure);
        plot(self.label, Axes { ticks, start: "start", end: self.end_label }, marks)
    }

    /// Covers zero, all samples and all limits.
    fn scale(&self) -> Scale {
        let samples = self.lines.iter().flat_map(|line| line.values).flatten();
        let values = samples.chain(self.limits).copied();
        let low = -round_up(-values.clone().fold(0.0, f64::min));
        let high = round_up(values.fold(0.0, f64::max));
        Scale { low, high: if high > low { high } else { 1.0 } }
    }

    /// Returns the `d` attribute of a line's SVG path.
    fn path(&self, line: &Line, scale: Scale) -> String {
        let points = self.rounds.max(line.values.len()).max(2);
        let spacing = WIDTH / (points - 1) as f64;
        let mut path = String::new();
        let mut follows_sample = false;
        for (round, value) in line.values.iter().enumerate() {
            if let Some(value) = value {
                let x = round as f64 * spacing;
                let y = scale.y(*value);
                // `h0` is a line of no length. It draws a sample between two gaps as a dot.
                path += &if follows_sample { format!("L{x:.1} {y:.1}") } else { format!("M{x:.1} {y:.1}h0") };
            }
            follows_sample = value.is_some();
        }
        path
    }
}

// These halve each value first, so that the largest numbers do not overflow.
impl Scale {
    fn middle(self) -> f64 {
        self.high / 2.0 + self.low / 2.0
    }

    fn y(self, value: f64) -> f64 {
        HEIGHT * (self.high / 2.0 - value / 2.0) / (self.high / 2.0 - self.low / 2.0)
    }
}

impl BarChart<'_> {
    pub fn render(&self) -> Markup {
        let marks = html! {
            @for (index, bar) in self.bars.iter().enumerate() {
                g {
                    title { (bar.tooltip) }
                    (self.rectangle("slot", index, self.top))
                    (self.rectangle("bar", index, bar.value))
                    (self.rectangle("bar bad", index, bar.bad))
                }
            }
        };
        let ticks = [(self.format)(self.top), (self.format)(self.top / 2.0), "0".to_owned()];
        plot(self.label, Axes { ticks, start: self.start_label, end: self.end_label }, marks)
    }

    fn rectangle(&self, class: &str, index: usize, value: f64) -> Markup {
        let spacing = WIDTH / self.bars.len() as f64;
        let x = spacing * (index as f64 + 0.15);
        let width = spacing * 0.7;
        let height = if value > 0.0 { (HEIGHT * value / self.top).max(LOWEST_BAR) } else { 0.0 };
        let y = HEIGHT - height;
        html! { rect class=(class) x=(tenths(x)) y=(tenths(y)) width=(tenths(width)) height=(tenths(height)) {} }
    }
}

fn tenths(length: f64) -> String {
    format!("{length:.1}")
}

fn plot(label: &str, axes: Axes, marks: Markup) -> Markup {
    html! {
        div.chart {
            div.ticks aria-hidden="true" {
                @for tick in axes.ticks { span { (tick) } }
            }
            svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label=(label) {
                path.rule d="M0 0H1000M0 50H1000M0 100H1000" {}
                (marks)
            }
            div.ends aria-hidden="true" {
                span { (axes.start) }
                span { (axes.end) }
            }
        }
    }
}

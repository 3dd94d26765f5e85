//! The overview's charts, as inline SVG.

use std::fmt::Write;

use maud::{Markup, html};

use super::words::{number, span};
use crate::bus::Sample;

const SLOTS: u64 = 60;
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 100.0;

/// One sixtieth of a chart. What was not sampled is `None`.
#[derive(Debug, Default, PartialEq)]
struct Slot {
    delivered_a_minute: Option<f64>,
    failed_a_minute: Option<f64>,
    median_ms: Option<f64>,
    p95_ms: Option<f64>,
    pending: Option<f64>,
}

/// What happened between two samples is taken to have been spread evenly between them.
fn slot(samples: &[Sample], from: u64, to: u64) -> Slot {
    let (mut slot, mut covered, mut delivered, mut failed) = (Slot::default(), 0.0, 0.0, 0.0);
    let raise = |peak: &mut Option<f64>, value: Option<f64>| {
        *peak = peak.iter().copied().chain(value).reduce(f64::max);
    };
    for (before, after) in samples.iter().zip(samples.iter().skip(1)) {
        let (start, end) = (before.at.unix_ms(), after.at.unix_ms());
        let overlap = end.min(to).saturating_sub(start.max(from)) as f64;
        if overlap > 0.0 {
            let share = overlap / (end - start) as f64;
            covered += overlap;
            delivered += share * after.delivered.saturating_sub(before.delivered) as f64;
            failed += share * after.failed_attempts.saturating_sub(before.failed_attempts) as f64;
            raise(&mut slot.median_ms, after.latency.map(|it| it.median_ms.into()));
            raise(&mut slot.p95_ms, after.latency.map(|it| it.p95_ms.into()));
            raise(&mut slot.pending, after.pending.map(|it| it as f64));
        }
    }
    let a_minute = |count: f64| (covered > 0.0).then(|| count * 60_000.0 / covered);
    Slot { delivered_a_minute: a_minute(delivered), failed_a_minute: a_minute(failed), ..slot }
}

/// The least of 1, 2, 4, 6, 8, 10, 20 and so on that is not below `peak`.
fn ceiling(peak: f64) -> f64 {
    let power = 10_f64.powf(peak.max(1.0).log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0]
        .map(|it| it * power)
        .into_iter()
        .find(|it| *it >= peak)
        .unwrap_or(10.0 * power)
}

/// The line through each unbroken run of values, and the area under those lines.
fn outline(values: &[Option<f64>], top: f64) -> (String, String) {
    let step = WIDTH / (SLOTS - 1) as f64;
    let points: Vec<_> = (values.iter().zip(0..))
        .map(|(value, index)| value.map(|it| (f64::from(index) * step, HEIGHT * (1.0 - it / top))))
        .collect();
    let (mut line, mut area) = (String::new(), String::new());
    for run in points.split(Option::is_none) {
        let (Some(Some((left, _))), Some(Some((right, _)))) = (run.first(), run.last()) else {
            continue;
        };
        let run: String = run.iter().flatten().map(|(x, y)| format!(" {x:.1},{y:.1}")).collect();
        // The last stroke has no length, and makes a lone value a dot.
        let _ = write!(line, "M{run}h0");
        let _ = write!(area, "M{left:.1},{HEIGHT}{run} {right:.1},{HEIGHT}z");
    }
    (line, area)
}

type Measure = fn(&Slot) -> Option<f64>;

struct Chart<'a> {
    title: &'a str,
    class: &'a str,
    unit: &'a str,
    value: Measure,
    /// A second line, which is never below the first, and its name.
    upper: Option<(Measure, &'a str)>,
    write: fn(u64) -> String,
}

impl Chart<'_> {
    fn render(&self, slots: &[Slot], last_minute: &Slot, minutes: u64) -> Markup {
        let write =
            |value: Option<f64>| value.map_or("–".into(), |it| (self.write)(it.round() as u64));
        let upper = |slot: &Slot| self.upper.and_then(|(value, _)| value(slot));
        let reading = |slot: &Slot| match self.upper.zip(upper(slot)) {
            Some(((_, name), value)) => format!("{}, {name} {}", self.unit, write(Some(value))),
            None => self.unit.into(),
        };
        let values: Vec<_> = slots.iter().map(self.value).collect();
        let uppers: Vec<_> = slots.iter().map(upper).collect();
        let peak = values.iter().chain(&uppers).flatten().copied().reduce(f64::max);
        let top = ceiling(peak.unwrap_or(0.0));
        let (line, area) = outline(&values, top);
        let latest = slots.iter().chain([last_minute]).rfind(|slot| (self.value)(slot).is_some());
        let label =
            format!("{} in the last {minutes} minutes, at most {}", self.title, write(peak));
        let width = WIDTH / SLOTS as f64;
        html! {
            figure.card.chart.(self.class) {
                figcaption {
                    h2 { (self.title) }
                    p { strong { (write(latest.and_then(self.value))) } " " (latest.map_or("no data yet".into(), reading)) }
                }
                small.top { @if peak.is_some() { (write(Some(top))) } }
                svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) preserveAspectRatio="none" role="img" aria-label=(label) {
                    path.grid d=(format!("M0 0H{WIDTH}M0 {}H{WIDTH}M0 {HEIGHT}H{WIDTH}", HEIGHT / 2.0)) {}
                    path.area d=(area) {}
                    path.line.upper d=(outline(&uppers, top).0) {}
                    path.line d=(line) {}
                    @for (slot, index) in slots.iter().zip(0..).filter(|(slot, _)| (self.value)(slot).is_some()) {
                        rect x=(index as f64 * width) width=(width) height=(HEIGHT) {
                            title { (write((self.value)(slot))) " " (reading(slot)) " · " (span((SLOTS - index) * minutes * 1000)) " ago" }
                        }
                    }
                }
                div.axis { small { (minutes) " min ago" } small { "now" } }
            }
        }
    }
}

/// Deliveries, failures, latency and backlog over the last `minutes`.
pub(in crate::console) fn charts(samples: &[Sample], minutes: u64) -> Markup {
    let width = minutes * 60_000 / SLOTS;
    // Slots keep to the clock, so that the past does not shift between two looks.
    let end = samples.last().map_or(0, |it| it.at.unix_ms()).next_multiple_of(width);
    let edge = |back: u64| end.saturating_sub(back * width);
    let slots: Vec<_> =
        (0..SLOTS).rev().map(|back| slot(samples, edge(back + 1), edge(back))).collect();
    // The rate of one slot is too jumpy for a headline.
    let Slot { delivered_a_minute, failed_a_minute, .. } =
        slot(samples, end.saturating_sub(60_000), end);
    let last_minute = Slot { delivered_a_minute, failed_a_minute, ..Slot::default() };
    let counted =
        |title, class, unit, value| Chart { title, class, unit, value, upper: None, write: number };
    let latency = counted("Latency", "accent", "median", |it| it.median_ms);
    let charts = [
        counted("Deliveries", "good", "a minute", |it| it.delivered_a_minute),
        counted("Failed attempts", "bad", "a minute", |it| it.failed_a_minute),
        Chart { upper: Some((|it| it.p95_ms, "p95")), write: span, ..latency },
        counted("Backlog", "warn", "waiting", |it| it.pending),
    ];
    html! { div.charts { @for chart in charts { (chart.render(&slots, &last_minute, minutes)) } } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Timestamp;

    #[test]
    fn a_rate_counts_only_the_time_that_was_sampled() {
        let samples = [(10_000, 100), (20_000, 100), (30_000, 160)].map(|(ms, delivered)| Sample {
            at: Timestamp::from_unix_ms(ms),
            delivered,
            ..Sample::default()
        });
        let rate = |from, to| slot(&samples, from, to).delivered_a_minute;
        assert_eq!(rate(0, 10_000), None);
        assert_eq!(rate(5_000, 15_000), Some(0.0));
        assert_eq!(rate(15_000, 25_000), Some(180.0));
        assert_eq!(rate(25_000, 60_000), Some(360.0));
    }

    #[test]
    fn the_scale_holds_the_peak() {
        assert_eq!([0.0, 1.0, 3.0, 81.0, 1200.0].map(ceiling), [1.0, 1.0, 4.0, 100.0, 2000.0]);
    }
}

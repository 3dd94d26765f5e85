//! Draws the deliveries a second of each paired case as an SVG bar chart.

use maud::{Markup, PreEscaped, html};
use serde::Deserialize;
use serde_json::Value;

use crate::Result;

const WIDTH: usize = 760;
const MARGIN: usize = 24;
const TOP: usize = 84;
const ROW: usize = 42;
const BAR: usize = 14;
const BARS_LEFT: usize = 150;
const LONGEST_BAR: f64 = 460.0;

/// The chart brings its own background, so it is readable even where the page's theme is not the system's.
const STYLE: &str = "
svg{font:13px system-ui,-apple-system,'Segoe UI',Helvetica,Arial,sans-serif}
text{fill:#1f2328}.note{fill:#59636e;font-size:12px}.strong{font-weight:600}
.card{fill:#fff;stroke:#d1d9e0}.ours{fill:#0969da}.theirs{fill:#a5aeb8}
@media (prefers-color-scheme:dark){
text{fill:#f0f6fc}.note{fill:#9198a1}
.card{fill:#0d1117;stroke:#3d444d}.ours{fill:#4493f8}.theirs{fill:#59636e}}
";

#[derive(Deserialize)]
struct Row {
    case: String,
    ratio: f64,
    baseline: String,
    hookloft: Side,
    reference: Side,
}

#[derive(Deserialize)]
struct Side {
    per_s: f64,
}

/// Takes the lines that have the same baseline as the first paired one.
pub fn draw(lines: &str) -> Result<String> {
    let lines = serde_json::Deserializer::from_str(lines).into_iter();
    let mut lines: Vec<Value> = lines.collect::<serde_json::Result<_>>()?;
    // A paced case has the same rate on both sides.
    lines.retain(|line| line.get("sync_ms").is_none());
    let mut rows: Vec<_> = lines.iter().filter_map(|line| Row::deserialize(line).ok()).collect();
    let baseline = rows.first().ok_or("no line compares two delivery rates")?.baseline.clone();
    rows.retain(|row| row.baseline == baseline);
    let rates = rows.iter().flat_map(|row| [row.hookloft.per_s, row.reference.per_s]);
    let fastest = rates.fold(1.0, f64::max);
    let (height, right) = (TOP + rows.len() * ROW + 10, WIDTH - MARGIN);
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" role="img" width=(WIDTH) height=(height)
            viewBox={ "0 0 " (WIDTH) " " (height) } {
            title { "Deliveries a second: hookloft beside " (baseline) }
            style { (PreEscaped(STYLE)) }
            rect.card x="0.5" y="0.5" width=(WIDTH - 1) height=(height - 1) rx="8" {}
            text.strong x=(MARGIN) y="34" font-size="16" { "Deliveries a second" }
            (legend("ours", BARS_LEFT, "hookloft"))
            (legend("theirs", BARS_LEFT + 100, &baseline))
            text.note x=(right) y="66" text-anchor="end" { "ratio" }
            @for (index, row) in rows.iter().enumerate() {
                @let top = TOP + index * ROW;
                text x=(MARGIN) y=(top + BAR + 5) { (row.case) }
                (bar("ours", top, row.hookloft.per_s, fastest))
                (bar("theirs", top + BAR + 2, row.reference.per_s, fastest))
                text.strong x=(right) y=(top + BAR + 5) text-anchor="end" {
                    (format!("{:.2}×", row.ratio))
                }
            }
        }
    };
    Ok(chart.into_string() + "\n")
}

fn legend(class: &str, left: usize, name: &str) -> Markup {
    html! {
        rect class=(class) x=(left) y="56" width="12" height="12" rx="2" {}
        text.note x=(left + 18) y="66" { (name) }
    }
}

fn bar(class: &str, top: usize, rate: f64, fastest: f64) -> Markup {
    let length = ((rate / fastest * LONGEST_BAR) as usize).max(2);
    html! {
        rect class=(class) x=(BARS_LEFT) y=(top) width=(length) height=(BAR) rx="2" {}
        text.note x=(BARS_LEFT + length + 6) y=(top + BAR - 3) {
            (indicatif::HumanCount(rate.round() as u64).to_string())
        }
    }
}

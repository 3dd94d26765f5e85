//! Turns the figures of runs into one line of output.

use serde::Serialize;
use serde_json::{Value, json};

use crate::rig::ledger::Tally;

/// How fast, and at what cost, one side of a comparison delivered.
#[derive(Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub tally: Tally,
    /// CPU time for each delivery.
    pub cpu_us: f64,
    pub peak_mib: f64,
}

/// One paired run. `baseline` says what the `reference` figures are of.
pub fn beside(ours: &Figures, baseline: &str, reference: &Figures) -> Value {
    let ratio = ours.tally.per_s / reference.tally.per_s;
    json!({ "ratio": ratio, "hookloft": ours, "baseline": baseline, "reference": reference })
}

pub fn joined(mut object: Value, more: Value) -> Value {
    json_patch::merge(&mut object, &more);
    object
}

/// The runs' common shape, with each number replaced by its median.
pub fn medians(runs: &[Value]) -> Value {
    match runs.first() {
        Some(Value::Object(fields)) => {
            let of = |name| runs.iter().map(|run| Value::clone(&run[name])).collect::<Vec<_>>();
            fields.keys().map(|name| (name.clone(), medians(&of(name)))).collect()
        }
        Some(Value::Number(_)) => {
            let middle = median(runs.iter().filter_map(Value::as_f64));
            if middle.abs() >= 1000.0 || middle.fract() == 0.0 {
                json!(middle.round() as i64)
            } else {
                json!((middle * 1000.0).round() / 1000.0)
            }
        }
        other => other.cloned().unwrap_or_default(),
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(&mut Vec::from_iter(values), 0.5)
}

/// By nearest rank; not a number if there are no values.
pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    match ((values.len() as f64 * share).ceil() as usize).checked_sub(1) {
        Some(rank) => *values.select_nth_unstable_by(rank, f64::total_cmp).1,
        None => f64::NAN,
    }
}

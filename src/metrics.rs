//! What `/metrics` reports. No label holds anything that a user chose.

use std::time::Duration;

use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::model::{Failure, Mode, Stats};

/// In seconds: from a sync on a fast disk to a slow receiver.
const BUCKETS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0,
];

/// Each mode at the place of its discriminant, with the outcomes that its attempts can have.
const MODES: [(&str, &[Outcome]); 4] = {
    use Outcome::*;
    [
        ("webhook", &[Delivered, Status4xx, Status5xx, Timeout, Network, Blocked, Other]),
        ("pull", &[Delivered, Nacked, Timeout]),
        ("stream", &[Delivered, Nacked, Timeout]),
        ("handler", &[Delivered, HandlerError]),
    ]
};

#[derive(Clone, Copy)]
enum Outcome {
    Delivered,
    Status4xx,
    Status5xx,
    Timeout,
    Network,
    Blocked,
    Nacked,
    HandlerError,
    Other,
}

impl Outcome {
    const COUNT: usize = Self::Other as usize + 1;

    fn of(failure: Option<Failure>) -> Self {
        match failure {
            None => Self::Delivered,
            Some(Failure::Status(400..500)) => Self::Status4xx,
            Some(Failure::Status(500..600)) => Self::Status5xx,
            Some(Failure::Timeout | Failure::LeaseExpired) => Self::Timeout,
            Some(Failure::Network) => Self::Network,
            Some(Failure::DestinationBlocked) => Self::Blocked,
            Some(Failure::Nacked) => Self::Nacked,
            Some(Failure::Handler) => Self::HandlerError,
            Some(Failure::Status(_) | Failure::SecretMissing | Failure::Expired) => Self::Other,
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Status4xx => "status_4xx",
            Self::Status5xx => "status_5xx",
            Self::Timeout => "timeout",
            Self::Network => "network",
            Self::Blocked => "blocked",
            Self::Nacked => "nacked",
            Self::HandlerError => "handler_error",
            Self::Other => "other",
        }
    }
}

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// One engine's measurements. It keeps a handle on each series, so observing looks nothing up.
pub(crate) struct Metrics {
    registry: Registry,
    publish: Histogram,
    commit: Histogram,
    damage: Counter,
    attempts: [AttemptSeries; MODES.len()],
}

struct AttemptSeries {
    duration: Histogram,
    outcomes: [Counter; Outcome::COUNT],
}

/// What is read from the engine at the time of a scrape.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Snapshot {
    /// `None` while the store cannot be read.
    pub stats: Option<Stats>,
    pub workspaces: u64,
    pub subscriptions: u64,
    pub storage_ready: bool,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BUCKETS);
        let (publish, commit) = (histogram(), histogram());
        let durations = Family::<Labels<1>, _>::new_with_constructor(histogram);
        let counts = Family::<Labels<2>, Counter>::default();
        let attempts = MODES.map(|(mode, possible)| {
            let mut outcomes: [Counter; Outcome::COUNT] = Default::default();
            for &outcome in possible {
                let labels = [("mode", mode), ("outcome", outcome.label())];
                outcomes[outcome as usize] = counts.get_or_create_owned(&labels);
            }
            AttemptSeries { duration: durations.get_or_create_owned(&[("mode", mode)]), outcomes }
        });
        let mut registry = Registry::with_prefix("hookloft");
        registry.register("publish_duration_seconds", "Time to answer a publish", publish.clone());
        registry.register(
            "commit_duration_seconds",
            "Time to make a write durable",
            commit.clone(),
        );
        registry.register("attempt_duration_seconds", "Time that an attempt took", durations);
        registry.register("attempts", "Attempts that this process has finished", counts);
        let damage = Counter::default();
        registry.register(
            "damage",
            "Times that stored data was damaged or missing",
            damage.clone(),
        );
        Self { registry, publish, commit, damage, attempts }
    }
}

impl Metrics {
    pub fn observe_publish(&self, took: Duration) {
        self.publish.observe(took.as_secs_f64());
    }

    pub fn observe_commit(&self, took: Duration) {
        self.commit.observe(took.as_secs_f64());
    }

    pub fn observe_damage(&self) {
        self.damage.inc();
    }

    pub fn observe_attempt(&self, mode: Mode, failure: Option<Failure>, took: Duration) {
        let series = &self.attempts[mode as usize];
        series.duration.observe(took.as_secs_f64());
        series.outcomes[Outcome::of(failure) as usize].inc();
    }

    /// Everything, as OpenMetrics text.
    pub fn render(&self, snapshot: &Snapshot) -> String {
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)
            .and_then(|()| encode(&mut text, &snapshot.registry()))
            .expect("writing to a String cannot fail");
        text
    }
}

impl Snapshot {
    fn registry(&self) -> Registry {
        let Self { stats, workspaces, subscriptions, storage_ready } = *self;
        let mut registry = Registry::with_prefix("hookloft");
        for (name, help, value) in [
            ("workspaces", "Workspaces", workspaces),
            ("subscriptions", "Subscriptions", subscriptions),
            ("storage_ready", "1 while the store takes writes", storage_ready.into()),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let Some(stats) = stats else { return registry };
        for (name, help, total) in [
            ("published", "Events published", stats.published),
            ("delivered", "Deliveries confirmed", stats.delivered),
            ("failed_attempts", "Attempts that failed", stats.failed_attempts),
        ] {
            registry.register(name, help, ConstCounter::new(total));
        }
        for (name, help, value) in [
            ("pending", "Deliveries waiting, scheduled or in flight", stats.pending),
            ("dead", "Dead letters", stats.dead),
            ("dlq_inflow", "Deliveries that died in the last hour", stats.dlq_inflow),
            ("open_circuits", "Subscriptions whose circuit is not closed", stats.open_circuits),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let oldest = ConstGauge::new(stats.oldest_pending_ms as f64 / 1000.0);
        registry.register("oldest_pending_seconds", "Age of the oldest due delivery", oldest);
        registry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn observations_and_the_snapshot_are_rendered() {
        let metrics = Metrics::default();
        let took = Duration::from_millis(2);
        metrics.observe_publish(took);
        metrics.observe_commit(2 * took);
        for status in 500..600 {
            metrics.observe_attempt(Mode::Webhook, Some(Failure::Status(status)), took);
        }
        metrics.observe_attempt(Mode::Pull, Some(Failure::LeaseExpired), took);
        metrics.observe_attempt(Mode::Stream, None, took);
        metrics.observe_attempt(Mode::Handler, Some(Failure::Handler), took);
        let stats = Some(Stats { published: 7, oldest_pending_ms: 1500, ..Stats::default() });
        let text = metrics.render(&Snapshot { stats, storage_ready: true, ..Snapshot::default() });
        for line in [
            r#"hookloft_publish_duration_seconds_bucket{le="0.0025"} 1"#,
            r#"hookloft_commit_duration_seconds_bucket{le="0.0025"} 0"#,
            "hookloft_commit_duration_seconds_count 1",
            r#"hookloft_attempt_duration_seconds_count{mode="webhook"} 100"#,
            r#"hookloft_attempts_total{mode="webhook",outcome="status_5xx"} 100"#,
            r#"hookloft_attempts_total{mode="pull",outcome="timeout"} 1"#,
            r#"hookloft_attempts_total{mode="stream",outcome="delivered"} 1"#,
            r#"hookloft_attempts_total{mode="handler",outcome="handler_error"} 1"#,
            "hookloft_published_total 7",
            "hookloft_oldest_pending_seconds 1.5",
            "hookloft_storage_ready 1",
        ] {
            assert!(text.lines().any(|rendered| rendered == line), "{line} is not in\n{text}");
        }
        assert_eq!(text.find("# EOF\n"), Some(text.len() - 6));
        let untouched = Metrics::default().render(&Snapshot { stats, ..Snapshot::default() });
        assert_eq!(untouched.lines().count(), text.lines().count());
        assert!(untouched.contains("hookloft_commit_duration_seconds_count 0"));
    }

    #[test]
    fn the_alerts_and_the_manual_name_real_metrics() {
        let stats = Some(Stats::default());
        let text = Metrics::default().render(&Snapshot { stats, ..Snapshot::default() });
        let names = |text: &str| -> Vec<String> {
            let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            words.filter(|word| word.starts_with("hookloft_")).map(String::from).collect()
        };
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        let (rendered, alerted) =
            (names(&samples.join("\n")), names(include_str!("../docs/alerts.yml")));
        assert!(!alerted.is_empty());
        for name in alerted {
            assert!(rendered.contains(&name), "{name} is not rendered");
        }
        let documented = names(include_str!("../docs/monitoring.md"));
        for name in rendered {
            assert!(documented.iter().any(|known| name.starts_with(known)), "{name} has no docs");
        }
    }
}

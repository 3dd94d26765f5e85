//! The circuit breaker, which spares an unwell endpoint and the deliveries that wait for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;

/// A run of failures must span this many events, so that one bad event never opens the circuit.
const EVENTS_TO_OPEN: usize = 5;

/// When the circuit opens, and for how long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CircuitPolicy {
    /// Failed attempts in a row that open it.
    pub failures: u32,
    /// The wait before the first probe. It doubles after each failed one.
    pub cooldown_ms: u64,
    /// The longest wait between probes.
    pub max_cooldown_ms: u64,
}

impl Default for CircuitPolicy {
    fn default() -> Self {
        Self { failures: 10, cooldown_ms: 1000, max_cooldown_ms: 60_000 }
    }
}

/// Whether a subscription's attempts are going out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum CircuitState {
    /// They are.
    #[default]
    Closed,
    /// They wait for a cool-down to end.
    Open,
    /// One probe may go, and its answer decides.
    HalfOpen,
}

/// What the circuit lets through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    All,
    Probe,
    NothingUntil(Moment),
    /// A probe is out.
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transition {
    Opened,
    Closed,
}

/// `E` identifies an event.
#[derive(Debug)]
pub(crate) enum Circuit<E> {
    Closed { failures: u32, events: Vec<E> },
    Open { until: Moment, cooldown_ms: u64 },
    Probing { probe: E, cooldown_ms: u64 },
}

impl<E> Default for Circuit<E> {
    fn default() -> Self {
        Self::Closed { failures: 0, events: Vec::new() }
    }
}

impl<E: PartialEq> Circuit<E> {
    /// One that was open before a restart. A probe may go at once.
    pub fn reopened(policy: &CircuitPolicy) -> Self {
        Self::Open { until: Moment(0), cooldown_ms: policy.cooldown_ms }
    }

    pub fn admission(&self, now: Moment) -> Admission {
        match *self {
            Self::Closed { .. } => Admission::All,
            Self::Open { until, .. } if now < until => Admission::NothingUntil(until),
            Self::Open { .. } => Admission::Probe,
            Self::Probing { .. } => Admission::Nothing,
        }
    }

    pub fn state(&self, now: Moment) -> CircuitState {
        match self.admission(now) {
            Admission::All => CircuitState::Closed,
            Admission::NothingUntil(_) => CircuitState::Open,
            Admission::Probe | Admission::Nothing => CircuitState::HalfOpen,
        }
    }

    /// Notes that an attempt starts. While the circuit is open, that is the probe.
    pub fn started(&mut self, event: E) {
        if let Self::Open { cooldown_ms, .. } = *self {
            *self = Self::Probing { probe: event, cooldown_ms };
        }
    }

    /// Notes that an attempt never reached the endpoint, so that another may probe.
    pub fn abandoned(&mut self, event: &E, now: Moment) {
        if let Self::Probing { probe, cooldown_ms } = self
            && probe == event
        {
            *self = Self::Open { until: now, cooldown_ms: *cooldown_ms };
        }
    }

    /// Forgets all failures: the endpoint answered as a well one does, or was replaced.
    pub fn close(&mut self) -> Option<Transition> {
        let was_closed = matches!(std::mem::take(self), Self::Closed { .. });
        (!was_closed).then_some(Transition::Closed)
    }

    /// Notes an attempt that showed an unwell endpoint.
    pub fn failed(&mut self, event: E, policy: &CircuitPolicy, now: Moment) -> Option<Transition> {
        let open = |cooldown_ms: u64| {
            let cooldown_ms = cooldown_ms.min(policy.max_cooldown_ms);
            Self::Open { until: now + Duration::from_millis(cooldown_ms), cooldown_ms }
        };
        match self {
            Self::Closed { failures, events } => {
                *failures = failures.saturating_add(1);
                if events.len() < EVENTS_TO_OPEN && !events.contains(&event) {
                    events.push(event);
                }
                if *failures >= policy.failures && events.len() == EVENTS_TO_OPEN {
                    *self = open(policy.cooldown_ms);
                    return Some(Transition::Opened);
                }
            }
            Self::Probing { probe, cooldown_ms } if *probe == event => {
                *self = open(cooldown_ms.saturating_mul(2));
            }
            // An attempt from before the circuit opened says nothing new.
            Self::Open { .. } | Self::Probing { .. } => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fail(circuit: &mut Circuit<u32>, event: u32, now: u64) -> Option<Transition> {
        circuit.failed(event, &CircuitPolicy::default(), Moment(now))
    }

    fn opened() -> Circuit<u32> {
        let mut circuit = Circuit::default();
        let opened_at = (0..20).position(|event| fail(&mut circuit, event, 0).is_some());
        assert_eq!(opened_at, Some(9));
        circuit
    }

    #[test]
    fn cooldowns_double_up_to_the_maximum() {
        let (mut circuit, mut now, mut waits) = (opened(), 0, Vec::new());
        for probe in 100..108 {
            let Admission::NothingUntil(until) = circuit.admission(Moment(now)) else { panic!() };
            waits.push((until.0 - now) / 1000);
            now = until.0;
            assert_eq!(circuit.admission(until), Admission::Probe);
            circuit.started(probe);
            fail(&mut circuit, 0, now);
            assert_eq!(circuit.admission(until), Admission::Nothing, "only the probe decides");
            fail(&mut circuit, probe, now);
        }
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 60, 60]);
    }

    #[test]
    fn one_failure_after_closing_leaves_it_closed() {
        let mut circuit = opened();
        assert_eq!(circuit.close(), Some(Transition::Closed));
        assert_eq!(fail(&mut circuit, 1, 0), None);
        assert_eq!(circuit.state(Moment(0)), CircuitState::Closed);
    }

    #[test]
    fn an_abandoned_probe_makes_way_for_another() {
        let mut circuit = opened();
        circuit.started(7);
        circuit.abandoned(&7, Moment(1000));
        assert_eq!(circuit.admission(Moment(1000)), Admission::Probe);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn four_bad_events_never_open_it(events in prop::collection::vec(0..4u32, 0..200)) {
            let mut circuit = Circuit::default();
            for event in events {
                prop_assert_eq!(fail(&mut circuit, event, 0), None);
            }
        }
    }
}

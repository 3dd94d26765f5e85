//! Ids: a prefix and a ULID.

use std::fmt;
use std::str::FromStr;

use ulid::{ULID_LEN, Ulid};

use super::{ParseError, Timestamp, serde_as_text};

/// Reads a ULID, and only in the spelling that it is written in, so that an id has one text.
fn parse_ulid(text: &str) -> Option<u128> {
    let ulid = Ulid::from_string(text).ok()?;
    (ulid.array_to_str(&mut [0; ULID_LEN]) == text).then_some(ulid.0)
}

fn write_ulid(f: &mut fmt::Formatter<'_>, value: u128) -> fmt::Result {
    f.write_str(Ulid(value).array_to_str(&mut [0; ULID_LEN]))
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) u128);

        impl $name {
            pub(crate) fn generate() -> Self {
                Self(Ulid::generate().0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str($prefix)?;
                write_ulid(f, self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                let expected = ParseError(concat!("expected ", $prefix, " and 26 characters"));
                text.strip_prefix($prefix).and_then(parse_ulid).map(Self).ok_or(expected)
            }
        }

        serde_as_text!($name);
    };
}

id!(
    /// Names an event: `evt_…`. Later events have greater ids.
    EventId, "evt_"
);
id!(
    /// Names a subscription: `sub_…`.
    SubscriptionId, "sub_"
);
id!(
    /// Names an API key without revealing it: `key_…`.
    KeyId, "key_"
);
id!(
    /// Names a bulk replay: `job_…`.
    JobId, "job_"
);
id!(
    /// Names one lease of a pulled event, to acknowledge it by: `rcpt_…`.
    Receipt, "rcpt_"
);

impl EventId {
    /// The next id after `floor`, which keeps ids rising when the wall clock steps back.
    pub(crate) fn after(floor: Self, now: Timestamp) -> Self {
        if now > floor.time() {
            // The top random bit is left clear, so that counting up stays within the millisecond.
            Self(Ulid::from_parts(now.unix_ms(), Self::generate().0 & (u128::MAX >> 49)).0)
        } else {
            Self(floor.0 + 1)
        }
    }

    /// The least id that can be made at `time`.
    pub(crate) fn first_at(time: Timestamp) -> Self {
        Self(Ulid::from_parts(time.unix_ms(), 0).0)
    }

    /// The time in the id: the event's own, or later if the wall clock had stepped back.
    pub(crate) fn time(self) -> Timestamp {
        Timestamp::from_unix_ms(Ulid(self.0).timestamp_ms())
    }
}

/// Names the delivery of one event to one subscription: `msg_…`. Retries and replays keep it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeliveryId {
    pub(crate) event: EventId,
    pub(crate) subscription: SubscriptionId,
}

impl fmt::Display for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("msg_")?;
        write_ulid(f, self.event.0)?;
        write_ulid(f, self.subscription.0)
    }
}

impl fmt::Debug for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for DeliveryId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (event, subscription) = text.strip_prefix("msg_")?.split_at_checked(ULID_LEN)?;
            Some(Self {
                event: EventId(parse_ulid(event)?),
                subscription: SubscriptionId(parse_ulid(subscription)?),
            })
        };
        parse().ok_or(ParseError("expected a delivery id, which begins with msg_"))
    }
}

serde_as_text!(DeliveryId);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn ids_survive_their_text(event: u128, subscription: u128) {
            let id = DeliveryId { event: EventId(event), subscription: SubscriptionId(subscription) };
            prop_assert_eq!(id.to_string().parse(), Ok(id));
            prop_assert_eq!(id.event.to_string().parse(), Ok(id.event));
        }

        #[test]
        fn a_text_that_parses_is_the_ids_own(text in "(rcpt_|msg_)([0-9A-Za-zé]{26}){1,2}") {
            prop_assert!(text.parse::<Receipt>().map_or(true, |id| id.to_string() == text));
            prop_assert!(text.parse::<DeliveryId>().map_or(true, |id| id.to_string() == text));
        }

        #[test]
        fn event_ids_rise_however_the_clock_steps(times in prop::collection::vec(0..1u64 << 42, 1..50)) {
            let mut floor = EventId(0);
            for time in times.into_iter().flat_map(|time| [time; 2]).map(Timestamp::from_unix_ms) {
                let next = EventId::after(floor, time);
                prop_assert!(next > floor && next.time() == time.max(floor.time()));
                floor = next;
            }
        }
    }
}

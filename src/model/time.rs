//! Wall-clock times as users see them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{ParseError, serde_as_text};

/// A time to the millisecond, written as RFC 3339 in UTC and read with any offset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The latest time that can be written, late in the year 9999.
    pub(crate) const MAX: Self = Self(253_402_207_200_000);

    /// What the wall clock reads.
    pub fn now() -> Self {
        crate::policy::wall_clock().into()
    }

    /// The time this many milliseconds after the Unix epoch.
    pub fn from_unix_ms(ms: u64) -> Self {
        Self(ms).min(Self::MAX)
    }

    /// Milliseconds since the Unix epoch.
    pub fn unix_ms(self) -> u64 {
        self.0
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::default() + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self::from_unix_ms(u64::try_from(u128::from(self.0) + span.as_millis()).unwrap_or(u64::MAX))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(u128::from(self.0).saturating_sub(span.as_millis()) as u64)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_millisecond(self.0 as i64).unwrap_or(jiff::Timestamp::MAX);
        write!(f, "{time:.3}")
    }
}

impl FromStr for Timestamp {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let time: jiff::Timestamp = text.parse().map_err(|_| {
            let with_plus = text.rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"));
            ParseError(if with_plus.is_some_and(|it| it.parse::<jiff::Timestamp>().is_ok()) {
                "has a space in place of its offset's +; in a URL, write + as %2B"
            } else {
                "expected an RFC 3339 time with an offset, such as 2027-01-31T12:00:00Z"
            })
        })?;
        Ok(Self::from_unix_ms(time.as_millisecond().try_into().unwrap_or(0)))
    }
}

serde_as_text!(Timestamp);

/// A span of time. `since` is inside it and `until` is not; a missing end is open.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// The first time inside.
    pub since: Option<Timestamp>,
    /// The first time after.
    pub until: Option<Timestamp>,
}

impl Period {
    pub(crate) fn start(&self) -> Timestamp {
        self.since.unwrap_or_default()
    }

    pub(crate) fn end(&self) -> Timestamp {
        self.until.unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn contains(&self, time: Timestamp) -> bool {
        (self.start()..self.end()).contains(&time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_offset_comes_in_and_utc_goes_out() {
        let time: Timestamp = "2026-10-06T17:30:00.0009+05:30".parse().unwrap();
        assert_eq!(time.to_string(), "2026-10-06T12:00:00.000Z");
        assert_eq!("1900-01-01T00:00:00Z".parse(), Ok(Timestamp::default()));
        assert!("2026-10-06T12:00:00".parse::<Timestamp>().is_err());
        assert!((Timestamp::MAX + Duration::MAX).to_string().starts_with("9999-"));
    }

    #[test]
    fn a_plus_that_a_url_made_a_space_is_named() {
        let blames_plus = |text: &str| text.parse::<Timestamp>().unwrap_err().0.contains("%2B");
        assert!(blames_plus("2027-01-02T13:00:00 01:00"));
        assert!(!blames_plus("2027-01-02 13:00:00") && !blames_plus("last week"));
    }
}

//! Patterns over event types.

use std::fmt;
use std::str::FromStr;

use super::{ENGINE_PREFIX, EventType, ParseError, serde_as_text};

/// Picks event types: `*`, an exact type, or `prefix.*` for everything under a prefix.
///
/// The engine's own events match only patterns that begin with `hookloft.`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern(Box<str>);

/// The form of a [`Pattern`].
pub(crate) enum Shape<'a> {
    Any,
    Exact(&'a str),
    /// The prefix, with its final dot.
    Under(&'a str),
}

impl Pattern {
    /// Whether an event of this type matches.
    pub fn matches(&self, event_type: &str) -> bool {
        match self.shape() {
            Shape::Any => !event_type.starts_with(ENGINE_PREFIX),
            Shape::Exact(exact) => event_type == exact,
            Shape::Under(prefix) => event_type.starts_with(prefix),
        }
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn shape(&self) -> Shape<'_> {
        match self.0.strip_suffix('*') {
            Some("") => Shape::Any,
            Some(prefix) => Shape::Under(prefix),
            None => Shape::Exact(&self.0),
        }
    }
}

impl FromStr for Pattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let stem = text.strip_suffix(".*").unwrap_or(text);
        if text != "*" {
            if stem.contains('*') {
                return Err(ParseError("* may only stand alone, or as the last word: order.*"));
            }
            EventType::check(stem)?;
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Pattern);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches(pattern: &str, event_type: &str) -> bool {
        pattern.parse::<Pattern>().unwrap().matches(event_type)
    }

    #[test]
    fn a_prefix_matches_whole_words_at_any_depth() {
        assert!(matches("team.*", "team.policy.updated"));
        assert!(!matches("team.*", "team") && !matches("team.*", "teamMember.created"));
        assert!(!matches("team", "Team"));
    }

    #[test]
    fn engine_events_must_be_asked_for() {
        assert!(!matches("*", "hookloft.circuit.opened"));
        assert!(matches("hookloft.*", "hookloft.circuit.opened"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_the_three_forms_parse(text in "[a.*é ]{0,6}") {
            let words: Vec<_> = text.split('.').collect();
            let is_word = |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte == b'a');
            let (last, rest) = words.split_last().unwrap();
            let valid = rest.iter().all(is_word) && (is_word(last) || *last == "*");
            prop_assert_eq!(text.parse::<Pattern>().is_ok(), valid);
        }
    }
}

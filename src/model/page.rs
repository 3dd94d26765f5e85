//! Lists, a page at a time.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ParseError, serde_as_text};
use crate::error::{Error, Result};

const NOT_A_CURSOR: ParseError = ParseError("expected a next_cursor that this list gave");

/// An opaque place in one list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor(Vec<u8>);

impl Cursor {
    /// `list` names the kind of list, so that another kind refuses the cursor.
    pub(crate) fn new(list: char, place: &impl Serialize) -> Self {
        Self(postcard::to_stdvec(&(list, place)).unwrap_or_default())
    }

    fn place<T: DeserializeOwned>(&self, list: char) -> Result<T> {
        match postcard::take_from_bytes::<(char, T)>(&self.0) {
            Ok(((made_by, place), [])) if made_by == list => Ok(place),
            _ => Err(Error::invalid("cursor", NOT_A_CURSOR)),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(&self.0))
    }
}

impl FromStr for Cursor {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        URL_SAFE_NO_PAD.decode(text).map(Self).map_err(|_| NOT_A_CURSOR)
    }
}

serde_as_text!(Cursor);

/// Which page of a list to fetch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Paging {
    /// The most items to return, from 1 to 1,000.
    pub limit: usize,
    /// The previous page's `next_cursor`, or `None` for the first page.
    pub cursor: Option<Cursor>,
}

impl Default for Paging {
    fn default() -> Self {
        Self::first(50)
    }
}

impl Paging {
    /// The first page, of up to `limit` items.
    pub fn first(limit: usize) -> Self {
        Self { limit, cursor: None }
    }

    /// The place that [`Cursor::new`] was given, or `None` on the first page.
    pub(crate) fn place<T: DeserializeOwned>(&self, list: char) -> Result<Option<T>> {
        self.cursor.as_ref().map(|cursor| cursor.place(list)).transpose()
    }
}

/// Part of a list. It may be short, or empty, and still have a cursor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page<T> {
    /// The items.
    pub data: Vec<T>,
    /// Where the list goes on, or `None` at its end.
    pub next_cursor: Option<Cursor>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_cursor_fits_only_its_own_list(place: (u64, u128)) {
            let cursor: Cursor = Cursor::new('a', &place).to_string().parse().unwrap();
            prop_assert_eq!(cursor.place('a'), Ok(place));
            prop_assert!(cursor.place::<(u64, u128)>('b').is_err());
        }

        #[test]
        fn stray_bytes_are_refused_by_name(bytes: Vec<u8>) {
            if let Err(error) = Cursor([&[1, b'a'], &bytes[..]].concat()).place::<(String, u64)>('a') {
                prop_assert_eq!(error.field(), Some("cursor"));
            }
        }
    }
}

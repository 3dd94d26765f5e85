//! An event as filters see it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::OnceLock;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::FilterError;
use crate::model::Draft;

type Lazy<T> = OnceLock<Result<T, FilterError>>;

/// One event, shared by all the filters that look at it. Its payload is read only as they ask.
pub(crate) struct Subject<'a> {
    pub(super) event_type: CelString<'a>,
    pub(super) source: CelString<'a>,
    payload: &'a [u8],
    members: Lazy<Members<'a>>,
    whole: Lazy<Json<'a>>,
}

impl<'a> Subject<'a> {
    pub fn new(draft: &'a Draft) -> Self {
        Self {
            event_type: draft.event_type.as_str().into(),
            source: (&*draft.source).into(),
            payload: &draft.data,
            members: OnceLock::new(),
            whole: OnceLock::new(),
        }
    }

    pub(super) fn data(&self) -> Result<&(dyn Val + 'a), FilterError> {
        convert_once(&self.whole, self.payload)
    }

    pub(super) fn member(&self, name: &str) -> Result<&(dyn Val + 'a), FilterError> {
        let member = self.find(name)?.ok_or(FilterError::MissingField)?;
        convert_once(&member.value, member.raw.get().as_bytes())
    }

    pub(super) fn has_member(&self, name: &str) -> Result<bool, FilterError> {
        Ok(self.find(name)?.is_some())
    }

    fn find(&self, name: &str) -> Result<Option<&Member<'a>>, FilterError> {
        let Members(members) =
            self.members.get_or_init(|| read(self.payload)).as_ref().map_err(|e| *e)?;
        // Of a repeated name the last counts, as it does for most receivers.
        let after = members.partition_point(|member| *member.name.0 <= *name);
        Ok(members[..after].last().filter(|member| member.name.0 == name))
    }

    /// Whether the payload was split, how many members were converted, and whether all of it was.
    #[cfg(test)]
    pub(super) fn work_done(&self) -> (bool, usize, bool) {
        let members = self.members.get().into_iter().flatten().flat_map(|members| &members.0);
        let converted = members.filter(|member| member.value.get().is_some()).count();
        (self.members.get().is_some(), converted, self.whole.get().is_some())
    }
}

fn convert_once<'s, 'a>(
    cell: &'s Lazy<Json<'a>>,
    json: &'a [u8],
) -> Result<&'s (dyn Val + 'a), FilterError> {
    cell.get_or_init(|| read(json)).as_ref().map(|json| &*json.0).map_err(|error| *error)
}

/// serde_json skips a raw value without recursion, and converts at most 127 levels.
fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, FilterError> {
    serde_json::from_slice(json).map_err(|error| match error.is_data() {
        // Valid JSON of the wrong shape: members were asked of what is not an object.
        true => FilterError::MissingField,
        false => FilterError::UnreadableData,
    })
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Member<'a> {
    name: Name<'a>,
    raw: &'a RawValue,
    value: Lazy<Json<'a>>,
}

/// The top level of an object, sorted by name.
struct Members<'a>(Vec<Member<'a>>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(8)))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((name, raw)) = object.next_entry()? {
            self.0.push(Member { name, raw, value: OnceLock::new() });
        }
        self.0.sort_by(|a, b| a.name.0.cmp(&b.name.0));
        Ok(self)
    }
}

/// A JSON value as a CEL one, which borrows its text where it can.
struct Json<'a>(Box<dyn Val + 'a>);

impl<'a> Deserialize<'a> for Json<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Converter).map(Self)
    }
}

struct Converter;

impl<'a> Visitor<'a> for Converter {
    type Value = Box<dyn Val + 'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Box::new(CelInt::from(value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        // A plain literal is signed, and CEL's arithmetic does not mix the two kinds.
        Ok(match i64::try_from(value) {
            Ok(signed) => Box::new(CelInt::from(signed)),
            Err(_) => Box::new(CelUInt::from(value)),
        })
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Box::new(CelDouble::from(value)))
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Json(element)) = array.next_element()? {
            list.push(element);
        }
        Ok(Box::new(CelList::from(list)))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut map = HashMap::new();
        while let Some((Name(name), Json(value))) = object.next_entry()? {
            map.insert(CelMapKey::String(name.into()), value);
        }
        Ok(Box::new(CelMap::from(map)))
    }
}

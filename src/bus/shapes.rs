//! Reading JSON more exactly than serde's defaults do.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error as _, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A struct that must be written as an object. serde alone would also fill it from an array.
pub(crate) struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

/// Any JSON value, as it was written. A `&RawValue` is the same, but checks the text a second time,
/// which is a sixth of the cost of publishing it.
pub(crate) struct Verbatim<'a>(&'a str);

impl<'a> Verbatim<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        self.0.as_bytes()
    }
}

impl<'a> From<&'a RawValue> for Verbatim<'a> {
    fn from(raw: &'a RawValue) -> Self {
        Self(raw.get())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Verbatim<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl<'de> Visitor<'de> for Text {
            type Value = Verbatim<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON value")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let entry = map.next_entry::<IgnoredAny, _>()?;
                entry.map(|(_, text)| Verbatim(text)).ok_or_else(|| A::Error::custom("no value"))
            }

            /// For a serde_json that no longer knows the name below.
            fn visit_newtype_struct<D: Deserializer<'de>>(
                self,
                from: D,
            ) -> Result<Self::Value, D::Error> {
                <&RawValue>::deserialize(from).map(Verbatim::from)
            }
        }

        // By this name, serde_json knows to check a value and hand over its text.
        deserializer.deserialize_newtype_struct("$serde_json::private::RawValue", Text)
    }
}

pub(super) fn object<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Object::deserialize(from)?.0)
}

/// Reads a field that is present, so that `null` differs from absence.
pub(crate) fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

pub(super) fn given_object<'de, D, T>(from: D) -> Result<Option<Option<T>>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Ok(Some(Option::<Object<T>>::deserialize(from)?.map(|object| object.0)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_verbatim_value_is_what_a_raw_value_would_be(
            text in r#" ?([\[\]{},:]|"a"|"\\u00e9"|"é|1\.10|-|null|\{"a": \[1e400\]\}){1,4}\n?"#,
        ) {
            let ours = serde_json::from_str::<Verbatim>(&text).map(|it| it.0).ok();
            prop_assert_eq!(ours, serde_json::from_str::<&RawValue>(&text).map(RawValue::get).ok());
        }
    }
}

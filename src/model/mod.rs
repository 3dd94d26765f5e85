//! The things that hookloft speaks of, as validated types with no I/O.

mod attempt;
mod delivery;
mod event;
mod ids;
mod job;
mod key;
mod page;
mod pattern;
mod stats;
mod subscription;
mod time;
mod workspace;

pub use attempt::{Attempt, Failure};
pub use delivery::{DeadLetter, DeliveryState, DeliveryStatus};
pub(crate) use event::{Draft, ENGINE_PREFIX, EventType};
pub use event::{Event, Published};
pub use ids::{DeliveryId, EventId, JobId, KeyId, Receipt, SubscriptionId};
pub(crate) use job::{Job, Task};
pub use key::Permission;
pub(crate) use key::{Key, KeyHash, KeyKind, Permissions};
pub use page::{Cursor, Page, Paging};
pub use pattern::Pattern;
pub(crate) use pattern::Shape;
pub use stats::Stats;
pub use subscription::{Mode, Status, WebhookBody};
pub(crate) use subscription::{SigningKey, Subscription, Target, Webhook};
pub use time::{Period, Timestamp};
pub use workspace::WorkspaceInfo;
pub(crate) use workspace::WorkspaceNo;

/// Implements serde for a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_text;

/// Implements `Display` and `FromStr` for an enum through the names that serde gives its variants.
macro_rules! text_as_serde {
    ($type:ty) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }

        impl std::str::FromStr for $type {
            type Err = serde::de::value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                serde::Deserialize::deserialize(serde::de::value::StrDeserializer::new(text))
            }
        }
    };
}
#[cfg(feature = "server")]
pub(crate) use text_as_serde;

text_as_serde!(crate::signing::Algorithm);
text_as_serde!(crate::signing::Format);
text_as_serde!(Mode);
text_as_serde!(Permission);
text_as_serde!(Status);
text_as_serde!(WebhookBody);

/// Why a text is not the id, time, pattern or cursor that it was read as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(&'static str);

//! The stages that `benches/stages.rs` times and the public API cannot reach alone. Not a stable API.

use std::time::UNIX_EPOCH;

use crate::engine::Router;
use crate::model::{EventType, ParseError, Pattern, SubscriptionId};
use crate::signing::{Algorithm, Format, Signer, generate_secret};

/// A workspace's routing table, and a type to look up in it.
pub struct RoutingTable(Router, EventType);

impl RoutingTable {
    /// Has one subscription for each pattern.
    pub fn new(
        patterns: impl Iterator<Item = Pattern>,
        event_type: &str,
    ) -> Result<Self, ParseError> {
        let mut router = Router::default();
        patterns.for_each(|pattern| router.add(SubscriptionId::generate(), &[pattern]));
        Ok(Self(router, EventType::parse(event_type)?))
    }

    /// The subscriptions that match the type.
    pub fn route(&self) -> Vec<SubscriptionId> {
        self.0.matches(&self.1)
    }
}

/// A subscription's signer.
pub struct Signing(Signer);

impl Signing {
    /// Signs with a new secret.
    pub fn new(format: Format, algorithm: Algorithm) -> Option<Self> {
        Signer::new(format, algorithm, [(&generate_secret(algorithm), None)]).ok().map(Self)
    }

    /// Replaces `out` with the signature of `body`, and returns whether it could.
    pub fn sign(&self, body: &[u8], out: &mut Vec<u8>) -> bool {
        out.clear();
        self.0.write_signatures(b"msg_1", b"1791201600", body, UNIX_EPOCH, out).is_ok()
    }
}

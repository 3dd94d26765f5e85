//! Webhook delivery: a signed POST for each attempt.
//!
//! A [`Sender`] signs a `request` and gives it to awc, which pools connections, writes requests and
//! decodes bodies. awc gets each connection from `dial`, which asks the `guard` about every address.
//! Each is wrapped in a `wire`, which reads response heads more tolerantly than awc does.

mod destination;
mod dial;
mod fault;
mod guard;
mod head;
mod headers;
mod network;
mod proxy;
mod redact;
mod request;
mod resolve;
mod sender;
mod sockets;
#[cfg(test)]
mod tests;
mod tls;
mod wire;

pub(crate) use destination::same_origin;
pub(crate) use network::Network;
pub(crate) use sender::Sender;
#[cfg(feature = "server")]
pub(crate) use tls::connector as tls_connector;

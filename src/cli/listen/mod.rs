//! `hookloft listen`: a subscription that lasts as long as the command, to print or forward events.

mod forward;
mod temporary;

use std::convert::Infallible;
use std::io;

use awc::http::StatusCode;
use clap::{ArgGroup, Args};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use self::forward::Forwarder;
use self::temporary::Temporary;
use super::client::{Client, RequestError};
use super::receiver::Receiver;
use super::request::Remote;
use super::terminal::{note, say, say_json, unfolded};
use super::{Outcome, block_on, signals, values};
use crate::model::WebhookBody;
use crate::signing::{Algorithm, Format, Secret, check_secret, generate_secret};

#[derive(Args)]
#[command(group = ArgGroup::new("signed"), after_help = examples!(
    "listen 'order.*' 'user.created'",
    "listen '*' --forward http://localhost:3000/hooks --format standard",
    "listen '*' --webhook",
))]
pub(super) struct Listen {
    /// The types to take: *, an exact type, or prefix.*
    #[arg(value_name = "PATTERN", default_value = "*")]
    patterns: Vec<String>,
    /// A CEL expression that events must pass
    #[arg(long, value_name = "CEL")]
    filter: Option<String>,
    /// POST each event to this program, signed as a webhook; the server need not reach it
    #[arg(long, value_name = "URL", group = "signed")]
    forward: Option<String>,
    /// Take real webhooks on a loopback port and verify them; for a server on this machine
    /// that has --allow-networks 127.0.0.1
    #[arg(long, group = "signed")]
    webhook: bool,
    /// The signing secret [default: a new one, which is printed]
    #[arg(long, requires = "signed")]
    secret: Option<String>,
    /// The shape of the body and headers [default: envelope]
    #[arg(long, requires = "signed", value_parser = values::format())]
    format: Option<Format>,
    /// Whether a forwarded body wraps the event's data, or is that data alone [default: wrapped]
    #[arg(long, requires = "forward", conflicts_with = "webhook", value_parser = values::body())]
    body: Option<WebhookBody>,
    #[command(flatten)]
    remote: Remote,
}

/// What is done with events.
enum Outlet {
    Print,
    Forward(Forwarder),
    Verify(Receiver),
}

impl Listen {
    pub fn run(self) -> Outcome {
        block_on(self.listen())
    }

    async fn listen(&self) -> Outcome {
        let format = self.format.unwrap_or_default();
        let secret =
            self.secret.as_ref().map_or_else(|| generate_secret(Algorithm::Hmac), Secret::from);
        check_secret(&secret, format, Algorithm::Hmac)
            .map_err(|cause| format!("--secret: {cause}"))?;
        let mut outlet = match &self.forward {
            Some(url) => {
                let (body, target) = (self.body.unwrap_or_default(), &self.remote.target);
                Outlet::Forward(Forwarder::new(url, format, body, &secret, target).await?)
            }
            None if self.webhook => Outlet::Verify(Receiver::open()?),
            None => Outlet::Print,
        };
        let delivery = match &outlet {
            Outlet::Verify(Receiver { address, .. }) => {
                json!({ "mode": "webhook", "url": format!("http://{address}/"), "format": format, "secret": secret })
            }
            _ => json!({ "mode": "pull" }),
        };
        let client = Client::connect(&self.remote.target).await?;
        // Before there is a subscription, so that no signal can leave one behind.
        let stop = signals::catch(signals::STOP_OR_HANGUP)?;
        let created = Temporary::create(client, &self.patterns, self.filter.as_deref(), delivery);
        let subscription = created.await.map_err(advise)?;
        if self.forward.is_some() && self.secret.is_none() {
            note(format_args!("Signing secret: {} (--secret keeps it next time)", secret.expose()));
        }
        note(format_args!("Listening for {}. Ctrl-C stops.", self.patterns.join(", ")));

        let work = async {
            match &mut outlet {
                Outlet::Print => self.print(&subscription).await,
                Outlet::Forward(forwarder) => self.forward(&subscription, forwarder).await,
                Outlet::Verify(receiver) => self.verify(receiver, format, &secret).await,
            }
        };
        let failure = stop.run_until_cancelled(work).await.map(|Err(failure)| failure);
        subscription.remove().await.inspect_err(|_| failure.iter().for_each(note))?;
        failure.map_or(Ok(()), Err)
    }

    async fn print(&self, subscription: &Temporary) -> Outcome<Infallible> {
        loop {
            let items = subscription.pull(100).await?;
            for item in &items {
                self.show(item.event.get().as_bytes(), None, "")?;
            }
            subscription.answer("ack", &items).await?;
        }
    }

    async fn forward(&self, subscription: &Temporary, to: &Forwarder) -> Outcome<Infallible> {
        loop {
            // One at a time, as a program under a debugger would want them.
            for item in subscription.pull(1).await? {
                let sent = to.send(&item.event).await?;
                subscription.answer(if sent.is_ok() { "ack" } else { "nack" }, [&item]).await?;
                let fate = sent.unwrap_or_else(|why| {
                    let fate = format!("try {} failed: {why}", item.attempt);
                    if self.remote.json {
                        note(&fate);
                    }
                    fate
                });
                self.show(item.event.get().as_bytes(), None, &format!("[{fate}]  "))?;
            }
        }
    }

    async fn verify(
        &self,
        receiver: &mut Receiver,
        format: Format,
        secret: &Secret,
    ) -> Outcome<Infallible> {
        loop {
            let arrival = receiver.next().await?;
            match arrival.verify(format, secret) {
                Ok(()) => {
                    self.show(&arrival.body, Some(arrival.id(format)), "[signature verified]  ")?;
                    arrival.answer(StatusCode::NO_CONTENT, "");
                }
                Err(why) => {
                    note(format_args!("Refused a request: {why}"));
                    arrival.answer(StatusCode::UNAUTHORIZED, "");
                }
            }
        }
    }

    /// Prints a body of any format. Only an envelope holds its own id.
    fn show(&self, body: &[u8], id: Option<&str>, fate: &str) -> io::Result<()> {
        #[derive(Deserialize)]
        struct Body<'a> {
            event_id: Option<&'a str>,
            r#type: &'a str,
            data: &'a RawValue,
        }
        if self.remote.json {
            return say_json(body);
        }
        let body: Body = serde_json::from_slice(body)?;
        let id = id.or(body.event_id).unwrap_or_default();
        say(format_args!("{id}  {}  {fate}{}", body.r#type, unfolded(body.data.get())))
    }
}

fn advise(error: RequestError) -> String {
    match error {
        RequestError::Refused(refusal) if refusal.field.as_deref() == Some("delivery.url") => {
            "the server sends no webhooks to this machine: start it with \
             `hookloft serve --allow-networks 127.0.0.1`, or leave out --webhook"
                .into()
        }
        error => error.to_string(),
    }
}

//! The demo's traffic and its narration. Each line tells of something that was seen to happen.

use std::convert::Infallible;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use actix_web::http::StatusCode;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, interval_at, sleep_until};

use super::shop::{self, Part, Receivers};
use crate::bus::Workspace;
use crate::cli::Outcome;
use crate::cli::receiver::{Arrival, Receiver};
use crate::cli::terminal::say;
use crate::model::{Event, SubscriptionId};
use crate::signing::Secret;

const BETWEEN_EVENTS: Duration = Duration::from_millis(100);
const BETWEEN_TOTALS: Duration = Duration::from_secs(8);
const BEFORE_FIRST_OUTAGE: Duration = Duration::from_millis(1500);
/// Counted from when the circuit opens, so that it does on a slow machine too.
const REST_OF_OUTAGE: Duration = Duration::from_millis(2500);
const BETWEEN_OUTAGES: Duration = Duration::from_secs(30);

pub(super) struct Story {
    workspace: Workspace,
    receiver: Receiver,
    /// The engine's own events.
    notices: mpsc::UnboundedReceiver<Event>,
    cast: Vec<(Part, SubscriptionId, Secret)>,
    receivers: Receivers,
    /// When the warehouse next goes down or comes back.
    next_turn: Option<Instant>,
    /// The kinds of answer that have been narrated.
    told: Vec<(Part, StatusCode)>,
    verified: u64,
    began: Instant,
}

impl Story {
    pub async fn stage(workspace: Workspace, receiver: Receiver) -> Outcome<Self> {
        let mut cast = Vec::new();
        for part in Part::ALL {
            let created = workspace.subscribe(part.subscription(receiver.address)).await?;
            cast.push((part, created.subscription_id, created.signing_secret.ok_or("no secret")?));
        }
        let (tell, notices) = mpsc::unbounded_channel();
        let narrator = move |notice| std::future::ready(tell.send(notice).map_err(Into::into));
        workspace.on("narrator", ["hookloft.*"], narrator).await?;
        let began = Instant::now();
        let (receivers, told, verified) = Default::default();
        let next_turn = Some(began + BEFORE_FIRST_OUTAGE);
        Ok(Self { workspace, receiver, notices, cast, receivers, next_turn, told, verified, began })
    }

    pub async fn play(mut self) -> Outcome<Infallible> {
        let (mut events, mut number) = (interval(BETWEEN_EVENTS), 0);
        let mut totals = interval_at(self.began + BETWEEN_TOTALS, BETWEEN_TOTALS);
        for ticks in [&mut events, &mut totals] {
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        }
        loop {
            tokio::select! {
                _ = events.tick() => {
                    self.workspace.publish_event(shop::event(number)).await?;
                    number += 1;
                }
                arrival = self.receiver.next() => self.receive(arrival?)?,
                Some(notice) = self.notices.recv() => self.notice(&notice)?,
                () = sleep_until(self.next_turn.unwrap_or(self.began)), if self.next_turn.is_some() => self.turn()?,
                _ = totals.tick() => self.totals().await?,
            }
        }
    }

    fn tell(&self, who: &str, what: impl Display) -> io::Result<()> {
        say(format_args!("{:5.1}s  {who:9}  {what}", self.began.elapsed().as_secs_f32()))
    }

    fn receive(&mut self, arrival: Arrival) -> io::Result<()> {
        let is_addressed = |part: Part| arrival.path.strip_prefix('/') == Some(part.name());
        let Some((part, _, secret)) = self.cast.iter().find(|it| is_addressed(it.0)) else {
            arrival.answer(StatusCode::NOT_FOUND, "");
            return Ok(());
        };
        let (part, (name, _, _, format)) = (*part, part.profile());
        if let Err(why) = arrival.verify(format, secret) {
            arrival.answer(StatusCode::UNAUTHORIZED, "");
            return self.tell(name, format_args!("refused a request: {why}"));
        }
        self.verified += 1;
        let (status, text) = self.receivers.answer(part, arrival.id(format));
        arrival.answer(status, text);
        if self.told.contains(&(part, status)) {
            return Ok(());
        }
        self.told.push((part, status));
        match part {
            _ if !status.is_success() => {
                self.tell(name, format_args!("answered {status}; hookloft will retry"))
            }
            Part::Crm => self.tell(name, "took the same event on a retry"),
            _ => self.tell(name, "took its first webhook, and the signature verified"),
        }
    }

    fn notice(&mut self, notice: &Event) -> Outcome {
        #[derive(Deserialize)]
        struct About {
            subscription_id: SubscriptionId,
            count: Option<u64>,
        }
        let about: About = notice.data()?;
        // A visitor may have added subscriptions in the console.
        let Some(&(part, ..)) = self.cast.iter().find(|it| it.1 == about.subscription_id) else {
            return Ok(());
        };
        let what = match notice.event_type() {
            "hookloft.circuit.opened" => {
                if part == Part::Warehouse && self.receivers.warehouse_is_down {
                    self.next_turn = Some(Instant::now() + REST_OF_OUTAGE);
                }
                "circuit opened: its events wait and spend no attempts; the others carry on".into()
            }
            "hookloft.circuit.closed" => {
                "circuit closed: a probe got through, and the backlog follows".into()
            }
            "hookloft.delivery.dead" => {
                let count = about.count.unwrap_or_default();
                format!("ran out of retries: {count} now among the dead letters, kept for replay")
            }
            _ => return Ok(()),
        };
        Ok(self.tell(part.name(), what)?)
    }

    fn turn(&mut self) -> io::Result<()> {
        let is_down = !self.receivers.warehouse_is_down;
        self.receivers.warehouse_is_down = is_down;
        self.next_turn = (!is_down).then(|| Instant::now() + BETWEEN_OUTAGES);
        self.tell(Part::Warehouse.name(), if is_down { "goes down" } else { "is back up" })
    }

    async fn totals(&self) -> Outcome {
        let stats = self.workspace.stats().await?;
        let line = format!(
            "{} published, {} delivered, {} pending, {} dead; {} signatures verified",
            stats.published, stats.delivered, stats.pending, stats.dead, self.verified,
        );
        Ok(self.tell("so far", line)?)
    }
}

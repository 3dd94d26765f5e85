//! Fills an empty database from a backup, in one transaction.

use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::mpsc;

use super::catalog::encode;
use super::link::Session;
use super::offline::Offline;
use super::rows::Id;
use super::upkeep::ERAS;
use crate::error::{Error, Result};
use crate::model::{EventId, Mode, WorkspaceNo};
use crate::policy::Clock;
use crate::settings::{MasterKey, Settings};
use crate::store::backup::{Import, Item, SavedAttempt, SavedDelivery, SavedEvent};
use crate::store::cipher::{Cipher, Idempotency};
use crate::store::{Document, IDEMPOTENCY_WINDOW};

/// Events and keys are written once this much has gathered.
const BATCH_BYTES: usize = 2 << 20;
/// What an event takes in memory beyond its sealed length, roughly.
const EVENT_OVERHEAD: usize = 340;

const COUNTS: &str = "
    WITH own AS (SELECT number, workspace FROM queues WHERE subscription = $1),
    tallied AS (UPDATE tallies SET delivered = $2, failed = $3 FROM own WHERE queue = number),
    died AS (INSERT INTO deaths SELECT number, unnest($4::bigint[]), unnest($5::bigint[]) FROM own)
    UPDATE workspaces SET delivered = delivered - $2, failed = failed - $3
    WHERE number = (SELECT workspace FROM own)";

const EVENTS: &str = "
    INSERT INTO events (era, id, workspace, time, key, type, sealed, weight)
    SELECT current_era(), *, octet_length(sealed) + $7
    FROM unnest($1::uuid[], $2::integer[], $3::bigint[], $4::bigint[], $5::text[], $6::bytea[])
        AS saved (id, workspace, time, key, type, sealed)";

const KEYS: &str = "INSERT INTO idempotency SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::bigint[], $4::bigint[])";

const ATTEMPTS: &str = "
    INSERT INTO attempts (queue, era, event, number, began, duration_ms, status, failure, internal, sealed_response)
    SELECT (SELECT number FROM queues WHERE subscription = $1), (SELECT current_era()), * FROM unnest(
        $2::uuid[], $3::integer[], $4::bigint[], $5::integer[], $6::smallint[], $7::smallint[],
        $8::boolean[], $9::bytea[]
    )";

struct Importer<'a> {
    session: &'a Session,
    master: &'a Cipher,
    clock: Clock,
    ciphers: HashMap<WorkspaceNo, Cipher>,
    events: Vec<SavedEvent>,
    keys: Vec<(u128, Idempotency)>,
    bytes: usize,
    /// History gets eras by its own times, so that it is dropped when it would have been.
    era_span: Duration,
    era_began: Option<u64>,
}

pub(in crate::store) async fn import(
    url: &str,
    settings: &Settings,
    master: &MasterKey,
    mut backup: Import,
) -> Result<()> {
    let (sender, mut items) = mpsc::channel(16);
    tokio::task::spawn_blocking(move || {
        loop {
            let item = backup.next_item();
            let is_last = !matches!(item, Ok(Some(_)));
            if sender.blocking_send(item).is_err() || is_last {
                break;
            }
        }
    });
    let fill = async |Offline { session, master, clock }: &Offline| {
        if !session.query("SELECT FROM workspaces LIMIT 1", &[]).await?.is_empty() {
            return Err(Error::storage(
                "the database is not empty; restore into one that no node has run on",
            ));
        }
        let mut importer = Importer {
            ciphers: HashMap::default(),
            events: Vec::new(),
            keys: Vec::new(),
            bytes: 0,
            era_span: (settings.history_retention / ERAS).max(Duration::from_secs(86_400)),
            era_began: None,
            clock: clock.clone(),
            session,
            master,
        };
        while let Some(item) = items.recv().await.ok_or(Error::ShutDown)?? {
            importer.add(item).await?;
        }
        importer.write_gathered().await
    };
    Offline::transact(url, master, fill).await
}

fn column<R, T>(rows: &[R], field: impl Fn(&R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

impl Importer<'_> {
    async fn add(&mut self, item: Item) -> Result<()> {
        let session = self.session;
        match item {
            Item::Start { next_workspace, .. } => {
                let last = i64::from(next_workspace.0.max(1));
                session.query("SELECT setval('workspaces_number_seq', $1)", &[&last]).await?;
            }
            Item::Workspace { number, key, published, delivered, failed_attempts } => {
                self.ciphers.insert(number, Cipher::new(&key.open(self.master)?)?);
                let totals = [published, delivered, failed_attempts].map(u64::cast_signed);
                let insert =
                    "INSERT INTO workspaces (number, sealed_key, published, delivered, failed)
                    VALUES ($1, $2, $3, $4, $5)";
                let number = number.0.cast_signed();
                session
                    .query(insert, &[&number, &key.0, &totals[0], &totals[1], &totals[2]])
                    .await?;
            }
            Item::Document { workspace, id, ordered, sealed } => {
                let document = self
                    .ciphers
                    .get(&workspace)
                    .and_then(|it| it.open_document(workspace, &sealed));
                let (subscription, is_handler) = match document {
                    Some(Document::Subscription(it)) => {
                        (Some(Id(it.id.0)), it.mode() == Mode::Handler)
                    }
                    Some(_) => (None, false),
                    None => {
                        return Err(Error::Startup(
                            "the backup holds a record that its keys cannot open".into(),
                        ));
                    }
                };
                let (number, id) = (workspace.0.cast_signed(), encode(id)?);
                let put = "SELECT put_document($1, NULL, NULL, $2, $3, $4, $5, $6)";
                session
                    .query(put, &[&number, &id, &sealed, &subscription, &ordered, &is_handler])
                    .await?;
            }
            Item::Counts { subscription, delivered, failed_attempts, deaths } => {
                let (delivered, failed) = (delivered.cast_signed(), failed_attempts.cast_signed());
                let minutes = column(&deaths, |it| it.0.cast_signed());
                let deaths = column(&deaths, |it| it.1.cast_signed());
                session
                    .query(COUNTS, &[&Id(subscription), &delivered, &failed, &minutes, &deaths])
                    .await?;
            }
            Item::Event(event) => self.add_event(event).await?,
            Item::Key { event, idempotency } => {
                self.keys.push((event, idempotency));
                self.bytes += size_of::<SavedEvent>();
            }
            Item::Attempts { subscription, attempts, .. } => {
                self.add_attempts(subscription, &attempts).await?
            }
            Item::Deliveries { subscription, deliveries, .. } => {
                self.write_gathered().await?;
                self.add_deliveries(subscription, &deliveries).await?;
            }
        }
        if self.bytes < BATCH_BYTES { Ok(()) } else { self.write_gathered().await }
    }

    fn moment(&self, unix_ms: u64) -> i64 {
        self.clock.moment_of(unix_ms).0.cast_signed()
    }

    async fn add_event(&mut self, event: SavedEvent) -> Result<()> {
        let began = *self.era_began.get_or_insert(event.time);
        if Duration::from_millis(event.time.saturating_sub(began)) >= self.era_span {
            self.write_gathered().await?;
            self.session
                .query("SELECT begin_era(current_era(), $1)", &[&self.moment(event.time)])
                .await?;
            self.era_began = Some(event.time);
        }
        self.keys.extend(event.idempotency.map(|key| (event.id, key)));
        self.bytes += event.sealed.len() + size_of::<SavedEvent>();
        self.events.push(event);
        Ok(())
    }

    async fn write_gathered(&mut self) -> Result<()> {
        let (events, mut keys) = (std::mem::take(&mut self.events), std::mem::take(&mut self.keys));
        if std::mem::take(&mut self.bytes) == 0 {
            return Ok(());
        }
        #[rustfmt::skip]
        self.session.query(EVENTS, &[
            &column(&events, |it| Id(it.id)),
            &column(&events, |it| it.workspace.0.cast_signed()),
            &column(&events, |it| it.time.cast_signed()),
            &column(&events, |it| it.ordering.cast_signed()),
            &events.iter().map(|it| &it.event_type).collect::<Vec<_>>(),
            &events.iter().map(|it| &it.sealed).collect::<Vec<_>>(),
            &(EVENT_OVERHEAD as i32),
        ]).await?;

        let (now, window) = (self.clock.now(), IDEMPOTENCY_WINDOW);
        let expiry =
            |event| self.clock.moment_of(EventId(event).time().unix_ms()).min(now) + window;
        keys.retain(|(event, _)| expiry(*event) > now);
        #[rustfmt::skip]
        self.session.query(KEYS, &[
            &column(&keys, |(_, it)| Id(u128::from_be_bytes(it.key))),
            &column(&keys, |(event, _)| Id(*event)),
            &column(&keys, |(_, it)| i64::from_be_bytes(it.content)),
            &column(&keys, |(event, _)| expiry(*event).0.cast_signed()),
        ]).await?;
        Ok(())
    }

    async fn add_attempts(&self, subscription: u128, saved: &[SavedAttempt]) -> Result<()> {
        #[rustfmt::skip]
        self.session.query(ATTEMPTS, &[
            &Id(subscription),
            &column(saved, |it| Id(it.event)),
            &column(saved, |it| it.number.cast_signed()),
            &column(saved, |it| it.at.cast_signed()),
            &column(saved, |it| it.duration_ms.cast_signed()),
            &column(saved, |it| it.status.map(u16::cast_signed)),
            &column(saved, |it| it.failure.cast_signed()),
            &column(saved, |it| it.internal),
            &column(saved, |it| it.sealed_response.clone()),
        ]).await?;
        Ok(())
    }

    async fn add_deliveries(&self, subscription: u128, saved: &[SavedDelivery]) -> Result<()> {
        let due =
            |it: &SavedDelivery| it.dead.map_or(self.moment(it.due), |_| it.due.cast_signed());
        #[rustfmt::skip]
        self.session.query("SELECT restore_deliveries($1, $2, $3, $4, $5, $6, $7, $8, $9)", &[
            &Id(subscription),
            &column(saved, |it| Id(it.event)),
            &column(saved, |it| it.key.cast_signed()),
            &column(saved, due),
            &column(saved, |it| self.moment(it.since)),
            &column(saved, |it| it.timed),
            &column(saved, |it| it.attempts.cast_signed()),
            &column(saved, |it| it.replays.cast_signed()),
            &column(saved, |it| it.dead.map(u16::cast_signed)),
        ]).await?;
        Ok(())
    }
}

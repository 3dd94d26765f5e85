//! Creates and upgrades the schema, and checks that this node belongs with it.

use super::link::Session;
use super::time;
use crate::error::{Error, Result};
use crate::policy::Clock;
use crate::store::cipher::{Cipher, Purpose};

/// A schema's version is how many of these it has had. Add only at the end.
const MIGRATIONS: &[&str] = &[
    include_str!("sql/001_tables.sql"),
    include_str!("sql/002_documents.sql"),
    include_str!("sql/003_queues.sql"),
    include_str!("sql/004_nodes.sql"),
    include_str!("sql/005_retention.sql"),
    include_str!("sql/006_parked.sql"),
];

const OLDEST_SERVER: i32 = 15;

/// Nodes that start together take turns, and each migrates in one transaction.
pub(super) async fn prepare(session: &Session, master: &Cipher) -> Result<Clock> {
    let facts = "SELECT current_setting('server_version_num')::integer / 10000,
        current_setting('fsync')::boolean";
    let facts = session.one(facts, &[]).await?;
    if facts.get::<_, i32>(0) < OLDEST_SERVER {
        return Err(Error::storage(format!("PostgreSQL {OLDEST_SERVER} or later is needed")));
    }
    if !facts.get::<_, bool>(1) {
        tracing::warn!("the database has fsync off: a power cut can lose accepted events");
    }
    session.run("BEGIN; SELECT pg_advisory_xact_lock(x'686f6f6b'::integer, 0)").await?;
    migrate(session).await?;
    let found = "INSERT INTO installation (key_check) VALUES ($1) ON CONFLICT DO NOTHING";
    session.query(found, &[&master.seal(Purpose::Keyring, b"")?]).await?;
    session.run("COMMIT").await?;

    let check = session.one("SELECT key_check FROM installation", &[]).await?;
    if master.open(Purpose::Keyring, check.get(0)).is_none() {
        let cause = "master_key: it is not the key that this database was encrypted with";
        return Err(Error::Startup(cause.into()));
    }
    let clock = time::start_clock(session).await?;
    let now = clock.now().0.cast_signed();
    session.query("SELECT prepare_days($1), begin_era(NULL, $1)", &[&now]).await?;
    Ok(clock)
}

async fn migrate(session: &Session) -> Result<()> {
    // Not "IF NOT EXISTS", which needs the right to create a schema even where there is one.
    let begin = "DO $$ BEGIN
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'hookloft') THEN
                CREATE SCHEMA hookloft;
            END IF;
        END $$;
        CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)";
    session.run(begin).await?;
    let had: i32 =
        session.one("SELECT coalesce(max(version), 0) FROM migrations", &[]).await?.get(0);
    let Some(missing) = MIGRATIONS.get(had as usize..) else {
        return Err(Error::storage(format!(
            "its schema has version {had}, newer than the {} that this hookloft knows; upgrade hookloft",
            MIGRATIONS.len()
        )));
    };
    for (version, migration) in (had + 1..).zip(missing) {
        session.run(migration).await?;
        session.query("INSERT INTO migrations VALUES ($1)", &[&version]).await?;
    }
    Ok(())
}

//! Work on a database that no node is using.

use zeroize::Zeroizing;

use super::address::Address;
use super::link::{LONG_PATIENCE, Link, Session};
use super::{at_start, schema};
use crate::error::{Error, Result};
use crate::policy::Clock;
use crate::settings::MasterKey;
use crate::store::cipher::{Cipher, Purpose};

pub(super) struct Offline {
    pub session: Session,
    pub master: Cipher,
    pub clock: Clock,
}

/// A node that was killed is forgotten here as it would be by another.
const SHUT_OUT_NODES: &str = "
    BEGIN; SELECT pg_advisory_xact_lock(x'686f6f6b'::integer, 0); LOCK TABLE nodes;
    DELETE FROM nodes WHERE renewed < now() - interval '8 s'";

async fn connect(url: &str) -> Result<Session> {
    Link::alone(&Address::parse(url)?, LONG_PATIENCE)?.session().await
}

/// A mistyped database must not look like a success, with the real one still under its old key.
async fn require_installation(url: &str) -> Result<()> {
    let found =
        connect(url).await?.one("SELECT to_regclass('installation') IS NOT NULL", &[]).await?;
    if found.get(0) { Ok(()) } else { Err(Error::storage("the database holds no store")) }
}

impl Offline {
    /// Does all of `work` or none of it. Nodes that start meanwhile wait.
    pub async fn transact(
        url: &str,
        master: &MasterKey,
        work: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let transact = async {
            let session = connect(url).await?;
            let master = Cipher::new(master.bytes())?;
            let clock = schema::prepare(&session, &master).await?;
            session.run(SHUT_OUT_NODES).await?;
            if !session.query("SELECT FROM nodes LIMIT 1", &[]).await?.is_empty() {
                return Err(Error::storage("a node is running on it; stop every node first"));
            }
            let offline = Self { session, master, clock };
            work(&offline).await?;
            offline.session.run("COMMIT").await
        };
        transact.await.map_err(at_start)
    }
}

/// Wraps every workspace's key under `new`. Nothing else is encrypted under the master key for long.
pub(in crate::store) async fn rewrap(url: &str, old: &MasterKey, new: &MasterKey) -> Result<()> {
    require_installation(url).await.map_err(at_start)?;
    let new = Cipher::new(new.bytes())?;
    let rewrap = async |Offline { session, master, .. }: &Offline| {
        let wrapped = "SELECT number, sealed_key FROM workspaces WHERE sealed_key IS NOT NULL";
        for row in session.query(wrapped, &[]).await? {
            let key = master.open(Purpose::Keyring, row.get(1)).map(Zeroizing::new);
            let key = key.ok_or_else(|| Error::storage("a workspace's key cannot be opened"))?;
            let (number, sealed) = (row.get::<_, i32>(0), new.seal(Purpose::Keyring, &key)?);
            session
                .query(
                    "UPDATE workspaces SET sealed_key = $2 WHERE number = $1",
                    &[&number, &sealed],
                )
                .await?;
        }
        let check = new.seal(Purpose::Keyring, b"")?;
        session.query("UPDATE installation SET key_check = $1", &[&check]).await.map(drop)
    };
    Offline::transact(url, old, rewrap).await
}

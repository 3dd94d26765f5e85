//! Nodes that share a database.

use crate::support::*;

/// 32 bytes of 7.
pub const MASTER_KEY: &str = "BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=";
const ADMIN_KEY: &str = "sk_live_one_admin_key_for_all_of_the_nodes";
const WHAT: &str = "the tests of a cluster";

/// `None` where there is no PostgreSQL to test with.
pub fn database() -> Option<Database> {
    Some(Postgres::shared(WHAT)?.database())
}

/// For a test that stops or configures the server.
pub fn database_on_its_own_server() -> Option<Database> {
    Some(Postgres::start(WHAT)?.database())
}

pub fn node_at(url: &str) -> Setup {
    Setup::embedded()
        .set("database_url", url)
        .set("master_key", MASTER_KEY)
        .set("admin_key", ADMIN_KEY)
}

/// Each has its index in its brand, so that [`sender`] can tell them apart.
pub fn start_nodes<const N: usize>(database: &Database) -> [Server; N] {
    let start = |index| node_at(&database.url()).set("brand", format!("node{index}")).start();
    let nodes = std::array::from_fn(start);
    wait_for_balance(database, N);
    nodes
}

pub fn sender(request: &Received) -> usize {
    request.header("user-agent").strip_prefix("node").unwrap()[..1].parse().unwrap()
}

/// Waits until there are this many nodes, and each shard is where it should be.
#[track_caller]
pub fn wait_for_balance(database: &Database, nodes: usize) {
    let spread = "SELECT count(DISTINCT node), bool_and(coalesce(node = (SELECT * FROM heir(number)), false))
        FROM shards";
    until_equal(format!("{nodes}|t"), || database.sql(spread));
}

/// The same subscription, through another node.
pub fn through(node: &Api, subscription: &Subscription) -> Subscription {
    let Subscription { id, path, created, .. } = subscription;
    Subscription { api: node.clone(), id: id.clone(), path: path.clone(), created: created.clone() }
}

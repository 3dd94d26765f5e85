-- Times are milliseconds: Unix time where users see them, and the cluster's steady time otherwise.
-- Writers lock in this order: advisory locks, installation, workspaces, tallies, deliveries.
-- The advisory locks are 0 for migrating, 1 for adding partitions, 2 for the current era, 3 for
-- deciding which events are needed, and 4 for backups.

-- Promoting a standby, or recovering to a point in time, begins a new one.
CREATE FUNCTION timeline() RETURNS text
LANGUAGE sql VOLATILE RETURN left(pg_walfile_name(pg_current_wal_lsn()), 8);

CREATE TABLE installation (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- An empty text, sealed under the master key.
    key_check bytea NOT NULL,
    -- Counts changes to documents. Its row lock makes revisions commit in order.
    revision bigint NOT NULL DEFAULT 0,
    -- How far steady time is ahead of this server's clock.
    skew_ms bigint NOT NULL DEFAULT 0,
    -- The server's timeline when a node last connected.
    timeline text NOT NULL DEFAULT timeline()
);

CREATE TABLE workspaces (
    number serial PRIMARY KEY,
    -- Sealed under the master key. Null once erased.
    sealed_key bytea,
    -- The revisions of its last change, its last change to a subscription, and its last removal.
    changed bigint NOT NULL DEFAULT 0,
    rerouted bigint NOT NULL DEFAULT 0,
    pruned bigint NOT NULL DEFAULT 0,
    published bigint NOT NULL DEFAULT 0,
    -- Those of its purged subscriptions; the others' are in tallies.
    delivered bigint NOT NULL DEFAULT 0,
    failed bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE INDEX ON workspaces (changed);

CREATE TABLE documents (
    workspace integer,
    id bytea,
    revision bigint NOT NULL,
    sealed bytea NOT NULL,
    queue integer,
    PRIMARY KEY (workspace, id)
);

-- One for each subscription. It changes only under its workspace's row lock.
CREATE TABLE queues (
    number serial PRIMARY KEY,
    subscription uuid NOT NULL UNIQUE,
    workspace integer NOT NULL,
    ordered boolean NOT NULL,
    shard integer NOT NULL,
    -- The last place given out. Unlike a sequence's values, places commit in order, with no gaps.
    placed bigint NOT NULL DEFAULT 0,
    -- The value of placed when a timed delivery was last added.
    last_timed bigint NOT NULL DEFAULT 0,
    touched xid8 NOT NULL DEFAULT '0'
) WITH (fillfactor = 50);
CREATE INDEX ON queues (workspace);

-- Apart from queues, so that outcomes and publishes do not wait for each other.
CREATE TABLE tallies (
    queue integer PRIMARY KEY,
    ended bigint NOT NULL DEFAULT 0,
    delivered bigint NOT NULL DEFAULT 0,
    failed bigint NOT NULL DEFAULT 0,
    dead bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

CREATE TABLE deaths (
    queue integer,
    minute bigint,
    deaths bigint NOT NULL,
    PRIMARY KEY (queue, minute)
);

-- Pending deliveries and dead letters.
CREATE TABLE deliveries (
    event uuid,
    -- When it is due in the timed lane, when it died in the dead one, and otherwise 0.
    rank bigint NOT NULL,
    place bigint NOT NULL,
    due bigint NOT NULL,
    since bigint NOT NULL,
    -- The hash of its ordering key, or 0.
    key bigint NOT NULL,
    queue integer,
    -- The partition that its event was stored in, and the memory that the event takes.
    era integer NOT NULL,
    weight integer NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    replays integer NOT NULL,
    -- 0 ready, 1 timed, 2 parked behind its key, 3 dead.
    lane smallint NOT NULL,
    -- Why it died, or 0.
    failure smallint NOT NULL DEFAULT 0,
    timed boolean NOT NULL,
    PRIMARY KEY (event, queue)
);
CREATE INDEX deliveries_in_turn ON deliveries (queue, lane, rank, place);
CREATE INDEX deliveries_by_key ON deliveries (queue, key, place) WHERE key <> 0 AND failure = 0;
CREATE INDEX deliveries_by_age ON deliveries (queue, since) WHERE lane IN (1, 2);

-- History is written to the newest era, and dropped an era at a time.
CREATE TABLE eras (
    number serial PRIMARY KEY,
    began bigint NOT NULL,
    ended bigint,
    -- Set before the events that are still needed are moved out.
    closing boolean NOT NULL DEFAULT false
);

CREATE TABLE events (
    id uuid,
    time bigint NOT NULL,
    key bigint NOT NULL,
    workspace integer,
    era integer,
    weight integer NOT NULL,
    type text NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (workspace, id, era)
) PARTITION BY LIST (era);
-- Ciphertext does not compress.
ALTER TABLE events ALTER sealed SET STORAGE EXTERNAL;
-- Events that have outlived their era, because a delivery needs them.
CREATE TABLE events_0 PARTITION OF events FOR VALUES IN (0);

CREATE SEQUENCE attempt_order;
CREATE TABLE attempts (
    event uuid NOT NULL,
    ordinal bigint NOT NULL DEFAULT nextval('attempt_order'),
    began bigint NOT NULL,
    queue integer NOT NULL,
    era integer NOT NULL,
    number integer NOT NULL,
    duration_ms integer NOT NULL,
    status smallint,
    failure smallint NOT NULL,
    internal boolean NOT NULL,
    sealed_response bytea
) PARTITION BY LIST (era);
CREATE INDEX ON attempts (event);
CREATE INDEX ON attempts (queue, ordinal);
CREATE INDEX ON attempts (queue, ordinal) WHERE failure <> 0;

-- A partition for each day. The workspace's row lock keeps a key unique across them.
CREATE TABLE idempotency (
    key uuid NOT NULL,
    event uuid NOT NULL,
    content bigint NOT NULL,
    expires bigint NOT NULL
) PARTITION BY RANGE (expires);
CREATE INDEX ON idempotency (key);

-- Purged queues and erased workspaces whose rows are still to be deleted.
CREATE TABLE purged_queues (queue integer PRIMARY KEY);
CREATE TABLE erased_workspaces (workspace integer PRIMARY KEY);

CREATE TABLE nodes (
    id serial PRIMARY KEY,
    renewed timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Since when it has renewed without a gap.
    steady_since timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
    leaving boolean NOT NULL DEFAULT false,
    -- The shards of the handler subscriptions whose functions it has.
    handlers integer[] NOT NULL DEFAULT '{}'
);

-- Each node's last batch of outcomes, so that a batch which is sent again counts once.
CREATE TABLE settlements (
    node integer PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    batch bigint NOT NULL DEFAULT 0
);

-- 0 to 255, and a negative one for each handler subscription.
CREATE TABLE shards (
    number integer PRIMARY KEY,
    node integer REFERENCES nodes ON DELETE SET NULL,
    epoch bigint NOT NULL DEFAULT 0
);
INSERT INTO shards (number) SELECT generate_series(0, 255);

-- Nothing below needs to survive a crash.

CREATE UNLOGGED TABLE turns (
    -- A workspace's number, or -1 for creating one.
    scope integer PRIMARY KEY,
    token bigint NOT NULL,
    expires timestamptz NOT NULL
);

CREATE UNLOGGED TABLE mail (
    recipient integer NOT NULL,
    sender integer NOT NULL,
    sealed bytea NOT NULL,
    sent timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX ON mail (recipient);

CREATE UNLOGGED TABLE health_notes (node integer PRIMARY KEY, notes bytea NOT NULL);

-- Attaching a table, unlike creating it as a partition, holds up neither readers nor writers.
CREATE FUNCTION add_partition(p_parent text, p_number bigint, p_bounds text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_name text := p_parent || '_' || p_number;
BEGIN
    IF to_regclass(v_name) IS NULL THEN
        EXECUTE format('CREATE TABLE %I (LIKE %I INCLUDING STORAGE)', v_name, p_parent);
        EXECUTE format('ALTER TABLE %I ATTACH PARTITION %I FOR VALUES %s', p_parent, v_name, p_bounds);
    END IF;
END $$;

-- Dropping needs the parent to itself. Rather than hold up publishes for long, it fails.
-- Returns false, at once, while a backup or another long reader is at work.
CREATE FUNCTION drop_partition(p_parent text, p_number bigint) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '250ms' SET client_min_messages = warning AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(x'686f6f6b'::integer, 4) OR EXISTS (
        SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE relation = p_parent::regclass AND datname = current_database() AND pid <> pg_backend_pid()
            AND (xact_start < now() - interval '5 s' OR usename <> current_user)
    ) THEN
        RETURN false;
    END IF;
    EXECUTE format('DROP TABLE IF EXISTS %I', p_parent || '_' || p_number);
    RETURN true;
END $$;

-- Begins the era after p_current, unless another node just has.
CREATE FUNCTION begin_era(p_current integer, p_now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_era integer;
BEGIN
    PERFORM pg_advisory_xact_lock(x'686f6f6b'::integer, 1);
    IF (SELECT max(number) FROM eras) IS DISTINCT FROM p_current THEN
        RETURN;
    END IF;
    INSERT INTO eras (began) VALUES (p_now) RETURNING number INTO v_era;
    PERFORM add_partition(parent, v_era, format('IN (%s)', v_era))
    FROM unnest('{events,attempts}'::text[]) AS parent;
    -- Once this commits, nothing is still being written to an earlier era.
    PERFORM pg_advisory_xact_lock(x'686f6f6b'::integer, 2);
    UPDATE eras SET ended = p_now WHERE number = p_current;
END $$;

-- Makes room for the idempotency keys of the coming days.
CREATE FUNCTION prepare_days(p_now bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'686f6f6b'::integer, 1);
    PERFORM add_partition('idempotency', day, format('FROM (%s) TO (%s)', day * 86400000, (day + 1) * 86400000))
    FROM generate_series(p_now / 86400000, p_now / 86400000 + 2) AS day;
END $$;

CREATE FUNCTION drop_days(p_now bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM drop_partition('idempotency', day)
    FROM pg_partition_tree('idempotency'), CAST(substring(relid::text FROM '\d+$') AS bigint) AS day
    WHERE day < p_now / 86400000;
END $$;

CREATE FUNCTION close_era(p_era integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'686f6f6b'::integer, 3);
    UPDATE eras SET closing = true WHERE number = p_era;
END $$;

-- Moves the events that the next deliveries after p_after need out of a closing era.
-- Returns where to go on from, or null at the end.
CREATE FUNCTION keep_needed(p_era integer, p_after uuid) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    v record;
    v_last uuid;
    v_bytes bigint := 0;
BEGIN
    FOR v IN SELECT event, queue, era, weight FROM deliveries WHERE event > p_after ORDER BY event LIMIT 5000 LOOP
        IF v.era = p_era THEN
            UPDATE events SET era = 0
            WHERE workspace = (SELECT workspace FROM queues WHERE number = v.queue) AND id = v.event AND era = p_era;
            v_bytes := v_bytes + v.weight * FOUND::integer;
        END IF;
        EXIT WHEN v_bytes > 16 << 20 AND v.event <> v_last;
        v_last := v.event;
    END LOOP;
    -- The limit may have fallen among the deliveries of one event.
    UPDATE events SET era = 0 WHERE era = p_era AND id = v_last AND workspace = (
        SELECT max((SELECT workspace FROM queues WHERE number = queue)) FROM deliveries WHERE event = v_last
    );
    RETURN v_last;
END $$;

-- Deletes, of the next kept events after a place, those that no delivery needs any more.
-- Returns where to go on from, or no row at the end.
CREATE FUNCTION drop_unneeded(p_workspace integer, p_after uuid)
RETURNS TABLE (last_workspace integer, last_id uuid) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'686f6f6b'::integer, 3);
    RETURN QUERY
    WITH next AS (
        SELECT ctid AS address, workspace, id FROM events_0
        WHERE (workspace, id) > (p_workspace, p_after) ORDER BY workspace, id LIMIT 2000
    ), dropped AS (
        DELETE FROM events_0 WHERE ctid = ANY(array(
            SELECT address FROM next WHERE (SELECT queue FROM deliveries WHERE event = id LIMIT 1) IS NULL
        ))
    )
    SELECT workspace, id FROM next ORDER BY workspace DESC, id DESC LIMIT 1;
END $$;

-- Deletes some of the rows of a purged queue or an erased workspace. Returns whether there was one.
CREATE FUNCTION sweep() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_queue integer := (SELECT min(queue) FROM purged_queues);
    v_workspace integer := (SELECT min(workspace) FROM erased_workspaces);
    v_part regclass;
    v_count bigint;
BEGIN
    IF v_queue IS NOT NULL THEN
        DELETE FROM deliveries WHERE ctid = ANY(array(SELECT ctid FROM deliveries WHERE queue = v_queue LIMIT 5000));
        IF FOUND THEN
            RETURN true;
        END IF;
    ELSIF v_workspace IS NULL THEN
        RETURN false;
    END IF;
    FOR v_part IN
        SELECT relid FROM pg_partition_tree(CASE WHEN v_queue IS NULL THEN 'events' ELSE 'attempts' END::regclass)
        WHERE isleaf
    LOOP
        EXECUTE format(
            'DELETE FROM %1$s WHERE ctid = ANY(array(SELECT ctid FROM %1$s WHERE %2$I = $1 LIMIT 2000))',
            v_part, CASE WHEN v_queue IS NULL THEN 'workspace' ELSE 'queue' END
        ) USING coalesce(v_queue, v_workspace);
        GET DIAGNOSTICS v_count = ROW_COUNT;
        IF v_count > 0 THEN
            RETURN true;
        END IF;
    END LOOP;
    DELETE FROM purged_queues WHERE queue = v_queue;
    DELETE FROM erased_workspaces WHERE workspace = v_workspace AND v_queue IS NULL;
    RETURN true;
END $$;

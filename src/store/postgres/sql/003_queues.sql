-- Rows are reached by loops and LATERAL look-ups, never by joins: these tables swing between empty
-- and huge, and a join that was planned for one size is ruinous at the other.

-- Waits out the start of a new era, and holds off the next until the transaction ends.
CREATE FUNCTION current_era() RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(x'686f6f6b'::integer, 2);
    RETURN (SELECT max(number) FROM eras);
END $$;

-- Adds the deliveries that p_picks chooses from the other arrays, and returns the last one's place,
-- or null if the queue has been purged. The caller holds the workspace's row lock. So does an
-- outcome of an ordered queue: a key cannot be freed between the look at it here and the commit.
CREATE FUNCTION enqueue(
    p_queue integer, p_picks integer[], p_has_timed boolean,
    p_events uuid[], p_eras integer[], p_weights integer[], p_keys bigint[],
    p_dues bigint[], p_timed boolean[],
    p_replays integer[] DEFAULT NULL, p_since bigint[] DEFAULT NULL, p_attempts integer[] DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_count integer := cardinality(p_picks);
    v_before bigint;
    v_ordered boolean;
BEGIN
    UPDATE queues SET
        placed = placed + v_count,
        last_timed = CASE WHEN p_has_timed THEN placed + v_count ELSE last_timed END,
        touched = pg_current_xact_id()
    WHERE number = p_queue RETURNING placed - v_count, ordered INTO v_before, v_ordered;
    IF NOT v_ordered THEN
        INSERT INTO deliveries (event, queue, era, weight, due, since, timed, attempts, replays, place, key, lane, rank)
        SELECT p_events[i], p_queue, p_eras[i], p_weights[i], p_dues[i], coalesce(p_since[i], p_dues[i]),
            p_timed[i], coalesce(p_attempts[i], 0), coalesce(p_replays[i], 0),
            v_before + n, 0, p_timed[i]::integer, p_dues[i] * p_timed[i]::integer
        FROM unnest(p_picks) WITH ORDINALITY AS picks (i, n);
    ELSIF v_ordered THEN
        INSERT INTO deliveries (event, queue, era, weight, due, since, timed, attempts, replays, place, key, lane, rank)
        SELECT p_events[i], p_queue, p_eras[i], p_weights[i], p_dues[i], coalesce(p_since[i], p_dues[i]),
            p_timed[i], coalesce(p_attempts[i], 0), coalesce(p_replays[i], 0),
            v_before + n, p_keys[i],
            CASE WHEN is_parked THEN 2 ELSE p_timed[i]::integer END,
            CASE WHEN is_parked THEN 0 ELSE p_dues[i] * p_timed[i]::integer END
        FROM (
            SELECT i, n, row_number() OVER (PARTITION BY p_keys[i] ORDER BY n) > 1 OR (
                SELECT place FROM deliveries
                WHERE queue = p_queue AND key = p_keys[i] AND key <> 0 AND failure = 0
                ORDER BY place DESC LIMIT 1
            ) IS NOT NULL AS is_parked
            FROM unnest(p_picks) WITH ORDINALITY AS picks (i, n)
        ) AS placed;
    END IF;
    RETURN v_before + v_count;
END $$;

-- Stores a group of publishes, or, if it finds anything in the way, says what and stores nothing.
-- w_ arrays are by workspace, in rising order; k_ by idempotency key; e_ by event; q_ by queue.
CREATE FUNCTION publish(
    p_now bigint, p_keys_expire bigint,
    w_numbers integer[], w_revisions bigint[], w_counts integer[],
    k_keys uuid[], k_events uuid[], k_contents bigint[],
    e_ids uuid[], e_workspaces integer[], e_times bigint[], e_types text[], e_sealed bytea[],
    e_weights integer[], e_keys bigint[], e_dues bigint[], e_timed boolean[],
    q_numbers integer[], q_has_timed boolean[], q_ends integer[], p_picks integer[],
    -- Workspaces with a later revision; null stands for an erased one.
    OUT stale integer[], OUT stale_revisions bigint[],
    OUT used_keys uuid[], OUT used_events uuid[], OUT used_contents bigint[],
    OUT stored_era integer, OUT places bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    v_era integer := current_era();
    v_eras integer[] := array_fill(v_era, ARRAY[cardinality(e_ids)]);
    v_revision bigint;
BEGIN
    FOR w IN 1..cardinality(w_numbers) LOOP
        UPDATE workspaces SET published = published + w_counts[w]
        WHERE number = w_numbers[w] AND sealed_key IS NOT NULL RETURNING rerouted INTO v_revision;
        IF v_revision IS NULL OR v_revision > w_revisions[w] THEN
            stale := stale || w_numbers[w];
            stale_revisions := array_append(stale_revisions, v_revision);
        END IF;
    END LOOP;
    IF cardinality(k_keys) > 0 THEN
        SELECT array_agg(key), array_agg(event), array_agg(content)
        INTO used_keys, used_events, used_contents
        FROM unnest(k_keys) AS wanted, LATERAL (
            SELECT * FROM idempotency WHERE key = wanted AND expires > p_now LIMIT 1
        ) AS used;
    END IF;
    IF stale IS NOT NULL OR used_keys IS NOT NULL THEN
        FOR w IN 1..cardinality(w_numbers) LOOP
            UPDATE workspaces SET published = published - w_counts[w]
            WHERE number = w_numbers[w] AND sealed_key IS NOT NULL;
        END LOOP;
        RETURN;
    END IF;

    IF cardinality(k_keys) > 0 THEN
        INSERT INTO idempotency
        SELECT unnest(k_keys), unnest(k_events), unnest(k_contents), p_keys_expire;
    END IF;
    INSERT INTO events (id, time, key, workspace, era, weight, type, sealed)
    SELECT unnest(e_ids), unnest(e_times), unnest(e_keys), unnest(e_workspaces), v_era,
        unnest(e_weights), unnest(e_types), unnest(e_sealed);
    stored_era := v_era;
    places := '{}';
    FOR q IN 1..cardinality(q_numbers) LOOP
        places[q] := enqueue(
            q_numbers[q], p_picks[coalesce(q_ends[q - 1], 0) + 1:q_ends[q]], q_has_timed[q],
            e_ids, v_eras, e_weights, e_keys, e_dues, e_timed
        );
    END LOOP;
END $$;

-- Stores a batch of outcomes, for the queues whose shards the node still leases. Returns the
-- deliveries that they have freed from behind their keys.
-- q_ arrays are by queue, in rising order; d_ by delivery; a_ by attempt. d_of and a_of index q_.
CREATE FUNCTION settle(
    p_node integer, p_batch bigint, p_unix_ms bigint, p_ordered_workspaces integer[],
    q_numbers integer[], q_shards integer[], q_epochs bigint[],
    q_delivered integer[], q_failed integer[], q_ended integer[], q_died integer[],
    d_of integer[], d_events uuid[], d_lanes smallint[], d_ranks bigint[], d_places bigint[],
    d_keys bigint[], d_attempts integer[], d_retries bigint[], d_failures smallint[],
    a_of integer[], a_events uuid[], a_numbers integer[], a_began bigint[], a_durations integer[],
    a_statuses smallint[], a_failures smallint[], a_internal boolean[], a_responses bytea[]
) RETURNS SETOF deliveries LANGUAGE plpgsql AS $$
DECLARE
    v_era integer := current_era();
    v_is_held boolean[];
    v_workspace integer;
    i integer;
BEGIN
    -- Evicting the node deletes this row, so its shards cannot change hands before the commit.
    UPDATE settlements SET batch = p_batch WHERE node = p_node AND batch < p_batch;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOREACH v_workspace IN ARRAY p_ordered_workspaces LOOP
        PERFORM FROM workspaces WHERE number = v_workspace FOR NO KEY UPDATE;
    END LOOP;
    FOR q IN 1..cardinality(q_numbers) LOOP
        UPDATE tallies SET
            ended = ended + q_ended[q], dead = dead + q_died[q],
            delivered = delivered + q_delivered[q], failed = failed + q_failed[q]
        WHERE queue = q_numbers[q] AND EXISTS (
            SELECT FROM shards WHERE number = q_shards[q] AND node = p_node AND epoch = q_epochs[q]
        );
        v_is_held[q] := FOUND;
        IF FOUND AND q_died[q] > 0 THEN
            INSERT INTO deaths VALUES (q_numbers[q], p_unix_ms / 60000, q_died[q])
            ON CONFLICT (queue, minute) DO UPDATE SET deaths = deaths.deaths + excluded.deaths;
        END IF;
    END LOOP;

    INSERT INTO attempts (queue, era, event, number, began, duration_ms, status, failure, internal, sealed_response)
    SELECT q_numbers[q], v_era, event, number, began, duration, status, failure, internal, response
    FROM (
        SELECT unnest(a_of), unnest(a_events), unnest(a_numbers), unnest(a_began), unnest(a_durations),
            unnest(a_statuses), unnest(a_failures), unnest(a_internal), unnest(a_responses)
    ) AS made (q, event, number, began, duration, status, failure, internal, response)
    WHERE v_is_held[q];

    DELETE FROM deliveries WHERE ctid = ANY(array(
        SELECT (
            SELECT ctid FROM deliveries
            WHERE queue = q_numbers[d_of[d]] AND event = d_events[d]
                AND lane = d_lanes[d] AND rank = d_ranks[d] AND place = d_places[d]
        )
        FROM unnest(array_positions(d_failures, 0::smallint)) AS d WHERE v_is_held[d_of[d]]
    ));

    FOREACH i IN ARRAY array(
        SELECT d FROM generate_subscripts(d_of, 1) AS d
        WHERE (d_keys[d] <> 0 OR d_failures[d] IS DISTINCT FROM 0) AND v_is_held[d_of[d]]
    ) LOOP
        IF d_failures[i] IS DISTINCT FROM 0 THEN
            UPDATE deliveries SET
                attempts = d_attempts[i], timed = true, failure = coalesce(d_failures[i], 0),
                lane = CASE WHEN d_retries[i] IS NULL THEN 3 ELSE 1 END,
                rank = coalesce(d_retries[i], p_unix_ms), due = coalesce(d_retries[i], due)
            WHERE queue = q_numbers[d_of[i]] AND event = d_events[i]
                AND lane = d_lanes[i] AND rank = d_ranks[i] AND place = d_places[i];
        END IF;
        IF d_keys[i] <> 0 AND d_retries[i] IS NULL THEN
            RETURN QUERY
            UPDATE deliveries SET lane = timed::integer, rank = due * timed::integer
            WHERE ctid = (
                SELECT ctid FROM deliveries
                WHERE queue = q_numbers[d_of[i]] AND key = d_keys[i] AND key <> 0 AND failure = 0
                    AND place > d_places[i]
                ORDER BY place LIMIT 1
            ) RETURNING *;
        END IF;
    END LOOP;
END $$;

-- The delivery of an event to a queue. "+ 0" keeps the planner to the primary key.
CREATE FUNCTION delivery_of(p_event uuid, p_queue integer)
RETURNS TABLE (address tid, lane smallint, due bigint, attempts integer, replays integer)
LANGUAGE sql STABLE AS $$
    SELECT ctid, lane, due, attempts, replays FROM deliveries
    WHERE event = p_event AND queue + 0 = p_queue LIMIT 1
$$;

-- Acts on the dead letters of p_events or, if that is null, on the oldest that died in a period.
-- With p_resend, it also queues those of p_events that have no delivery.
-- Returns how many it changed, or null if the queue has been purged.
CREATE FUNCTION repair(
    p_workspace integer, p_queue integer, p_events uuid[],
    p_since bigint, p_until bigint, p_limit bigint,
    p_replay boolean, p_resend boolean, p_now bigint
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_dead tid[];
    v record;
BEGIN
    -- Retention must not decide that an event is unneeded while a delivery of it is being added.
    PERFORM pg_advisory_xact_lock_shared(x'686f6f6b'::integer, 3);
    PERFORM FROM workspaces WHERE number = p_workspace FOR NO KEY UPDATE;
    PERFORM FROM tallies WHERE queue = p_queue FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF p_events IS NULL THEN
        v_dead := array(
            SELECT ctid FROM deliveries
            WHERE queue = p_queue AND lane = 3 AND rank >= p_since AND rank < p_until
            ORDER BY rank, place LIMIT p_limit
        );
    ELSE
        v_dead := array(
            SELECT address FROM unnest(p_events) AS id, delivery_of(id, p_queue) WHERE lane = 3
        );
    END IF;
    WITH raised AS (
        DELETE FROM deliveries WHERE ctid = ANY(v_dead)
        RETURNING event, era, weight, key, replays + 1 AS replays,
            CASE WHEN p_resend THEN 0 ELSE rank END AS rank, CASE WHEN p_resend THEN 0 ELSE place END AS place
    ), chosen AS (
        SELECT * FROM raised
        UNION ALL
        SELECT id, era, weight, key, 1, 0, 0 FROM unnest(p_events) AS wanted, LATERAL (
            SELECT * FROM events WHERE workspace = p_workspace AND id = wanted LIMIT 1
        ) AS stored
        WHERE p_resend AND (SELECT lane FROM delivery_of(id, p_queue)) IS NULL
            AND era <> ALL(array(SELECT number FROM eras WHERE closing))
        ORDER BY rank, place, event
    )
    SELECT count(*)::integer AS count, array_agg(event) AS events, array_agg(era) AS eras,
        array_agg(weight) AS weights, array_agg(key) AS keys, array_agg(replays) AS replays
    INTO v FROM chosen;
    UPDATE tallies SET dead = dead - cardinality(v_dead) WHERE queue = p_queue;
    IF p_replay AND v.count > 0 THEN
        PERFORM enqueue(
            p_queue, array(SELECT generate_series(1, v.count)), true, v.events, v.eras, v.weights, v.keys,
            array_fill(p_now, ARRAY[v.count]), array_fill(true, ARRAY[v.count]), v.replays
        );
    END IF;
    RETURN v.count;
END $$;

-- Adds deliveries from a backup. A dead letter has a failure, and its "due" is when it died.
CREATE FUNCTION restore_deliveries(
    p_subscription uuid, p_events uuid[], p_keys bigint[], p_dues bigint[], p_since bigint[],
    p_timed boolean[], p_attempts integer[], p_replays integer[], p_failures smallint[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_queue queues := (SELECT queues FROM queues WHERE subscription = p_subscription);
    v_eras integer[];
    v_weights integer[];
    v_dead integer;
BEGIN
    SELECT array_agg(era ORDER BY n), array_agg(weight ORDER BY n) INTO v_eras, v_weights
    FROM unnest(p_events) WITH ORDINALITY AS saved (event, n) LEFT JOIN LATERAL (
        SELECT era, weight FROM events WHERE workspace = v_queue.workspace AND id = event LIMIT 1
    ) AS stored ON true;
    INSERT INTO deliveries
        (event, queue, era, weight, due, since, timed, attempts, replays, place, key, lane, rank, failure)
    SELECT p_events[i], v_queue.number, v_eras[i], v_weights[i], p_dues[i], p_since[i], true, p_attempts[i],
        p_replays[i], v_queue.placed + row_number() OVER (ORDER BY i), p_keys[i], 3, p_dues[i], p_failures[i]
    FROM generate_subscripts(p_events, 1) AS i WHERE p_failures[i] IS NOT NULL;
    GET DIAGNOSTICS v_dead = ROW_COUNT;
    UPDATE queues SET placed = placed + v_dead WHERE number = v_queue.number;
    UPDATE tallies SET ended = ended + v_dead, dead = dead + v_dead WHERE queue = v_queue.number;
    PERFORM enqueue(
        v_queue.number, array_positions(p_failures, NULL), true,
        p_events, v_eras, v_weights, p_keys, p_dues, p_timed, p_replays, p_since, p_attempts
    );
END $$;

-- Makes dead letters of those of p_events that are still parked, and were due before p_due_by.
-- Returns their events.
CREATE FUNCTION expire_parked(
    p_workspace integer, p_queue integer, p_events uuid[],
    p_due_by bigint, p_unix_ms bigint, p_failure smallint
) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    v_events uuid[];
    v_count integer;
BEGIN
    -- An outcome frees a key under this lock.
    PERFORM FROM workspaces WHERE number = p_workspace FOR NO KEY UPDATE;
    PERFORM FROM tallies WHERE queue = p_queue FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN '{}';
    END IF;
    WITH expired AS (
        UPDATE deliveries SET lane = 3, rank = p_unix_ms, failure = p_failure, timed = true
        WHERE ctid = ANY(array(
            SELECT address FROM unnest(p_events) AS id, delivery_of(id, p_queue)
            WHERE lane = 2 AND due < p_due_by
        ))
        RETURNING event
    )
    SELECT coalesce(array_agg(event), '{}'), count(*) INTO v_events, v_count FROM expired;
    UPDATE tallies SET ended = ended + v_count, dead = dead + v_count WHERE queue = p_queue;
    INSERT INTO deaths VALUES (p_queue, p_unix_ms / 60000, v_count)
    ON CONFLICT (queue, minute) DO UPDATE SET deaths = deaths.deaths + excluded.deaths;
    RETURN v_events;
END $$;

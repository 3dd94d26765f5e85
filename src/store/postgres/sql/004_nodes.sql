CREATE FUNCTION clock_ms() RETURNS double precision
LANGUAGE sql VOLATILE RETURN date_part('epoch', clock_timestamp()) * 1000;

-- The node that should lease a shard: by rendezvous hashing, so that a node which joins or leaves
-- moves only its own share. Null if every node is leaving or silent.
CREATE FUNCTION heir(p_shard integer) RETURNS SETOF integer LANGUAGE sql STABLE AS $$
    SELECT id FROM nodes WHERE NOT leaving AND renewed > now() - interval '4 s'
    ORDER BY p_shard = ANY(handlers) DESC, hashint4extended(p_shard, id) LIMIT 1
$$;

-- Renews a node's leases, gives up those named, and claims the free shards that fall to it.
-- Returns no row if the node has been evicted.
CREATE FUNCTION renew(
    p_node integer, p_leaving boolean, p_handlers integer[], p_released integer[], p_epochs bigint[]
) RETURNS TABLE (others bigint, numbers integer[], epochs bigint[], keep boolean[])
LANGUAGE plpgsql AS $$
DECLARE
    v_steady_since timestamptz;
BEGIN
    UPDATE nodes SET
        steady_since = CASE WHEN renewed < now() - interval '4 s' THEN now() ELSE steady_since END,
        renewed = clock_timestamp(), leaving = p_leaving, handlers = p_handlers
    WHERE id = p_node RETURNING steady_since INTO v_steady_since;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- After an outage of the database or a step of its clock, all get a moment to renew.
    IF v_steady_since < now() - interval '3 s' THEN
        DELETE FROM nodes WHERE id = ANY(array(
            SELECT id FROM nodes WHERE renewed < now() - interval '8 s' FOR UPDATE SKIP LOCKED
        ));
    END IF;
    FOR i IN 1..cardinality(p_released) LOOP
        UPDATE shards SET node = NULL WHERE number = p_released[i] AND node = p_node AND epoch = p_epochs[i];
    END LOOP;
    UPDATE shards SET node = p_node, epoch = epoch + 1 WHERE number = ANY(array(
        SELECT number FROM shards WHERE node IS NULL AND (SELECT * FROM heir(number)) = p_node
        FOR UPDATE SKIP LOCKED
    ));
    others := (SELECT count(*) FROM nodes WHERE id <> p_node);
    SELECT coalesce(array_agg(number), '{}'), coalesce(array_agg(epoch), '{}'),
        coalesce(array_agg((SELECT * FROM heir(number)) IS NOT DISTINCT FROM p_node), '{}')
    INTO numbers, epochs, keep FROM shards WHERE node = p_node;
    RETURN NEXT;
END $$;

-- Each connection begins with this. A new timeline may lack commits that running nodes have seen,
-- so every counter jumps past what they could know: they read all documents and queues again,
-- and no number that they hold is given out anew.
CREATE FUNCTION note_timeline() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_revision bigint;
BEGIN
    UPDATE installation SET timeline = timeline(), revision = revision + 1000000000
    WHERE timeline <> timeline() RETURNING revision INTO v_revision;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- To a node, a lost workspace is an erased one.
    INSERT INTO workspaces (number, changed)
    SELECT lost, 1 FROM generate_series(
        (SELECT coalesce(max(number), 0) + 1 FROM workspaces),
        setval('workspaces_number_seq', nextval('workspaces_number_seq') + 1000)::integer
    ) AS lost;
    UPDATE workspaces SET changed = v_revision, rerouted = v_revision, pruned = v_revision WHERE changed > 0;
    UPDATE documents SET revision = v_revision;
    UPDATE shards SET epoch = epoch + 1000000;
    PERFORM setval(counter, nextval(counter) + 100000)
    FROM unnest('{queues_number_seq,nodes_id_seq}'::regclass[]) AS counter;
END $$;

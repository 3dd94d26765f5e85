-- Every write is one call of a function, so that a node which freezes or is cut off holds no lock.

CREATE FUNCTION shard_of(p_queue integer, p_is_handler boolean) RETURNS integer
LANGUAGE sql IMMUTABLE RETURN CASE WHEN p_is_handler THEN -p_queue ELSE p_queue % 256 END;

-- Returns the current revision, or null while another node has the turn.
CREATE FUNCTION take_turn(p_scope integer, p_token bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO turns VALUES (p_scope, p_token, clock_timestamp() + interval '8 s')
    ON CONFLICT (scope) DO UPDATE SET token = p_token, expires = excluded.expires
    WHERE turns.expires < clock_timestamp();
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT revision FROM installation);
END $$;

-- Ends the turn, if there is one. Returns the change's revision, or null for an erased workspace.
CREATE FUNCTION begin_change(p_workspace integer, p_scope integer, p_token bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    v_revision bigint;
BEGIN
    DELETE FROM turns WHERE scope = p_scope AND token = p_token;
    IF p_token IS NOT NULL AND NOT FOUND THEN
        RAISE 'the change took so long that another node went ahead';
    END IF;
    SELECT revision + 1 INTO v_revision FROM installation FOR NO KEY UPDATE;
    UPDATE workspaces SET changed = v_revision WHERE number = p_workspace AND sealed_key IS NOT NULL;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    UPDATE installation SET revision = v_revision;
    RETURN v_revision;
END $$;

CREATE FUNCTION put_document(
    p_workspace integer, p_scope integer, p_token bigint, p_id bytea, p_sealed bytea,
    p_subscription uuid, p_ordered boolean, p_is_handler boolean
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_revision bigint := begin_change(p_workspace, p_scope, p_token);
    v_queue integer;
BEGIN
    IF v_revision IS NULL THEN
        RETURN NULL;
    END IF;
    IF p_subscription IS NOT NULL THEN
        UPDATE workspaces SET rerouted = v_revision WHERE number = p_workspace;
        SELECT number INTO v_queue FROM queues WHERE subscription = p_subscription;
        IF NOT FOUND THEN
            v_queue := nextval('queues_number_seq');
            INSERT INTO queues (number, subscription, workspace, ordered, shard)
            VALUES (v_queue, p_subscription, p_workspace, p_ordered, shard_of(v_queue, p_is_handler));
            INSERT INTO tallies (queue) VALUES (v_queue);
            INSERT INTO shards (number) SELECT shard_of(v_queue, true) WHERE p_is_handler;
        END IF;
    END IF;
    INSERT INTO documents VALUES (p_workspace, p_id, v_revision, p_sealed, v_queue)
    ON CONFLICT (workspace, id) DO UPDATE SET revision = v_revision, sealed = p_sealed;
    RETURN v_revision;
END $$;

-- With no id, erases the workspace.
CREATE FUNCTION remove_document(p_workspace integer, p_scope integer, p_token bigint, p_id bytea)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_revision bigint := begin_change(p_workspace, p_scope, p_token);
    v_queues integer[];
    v_queue integer;
    v_tally tallies;
BEGIN
    IF v_revision IS NULL THEN
        RETURN (SELECT revision FROM installation);
    END IF;
    WITH removed AS (
        DELETE FROM documents WHERE workspace = p_workspace AND (p_id IS NULL OR id = p_id)
        RETURNING queue
    )
    SELECT array(SELECT queue FROM removed WHERE queue IS NOT NULL ORDER BY queue) INTO v_queues;
    FOREACH v_queue IN ARRAY v_queues LOOP
        DELETE FROM tallies WHERE queue = v_queue RETURNING * INTO v_tally;
        DELETE FROM queues WHERE number = v_queue;
        DELETE FROM shards WHERE number = shard_of(v_queue, true);
        INSERT INTO purged_queues VALUES (v_queue);
        UPDATE workspaces SET delivered = delivered + v_tally.delivered, failed = failed + v_tally.failed
        WHERE number = p_workspace;
    END LOOP;
    UPDATE workspaces SET pruned = v_revision WHERE number = p_workspace;
    IF p_id IS NULL THEN
        UPDATE workspaces SET sealed_key = NULL, published = 0, delivered = 0, failed = 0
        WHERE number = p_workspace;
        INSERT INTO erased_workspaces VALUES (p_workspace);
    END IF;
    RETURN v_revision;
END $$;

create table {prefix}migrations (version integer primary key);

create table {prefix}messages (
    id bigint generated always as identity primary key,
    sent float8 not null,
    -- When it can next be received. A FIFO message begins at -2. A fetch then either gives it its
    -- time, or sets -1 until the messages ahead of it in its group have been deleted.
    visible float8 not null,
    receives integer not null default 0,
    queue text collate "C" not null,
    group_id text collate "C",
    receipt text,
    attributes text,
    body text not null constraint "a message is at most 1 MiB" check (octet_length(body) <= 1048576)
) with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_cost_delay = 0);
create index messages_due on {prefix}messages (queue, visible, id);
create index messages_grouped on {prefix}messages (queue, group_id, id)
    where group_id is not null and visible <> -2;

create table {prefix}records (
    key text collate "C" primary key,
    version text not null,
    listed_in text collate "C",
    listed_at float8,
    expires bigint,
    marks text not null,
    data text not null
) with (autovacuum_vacuum_scale_factor = 0.05);
create index records_listed on {prefix}records (listed_in, listed_at, key)
    where listed_in is not null;
create index records_expiring on {prefix}records (expires) where expires is not null;

create table {prefix}blobs (
    key text collate "C" primary key,
    written float8 not null,
    data bytea not null
);

create table {prefix}metrics (
    minute bigint,
    queue text,
    metric text,
    total float8 not null,
    size bigint not null,
    highest float8 not null,
    primary key (minute, queue, metric)
);

-- Insert messages, each an array of its body, group, attributes and delay. This takes no lock
-- that another producer could wait for, so it is safe in anyone's transaction.
create function {prefix}send(_queue text, _entries text, _now float8) returns void
language plpgsql as $$
begin
    insert into {prefix}messages (queue, body, group_id, attributes, sent, visible)
    select _queue, entry ->> 0,
        coalesce(entry ->> 1, case when _queue like '%.fifo' then 'default' end), entry ->> 2, _now,
        case when _queue like '%.fifo' then -2 else _now + (entry ->> 3)::float8 end
    from jsonb_array_elements(_entries::jsonb) entry;
end $$;

-- The next two run in the app's own transaction. Unless that has a lock_timeout, they set one for
-- their insert alone. After an error, the rollback undoes the setting.
create function {prefix}caller_send(_queue text, _entries text, _now float8, _limit text)
returns void language plpgsql as $$
declare
    _own text := current_setting('lock_timeout');
begin
    perform set_config('lock_timeout', coalesce(nullif(_own, '0'), _limit), true);
    perform {prefix}send(_queue, _entries, _now);
    perform set_config('lock_timeout', _own, true);
end $$;

-- Create a record unless its key has one. The array is that of `put`.
create function {prefix}caller_create(_columns text, _limit text)
returns void language plpgsql as $$
declare
    _own text := current_setting('lock_timeout');
    _write jsonb := _columns::jsonb;
begin
    perform set_config('lock_timeout', coalesce(nullif(_own, '0'), _limit), true);
    insert into {prefix}records (key, version, data, listed_in, listed_at, expires, marks)
    values (
        _write ->> 0, _write ->> 1, _write ->> 2, _write ->> 3,
        (_write ->> 4)::float8, (_write ->> 5)::bigint, _write ->> 6
    ) on conflict do nothing;
    perform set_config('lock_timeout', _own, true);
end $$;

-- For producers in other languages. A long group would not fit in the index, so it is hashed.
create function {prefix}enqueue(queue text, body text, group_id text default null) returns void
language sql as $$
    select {prefix}send(
        queue,
        json_build_array(json_build_array(
            body,
            case when octet_length(group_id) <= 1024 then group_id
                else encode(sha256(convert_to(group_id, 'UTF8')), 'hex') end,
            null,
            0
        ))::text,
        extract(epoch from clock_timestamp())::float8
    );
    select pg_notify(rtrim('{prefix}', '.'), queue);
$$;

-- Write a record if the stored version allows it. The array holds the record's key, version, data,
-- partition, time, expiry and marks, and then the version to replace.
create function {prefix}put(_write jsonb) returns boolean
language plpgsql set enable_seqscan = off as $$
begin
    if _write ->> 7 is null then
        insert into {prefix}records (key, version, data, listed_in, listed_at, expires, marks)
        values (
            _write ->> 0, _write ->> 1, _write ->> 2, _write ->> 3,
            (_write ->> 4)::float8, (_write ->> 5)::bigint, _write ->> 6
        ) on conflict do nothing;
    else
        update {prefix}records
        set version = _write ->> 1, data = _write ->> 2, listed_in = _write ->> 3,
            listed_at = (_write ->> 4)::float8, expires = (_write ->> 5)::bigint,
            marks = _write ->> 6
        where key = _write ->> 0 and version = _write ->> 7;
    end if;
    if found then
        return true;
    end if;
    return exists (select from {prefix}records where key = _write ->> 0 and version = _write ->> 1);
end $$;

-- Each FIFO group has at most one message in play. This lock is held while that one is chosen.
create function {prefix}lock_groups() returns void
language sql as $$ select pg_advisory_xact_lock(hashtextextended('{prefix}groups', 0)) $$;

-- Give some new FIFO messages their places in their groups. True if there may be more.
create function {prefix}join_groups(_queue text) returns boolean
language plpgsql as $$
declare
    _message record;
    _count integer := 0;
begin
    if not exists (select from {prefix}messages where queue = _queue and visible = -2) then
        return false;
    end if;
    perform {prefix}lock_groups();
    for _message in
        select id, group_id from {prefix}messages
        where queue = _queue and visible = -2 order by visible, id limit 200
    loop
        update {prefix}messages set visible = coalesce((
            select -1::float8 from {prefix}messages
            where queue = _queue and group_id = _message.group_id and visible <> -2
            order by id desc limit 1
        ), sent) where id = _message.id;
        _count := _count + 1;
    end loop;
    return _count = 200;
end $$;

-- Delete messages, and let the next of each FIFO group be received.
create function {prefix}leave_groups(_ids bigint[]) returns void
language plpgsql as $$
declare
    _gone record;
begin
    perform {prefix}lock_groups();
    for _gone in delete from {prefix}messages where id = any(_ids) returning queue, group_id loop
        update {prefix}messages set visible = sent where id = (
            select id from {prefix}messages
            where queue = _gone.queue and group_id = _gone.group_id
                and visible <> -2 and visible + 0 = -1
            order by id limit 1
        );
    end loop;
end $$;

-- Record and acknowledge finished jobs, claim one, and fetch messages. The settings keep a plan
-- that was made for an empty table from scanning a full one.
create function {prefix}exchange(_request jsonb) returns text
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
set plan_cache_mode = force_generic_plan set extra_float_digits = 1 as $$
declare
    _now float8 := _request -> 'now';
    _done bigint[] := (_request ->> 'done')::bigint[];
    _claim jsonb := _request -> 'claim';
    _fetch jsonb := _request -> 'fetch';
    _recorded boolean[] := '{}';
    _is_stale boolean := false;
    _claimed boolean := false;
    _has_more boolean := false;
    _queue text;
    _fetched json;
    _reached float8;
    _next float8;
begin
    for _n in 0 .. jsonb_array_length(_request -> 'writes') - 1 loop
        _recorded := _recorded || {prefix}put(_request -> 'writes' -> _n -> 1);
        if _recorded[_n + 1] then
            _done := _done || (_request -> 'writes' -> _n -> 0)::bigint;
        end if;
    end loop;
    if (_request -> 'has_groups')::boolean then
        perform {prefix}leave_groups(_done);
    elsif cardinality(_done) > 0 then
        delete from {prefix}messages where id = any(_done);
    end if;

    if _claim is not null then
        -- A message that was only just fetched is hidden for long enough already. If it comes back
        -- a moment before its job's lease ends, that delivery waits.
        perform from {prefix}messages
        where id = (_claim -> 0)::bigint and receipt = _claim ->> 1 and _claim ->> 3 is not null
            and abs(visible - (_claim -> 2)::float8) < 0.5;
        if not found then
            update {prefix}messages set visible = (_claim -> 2)::float8
            where id = (_claim -> 0)::bigint and receipt = _claim ->> 1;
        end if;
        _is_stale := not found;
        if found then
            _claimed := case when _claim ->> 3 is null then true else {prefix}put(_claim -> 3) end;
        end if;
    end if;

    for _n in 0 .. coalesce(jsonb_array_length(_fetch -> 'queues'), 0) - 1 loop
        _queue := _fetch -> 'queues' ->> _n;
        if _queue like '%.fifo' then
            _has_more := {prefix}join_groups(_queue) or _has_more;
        end if;
        with due as materialized (
            select id, visible from {prefix}messages
            where queue = _queue and visible between (_fetch -> 'since' -> _n)::float8 and _now
            order by visible, id limit (_fetch -> 'most')::integer for update skip locked
        ), taken as (
            update {prefix}messages
            set visible = (_fetch -> 'hidden_until')::float8, receipt = _fetch ->> 'receipt',
                receives = receives + 1
            where id = any(array(select id from due))
            returning json_build_array(id, queue, body, group_id, attributes, sent, receives) message
        )
        select (select json_agg(message) from taken), (select max(visible) from due)
        into _fetched, _reached;
        exit when _fetched is not null;
        _next := least(_next, (
            select min(visible) from {prefix}messages where queue = _queue and visible > _now
        ));
    end loop;
    return json_build_array(_recorded, _is_stale, _claimed, _fetched, _reached, _next, _has_more);
end $$;

insert into {prefix}migrations values (1);

-- Version 1. A released file is never edited: a change is the next file. docs/postgres.md describes the tables.

create table threads (
    id text collate "C" primary key,
    session text collate "C" not null references threads on delete cascade,
    listed text collate "C",                -- A root's place among the sessions.
    seq bigint not null default 0,          -- Its last record, or 0 until the input that makes it is taken.
    updated float8 not null default 0,      -- The time of its last commit.
    busy boolean not null default false,
    wake_at float8,
    machine text,                           -- Of a root: the one node that may run the session.
    node text,                              -- The node that runs it, or that holds one of its calls.
    job bigint,                             -- Its one job. No other may commit.
    stage text check (stage in ('delayed', 'queued', 'claimed')),
    trouble text,                           -- Why its last job failed.
    waiting integer not null default 0,     -- Its inputs in the inbox.
    waiting_bytes bigint not null default 0
) with (fillfactor = 70);
create index on threads (session);
create index on threads (listed) where listed is not null;
create index on threads (id) where busy;
create index on threads (wake_at) where wake_at is not null and job is null;
create index on threads (node) where node is not null;
create index on threads (session) where trouble is not null;
create index on threads (job) where stage <> 'claimed';

create table commits (
    thread text collate "C" references threads on delete cascade,
    seq bigint not null,
    last bigint,
    line text not null,                     -- As in a log file. Not jsonb, which cannot hold \u0000.
    primary key (thread, last)
);

create table checkpoints (
    thread text collate "C" primary key,
    session text collate "C" not null references threads on delete cascade,
    data bytea not null
);
create index on checkpoints (session);

create table files (
    session text collate "C" references threads on delete cascade deferrable initially deferred,
    name text collate "C",
    data bytea not null,
    primary key (session, name)
);

create table inbox (
    thread text collate "C" references threads on delete cascade,
    number bigint generated always as identity,
    message text not null,
    prompt text,                            -- The prompt that it answers.
    primary key (thread, number)
);
create index on inbox (thread) where prompt is not null;

create table kept (name text primary key, value text not null);

create table nodes (
    name text primary key,
    run text not null,
    slots integer not null,
    takeover_seconds float8 not null,
    seen timestamptz not null default now()
);

create table usage (
    day text,
    session text,
    model text,
    priced boolean,
    input_tokens bigint not null,
    cache_read_tokens bigint not null,
    cache_write_tokens bigint not null,
    output_tokens bigint not null,
    cost float8,
    primary key (day, session, model, priced)
);

-- Whether any node may run that thread's session.
create function is_served(_id text) returns boolean language sql stable as $$
    select exists (
        select from nodes, threads where id = split_part(_id, '.', 1) and slots > 0 and name = coalesce(machine, name)
    )
$$;

-- A node calls these for many threads in one statement, in the order of their ids, so none of them raises.

create function add_thread(_id text) returns void language sql as $$
    insert into threads (id, session)
    select _id, split_part(_id, '.', 1)
    where case
        when strpos(_id, '.') = 0 then pg_try_advisory_xact_lock_shared(1, hashtext(_id))  -- An import holds this.
        else exists (select from threads where id = split_part(_id, '.', 1) for key share)
    end
    on conflict do nothing
$$;

create function acknowledge(_id text, _done bigint[]) returns void language plpgsql as $$
begin
    if cardinality(_done) > 0 then
        perform from threads where id = _id for no key update;
        with gone as (delete from inbox where thread = _id and number = any (_done) returning octet_length(message) size)
        update threads set (waiting, waiting_bytes) =
            (select waiting - count(*), waiting_bytes - coalesce(sum(size), 0) from gone)
        where id = _id;
    end if;
end $$;

create function append(
    _id text, _after bigint, _seq bigint, _last bigint, _at float8, _line text, _listed text, _busy boolean,
    _job bigint, _done bigint[]
) returns text language plpgsql as $$
begin
    if _after = 0 and _job is null then
        perform add_thread(_id);
    end if;
    update threads set seq = _last, updated = _at, busy = busy or _busy, listed = coalesce(listed, _listed)
    where id = _id and seq = _after and (_job is null or job = _job);
    if not found then
        return coalesce((select 'overtaken' from threads where id = _id), 'missing');
    end if;
    insert into commits values (_id, _seq, _last, _line);
    perform acknowledge(_id, _done);
    return 'stored';
end $$;

-- Replace a locked thread's job: with one for now, with a delayed one if its deadline is near, or with none. Each fetch
-- reads past all delayed jobs, so a far deadline stays in `wake_at` until `sweep` finds it near.
create function plan(_id text, _now boolean, _priority integer default 0) returns void language plpgsql as $$
declare
    t threads;
    _job bigint;
begin
    select * into t from threads where id = _id;
    _now := _now or t.waiting > 0;
    delete from procrastinate_jobs where id = t.job;
    if _now or t.wake_at < extract(epoch from now()) + 30 then
        _job := (procrastinate_defer_jobs_v1(array[row(
            concat_ws('.', 'infinity', coalesce(t.node, (select machine from threads where id = t.session))),
            'step', _priority, null, null, jsonb_build_object('thread_id', _id),
            case when not _now then to_timestamp(greatest(t.wake_at, 0)) end
        )::procrastinate_job_to_defer_v1]))[1];
    end if;
    update threads set job = _job, stage = case when _now then 'queued' when _job is not null then 'delayed' end
    where id = _id;
end $$;

-- Store an input and see that a job will take it. With `_room`, refuse it if the inbox holds that much.
create function send(
    _id text, _message text, _opens boolean default false, _priority integer default 0, _prompt text default null,
    _room bigint default null, _room_bytes bigint default null, _sender text default ''
) returns text language plpgsql as $$
declare
    t threads;
    _number bigint;
begin
    if _opens then
        perform add_thread(_id);
    end if;
    if _prompt is not null then
        perform from threads where id = _id for no key update;
        if exists (select from inbox where thread = _id and prompt = _prompt) then
            return 'answered';
        end if;
    end if;
    update threads set waiting = waiting + 1, waiting_bytes = waiting_bytes + octet_length(_message)
    where id = _id and (_room is null or (waiting < _room and waiting_bytes < _room_bytes)) returning * into t;
    if not found then
        return coalesce((select 'full' from threads where id = _id), 'missing');
    end if;
    insert into inbox (thread, message, prompt) values (_id, _message, _prompt) returning number into _number;
    if t.stage is null or t.stage = 'delayed' then
        perform plan(_id, true, _priority);
    elsif t.stage = 'queued' or t.node <> _sender then
        perform pg_notify('infinity_inbox', _id);
    end if;
    return _number;
end $$;

-- procrastinate's fetch for several jobs, less its check of locks, which can read the whole queue for each. So would a
-- plan that sorts, if it was made while the queue was empty.
create function fetch_jobs(_queues varchar[], _worker bigint, _count integer) returns setof procrastinate_jobs
language plpgsql set enable_sort = off as $$
begin
    return query update procrastinate_jobs set status = 'doing', worker_id = _worker where id = any (array(
        select id from procrastinate_jobs
        where status = 'todo' and queue_name = any (_queues) and (scheduled_at is null or scheduled_at <= now())
        order by priority desc, id limit _count for update skip locked
    )) returning *;
end $$;

create function claim(_id text, _job bigint, _node text, _run text) returns boolean language plpgsql as $$
begin
    if not exists (select from nodes where name = _node and run = _run) then
        return false;  -- It has been given up or succeeded. `sweep` replaces the job.
    end if;
    perform from threads where id = _id and job = _job for no key update;
    if not found then
        delete from procrastinate_jobs where id = _job;
        return false;
    end if;
    update threads t set node = _node, stage = 'claimed', trouble = null
    where id = _id and coalesce(t.node, (select machine from threads where id = t.session), _node) = _node;
    if found then
        return true;
    end if;
    perform plan(_id, true);  -- The session has been tied to another node since this job was made.
    return false;
end $$;

-- End a job. A `_hosted` thread stays with its node. One with `_trouble` is tried again once `_wake_at` is near.
create function release(
    _id text, _job bigint, _done bigint[], _hosted boolean, _unfinished boolean, _trouble text,
    _wake_at float8, _seconds_left float8  -- By the node's clock, which has to agree that the time has come.
) returns void language plpgsql as $$
begin
    update threads set node = case when _hosted then node end, busy = _hosted or _unfinished,
        wake_at = greatest(_wake_at, extract(epoch from now()) + _seconds_left)
    where id = _id and job = _job;
    if found and _trouble is not null then
        delete from procrastinate_jobs where id = _job;
        update threads set job = null, stage = null, trouble = _trouble where id = _id;
    elsif found then
        perform acknowledge(_id, _done);
        perform plan(_id, _unfinished);
    end if;
end $$;

-- Give new jobs to the threads of nodes that are gone, to those of `_node`, which has just started, and for `_jobs`.
create function take_back(_node text default null, _jobs bigint[] default '{}') returns void language plpgsql as $$
declare
    _id text;
begin
    for _id in
        select id from threads
        where node is not null and (node = _node or node not in (select name from nodes) or job = any (_jobs))
        order by id for no key update
    loop
        update threads set node = null, stage = null where id = _id;
        perform send(_id, json_build_object(
            'thread_id', _id, 'content', json_build_object('kind', 'wake', 'after_restart', true), 'id', null
        )::text);
    end loop;
end $$;

-- Give jobs to deadlines that are near, and replace those fetched `_grace` ago that never began. Returns how many.
create function sweep(_grace interval, _limit integer) returns integer language plpgsql as $$
declare
    _id text;
    _count integer := 0;
begin
    for _id in
        select id from threads t where stage <> 'claimed' and not exists (
            select from procrastinate_jobs j where j.id = t.job and (j.status = 'todo' or exists (
                select from procrastinate_events e where e.job_id = j.id and e.type = 'started' and e.at > now() - _grace
            ))
        ) limit _limit for no key update skip locked
    loop
        perform plan(_id, true);
    end loop;
    for _id in
        select id from threads where wake_at < extract(epoch from now())::float8 + 30 and job is null
        order by wake_at limit _limit for no key update skip locked
    loop
        perform plan(_id, false);
        _count := _count + 1;
    end loop;
    return _count;
end $$;

create function drop_job() returns trigger language plpgsql set search_path from current as $$
begin
    delete from procrastinate_jobs where id = old.job;
    return old;
end $$;
create trigger drop_job after delete on threads for each row when (old.job is not null) execute function drop_job();

-- Version 2. New commits are of format 2, which versions that know only schema 1 cannot read. Old rows stay as they are.

-- `kept` becomes the key-value store.
alter table kept
    drop constraint kept_pkey,
    alter column name type text collate "C",
    alter column value type bytea using convert_to(value, 'UTF8'),
    add column session text collate "C" references threads on delete cascade;  -- Null for the system's own values.
create unique index on kept (coalesce(session, ''), name);
create index on kept (session) where session is not null;

-- A session's rounds run anywhere, and a thread goes to the node that has the folder only for the calls that need it.

alter table threads add column awaits text;  -- The node that has to take up one of its calls.
create index on threads (awaits) where awaits is not null;

create table folders (
    session text collate "C" primary key references threads on delete cascade,
    node text not null,
    folder text collate "C" not null        -- A digest of the node and the path.
);
create index on folders (node, folder);
create index on folders (folder, session);

create table local_facts (
    folder text collate "C",
    feature text,
    facts text not null,
    primary key (folder, feature)
);

create function has_slots(_node text) returns boolean language sql stable as $$
    select exists (select from nodes where name = _node and slots > 0)
$$;

-- End a job, and return the node that has the thread now. It goes to the one that it `_awaits`, if that is running.
-- Otherwise a `_hosted` thread stays with its node. One with `_trouble` is tried again once `_wake_at` is near.
drop function release;
create function release(
    _id text, _job bigint, _done bigint[], _hosted boolean, _unfinished boolean, _trouble text,
    _wake_at float8, _seconds_left float8,  -- By the node's clock, which has to agree that the time has come.
    _awaits text
) returns text language plpgsql as $$
declare
    _moves boolean := _awaits is not null and has_slots(_awaits);
begin
    update threads set node = case when _moves then _awaits when _hosted then node end, awaits = _awaits,
        busy = _hosted or _unfinished or _awaits is not null,
        wake_at = greatest(_wake_at, extract(epoch from now()) + _seconds_left)
    where id = _id and job = _job;
    if found and _trouble is not null then
        delete from procrastinate_jobs where id = _job;
        update threads set job = null, stage = null, trouble = _trouble where id = _id;
    elsif found then
        perform acknowledge(_id, _done);
        perform plan(_id, _unfinished or _moves);
    end if;
    return (select node from threads where id = _id);
end $$;

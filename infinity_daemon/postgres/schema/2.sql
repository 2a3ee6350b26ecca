-- Version 2. New commits are of format 2, which versions that know only schema 1 cannot read. Old rows stay as they are.

-- `kept` becomes the key-value store.
alter table kept
    drop constraint kept_pkey,
    alter column name type text collate "C",
    alter column value type bytea using convert_to(value, 'UTF8'),
    add column session text collate "C" references threads on delete cascade;  -- Null for the system's own values.
create unique index on kept (coalesce(session, ''), name);
create index on kept (session) where session is not null;

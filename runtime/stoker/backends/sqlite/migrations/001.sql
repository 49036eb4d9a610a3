create table {prefix}migrations (version integer primary key);

create table {prefix}messages (
    id integer primary key autoincrement,
    queue text not null,
    group_id text,
    sent real not null default ((julianday('now') - 2440587.5) * 86400),
    -- When it can next be received, or -1 while it waits behind another of its FIFO group.
    visible real not null default ((julianday('now') - 2440587.5) * 86400),
    receives integer not null default 0,
    receipt text,
    attributes text,
    body text not null
        constraint "a message is at most 1 MiB" check (length(cast(body as blob)) <= 1048576)
);
create index {prefix}messages_due on {prefix}messages (queue, visible);
create index {prefix}messages_grouped on {prefix}messages (queue, group_id)
    where queue glob '*.fifo';

create trigger {prefix}join_group after insert on {prefix}messages
when new.queue glob '*.fifo' begin
    update {prefix}messages set group_id = 'default' where id = new.id and group_id is null;
    update {prefix}messages set visible = -1 where id = new.id and exists (
        select 1 from {prefix}messages indexed by {prefix}messages_grouped
        where queue glob '*.fifo' and queue = new.queue
            and group_id = coalesce(new.group_id, 'default') and id < new.id
    );
end;

create trigger {prefix}leave_group after delete on {prefix}messages
when old.queue glob '*.fifo' begin
    update {prefix}messages set visible = sent where visible = -1 and id = (
        select min(id) from {prefix}messages indexed by {prefix}messages_grouped
        where queue glob '*.fifo' and queue = old.queue and group_id = old.group_id
    );
end;

create table {prefix}records (
    key text not null primary key,
    version text not null,
    listed_in text,
    listed_at real,
    expires integer,
    marks text not null,
    data text not null
);
create index {prefix}records_listed on {prefix}records (listed_in, listed_at, key)
    where listed_in is not null;
create index {prefix}records_expiring on {prefix}records (expires) where expires is not null;

create table {prefix}blobs (
    key text not null primary key,
    written real not null,
    data blob not null
);

create table {prefix}metrics (
    minute integer not null,
    queue text not null,
    metric text not null,
    total real not null,
    size integer not null,
    highest real not null,
    primary key (minute, queue, metric)
) without rowid;

insert into {prefix}migrations values (1);

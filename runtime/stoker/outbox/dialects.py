"""The outbox table's SQL for each kind of database."""

from msgspec import Struct


class Dialect(Struct, frozen=True, kw_only=True):
    """What differs between databases."""

    name: str
    table: str
    now: str
    """The database's time in seconds, which producers and sweepers all share."""
    create: tuple[str, ...]
    state: str
    """A query for `ready`, `missing`, `denied` or `read-only`. It cannot fail a transaction."""
    has_written: str | None = None
    """A query for whether the transaction has written, if the database can tell."""
    creates_in_transaction: bool = False
    """Whether the table is created by the caller's connection, since no other could write."""


POSTGRESQL = Dialect(
    name="postgresql",
    table="stoker.outbox",
    now="extract(epoch FROM statement_timestamp())::float8",
    create=(
        "CREATE SCHEMA IF NOT EXISTS stoker",
        """CREATE TABLE IF NOT EXISTS stoker.outbox (
    id text PRIMARY KEY,
    target text NOT NULL,
    version integer NOT NULL,
    created double precision NOT NULL,
    due double precision NOT NULL,
    lease text,
    body text NOT NULL
)""",
        "CREATE INDEX IF NOT EXISTS outbox_due ON stoker.outbox (target, due)",
    ),
    state="""SELECT CASE
        WHEN current_setting('transaction_read_only')::boolean THEN 'read-only'
        WHEN to_regnamespace('stoker') IS NULL THEN 'missing'
        WHEN NOT has_schema_privilege('stoker', 'USAGE') THEN 'denied'
        WHEN to_regclass('stoker.outbox') IS NULL THEN 'missing'
        WHEN has_table_privilege(to_regclass('stoker.outbox'), 'INSERT') THEN 'ready'
        ELSE 'denied' END""",
    has_written="""SELECT txid_current_if_assigned() IS NOT NULL
        AND NOT current_setting('transaction_read_only')::boolean""",
)

SQLITE = Dialect(
    name="sqlite",
    table="stoker_outbox",
    now="((julianday('now') - 2440587.5) * 86400)",
    create=(
        """CREATE TABLE IF NOT EXISTS stoker_outbox (
    id TEXT PRIMARY KEY,
    target TEXT NOT NULL,
    version INTEGER NOT NULL,
    created REAL NOT NULL,
    due REAL NOT NULL,
    lease TEXT,
    body TEXT NOT NULL
)""",
        "CREATE INDEX IF NOT EXISTS stoker_outbox_due ON stoker_outbox (target, due)",
    ),
    state="""SELECT CASE count(*) WHEN 0 THEN 'missing' ELSE 'ready' END
        FROM sqlite_master WHERE type = 'table' AND name = 'stoker_outbox'""",
    creates_in_transaction=True,
)

MYSQL = Dialect(
    name="mysql",
    table="stoker_outbox",
    # UNIX_TIMESTAMP(NOW(6)) would be ambiguous for an hour when the clocks go back.
    now="(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)",
    create=(
        """CREATE TABLE IF NOT EXISTS stoker_outbox (
    id VARCHAR(64) PRIMARY KEY,
    target VARCHAR(700) NOT NULL,
    version INTEGER NOT NULL,
    created DOUBLE NOT NULL,
    due DOUBLE NOT NULL,
    lease VARCHAR(64),
    body LONGTEXT NOT NULL,
    INDEX stoker_outbox_due (target, due)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin""",
    ),
    state="""SELECT CASE count(*) WHEN 0 THEN 'missing' ELSE 'ready' END
        FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name = 'stoker_outbox'""",
)

DIALECTS = {"postgresql": POSTGRESQL, "sqlite": SQLITE, "mysql": MYSQL, "mariadb": MYSQL}
"""By the name that Django and SQLAlchemy both give the vendor."""

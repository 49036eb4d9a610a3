import sys

import pytest

from stoker import App, ConfigError
from stoker.api.app import connection_of
from stoker.backends.location import Location
from stoker.model.times import DAY, HOUR


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("postgres://app:pw@db:5432/shop", "postgresql://app:pw@db:5432/shop"),
        ("postgresql+psycopg://app@db/shop", "postgresql://app@db/shop"),
        ("postgresql+asyncpg://app@db/shop", "postgresql://app@db/shop"),
        (" POSTGIS://app@db/Shop?sslmode=require\r\n", "postgresql://app@db/Shop?sslmode=require"),
        ("postgresql:///shop?host=/run/postgresql", "postgresql:///shop?host=/run/postgresql"),
        ("postgresql://a:1,[::1]:2/shop", "postgresql://a:1,[::1]:2/shop"),
        ("Valkeys://:pw@cache/1", "rediss://:pw@cache/1"),
        ("sqlite+aiosqlite:////var/jobs.db", "sqlite:////var/jobs.db"),
        ("AWS", None),
        ("", None),
    ],
)
def test_a_url_is_read_as_its_writer_meant(written, meant):
    assert Location.choose(written).url == meant


def test_a_relative_sqlite_path_is_fixed_before_a_job_can_change_directory(tmp_path, monkeypatch):
    (folder := tmp_path / "my data #1?").mkdir()
    monkeypatch.chdir(folder)
    location = Location.choose("sqlite:///jobs.db")
    monkeypatch.chdir(tmp_path)
    assert Location.choose(location.url) == location
    location.connect().schema.migrate()
    assert (folder / "jobs.db").exists()


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("mysql://app:s3cret@db/shop", "must be aws, or a URL"),
        ("app:s3cret@db/shop", "must be aws, or a URL"),
        ("host=db password=s3cret", "must be aws, or a URL"),
        ("postgresql://app:x@s3cret@db/shop", "percent-encode"),
        ("postgresql://app:1/s3cret@db/shop", "percent-encode"),
        ("postgresql://app:x#s3cret@db/shop", "percent-encode"),
        ("postgresql://app:s3cret/shop", "USER:PASSWORD@HOST"),
        ("postgresql://app:s3cret%zz@db/shop", "%25"),
        ("postgresql://app:s3cret@db/shop?pgbouncer=true", "no connection option 'pgbouncer'"),
        ("redis+tls://:s3cret@cache/0", "rediss:// for TLS"),
        ("redis+sentinel://:s3cret@cache/0", "Sentinel is not supported"),
        ("redis://:s3cret", "USER:PASSWORD@HOST"),
        ("redis://:s3cret@cache/jobs", "database's number"),
        ("redis://:s3cret@cache/0?nonsense=1", r"options \(nonsense\)"),
        ("redis://:s3cret@cache/0?accept_data_loss=perhaps", "true or false"),
        ("sqlite://jobs.db", "sqlite:///jobs.db"),
        ("sqlite:///:memory:", "must be a file"),
        ("sqlite:///jobs.db?timeout=5", "only option is synchronous=normal"),
    ],
)
def test_a_wrong_url_gets_its_fix_and_is_not_quoted(url, fix):
    with pytest.raises(ConfigError, match=fix) as raised:
        Location.choose(url).connect()
    assert "s3cret" not in str(raised.value)
    assert raised.value.__context__ is None or raised.value.__suppress_context__


def test_a_redis_databases_identity_is_its_number_however_that_is_written():
    urls = "redis://a/3", "redis://b?db=3", "redis://a/0?db=3", "redis://a"
    assert [Location.choose(url).identity for url in urls] == ["redis:3:"] * 3 + ["redis:0:"]


def test_a_location_is_shown_without_its_secrets():
    location = Location.choose("postgres://app:s3cret@db:5/shop?password=s3cret", "Shop")
    assert str(location) == "the stack shop on postgresql://db:5/shop"
    assert "s3cret" not in repr(location)


@pytest.mark.parametrize(("kind", "driver"), [("postgres", "psycopg"), ("redis", "redis")])
def test_a_missing_driver_names_its_extra(monkeypatch, kind, driver):
    for name in [name for name in sys.modules if name.startswith(f"stoker.backends.{kind}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(ConfigError, match=rf"install the extra stoker\[{kind}\]"):
        Location.choose(f"{kind}://127.0.0.1:9/0").connect()


def test_the_environment_overrides_the_app(monkeypatch):
    connection = connection_of(App(backend="redis://cache/0"))
    assert connection.location.kind == "redis"
    monkeypatch.setenv("STOKER_BACKEND", "aws")
    assert connection.location.is_aws


@pytest.mark.parametrize(
    ("url", "chosen", "kept"),
    [
        ("sqlite:///jobs.db", None, 7 * DAY),
        ("postgresql://db/shop", HOUR, HOUR),
        ("redis://cache", None, 6 * HOUR),
        ("aws", HOUR, 15 * DAY),
        ("aws", 90 * DAY, 90 * DAY),
    ],
)
def test_the_app_chooses_the_retention_but_on_aws_cannot_shorten_it(monkeypatch, url, chosen, kept):
    monkeypatch.setenv("STOKER_STACK", "shop")
    assert connection_of(App(backend=url, retention=chosen)).engine.admin.retention == kept


def test_a_retention_too_short_to_recognize_a_duplicate_is_refused():
    with pytest.raises(ConfigError, match="at least 30 minutes"):
        App(retention=60)

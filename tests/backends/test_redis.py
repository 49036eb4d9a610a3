import pytest

from stoker import StackError
from stoker.backends.base import Finished, Outgoing, Record, Write
from stoker.backends.location import Location
from tests.support.servers import running_redis


def send(url):
    backend = Location.choose(url).connect()
    backend.queues.send("default", [Outgoing(body="x")])
    return backend


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        (("--appendonly", "no"), "`appendonly yes`"),
        (("--maxmemory-policy", "allkeys-lru"), "`maxmemory-policy noeviction`"),
    ],
)
def test_a_server_that_can_lose_jobs_is_refused_unless_the_risk_is_accepted(setting, fix):
    with running_redis(*setting) as server:
        with pytest.raises(StackError, match=fix):
            send(server.url)
        assert send(f"{server.url}?accept_data_loss=True").queues.depth("default").waiting == 1


@pytest.mark.parametrize(
    "options",
    [
        ("--maxmemory-policy", "volatile-lru"),
        ("--appendonly", "no", "--rename-command", "CONFIG", ""),
        ("--user", "default", "on", "nopass", "~stoker*", "+@all", "-config", "-info"),
    ],
)
def test_a_server_that_spares_stokers_keys_or_hides_its_settings_works(options):
    with running_redis(*options) as server:
        assert send(server.url).queues.depth("default").waiting == 1


def test_a_wrong_password_is_named_and_not_shown():
    with running_redis("--requirepass", "right") as server:
        with pytest.raises(StackError, match="check the user and the password") as raised:
            send(server.url.replace("://", "://:s3cret@"))
        assert "s3cret" not in str(raised.value)
        send(server.url.replace("://", "://:right@"))


def test_a_full_server_refuses_new_jobs_and_lets_workers_finish_the_rest():
    with running_redis() as server:
        backend = send(server.url)
        server.client().config_set("maxmemory", 1)
        with pytest.raises(StackError, match="raise maxmemory"):
            send(server.url)
        consumer = backend.consumer(backend, bool, True)
        [delivery] = consumer.exchange([], None, ["default"]).fetched
        write = Write(Record(key="k", version="1", data="{}"), None)
        assert consumer.exchange([Finished(delivery, write)], None, []).recorded == [True]


def test_a_killed_server_comes_back_with_its_jobs_and_its_clients():
    with running_redis("--appendfsync", "always") as server:
        backend = send(server.url)
        server.kill()
        server.start()
        assert [d.body for d in backend.queues.receive("default", most=9, wait=0, hide=9)] == ["x"]


def test_a_database_that_the_server_lacks_gets_its_fix(redis_server):
    with pytest.raises(StackError, match="a lower database number"):
        send(redis_server.url.removesuffix("0") + "99")


def test_keys_of_a_newer_version_are_refused(redis_server, redis_url):
    redis_server.client().set("stoker:version", 2)
    with pytest.raises(StackError, match="a newer Stoker"):
        send(redis_url)

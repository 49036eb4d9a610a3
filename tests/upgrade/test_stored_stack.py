"""Work that one version has stopped in every state, the other finishes."""

from collections import Counter

import msgspec
import pytest

import stoker
from stoker.backends.aws.sharding import to_item
from stoker.backends.base import Outgoing
from stoker.model.row import Row
from stoker.storage.payloads import Payloads
from stoker.storage.rows import Rows
from stoker.testing import harness
from tests.support.released import released
from tests.support.table import from_item
from tests.upgrade import snapshot
from tests.upgrade.shop import BIG, DAY, WIDE, define, queue_admin, stop_in_every_state

EVERYTHING = [
    *("done", "failed", f"failed+{len(BIG)}", f"failed+{len(WIDE)}", "slot"),
    *("delayed", "parked", f"parked+{len(BIG)}", "queued", f"queued+{len(BIG)}"),
    *("crashed", "backing off", "parked for a retry", "paused", "transaction item"),
    *("dead letter", "hook:dead letter", "unique", "debounced", "order 1", "order 2"),
    *("lock holder", *(f"locked out {n}" for n in range(3)), *(f"rate {n}" for n in range(5))),
    *("link 1", "link 2", "link 3a", "link 3b", "link 4"),
    *(*(f"member {n}" for n in range(120)), "then", "finally"),
    *("good member", "bad member", "then, after a retry"),
]


@pytest.fixture
def stoker_app():
    return stoker.App()


def finish(shop, jobs):
    assert shop.once.dispatch("a second unique call") == "holder"
    shop.plain.using(id="done").dispatch("done")
    jobs.tick()
    jobs.advance(600)
    assert "paused" not in shop.ran
    queue_admin(jobs).resume("mail")
    jobs.advance(DAY / 2)
    jobs.tick()
    jobs.finish()
    for key in list(jobs.stack.store.records):
        if key.startswith("job:") and jobs.job(job_id := key[4:]).state == "failed":
            jobs.retry(job_id)
    jobs.finish()


def check(ran, jobs):
    assert Counter(ran) == Counter(EVERYTHING)
    for prefix in ("order", "link"):
        steps = [name for name in ran if name.startswith(prefix)]
        assert steps == sorted(steps)
    assert not jobs.stack.blobs.objects


def test_this_version_finishes_the_stack_that_the_released_one_stored():
    shop, stored = define(stoker), snapshot.read(snapshot.RELEASED_STACK)
    with harness(shop.app) as jobs:
        snapshot.load(stored, jobs.stack, record=from_item, outgoing=Outgoing)
        finish(shop, jobs)
        check(stored["ran"] + shop.ran, jobs)


def test_every_row_gets_the_index_keys_and_the_expiry_that_the_released_version_gave_it(jobs):
    items = snapshot.read(snapshot.RELEASED_STACK)["items"]
    kinds = {kind.kind: kind for kind in Row.__subclasses__()}
    rows = Rows(jobs.stack.backend, Payloads(jobs.stack.backend))
    for old in items:
        row = msgspec.json.decode(old["data"], type=kinds[old["key"].partition(":")[0]])
        new = to_item(rows.record(old["key"], row))
        assert (new.shelf, new.place) == (old["shelf"], old["place"])
        assert new.expires == old["expires"] or row.kind == "limit"  # Its rule has changed since.


def test_after_a_rollback_the_released_version_finishes_what_this_one_stored():
    new, old, ports = define(stoker), define(released()), released("ports")
    with harness(new.app) as jobs:
        stop_in_every_state(new, jobs)
        stored = snapshot.dump(jobs.stack, to_item)
    with released("testing").harness(old.app) as jobs:
        snapshot.load(stored, jobs.stack, record=ports.Record, outgoing=ports.Outgoing)
        finish(old, jobs)
        check(new.ran + old.ran, jobs)
        assert not jobs.events(released("core.events").Trouble)

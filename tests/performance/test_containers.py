"""Fresh processes against the stub, on this environment's packages. No test here reads a time."""

import re
import sys

import pytest

from benchmarks.manual import updated
from benchmarks.packages import ROOT, Package
from benchmarks.stub import serving
from benchmarks.tables import Tables
from stoker.backends.system import THREADS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc.")

HERE = Package(sys.executable, ROOT)


@pytest.fixture(scope="module")
def stub():
    with serving() as stub:
        yield stub


def three_jobs(stub, handler, failing=False):
    with HERE.container(stub, handler, failing=failing) as container:
        modules = container.give(3).modules
        assert container.lines_logged() == 3
    return stub.take_calls(), modules


def test_a_success_is_two_writes_and_one_log_line_and_imports_no_boto3(stub):
    calls, modules = three_jobs(stub, "tracked")
    assert calls.pop("GetItem") >= 1
    assert calls == {"PutItem": 6}
    assert {"boto3", "asyncio", "cronsim", "stoker.testing"}.isdisjoint(modules)


@pytest.mark.parametrize("handler", ["tracked", "untracked"])
def test_an_attempt_that_must_retry_is_three_calls(stub, handler):
    calls, _ = three_jobs(stub, handler, failing=True)
    calls.pop("GetItem")
    assert calls == {"PutItem": 6, "ChangeMessageVisibility": 3}


def test_an_untracked_success_makes_no_call_and_loads_no_sdk(stub):
    calls, modules = three_jobs(stub, "untracked")
    assert calls == {}
    # Powertools imports botocore's top-level package, which holds none of the SDK.
    sdk = ("botocore.", "boto3", "pynamodb", "urllib3")
    assert [module for module in modules if module.startswith(sdk)] == []


def test_bulk_dispatch_takes_a_request_for_ten_calls(stub):
    HERE.run(stub, "loads", "bulk", 2_000)
    calls = stub.take_calls()
    assert calls.pop("GetQueueUrl") <= THREADS
    assert calls == {"SendMessageBatch": 200}


def test_new_figures_replace_only_the_tables_with_their_headings():
    page = "Python 3.1 on Linux, old.\n\n| A |\n|-|\n| 1 |\n| 2 |\n\nText.\n\n| B |\n|-|\n| 3 |\n"
    printed = "Python 3.2 on Linux, new.\n\n| A |\n|-|\n| 4 |\n\n| C |\n|-|\n| 5 |"

    assert updated(page, printed) == (
        "Python 3.2 on Linux, new.\n\n| A |\n|-|\n| 4 |\n\nText.\n\n| B |\n|-|\n| 3 |\n"
    )


def test_the_benchmarks_print_the_tables_that_the_manual_holds():
    tables = Tables(HERE, HERE)
    printed = [
        *tables.ratios(rounds=2, turns=1).split("\n\n"),
        tables.profile(jobs=30),
        tables.endurance(jobs=10),
        tables.load("loads tick", "Schedules", [10]),
        tables.load("loads parked", "Parked jobs", [10]),
    ]
    manual = (ROOT / "docs/performance.md").read_text().splitlines()
    for heading, _, *rows in map(str.splitlines, printed):
        assert heading in manual
        assert rows
        assert all(re.search(r"\| [\d.,]+( ms| MB|%)? \|", row) for row in rows)

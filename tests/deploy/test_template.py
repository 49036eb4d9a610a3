"""What the template promises, beyond what `stoker doctor` checks."""

import re
from math import nan

import pytest

from stoker.backends.aws.limits import RETENTION
from stoker.backends.aws.log import NAMESPACE, STACK_WIDE
from stoker.backends.aws.table import Item
from stoker.deploy.template import Template
from tests.deploy.permissions import QUEUES, TEMPLATE, grants
from tests.deploy.support import ROOT

RESOURCES = TEMPLATE.document["Resources"]
STORES = ("AWS::SQS::Queue", "AWS::DynamoDB::Table", "AWS::S3::Bucket")
WORK_QUEUES = {name: it for name, it in QUEUES.items() if not name.startswith("dead")}
ALARMS = TEMPLATE.resources("AWS::CloudWatch::Alarm") | Template(
    ROOT / "queue-alarms.yaml"
).resources("AWS::CloudWatch::Alarm")


def properties(name):
    return RESOURCES[name]["Properties"]


def breaches(alarm, **readings):
    """An alarm's verdict on each period, from a list of readings for each metric. Others read 0."""
    first, *queries = ALARMS[alarm]["Metrics"]
    periods = max(map(len, readings.values()))
    values = {it["Id"]: readings.pop(it["Id"], [0] * periods) for it in queries}
    assert not readings

    def evaluate(expression, period):
        expression = re.sub("AND|OR", lambda word: word[0].lower(), expression)
        functions = {
            "IF": lambda test, yes, no: yes if test else no,
            "FILL": lambda value, _: value,
            "DIFF": lambda id: values[id][period] - values[id][period - 1] if period else nan,
        }
        now = {id: series[period] for id, series in values.items()}
        return eval(re.sub(r"DIFF\((\w+)\)", r"DIFF('\1')", expression), functions | now)

    for query in queries:
        if "Expression" in query:
            values[query["Id"]] = [evaluate(query["Expression"], it) for it in range(periods)]
    threshold = TEMPLATE.value(ALARMS[alarm]["Threshold"])
    return [evaluate(first["Expression"], period) > threshold for period in range(periods)]


def rings(alarm, **readings):
    """An alarm's verdict on readings that stay the same."""
    return breaches(alarm, **{id: [value] * 2 for id, value in readings.items()})[-1]


def test_whatever_holds_jobs_outlives_the_stack_but_not_a_failed_create():
    stores = [RESOURCES[name] for name in TEMPLATE.resources(*STORES)]

    assert len(stores) == 8
    assert {(it["DeletionPolicy"], it["UpdateReplacePolicy"]) for it in stores} == {
        ("RetainExceptOnCreate", "Retain")
    }
    assert "LifecycleConfiguration" not in properties("Payloads")


def test_whatever_holds_jobs_is_encrypted_and_private():
    assert all(properties(queue)["SqsManagedSseEnabled"] for queue in QUEUES.values())
    assert properties("Table")["SSESpecification"]["SSEEnabled"]
    assert properties("Table")["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]
    assert properties("Payloads")["BucketEncryption"]
    assert list(properties("Payloads")["PublicAccessBlockConfiguration"].values()) == [True] * 4
    [rule] = properties("PayloadsOverTls")["PolicyDocument"]["Statement"]
    assert (rule["Effect"], rule["Condition"]) == (
        "Deny",
        {"Bool": {"aws:SecureTransport": "false"}},
    )


def test_the_table_is_the_one_that_the_code_expects():
    table, [index] = properties("Table"), properties("Table")["GlobalSecondaryIndexes"]

    assert [key["AttributeName"] for key in (*table["KeySchema"], *index["KeySchema"])] == [
        attribute.attr_name for attribute in (Item.key, Item.shelf, Item.place)
    ]
    assert index["IndexName"] == Item.shelves.Meta.index_name
    assert table["TimeToLiveSpecification"]["AttributeName"] == Item.expires.attr_name


@pytest.mark.parametrize("name", WORK_QUEUES)
def test_a_queue_has_its_own_concurrency_permissions_and_alarms(name):
    resource, queue = QUEUES[name], TEMPLATE.deployment().queues[name]
    [mapping] = queue.mappings
    events = properties(mapping.function.name)["Events"].values()
    [event] = [it for it in events if TEMPLATE.value(it["Properties"]["Queue"]) == resource]

    assert event["Properties"]["ScalingConfig"]["MaximumConcurrency"] >= 2
    assert queue.visibility >= 6 * mapping.function.timeout
    assert queue.visibility * queue.redrive.receives < RETENTION * 2 / 3
    assert ("sqs:SendMessage", resource) in grants("ProducerPolicy")
    assert TEMPLATE.value(properties(f"{resource}Alarms")["Parameters"]["Queue"]) == resource


def test_alarms_watch_the_metrics_that_the_code_counts_for_the_whole_stack():
    watched = {it["MetricName"] for it in ALARMS.values() if it.get("Namespace") == NAMESPACE}

    assert watched == {*STACK_WIDE, "Ticks"}
    assert ALARMS["SilentSchedulerAlarm"]["TreatMissingData"] == "breaching"
    assert all(alarm["AlarmActions"] for alarm in ALARMS.values())


@pytest.mark.parametrize(
    ("alarm", "readings", "expected"),
    [
        pytest.param("StuckAlarm", {"waiting": 3}, True, id="no consumer"),
        pytest.param("StuckAlarm", {"in_flight": 1}, False, id="a back-off"),
        pytest.param("StuckAlarm", {"waiting": 3, "in_flight": 1}, False, id="a FIFO back-off"),
        pytest.param("StuckAlarm", {"waiting": 900, "deleted": 40}, False, id="a moving backlog"),
        pytest.param("WeekOldAlarm", {"waiting": 1, "age": 604_800}, True, id="a week's backlog"),
        pytest.param("WeekOldAlarm", {"waiting": 1, "age": 604_799}, False, id="not yet a week"),
        pytest.param("WeekOldAlarm", {"age": 700_000}, False, id="a long FIFO back-off"),
        pytest.param("RunawayAlarm", {"worker": 249_000, "long": 2_000}, True, id="a runaway"),
        pytest.param("RunawayAlarm", {"worker": 9_000}, False, id="a busy hour"),
        pytest.param("BrokenWorkersAlarm", {"runs": 1, "errors": 1}, True, id="a bad deploy"),
        pytest.param("BrokenWorkersAlarm", {"runs": 99, "errors": 1}, False, id="recycling"),
        pytest.param("BrokenWorkersAlarm", {"long_throttles": 1}, True, id="throttling"),
        pytest.param("OldDeadLettersAlarm", {"age": 900}, True, id="a dead letter stays"),
        pytest.param("OldDeadLettersAlarm", {"fifo_age": 900}, True, id="a FIFO one stays"),
        pytest.param("OldDeadLettersAlarm", {"in_flight": 1}, True, id="one is never stored"),
        pytest.param(
            "OldDeadLettersAlarm", {"age": 60, "in_flight": 9, "deleted": 40}, False, id="collected"
        ),
    ],
)
def test_an_alarm_rings_for_a_fault_and_not_for_waiting(alarm, readings, expected):
    assert rings(alarm, **readings) is expected


@pytest.mark.parametrize("prefix", ["", "long_"])
@pytest.mark.parametrize(
    ("runs", "errors", "replaced", "count"),
    [
        pytest.param([1, 1, 1, 0], [1, 1, 1, 0], [1, 1, 1, 0], 0, id="every job times out"),
        pytest.param([3, 0, 2, 0], [3, 0, 2, 0], [0, 3, 0, 2], 0, id="counted a period late"),
        pytest.param([4, 1, 1, 0], [4, 1, 1, 0], [1, 3, 1, 1], 0, id="split between periods"),
        pytest.param([9, 9, 9, 0], [9, 9, 9, 0], [1, 1, 1, 0], 3, id="crashes beside timeouts"),
        pytest.param([1, 0, 1, 0], [1, 0, 1, 0], [0, 0, 0, 0], 2, id="a bad deploy"),
    ],
)
def test_a_replaced_process_is_not_a_crash(prefix, runs, errors, replaced, count):
    readings = {f"{prefix}runs": runs, f"{prefix}errors": errors, f"{prefix}replaced": replaced}

    assert sum(breaches("BrokenWorkersAlarm", **readings)) == count


def test_one_functions_replacements_do_not_hide_anothers_crashes():
    assert rings("BrokenWorkersAlarm", long_runs=1, long_errors=1, runs=50, errors=9, replaced=9)


def test_an_alarm_rings_before_a_queue_reaches_the_in_flight_quota():
    alarm = ALARMS["InFlightAlarm"]

    assert alarm["MetricName"] == "ApproximateNumberOfMessagesNotVisible"
    assert alarm["ComparisonOperator"] == "GreaterThanThreshold"
    assert 60_000 < alarm["Threshold"] < 120_000


def test_the_alarms_fit_cloudwatchs_limit_and_the_manual_counts_them():
    def metrics(template):
        alarms = template.resources("AWS::CloudWatch::Alarm").values()
        return [sum("MetricStat" in it for it in alarm.get("Metrics", ())) or 1 for alarm in alarms]

    counts = metrics(TEMPLATE) + metrics(Template(ROOT / "queue-alarms.yaml")) * len(WORK_QUEUES)

    assert max(counts) <= 10
    assert f"Alarms: {sum(counts)} metrics" in (ROOT / "docs/cost.md").read_text()

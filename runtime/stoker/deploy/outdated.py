"""Checking that a project's copy of Stoker's template has all that this version relies on."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from stoker.deploy.doctor import Finding
from stoker.deploy.template import Properties, Template

_ALARM = "AWS::CloudWatch::Alarm"
_SCHEDULER_ACTIONS = {
    "dynamodb:Scan": "on the table's index, which a tick needs to find the jobs that were held "
    "on a renamed queue",
    "sqs:ChangeMessageVisibility": "on the queues, which a tick needs to wake a FIFO job that "
    "waits for a limit",
}
_FIX = (
    "Run `stoker template`. If it keeps an edit of yours, copy {} from the {} "
    "that `stoker init` writes in a new folder."
)


def examine_alarms(template: Template) -> Iterator[Finding]:
    """Yield what the alarms lack. A project without Stoker's alarms is watched some other way."""
    alarms = template.resources(_ALARM)
    broken = _metrics(alarms.get("BrokenWorkersAlarm"))
    if "Errors" in broken and "Replaced" not in broken:
        yield Finding(
            "alarms",
            "BrokenWorkersAlarm does not subtract Replaced from Lambda's Errors, "
            "so it counts a job's timeout as a crash.",
            _FIX.format("BrokenWorkersAlarm", "template.yaml"),
        )
    if "DeadLettersAlarm" in alarms and "OldDeadLettersAlarm" not in alarms:
        yield Finding(
            "alarms",
            "No alarm watches the age of dead letters, so they can expire unseen.",
            _FIX.format("OldDeadLettersAlarm", "template.yaml"),
        )
    for path in template.queue_alarm_files():
        if "InFlightAlarm" not in Template(path).resources(_ALARM):
            yield Finding(
                "alarms",
                f"{path.name} has no alarm for SQS's quota of messages in flight, "
                "at which a queue's jobs stall.",
                _FIX.format("InFlightAlarm", "queue-alarms.yaml"),
            )


def examine_policies(template: Template) -> Iterator[Finding]:
    """Yield what Stoker's policies lack, if the project uses them."""
    actions = template.actions("SchedulerPolicy")
    for needed, purpose in _SCHEDULER_ACTIONS.items():
        if actions and not any(fnmatchcase(needed.lower(), action.lower()) for action in actions):
            yield Finding(
                "permissions",
                f"SchedulerPolicy does not allow {needed} {purpose}.",
                _FIX.format("SchedulerPolicy and OperatorPolicy", "template.yaml"),
            )


def _metrics(node: Properties | list[Any] | None) -> list[object]:
    """The names of the metrics anywhere in an alarm."""
    match node:
        case {"MetricName": name}:
            return [name]
        case dict():
            return _metrics(list(node.values()))
        case list():
            return [name for item in node for name in _metrics(item)]
    return []

"""docs/cdk-and-terraform.md lists what the template has."""

import re

import pytest

from stoker.deploy.generation.project import new_files
from stoker.deploy.template import Template
from tests.deploy.permissions import grants
from tests.deploy.support import ROOT

PAGE = (ROOT / "docs/cdk-and-terraform.md").read_text()
RESOURCES = {
    "SQS queue, for each of the app's": ("DefaultQueue",),
    "SQS queue, for each FIFO one": ("OrdersQueue",),
    "Dead-letter queue": ("DeadQueue",),
    "FIFO dead-letter queue": ("DeadFifoQueue",),
    "DynamoDB table": ("Table",),
    "S3 bucket": ("Payloads",),
    "Worker function": ("Worker",),
    "Mapping, from each queue to a worker": ("Worker", "Events"),
    "Scheduler function": ("Scheduler",),
    "EventBridge schedule, which invokes the scheduler": ("Scheduler", "Events"),
}
TARGETS = {
    "The app's queues": ["HighQueue", "DefaultQueue", "LongQueue", "OrdersQueue"],
    "`<stack>-dead`": ["DeadQueue"],
    "Both dead-letter queues": ["DeadQueue", "DeadFifoQueue"],
    "The table": ["Table"],
    "The index": ["Table/index/shelves"],
    "The bucket": ["Payloads"],
    "The bucket's `payloads/*`": ["Payloads/payloads/*"],
}
NOT_NEEDED = ("IAM::", "CloudWatch::", "CloudFormation::", "SNS::", "Logs::", "BucketPolicy")


def table(heading):
    lines = PAGE.partition(f"## {heading}")[2].partition("\n## ")[0].splitlines()
    return [[it.strip() for it in line.split("|")[1:-1]] for line in lines if "|" in line][2:]


def settings(node, key=None):
    """Each value anywhere in a resource, as `Key=value`."""
    if isinstance(node, dict):
        return {it for name, value in node.items() for it in settings(value, name)}
    if isinstance(node, list):
        return {it for item in node for it in settings(item, key)}
    return {f"{key}={str(node).lower() if isinstance(node, bool) else node}"}


def test_the_page_has_each_resource_with_the_templates_name_and_settings(tmp_path):
    path = tmp_path / "template.yaml"
    path.write_text(new_files(["default", "orders.fifo"])["template.yaml"])
    template = Template(path)
    kinds = {it["Type"] for it in template.document["Resources"].values()}
    needed = template.resources(*(it for it in kinds if not any(n in it for n in NOT_NEEDED)))
    rows = table("Resources")

    assert {RESOURCES[row[0]][0] for row in rows} == set(needed)
    for title, name, text in rows:
        resource, *part = RESOURCES[title]
        properties = needed[resource][part[0]] if part else needed[resource]
        assert set(re.findall(r"`(\w+=.*?)`", text)) <= settings(properties), title
        if given := properties.get("QueueName") or properties.get("TableName"):
            assert f"`{re.sub('default|orders', '<queue>', template.value(given))}`" == name


@pytest.mark.parametrize("role", ["producer", "worker", "scheduler"])
def test_the_page_has_exactly_the_permissions_of_each_policy(role):
    listed = {
        (action, resource)
        for target, actions, roles in table("Permissions")
        if role in roles
        for action in re.findall("`(.*?)`", actions)
        for resource in TARGETS[target]
    }

    assert listed == grants(f"{role.title()}Policy")

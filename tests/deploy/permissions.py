"""Recording AWS calls as IAM sees them, and judging them by the template's policies."""

import re
from contextlib import contextmanager
from fnmatch import fnmatchcase
from unittest.mock import patch

from botocore.client import BaseClient

from stoker.deploy.template import STACK, Template
from tests.deploy.support import ROOT

TEMPLATE = Template(ROOT / "template.yaml")
POLICIES = TEMPLATE.resources("AWS::IAM::ManagedPolicy")
QUEUES = {
    TEMPLATE.value(queue["QueueName"]).removeprefix(f"{STACK}-"): name
    for name, queue in TEMPLATE.resources("AWS::SQS::Queue").items()
}
ACTIONS = {"SendMessageBatch": "SendMessage", "ListObjectsV2": "ListBucket"}
DOCTOR = {
    "cloudformation:DescribeStackResource",
    "lambda:GetAccountSettings",
    "lambda:GetFunctionConfiguration",
    "lambda:GetFunctionRecursionConfig",
    "lambda:ListEventSourceMappings",
}
NETWORK = {"ec2:DescribeRouteTables", "ec2:DescribeSecurityGroups", "ec2:DescribeVpcEndpoints"}
"""What the doctor also calls, for functions in a VPC."""


@contextmanager
def recording(stack, calls):
    """Adds each call as its action and its resource, which is named as in the template."""
    send = BaseClient._make_api_call

    def record(client, operation, given):
        service = client.meta.service_model.service_name
        action = f"{service}:{ACTIONS.get(operation, operation)}"
        calls.add((action, _resource(stack, service, given)))
        return send(client, operation, given)

    with patch.object(BaseClient, "_make_api_call", record):
        yield


def grants(policy):
    return {
        (action, _spell(resource))
        for statement in POLICIES[policy]["PolicyDocument"]["Statement"]
        for action in statement["Action"]
        for resource in _listed(statement["Resource"])
    }


def denied(policy, calls):
    allowed = grants(policy)
    return {
        (action, resource)
        for action, resource in calls
        if not any(action == a and fnmatchcase(resource, pattern) for a, pattern in allowed)
    }


def _resource(stack, service, given):
    match service, given:
        case "sqs", {"QueueName": name} | {"QueueUrl": name}:
            return QUEUES[name.rpartition("/")[2].removeprefix(f"{stack}-")]
        case "dynamodb", {"IndexName": index}:
            return f"Table/index/{index}"
        case "dynamodb", _:
            return "Table"
        case "s3", {"Key": key}:
            return f"Payloads/{key}"
        case "s3", _:
            return "Payloads"
        case "lambda", {"FunctionName": name}:
            return re.search("LongWorker|Worker|Scheduler", name)[0]
        case "cloudformation", _:
            return "AWS::StackId"
    return "*"


def _spell(resource):
    match resource:
        case {"Fn::Sub": text}:
            return re.sub(r"\$\{(\w+)\.Arn\}", r"\1", text)
        case {"Fn::GetAtt": name} | {"Ref": name}:
            return name.removesuffix(".Arn")
    return resource


def _listed(value):
    return value if isinstance(value, list) else [value]

"""Reading the settings of a deployed stack."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from botocore.exceptions import ClientError

from stoker.backends.aws.stack import Stack
from stoker.deploy.deployment import Deployment, Function, Mapping, Network, Queue, Redrive
from stoker.deploy.template import SCHEDULER
from stoker.secrets import VARIABLE

_STOPPED = ("Disabled", "Disabling", "Deleting")


class Deployed:
    """Reads a stack's settings through AWS's APIs."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._function = cache(self._read_function)

    def deployment(self, queues: Iterable[str]) -> Deployment:
        """Return the settings of the scheduler, and of those of these queues that exist."""
        return Deployment(
            where=f"the stack {self._stack.name}",
            queues={name: queue for name in queues if (queue := self._queue(name))},
            scheduler=self._scheduler(),
        )

    def concurrency_quota(self) -> int:
        """Return how many invocations the account can run at once, apart from reserved ones."""
        with self._stack.calling("the concurrency quota"):
            limits = self._stack.client("lambda").get_account_settings()["AccountLimit"]
        return int(limits["UnreservedConcurrentExecutions"])

    def _queue(self, name: str) -> Queue | None:
        with self._stack.calling(f"the queue {name!r}"):
            sqs = self._stack.client("sqs")
            try:
                url = sqs.get_queue_url(QueueName=self._stack.queue_name(name))["QueueUrl"]
            except sqs.exceptions.QueueDoesNotExist:
                return None
            found = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        policy = json.loads(found.get("RedrivePolicy") or "{}")
        return Queue(
            name=name,
            visibility=int(found["VisibilityTimeout"]),
            retention=int(found["MessageRetentionPeriod"]),
            redrive=self._redrive(policy) if policy else None,
            mappings=self._mappings(found["QueueArn"]),
        )

    def _redrive(self, policy: dict[str, Any]) -> Redrive:
        target = self._stack.queue_of(policy["deadLetterTargetArn"])
        return Redrive(target=target, receives=int(policy["maxReceiveCount"]))

    def _mappings(self, queue_arn: str) -> tuple[Mapping, ...]:
        with self._stack.calling("the event source mappings"):
            paginator = self._stack.client("lambda").get_paginator("list_event_source_mappings")
            found = paginator.paginate(EventSourceArn=queue_arn).build_full_result()
        return tuple(
            Mapping(
                function=self._function(it["FunctionArn"].split(":")[6]),
                enabled=it["State"] not in _STOPPED,
                batch_size=it["BatchSize"],
                reports_failures="ReportBatchItemFailures" in it.get("FunctionResponseTypes", ()),
                concurrency=it.get("ScalingConfig", {}).get("MaximumConcurrency"),
            )
            for it in found.get("EventSourceMappings", ())
        )

    def _scheduler(self) -> Function | None:
        with self._stack.calling("the resources"):
            try:
                answer = self._stack.client("cloudformation").describe_stack_resource(
                    StackName=self._stack.name, LogicalResourceId=SCHEDULER
                )
            except ClientError as error:
                if error.response["Error"]["Code"] == "ValidationError":
                    return None  # Its ticks come from elsewhere, or not at all.
                raise
        return self._function(answer["StackResourceDetail"]["PhysicalResourceId"])

    def _read_function(self, name: str) -> Function:
        with self._stack.calling(f"the function {name}"):
            client = self._stack.client("lambda")
            found = client.get_function_configuration(FunctionName=name)
            image = found.get("ImageConfigResponse", {}).get("ImageConfig", {})
            environment = found.get("Environment", {})
            return Function(
                name=name,
                handler=found.get("Handler") or next(iter(image.get("Command", ())), None),
                timeout=found["Timeout"],
                recursion=client.get_function_recursion_config(FunctionName=name)["RecursiveLoop"],
                log_level=found.get("LoggingConfig", {}).get("ApplicationLogLevel"),
                secrets=(
                    None  # The variables are encrypted with a key that this caller may not use.
                    if "Error" in environment
                    else environment.get("Variables", {}).get(VARIABLE, "")
                ),
                network=_network(found.get("VpcConfig", {})),
            )


def _network(config: dict[str, Any]) -> Network | None:
    if not config.get("SubnetIds"):
        return None
    return Network(
        vpc=config.get("VpcId", ""),
        subnets=tuple(sorted(config["SubnetIds"])),
        groups=tuple(sorted(config["SecurityGroupIds"])),
    )

"""Checking that functions in a VPC can be connected to it, and can reach AWS from it."""

from collections.abc import Collection, Iterator
from typing import Any

from stoker.backends.aws.stack import Stack
from stoker.deploy.deployment import Network
from stoker.deploy.doctor import Finding
from stoker.deploy.template import Template

SERVICES = ("sqs", "dynamodb", "s3")

_HTTPS = 443

Described = dict[str, Any]
"""One resource, as EC2 describes it."""


def examine_roles(template: Template) -> Iterator[Finding]:
    """Yield a finding for each function in a VPC whose role cannot make a network interface."""
    for name, function in template.resources("AWS::Serverless::Function").items():
        if "VpcConfig" in function and template.allows(name, "ec2:CreateNetworkInterface") is False:
            yield Finding(
                "network",
                f"{name} has a VpcConfig, but its role does not allow ec2:CreateNetworkInterface.",
                "Run `stoker template`, and keep NetworkPolicy in the role's ManagedPolicyArns.",
            )


def examine_network(stack: Stack, network: Network, services: Collection[str]) -> Iterator[Finding]:
    """Yield what keeps functions in these subnets from reaching these services."""
    in_vpc = [{"Name": "vpc-id", "Values": [network.vpc]}]
    tables = _describe(stack, "route_tables", "RouteTables", Filters=in_vpc)
    endpoints = _describe(stack, "vpc_endpoints", "VpcEndpoints", Filters=in_vpc)
    groups = _describe(stack, "security_groups", "SecurityGroups", GroupIds=list(network.groups))
    for subnet in network.subnets:
        table = _table_of(subnet, tables)
        exits = [it for it in table.get("Routes", ()) if _is_default_route(it)]
        if any(not it.get("GatewayId", "").startswith("igw-") for it in exits):
            continue
        if lacking := [it for it in services if not _has_endpoint(it, table, endpoints)]:
            why = "is public, where a function gets no public address" if exits else "has no NAT"
            yield Finding(
                "network",
                f"The subnet {subnet} {why}, and has no endpoint for {', '.join(lacking)}, "
                "so a function in it will time out.",
                "Use private subnets with a route to a NAT gateway, or add those VPC endpoints.",
            )
    if not any(_allows_https(rule) for it in groups for rule in it.get("IpPermissionsEgress", ())):
        yield Finding(
            "network",
            f"No rule of {', '.join(network.groups)} lets HTTPS out, so AWS cannot be reached.",
            f"Allow outbound TCP on port {_HTTPS}.",
        )


def _describe(stack: Stack, what: str, key: str, **filters: object) -> list[Described]:
    with stack.calling(f"the {what.replace('_', ' ')}"):
        pages = stack.client("ec2").get_paginator(f"describe_{what}").paginate(**filters)
        return list(pages.build_full_result().get(key, ()))


def _table_of(subnet: str, tables: list[Described]) -> Described:
    """A subnet that is associated with no route table uses the VPC's main one."""
    links = [(link, table) for table in tables for link in table.get("Associations", ())]
    own = [table for link, table in links if link.get("SubnetId") == subnet]
    return next(iter(own or [table for link, table in links if link.get("Main")]), {})


def _is_default_route(route: Described) -> bool:
    return route.get("DestinationCidrBlock") == "0.0.0.0/0" and route.get("State") != "blackhole"


def _has_endpoint(service: str, table: Described, endpoints: list[Described]) -> bool:
    return any(
        it["VpcEndpointType"] != "Gateway" or table.get("RouteTableId") in it["RouteTableIds"]
        for it in endpoints
        if it["ServiceName"].endswith(f".{service}")
    )


def _allows_https(rule: Described) -> bool:
    if rule["IpProtocol"] in ("tcp", "6"):
        return bool(rule["FromPort"] <= _HTTPS <= rule["ToPort"])
    return bool(rule["IpProtocol"] == "-1")

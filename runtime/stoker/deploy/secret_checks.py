"""Checking that the functions will get the project's secrets. No value is ever read."""

from collections.abc import Collection, Iterator
from pathlib import Path

from stoker.backends.aws.stack import Stack
from stoker.deploy.deployment import Deployment
from stoker.deploy.doctor import Finding
from stoker.deploy.generation.project import read
from stoker.deploy.generation.startup import STARTUP, loads_secrets
from stoker.deploy.settings import arn_of
from stoker.deploy.template import Template
from stoker.secrets import VARIABLE, Secret

_ACTIONS = {"secretsmanager": "secretsmanager:GetSecretValue", "ssm": "ssm:GetParameter"}


def examine_startup(root: Path, secrets: Collection[Secret]) -> Iterator[Finding]:
    """Yield a finding if nothing loads the secrets before the app is imported."""
    if secrets and not loads_secrets(read(root / STARTUP) or ""):
        yield Finding(
            "secrets",
            f"The project has secrets, but {STARTUP} does not call load_secrets().",
            "Run `stoker template`, which adds the call.",
        )


def examine_variables(deployment: Deployment, secrets: Collection[Secret]) -> Iterator[Finding]:
    """Yield a finding for each function that is not told of every secret."""
    for function in deployment.functions:
        if function.secrets is None:
            continue
        if lacking := [it.variable for it in secrets if str(it) not in function.secrets.split()]:
            yield Finding(
                "secrets",
                f"{function.name}'s {VARIABLE} does not have {', '.join(lacking)} "
                "as pyproject.toml does.",
                "Run `stoker template`, and deploy.",
            )


def examine_permissions(template: Template, secrets: Collection[Secret]) -> Iterator[Finding]:
    """Yield a finding for each function whose role is known not to allow reading a secret."""
    for function in template.deployment().functions:
        if denied := [
            it.variable
            for it in secrets
            if template.allows(function.name, _ACTIONS[it.store], arn_of(it)) is False
        ]:
            yield Finding(
                "secrets",
                f"{function.name}'s role may not read {', '.join(denied)}.",
                "Run `stoker template`, and keep SecretsPolicy in the role's ManagedPolicyArns.",
            )


def examine_stored(stack: Stack, secrets: Collection[Secret]) -> Iterator[Finding]:
    """Yield a finding for each secret that is not in its store."""
    for secret in secrets:
        with stack.calling(f"the secret {secret.variable}"):
            exists = _exists(stack, secret.store, name := secret.id_in(stack.name))
        if not exists:
            yield Finding(
                "secrets",
                f"{secret.variable} is read from {secret.store}:{name}, which does not exist, "
                "so no function can start.",
                "Create it in the stack's account and region.",
            )


def _exists(stack: Stack, store: str, name: str) -> bool:
    client = stack.client(store)
    if store == "ssm":
        if name.startswith("arn:"):  # It may be another account's, which cannot be listed.
            return True
        filters = [{"Key": "Name", "Option": "Equals", "Values": [name]}]
        pages = client.get_paginator("describe_parameters").paginate(ParameterFilters=filters)
        return any(page["Parameters"] for page in pages)
    try:
        return not client.describe_secret(SecretId=name).get("DeletedDate")
    except client.exceptions.ResourceNotFoundException:
        return False

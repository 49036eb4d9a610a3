"""`stoker doctor`."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from msgspec.structs import asdict

from stoker.api.loading import project
from stoker.backends.aws.stack import LOCAL, Stack
from stoker.cli.output import json_option, note, print_json, say
from stoker.cli.session import Session, SessionCommand
from stoker.deploy import network, secret_checks, sources
from stoker.deploy.deployed import Deployed
from stoker.deploy.deployment import Deployment
from stoker.deploy.doctor import (
    Finding,
    dead_queues,
    examine,
    examine_hints,
    examine_quota,
    examine_schedule,
    examine_ticks,
)
from stoker.deploy.environments import examine_environments
from stoker.deploy.imports import ImportGraph
from stoker.deploy.outdated import examine_alarms, examine_policies
from stoker.deploy.settings import Settings
from stoker.deploy.template import Template
from stoker.model.errors import ConfigError, StackError
from stoker.model.names import quote
from stoker.registry import Registry


@click.command(cls=SessionCommand)
@click.option("--stack", metavar="NAME", help="Check what is deployed too.")
@click.option(
    "--template",
    "path",
    type=click.Path(path_type=Path),
    help="The SAM template. Defaults to the project's template.yaml.",
)
@json_option
def doctor(session: Session, stack: str | None, path: Path | None, as_json: bool) -> None:
    """Check the app against the template, and against a back end. Exits 1 on any finding."""
    stack = session.given_stack = stack or session.given_stack
    own = project()[0] / "template.yaml"
    reports: dict[str, list[Finding]] = {}
    is_aws = session.location.is_aws
    if path or (is_aws and (not stack or own.exists())):
        reports |= _check_template(session, Template(path or own))
    if stack or not is_aws:
        reports |= _check_stack(session)
    if hints := list(examine_hints(session.registry)):
        reports["the app"] = hints
    if as_json:
        print_json(
            [{"where": where} | asdict(f) for where, found in reports.items() for f in found]
        )
    else:
        say("\n\n".join(_report(where, found) for where, found in reports.items()))
    if any(reports.values()):
        raise SystemExit(1)


def _check_template(session: Session, template: Template) -> dict[str, list[Finding]]:
    deployment = template.deployment()
    if template.unknown:
        note(f"Only --stack can check {', '.join(template.unknown)}.")
    findings = examine(session.registry, deployment)
    findings += (*examine_schedule(deployment), *_omitted(template))
    findings += (*examine_alarms(template), *examine_policies(template))
    findings += _template_settings(template, deployment)
    return {deployment.where: findings}


def _template_settings(template: Template, deployment: Deployment) -> Iterator[Finding]:
    root, table = project()
    secrets = Settings.read(table).secrets
    yield from secret_checks.examine_startup(root, secrets)
    yield from secret_checks.examine_variables(deployment, secrets)
    yield from secret_checks.examine_permissions(template, secrets)
    yield from network.examine_roles(template)
    if (config := template.path.with_name("samconfig.toml")).is_file():
        yield from examine_environments(config, template)


def _omitted(template: Template) -> Iterator[Finding]:
    root, settings = project()
    if not (root / "functions").is_dir():  # The project is built some other way.
        return
    try:
        files = sources.of_project(root, settings)
    except ConfigError as error:
        yield Finding("include", str(error), "Correct that, or the build will fail.")
        return
    functions = template.resources("AWS::Serverless::Function")
    omitted = {
        missing: None
        for entries in dict.fromkeys(map(template.entry_points, functions))
        for missing in ImportGraph(root, files, entries, sys.executable).omitted()
    }
    yield from (Finding("include", it.problem, it.fix) for it in omitted if it.is_fatal)


def _check_stack(session: Session) -> dict[str, list[Finding]]:
    registry, engine = session.registry, session.engine
    last_tick, now = engine.admin.schedules.last_tick(), engine.clock.now()
    ticks = list(examine_ticks(last_tick, now, is_aws=session.location.is_aws))
    if schema := engine.admin.schema:
        return {str(session.location): [*_unknown_queues(registry, schema.queue_names()), *ticks]}
    if session.location.stack == LOCAL:  # `stoker dev` makes its queues from the app.
        return {"the local stack": ticks}
    deployed = Deployed(stack := Stack(session.location.stack))
    deployment = deployed.deployment([*registry.queues, *dead_queues(registry)])
    settings = _stack_settings(stack, deployed, deployment)
    return {deployment.where: [*examine(registry, deployment), *settings, *ticks]}


def _stack_settings(stack: Stack, deployed: Deployed, deployment: Deployment) -> list[Finding]:
    secrets = Settings.read(project()[1]).secrets
    services = [*network.SERVICES, *sorted({it.store for it in secrets})]
    findings = list(secret_checks.examine_variables(deployment, secrets))
    with _if_permitted("the secrets"):
        findings += secret_checks.examine_stored(stack, secrets)
    with _if_permitted("the network"):
        for subnets in dict.fromkeys(it.network for it in deployment.functions if it.network):
            findings += network.examine_network(stack, subnets, services)
    with _if_permitted("the concurrency quota"):
        findings += examine_quota(deployment, deployed.concurrency_quota())
    return findings


@contextmanager
def _if_permitted(what: str) -> Iterator[None]:
    """A stack from an earlier template has an OperatorPolicy that does not allow every check."""
    try:
        yield
    except StackError as error:
        if not re.search("AccessDenied|UnauthorizedOperation", str(error)):
            raise
        note(f"Not allowed to check {what}. Run `stoker template` and deploy, for OperatorPolicy.")


def _unknown_queues(registry: Registry, used: list[str]) -> Iterator[Finding]:
    for queue in used:
        if queue not in registry.queues:
            problem = f"The queue {quote(queue)} has messages, but the app has no such queue."
            yield Finding("queue", problem, "Add it to App(queues=[...]) until they have run.")


def _report(where: str, findings: list[Finding]) -> str:
    if not findings:
        return f"The app agrees with {where}."
    return "\n\n".join([f"In {where}:", *(f"  {f.problem}\n  Fix: {f.fix}" for f in findings)])

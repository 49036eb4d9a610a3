"""Checking the environments in samconfig.toml, such as staging and production."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.deploy.doctor import Finding
from stoker.deploy.template import Template
from stoker.model.errors import ConfigError

_NETWORK = {"SubnetIds": "subnet", "SecurityGroupIds": "sg"}
_SPELLED_OUT = re.compile(r"ParameterKey=(\w+),ParameterValue=")


def examine_environments(path: Path, template: Template) -> Iterator[Finding]:
    """Yield what is wrong with the subnets and security groups that each environment sets."""
    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
        environments = {name: _overrides(it) for name, it in config.items() if isinstance(it, dict)}
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read: {error}") from None
    for name, overrides in environments.items():
        given = {key: overrides[key] for key in _NETWORK if overrides.get(key)}
        yield from _examine(f"The environment {name}", given, template)


def _examine(where: str, given: dict[str, str], template: Template) -> Iterator[Finding]:
    parameters = template.document.get("Parameters") or {}
    if unknown := [key for key in given if key not in parameters]:
        yield Finding(
            "network",
            f"{where} sets {' and '.join(unknown)}, which the template lacks and SAM ignores.",
            "Run `stoker template`.",
        )
    elif given and (unset := [it for it in _NETWORK if not _has_value(it, given, parameters)]):
        yield Finding(
            "network",
            f"{where} sets no {unset[0]}, but a function in a VPC needs subnets and a group.",
            f"Add {unset[0]} to its parameter_overrides.",
        )
    for key, value in given.items():
        if not all(re.fullmatch(rf" ?{_NETWORK[key]}-[0-9a-f]+", it) for it in value.split(",")):
            yield Finding(
                "network",
                f"{where} has {key}={value}, which is not a list of ids.",
                f"Write {key}={_NETWORK[key]}-0a1b,{_NETWORK[key]}-2c3d.",
            )


def _has_value(key: str, given: dict[str, str], parameters: dict[str, Any]) -> bool:
    """A template of the user's own may have only one of the parameters."""
    return key in given or key not in parameters or bool(parameters[key].get("Default"))


def _overrides(environment: dict[str, Any]) -> dict[str, str]:
    """SAM takes a list or one string, and prefers the command's settings to the global ones."""
    shared, own = (environment.get(it, {}).get("parameters", {}) for it in ("global", "deploy"))
    overrides = (shared | own).get("parameter_overrides", [])
    if isinstance(overrides, dict):
        return {k: ",".join(it) if isinstance(it, list) else str(it) for k, it in overrides.items()}
    text = overrides if isinstance(overrides, str) else " ".join(map(str, overrides))
    words = shlex.split(_SPELLED_OUT.sub(r"\1=", text))
    return {key: value for key, _, value in (word.partition("=") for word in words)}

"""Reading secrets into environment variables as a function starts."""

import json
import os
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self

from stoker.model.errors import ConfigError

__all__ = ["load_secrets"]

VARIABLE = "STOKER_SECRETS"
"""Lists the secrets as `NAME=store:id`, separated by spaces."""

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SOURCE = re.compile(r"(secretsmanager|ssm):((?:[\w/+=.@!:-]|\{stack\})+)(?:#([\w.-]+))?", re.ASCII)


class Secret(NamedTuple):
    """An environment variable, and where its value is kept."""

    variable: str
    store: str
    id: str
    """A name or an ARN, in which `{stack}` stands for the stack's name."""
    key: str | None
    """The member to take, if the value is a JSON object."""

    @classmethod
    def parse(cls, variable: str, source: object) -> Self:
        """Read a source such as `ssm:/shop/key`. An error never quotes it: it may be the value."""
        if not _NAME.fullmatch(variable):
            raise ConfigError("A secret's name must be an environment variable's, such as API_KEY.")
        if not (found := isinstance(source, str) and _SOURCE.fullmatch(source)):
            raise ConfigError(
                f"The secret {variable} must say where its value is kept, as "
                '"secretsmanager:NAME", "secretsmanager:NAME#JSON_KEY" or "ssm:/NAME".'
            )
        if ":" in found[2] and not found[2].startswith("arn:"):
            raise ConfigError(f"The secret {variable} must be a name or an ARN, with no version.")
        return cls(variable, found[1], found[2], found[3])

    def __str__(self) -> str:
        return f"{self.variable}={self.store}:{self.id}" + (f"#{self.key}" if self.key else "")

    def id_in(self, stack: str) -> str:
        """The name or ARN, for one stack."""
        return self.id.replace("{stack}", stack)


def listed_in(text: str) -> list[Secret]:
    """Return the secrets in a value of `STOKER_SECRETS`."""
    return [Secret.parse(*entry.partition("=")[::2]) for entry in text.split()]


def load_secrets() -> None:
    """Set an environment variable for each secret that `STOKER_SECRETS` lists.

    Call it before the app is imported. It does nothing without that variable, or on the local
    stack.

    Raises:
        ConfigError: A secret cannot be read. No variable is set then.
    """
    stack = os.environ.get("STOKER_STACK", "")
    if stack == "local" or not (secrets := listed_in(os.environ.get(VARIABLE, ""))):
        return
    reader = cache(_reader)
    os.environ.update({it.variable: _read(it, stack, reader(it.store)) for it in secrets})


def _reader(store: str) -> Callable[[str], object]:
    """Powertools caches each value, so several members of one secret cost one request."""
    from aws_lambda_powertools.utilities.parameters import SecretsProvider, SSMProvider
    from botocore.config import Config

    config = Config(
        region_name=os.environ.get("AWS_REGION"),
        connect_timeout=2,
        read_timeout=2,
        retries={"mode": "standard", "total_max_attempts": 3},
    )
    if store == "ssm":
        parameters = SSMProvider(boto_config=config)
        return lambda name: parameters.get(name, decrypt=True)
    return SecretsProvider(boto_config=config).get


def _read(secret: Secret, stack: str, read: Callable[[str], object]) -> str:
    from aws_lambda_powertools.utilities.parameters import GetParameterError

    problem = f"Could not read {secret.variable} from {secret.store}:{secret.id_in(stack)}"
    try:
        value = read(secret.id_in(stack))
    except GetParameterError as error:
        raise ConfigError(
            f"{problem}: {str(error).rstrip('.')}. Run `stoker doctor --stack {stack or 'NAME'}`."
        ) from None
    if not isinstance(value, str):
        raise ConfigError(f"{problem}: it is binary. Store it as text.")
    if secret.key and (value := _member(value, secret.key)) is None:
        raise ConfigError(f"{problem}: it is not a JSON object with the key {secret.key!r}.")
    return value


def _member(text: str, key: str) -> str | None:
    try:
        member = json.loads(text)[key]
    except (ValueError, LookupError, TypeError):
        return None
    return member if isinstance(member, str) else json.dumps(member)

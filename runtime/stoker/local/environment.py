"""The environment of a process that must reach the local stack, and never AWS."""

import os
from contextlib import AbstractContextManager

from stoker.backends.aws.stack import LOCAL, LOCAL_KEY, LOCAL_REGION


def settings(endpoint: str) -> dict[str, str]:
    """Return the variables that point any AWS SDK at a local stack."""
    return {
        "STOKER_STACK": LOCAL,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": LOCAL_REGION,
        "AWS_ACCESS_KEY_ID": LOCAL_KEY,
        "AWS_SECRET_ACCESS_KEY": LOCAL_KEY,
    }


def isolated(endpoint: str) -> dict[str, str]:
    """Return this process's environment, with no way to find real credentials or endpoints."""
    kept = {name: value for name, value in os.environ.items() if not is_hidden(name)}
    return {
        **kept,
        **settings(endpoint),
        "STOKER_BACKEND": "aws",
        "AWS_DEFAULT_REGION": LOCAL_REGION,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "*",  # macOS keeps proxy settings outside the environment.
    }


def isolating(endpoint: str) -> AbstractContextManager[object]:
    """Isolate this process itself, before it imports an app whose modules may call AWS."""
    from unittest.mock import patch  # Slow to import, and every command imports this module.

    return patch.dict(os.environ, isolated(endpoint), clear=True)


def is_hidden(name: str) -> bool:
    """Whether isolation drops a variable, because it could lead to AWS."""
    name = name.upper()
    return name.startswith("AWS_") or name.endswith("_PROXY") or name == "STOKER_BUCKET"

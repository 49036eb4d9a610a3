"""The settings under `[tool.stoker]` that shape the template."""

from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct

from stoker.model.errors import ConfigError
from stoker.secrets import Secret

DOCKERFILE = "functions/Dockerfile"
IMAGE_CONTEXT = ".run-stoker-build-image"
"""The folder that an image is built from. It exists only during `stoker build --image`."""


class Settings(Struct, frozen=True, kw_only=True):
    """How the functions are packaged, and the secrets that they read."""

    is_image: bool = False
    secrets: tuple[Secret, ...] = ()

    @classmethod
    def read(cls, table: Mapping[str, Any]) -> Self:
        """Validate the settings in a project's `[tool.stoker]` table."""
        package, secrets = table.get("package", "zip"), table.get("secrets", {})
        if package not in ("zip", "image"):
            raise ConfigError(f'[tool.stoker] package must be "zip" or "image", not {package!r}.')
        if not isinstance(secrets, dict):
            raise ConfigError(
                '[tool.stoker.secrets] must be a table, with lines such as API_KEY = "ssm:/key".'
            )
        return cls(
            is_image=package == "image",
            secrets=tuple(Secret.parse(*entry) for entry in secrets.items()),
        )


def arn_of(secret: Secret) -> str:
    """Return the resource that a policy must allow for a secret, as text for `!Sub`."""
    name = secret.id_in("${AWS::StackName}")
    if name.startswith("arn:"):
        return name
    prefix = f"arn:${{AWS::Partition}}:{secret.store}:${{AWS::Region}}:${{AWS::AccountId}}"
    if secret.store == "ssm":
        return f"{prefix}:parameter/{name.removeprefix('/')}"
    return f"{prefix}:secret:{name}-??????"  # Secrets Manager adds six characters to a name.

"""What a function is built for: from the template, the Dockerfile or the command line."""

import re
from pathlib import Path

from msgspec import Struct

from stoker.deploy.deployment import EntryPoints
from stoker.deploy.settings import DOCKERFILE
from stoker.deploy.template import Template
from stoker.model.errors import ConfigError
from stoker.model.names import suggest

MACHINES = {"x86_64": "x86_64", "arm64": "aarch64"}
PYTHON = "3.13"

_HANDLERS = {"Worker": "functions.worker", "Scheduler": "functions.scheduler"}


class Target(Struct, frozen=True, kw_only=True):
    """The function that is built."""

    python: str
    architecture: str
    entry_points: EntryPoints
    is_image: bool = False
    has_other_paths: bool = False
    """A layer or `PYTHONPATH` can provide modules and libraries that the build cannot see."""

    @property
    def platform(self) -> str:
        """The platform of its wheels, as uv names it."""
        glibc = "2014" if self.python == "3.11" else "_2_34"  # Amazon Linux 2, or 2023.
        return f"{MACHINES[self.architecture]}-manylinux{glibc}"


def from_template(root: Path, function: str) -> Target:
    """Return what the project's template says about a function."""
    template = Template(root / "template.yaml")
    functions = template.resources("AWS::Serverless::Function")
    if function not in functions:
        raise ConfigError(
            f"The template has no function {function!r}.{suggest(function, functions)}"
        )
    properties = functions[function]
    is_image = properties.get("PackageType") == "Image"
    runtime = f"python{_python_of_image(root)}" if is_image else properties.get("Runtime")
    has_other_paths = bool(properties.get("Layers")) or "PYTHONPATH" in template.variables(function)
    # SAM tells a build nothing of parameters, so one that a deploy overrode would go unseen.
    match runtime, properties.get("Architectures", ["x86_64"]):
        case str(), [str(name)] if runtime.startswith("python3.") and name in MACHINES:
            return Target(
                python=runtime.removeprefix("python"),
                architecture=name,
                entry_points=template.entry_points(function),
                is_image=is_image,
                has_other_paths=has_other_paths,
            )
    raise ConfigError(
        f"The build needs {function}'s Runtime and Architectures written out in the template, "
        "such as python3.13 and [x86_64] or [arm64]."
    )


def without_template(
    function: str, python: str | None, architecture: str | None, *, is_image: bool
) -> Target:
    """Return the target of a function that another tool deploys."""
    if function not in _HANDLERS:
        raise ConfigError(f"Without a template, build Worker or Scheduler, not {function!r}.")
    if python and not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", python):
        raise ConfigError(f"--python takes a version from 3.11 on, such as 3.13, not {python!r}.")
    return Target(
        python=python or PYTHON,
        architecture=architecture or "x86_64",
        entry_points=EntryPoints(_HANDLERS[function]),
        is_image=is_image,
    )


def _python_of_image(root: Path) -> str:
    if not (root / DOCKERFILE).is_file():
        raise ConfigError(f"The functions are images, but there is no {DOCKERFILE}.")
    text = (root / DOCKERFILE).read_text("utf-8-sig", errors="replace")
    versions = re.findall(r"^FROM\s.*python:(3\.\d+)", text, re.MULTILINE | re.IGNORECASE)
    return versions[-1] if versions else PYTHON

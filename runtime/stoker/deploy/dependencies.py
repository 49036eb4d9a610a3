"""Pinning a function's dependencies, and installing them for Lambda's platform."""

import re
from email import message_from_string
from importlib.metadata import Distribution, distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from stoker.deploy import requirements, tools
from stoker.deploy.lockfile import LockFile, normalize
from stoker.model.errors import ConfigError

PINS = "functions/requirements.txt"

_NAMED = re.compile(r"[\w.-]+(?:\[.*?\])?(?:==| @ )")
_WITH_WHEELS = {
    "psycopg2": "psycopg2-binary",
    "psycopg-c": "psycopg[binary]",
    "mysqlclient": "PyMySQL",
}


def pin(root: Path, version: str, lock: LockFile | None) -> None:
    """Pin each dependency at its locked version, else as it was pinned, else at the newest."""
    with TemporaryDirectory() as folder, requirements.listed(root) as listed:
        constraints = Path(folder, "locked.txt")
        constraints.write_text(lock.constraints() if lock else "", "utf-8")
        tools.uv(
            f"pin the versions in {lock.path}. If it is out of date, lock again"
            if lock
            else "pin the dependencies",
            *("pip", "compile", listed, "--output-file", PINS, "--universal"),
            *("--constraints", constraints.as_uri()),  # uv would split a path at its spaces.
            *("--python", tools.python(version), "--python-version", version),
            *("--no-header", "--no-annotate", "--no-emit-package", "stoker"),
            cwd=root,
        )
    # A bare path, such as `-e .`, has no version, and uv would refuse it as a constraint.
    lines = (root / PINS).read_text("utf-8").splitlines(keepends=True)
    (root / PINS).write_text("".join(filter(_NAMED.match, lines)), "utf-8")


def install(root: Path, into: Path, python: str, platform: str, *, itself: bool) -> None:
    """Install the pinned dependencies, and with `itself` the project too.

    A source distribution is built on this machine, which is safe only if it is pure Python.
    """
    if not (root / PINS).exists():
        raise ConfigError(f"There is no {PINS} yet: run `stoker build --pin`.")
    try:
        with requirements.listed(root) as listed:
            tools.uv(
                "install the dependencies",
                *("pip", "install", "-r", listed, *(["."] if itself else [])),
                *("--constraints", PINS, "--refresh-package", "stoker", "--link-mode", "copy"),
                *("--python", python, "--python-platform", platform, "--target", into),
                cwd=root,
            )
    except ConfigError as error:
        failed = re.search(r"Failed to (?:download and )?build `([\w.-]+)==", str(error))
        if not failed:
            raise
        raise ConfigError(f"{error}\n\n{_no_wheel(failed[1], platform)}") from None
    compiled = sorted(package.name for package in _installed(into) if _is_for_this_machine(package))
    if compiled:
        raise ConfigError("\n".join(_no_wheel(name, platform) for name in compiled))


def require_pins(root: Path, into: Path, lock: LockFile | None) -> None:
    """Refuse an installed package that has no pin, or whose pin differs from the lock file."""
    lines = (root / PINS).read_text("utf-8-sig").splitlines()
    pinned = {normalize(line.partition("==")[0]) for line in lines if "==" in line}
    packages = [package for package in _installed(into) if not package.read_text("direct_url.json")]
    if unpinned := sorted(it.name for it in packages if normalize(it.name) not in pinned):
        raise ConfigError(
            f"{PINS} pins no version of {', '.join(unpinned)}: run `stoker build --pin`."
        )
    if lock and (
        stale := sorted(it.name for it in packages if not lock.allows(it.name, it.version))
    ):
        raise ConfigError(
            f"{PINS} and {lock.path.name} have different versions of {', '.join(stale)}: "
            "run `stoker build --pin`."
        )


def require_libpq(into: Path) -> None:
    """Refuse psycopg without libpq: its wheel is pure Python, but loads that library."""
    if (into / "psycopg").is_dir() and not any(into.rglob("libpq*.so*")):
        raise ConfigError(
            "psycopg needs the library libpq, which Lambda does not have. "
            "Depend on psycopg[binary], and run `stoker build --pin`."
        )


def _installed(folder: Path) -> list[Distribution]:
    return list(distributions(path=[str(folder)]))


def _is_for_this_machine(package: Distribution) -> bool:
    """Whether it was compiled here. A wheel that the project names by its address is trusted."""
    tags = message_from_string(package.read_text("WHEEL") or "").get_all("Tag", [])
    is_portable = any(tag.endswith("-any") or "-manylinux" in tag for tag in tags)
    return not is_portable and ".whl" not in (package.read_text("direct_url.json") or "")


def _no_wheel(name: str, platform: str) -> str:
    other = _WITH_WHEELS.get(normalize(name), "a version or a package that has such a wheel")
    return (
        f"{name} has no wheel for Lambda ({platform}), and code compiled on this machine may not "
        f"load there. Depend on {other} instead, or on a wheel file that you built on Amazon "
        "Linux, and run `stoker build --pin`."
    )

"""Asking git which of a project's files it ignores."""

import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from stoker.model.errors import ConfigError

# A git hook sets these, and they would override the repository that is asked.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def ignored(root: Path, paths: Iterable[Path]) -> set[Path]:
    """Return those of the paths, which are relative to `root`, that git ignores.

    A file also counts if it is reached through an ignored link, or is a link to an ignored file.
    A project that is not in a repository yet still has its `.gitignore` files applied.
    """
    root = root.resolve()
    locations = {path: _locations(root, path) for path in paths}
    outer = None if (root / ".git").exists() else _repository(root)
    # A project in an ignored folder, such as one under a versioned home folder, stands alone.
    stands_alone = outer is not None and bool(_check(outer, {root}))
    unrelated = outer if stands_alone else None

    by_top: dict[Path, set[Path]] = defaultdict(set)
    for location in set().union(*locations.values()):
        if (top := _repository(location)) and top != unrelated:
            by_top[top].add(location)
        elif root in location.parents:
            by_top[root].add(location)
    found = {location for top, asked in by_top.items() for location in _check(top, asked)}
    return {path for path in locations if locations[path] & found}


def _locations(root: Path, path: Path) -> set[Path]:
    """The real file, and each link or nested repository on the way, as git looks past neither."""
    steps = (root / step for step in (path, *path.parents[:-1]))
    boundaries = (step for step in steps if step.is_symlink() or (step / ".git").exists())
    return {(root / path).resolve(), *(step.parent.resolve() / step.name for step in boundaries)}


def _repository(location: Path) -> Path | None:
    return next((folder for folder in location.parents if (folder / ".git").exists()), None)


def _check(top: Path, locations: set[Path]) -> set[Path]:
    if (top / ".git").exists():
        return _check_ignore(top, locations)
    folders = {folder for it in locations for folder in it.parents if folder.is_relative_to(top)}
    if not any((folder / ".gitignore").exists() for folder in folders):
        return set()
    with TemporaryDirectory() as empty:
        _git(top, "init", "--bare", empty)
        return _check_ignore(top, locations, f"--git-dir={empty}", "--work-tree=.")


def _check_ignore(top: Path, locations: set[Path], *options: str) -> set[Path]:
    # Without ./ git would read a name that begins with a colon as a special pathspec.
    names = b"\0".join(b"./" + os.fsencode(it.relative_to(top)) for it in locations)
    answer = _git(top, *options, "check-ignore", "-z", "--stdin", stdin=names)
    return {top / os.fsdecode(name) for name in answer.split(b"\0") if name}


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    problem = "Could not ask git which files are ignored and must not be shipped"
    if not (git := shutil.which("git")):
        raise ConfigError(f"{problem}: install git.")
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    done = subprocess.run([git, *arguments], cwd=folder, env=env, input=stdin, capture_output=True)
    if done.returncode not in (0, 1):  # 1 means that nothing is ignored.
        raise ConfigError(f"{problem}:\n{done.stderr.decode(errors='replace')}".strip())
    return done.stdout

"""Describing the app's exceptions, whatever their classes do, within a size limit.

`format_traceback` makes the traceback that is stored with a job. `stack_frames` makes the shorter
list in a log line, which reads no source files and shows no messages.

The standard library's formatter fails on an exception whose `__getattr__` raises, and cannot
shorten a traceback without losing the frames that matter.
"""

import os
import sysconfig
import traceback
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from textwrap import indent
from traceback import FrameSummary, StackSummary
from types import TracebackType
from typing import Any, NamedTuple, TypeVar

from stoker.model.names import clip

T = TypeVar("T")

_STOKER = Path(__file__).parents[1]
_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n\n"
_MOST_EXCEPTIONS = 50

OUTERMOST, INNERMOST = 4, 8
"""The frames that a log line keeps from each end of each package's part of a stack."""
MOST_RELATED = 10
"""The most causes and group members that a log line shows."""
_MOST_EXAMINED = 1_000


class _Detail(NamedTuple):
    """How much to show. Counts of frames apply to each end of a run from one package."""

    library_frames: int
    app_frames: int
    message: int
    exceptions: int


_DETAILS = (
    _Detail(library_frames=100, app_frames=1_000, message=8_000, exceptions=_MOST_EXCEPTIONS),
    _Detail(library_frames=3, app_frames=1_000, message=2_000, exceptions=_MOST_EXCEPTIONS),
    _Detail(library_frames=1, app_frames=1_000, message=300, exceptions=10),
    _Detail(library_frames=0, app_frames=10, message=300, exceptions=6),
    _Detail(library_frames=0, app_frames=4, message=100, exceptions=2),
)


def original(exception: BaseException) -> BaseException:
    """The exception that the app raised, if it has been replaced because it is immutable.

    `contextlib` assigns to the `__traceback__` of each exception that passes through it. A frozen
    dataclass answers with an error of its own, which then propagates instead.
    """
    for frame, _ in traceback.walk_tb(_attribute(exception, "__traceback__")):
        code = frame.f_code
        if code.co_name == "__setattr__" and code.co_argcount == 3:
            target, name = (frame.f_locals.get(argument) for argument in code.co_varnames[:2])
            if isinstance(target, BaseException) and name in ("__traceback__", "__context__"):
                return target
    return exception


def message_of(exception: BaseException) -> str:
    """`str(exception)`, or a placeholder if that raises."""
    try:
        return str(exception)
    except Exception:
        return "<exception str() failed>"


def frames_of(exception: BaseException) -> list[FrameSummary]:
    """An exception's frames without Stoker's own, unless it has no others."""
    stack = traceback.extract_tb(_attribute(exception, "__traceback__"))
    return [frame for frame in stack if not Path(frame.filename).is_relative_to(_STOKER)] or stack


def prepend_frames(member: BaseException, group: BaseException) -> None:
    """Make a member's traceback start with the frames that its group passed through.

    A task's own traceback may hold nothing but a library's frames.
    """
    entries, entry = [], _attribute(group, "__traceback__")
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    trace = _attribute(member, "__traceback__")
    for entry in reversed(entries):
        trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    BaseException.with_traceback(member, trace)


def library_of(filename: str) -> str | None:
    """The installed package that a source file belongs to, or None if the file is the app's."""
    path = Path(filename)
    for folder in ("site-packages", "dist-packages"):
        if folder in path.parts[:-1]:
            return path.parts[path.parts.index(folder) + 1]
    if filename.startswith(("<frozen", sysconfig.get_path("stdlib") + os.sep)):
        return "the standard library"
    if path.is_relative_to(_STOKER.parent):
        package = path.relative_to(_STOKER.parent).parts[0]
        return package if package in _bundled_packages() else None
    return None


def format_traceback(exception: BaseException, length: int) -> str:
    """A traceback of at most `length` characters. Libraries' frames are cut before the app's."""
    for detail in _DETAILS:
        text = "".join(_format_chain(exception, detail, set()))
        if len(text) <= length:
            break
    return clip(text, length)


def last_frame(exception: BaseException) -> str:
    """Where the app's own code last was, on one line. The log has the other frames."""
    frames = frames_of(exception)
    own = [frame for frame in frames if library_of(frame.filename) is None] or frames
    return "".join(f'File "{f.filename}", line {f.lineno}, in {f.name}\n' for f in own[-1:])


def stack_frames(exception: BaseException) -> list[str]:
    """List where an exception was raised, and then each of its causes and group members.

    The list never includes an exception's text, which can quote a job's arguments.
    """
    related = dict.fromkeys(
        (f"{relation} {type(other).__name__}", *_logged_frames(other))
        for relation, other in islice(_related(exception), _MOST_EXAMINED)
    )
    shown = islice(related, MOST_RELATED)
    return [*_logged_frames(exception), *(entry for section in shown for entry in section)]


@cache
def _bundled_packages() -> frozenset[str]:
    """The libraries in a bundle. They share a folder with the app, so read their metadata."""
    records = _STOKER.parent.glob("*.dist-info/RECORD")
    lines = (line for record in records for line in record.read_text("utf-8").splitlines())
    return frozenset({_STOKER.name, *(line.split(",")[0].split("/")[0] for line in lines)})


def _attribute(exception: BaseException, name: str) -> Any:
    """One of the attributes that every exception has, read without running the class's code."""
    return getattr(BaseException, name).__get__(exception)


def _predecessor_of(exception: BaseException) -> tuple[BaseException | None, bool]:
    """The previous exception in a chain, and whether it is the cause rather than the context."""
    cause = _attribute(exception, "__cause__")
    if cause is not None or _attribute(exception, "__suppress_context__"):
        return cause, True
    return _attribute(exception, "__context__"), False


def _format_chain(last: BaseException, detail: _Detail, seen: set[int]) -> Iterator[str]:
    chain: list[tuple[BaseException, str]] = []
    exception: BaseException | None = last
    separator = ""
    while exception is not None and id(exception) not in seen:
        seen.add(id(exception))
        chain.append((exception, separator))
        exception, is_cause = _predecessor_of(exception)
        separator = _CAUSE if is_cause else _CONTEXT
    for part in _ends(chain[::-1], detail.exceptions // 2):
        if isinstance(part, int):
            yield f"[{part} more exceptions]\n\n"
        else:
            yield from _format_exception(part[0], detail, seen)
            yield part[1]


def _format_exception(exception: BaseException, detail: _Detail, seen: set[int]) -> Iterator[str]:
    if frames := frames_of(exception):
        yield "Traceback (most recent call last):\n"
        yield from _format_frames(frames, detail)
    kind = type(exception)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    summary = ": ".join(filter(None, (module + kind.__qualname__, message_of(exception))))
    notes = object.__getattribute__(exception, "__dict__").get("__notes__")
    lines = [summary, *(notes if isinstance(notes, list) else ())]
    yield clip("\n".join(line for line in lines if isinstance(line, str)), detail.message) + "\n"
    if isinstance(exception, BaseExceptionGroup) and len(seen) < _MOST_EXCEPTIONS:
        for member in _ends(exception.exceptions, detail.exceptions // 2):
            if isinstance(member, int):
                yield f"  [{member} more exceptions]\n"
            else:
                yield "  +----------------\n"
                yield indent("".join(_format_chain(member, detail, seen)), "  | ")


def _format_frames(frames: list[FrameSummary], detail: _Detail) -> Iterator[str]:
    libraries = {name: library_of(name) for name in {frame.filename for frame in frames}}
    # An app that was installed with pip looks like a library, so then none is cut to nothing.
    least = 0 if None in libraries.values() else 1
    for library, run in groupby(frames, lambda frame: libraries[frame.filename]):
        keep = max(detail.library_frames, least) if library else detail.app_frames
        kept = _ends(list(run), keep)
        for is_gap, parts in groupby(kept, lambda part: isinstance(part, int)):
            shown: list[Any] = list(parts)
            if is_gap:
                yield f"  [{shown[0]} more frames in {library or 'the app'}]\n"
            else:
                yield from StackSummary.from_list(shown).format()


def _ends(items: Sequence[T], keep: int) -> list[T | int]:
    """The first and last `keep` items, with the number that were left out between them."""
    if (omitted := len(items) - 2 * keep) <= 0:
        return list(items)
    return [*items[:keep], omitted, *items[keep + omitted :]]


def _logged_frames(exception: BaseException) -> list[str]:
    """Limit each package's frames separately, so that no library can crowd out the app.

    A path cannot tell the two apart: in a bundle, libraries are in the same directory as the app.
    """
    stack = [
        (str(frame.f_globals.get("__name__")), frame.f_code, line)
        for frame, line in traceback.walk_tb(exception.__traceback__)
    ]
    stack = [entry for entry in stack if not entry[0].startswith("stoker.")] or stack
    packages = [module.partition(".")[0] for module, _, _ in stack]
    total, seen = Counter(packages), Counter[str]()
    frames = []
    for package, (_, code, line) in zip(packages, stack, strict=True):
        seen[package] += 1
        if seen[package] <= OUTERMOST or seen[package] > total[package] - INNERMOST:
            frames.append(f"{code.co_filename}:{line} in {code.co_name}")
        elif seen[package] == OUTERMOST + 1:
            omitted = total[package] - OUTERMOST - INNERMOST
            frames.append(f"({omitted} more in {package})")
    return frames


def _related(exception: BaseException) -> Iterator[tuple[str, BaseException]]:
    """Walk the causes and group members, nearest first."""
    seen, pending = {id(exception)}, deque([exception])
    while pending:
        current = pending.popleft()
        earlier, is_cause = _predecessor_of(current)
        related = [("caused by" if is_cause else "while handling", earlier)]
        if isinstance(current, BaseExceptionGroup):
            related += [("containing", member) for member in current.exceptions]
        for relation, other in related:
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                pending.append(other)
                yield relation, other

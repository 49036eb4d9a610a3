"""Choosing the stack frames that a log line shows for an exception.

Unlike the traceback that is stored with a job, this reads no source files and shows no messages.
"""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from traceback import walk_tb

from stoker.model.tracebacks import predecessor_of

OUTERMOST, INNERMOST = 4, 8
"""The frames kept from each end of each package's part of a stack."""
MOST_RELATED = 10
"""The most causes and group members that are shown."""
_MOST_EXAMINED = 1_000


def stack_frames(exception: BaseException) -> list[str]:
    """List where an exception was raised, and then each of its causes and group members.

    The list never includes an exception's text, which can quote a job's arguments.
    """
    related = dict.fromkeys(
        (f"{relation} {type(other).__name__}", *_frames(other))
        for relation, other in islice(_related(exception), _MOST_EXAMINED)
    )
    shown = islice(related, MOST_RELATED)
    return [*_frames(exception), *(entry for section in shown for entry in section)]


def _frames(exception: BaseException) -> list[str]:
    """Limit each package's frames separately, so that no library can crowd out the app.

    A path cannot tell the two apart: in a bundle, libraries are in the same directory as the app.
    """
    stack = [
        (str(frame.f_globals.get("__name__")), frame.f_code, line)
        for frame, line in walk_tb(exception.__traceback__)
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
        earlier, is_cause = predecessor_of(current)
        related = [("caused by" if is_cause else "while handling", earlier)]
        if isinstance(current, BaseExceptionGroup):
            related += [("containing", member) for member in current.exceptions]
        for relation, other in related:
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                pending.append(other)
                yield relation, other

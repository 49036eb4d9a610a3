"""Taking the comments and blank lines out of YAML text, and putting them back.

ruamel.yaml keeps a comment with the value before it. Removing that value would lose the comment
on the next one, and a comment after an alias is always lost. Here a comment belongs to the entry
that it is above or beside.
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from ruamel.yaml import YAML
from ruamel.yaml.events import AliasEvent, NodeEvent
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.tokens import ScalarToken

Entry = tuple[Node, Node]
"""A mapping and one of its keys, or a sequence and one of its items."""

_COMMENT = re.compile(r"(^|\s+)#.*|^\s*$")


class Comments(Struct):
    """The lines above an entry, each with its indentation relative to it, and the text beside."""

    above: list[tuple[int, str]] = []
    beside: str = ""


def split(text: str) -> tuple[str, dict[int, Comments]]:
    """Return the text without comments, and the comments by the line that they are at."""
    code: list[str] = []
    comments: dict[int, Comments] = {}
    for line, masked in zip(text.split("\n"), _mask_scalars(text).split("\n"), strict=True):
        start = found.start() if (found := _COMMENT.search(masked)) else len(line)
        here = comments.setdefault(len(code), Comments())
        if found and start == 0:
            here.above.append((_indentation(line), line.strip()))
        else:
            here.above = [(column - _indentation(line), it) for column, it in here.above]
            here.beside = line[start:]
            code.append(line[:start])
    return "\n".join(code) + "\n", comments


def join(code: str, comments: dict[int, Comments]) -> str:
    """The reverse of `split`."""
    lines = []
    for number, line in enumerate(code.split("\n")):
        here = comments.get(number, Comments())
        lines += [it and " " * (_indentation(line) + offset) + it for offset, it in here.above]
        lines.append(line + here.beside)
    return "\n".join(lines).rstrip("\n") + "\n"


def entries(root: Node, code: str) -> list[tuple[int, Entry]]:
    """Return each entry of a tree with its line, given the tree's text."""
    events = (it for it in _parser().parse(code) if isinstance(it, NodeEvent))

    def walk(node: Node, parent: Node | None) -> Iterator[tuple[int, Entry]]:
        event: Any = next(events)
        if parent:
            yield event.start_mark.line, (parent, node)
        if isinstance(event, AliasEvent):
            return
        if isinstance(node, MappingNode):
            for key, value in node.value:
                yield from (*walk(key, node), *walk(value, None))
        elif isinstance(node, SequenceNode):
            for item in node.value:
                yield from walk(item, node)

    return list(walk(root, None))


def _mask_scalars(text: str) -> str:
    """Overwrite each scalar, in which a `#` or an empty line is content."""
    pieces, done = [], 0
    for token in _parser().scan(text):
        if isinstance(token, ScalarToken):
            scalar = text[token.start_mark.index : token.end_mark.index]
            keeps_blank_lines = re.match(r"[|>]\d?\+", scalar)
            scalar = scalar.removesuffix("\n") if keeps_blank_lines else scalar.rstrip()
            lines = ("x" * max(len(line), 1) for line in scalar.split("\n"))
            pieces += [text[done : token.start_mark.index], "\n".join(lines)]
            done = token.start_mark.index + len(scalar)
    return "".join([*pieces, text[done:]])


def _parser() -> YAML:
    return YAML(typ="safe", pure=True)


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())

"""A YAML file that can be edited without losing its comments, anchors or styles."""

import io
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.emitter import RoundTripEmitter
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

from stoker.deploy.generation import comments
from stoker.deploy.generation.comments import Comments, Entry

Path = tuple[str, ...]


class Document:
    """A tree of ruamel.yaml's nodes. An alias is the same node as its anchor."""

    def __init__(self, text: str) -> None:
        code, by_line = comments.split(text)
        self.root: Node = _yaml().compose(code)
        self._comments: dict[Entry, Comments] = {}
        for line, entry in comments.entries(self.root, code):
            earlier = [by_line.pop(it) for it in list(by_line) if it < line]
            own = by_line.pop(line, Comments())
            self._comments[entry] = Comments(_as_lines(earlier) + own.above, own.beside)
        self._footer = _as_lines(list(by_line.values()))
        for node in walk(self.root):
            _prepare_for_writing(node)

    def __str__(self) -> str:
        _yaml().serialize(self.root, stream := io.StringIO())
        code = stream.getvalue()
        by_line = {code.count("\n"): Comments(self._footer)}
        for line, entry in comments.entries(self.root, code):
            here, own = by_line.setdefault(line, Comments()), self._comments.get(entry, Comments())
            here.above += own.above
            here.beside += own.beside
        return comments.join(code, by_line)

    def find(self, *path: str) -> Node | None:
        """Return the node at a path of keys, if there is one."""
        node: Node | None = self.root
        for key in path:
            node = members(node).get(key)
        return node

    def insert(self, parent: Node, index: int, item: Any, source: "Document", origin: Node) -> None:
        """Add an item of `origin`, which is a collection in `source`, with its comments."""
        if isinstance(parent, MappingNode):
            head, item = item[0], (item[0], self.adopt(item[1], source))
            self._comments[parent, head] = source._comments.get((origin, head), Comments())
        else:
            own, item = source._comments.get((origin, item), Comments()), self.adopt(item, source)
            self._comments[parent, item] = own
        parent.value.insert(index, item)

    def adopt(self, node: Node, source: "Document") -> Node:
        """Prepare another document's node for this one, reusing the anchors that are here."""
        anchored = {it.anchor.value: it for it in walk(self.root) if it.anchor}

        def reuse(node: Node) -> Node:
            if node.anchor and (twin := anchored.get(node.anchor.value)):
                if plain(twin) == plain(node):
                    return twin
                node.anchor = None
            if isinstance(node, MappingNode):
                node.value = [(key, reuse(value)) for key, value in node.value]
            elif isinstance(node, SequenceNode):
                node.value = [reuse(item) for item in node.value]
            return node

        self._comments = source._comments | self._comments
        return reuse(node)

    def remove(self, parent: Node, index: int) -> None:
        """Remove an entry with its comments. Those set apart by a blank line go to the next."""
        heads = [it[0] if isinstance(parent, MappingNode) else it for it in parent.value]
        above = self._comments.get((parent, heads[index]), Comments()).above
        detached = above[: max((n + 1 for n, (_, it) in enumerate(above) if not it), default=0)]
        if index + 1 < len(heads) and any(text for _, text in detached):
            following = self._comments.setdefault((parent, heads[index + 1]), Comments())
            is_spaced = following.above and not following.above[0][1]
            following.above = detached + following.above[1 if is_spaced else 0 :]
        del parent.value[index]

    def discard(self, *path: str) -> None:
        """Remove the entry at a path of keys, if there is one."""
        parent = self.find(*path[:-1])
        if parent and path[-1] in members(parent):
            self.remove(parent, position(parent, path[-1]))


def members(node: Node | None) -> dict[str, Node]:
    """Return a mapping's values by key, or nothing for any other node."""
    return {key.value: it for key, it in node.value} if isinstance(node, MappingNode) else {}


def position(mapping: Node, key: str) -> int:
    """Return where a key is in a mapping."""
    return [it.value for it, _ in mapping.value].index(key)


def plain(node: Node | None) -> Any:
    """Return a node as JSON data, with each scalar as text and `!Sub x` as `{"Fn::Sub": x}`."""
    if node is None:
        return None
    value: Any
    if isinstance(node, ScalarNode):
        value = node.value.replace("\a", "")  # ruamel.yaml marks where a line was folded.
    elif isinstance(node, MappingNode):
        value = {key: plain(it) for key, it in members(node).items()}
    else:
        value = [plain(it) for it in node.value]
    if not (tag := str(node.tag)).startswith("!"):
        return value
    return {"Ref" if tag == "!Ref" else f"Fn::{tag[1:]}": value}


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and the values under it, each once."""
    seen, waiting = set(), [node]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += node.value if isinstance(node, SequenceNode) else members(node).values()


def _prepare_for_writing(node: Node) -> None:
    """Do what ruamel.yaml does only for the nodes that it makes from Python objects."""
    if isinstance(node, ScalarNode):
        node.value = re.sub(r"\a(?! \S)", "", node.value)  # Only a space can become a fold.
    elif isinstance(node, CollectionNode) and node.start_mark.line != node.end_mark.line:
        node.flow_style = False  # It would be written on one line.
    if name := node.anchor:
        node.anchor = Anchor()
        node.anchor.value, node.anchor.always_dump = name, True


def _as_lines(stray: list[Comments]) -> list[tuple[int, str]]:
    """The comments of lines on which no entry starts, such as a closing bracket's."""
    lines = []
    for it in stray:
        lines += [*it.above, (0, it.beside.strip())] if it.beside else it.above
    return lines


class _Emitter(RoundTripEmitter):
    """Writes `{ Key: value }` with the spaces that templates usually have."""

    def write_indicator(
        self,
        indicator: Any,
        need_whitespace: Any,
        whitespace: bool = False,
        indention: bool = False,
    ) -> None:
        is_end = indicator == "}" and self.state != self.expect_first_flow_mapping_key
        is_start = indicator.endswith("{")
        super().write_indicator(
            indicator, need_whitespace or is_end, whitespace and not is_start, indention
        )


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Emitter = _Emitter
    yaml.width = 100_000
    yaml.brace_single_entry_mapping_in_flow_sequence = True
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml

"""A three-way merge: applying to the user's file what has changed in the generated one."""

from collections.abc import Callable
from typing import Any

from ruamel.yaml.nodes import Node

from stoker.deploy.generation.document import Document, Path, members, plain, position
from stoker.deploy.template import is_plain_map

_SAME_ITEM: tuple[Callable[[Any], object], ...] = (
    lambda item: item,
    lambda item: _field(item, "Id"),
    lambda item: _field(item, "Action"),
    lambda item: _field(item, "Resource"),
)
"""What identifies an item of a list, such as a metric or a statement, from the surest down."""


class Merge:
    """Changes `mine` wherever `wanted` differs from the base, unless the user changed it too."""

    def __init__(self, mine: Document, wanted: Document) -> None:
        self._mine, self._wanted = mine, wanted
        self.conflicts: list[Path] = []
        """Where both changed, and the user's version was kept."""

    def apply(self, base: Any) -> None:
        """Merge, given what was generated last time as plain data."""
        self.merged(base, self._mine.root, self._wanted.root, ())

    def merged(self, base: Any, mine: Node, wanted: Node, path: Path) -> Node:
        """Return the node that should be at a path, which may be `mine` after changes."""
        if plain(wanted) in (base, plain(mine)):
            return mine
        if all(is_plain_map(it) for it in (base, plain(mine), plain(wanted))):
            self._merge_maps(base, mine, wanted, path)
        elif all(isinstance(it, list) for it in (base, plain(mine), plain(wanted))):
            self._merge_lists(base, mine, wanted, path)
        elif plain(mine) == base:
            return self._mine.adopt(wanted, self._wanted)
        else:
            self.conflicts.append(path)
        return mine

    def force(self, *path: str) -> None:
        """Give a path its wanted value, whatever the user did to it."""
        mine, wanted = self._mine.root, self._wanted.root
        for depth, key in enumerate(path, 1):
            if key not in members(mine):
                self._add(mine, wanted, key)
                return
            own, new = members(mine)[key], members(wanted)[key]
            if depth == len(path) or not is_plain_map(plain(own)):
                if plain(own) != plain(new):
                    self._set(mine, key, self._mine.adopt(new, self._wanted))
                return
            mine, wanted = own, new

    def _merge_maps(self, base: dict[str, Any], mine: Node, wanted: Node, path: Path) -> None:
        for key, new in members(wanted).items():
            if key in base and key in members(mine):
                self._set(mine, key, self.merged(base[key], members(mine)[key], new, (*path, key)))
            elif key not in base and key not in members(mine):
                self._add(mine, wanted, key)
        for key, own in members(mine).items():
            if key in base and key not in members(wanted):
                if plain(own) == base[key]:
                    self._mine.remove(mine, position(mine, key))
                else:
                    self.conflicts.append((*path, key))

    def _merge_lists(self, base: list[Any], mine: Node, wanted: Node, path: Path) -> None:
        own = {n: mine.value[it] for n, it in _pair(base, plain(mine)).items()}
        old = {new: n for n, new in _pair(base, plain(wanted)).items()}
        after = 0
        for n, new in enumerate(list(wanted.value)):
            if n in old and old[n] in own:
                after = mine.value.index(item := own[old[n]])
                mine.value[after] = self.merged(base[old[n]], item, new, path)
            elif plain(new) in plain(mine):
                after = plain(mine).index(plain(new))
            elif n in old:
                continue  # The user removed it.
            else:
                self._mine.insert(mine, after, new, self._wanted, wanted)
            after += 1
        for n, item in own.items():
            if n not in old.values() and plain(item) == base[n]:
                self._mine.remove(mine, mine.value.index(item))

    def _add(self, mine: Node, wanted: Node, key: str) -> None:
        """Insert a key after the nearest one that precedes it in the generated file."""
        index = position(wanted, key)
        earlier = [it for it in list(members(wanted))[:index] if it in members(mine)]
        place = position(mine, earlier[-1]) + 1 if earlier else 0
        self._mine.insert(mine, place, wanted.value[index], self._wanted, wanted)

    def _set(self, mapping: Node, key: str, value: Node) -> None:
        index = position(mapping, key)
        mapping.value[index] = (mapping.value[index][0], value)


def _pair(left: list[Any], right: list[Any]) -> dict[int, int]:
    """Map the index of each item on the left to that of its counterpart, if it has one."""
    pairs: dict[int, int] = {}
    for identify in _SAME_ITEM:
        for n, item in enumerate(left):
            if n not in pairs and (identity := identify(item)) is not None:
                free = (it for it in range(len(right)) if it not in pairs.values())
                if same := [it for it in free if identify(right[it]) == identity]:
                    pairs[n] = same[0]
    return pairs


def _field(item: Any, name: str) -> object:
    return item.get(name) if isinstance(item, dict) else None

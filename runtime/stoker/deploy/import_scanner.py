"""Listing the imports in source files, without running them.

This file runs as a script under the function's version of Python, whose syntax and standard library
can differ from those of the Python that runs the build. So it imports nothing from Stoker.
"""

import ast
import json
import sys
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_IMPORT_FUNCTIONS = ("import_module", "__import__")


class When(IntEnum):
    """When an import runs, from the most certain to the least."""

    AT_START = 0
    ON_CALL = 1
    OPTIONAL = 2


class Import(NamedTuple):
    """A module, as it is written, and the names taken from it, which may be submodules."""

    module: str
    names: list[str]
    line: int
    when: When
    is_default_settings: bool = False
    """It is the Django settings module that applies if the environment names none."""


def scan(node: ast.AST, when: When = When.AT_START) -> Iterator[Import]:
    """Yield each import under a node."""
    match node:
        case ast.Import():
            yield from (Import(alias.name, [], node.lineno, when) for alias in node.names)
        case ast.ImportFrom():
            module = "." * node.level + (node.module or "")
            yield Import(module, [alias.name for alias in node.names], node.lineno, when)
        case ast.Call(args=[ast.Constant("DJANGO_SETTINGS_MODULE"), ast.Constant(str(module))]):
            yield Import(module, [], node.lineno, when, is_default_settings=True)
        case ast.Call() | ast.Assign() | ast.AugAssign() | ast.AnnAssign():
            for module, names in _named_by_strings(node):
                yield Import(module, names, node.lineno, when)
    for child in ast.iter_child_nodes(node):
        yield from scan(child, max(when, _when(node, child, when)))


def _when(parent: ast.AST, child: ast.AST, outer: When) -> When:
    match parent:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            return When.ON_CALL
        case ast.If(test=test) if "TYPE_CHECKING" in _identifiers(test):
            return When.OPTIONAL if child in parent.body else outer
        case ast.If() | ast.IfExp() | ast.Match() if outer is When.AT_START:
            return When.OPTIONAL
        case ast.Try(handlers=handlers) if any(map(_tolerates_import_error, handlers)):
            return When.OPTIONAL
        case ast.With(items=items) if any(_identifiers(item) & _IMPORT_ERRORS for item in items):
            return When.OPTIONAL
        case ast.ExceptHandler():
            return When.OPTIONAL
    return outer


def _tolerates_import_error(handler: ast.ExceptHandler) -> bool:
    catches = handler.type is None or bool(_identifiers(handler.type) & _IMPORT_ERRORS)
    return catches and not isinstance(handler.body[-1], ast.Raise)


def _named_by_strings(node: ast.AST) -> Iterator[tuple[str, list[str]]]:
    """The modules that `import_module` and Django import from a constant string."""
    match node:
        case ast.Assign(
            targets=[ast.Subscript(slice=ast.Constant("DJANGO_SETTINGS_MODULE"))],
            value=ast.Constant(str(name)),
        ):
            yield name, []
        case ast.Call(
            func=ast.Name(id=function) | ast.Attribute(attr=function),
            args=[ast.Constant(str(name))],
        ) if function in _IMPORT_FUNCTIONS and not name.startswith("."):
            yield name, []
        case (
            ast.Assign(targets=[ast.Name(id=setting)], value=ast.expr() as value)
            | ast.AugAssign(target=ast.Name(id=setting), value=ast.expr() as value)
            | ast.AnnAssign(target=ast.Name(id=setting), value=ast.expr() as value)
        ) if setting == "INSTALLED_APPS":
            for entry in _listed_strings(value):
                module, _, last = entry.rpartition(".")
                package = module.removesuffix(".apps") if last[:1].isupper() else entry
                yield package, ["apps", "models"]


def _listed_strings(node: ast.expr) -> Iterator[str]:
    match node:
        case ast.Constant(str(text)):
            yield text
        case ast.List(elts=items) | ast.Tuple(elts=items):
            for item in items:
                yield from _listed_strings(item)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            yield from _listed_strings(left)
            yield from _listed_strings(right)


def _identifiers(node: ast.AST) -> set[str]:
    return {getattr(it, "id", None) or getattr(it, "attr", "") for it in ast.walk(node)}


def main() -> None:
    """Read a JSON list of paths, and print their imports and the standard library's modules."""
    imports = {}
    for path in json.load(sys.stdin):
        try:
            imports[path] = list(scan(ast.parse(Path(path).read_bytes())))
        except (SyntaxError, ValueError, RecursionError):
            imports[path] = []  # The build reports a syntax error when it compiles the file.
    json.dump({"imports": imports, "standard": sorted(sys.stdlib_module_names)}, sys.stdout)


if __name__ == "__main__":
    main()

"""Making a project load its secrets before anything else of its own is imported."""

import ast

from stoker.model.errors import ConfigError

STARTUP = "functions/__init__.py"

_LINES = "from stoker.secrets import load_secrets\n\nload_secrets()  # Before the app reads them.\n"


def loads_secrets(source: str) -> bool:
    """Whether a module calls `load_secrets`."""
    calls = (it.func for it in ast.walk(_parse(source)) if isinstance(it, ast.Call))
    return any(ast.unparse(it).endswith("load_secrets") for it in calls)


def with_secrets(source: str) -> str:
    """Return a module that calls `load_secrets` first, after its docstring and future imports."""
    if loads_secrets(source):
        return source
    module, lines = _parse(source), source.splitlines()
    statements = module.body[ast.get_docstring(module) is not None :]
    code = [it for it in statements if getattr(it, "module", None) != "__future__"]
    start = len(lines)
    if code:
        start = min(it.lineno for it in (code[0], *getattr(code[0], "decorator_list", ()))) - 1
    parts = ("\n".join(lines[:start]), _LINES, "\n".join(lines[start:]))
    return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"


def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise ConfigError(f"{STARTUP} is not valid Python: {error}") from None

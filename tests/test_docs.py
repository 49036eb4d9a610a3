"""The examples in the manual run, its commands parse, and its links lead somewhere."""

import inspect
import re
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import click
import pytest

from stoker import App
from stoker.cli.root import stoker
from stoker.testing import harness

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- tested in (\S+) -->\n+)?```(\w*)\n(.*?)^```$", re.M | re.S)


def blocks(page, *languages):
    found = BLOCK.findall(page.read_text())
    return [(elsewhere, code) for elsewhere, language, code in found if language in languages]


def commands(page):
    for _, code in blocks(page, "console", "sh"):
        for line in code.replace("\\\n", " ").splitlines():
            if command := re.match(r"(?:\$ )?(?:\w+=\S+ )*(?:\.venv/bin/)?stoker (.*)", line):
                words = shlex.split(command[1], comments=True)
                ends = [i for i, word in enumerate(words) if word in ("|", ">", "&", "&&", "<")]
                yield words[: min(ends, default=None)]


def pages(having):
    return [pytest.param(page, id=page.name) for page in PAGES if list(having(page))]


@pytest.mark.parametrize("page", pages(lambda page: blocks(page, "python")))
def test_the_examples_run(page, monkeypatch):
    module = ModuleType(f"example_{page.stem.replace('-', '_')}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with ExitStack() as exits:
        plain_init = App.__init__

        def connected_init(app, *args, **kwargs):
            plain_init(app, *args, **kwargs)
            exits.enter_context(harness(app))

        monkeypatch.setattr(App, "__init__", connected_init)
        for elsewhere, code in blocks(page, "python"):
            if elsewhere:
                assert page.name in (ROOT / elsewhere).read_text()
            else:
                exec(compile(code, str(page), "exec"), vars(module))
        for name, test in list(vars(module).items()):
            if name.startswith("test_") and "jobs" in inspect.signature(test).parameters:
                with harness(module.app) as jobs:
                    test(jobs)
            elif name.startswith("test_"):
                test()


@pytest.mark.parametrize("page", pages(commands))
def test_the_commands_parse(page):
    for words in commands(page):
        command, context, rest = stoker, None, words
        while True:
            context = click.Context(command, parent=context)
            _, rest, _ = command.make_parser(context).parse_args(list(rest))
            if not isinstance(command, click.Group) or not rest:
                break
            command, rest = command.get_command(context, rest[0]), rest[1:]
            assert command, f"stoker {' '.join(words)}"
        assert not rest, f"stoker {' '.join(words)}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{path}#{anchor}"

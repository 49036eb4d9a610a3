"""Running the examples and parsing the commands in a page of the manual."""

import inspect
import re
import shlex
import sys
from contextlib import ExitStack
from types import ModuleType

import click

from stoker import App
from stoker.cli.root import stoker
from stoker.testing import harness

BLOCK = re.compile(r"^(?:<!-- tested in (\S+) -->\n+)?```(\w*)\n(.*?)^```$", re.M | re.S)


def blocks(text, *languages):
    """Each code block, after the test file that it names if it is tested elsewhere."""
    found = BLOCK.findall(text)
    return [(elsewhere, code) for elsewhere, language, code in found if language in languages]


def section(text, heading):
    """The text under a second-level heading."""
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def save_example(project, code):
    """Write a block to the file that its first line names, as `# PATH` or `# Add to PATH`."""
    adds, name = re.match(r"# (Add to )?(\S+)", code).groups()
    path = project / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{path.read_text()}\n\n{code}" if adds else code)


def run_examples(name, text, monkeypatch):
    """Run a page's Python blocks as one module, and then the tests that they define."""
    module = ModuleType("example_" + re.sub(r"\W", "_", name))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with ExitStack() as exits:
        plain_init = App.__init__

        def connected_init(app, *args, **kwargs):
            plain_init(app, *args, **kwargs)
            exits.enter_context(harness(app))

        monkeypatch.setattr(App, "__init__", connected_init)
        for elsewhere, code in blocks(text, "python"):
            if not elsewhere:
                exec(compile(code, name, "exec"), vars(module))
        for attribute, test in list(vars(module).items()):
            if attribute.startswith("test_") and "jobs" in inspect.signature(test).parameters:
                with harness(module.app) as jobs:
                    test(jobs)
            elif attribute.startswith("test_"):
                test()


def commands(text):
    """The arguments of each `stoker` command in a page's shell blocks."""
    for _, code in blocks(text, "console", "sh"):
        for line in code.replace("\\\n", " ").splitlines():
            if command := re.match(r"(?:\$ )?(?:\w+=\S+ )*(?:\.venv/bin/)?stoker (.*)", line):
                words = shlex.split(command[1], comments=True)
                ends = [i for i, word in enumerate(words) if word in ("|", ">", "&", "&&", "<")]
                yield words[: min(ends, default=None)]


def parse_command(words):
    """Fail unless the command line accepts these arguments."""
    command, context, rest = stoker, None, words
    while True:
        context = click.Context(command, parent=context)
        _, rest, _ = command.make_parser(context).parse_args(list(rest))
        if not isinstance(command, click.Group) or not rest:
            break
        command, rest = command.get_command(context, rest[0]), rest[1:]
        assert command, f"stoker {' '.join(words)}"
    assert not rest, f"stoker {' '.join(words)}"

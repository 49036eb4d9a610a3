"""A program that follows the released manual keeps working."""

import importlib
import inspect
import re
from contextlib import suppress

import click
import pytest

from stoker.cli.root import stoker
from tests.support.manual import blocks, commands, parse_command, run_examples
from tests.support.released import released, released_pages

MODULES = ["", "crontab", "events", "handlers", "testing", "upkeep"]
ABOUT_THE_SOURCE = ("docs/architecture.md", "docs/simulation.md")
MADE_BY_THE_APP = ("Batch", "Chain")
"""The manual makes these with `app.batch` and `app.chain`, and never calls their constructors."""


@pytest.fixture(scope="module")
def pages():
    return {path: text for path, text in released_pages().items() if path not in ABOUT_THE_SOURCE}


@pytest.fixture(scope="module")
def documented(pages):
    """Every word that the manual sets as code."""
    code = re.findall(r"```.*?```|`[^`]+`", "\n".join(pages.values()), re.S)
    return set(re.findall(r"\w+", " ".join(code)))


def test_its_examples_run(pages, subtests):
    with_examples = {path: text for path, text in pages.items() if blocks(text, "python")}
    assert len(with_examples) > 10
    for path, text in with_examples.items():
        with subtests.test(path), pytest.MonkeyPatch.context() as monkeypatch:
            run_examples(path, text, monkeypatch)


def test_its_imports_work(pages):
    """This includes the examples that need too much set-up to run here."""
    imports = set(re.findall(r"^from (stoker\S*) import (.+)$", "\n".join(pages.values()), re.M))
    assert ("stoker.integrations.django", "install") in imports
    for module, names in imports:
        exec(f"from {module} import {names}", {})


def test_its_commands_parse(pages):
    lines = [words for text in pages.values() for words in commands(text)]
    assert len(lines) > 20
    for words in lines:
        parse_command(words)


def test_every_command_and_option_of_its_reference_exists(pages):
    usages = re.findall(
        r"^#+ `stoker ([^`]*)`\n.*?```(.*?)```", pages["docs/command.md"], re.M | re.S
    )
    assert len(usages) > 20
    for path, usage in usages:
        command = stoker
        for word in path.split():
            command = command.get_command(click.Context(command), word)
            assert command, path
        options = {name for param in command.params for name in param.opts}
        assert set(re.findall(r"--[a-z-]+", usage)) <= options, path


@pytest.mark.parametrize("module", MODULES, ids=lambda name: name or "stoker")
def test_public_names_keep_their_documented_attributes_and_parameters(module, documented):
    old, new = released(module), importlib.import_module(f"stoker.{module}".rstrip("."))
    assert set(old.__all__) <= set(new.__all__)
    lost = set()
    for name in old.__all__:
        lost |= interface(name, getattr(old, name), documented)
        lost -= interface(name, getattr(new, name), documented)
    assert lost == set()


def interface(name, value, documented):
    """The documented attributes and parameters of a class or function, as `App.job(queue=)`."""
    members = {} if name in MADE_BY_THE_APP else {name: value}
    if inspect.isclass(value):
        public = {attribute for attribute in dir(value) if not attribute.startswith("_")}
        members |= {f"{name}.{one}": getattr(value, one) for one in public & documented}
    found = set(members)
    for path, member in members.items():
        with suppress(TypeError, ValueError):  # It is not callable, or it is built in.
            parameters = documented.intersection(inspect.signature(member).parameters)
            found |= {f"{path}({parameter}=)" for parameter in parameters}
    return found

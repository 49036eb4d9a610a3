"""The examples in the manual run, its commands parse, and its links lead somewhere."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

from stoker import App
from tests.support.manual import BLOCK, blocks, commands, parse_command, run_examples, section

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def pages(having):
    return [pytest.param(page, id=page.name) for page in PAGES if list(having(page.read_text()))]


@pytest.mark.parametrize("page", pages(lambda text: blocks(text, "python")))
def test_the_examples_run(page, monkeypatch):
    run_examples(page.name, page.read_text(), monkeypatch)
    for elsewhere, _ in blocks(page.read_text(), "python"):
        assert not elsewhere or page.name in (ROOT / elsewhere).read_text()


@pytest.mark.parametrize("page", pages(commands))
def test_the_commands_parse(page):
    for words in commands(page.read_text()):
        parse_command(words)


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


@pytest.mark.parametrize("module", ["", ".crontab", ".events", ".handlers", ".steps", ".testing"])
def test_the_api_reference_has_every_public_name(module):
    page, public = (ROOT / "docs/api.md").read_text(), import_module(f"stoker{module}")
    names = [it for it in public.__all__ if not inspect.ismodule(getattr(public, it))]
    assert [it for it in names if f"[`stoker{module}.{it}`]" not in page] == []


def test_the_settings_page_has_every_option_and_variable():
    page = (ROOT / "docs/settings.md").read_text()
    source = "".join(path.read_text() for path in (ROOT / "runtime").rglob("*.py"))
    options = re.findall(r"^\| `(\w+)`", section(page, "App options"), re.M)
    assert set(options) == set(inspect.signature(App).parameters)
    assert set(re.findall(r"`(STOKER_\w+)`", page)) == set(re.findall(r'"(STOKER_\w+)"', source))

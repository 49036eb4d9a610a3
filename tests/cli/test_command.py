"""The command as a whole: its reference, its completion, and what it asks of AWS."""

import re
import shutil
import sys
from pathlib import Path

import click
import pytest
from botocore.client import BaseClient
from click.testing import CliRunner

from stoker.cli.params import Seconds
from stoker.cli.root import stoker as root
from tests.support import shop
from tests.support.operations import InProcess

REFERENCE = Path(__file__).parents[2] / "docs" / "command.md"


def commands(command=root, path="stoker"):
    if not isinstance(command, click.Group) or command is root:
        yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def test_the_reference_has_every_command_and_option_and_no_others():
    sections = re.findall(
        r"^#+ `(stoker[^`]*)`\n(.*?)(?=^#|\Z)", REFERENCE.read_text(), re.M | re.S
    )
    filters = re.search(r"^- `FILTERS`(.*?)^- ", REFERENCE.read_text(), re.M | re.S)[1]
    usages = {path: text.split("```")[1].replace("FILTERS", filters) for path, text in sections}
    documented = {path: set(re.findall(r"--[a-z-]+", usage)) for path, usage in usages.items()}
    assert documented == {
        path: {name for param in command.params for name in param.opts if name.startswith("--")}
        for path, command in commands()
    }


def test_every_listing_takes_json():
    listings = [command for path, command in commands() if path.endswith(" list")]
    assert len(listings) == 5
    assert all(any("--json" in param.opts for param in one.params) for one in listings)


def test_no_command_scans_the_table_or_purges_a_queue(site, monkeypatch):
    call, operations = BaseClient._make_api_call, set()

    def spy(client, operation, parameters):
        operations.add(operation)
        return call(client, operation, parameters)

    def run(line):
        result = CliRunner().invoke(root, line, env=site.environment, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    shop.app.call("unknown").using(id="stray").dispatch()
    batch = shop.app.batch([shop.mark.using(delay=86_400).bind("later")]).dispatch()
    monkeypatch.setattr(BaseClient, "_make_api_call", spy)
    monkeypatch.setattr("stoker.cli.work.Supervisor", InProcess)
    run("work --once --tries 1")
    assert "stray" in run("failed list")
    assert "There is no job" in run("failed show stray")
    assert batch in run("batches list")
    assert "mark" in run("jobs list --state waiting")
    assert "video" in run("queues list")
    assert run("failed retry all") == "Retried 1 job.\n"
    shop.mark.dispatch("queued")
    assert "Cancelled 3 jobs." in run("queues clear video --yes")
    run("failed prune --hours 0 --yes")
    assert "Query" in operations
    assert operations.isdisjoint({"Scan", "PurgeQueue"})


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_options_and_the_apps_queues(site):
    site.environment["PATH"] = f"{Path(sys.executable).parent}:{site.environment['PATH']}"
    setup = re.search(r"^eval .*bash_source.*?\)\"", REFERENCE.read_text(), re.M)[0]
    script = f"""{setup}
    try() {{
        COMP_WORDS=(stoker "$@") COMP_CWORD=$# COMPREPLY=()
        _stoker_completion stoker
        echo "${{COMPREPLY[@]}}"
    }}
    try fai; try work --max-j; try queues pause vi
    """
    shell = site.spawn("bash", "-c", script)
    assert shell.wait(60) == 0
    assert shell.output().split() == ["failed", "--max-jobs", "video"]


@pytest.mark.parametrize("text", ["5400", "90m", "1.5H", "1h30m", " 1 hour  30 Minutes "])
def test_a_duration_is_read_as_people_type_it(text):
    assert Seconds().convert(text, None, None) == 5_400


@pytest.mark.parametrize(
    "text", ["", "-5", "1h30", "1 month", "1e9", "inf", "1,5h", "99999w", "0s"]
)
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(click.BadParameter):
        Seconds().convert(text, None, None)

"""Tables for people and JSON for scripts. Control characters in users' text are escaped."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stoker.admin.display import SuspensionStatus, attempts_used, due_time
from stoker.model.job import JobRow
from stoker.model.names import plain as plain
from stoker.model.times import rfc3339

Row = Mapping[str, Any]

JOB_COLUMNS = ("id", "job", "queue", "state", "attempts", "error")
STATE_STYLES = {"succeeded": "green", "failed": "red", "running": "cyan", "waiting": "yellow"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def console(*, stderr: bool = False) -> Console:
    """A Rich console that does not interpret markup."""
    shown = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not shown.is_terminal:  # A pipe has no width to wrap to.
        shown.width = 240
    return shown


def say(text: object) -> None:
    """Print a line to standard output."""
    click.echo(plain(text, lines=True))


def note(text: object) -> None:
    """Print a line to standard error, where it does not mix with output for scripts."""
    click.echo(plain(text, lines=True), err=True)


def print_json(value: object) -> None:
    """Print a value as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def listing(rows: Iterable[Row], columns: Sequence[str], *, as_json: bool, empty: str) -> None:
    """Print rows as JSON with every field, or as a table of `columns`."""
    listed = list(rows)
    if as_json:
        print_json(listed)
    elif listed:
        _print_table(listed, columns)
    else:
        say(empty)


def job_fields(row: JobRow, suspension: SuspensionStatus | None) -> dict[str, Any]:
    """The fields that describe a job, in tables and in JSON."""
    return {
        "id": row.id,
        "job": row.job,
        "queue": row.queue,
        "state": row.state,
        "suspended": msgspec.to_builtins(suspension),
        "attempts": attempts_used(row),
        "error": str(row.fault) if row.fault else "(forgotten)" if row.forgotten else None,
        "batch": row.batch,
        "created": timestamp(row.created),
        "not_before": timestamp(due_time(row)),
        "finished": timestamp(row.finished),
    }


def timestamp(at: float | None) -> str | None:
    """A time in RFC 3339 format, to the second, or None if it is not set."""
    return rfc3339(int(at)) if at else None


def _print_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Print a table without wrapping cells, so ids can be copied. Long errors go below."""
    shown = console()
    lines = _lines(shown, rows, columns)
    if shown.is_terminal and "error" in columns and max(map(len, lines)) > shown.width:
        header, rule, *body = _lines(shown, rows, [name for name in columns if name != "error"])
        lines = [header, rule]
        for line, row in zip(body, rows, strict=True):
            lines += [line, Text(f"  {plain(row['error'])}", "dim")] if row["error"] else [line]
    shown.print(*lines, sep="\n", soft_wrap=True)


def _lines(shown: Console, rows: Sequence[Row], columns: Sequence[str]) -> list[Text]:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in columns:
        justify: Any = "right" if type(rows[0][column]) is int else "left"
        table.add_column(column.replace("_", " "), justify=justify, no_wrap=True)
    for row in rows:
        table.add_row(*(_cell(column, row) for column in columns))
    rendered = shown.render_lines(table, shown.options.update_width(100_000), pad=False)
    lines = [Text.assemble(*((part.text, part.style or "") for part in line)) for line in rendered]
    for line in lines:
        line.rstrip()
    return lines


def _cell(column: str, row: Row) -> Text:
    value = row[column]
    if column == "state" and row.get("suspended"):
        return Text(row["suspended"]["state"], style=STATE_STYLES[value])
    if isinstance(value, bool):
        value = "yes" if value else "no"
    text = "" if value is None else plain(value)
    return Text(text, style=STATE_STYLES.get(text, "") if column == "state" else "")

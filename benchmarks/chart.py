"""The chart of jobs a second, drawn from the manual's own table so that the two always agree."""

import re
from html import escape
from itertools import groupby

HEADING = "| Server | Queue | Jobs a second |"
WIDTH, LABELS, BARS, ROW = 760, 290, 400, 24
OURS, THEIRS = "#c2410c", "#94a3b8"


def chart_of(page: str) -> str:
    """An SVG with a bar for each queue, grouped by server, all to one scale."""
    table = page[page.index(HEADING) :].partition("\n\n")[0]
    rows = [
        (server, queue.replace("`", ""), int(rate.replace(",", "")))
        for server, queue, rate in re.findall(r"^\| (.+?) \| (.+?) \| ([\d,]+) \|", table, re.M)
    ]
    scale, y = BARS / max(rate for *_, rate in rows), ROW
    parts = [f'<text x="12" y="{y}">Jobs a second, for one worker process and no-op jobs</text>']
    for server, group in groupby(rows, lambda row: row[0]):
        y += ROW * 3 // 2
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(server)}</text>')
        for _, queue, rate in sorted(group, key=lambda row: -row[2]):
            y, length = y + ROW, round(rate * scale)
            colour = OURS if queue.startswith("Stoker") else THEIRS
            parts += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(queue)}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6}" y="{y}">{rate:,}</text>',
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + ROW}" '
            'font-family="sans-serif" font-size="13" fill="#1e293b">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )

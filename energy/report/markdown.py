"""A table as Markdown, in which the users' text stays text."""

import re

from energy.report.text.pivot import Entry, Pivot
from energy.words import plain

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(lambda match: "\\" + match[0], plain(text))


def as_markdown(table: Pivot) -> str:
    def cell(entry: Entry, lead: str = "") -> str:
        text = markdown_text(f"{lead} {entry.text} {entry.interval}".strip())
        return f"{text} <sup>{entry.marks}</sup>" if entry.marks else text

    rows = [
        [
            *map(markdown_text, table.label_headers),
            *(cell(h, table.spanner) for h in table.headers),
        ],
        [*[":--"] * len(table.label_headers), *["--:"] * len(table.headers)],
        *([*map(cell, a), *map(cell, b)] for a, b in zip(table.labels, table.entries, strict=True)),
    ]
    notes = [
        f"- {f'<sup>{mark}</sup> ' if mark else ''}{markdown_text(text)}"
        for mark, text in table.notes
    ]
    grid = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([markdown_text(table.caption), "", *grid, "", *notes]).rstrip() + "\n"

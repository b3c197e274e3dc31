"""The columns and the flags as Markdown tables, for the manual and for a dataset's own page."""

from collections.abc import Iterable, Sequence

from energy.flags import FLAGS
from energy.results.columns import COLUMNS


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def columns_table() -> str:
    rows = ((f"`{column.name}`", column.type, column.unit, column.meaning) for column in COLUMNS)
    return markdown_table(("Column", "Type", "Unit", "Meaning"), rows)


def flags_table() -> str:
    rows = ((f"`{name}`", flag.effect.value, str(flag)) for name, flag in FLAGS.items())
    return markdown_table(("Flag", "Effect", "Meaning and remedy"), rows)

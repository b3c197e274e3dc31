"""Text that fits the terminal: results to standard output, everything else to standard error."""

import re
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding

from energy.errors import QUOTED_LINE, EnergyError
from energy.flags import flag_named, in_order
from energy.words import plain

WIDEST = 100  # longer lines of prose are hard to read
GAP = "  "
# Text that holds a command is never folded, so that the command can be copied.
_COMMAND = re.compile(
    r"(^|: )(energy (run|table|report|share)|--query|cmd /c|sudo|nvidia-smi|echo) "
)

# Names come from users and their files, so nothing is read as markup.
# Rich takes any pipe on Windows for an old console, and would fold its lines a column earlier.
_legacy = None if sys.stdout and sys.stdout.isatty() else False
out = Console(markup=False, highlight=False, emoji=False, legacy_windows=_legacy)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(message: str) -> None:
    """A note or warning."""
    err.print(plain(message), soft_wrap=not err.is_terminal or bool(_COMMAND.search(message)))


def emit(data: str) -> None:
    """CSV or JSON, byte for byte: UTF-8 and LF on every platform."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def print_error(error: EnergyError) -> None:
    cause, *quoted = map(plain, error.cause.split(QUOTED_LINE))
    below = [*(f"| {line}" for line in quoted), *filter(None, [plain(error.remedy)])]
    if not err.is_terminal or _COMMAND.search(error.remedy):  # a log is searched by its lines
        err.print("\n       ".join([f"error: {cause}", *below]), soft_wrap=True)
        return
    err.print(f"error: {cause}", style="red")
    for line in below:
        err.print(Padding(line, (0, 0, 0, 7), expand=False))


def print_lines(lines: list[str], style: str | None = None) -> None:
    if lines:
        out.print("\n".join(lines), style=style, soft_wrap=True)


def print_flags(names: Iterable[str]) -> None:
    """Each flag with its meaning and remedy."""
    print_lines(labelled([(name, str(flag_named(name))) for name in in_order(names)]))


def labelled(lines: Sequence[tuple[str, str]]) -> list[str]:
    width = max((cell_len(plain(label)) for label, _ in lines), default=0)
    return [line for label, text in lines for line in wrap(text, pad(plain(label), width) + GAP)]


def table_lines(
    table: Sequence[Sequence[str]], left: int = 0, has_notes: bool = False, spanner: str = ""
) -> list[str]:
    """The one layout of tables. No figure is ever cut or folded to fit.

    The first row is the header, with `spanner` above its figures; a row shorter than it is a
    subheading. The first `left` columns hold text. A last column of notes wraps. Columns that do
    not fit go below, and a first cell that leaves room for none gets a line of its own.
    """
    rows = [[plain(cell) for cell in row] for row in table]
    full = [row for row in rows if len(row) == len(rows[0])]
    columns = list(zip(*full, strict=True))
    notes = columns.pop() if has_notes else ()
    room = out.width - max((len(word + GAP) for note in notes for word in note.split()), default=0)
    widths = [max(map(cell_len, column)) for column in columns]
    first_room = max(room - max(widths[1:], default=0) - len(GAP), cell_len(rows[0][0]))
    widths[0] = max(width for width in map(cell_len, columns[0]) if width <= first_room)
    blocks = [[0]]
    for i in range(1, len(widths)):
        used = sum(widths[j] + len(GAP) for j in blocks[-1])
        if len(blocks[-1]) > 1 and used + widths[i] > room:
            blocks.append([0])
        blocks[-1].append(i)
    lines = []
    for block in blocks:
        lines.append("")
        if spanner:
            lines.append(" " * widths[0] + GAP + plain(spanner))
        for row in rows:
            if len(row) < len(rows[0]):
                lines += wrap(row[0])
                continue
            if cell_len(row[0]) > widths[0]:
                lines += wrap(row[0])
                row = ["", *row[1:]]
            cells = [pad(row[i], widths[i], right=i >= left) for i in block]
            lines += wrap(row[-1] if has_notes else "", GAP.join(cells) + GAP)
    return lines[1:]


def wrap(text: str, lead: str = "") -> list[str]:
    """Options and addresses stay in one piece, so that they can be copied."""
    if _COMMAND.match(text):
        return [lead + plain(text)]
    lines = textwrap.wrap(
        plain(text),
        max(min(out.width, WIDEST) - cell_len(lead), 12),
        break_on_hyphens=False,
        break_long_words=False,
    )
    indent = " " * cell_len(lead)
    return [(indent if i else lead) + line for i, line in enumerate(lines)] or [lead.rstrip()]


def pad(text: str, width: int, right: bool = False) -> str:
    space = " " * (width - cell_len(text))
    return space + text if right else text + space

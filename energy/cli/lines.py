"""Laying out prose and labelled lines for the terminal's width."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from energy.cli.terminal import out, plain
from energy.flags import flag_named, in_order

WIDEST = 100  # longer lines of prose are hard to read
GAP = "  "


def print_flags(names: Iterable[str]) -> None:
    """Each flag with its meaning and remedy."""
    print_labelled([(name, str(flag_named(name))) for name in in_order(names)])


def print_labelled(lines: Sequence[tuple[str, str]]) -> None:
    print_lines(labelled(lines))


def labelled(lines: Sequence[tuple[str, str]]) -> list[str]:
    width = max((cell_len(plain(label)) for label, _ in lines), default=0)
    return [line for label, text in lines for line in wrap(text, pad(plain(label), width) + GAP)]


def print_lines(lines: list[str], style: str | None = None) -> None:
    if lines:
        out.print("\n".join(lines), style=style, soft_wrap=True)


def wrap(text: str, lead: str = "") -> list[str]:
    """Options and addresses stay in one piece, so that they can be copied."""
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

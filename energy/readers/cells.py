"""Column names and numbers, as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from energy.power.trace import Floats

UnitSize = Callable[[str], float | None]  # None for a unit that does not belong in the column

UNREADABLE = -math.inf  # stands for a cell that is neither a number nor a sign of a missing one

_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<digits>[.,]?\d(?:[\d.,]|[ '\u2019](?=\d{3}))*+)(?P<power>e[-+]?\d+)?"
    r"(?: ?± ?[\d.,]++)? *+(?P<unit>(?:[^\W\d]|%)[\w/%·*]*+)?",
    re.IGNORECASE,
)
_MISSING = re.compile(
    r"|[-–\u2014?]+|\[\D*\]|#?n/?a|nan|null|none|unknown|unavailable|oom|#[a-z/0]+[!?]",
    re.IGNORECASE,
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # decimals, or thousands
_GROUPED = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([, '\u2019]\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([. '\u2019]\d{3})+)(,\d*)?"),
}
_STAMP = re.compile(r"\d:\d|^\d+([-/.])\d+\1\d+$")


class AmbiguousNumber(ValueError):
    """A cell such as 1,234, in a file that does not show its decimal mark."""

    def __init__(self, cell: str) -> None:
        super().__init__(f"{cell.strip()!r} may have a decimal or a thousands separator")
        self.cell = cell


def tidy(cell: str) -> str:
    """A cell without padding, invisible marks and typographic forms."""
    if not cell.isascii():
        cell = re.sub("[\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", cell))
        cell = cell.replace("−", "-").replace("\u03bc", "u")
    return cell.strip(" \t\r\n\0\x1a")


def without_escapes(text: str) -> str:
    """A program's output as it was before a terminal or a web page had it."""
    return re.sub(r"\x1b\[[\d;]*[A-Za-z]|\0", "", text).replace("\xa0", " ")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a column's name: `AvgPower (mJ/token)` gives avg, power, mj, per, token."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", tidy(name))
    return tuple(re.findall(r"[^\W_]+|%", spaced.replace("/", " per ").casefold()))


def quoted(names: Sequence[str], most: int = 12) -> str:
    """Names to quote in a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more


def unit_of(cell: str) -> str | None:
    """The unit beside a number; None if the cell is no number."""
    match = _NUMBER.fullmatch(tidy(cell))
    return (match["unit"] or "") if match else None


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(tidy(cell)))


def is_datum(cell: str) -> bool:
    """Is this a number or a time, as against a name?"""
    return unit_of(cell) is not None or bool(_STAMP.search(cell.strip()))


def lost_digits(cell: str, before: Sequence[str], fall: float = 5.0) -> bool:
    """Is a file's last cell a bare whole number, and this many times less than the one before?"""
    known = [tidy(text) for text in before if not is_missing(text)]
    last = re.fullmatch(r"(\d{1,15})[.,]?", tidy(cell))
    previous = re.match(r"\d{1,15}", known[-1]) if known else None
    return bool(last and previous and int(previous[0]) >= max(10, fall * int(last[1])))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that these cells show; None if they show none, or both."""
    shown: set[str] = set()
    for cell in cells:
        if match := _NUMBER.fullmatch(tidy(cell)):
            possible = [mark for mark, form in _GROUPED.items() if form.fullmatch(match["digits"])]
            shown.update(possible if len(possible) == 1 else ())
    return shown.pop() if len(shown) == 1 else None


class Numbers(dict[str, float]):
    """Reads one column's cells, and remembers each, since readings repeat.

    A missing number is NaN. `scale` applies to bare numbers, and `size` gives that of a unit.
    """

    def __init__(self, mark: str | None, size: UnitSize, scale: float = 1.0) -> None:
        self.mark, self.size, self.scale = mark, size, scale

    def read(self, cells: Sequence[str]) -> Floats:
        if len(self) > 200_000:
            self.clear()
        values = self._by_float(cells)
        if values is None:
            values = np.fromiter(map(self.__getitem__, cells), float, len(cells))
        return np.where(np.isinf(values), UNREADABLE, values)

    def _by_float(self, cells: Sequence[str]) -> Floats | None:
        """Numbers as programs write them, in one unit. The pattern is too slow for a long log."""
        unit = unit_of("".join(cells[:1])) or ""
        scale = self.size(unit) if unit else self.scale
        text = "\n".join([*cells, ""])
        alike = text.count(f"{unit}\n") == text.count("\n") == len(cells) and "_" not in text
        if self.mark == "." and scale and alike:
            with suppress(ValueError), np.errstate(over="ignore"):
                values: Floats = np.array(text.split(f"{unit}\n")[:-1], float) * scale
                return values
        return None

    def __missing__(self, cell: str) -> float:
        self[cell] = self._parse(cell)
        return self[cell]

    def _parse(self, cell: str) -> float:
        match = _NUMBER.fullmatch(tidy(cell))
        if not match:
            return math.nan if is_missing(cell) else UNREADABLE
        digits, unit = match["digits"], match["unit"]
        marks = [mark for mark, form in _GROUPED.items() if form.fullmatch(digits)]
        if _EITHER.fullmatch(digits):
            if not self.mark:
                raise AmbiguousNumber(cell)
            marks = [self.mark]
        if not marks or not (scale := self.size(unit) if unit else self.scale):
            return UNREADABLE
        digits = re.sub(rf"[^\d{marks[0]}]", "", digits).replace(",", ".")
        value = float(match["sign"] + digits + (match["power"] or ""))
        return value * scale

"""What a file in `programs/` declares: how to know a log, how to read it, and what adds up."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from energy.readers.files import File, SizeLimit
from energy.readers.logs.log import PowerLog
from energy.readers.logs.options import LogOptions
from energy.readers.sheet import Sheet
from energy.readers.units import without_units

# Each reading's line, and its cells by the name of their column: the time, the device, and one for
# each rail, with the unit in its name. A log may lack the time and the device.
Readings = Iterator[tuple[int, dict[str, str]]]

SPLIT_IT = "Split it, and add up the parts' energy."


@dataclass(frozen=True)
class LogFormat:
    """Columns are given as patterns for their words, in lower case and without units."""

    name: str

    # A log that is no table is known by the start of its text. It gives its `readings`, or it has
    # a reader of its own.
    signature: Callable[[str], object] | None = None
    readings: Callable[[Iterable[str]], Readings] | None = None
    read: Callable[[File, LogOptions], PowerLog] | None = None
    limit: SizeLimit | None = None  # if lower than that for any log
    # A table is known by its columns, and may need rewriting to a header and a reading a row.
    table_signature: Callable[[Sheet], object] | None = None
    rewrite: Callable[[Sheet], Sheet] | None = None

    # Each boundary with the columns that add up to it. The first that the log has is used.
    sums: tuple[tuple[str, ...], ...] = ()
    nested: tuple[tuple[str, str], ...] = ()  # columns, with others that lie inside them
    boundary: str | None = None  # of its other columns
    gpus: bool = False  # its devices are GPUs, which cannot overlap
    intervals: bool = False  # a reading covers the time since the one before
    runs: bool = False  # a row is a whole run, which ends at its time
    held: bool = False  # only changes are recorded, so a reading holds until the next
    dates: str | None = None
    bare_dates: bool = False  # it may give the day without a clock, which is then no time
    modelled: str = ""  # columns that the program may have estimated
    mean_note: str = ""  # gives the mean of the samples, if that is what its users publish

    def boundaries(self, names: dict[int, str]) -> list[tuple[str, list[int]]]:
        """The sums that these columns can make up."""
        found = []
        for boundary, *patterns in self.sums:
            parts = [[i for i in names if matches(pattern, names[i])] for pattern in patterns]
            found += [(boundary, [i for part in parts for i in part])] if all(parts) else []
        return found

    def overlapping(self, names: Sequence[str]) -> str | None:
        """One of these columns that contains another."""
        for whole, part in self.nested:
            for name in (name for name in names if matches(whole, name)):
                if any(matches(part, other) for other in names if other != name):
                    return name
        return None


TABLE = LogFormat("table", nested=((r"(.* )?(total|system|wall)( .*)?", ".*"),))


def matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, without_units(name)))


def has_columns(*patterns: str) -> Callable[[Sheet], bool]:
    return lambda sheet: all(any(matches(one, name) for name in sheet.names) for one in patterns)

"""turbostat, which reads RAPL on Linux."""

import re
from collections.abc import Iterable

from energy.errors import EnergyError
from energy.readers.cells import is_missing
from energy.readers.logs.formats import LogFormat, Readings
from energy.readers.logs.timestamps import is_time_name


def _read(lines: Iterable[str]) -> Readings:
    """Only the summary rows count: those of single CPUs repeat their package's power."""
    names: list[str] = []
    headers = rows = 0
    for number, line in enumerate(lines, 1):
        cells = line.split()
        if {"PkgWatt", "Pkg_J"}.intersection(cells):
            names, headers, rows = cells, headers + 1, 0
        elif len(cells) == len(names) and re.search(r"\d(\s|\.\d\d$)", line[-40:]):
            row, rows = dict(zip(names, cells, strict=True)), rows + 1
            places = [row[name] for name in ("Package", "Core", "CPU") if name in row]
            if not places and rows > 1 and headers > 1:
                raise EnergyError(
                    f"Line {number} of this turbostat log may be a summary or a single CPU.",
                    "Record it with --Summary, or with the column CPU.",
                )
            if all(map(is_missing, places)):
                wanted = (n for n in names if n.endswith(("Watt", "_J")) or is_time_name(n))
                yield number, {name: row[name] for name in wanted}


FORMATS = [
    LogFormat(
        "turbostat",
        signature=re.compile(r"(?m)^(\S+[\t ]+)*Pkg(Watt|_J)(\s|$)").search,
        readings=_read,
        sums=(("chip", "pkg"), ("module", "pkg", "ram"), ("system", "sys")),
        nested=(("sys", ".*"), ("pkg", "cor|gfx")),
        intervals=True,
    )
]

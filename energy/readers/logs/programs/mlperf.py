"""MLPerf's `spl.txt`, from a wall meter. It has no header: names and values take turns."""

from dataclasses import replace

from energy.readers.cells import tidy, words
from energy.readers.logs.formats import LogFormat
from energy.readers.sheet import Sheet


def _is_spl(sheet: Sheet) -> bool:
    row = sheet.usual_row
    return not sheet.names and len(row) > 3 and words(row[2]) == ("watts",) and ":" in row[1]


def _with_header(sheet: Sheet) -> Sheet:
    """The first `Watts` is the total, and the others are channels."""
    row = sheet.usual_row
    channels = [
        f"{tidy(row[i - 2])} Watts" if words(row[i - 1]) == ("watts",) else ""
        for i in range(4, len(row))
    ]
    return replace(sheet, headings=[["", "Time", "", "Watts", *channels]])


FORMATS = [
    LogFormat(
        "MLPerf spl.txt",
        table_signature=_is_spl,
        rewrite=_with_header,
        sums=(("wall", ""),),
        nested=(("", ".*"),),
        boundary="wall",
        dates="month-first",
        mean_note="MLPerf's own rule, the mean of the samples, gives {:,.1f} W.",
    )
]

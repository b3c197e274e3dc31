"""Long tables, in which one column holds all values and others say of what, or in which unit."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from energy.errors import EnergyError
from energy.readers.cells import quoted, tidy, words
from energy.readers.logs.columns import MAYBE_ENERGY, kind_of
from energy.readers.logs.formats import matches
from energy.readers.logs.options import LogOptions
from energy.readers.sheet import SAMPLE_ROWS, Cells, Row, Sheet
from energy.readers.units import stated_unit

METRIC = r"field|(metric|entity)( id| name)?"
_COLUMNS = ("values?|state|reading", METRIC, r"units?|.*unit of measurement")


def select_metrics(sheet: Sheet, options: LogOptions) -> tuple[Sheet, LogOptions]:
    """The rows that --device names, or else those of power, or of energy; under their own name."""
    value, metric, unit = (
        next((i for i, name in enumerate(sheet.names) if matches(pattern, name)), None)
        for pattern in _COLUMNS
    )
    if value is None or metric == unit or stated_unit(sheet.names[value]):
        return sheet, options
    if {*map(words, options.column)} - {words(sheet.names[value]), (str(value + 1),)}:
        return sheet, options

    def label(row: Cells) -> tuple[str, ...]:
        return tuple("" if i is None else tidy("".join(row[i : i + 1])) for i in (metric, unit))

    labels = dict.fromkeys(label(row) for _, row in sheet.rows())
    names = {key: "{} [{}]".format(*key).removesuffix(" []").strip() for key in labels}
    chosen = (
        [key for key in labels if words(key[0]) in map(words, options.device)]
        or [key for key in labels if kind_of(names[key]) == "W"]
        or [key for key in labels if kind_of(names[key]) or MAYBE_ENERGY.search(names[key])]
    )
    if not (shown := [names[key] for key in chosen]):
        return sheet, options
    if len({(stated_unit(name), kind_of(name)) for name in shown}) > 1:
        raise EnergyError(
            f"{sheet.name} has {quoted(shown)}, in different units.", "Choose one with --device."
        )

    def rows() -> Iterator[Row]:
        kept = set(chosen)
        return (row for row in sheet.rows() if label(row[1]) in kept or len(row[1]) < sheet.width)

    header = [" + ".join(shown) if i == value else name for i, name in enumerate(sheet.names)]
    sample = [row for _, row in islice(rows(), SAMPLE_ROWS) if row]
    selected = replace(sheet, headings=[header], sample=sample, rows=rows)
    return selected, replace(options, column=(str(value + 1),))

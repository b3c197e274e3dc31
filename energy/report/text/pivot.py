"""Cells laid out in rows and columns, with footnotes. Each format only spells this out."""

from dataclasses import dataclass
from itertools import product
from string import ascii_lowercase
from typing import Any

from energy.findings.caveats import ONE_RUN_EACH, UNLIKE_BOUNDARIES, flag_note
from energy.findings.cells import Cell, ranked
from energy.findings.pooling import SAVINGS, Estimate, one_run_each
from energy.findings.selection import key_text
from energy.findings.setups import Key, differ
from energy.flags import in_order
from energy.report.text import captions, subject
from energy.report.text.grids import interval_text, range_mark
from energy.results.rows import Row, flags_of, known
from energy.words import capital, engine_name, figure, listed

_ALONE = "One run, so any interval is over its rounds and leaves out how runs vary."


@dataclass(frozen=True)
class Entry:
    """A label or a figure, in the parts that are aligned apart."""

    text: str = "-"
    interval: str = ""
    marks: str = ""  # of footnotes


@dataclass(frozen=True)
class Pivot:
    caption: str
    label_headers: list[str]
    spanner: str  # what the columns' headers are values of, if that is one key
    headers: list[Entry]
    labels: list[list[Entry]]
    entries: list[list[Entry]]
    notes: list[tuple[str, str]]  # each with its mark, if it holds for only some cells


@dataclass(frozen=True)
class Tabulated:
    cells: list[Cell]
    rows: list[str]
    columns: list[str]
    value: str
    baseline: dict[str, Any]
    left_out: int


def pivot(found: Tabulated) -> Pivot:
    cells, keys = found.cells, [*found.rows, *found.columns]
    runs = [run for cell in cells for run in cell.runs]
    shown = captions.quantity(found.value, runs)
    places = {(level_of(cell, found.rows), level_of(cell, found.columns)): cell for cell in cells}
    lines = list(dict.fromkeys(line for line, _ in places))
    columns = levels(cells, found.columns)
    marks, notes = _footnotes(found, places)
    labels = [[Entry(key_text(v)) for v in shortened(found.rows, line, runs)] for line in lines]
    for line, label in zip(lines, labels, strict=True):
        label[-1:] = [Entry(last.text, marks=marks.get((line, None), "")) for last in label[-1:]]
    headers = [
        Entry(_header(found.columns, key, runs) or str(shown), marks=marks.get((None, key), ""))
        for key in columns
    ]
    ranges = range_mark(_figure_of(found, cell, shown) for cell in cells)
    entries = [
        [
            _entry(found, places.get(at), shown, ranges, marks.get(at, ""))
            for at in product([line], columns)
        ]
        for line in lines
    ]
    caption = str(shown)
    if found.baseline:
        base = listed([subject.level_text(*pair) for pair in found.baseline.items()])
        held = "difference from it, in points" if found.value in SAVINGS else "ratio to it"
        caption += f" at {base}, and elsewhere the {held}"
    about = subject.describe(runs, keys)
    if captions.is_metered(found.value) and not differ(runs, "boundary"):
        about.append(subject.boundary_note(runs[0]))
    notation = "brackets hold" if ranges else "± gives"
    general = [captions.intervals_note(cells, notation), *_baseline_notes(found)]
    general += captions.remarks(cells, keys, found.value, found.left_out)
    return Pivot(
        " ".join([f"{caption}.", *about]),
        [capital(subject.column_label(name)) for name in found.rows],
        capital(subject.column_label(found.columns[0])) if len(found.columns) == 1 else "",
        headers,
        labels,
        entries,
        [("", text) for text in general if text] + notes,
    )


def without_repeats(labels: list[list[Entry]], place: int) -> list[Entry]:
    """A row's labels, blank as far as they repeat the row above. The last one always shows."""
    label = labels[place]
    same = 0
    while place and same < len(label) - 1 and label[same] == labels[place - 1][same]:
        same += 1
    return [Entry("")] * same + label[same:]


def level_of(cell: Cell, names: list[str]) -> Key:
    return tuple(cell.keys[name] for name in names)


def levels(cells: list[Cell], names: list[str]) -> list[Key]:
    """Numbers rise, and names keep the order in which they first came."""
    ranks = [ranked([cell.keys[name] for cell in cells]) for name in names]
    return sorted(
        {level_of(cell, names) for cell in cells},
        key=lambda key: [rank[value] for rank, value in zip(ranks, key, strict=True)],
    )


def shortened(names: list[str], key: Key, runs: list[Row]) -> Key:
    """With an engine's code path only where it tells these runs apart."""
    engines = [run["engine"] for run in runs]
    pairs = zip(names, key, strict=True)
    return tuple(engine_name(str(v), engines) if n == "engine" and v else v for n, v in pairs)


def _header(names: list[str], key: Key, runs: list[Row]) -> str:
    key = shortened(names, key, runs)
    return key_text(*key) if len(names) == 1 else ", ".join(map(subject.level_text, names, key))


def _figure_of(found: Tabulated, cell: Cell, shown: captions.Quantity) -> Estimate:
    if not found.baseline or cell.is_baseline:
        return shown.scaled(cell.estimate)
    return cell.difference or cell.ratio


def _entry(
    found: Tabulated, cell: Cell | None, shown: captions.Quantity, ranges: str, marks: str
) -> Entry:
    if cell is None:
        return Entry()
    estimate = _figure_of(found, cell, shown)
    text, interval = figure(estimate.value), interval_text(*estimate, ranges)
    if not found.baseline or cell.is_baseline:
        return Entry(text, interval, marks)
    if not known(estimate.value):
        return Entry("n/a")
    text = f"{'+' * (estimate.value > 0)}{text}" if cell.difference else f"{text}×"
    return Entry(text, interval + ("?" if cell.resolved is False else ""), marks)


def _baseline_notes(found: Tabulated) -> list[str]:
    held = [cell for cell in found.cells if found.baseline and not cell.is_baseline]
    kind, level = ("difference", 0) if found.value in SAVINGS else ("ratio", 1)
    figures = [(cell, cell.difference or cell.ratio) for cell in held]
    doubted = [(cell, estimate) for cell, estimate in figures if cell.resolved is False]
    spans = any(low <= level <= high for _, (_, low, high) in doubted)
    why = f": the {kind}'s interval spans {level}" if spans else ""
    notes = {
        f"? may be chance{why}.": bool(doubted),
        ONE_RUN_EACH: any(one_run_each(cell.runs, cell.baseline) for cell, _ in doubted),
        f"A {kind} without an interval cannot be told from chance.": any(
            known(estimate.value) and not known(estimate.high) for _, estimate in figures
        ),
        "n/a: there is no baseline above zero for the same kind of work.": any(
            not known(estimate.value) for _, estimate in figures
        ),
    }
    return [text for text, applies in notes.items() if applies]


Place = tuple[Key | None, Key | None]  # None for a whole column, or a whole row


def _footnotes(
    found: Tabulated, places: dict[tuple[Key, Key], Cell]
) -> tuple[dict[Place, str], list[tuple[str, str]]]:
    """A note that holds for a whole table, row or column is marked there, and not in each cell."""
    holds: dict[str, set[tuple[Key, Key]]] = {}
    runs = [run for cell in found.cells for run in cell.runs]
    unlike = captions.is_metered(found.value) and differ(runs, "boundary")
    pooled = any(len(cell.runs) > 1 for cell in found.cells)
    for place, cell in places.items():
        texts = [_boundary_note(cell)] if unlike else []
        texts += map(flag_note, in_order(flags_of(*cell.runs, *cell.baseline)))
        texts += [_ALONE] if pooled and len(cell.runs) == 1 else []
        for text in texts:
            holds.setdefault(text, set()).add(place)
    wholes: dict[Place, set[tuple[Key, Key]]] = {}
    for line, column in places:
        wholes.setdefault((None, column), set()).add((line, column))
        if found.rows:
            wholes.setdefault((line, None), set()).add((line, column))
    marks: dict[Place, list[str]] = {}
    notes = [("", text) for text, held in holds.items() if len(held) == len(places)]
    if unlike:
        notes.insert(0, ("", UNLIKE_BOUNDARIES))
    partial = {text: held for text, held in holds.items() if len(held) < len(places)}
    for number, (text, held) in enumerate(partial.items()):
        mark = ascii_lowercase[number % 26] * (1 + number // 26)
        left = set(held)
        for whole in sorted(wholes, key=lambda whole: whole[0] is None):
            if wholes[whole] <= held and wholes[whole] & left:
                marks.setdefault(whole, []).append(mark)
                left -= wholes[whole]
        for place in left:
            marks.setdefault(place, []).append(mark)
        notes.append((mark, text))
    return {place: ",".join(letters) for place, letters in marks.items()}, notes


def _boundary_note(cell: Cell) -> str:
    own, base = cell.runs[0], (cell.baseline or cell.runs)[0]
    if own["boundary"] == base["boundary"]:
        return subject.boundary_note(own)
    return f"Not like for like: {subject.coverage(own)}, over {subject.coverage(base)}."

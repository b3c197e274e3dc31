"""Sorting many runs into the panels, lines and points of one figure, and wording its caption."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any

import pandas as pd

from energy.errors import UsageError
from energy.findings import cells
from energy.findings.cells import Cell, Names
from energy.findings.selection import Conditions, column_named, some_of
from energy.findings.setups import (
    SETUP,
    Key,
    chosen_rows,
    differ,
    missing_keys,
    with_setups,
)
from energy.flags import join_flags
from energy.report.text import captions
from energy.results.columns import CONSTANT_IN_A_SWEEP, LOADS, NAMES
from energy.results.rows import Row, first_known, flags_of, known
from energy.results.sweeps import coverage
from energy.sources.load import Source, open_sources, with_recorded_setup

MOST = {"hue": 16, "col": 12, "row": 12}


@dataclass(frozen=True)
class Series:
    points: list[Cell]
    x: str
    y: str
    facets: dict[str, list[str]]  # the keys of hue, col and row
    categories: list[Any] | None  # where x is text
    left_out: int

    @cached_property
    def runs(self) -> list[Row]:
        return [run for point in self.points for run in point.runs]

    def level(self, point: Cell, facet: str) -> Key:
        return tuple(point.keys[name] for name in self.facets[facet])

    def levels(self, facet: str) -> list[Key]:
        ranks = [cells.ranked([p.keys[name] for p in self.points]) for name in self.facets[facet]]
        return sorted(
            {self.level(point, facet) for point in self.points},
            key=lambda key: [rank[value] for rank, value in zip(ranks, key, strict=True)],
        )

    def level_name(self, facet: str, level: Key) -> str:
        keys = zip(self.facets[facet], level, strict=True)
        return ", ".join(captions.level_text(name, self.short(name, value)) for name, value in keys)

    def short(self, name: str, value: object) -> object:
        """A model goes without its owner, unless only the owner tells two apart."""
        if name != "model" or not isinstance(value, str):
            return value
        models = {run["model"] for run in self.runs}
        distinct = len({model.rpartition("/")[2] for model in models}) == len(models)
        return value.rpartition("/")[2] if distinct else value

    @cached_property
    def bars_meet(self) -> bool:
        """Whether two lines come so close at one x that one would hide the other's bar."""
        spans = defaultdict(list)
        for point in self.points:
            value, low, high = point.estimate
            place = self.level(point, "row"), self.level(point, "col"), self.position(point)
            spans[place].append((first_known(low, value), first_known(high, value)))
        return any(
            above[0] - below[1] < 0.1 * abs(below[1])
            and (below[0], above[0]) != (below[1], above[1])
            for found in spans.values()
            for below, above in pairwise(sorted(found))
        )

    def position(self, point: Cell) -> float:
        if self.categories is not None:
            return self.categories.index(point.keys[self.x])
        return fmean(run[self.x] for run in point.runs)


def series_of(
    sources: Sequence[Source],
    x: str | None,
    y: str,
    given: dict[str, Names],
    where: Conditions,
    boundary: str | None,
) -> Series:
    results = with_setups(with_recorded_setup(open_sources(sources)))
    facets = {f: cells.columns_named(results, names, f"--{f}") for f, names in given.items()}
    y = cells.figure_named(results, y, "--y")
    x = x and column_named(results, x, "--x")
    named = [name for names in facets.values() for name in names]
    results = chosen_rows(results, where, boundary, "boundary" in (x, *named))
    x = x or next((name for name in LOADS if results[name].notna().any()), "run_id")
    is_text = not pd.api.types.is_numeric_dtype(results[x])
    # A run whose load is not stated is drawn as a level across the panel.
    runs = cells.rows_with(results, [y] if is_text or x in LOADS else [x, y], "--y")
    # Along a measured x, such as speed, a line runs through the loads.
    of_setup = is_text or x in (*SETUP, *CONSTANT_IN_A_SWEEP) or x not in NAMES
    along = [x] if of_setup or x in LOADS else list(LOADS)
    per_line = [] if of_setup else [*SETUP, *(name for name in LOADS if name not in along)]

    if given["hue"] is None:
        facets["hue"] = missing_keys(runs, named, per_line)
        facets["hue"] += missing_keys(runs, [*named, *facets["hue"], *along], cells.telling(y))
    lines = list(dict.fromkeys(name for names in facets.values() for name in names))
    keys = list(dict.fromkeys([*lines, *along]))
    cells.require_alike(runs, lines, per_line, "--hue, --col or --row")
    cells.require_alike(runs, keys, cells.telling(y), "--hue, --col or --row")
    points = cells.cells_of(runs, keys, y)
    categories = None
    if is_text:
        stated = [point.keys[x] for point in points]
        categories = [value for value in cells.ranked(stated) if value in stated]
    left_out = results["run_id"].nunique() - len({run["run_id"] for run in runs})
    found = Series(points, x, y, facets, categories, left_out)
    for facet, most in MOST.items():
        if (size := len(found.levels(facet))) > most:
            raise UsageError(
                f"--{facet} {','.join(facets[facet])} has {size:,} values, and {most} can be read.",
                "Move a key to another of --hue, --col and --row, or choose with --where.",
            )
    return found


def title_and_notes(series: Series) -> tuple[str, list[str]]:
    runs, points = series.runs, series.points
    keys = list(points[0].keys)
    metered = captions.needs_a_meter(series.x, series.y)
    y, x = (captions.quantity(name, runs) for name in (series.y, series.x))
    title = f"{captions.Quantity(y.name)} against {x.name}"
    notes = [captions.subject(runs, keys, metered), captions.intervals_note(points, "bars are")]
    if len({len(point.runs) > 1 for point in points}) > 1:
        notes.append("Where there is one run, a bar is the interval over its rounds.")
    if series.bars_meet:
        notes.append("Points are set slightly apart so that their bars show.")
    if not all(known(series.position(point)) for point in points):
        notes.append(f"A level across a panel has no stated {x.name}.")
    if metered and differ(runs, "boundary"):
        seen = dict.fromkeys(map(coverage, runs))
        notes.append(f"Boundaries differ, so figures do not compare directly: {'; '.join(seen)}.")
    notes += captions.remarks(points, keys, series.y, series.left_out)
    for name in filter(None, join_flags(flags_of(*runs)).split(";")):
        flagged = [run["run_id"] for run in runs if name in flags_of(run)]
        which = "" if len(flagged) == len(runs) else f" ({some_of(flagged, 3)})"
        notes.append(f"{captions.flag_meaning(name).removesuffix('.')}{which}.")
    return title, list(filter(None, notes))

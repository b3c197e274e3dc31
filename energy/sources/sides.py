"""The sides of a comparison: each a set-up, with its replicates pooled."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from energy.errors import UsageError
from energy.findings.pooling import mean_row
from energy.findings.prefill import unlike_in
from energy.findings.selection import Conditions, some_of
from energy.findings.setups import chosen_rows, grouped, missing_keys, setup_keys, with_setups
from energy.results.columns import LOADS
from energy.results.rows import Row, by_run, load_key, rows_of
from energy.sources.load import Source, open_source
from energy.sources.origins import with_origins
from energy.sources.runs import OpenedRun, copies_among, distinct, with_own_names, without_copies
from energy.workloads import REQUEST, workload_of

_LENGTHS = ("prompt_tokens", "new_tokens")
_REPLICATE = re.compile(r"(^|[\W_]+)(r|rep|run|replicate)?[\W_]?\d{1,3}( \(\d+\))?$")


@dataclass(frozen=True)
class Side:
    source: int  # the place of its first run's SOURCE
    sweep: pd.DataFrame  # of mean rows, under the side's name
    runs: list[OpenedRun]  # each with the rows that went into those
    beside: list[OpenedRun]  # all that its source holds


@dataclass(frozen=True)
class _Sweep:
    source: int
    run: OpenedRun
    rows: list[Row]
    key: str  # the same for the copies of one run


def open_sides(
    sources: Sequence[Source],
    wanted: Sequence[str],
    where: Conditions,
    boundary: str | None,
    *,
    sizes_given: int = 1,
    by_source: bool = False,
    generating: bool = False,
) -> list[Side]:
    """Runs that are named one by one are pooled with each other. A source of several runs keeps
    its own sides, so that two builds stay two even where nothing recorded tells them apart.

    Each run is a side where pooling would leave only one, or where `--at` has a size for each.
    With `generating`, only the sweeps that a prediction at a rate can start from count.
    """
    opened = [without_copies(open_source(source)) for source in sources]
    sweeps = _sweeps(_picked(sources, opened, wanted), where, boundary, generating)
    held = Counter(sweep.source for sweep in sweeps)
    firsts = [
        sweep.rows[0] | {"sweep": sweep, "place": sweep.source + 1 if apart else 0}
        for sweep in sweeps
        for apart in [by_source or held[sweep.source] > 1]
    ]
    keys = missing_keys(firsts, ["place"], setup_keys(firsts))
    groups = [[row["sweep"] for row in rows] for rows in grouped(firsts, ["place", *keys]).values()]
    if not by_source and (len(groups) == 1 or sizes_given == len(sweeps)):
        groups = [[sweep] for sweep in sweeps]
    groups = list(map(_once, groups))
    names = distinct(_name(group, sources) for group in groups)
    sides = [
        _side(n, group, opened[group[0].source]) for n, group in zip(names, groups, strict=True)
    ]
    return _without_prefill_sweeps(sides) if generating else sides


def _picked(
    sources: Sequence[Source], opened: list[list[OpenedRun]], wanted: Sequence[str]
) -> list[tuple[int, OpenedRun]]:
    picked, seen = [], set[str]()
    for place, (source, runs) in enumerate(zip(sources, opened, strict=True)):
        found = {name: run.renamed(name) for run in runs for name in (*run.other_names, run.name)}
        if wanted and len(found) > 1:
            runs = [found[name] for name in wanted if name in found]
        if not runs:
            raise UsageError(
                f"{source} has none of the runs that --run names.", f"It has {some_of(found)}."
            )
        picked += [(place, run) for run in runs]
        seen |= found.keys()
    if unknown := [name for name in wanted if name not in seen]:
        raise UsageError(f"There is no run {unknown[0]!r} in these sources.", "Check its run_id.")
    return picked


def _sweeps(
    picked: list[tuple[int, OpenedRun]], where: Conditions, boundary: str | None, generating: bool
) -> list[_Sweep]:
    """Each run at one boundary and workload."""
    runs = with_own_names([run for _, run in picked])
    # Two files of others' may hold equal figures, and yet be two measurements.
    keys = {
        run.name: copies[0].name
        for copies in copies_among(runs)
        for run in copies
        if run.is_ours or run.path == copies[0].path
    }
    table = with_origins(runs)
    table = with_setups(table.assign(**{f"own_{name}": table[name] for name in _LENGTHS}))
    rows = rows_of(chosen_rows(table, where, boundary, False), by_load=False)
    places = {run.name: place for (place, _), run in zip(picked, runs, strict=True)}
    chosen = by_run(_generating(rows, places) if generating else rows)
    return [
        _Sweep(places[run.name], run, _first_sweep(chosen[run.name]), keys.get(run.name, run.name))
        for run in runs
        if run.name in chosen
    ]


def _generating(rows: list[Row], places: dict[str, int]) -> list[Row]:
    """Decode comes first, since any prompt can be added to it."""
    kept = [row for row in rows if workload_of(row["workload"]).generates]
    sources = {places[row["run_id"]] for row in kept}
    if left := next((row for row in rows if places[row["run_id"]] not in sources), None):
        raise UsageError(
            f"{left['run_id']} is a {left['workload']} sweep, which generates no tokens.",
            "Name a decode, request or serve sweep, or a folder that also holds one.",
        )
    return sorted(kept, key=lambda row: workload_of(row["workload"]).whole_requests)


def _without_prefill_sweeps(sides: list[Side]) -> list[Side]:
    """A request sweep beside the decode sweep of its set-up only gives that one its prefill."""
    firsts = [rows_of(side.sweep)[0] for side in sides]
    return [
        side
        for side, row in zip(sides, firsts, strict=True)
        if row["workload"] != REQUEST.name
        or not any(
            other.source == side.source
            and workload_of(first["workload"]).decode_only
            and not unlike_in(first, row)
            for other, first in zip(sides, firsts, strict=True)
        )
    ]


def _first_sweep(rows: list[Row]) -> list[Row]:
    return next(iter(grouped(rows, ("workload", "boundary")).values()))


def _once(group: list[_Sweep]) -> list[_Sweep]:
    """Of a run's copies, the one that has come furthest."""
    by_rounds = sorted(group, key=lambda sweep: sum(row["repeats"] for row in sweep.rows))
    kept = {sweep.key: sweep for sweep in by_rounds}
    return [sweep for sweep in group if kept[sweep.key] is sweep]


def _name(group: list[_Sweep], sources: Sequence[Source]) -> str:
    """What the replicates' names share, or else their source's."""
    names = [sweep.run.name for sweep in group]
    stems = {_REPLICATE.sub("", name) for name in names}
    if not names[1:]:
        return names[0]
    if len(stems) == 1 and (stem := stems.pop()):
        return stem
    source = sources[group[0].source]
    if len({sweep.source for sweep in group}) == 1 and not isinstance(source, pd.DataFrame):
        return os.path.basename(os.path.abspath(source))  # noqa: PTH100, PTH119
    return f"{names[0]} and {len(names) - 1} more"


def _side(name: str, group: list[_Sweep], beside: list[OpenedRun]) -> Side:
    rows = [
        row | {length: row[f"own_{length}"] for length in _LENGTHS} | {"run_id": sweep.key}
        for sweep in group
        for row in sweep.rows
    ]
    means = [mean_row(runs) | {"run_id": name} for runs in grouped(rows, LOADS).values()]
    runs = [OpenedRun(s.run.name, s.rows, s.run.path, s.run.manifest) for s in group]
    return Side(group[0].source, pd.DataFrame(sorted(means, key=load_key)), runs, beside)

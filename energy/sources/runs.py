"""An opened run, and the rules by which each counts once and has a name of its own."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from energy.findings.setups import CHOSEN, grouped, key_of
from energy.results.rows import Row, by_run, first_known, rows_of, table_of
from energy.store.derive import read_results
from energy.store.folder import read_manifest
from energy.store.manifest import Manifest
from energy.store.seal import sealed_rows

_SWEEP = ("workload", "boundary")


@dataclass(frozen=True)
class OpenedRun:
    name: str  # the `run_id` of its rows
    rows: list[Row]
    path: Path | None = None  # what it was read from
    manifest: Manifest | None = None  # if that is a run folder

    @property
    def folder(self) -> Path | None:
        return self.path if self.manifest else None

    @property
    def results(self) -> pd.DataFrame:
        return table_of(self.rows)

    def renamed(self, name: str) -> "OpenedRun":
        return replace(self, name=name, rows=[row | {"run_id": name} for row in self.rows])

    def is_copy_of(self, other: "OpenedRun") -> bool:
        """Of two runs that were stored under one name. A copy may have come less far."""
        if self.manifest and other.manifest:
            return self.manifest.birth == other.manifest.birth
        return not self._sweep_figures.isdisjoint(other._sweep_figures)

    @cached_property
    def _sweep_figures(self) -> set[object]:
        return {
            (key_of(rows[0], CHOSEN), frozenset(map(_rounded, rows)))
            for rows in grouped(self.rows, _SWEEP).values()
        }


def _rounded(row: Row) -> str:
    return f"{row['j_per_token']:.5g} {row['tokens_per_s']:.5g}"


def read_run(folder: Path, exact: bool = False) -> OpenedRun:
    """A sealed run's stored rows have nine digits. They are the same on every machine, and many
    times quicker to get than the `exact` ones, which come from the raw samples.
    """
    manifest = read_manifest(folder)
    rows = None if exact else sealed_rows(folder, manifest)
    rows = rows or rows_of(read_results(folder, manifest), by_load=False)
    return OpenedRun(manifest.run_id, rows, folder, manifest)


def runs_in(rows: Iterable[Row], path: Path | None = None) -> list[OpenedRun]:
    return [OpenedRun(name, own, path) for name, own in by_run(rows).items()]


def results_table(runs: Iterable[OpenedRun]) -> pd.DataFrame:
    return table_of(row for run in runs for row in run.rows)


def folders_of(runs: Iterable[OpenedRun]) -> dict[str, Path]:
    return {run.name: run.folder for run in runs if run.folder}


def without_copies(
    runs: Iterable[OpenedRun], say: Callable[[str], None] = lambda _: None
) -> list[OpenedRun]:
    """A copy that counted as a second run would pass for a replicate."""
    originals: list[list[OpenedRun]] = []  # each with its copies
    namesakes: dict[str, list[list[OpenedRun]]] = defaultdict(list)
    for run in runs:
        candidates = namesakes[run.manifest.run_id if run.manifest else run.name]
        matches = [same for same in candidates if any(map(run.is_copy_of, same))]
        if not matches:
            matches.append([])
            candidates += matches
            originals += matches
        # A folder can show that a table and an unfinished copy are of one run.
        for same in matches[1:]:
            matches[0] += same
            same.clear()
        matches[0].append(run)
    return [_merged(copies, say) for copies in originals if copies]


def _merged(copies: list[OpenedRun], say: Callable[[str], None]) -> OpenedRun:
    """The fullest copy, with any sweep that only another has."""
    kept, *others = sorted(copies, key=_fullness, reverse=True)
    for other in others:
        say(f"Left out {other.path}: it is a copy of {kept.path}.")
        had = grouped(kept.rows, _SWEEP)
        more = [row for row in other.rows if key_of(row, _SWEEP) not in had]
        kept = replace(kept, rows=kept.rows + more).renamed(kept.name)
    return kept


def _fullness(run: OpenedRun) -> tuple[float, bool, bool]:
    windows = sum(first_known(row["repeats"], 1) for row in run.rows)
    return windows, bool(run.manifest), bool(run.manifest and run.manifest.sha256)


def with_own_names(runs: Iterable[OpenedRun]) -> list[OpenedRun]:
    """Later namesakes are numbered."""
    named: dict[str, OpenedRun] = {}
    for run in runs:
        name, number = run.name or "run", 1
        while name in named:
            number += 1
            name = f"{run.name or 'run'} ({number})"
        named[name] = run.renamed(name)
    return list(named.values())

"""An opened run, and the rules by which each counts once and has a name of its own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path

import pandas as pd

from energy.findings.setups import Key, grouped, key_of
from energy.results.columns import TOOL
from energy.results.rows import Row, by_run, first_known, load_key, rows_of, table_of
from energy.store.derive import read_results
from energy.store.folder import read_manifest
from energy.store.manifest import Manifest
from energy.store.seal import sealed_rows

_SWEEP = ("workload", "boundary")
_WHAT_RAN = ("device", "n_devices", "model", "precision", "engine", "engine_options")


@dataclass(frozen=True)
class OpenedRun:
    name: str  # the `run_id` of its rows
    rows: list[Row]
    path: Path | None = None  # what it was read from
    manifest: Manifest | None = None  # if that is a run folder, or a zip of some
    table: object = None  # shared by the runs that one table held
    other_names: tuple[str, ...] = ()  # of its copies

    @property
    def folder(self) -> Path | None:
        return self.path if self.manifest and self.path and self.path.is_dir() else None

    @property
    def uid(self) -> str:
        """Empty for others' runs, and in an earlier release's tables."""
        return str(self.rows[0]["run_uid"]) if self.rows else ""

    @property
    def is_ours(self) -> bool:
        return any(row["source"] == TOOL for row in self.rows[:1])

    @property
    def results(self) -> pd.DataFrame:
        return table_of(self.rows)

    def renamed(self, name: str) -> "OpenedRun":
        return replace(self, name=name, rows=[row | {"run_id": name} for row in self.rows])


def read_run(folder: Path, exact: bool = False) -> OpenedRun:
    """A sealed run's stored rows have nine digits. They are the same on every machine, and many
    times quicker to get than the `exact` ones, which come from the raw samples.
    """
    manifest = read_manifest(folder)
    rows = None if exact else sealed_rows(folder, manifest)
    rows = rows or rows_of(read_results(folder, manifest), by_load=False)
    return OpenedRun(manifest.run_id, rows, folder, manifest)


def runs_in(rows: Iterable[Row], path: Path | None = None) -> list[OpenedRun]:
    table = object()
    return [OpenedRun(name, own, path, table=table) for name, own in by_run(rows).items()]


def results_table(runs: Iterable[OpenedRun]) -> pd.DataFrame:
    return table_of(row for run in runs for row in run.rows)


def folders_of(runs: Iterable[OpenedRun]) -> dict[str, Path]:
    return {run.name: run.folder for run in runs if run.folder}


def without_copies(
    runs: Sequence[OpenedRun], say: Callable[[str], None] = lambda _: None
) -> list[OpenedRun]:
    """A copy that counted as a second run would pass for a replicate."""
    return [_merged(copies, say) for copies in copies_among(runs)]


def birth_of(row: Row) -> Key:
    """The same for all copies of a run that has a `run_uid`."""
    return key_of(row, ("run_uid", *_WHAT_RAN))


def copies_among(runs: Sequence[OpenedRun]) -> list[list[OpenedRun]]:
    """Each run with its copies: by its `run_uid`, and where a table has none, by its figures."""
    births: dict[object, int] = {}
    firsts = {
        place: births.setdefault(birth_of(run.rows[0]), place)
        for place, run in enumerate(runs)
        if run.uid
    }
    holders: dict[object, list[int]] = defaultdict(list)
    unborn = [place for place, run in enumerate(runs) if not run.uid]
    for place in [*firsts, *unborn] if unborn else ():
        run, figures = runs[place], list(_figures(runs[place]))
        # Equal figures within someone's table are runs of their own, since it says so.
        twins = (
            other
            for sweep in figures
            for other in holders[sweep]
            if run.is_ours or runs[other].table is not run.table
        )
        if place not in firsts:
            firsts[place] = firsts.get(next(twins, place), place)
        for sweep in figures:
            holders[sweep].append(place)
    copies = defaultdict(list)
    for place, run in enumerate(runs):
        copies[firsts[place]].append(run)
    return list(copies.values())


def _figures(run: OpenedRun) -> Iterator[object]:
    """Of each sweep. The label of a run of ours may have been corrected."""
    names = (
        *_WHAT_RAN,
        *_SWEEP,
        *([] if run.is_ours else ["label", "prompt_tokens", "new_tokens"]),
    )
    for rows in grouped(run.rows, _SWEEP).values():
        rounded = (f"{load_key(r)} {r['j_per_token']:.5g} {r['tokens_per_s']:.5g}" for r in rows)
        yield key_of(rows[0], names), frozenset(rounded)


def _merged(copies: list[OpenedRun], say: Callable[[str], None]) -> OpenedRun:
    """The fullest copy, with any metered sweep that only another has."""
    if not copies[1:]:
        return copies[0]
    kept, *others = sorted(copies, key=_fullness, reverse=True)
    for other in others:
        if (other.path, other.name) != (kept.path, kept.name):
            copy, original = (run.path if run.manifest else run.name for run in (other, kept))
            say(f"Left out {copy}: it is a copy of {original}.")
        had = grouped(kept.rows, _SWEEP)
        more = [row for row in other.rows if row["boundary"] and key_of(row, _SWEEP) not in had]
        kept = replace(kept, rows=kept.rows + more).renamed(kept.name)
    return replace(kept, other_names=tuple(n for c in copies for n in (c.name, *c.other_names)))


def _fullness(run: OpenedRun) -> tuple[float, ...]:
    sweeps = grouped(run.rows, _SWEEP).values()
    windows = max((sum(first_known(r["repeats"], 1) for r in rows) for rows in sweeps), default=0)
    boundaries = len({row["boundary"] for row in run.rows} - {""})
    sealed = bool(run.manifest and run.manifest.sha256)
    return windows, bool(run.uid), boundaries, bool(run.manifest), sealed


def with_own_names(runs: Sequence[OpenedRun]) -> list[OpenedRun]:
    names = distinct(run.name or "run" for run in runs)
    return [run if run.name == n else run.renamed(n) for run, n in zip(runs, names, strict=True)]


def distinct(names: Iterable[str]) -> list[str]:
    """Later namesakes are numbered."""
    taken: dict[str, None] = {}
    for name in names:
        numbered = chain([name], (f"{name} ({number})" for number in count(2)))
        taken[next(one for one in numbered if one not in taken)] = None
    return list(taken)

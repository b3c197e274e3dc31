"""Several SOURCEs as one table, in which every run counts once and has a name of its own."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from energy.errors import UsageError
from energy.findings.setups import CHOSEN, key_of
from energy.results.sweeps import Row, rows_of
from energy.sources.load import load, run_folders
from energy.store.folder import read_manifest
from energy.store.manifest import Manifest, prompt_set

Source = pd.DataFrame | str | PathLike[str]


@dataclass(frozen=True)
class Gathered:
    results: pd.DataFrame
    folders: dict[str, Path]  # by `run_id`, for the runs that have one


def gather(sources: Iterable[Source]) -> Gathered:
    """A run that is named twice would pass for its own replicate."""
    rows: list[Row] = []
    kept: dict[str, Path] = {}
    seen_folders: set[Path] = set()
    sweeps_seen: dict[str, set[object]] = {}
    for source in sources:
        table = source if isinstance(source, pd.DataFrame) else load(source)
        folders = {} if isinstance(source, pd.DataFrame) else run_folders(source)
        for run_id, sweeps in _runs(table).items():
            facts: Row = {}
            folder = folders.get(run_id)
            if folder and folder.resolve() in seen_folders:
                continue
            name, number = run_id, 1
            while name in sweeps_seen and sweeps_seen[name].isdisjoint(sweeps):
                number += 1
                name = f"{run_id} ({number})"
            if folder:
                seen_folders.add(folder.resolve())
                kept[name], facts = folder, _recorded(read_manifest(folder))
            had = sweeps_seen.setdefault(name, set())
            new = [row for mark, sweep in sweeps.items() if mark not in had for row in sweep]
            rows += [row | facts | {"run_id": name} for row in new]
            had.update(sweeps)
    if not rows:
        raise UsageError("There is no run to show.", "Name a run folder, a study or a table.")
    return Gathered(pd.DataFrame(rows), kept)


def _runs(table: pd.DataFrame) -> dict[str, dict[object, list[Row]]]:
    """Each run's sweeps, each under a mark that only a copy of it shares."""
    sweeps = defaultdict(list)
    for row in rows_of(table, by_load=False):
        sweeps[row["run_id"] or "run", row["workload"], row["boundary"]].append(row)
    runs: dict[str, dict[object, list[Row]]] = defaultdict(dict)
    for (run_id, *place), rows in sweeps.items():
        loads = [f"{row['batch']:g} {row['rate_per_s']:g}" for row in rows]
        if len(set(loads)) < len(loads):
            raise UsageError(
                f"The run {run_id} has several rows for one load.",
                "Give each run its own run_id, or pass the tables one by one.",
            )
        figures = {f"{r['j_per_token']:.5g} {r['tokens_per_s']:.5g}" for r in rows}
        runs[run_id][*place, key_of(rows[0], CHOSEN), frozenset(figures)] = rows
    return runs


def engine_name(manifest: Manifest) -> str:
    return str(manifest.columns.get("engine") or "engine").partition("/")[0]


def _recorded(manifest: Manifest) -> Row:
    """What sets a run apart, and is in no column of its results."""
    limits_w = [
        value
        for part in manifest.parts[-1:]
        for name, value in part.conditions.items()
        if name.endswith("power_limit_w") and isinstance(value, int | float)
    ]
    version = manifest.facts.get("engine_version") or manifest.facts.get(engine_name(manifest))
    return {
        "engine_version": version and str(version),
        "model_revision": str(manifest.facts.get("model_revision") or "")[:12] or None,
        "prompts_sha256": str(manifest.facts.get("prompts_sha256") or "none")[:12],
        "prompt_set": prompt_set(manifest.facts),
        "power_limit_w": min(limits_w, default=None),
        "window": manifest.settings.get("window"),
    }

"""Gathering the runs that belong in a dataset."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from energy.dataset.archive import published_under
from energy.dataset.rounds import read_carried, rounds_of, versions_of
from energy.dataset.rows import (
    by_run,
    figures,
    read_intact,
    row_name,
    to_rows,
    to_table,
    with_current_flags,
)
from energy.dataset.rules import NEVER_PUBLISHED, barring_flags, outside_schema
from energy.errors import EnergyError
from energy.readers.sweeps.read import read_table
from energy.results.quality import flag_rows
from energy.results.records import Record
from energy.results.savings import summarise
from energy.results.sweeps import flags_of
from energy.sources.inputs import Input, find_inputs
from energy.sources.load import load
from energy.store.derive import read_results
from energy.store.folder import MANIFEST, RESULTS, changed_files, read_manifest
from energy.store.seal import sealed_records

_REASONS = NEVER_PUBLISHED | {
    "estimated": "its energy is an estimate (--include-estimated keeps it)"
}


@dataclass
class Collection:
    rows: list[Record] = field(default_factory=list)
    rounds: list[Record] = field(default_factory=list)
    versions: dict[str, Any] = field(default_factory=dict)  # by run_id
    notes: list[str] = field(default_factory=list)  # what was left out or renamed, and why


@dataclass(frozen=True)
class _Run:
    rows: list[Record]
    rounds: list[Record]
    versions: Any


def collect(
    sources: Sequence[str | Path], include_estimated: bool = False, include_rounds: bool = False
) -> Collection:
    """The runs of all sources, ordered by name, whatever the order of the sources."""
    whole = Collection()
    namesakes: dict[str, dict[str, _Run]] = defaultdict(dict)
    for origin, part in _read(sources, include_rounds):
        whole.notes += part.notes
        rounds = by_run(part.rounds)
        for run_id, rows in by_run(part.rows).items():
            if kept := _publishable(rows, include_estimated, whole.notes):
                _require_schema(origin, kept)
                boundaries = {row.get("boundary") for row in kept}
                own = [row for row in rounds[run_id] if row.get("boundary") in boundaries]
                run, mark = _Run(kept, own, part.versions.get(run_id)), figures(kept)
                # The same run may be given twice. The choice must not depend on which came first.
                namesakes[run_id][mark] = max(run, namesakes[run_id].get(mark, run), key=_fullness)
    for run_id, runs in sorted(namesakes.items()):
        if len(runs) > 1:
            whole.notes.append(f"{len(runs)} runs are called {run_id}; each gets a suffix.")
        for mark, run in sorted(runs.items()):
            suffix = f"-{hashlib.sha256(mark.encode()).hexdigest()[:8]}" if len(runs) > 1 else ""
            name = {"run_id": run_id + suffix}
            whole.rows += [row | name for row in run.rows]
            whole.rounds += [row | name for row in run.rounds]
            if run.versions:
                whole.versions[run_id + suffix] = run.versions
    return whole


def _read(sources: Iterable[str | Path], include_rounds: bool) -> Iterator[tuple[str, Collection]]:
    for source in sources:
        path = Path(source).expanduser()
        if not path.exists():  # a shipped run, or the error that says so
            yield str(source), Collection(to_rows(load(source)))
            continue
        for found in find_inputs(path):
            # A dataset inside a folder is an earlier build, not a further source.
            if found.kind != "dataset" or path not in found.path.parents:
                yield str(found.path), _contents(found, include_rounds)


def _contents(found: Input, include_rounds: bool) -> Collection:
    path = found.path
    if found.kind == "run":
        return _run_contents(path, include_rounds)
    if found.kind == "dataset":
        rows = with_current_flags(read_intact(path / RESULTS))
        return Collection(rows, *read_carried(path)) if include_rounds else Collection(rows)
    table = to_table(read_intact(path)) if published_under(path) else read_table(path)
    if "flags" in table:  # a fitted curve is no measurement, and no neighbour for a saving
        table = table[["predicted" not in flags_of({"flags": f}) for f in table["flags"]]]
    return Collection(to_rows(flag_rows(summarise(table))))


def _run_contents(folder: Path, include_rounds: bool) -> Collection:
    if not (folder / MANIFEST).exists():
        return Collection(notes=[f"Left out {folder}: it has no {MANIFEST}."])
    manifest = read_manifest(folder)
    # A sealed run's stored rows are the same on every machine.
    rows = sealed_records(folder, manifest) or to_rows(read_results(folder, manifest))
    if "modified" in flags_of(*rows):
        name = next(iter(changed_files(folder, manifest)), MANIFEST)
        raise EnergyError(
            f"{folder / name} has changed since the run finished.",
            f"`energy dataset check {folder}` shows how. Restore it, or leave the run out.",
        )
    if not rows:
        return Collection(notes=[f"Left out {folder}: it has no finished window."])
    if not include_rounds:
        return Collection(rows)
    return Collection(rows, rounds_of(folder, manifest), {manifest.run_id: versions_of(manifest)})


def _publishable(run: list[Record], include_estimated: bool, notes: list[str]) -> list[Record]:
    """The run less each boundary with a flag that keeps it out. Its other meters' figures stand."""
    barred = {row.get("boundary"): flags[0] for row in run if (flags := barring_flags(row))}
    if not include_estimated:
        estimated = (row.get("boundary") for row in run if "estimated" in flags_of(row))
        barred = dict.fromkeys(estimated, "estimated") | barred
    kept = [row for row in run if row.get("boundary") not in barred]
    for boundary, flag in barred.items():
        part = f" at {boundary}" if kept or len(barred) > 1 else ""
        notes.append(f"Left out {run[0].get('run_id')}{part}: {_REASONS[flag]}.")
    return kept


def _require_schema(origin: str, rows: list[Record]) -> None:
    for row in rows:
        for message in outside_schema(row):
            raise EnergyError(f"{origin}: {row_name(row)}: {message}.", "Correct it there.")


def _fullness(run: _Run) -> tuple[int, int, str]:
    return len(run.rounds), sum(map(len, run.rows)), repr(run)

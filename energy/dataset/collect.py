"""Gathering the runs that belong in a dataset."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from energy.dataset.check_run import check_run
from energy.dataset.problems import CheckResult, figures, read_intact, row_name
from energy.dataset.raw import RAW, raw_folders
from energy.dataset.rounds import ROUNDS, read_carried, rounds_of, versions_of
from energy.dataset.rules import barring_flags, outside_schema
from energy.errors import EnergyError
from energy.flags import FLAGS
from energy.results.quality import flag_rows
from energy.results.rows import Row, flags_of, load_key, measured, stated
from energy.sources.inputs import Input, find_inputs
from energy.sources.load import open_source
from energy.sources.origins import kept_apart
from energy.sources.runs import OpenedRun, read_run, runs_in, without_copies
from energy.sources.zips import Zips
from energy.store.folder import MANIFEST, RESULTS, changed_files, read_manifest
from energy.watch.folder import open_watch
from energy.words import count, listed


@dataclass
class Contents:
    rows: list[Row] = field(default_factory=list)
    rounds: list[Row] = field(default_factory=list)
    versions: dict[str, Any] = field(default_factory=dict)  # by run_id
    raw: dict[str, Path] = field(default_factory=dict)  # run folders, by run_id
    notes: list[str] = field(default_factory=list)  # what was left out or renamed, and why


def collect(
    sources: Sequence[str | Path],
    zips: Zips,
    include_estimated: bool = False,
    include_rounds: bool = False,
    include_raw: bool = False,
) -> Contents:
    """The runs of all sources, ordered by name, whatever the order of the sources."""
    whole = Contents()
    carried, carried_raw = cache(read_carried), cache(raw_folders)
    named = _named(_read(sources, zips, whole.notes), include_estimated, whole.notes)
    whole.rows = [r for run in kept_apart([run.renamed(n) for n, run in named]) for r in run.rows]
    for name, run in named:
        if include_raw and run.folder:
            whole.raw[name] = run.folder
        elif include_raw and run.path and (folder := carried_raw(run.path).get(run.name)):
            _unmodified(folder)
            whole.raw[name] = folder
        if not (include_rounds and run.path):
            continue
        if run.manifest:
            rounds, versions = rounds_of(run.path, run.manifest), versions_of(run.manifest)
        else:
            rounds, of_all = carried(run.path)
            versions = of_all.get(run.name, {})
        kept = {(run.name, row["boundary"], load_key(row)) for row in run.rows}
        own = (row for row in rounds if (row["run_id"], row["boundary"], load_key(row)) in kept)
        whole.rounds += [row | {"run_id": name} for row in own]
        if versions:
            whole.versions[name] = versions
    return whole


def _named(
    runs: Iterable[OpenedRun], include_estimated: bool, notes: list[str]
) -> list[tuple[str, OpenedRun]]:
    """Each run once, with the name that it is published under."""
    namesakes: dict[str, dict[str, OpenedRun]] = defaultdict(dict)
    # Of equal copies the first is kept, and that must not depend on the order of the sources.
    for run in without_copies(sorted(runs, key=_preference), notes.append):
        if rows := _publishable(run, include_estimated, notes):
            namesakes[run.name].setdefault(figures(rows), replace(run, rows=rows))
    named = []
    for run_id, by_figures in sorted(namesakes.items()):
        if several := len(by_figures) > 1:
            notes.append(f"{len(by_figures)} runs are called {run_id}; each gets a suffix.")
        for mark, run in sorted(by_figures.items()):
            suffix = f"-{hashlib.sha256(mark.encode()).hexdigest()[:8]}" if several else ""
            named.append((run_id + suffix, run))
    return named


def _preference(run: OpenedRun) -> tuple[str, int, int, str]:
    carries = sum(bool(run.path and (run.path / name).exists()) for name in (ROUNDS, RAW))
    cells = sum(stated(value) for row in run.rows for value in row.values())
    return run.name, -carries, -cells, repr(run.rows)


def _read(sources: Iterable[str | Path], zips: Zips, notes: list[str]) -> Iterator[OpenedRun]:
    for source in sources:
        path = Path(source).expanduser()
        if not path.exists():  # a shipped run, or the error that says so
            yield from open_source(source)
            continue
        for found in find_inputs(path):
            if found.kind == "zip":
                yield from (_received(folder, found.path) for folder in zips.unpack(found.path))
            # A dataset inside a folder is an earlier build, not a further source.
            elif found.kind != "dataset" or path not in found.path.parents:
                yield from _runs_of(found, notes)


def _runs_of(found: Input, notes: list[str]) -> list[OpenedRun]:
    path = found.path
    if found.kind == "dataset":
        return runs_in(flag_rows(read_intact(path / RESULTS)), path)
    if found.kind == "watch":
        return runs_in(measured(open_watch(path).rows), path)
    if found.kind == "table":  # a fitted curve is no measurement
        return [replace(run, rows=measured(run.rows, queued=True)) for run in open_source(path)]
    if not (path / MANIFEST).exists():
        notes.append(f"Left out {path}: it has no {MANIFEST}.")
        return []
    run = _unmodified(path)
    if not run.rows:
        notes.append(f"Left out {path}: it has no finished window.")
    return [run]


def _received(folder: Path, zip_path: Path) -> OpenedRun:
    """Anyone can write a checksum, so a zip's run is checked whole, and derived again."""
    rows = check_run(folder, checked := CheckResult())
    if checked.problems:
        raise EnergyError(
            f"{checked.problems[0]}.",
            f"`energy dataset check {zip_path}` lists every problem. Leave the zip out, or ask "
            "its sender for a new one.",
        )
    manifest = read_manifest(folder)
    return OpenedRun(manifest.run_id, rows, folder, manifest)


def _unmodified(path: Path) -> OpenedRun:
    run = read_run(path)
    if run.manifest and "modified" in flags_of(*run.rows):
        name = next(iter(changed_files(path, run.manifest)), MANIFEST)
        raise EnergyError(
            f"{path / name} has changed since the run finished.",
            f"`energy dataset check {path}` shows how. Restore it, or leave the run out.",
        )
    return run


def _publishable(run: OpenedRun, include_estimated: bool, notes: list[str]) -> list[Row]:
    """The run less each boundary with a flag that keeps it out. Its other meters' figures stand."""
    if queued := [row for row in run.rows if "queued" in flags_of(row)]:
        sizes = listed(dict.fromkeys(count(row["batch"]) for row in queued))
        notes.append(f"Left out {run.name} at batch {sizes}: {FLAGS['queued'].reason}.")
        run = replace(run, rows=[row for row in run.rows if "queued" not in flags_of(row)])
    barred = {row["boundary"]: flags[0] for row in run.rows if (flags := barring_flags(row))}
    if not include_estimated:
        estimated = (row["boundary"] for row in run.rows if "estimated" in flags_of(row))
        barred = dict.fromkeys(estimated, "estimated") | barred
    kept = [row for row in run.rows if row["boundary"] not in barred]
    for boundary, flag in barred.items():
        part = f" at {boundary}" if kept or len(barred) > 1 else ""
        remedy = " (--include-estimated keeps it)" if flag == "estimated" else ""
        notes.append(f"Left out {run.name}{part}: {FLAGS[flag].reason}{remedy}.")
    for row in kept:
        for message in outside_schema(row):
            raise EnergyError(
                f"{run.path}: {row_name(row)}: {message}.", "Correct it in that file."
            )
    return kept

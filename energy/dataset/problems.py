"""What a check finds, and comparing stored rows with those that they should be."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from energy.errors import EnergyError
from energy.results.columns import BY_NAME, KEY, LOADS, Column
from energy.results.rows import Row, by_run, known, stated
from energy.results.stored import StoredResults, read_stored
from energy.sources.runs import birth_of

_FIGURES = ("device", "model", *KEY[1:], "tokens_per_s", "power_w", "j_per_token")


@dataclass(frozen=True)
class Problem:
    file: str
    row: str  # empty if it concerns the whole file
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.file, self.row, self.message)))


@dataclass
class CheckResult:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    derived_runs: int = 0  # derived again from their raw samples
    stated_rows: int = 0  # rows of tables and datasets, which have no samples beside them
    current: list[str] = field(default_factory=list)  # datasets found equal to their sources


def problem(file: Path, row: Row | None, message: str) -> Problem:
    return Problem(str(file), row_name(row) if row else "", message)


def row_name(row: Row) -> str:
    loads = (f"{name} {row[name]:g}" for name in LOADS if known(row[name]))
    return ", ".join(filter(None, (row["run_id"], row["boundary"], *loads)))


def key(row: Row) -> tuple[str, ...]:
    return tuple(cell(row[name]) for name in KEY)


def figures(rows: Iterable[Row]) -> str:
    """What was measured, as stored, whatever the run is called."""
    return repr([[cell(row[name]) for name in _FIGURES] for row in rows])


def cell(value: object) -> str:
    """A value as results.csv spells it."""
    if not stated(value):
        return ""
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def faults_of(path: Path, stored: StoredResults) -> list[Problem]:
    return [problem(path, fault.row, fault.message) for fault in stored.faults]


def read_intact(path: Path, columns: Mapping[str, Column] = BY_NAME) -> list[Row]:
    stored = read_stored(path, columns)
    if stored.faults:
        raise EnergyError(f"{faults_of(path, stored)[0]}.", "Restore the file from a copy.")
    return stored.rows


def differences(
    path: Path,
    stored: list[Row],
    expected: list[Row],
    origin: str,
    columns: Iterable[str] = BY_NAME,
    exact: bool = False,
) -> Iterator[Problem]:
    """Each stored row that is not what `origin` gives, and each that is missing.

    Unless `exact`, the last digits may differ, as they do between versions of numpy and scipy.
    """
    wanted = {key(row): row for row in expected}
    present = set()
    for row in stored:
        if key(row) in present:
            yield problem(path, row, "is a duplicate of an earlier row")
        present.add(key(row))
        if (truth := wanted.get(key(row))) is None:
            yield problem(path, row, f"is not among the rows that {origin} give")
        elif names := [n for n in columns if not _same(n, row[n], truth[n], exact)]:
            was, now = (cell(r[names[0]]) or "empty" for r in (row, truth))
            others = f" (and {len(names) - 1} more columns)" if names[1:] else ""
            yield problem(path, row, f"{names[0]} is {was}, but {origin} give {now}{others}")
    for row in expected:
        if key(row) not in present:
            yield problem(path, row, f"is missing, though {origin} give it")


def copied_runs(files: dict[Path, list[Row]], unique_ids: bool = False) -> Iterator[Problem]:
    """Runs that are another, or repeat its figures, under any name."""
    by_mark: dict[str, str] = {}
    by_id: dict[str, Path] = {}
    for path, rows in files.items():
        for run_id, run in by_run(rows).items():
            # A run may lie beside its copy with a wall meter's log, but is published once.
            birth = run[0]["run_uid"] and f"{birth_of(run[0])} {'' if unique_ids else path}"
            marks = [figures(run), birth] if birth else [figures(run)]
            if first := next((by_mark[mark] for mark in marks if mark in by_mark), None):
                yield Problem(str(path), run_id, f"is a duplicate of {first}")
            elif unique_ids and run_id in by_id:
                yield Problem(str(path), run_id, f"has the same run_id as a run in {by_id[run_id]}")
            for mark in marks:
                by_mark.setdefault(mark, f"{run_id} in {path}")
            by_id.setdefault(run_id, path)


def _same(name: str, a: Any, b: Any, exact: bool) -> bool:
    if exact or BY_NAME[name].type != "number" or not known(a + b):
        return cell(a) == cell(b)
    return math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6 if BY_NAME[name].unit == "%" else 1e-9)

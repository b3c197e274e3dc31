"""Checking everything under some paths: run folders, zips of them, tables and built datasets."""

from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from energy.dataset.archive import DATASET, is_archive, published_under
from energy.dataset.check_built import check_built, not_current
from energy.dataset.check_run import check_run
from energy.dataset.problems import CheckResult, Problem, copied_runs, faults_of, figures, problem
from energy.dataset.rules import barred_rows, row_problems, wrong_savings
from energy.errors import EnergyError
from energy.readers.sweeps.read import read_table
from energy.results.rows import Row, conform, flags_of, measured, rows_of
from energy.results.stored import read_stored
from energy.sources.inputs import DESCRIPTOR, find_inputs
from energy.sources.shipped import MEASURED, REFERENCE, credit_for
from energy.sources.zips import Zips
from energy.watch.folder import open_watch


def check(paths: Sequence[Path]) -> CheckResult:
    with Zips() as zips:
        checked = _check(paths, zips)
    checked.problems = [Problem(*map(zips.named, astuple(one))) for one in checked.problems]
    checked.notes = list(map(zips.named, checked.notes))
    return checked


def _check(paths: Sequence[Path], zips: Zips) -> CheckResult:
    checked = CheckResult()
    inputs = {found.path.resolve(): found for path in paths for found in find_inputs(path)}
    if not inputs:
        raise EnergyError(
            f"There is no run, table or dataset in {', '.join(map(str, paths))}.",
            "Name a run folder, a table, a built dataset, or a folder that holds some.",
        )
    # A run and its copy in measured/, or in a dataset, are not duplicates of each other.
    published: dict[Path, list[Row]] = {}
    local: dict[Path, list[Row]] = {}
    checks = {
        "run": check_run,
        "watch": _check_watch,
        "table": _check_table,
        "dataset": check_built,
    }
    for found in sorted(inputs.values(), key=lambda found: found.kind == "zip"):
        to_publish = bool(published_under(found.path))
        runs = published if to_publish else local
        try:
            for folder in zips.unpack(found.path) if found.kind == "zip" else ():
                rows = check_run(folder, checked, to_publish)
                if _identity(rows) in map(_identity, runs.values()):  # its folder is here too
                    checked.derived_runs -= 1
                else:
                    runs[folder] = rows
            if found.kind in checks:
                rows = checks[found.kind](found.path, checked)
                runs |= {found.path: rows} if found.kind != "dataset" else {}
        except EnergyError as error:
            checked.problems.append(_unreadable(found.path, error))
    checked.problems += [*copied_runs(published, unique_ids=True), *copied_runs(local)]
    for path in paths:
        if is_archive(path) and not (path / DATASET / DESCRIPTOR).is_file():
            checked.problems.append(not_current(path / DATASET / DESCRIPTOR))
    return checked


def _identity(rows: list[Row]) -> tuple[object, ...]:
    return [(row["run_uid"], row["run_id"]) for row in rows[:1]], figures(rows)


def _check_watch(folder: Path, checked: CheckResult) -> list[Row]:
    rows = measured(open_watch(folder).rows)
    checked.stated_rows += len(rows)
    checked.problems += row_problems(folder, rows)
    if published_under(folder):
        checked.problems.append(
            problem(folder, None, "is a watch, and only runs are published here")
        )
    return rows


def _check_table(path: Path, checked: CheckResult) -> list[Row]:
    problems = checked.problems
    try:
        rows = rows_of(conform(read_table(path)), by_load=False)
    except EnergyError as error:
        # It stops at the first wrong cell. A table in our own columns can still be checked whole.
        problems.append(_unreadable(path, error))
        rows = read_stored(path).rows
    checked.stated_rows += len(rows)
    problems += [*row_problems(path, rows, rounds=True), *wrong_savings(path, rows)]
    if published_under(path) == MEASURED:
        problems.append(
            problem(path, None, f"{MEASURED}/ takes whole run folders only, or zips of them")
        )
    elif published_under(path):
        problems += faults_of(path, read_stored(path))  # as the shipped runs are read
        problems += barred_rows(path, rows)
        message = f"needs the flag external, and a source that {REFERENCE}/credits.json lists"
        for row in rows:
            credit = credit_for(row["source"])
            if "external" not in flags_of(row) or not credit:
                problems.append(problem(path, row, message))
            elif row["published_by"] != credit["by"]:
                problems.append(problem(path, row, f"published_by must be {credit['by']}"))
    return rows


def _unreadable(path: Path, error: EnergyError) -> Problem:
    return problem(path, None, error.cause.removeprefix(str(path)).lstrip(",: ").rstrip("."))

"""Checking everything under some paths: run folders, tables and built datasets."""

from collections.abc import Sequence
from pathlib import Path

from energy.dataset.archive import DATASET, is_archive, published_under
from energy.dataset.check_built import check_built, not_current
from energy.dataset.check_run import check_run
from energy.dataset.problems import CheckResult, Problem, copied_runs, faults_of, problem
from energy.dataset.rules import barred_rows, row_problems, wrong_savings
from energy.errors import EnergyError
from energy.readers.sweeps.read import read_table
from energy.results.rows import Row, conform, flags_of, measured, rows_of
from energy.results.stored import read_stored
from energy.sources.inputs import DESCRIPTOR, find_inputs
from energy.sources.shipped import MEASURED, REFERENCE, credit_for
from energy.watch.folder import open_watch


def check(paths: Sequence[Path]) -> CheckResult:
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
    for found in inputs.values():
        try:
            rows = checks[found.kind](found.path, checked)
        except EnergyError as error:
            checked.problems.append(_unreadable(found.path, error))
            continue
        if found.kind != "dataset":
            (published if published_under(found.path) else local)[found.path] = rows
    checked.problems += [*copied_runs(published, unique_ids=True), *copied_runs(local)]
    for path in paths:
        if is_archive(path) and not (path / DATASET / DESCRIPTOR).is_file():
            checked.problems.append(not_current(path / DATASET / DESCRIPTOR))
    return checked


def _check_watch(folder: Path, checked: CheckResult) -> list[Row]:
    rows = measured(open_watch(folder).rows)
    checked.stated_rows += len(rows)
    checked.problems += row_problems(folder, rows)
    if published_under(folder):
        checked.problems.append(problem(folder, None, "only sweeps are shipped"))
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
        problems.append(problem(path, None, f"{MEASURED}/ takes whole run folders only"))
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

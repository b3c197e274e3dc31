"""Checking a run folder against its raw samples."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from pathlib import Path

from energy.dataset.archive import published_under
from energy.dataset.personal import personal_entries, personal_kinds
from energy.dataset.problems import CheckResult, Problem, differences, faults_of, problem
from energy.dataset.rules import barring_flags, row_problems
from energy.flags import FLAGS, join_flags
from energy.results.columns import CONSTANT_IN_A_SWEEP, NAMES
from energy.results.rows import Row, flags_of, measured, rows_of
from energy.results.stored import read_stored, read_text
from energy.sources.shipped import MEASURED
from energy.sources.zips import RUN_FILES, SKIPPED_FILES
from energy.store.derive import read_results
from energy.store.folder import (
    CHUNK_BYTES,
    MANIFEST,
    POWER,
    RESULTS,
    STUDY,
    WINDOWS,
    changed_files,
    read_manifest,
    read_power,
)
from energy.store.manifest import Manifest
from energy.version import VERSION

# The samples are published as they are. A minus sign starts a formula unless a number follows.
_FORMULA_CELL = re.compile(rb'[,;\t\r\n][" ]*+([=+@]|-(?![\d.e+-]++[,\r\n]))')
# Another release pools rounds and raises flags by its own rules. What it stored of those is held
# by its checksum alone, and never used.
_OF_ANY_RELEASE = (*CONSTANT_IN_A_SWEEP, "power_w", "j_per_token")


def check_run(folder: Path, checked: CheckResult, to_publish: bool = False) -> list[Row]:
    """With `to_publish`, the run must be fit for the project's own dataset, wherever it lies."""
    problems = checked.problems
    manifest = read_manifest(folder)
    changed = changed_files(folder, manifest)
    for name in changed:
        state = (
            "differs from its checksum" if (folder / name).exists() else "is missing, but listed"
        )
        problems.append(problem(folder / name, None, f"{state} in {MANIFEST}"))
    if manifest.status != "complete":
        checked.notes.append(f"{folder} is unfinished, so it has no checksums yet.")
    elif not {POWER, WINDOWS, RESULTS} <= manifest.sha256.keys():
        problems.append(problem(folder / MANIFEST, None, "lacks a finished run's checksums"))
    problems += personal_details(folder)

    rows = rows_of(read_results(folder, manifest), by_load=False)
    checked.derived_runs += 1
    if "modified" in flags_of(*rows) and not changed:
        message = "was edited after the run finished; only run_id and label may be corrected"
        problems.append(problem(folder / MANIFEST, None, message))
    for row in rows:  # the edit has been named already
        row["flags"] = join_flags(flags_of(row) - {"modified"})
    rails = {f"{meter} {rail}" for traces in read_power(folder) for _, meter, rail in traces}
    kinds = personal_kinds(" ".join(sorted(rails)))
    problems += [problem(folder / POWER, None, f"a rail's name holds {kind}") for kind in kinds]
    problems += row_problems(folder / RESULTS, rows)
    for path in (folder / POWER, folder / WINDOWS):
        if _has_formula(path):
            problems.append(problem(path, None, "has a cell that a spreadsheet would run"))
    if to_publish or published_under(folder):
        problems += _unfit_to_publish(folder, rows)
    if manifest.status != "running":  # until it stops, a run's results.csv is absent or behind
        problems += _against_samples(folder, manifest, rows, exact=RESULTS in changed)
    return rows


def personal_details(folder: Path) -> Iterator[Problem]:
    document = json.loads((folder / MANIFEST).read_bytes())
    yield from (problem(folder / MANIFEST, None, text) for text in personal_entries(document))
    kinds = personal_kinds(read_text(folder / STUDY)) if (folder / STUDY).is_file() else ()
    yield from (problem(folder / STUDY, None, f"holds {kind}") for kind in kinds)


def derivable(manifest: Manifest) -> Sequence[str]:
    """The stored columns that must be what this release derives."""
    return NAMES if manifest.tool_version == VERSION else _OF_ANY_RELEASE


def _has_formula(path: Path) -> bool:
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(CHUNK_BYTES) + file.readline(), b"")
        return any(_FORMULA_CELL.search(b"\n%b\n" % b.removeprefix(BOM_UTF8)) for b in blocks)


def _against_samples(
    folder: Path, manifest: Manifest, derived: list[Row], exact: bool
) -> list[Problem]:
    stored = read_stored(folder / RESULTS)
    if stored.faults:
        return faults_of(folder / RESULTS, stored)
    rows, names = stored.rows, [name for name in derivable(manifest) if name in stored.header]
    if "spoiled_windows" in flags_of(*derived) - flags_of(*rows) and "gap" in flags_of(*rows):
        return []  # its release averaged a suspension in; what is derived now leaves that out
    if not published_under(folder):  # there, results.csv is published as it is
        names = [name for name in names if name != "label"]
        rows = [row | {"run_id": manifest.run_id} for row in rows]
    return list(differences(folder / RESULTS, rows, derived, "the raw samples", names, exact))


def _unfit_to_publish(folder: Path, rows: list[Row]) -> Iterator[Problem]:
    in_place = bool(published_under(folder))  # and so published with all that is in it
    misplaced = in_place and folder.resolve().parent.name != MEASURED
    reasons = {
        **{FLAGS[name].reason: True for row in rows for name in barring_flags(row, shipped=True)},
        "it has no energy figures": not measured(rows, "j_per_token"),
        f"a run belongs directly in {MEASURED}/": misplaced,
    }
    for reason in (reason for reason, holds in reasons.items() if holds):
        yield problem(folder, None, f"cannot be published: {reason}")
    for path in sorted(folder.iterdir()) if in_place else ():
        if path.name not in (*RUN_FILES, *SKIPPED_FILES):
            yield problem(path, None, "is not one of a run's files; remove it")

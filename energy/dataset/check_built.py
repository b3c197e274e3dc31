"""Checking a built dataset against its descriptor, its rounds and, if it is ours, its sources."""

from collections.abc import Iterator
from pathlib import Path

from energy.dataset.archive import archive_of, published_sources
from energy.dataset.check_run import check_run, derivable, personal_details
from energy.dataset.collect import Contents, collect
from energy.dataset.credit import Metadata
from energy.dataset.descriptor import TABLES, checksums_in, digest, read_descriptor
from energy.dataset.personal import personal_entries
from energy.dataset.problems import (
    CheckResult,
    Problem,
    copied_runs,
    differences,
    faults_of,
    problem,
)
from energy.dataset.raw import is_raw, raw_folders
from energy.dataset.render import render
from energy.dataset.rounds import ROUNDS, VERSIONS, read_carried
from energy.dataset.rules import barred_rows, row_problems, wrong_savings
from energy.errors import first_line
from energy.results.rows import Row, by_run, sweep_key
from energy.results.savings import summarise_rows
from energy.results.stored import StoredResults, read_stored, read_text
from energy.sources.inputs import DESCRIPTOR
from energy.sources.zips import Zips
from energy.store.folder import RESULTS, read_manifest

_FROM_ROUNDS = ("tokens_per_s", "power_w", "j_per_token")


def check_built(folder: Path, checked: CheckResult) -> list[Row]:
    path, problems = folder / RESULTS, checked.problems
    table = read_stored(path)
    rows = table.rows
    problems += [*faults_of(path, table), *_against_descriptor(folder)]
    stored = Contents(rows, *read_carried(folder))
    problems += [*content_problems(folder, stored), *wrong_savings(path, rows)]
    problems += [*barred_rows(path, rows), *_against_rounds(path, stored)]
    derived = sum(_against_raw(path, table, raw, checked) for raw in raw_folders(folder).values())
    if not (archive := archive_of(folder)):
        checked.stated_rows += len(rows) - derived
    elif stale := list(_out_of_date(folder, stored, archive)):
        problems += stale
    else:
        checked.current.append(str(folder))
    return rows


def content_problems(folder: Path, contents: Contents) -> Iterator[Problem]:
    """What a dataset's sources can bring into it."""
    yield from row_problems(folder / RESULTS, contents.rows)
    yield from copied_runs({folder / RESULTS: contents.rows})
    for run_id, versions in contents.versions.items():
        yield from (Problem(str(folder / VERSIONS), run_id, t) for t in personal_entries(versions))
    for raw in contents.raw.values():
        yield from personal_details(raw)


def not_current(file: Path) -> Problem:
    return problem(file, None, f"is not current; run `energy dataset build --out {file.parent}`")


def _against_descriptor(folder: Path) -> Iterator[Problem]:
    try:
        descriptor = read_descriptor(folder)
        checksums = checksums_in(descriptor)
        schemas = {
            table["path"]: {field["name"]: field["type"] for field in table["schema"]["fields"]}
            for table in descriptor["resources"]
        }
        if RESULTS not in schemas or not schemas.keys() <= TABLES.keys():
            raise ValueError(f"it lists {', '.join(schemas) or 'none'}")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        message = f"does not describe the tables with their schema and hash: {first_line(error)}"
        yield problem(folder / DESCRIPTOR, None, message)
        return
    for name in (name for name in (*TABLES, VERSIONS) if name in checksums):
        if checksums[name] != digest(read_text(folder / name)):
            yield problem(folder / name, None, f"differs from its checksum in {DESCRIPTOR}")
    for name in filter(is_raw, checksums):
        if not (folder / name).is_file():
            yield problem(folder / name, None, f"is missing, but listed in {DESCRIPTOR}")
        elif checksums[name] != digest(folder / name):
            yield problem(folder / name, None, f"differs from its checksum in {DESCRIPTOR}")
    for name, types in schemas.items():
        if list(types) != read_stored(folder / name).header:
            yield problem(folder / name, None, f"its columns are not those in {DESCRIPTOR}")
        for column in TABLES[name].values():
            if (stated := types.get(column.name, column.type)) != column.type:
                message = f"{column.name} is {column.type}, not {stated}"
                yield problem(folder / DESCRIPTOR, None, message)


def _against_rounds(path: Path, stored: Contents) -> Iterator[Problem]:
    carried = by_run(stored.rounds)
    rows = [row for row in stored.rows if row["run_id"] in carried]
    derived = summarise_rows(stored.rounds)
    return differences(path, rows, derived, f"the rounds in {ROUNDS}", _FROM_ROUNDS)


def _against_raw(path: Path, table: StoredResults, raw: Path, checked: CheckResult) -> int:
    """Returns the number of rows that these samples stand behind."""
    manifest, derived = read_manifest(raw), check_run(raw, checked)
    sweeps = set(map(sweep_key, derived)) & set(map(sweep_key, table.rows))
    if not sweeps:
        checked.problems.append(problem(raw, None, f"has no rows in {RESULTS}"))
    rows, derived = ([r for r in side if sweep_key(r) in sweeps] for side in (table.rows, derived))
    names = [name for name in derivable(manifest) if name in table.header]
    checked.problems += differences(path, rows, derived, "the raw samples", names)
    return len(rows)


def _out_of_date(folder: Path, stored: Contents, archive: Path) -> Iterator[Problem]:
    with Zips() as zips:
        expected = collect(published_sources(archive), zips, include_rounds=True)
    stale = list(differences(folder / RESULTS, stored.rows, expected.rows, "its sources"))
    if stale or stored.versions != expected.versions:
        yield from (*stale, not_current(folder / RESULTS))
        return
    # From the stored figures, whose last digits may differ from this machine's.
    for name, text in render(stored, Metadata()).items():
        if not (folder / name).is_file() or read_text(folder / name) != text:
            yield not_current(folder / name)

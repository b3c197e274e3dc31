"""Finding each planned run among those that are begun, since names change as a file grows."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from energy.errors import EnergyError, UsageError
from energy.settings.changes import changed, describe_changes, fixed
from energy.settings.options import OPTIONS
from energy.store.folder import read_manifest
from energy.study.folder import LedgerRow, StudyFolder
from energy.study.plan import Run, with_digest, with_portable_name, with_seed
from energy.sweep.job import Job

_REMEDY = "Put the setting back, or give another --out."


def match_folders(runs: Sequence[Run], out: StudyFolder, queued: Collection[str]) -> list[Run]:
    """Each run under the name that it was begun with. Refuses a folder whose settings changed."""
    begun = {n: row for n, row in out.ledger.runs.items() if n in queued or out.is_begun(n)}
    names = _matches(runs, begun)
    if begun and not names:
        name, row = next(iter(begun.items()))
        nearest = min(runs, key=lambda run: len(changed(row.marks, run.marks)))
        raise _refusal(out.path / name, row, nearest)
    taken = set(names.values())
    settled = []
    for index, run in enumerate(runs):
        if not out.is_begun(run.name):
            run = with_portable_name(run)
        if index in names:
            run = replace(run, name=names[index])
        elif run.name in taken:
            run = with_digest(run)
        elif run.name in begun:
            raise _refusal(out.path / run.name, begun[run.name], run)
        elif out.is_begun(run.name):
            _check_unlisted(out.path / run.name, _with_stored_seed(run, out))
        settled.append(_with_stored_seed(run, out))
    return settled


def _with_stored_seed(run: Run, out: StudyFolder) -> Run:
    """A replicate that is begun keeps the seed that it was given then."""
    if run.replicate == 1 or not out.is_begun(run.name):
        return run
    return with_seed(run, read_manifest(out.path / run.name).settings.get("seed", 0))


def _matches(runs: Sequence[Run], begun: Mapping[str, LedgerRow]) -> dict[int, str]:
    """What a resume may change is free to change here too, unless it sets two runs apart."""
    folders, alike = defaultdict(list), defaultdict(list)
    for name, row in begun.items():
        folders[frozenset(fixed(row.marks).items()), row.replicate].append(name)
    for index, run in enumerate(runs):
        alike[frozenset(fixed(run.marks).items()), run.replicate].append(index)
    names = {}
    for key, indices in alike.items():
        apart = {n for i in indices for n in changed(runs[indices[0]].marks, runs[i].marks)}
        for index in indices:
            changes = {name: changed(begun[name].marks, runs[index].marks) for name in folders[key]}
            if fitting := [name for name in changes if apart.isdisjoint(changes[name])]:
                names[index] = min(fitting, key=lambda name: len(changes[name]))
    return names


def _refusal(folder: Path, row: LedgerRow, run: Run) -> EnergyError:
    if run.lack:  # its backend is only a guess
        return run.lack
    private = {name for name, option in OPTIONS.items() if option.stored_as}
    changes = describe_changes(row.marks, run.marks, digested=private) or "more replicates"
    return UsageError(f"{folder} was begun with {changes}.", _REMEDY)


def _check_unlisted(folder: Path, run: Run) -> None:
    """A folder that the ledger lacks, as one that was copied in, is held to its own run.json."""
    options = {name: getattr(run.settings, name) for name in OPTIONS}
    if not run.settings.meter:  # the folder names those that started
        del options["meter"]
    try:
        Job(options, folder, resumes=True).session()
    except UsageError as error:
        raise UsageError(f"{folder}: {error.cause}", _REMEDY) from None

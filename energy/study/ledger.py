"""What a study's folder remembers: the settings behind each name, and what Slurm was given."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from energy.errors import EnergyError, UsageError
from energy.results.formats import to_json
from energy.settings import Settings
from energy.settings.options import OPTIONS
from energy.store.folder import MANIFEST, read_manifest
from energy.store.writer import replace_file
from energy.study.plan import Run, as_text, with_digest, with_seed
from energy.sweep.session import Job, set_up

STATE = ".study"
_LEDGER = "ledger.json"
_ELSEWHERE = "Put the setting back, or give another --out."

Marks = Mapping[str, str]


@dataclass(frozen=True)
class Record:
    replicate: int
    marks: dict[str, str]


@dataclass
class Ledger:
    runs: dict[str, Record] = field(default_factory=dict)  # by folder name
    arrays: dict[str, list[str]] = field(default_factory=dict)  # a job's name: its tasks' runs

    @staticmethod
    def read(out: Path) -> "Ledger":
        path = out / STATE / _LEDGER
        try:
            return TypeAdapter(Ledger).validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return Ledger()
        except (OSError, ValidationError) as error:
            reason = getattr(error, "strerror", "it is damaged")
            raise EnergyError(
                f"Cannot read {path}: {reason}.",
                "Restore it, or remove it to have the runs recognised by their folders' names.",
            ) from error

    def release(self, name: str) -> None:
        """This run's job has ended and been reported, so that it may be submitted again."""
        for names in self.arrays.values():
            names[:] = ["" if one == name else one for one in names]

    def save(self, out: Path) -> None:
        replace_file(out / STATE / _LEDGER, to_json(asdict(self)))


def in_their_folders(
    runs: Sequence[Run], ledger: Ledger, out: Path, queued: Collection[str]
) -> list[Run]:
    """Each run under the name that it was begun with, since names change as a file grows."""
    begun = {
        name: record
        for name, record in ledger.runs.items()
        if name in queued or (out / name / MANIFEST).exists()
    }
    names = _matches(runs, begun)
    if begun and not names:
        name, record = next(iter(begun.items()))
        nearest = min(runs, key=lambda run: len(_changed(record.marks, run.marks)))
        raise _refusal(out / name, record, nearest)
    taken = set(names.values())
    settled = []
    for index, run in enumerate(runs):
        if index in names:
            run = replace(run, name=names[index])
        elif run.name in taken:
            run = with_digest(run)
        elif run.name in begun:
            raise _refusal(out / run.name, begun[run.name], run)
        elif (out / run.name / MANIFEST).exists():
            _check_adopted(out / run.name, _with_its_seed(run, out))
        settled.append(_with_its_seed(run, out))
    return settled


def _with_its_seed(run: Run, out: Path) -> Run:
    """A replicate that is begun keeps the seed that it was given then."""
    if run.replicate == 1 or not (out / run.name / MANIFEST).exists():
        return run
    return with_seed(run, read_manifest(out / run.name).settings.get("seed", 0))


def _matches(runs: Sequence[Run], begun: Mapping[str, Record]) -> dict[int, str]:
    """What a resume may change is free to change here too, unless it sets two runs apart."""
    folders, alike = defaultdict(list), defaultdict(list)
    for name, record in begun.items():
        folders[_fixed(record.marks), record.replicate].append(name)
    for index, run in enumerate(runs):
        alike[_fixed(run.marks), run.replicate].append(index)
    names = {}
    for key, indices in alike.items():
        apart = {n for i in indices for n in _changed(runs[indices[0]].marks, runs[i].marks)}
        for index in indices:
            changes = {
                name: _changed(begun[name].marks, runs[index].marks) for name in folders[key]
            }
            if fitting := [name for name in changes if apart.isdisjoint(changes[name])]:
                names[index] = min(fitting, key=lambda name: len(changes[name]))
    return names


def _fixed(marks: Marks) -> frozenset[tuple[str, str]]:
    return frozenset(
        (name, mark)
        for name, mark in marks.items()
        if not (name in OPTIONS and OPTIONS[name].may_change)
    )


def _changed(was: Marks, now: Marks) -> list[str]:
    return sorted(name for name in was.keys() | now.keys() if was.get(name) != now.get(name))


def _refusal(folder: Path, record: Record, run: Run) -> UsageError:
    changes = [
        f"another {name}"
        if name not in OPTIONS or OPTIONS[name].stored_as
        else f"{name} {record.marks.get(name, _default(name))}, "
        f"not {run.marks.get(name, _default(name))}"
        for name in _changed(record.marks, run.marks)
    ]
    began = "; ".join(changes) or "more replicates"
    return UsageError(f"{folder} was begun with {began}.", _ELSEWHERE)


def _default(name: str) -> str:
    return as_text(getattr(Settings, name)) or "unset"


def _check_adopted(folder: Path, run: Run) -> None:
    """A folder that came without its record, as from a copy, is held to its own run.json."""
    options = {name: getattr(run.settings, name) for name in OPTIONS}
    if not run.settings.meter:  # the folder names those that started
        del options["meter"]
    try:
        set_up(Job(options, folder, resumes=True))
    except UsageError as error:
        raise UsageError(f"{folder}: {error.cause}", _ELSEWHERE) from None

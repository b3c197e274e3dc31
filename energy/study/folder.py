"""A study's folder: how far each run has come, what the folder remembers, and its locks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from energy.errors import EnergyError
from energy.report.html import write_run_page
from energy.results.formats import to_json
from energy.specs.gguf_files import is_gguf
from energy.specs.model_files import files_digest
from energy.store.derive import counted, read_results
from energy.store.files import remove_file, replace_file, writing
from energy.store.folder import MANIFEST, read_manifest, read_windows
from energy.store.lock import LOCK, locked
from energy.study.plan import Run
from energy.study.public import public_cause
from energy.sweep import duration
from energy.sweep.job import Job, run_job
from energy.sweep.observer import Observer
from energy.sweep.resume import has_work_left

_START_S = 10.0  # a new process, and a small model
_LAG_S = 1.0  # a usual sensor's


@dataclass(frozen=True)
class LedgerRow:
    replicate: int
    marks: dict[str, str]  # as in `Run`


@dataclass
class Ledger:
    """What run.json cannot tell: private settings, and runs that Slurm holds but has not begun."""

    runs: dict[str, LedgerRow] = field(default_factory=dict)  # by folder name
    arrays: dict[str, list[str]] = field(default_factory=dict)  # by `ArrayKey`: its tasks' runs

    def release(self, name: str) -> None:
        """This run's job has ended and been reported, so that it may be submitted again."""
        for names in self.arrays.values():
            names[:] = ["" if one == name else one for one in names]


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._hidden = path / ".study"
        self._ledger_file = self._hidden / "ledger.json"
        self.replaced = path / ".replaced"
        self.slurm_logs = self._hidden / "slurm"

    @cached_property
    def ledger(self) -> Ledger:
        """Read on first use, so whoever will save it must be `locked` by then."""
        try:
            return TypeAdapter(Ledger).validate_json(self._ledger_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return Ledger()
        except (OSError, ValidationError) as error:
            raise EnergyError(
                f"Cannot read {self._ledger_file}: {getattr(error, 'strerror', 'it is damaged')}.",
                "Restore it, or remove it to have the runs recognised by their folders' names.",
            ) from error

    def save_ledger(self) -> None:
        replace_file(self._ledger_file, to_json(asdict(self.ledger)))

    def is_begun(self, name: str) -> bool:
        return (self.path / name / MANIFEST).exists()

    def is_finished(self, run: Run) -> bool:
        """Rounds that were added beyond the file's `repeats` do no harm."""
        if not self.is_begun(run.name):
            return False
        try:
            manifest = read_manifest(self.path / run.name)
            enough = (manifest.settings.get("repeats") or 0) >= (run.settings.repeats or 0)
            if manifest.status == "complete" and enough:
                return True
            return not has_work_left(self.path / run.name, manifest, run.given)
        except EnergyError as error:
            raise type(error)(f"{run.name}: {error.cause}", error.remedy) from None

    def is_outdated(self, run: Run) -> bool:
        """Has its model's file been replaced since it began?"""
        model = run.settings.model or ""
        if not self.is_begun(run.name) or run.settings.url or not (now := files_digest(model)):
            return False
        facts = read_manifest(self.path / run.name).facts
        if "model_files" not in facts and "model_revision" in facts and is_gguf(model):
            from energy.specs.gguf import open_gguf  # slow to import

            return bool(facts["model_revision"] != open_gguf(model).digest)
        return bool(facts.get("model_files", now) != now)

    def set_aside(self, name: str) -> None:
        """Into a hidden folder, where no command finds it unasked."""
        places = (self.replaced / str(number) / name for number in count(1))
        target = next(path for path in places if not path.exists())
        with locked(self.path / name):  # no one may be measuring there
            pass
        with writing(self.path):
            target.parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(target)

    def estimate(self, run: Run) -> duration.TimeLeft:
        """For what an unfinished run lacks."""
        folder, begun = self.path / run.name, self.is_begun(run.name) and not self.is_outdated(run)
        windows = counted(read_manifest(folder), read_windows(folder)) if begun else []
        work = [window for window in windows if window["kind"] == "work"]
        lead_in_s = _LAG_S + duration.SETTLE_S
        left = duration.estimate(run.settings, work, lead_in_s, run.settings.window)
        return duration.TimeLeft(left.windows, _START_S + left.least_s, _START_S + left.most_s)

    def measure(
        self, name: str, given: Mapping[str, Any], observer: Observer, keep_open: Sequence[int] = ()
    ) -> str | None:
        """Start or continue one run in a new process. If it fails, record and give the cause."""
        self.forget_failure(name)
        try:
            job = Job(given, self.path / name, resumes=True)
            folder = run_job(job, observer, own_process=True, keep_open=keep_open)
            write_run_page(folder, read_results(folder))
        except EnergyError as error:
            self.record_failure(name, error, given)
            return str(error)
        return None

    def failure(self, name: str) -> str | None:
        public, whole = self._failure_files(name)
        with suppress(FileNotFoundError):
            file = whole if public.exists() and whole.exists() else public
            return file.read_text(encoding="utf-8", errors="replace").strip()
        return None

    def record_failure(self, name: str, cause: object, given: Mapping[str, Any]) -> None:
        public, whole = self._failure_files(name)
        text = f"{cause}\n".encode(errors="replace").decode()
        replace_file(whole, text)
        replace_file(public, public_cause(text, given, self.path))

    def forget_failure(self, name: str) -> None:
        with writing(self.path):
            for file in self._failure_files(name):
                remove_file(file)

    def _failure_files(self, name: str) -> tuple[Path, Path]:
        """One beside the run's folder, which may not exist, and one that keeps what is private."""
        return self.path / f"{name}.failed.txt", self._hidden / f"{name}.failed.txt"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only study at work here."""
        with writing(self.path):
            # Jobs and their logs hold paths, hosts and keys, which run folders leave out.
            self._hidden.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._hidden / ".gitignore").write_text("*\n")
        with locked(self._hidden, if_taken=f"Another `energy study` is running in {self.path}."):
            yield

    def wait_for_runs(self, observer: Observer) -> None:
        """A run's process outlives a killed study for a moment, and would disturb the next run."""
        for folder in {path.parent for path in self.path.glob(f"[!.]*/{LOCK}*")}:
            observer.doing("Waiting for a run of the interrupted study to exit")
            with locked(folder, wait=True):
                pass

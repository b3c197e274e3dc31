"""A run to start or continue, carried to its end in this process or in a new one."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from energy.errors import EnergyError, UsageError
from energy.store import place
from energy.store.folder import read_manifest
from energy.store.lock import locked
from energy.sweep import resume
from energy.sweep.apps import FileRefused, find_app_model, may_be_served, server_backend
from energy.sweep.child import call_in_child
from energy.sweep.choice import resolve
from energy.sweep.observer import Observer
from energy.sweep.session import TUNE_STAGE, Ending, Session


@dataclass(frozen=True)
class Job:
    """A run to start in `folder`, or under runs/; with `resumes`, to continue if it is there."""

    given: Mapping[str, Any]  # from `parse_options`
    folder: Path | None = None
    resumes: bool = False

    @classmethod
    def at(cls, given: Mapping[str, Any], out: Path | None, resume: Path | None) -> "Job":
        if out and resume and out.resolve() != resume.resolve():
            raise UsageError("--out and --resume name different folders.", "Give only --resume.")
        return cls(given, resume or out, resume is not None)

    def session(self) -> Session | None:
        """What is to be measured; None if the run is complete. Changes and loads nothing."""
        folder = self.folder
        if self.resumes and folder and place.holds_run(folder):
            manifest = read_manifest(folder)
            backend, settings = resume.stored_settings(folder, manifest, self.given)
            if not resume.has_work_left(folder, manifest, self.given):
                return None
            resume.require_withheld(manifest, self.given)
            settings = replace(settings, mode=manifest.mode, resumed=True)
            facts = {TUNE_STAGE: manifest.facts[TUNE_STAGE]} if TUNE_STAGE in manifest.facts else {}
            return Session(backend, settings, folder, manifest, facts=facts)
        if self.resumes and not self.given:
            raise EnergyError(
                f"{folder} holds no run to resume.",
                "Check the path, or give the settings too, to start one there.",
            )
        place.check_new(folder)
        return Session(*resolve(self.given), folder)


def run_job(
    job: Job, observer: Observer, own_process: bool = False, keep_open: Sequence[int] = ()
) -> Path:
    """Measure until the run is complete, and give its folder. `keep_open` is for a new process."""
    with sigterm_as_interrupt():
        if not (session := job.session()):
            assert job.folder
            observer.say("This run is complete; nothing is measured again.")
            return job.folder
        chosen = not session.manifest and job.given.get("backend", "auto") == "auto"
        if chosen and not session.backend.note:
            observer.say(f"Using the {session.backend.name} backend.")
        own_process = own_process or session.backend.own_process
        while True:
            if own_process:  # with our standard input, since a meter may ask for a password
                ending = call_in_child(_run, job, observer, keep_stdin=True, keep_open=keep_open)
            else:
                ending = _run(job, observer, session)
            if not ending.fell_back:
                return ending.folder
            # A failed graph capture can leave a process unusable.
            job, own_process = replace(job, folder=ending.folder, resumes=True), True


def _run(job: Job, observer: Observer, session: Session | None = None) -> Ending:
    """The lock comes before the model, or a second start would load it beside the first's work."""
    if not job.folder:  # a new one will be named for what was loaded
        return _measured(job, session or Session(*resolve(job.given), None), observer)
    with locked(job.folder):
        session = job.session()  # another process may have gone on before we had the lock
        return _measured(job, session, observer) if session else Ending(job.folder)


def _measured(job: Job, session: Session, observer: Observer) -> Ending:
    """Only loading it shows whether an engine can run an app's file."""
    try:
        return session.run(observer)
    except FileRefused as error:
        model = find_app_model(session.settings.model or "")
        if session.manifest or not (model and model.url and may_be_served(job.given)):
            raise
        observer.say(error.cause.partition(" Its log ends")[0])
    served = {**job.given, "backend": server_backend().name}
    return Session(*resolve(served), session.folder).run(observer)


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """A scheduler's SIGTERM gets the orderly end of Ctrl-C, unless the program has its own plan."""
    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

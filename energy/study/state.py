"""How far a run has come, by its folder, and how long the rest should take."""

from contextlib import suppress
from pathlib import Path

from energy.errors import EnergyError
from energy.store.derive import counted
from energy.store.folder import MANIFEST, read_manifest, read_windows
from energy.store.writer import replace_file, writing
from energy.study.plan import Run
from energy.sweep import duration
from energy.sweep.resume import has_work_left

_START_S = 10.0  # a new process, and a small model
_LAG_S = 1.0  # a usual sensor's


def is_begun(out: Path, run: Run) -> bool:
    return (out / run.name / MANIFEST).exists()


def is_finished(out: Path, run: Run) -> bool:
    """Rounds that were added beyond the file's `repeats` do no harm."""
    if not is_begun(out, run):
        return False
    folder = out / run.name
    try:
        manifest = read_manifest(folder)
        enough = (manifest.settings.get("repeats") or 0) >= (run.settings.repeats or 0)
        if manifest.status == "complete" and enough:
            return True
        return not has_work_left(folder, manifest, run.given)
    except EnergyError as error:
        raise type(error)(f"{run.name}: {error.cause}", error.remedy) from None


def estimate(out: Path, run: Run) -> duration.Estimate:
    """For what an unfinished run lacks."""
    folder = out / run.name
    windows = counted(read_manifest(folder), read_windows(folder)) if is_begun(out, run) else []
    work = [window for window in windows if window["kind"] == "work"]
    left = duration.estimate(run.settings, work, _LAG_S + duration.SETTLE_S, run.settings.window)
    return duration.Estimate(left.windows, _START_S + left.least_s, _START_S + left.most_s)


def failure_of(out: Path, name: str) -> str | None:
    with suppress(FileNotFoundError):
        return _failure_file(out, name).read_text(encoding="utf-8", errors="replace").strip()
    return None


def record_failure(out: Path, name: str, cause: object) -> None:
    replace_file(_failure_file(out, name), f"{cause}\n".encode(errors="replace").decode())


def forget_failure(out: Path, name: str) -> None:
    with writing(out):
        _failure_file(out, name).unlink(missing_ok=True)


def _failure_file(out: Path, name: str) -> Path:
    """Beside the run's folder, which a run that fails while it loads does not have."""
    return out / f"{name}.failed.txt"

"""Where a run folder goes."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from energy.errors import EnergyError
from energy.settings.options import OPTIONS, option_name
from energy.store.files import writing
from energy.store.folder import MANIFEST, POWER, TUNE, WATCH, WINDOWS, read_manifest
from energy.store.lock import LOCK
from energy.words import command_line, listed

DEFAULT_PARENT = Path("runs")


def holds_run(folder: Path) -> bool:
    with writing(folder):
        return (folder / MANIFEST).exists()


def check_new(out: Path | None) -> None:
    """Refuse, before any work is done, a place where a new run cannot go. Creates nothing."""
    folder = out or DEFAULT_PARENT
    if out and holds_run(out):
        raise EnergyError(
            f"{out} already holds a run, and runs are never overwritten.",
            f"Choose another --out, or continue it with: {how_to_resume(out)}",
        )
    with writing(folder):
        if out and (out / WATCH).exists():
            raise EnergyError(f"{out} already holds a watch.", "Choose another --out.")
        if out and out.is_dir() and not all(map(_left_by_a_crash, out.iterdir())):
            raise EnergyError(f"{out} is not empty.", "Give --out a new or empty folder.")
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()


def how_to_resume(
    folder: Path, given: Mapping[str, Any] | None = None, repeats: int | None = None
) -> str:
    """A command that runs as it stands; or words, if that would have to show what is private.

    The folder holds no path, host or key, and no consent. Of those, `given` paths are shown.
    """
    given, needed = given or {}, []
    with suppress(EnergyError):
        manifest = read_manifest(folder)
        trusting = ["trust_remote_code"] if manifest.settings.get("trust_remote_code") else []
        needed = [name for name in (*manifest.withheld, *trusting) if name in OPTIONS]
    words = ["--resume", str(folder), *(["--repeats", str(repeats)] if repeats else [])]
    shown = [n for n in needed if n in given and (OPTIONS[n].path or not OPTIONS[n].metavar)]
    if hidden := [option_name(name) for name in needed if name not in shown]:
        own, instead = listed(hidden), command_line(*words)
        return f"the run's original command (for its {own}), with {instead} in place of --out"
    for name in shown:
        words += [option_name(name), *([str(given[name])] if OPTIONS[name].path else [])]
    return command_line("energy", "run", *words)


def create(out: Path | None, *name_parts: object) -> Path:
    """Make `out`, or else a folder under runs/ named from the parts, with a suffix if taken."""
    with writing(out or DEFAULT_PARENT):
        if out:
            out.mkdir(parents=True, exist_ok=True)
            return out
        slugs = (re.sub(r"[^a-z0-9.]+", "-", str(part or "").lower())[:48] for part in name_parts)
        name = "-".join(filter(None, (slug.strip("-.") for slug in slugs)))
        DEFAULT_PARENT.mkdir(exist_ok=True)
        folder, numbers = DEFAULT_PARENT / name, count(2)
        while True:
            with suppress(FileExistsError):
                folder.mkdir()
                return folder
            folder = DEFAULT_PARENT / f"{name}-{next(numbers)}"


def _left_by_a_crash(path: Path) -> bool:
    """A run that is killed before its run.json exists leaves only these, without data."""
    if path.name in (POWER, WINDOWS):
        with path.open("rb") as file:
            return file.readline()[:5] in (b"", b"part,") and not file.read(1)
    return path.name.startswith((LOCK, f".{MANIFEST}.new", f".{WATCH}.new", f".{TUNE}.new"))

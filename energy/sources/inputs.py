"""Finding the runs, tables and built datasets under a path."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from energy.errors import EnergyError
from energy.readers.files import is_table_name
from energy.sources.shipped import MEASURED
from energy.sources.zips import is_zip_of_runs
from energy.store.folder import MANIFEST, POWER, RESULTS, TUNE, WATCH, WINDOWS
from energy.watch.folder import holds_watch

DESCRIPTOR = "datapackage.json"


@dataclass(frozen=True)
class Input:
    kind: Literal["run", "watch", "dataset", "table", "zip"]
    path: Path  # the file of a table or a zip of runs; otherwise the folder


def find_inputs(path: Path) -> list[Input]:
    """What the path is, or everything under it, in an order that is the same on every system."""
    try:
        if path.name in (MANIFEST, WATCH, RESULTS, DESCRIPTOR) and (whole := _whole(path.parent)):
            return [whole]
        if path.is_dir():
            return list(_walk(path, set()))
        path.stat()
        return [Input("zip" if is_zip_of_runs(path) else "table", path)]
    except OSError as error:
        raise EnergyError(
            f"Cannot open {error.filename or path}: {error.strerror}.", "Check the path."
        ) from error


def _whole(folder: Path) -> Input | None:
    raw = (folder / POWER).is_file() and (folder / WINDOWS).is_file()
    if raw or (folder / MANIFEST).is_file():
        return Input("run", folder)
    if holds_watch(folder):
        return Input("watch", folder)
    return Input("dataset", folder) if (folder / DESCRIPTOR).is_file() else None


def _walk(folder: Path, seen: set[Path]) -> Iterator[Input]:
    if folder.resolve() in seen:  # a link back to a parent
        return
    seen.add(folder.resolve())
    if whole := _whole(folder):
        yield whole
        return
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, seen)
        elif is_zip_of_runs(path) or (folder.name == MEASURED and path.suffix == ".zip"):
            yield Input("zip", path)
        elif is_table_name(path) and path.name != TUNE:
            yield Input("table", path)

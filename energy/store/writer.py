"""Writing a run folder so that a crash at any moment loses no finished window."""

import csv
import io
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from energy.errors import EnergyError
from energy.power.sensor import Reading
from energy.results.formats import to_json
from energy.store.folder import (
    MANIFEST,
    POWER,
    POWER_FIELDS,
    RESULTS,
    WINDOW_FIELDS,
    WINDOWS,
    WindowRow,
    checksum,
)
from energy.store.manifest import Manifest
from energy.store.seal import seal_of


class RunWriter:
    """Appends to a run folder, new or begun."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        with writing(folder):
            self._power = Log(folder / POWER, POWER_FIELDS)
            self._window_fields = _widen(folder / WINDOWS, WINDOW_FIELDS)
            self._windows = Log(folder / WINDOWS, self._window_fields)

    def add_readings(self, part: int, meter: str, readings: Iterable[Reading]) -> None:
        with writing(self.folder):
            self._power.append((part, meter, *reading) for reading in readings)

    def add_window(self, row: WindowRow) -> None:
        """Make the window durable, after the readings that it needs."""
        with writing(self.folder):
            self._power.sync()
            self._windows.append([[row.get(name) for name in self._window_fields]])
            self._windows.sync()

    def change_windows(self, changes: Mapping[float, WindowRow]) -> None:
        """Replace the kind and flags of stored windows, known by their `start_s`."""
        path, by_start = self.folder / WINDOWS, {stored(s): row for s, row in changes.items()}
        with writing(path):
            rows = list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig"))))
            for row in rows:
                new = by_start.get(float(row["start_s"]))
                if new and int(row["part"]) == new["part"]:
                    row |= {name: new[name] for name in ("kind", "flags")}
            self._windows.close()  # Windows replaces no open file
            try:
                replace_file(path, _lines([self._window_fields, *(row.values() for row in rows)]))
            finally:
                self._windows = Log(path, self._window_fields)

    def save_manifest(self) -> None:
        replace_file(self.folder / MANIFEST, to_json(self.manifest.to_document()))

    def seal(self, results_csv: str) -> None:
        """Store the results and, for a complete run, the checksums. Nothing is added after it."""
        replace_file(self.folder / RESULTS, results_csv)
        if self.manifest.status == "complete":
            names = (POWER, WINDOWS, RESULTS)
            self.manifest.sha256 = {name: checksum(self.folder / name) for name in names}
            self.manifest.seal = seal_of(to_json(self.manifest.to_document()))
        self.save_manifest()

    def close(self) -> None:
        self._power.close()
        self._windows.close()


def stored(value: float) -> float:
    """A time or power as the folder keeps it."""
    return round(float(value), 6)


def replace_file(path: Path, content: str | Path) -> None:
    """Write a whole file, or copy one, leaving the old one in place if that fails."""
    draft = path.with_name(f".{path.name}.new")
    with writing(path):
        try:
            source = (
                content.open("rb") if isinstance(content, Path) else io.BytesIO(content.encode())
            )
            with source, draft.open("wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def keep_edited(path: Path, new_text: str | None) -> str:
    """Leave a file that a person has edited, with our text beside it if that has changed."""
    if new_text is None:
        return f"Kept your edited {path}."
    replace_file(path.with_name(f"{path.name}.new"), new_text)
    return (
        f"warning: Kept your edited {path}, but it may now be out of date. "
        f"The new text is in {path.name}.new."
    )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnergyError(
            f"Cannot write {path}: {error.strerror or error}.",
            "Check that its folder exists, is yours to write, and has free space.",
        ) from error


def _widen(path: Path, fields: list[str]) -> list[str]:
    """Give a file that another release began the columns it lacks. Returns its header."""
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    header, *rows = text.split("\n")[:-1] or [""]  # less a line that a crash cut off
    if not header:
        return fields
    names = header.split(",")
    if added := [name for name in fields if name not in names]:
        lines = [",".join(names + added), *(row + "," * len(added) for row in rows if row)]
        replace_file(path, "\n".join(lines) + "\n")
    return names + added


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [stored(cell) if isinstance(cell, float) else cell for cell in row] for row in rows
    )
    return text.getvalue()


class Log:
    """A CSV file that only grows, unbuffered. A line cut off by a crash is removed on opening."""

    def __init__(self, path: Path, header: Sequence[str]) -> None:
        self._lock = threading.Lock()
        self._file = path.open("a+b", buffering=0)
        tail = self._file.seek(max(self._file.seek(0, os.SEEK_END) - (1 << 16), 0))
        size = tail + self._file.readall().rfind(b"\n") + 1
        self._file.truncate(size)
        if not size:
            self.append([header])

    def append(self, rows: Iterable[Sequence[object]]) -> None:
        data = _lines(rows).encode()
        with self._lock:
            while data:
                data = data[self._file.write(data) :]

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

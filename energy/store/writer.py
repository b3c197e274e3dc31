"""Writing a run folder so that a crash at any moment loses no finished window."""

import csv
import io
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from energy.power.sensor import Reading
from energy.results.formats import to_json
from energy.store.files import PATIENCE_S, SCAN_S, FileHeld, replace_file, when_free, writing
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

    def save_manifest(self, patience_s: float = PATIENCE_S) -> None:
        replace_file(self.folder / MANIFEST, to_json(self.manifest.to_document()), patience_s)

    def update_manifest(self) -> None:
        """Between windows, where a wait would cool the device. A later save catches up."""
        with suppress(FileHeld):
            self.save_manifest(0)

    def seal(self, results_csv: str) -> None:
        """Store the results and, for a complete run, the checksums. Nothing is added after it."""
        if self.manifest.status != "complete":  # who stops a run does not want to wait
            self.save_manifest(SCAN_S)
            return replace_file(self.folder / RESULTS, results_csv, SCAN_S)
        replace_file(self.folder / RESULTS, results_csv)
        with writing(self.folder):
            self.manifest.sha256 = {
                name: when_free(partial(checksum, self.folder / name))
                for name in (POWER, WINDOWS, RESULTS)
            }
        self.manifest.seal = seal_of(to_json(self.manifest.to_document()))
        self.save_manifest()

    def close(self) -> None:
        self._power.close()
        self._windows.close()


def stored(value: float) -> float:
    """A time or power as the folder keeps it."""
    return round(float(value), 6)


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
        self._file = when_free(lambda: path.open("a+b", buffering=0))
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

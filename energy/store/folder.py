"""Reading a run folder."""

import csv
import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from energy.errors import EnergyError, first_line
from energy.flags import join_flags, split_flags
from energy.power.sensor import DeviceState
from energy.power.trace import Trace
from energy.results.columns import WINDOW_FIGURES
from energy.store.files import SCAN_S, when_free
from energy.store.manifest import FORMAT_VERSION, Manifest

MANIFEST, POWER, WINDOWS, RESULTS = "run.json", "power.csv", "windows.csv", "results.csv"
WATCH = "watch.json"  # in place of the manifest, in the folder of a watch
TUNE = "tune.json"  # beside the run folders of a tune
STUDY = "study.toml"  # in the runs of a study: what may be published of its file
POWER_FIELDS = ["part", "meter", "rail", "time_s", "watts", "seconds"]
WINDOW_FIELDS = [
    *("part", "kind", "round", "batch", "rate_per_s", "start_s", "end_s", "tokens", "counter_j"),
    *WINDOW_FIGURES,
    "flags",
    *DeviceState._fields,
    "other_cores",
]
CHUNK_BYTES = 4 << 20

WindowRow = dict[str, Any]  # keyed by WINDOW_FIELDS; no key if empty
SPOILED = "spoiled"  # the `kind` of a window that counts as neither idle nor work
Traces = dict[tuple[int, str, str], Trace]  # by part, meter and rail
Document = TypeVar("Document")

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever is wrong with one of our files becomes a message that names it."""
    try:
        yield
    except PermissionError as error:  # nothing is wrong with its content
        remedy = "Check that you may read it, and that no other program has it open."
        raise EnergyError(f"Cannot read {path}: {error.strerror}.", remedy) from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its content"
        why = first["msg"].removeprefix("Value error, ")
        raise damaged(path, f"{place} is damaged ({why[:1].lower()}{why[1:]})") from None
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except (OSError, ValueError, TypeError, RecursionError, csv.Error) as error:
        raise damaged(path, getattr(error, "strerror", None) or first_line(error)) from error


def damaged(path: Path, reason: str) -> EnergyError:
    return EnergyError(f"Cannot read {path}: {reason}.", "Restore the file from a backup.")


def read_document(path: Path, kind: type[Document]) -> Document:
    """run.json, watch.json or tune.json."""
    with reading(path):
        document = json.loads(when_free(path.read_bytes, SCAN_S))
        if isinstance(version := document["format_version"], int) and version > FORMAT_VERSION:
            raise EnergyError(
                f"{path.parent} has format version {version}, from a later release.",
                "Upgrade energy-per-token to open it.",
            )
        return cast(Document, _adapter(kind).validate_python(document))


def read_manifest(folder: Path) -> Manifest:
    with reading(folder / MANIFEST):
        if (folder / MANIFEST).exists():
            return read_document(folder / MANIFEST, Manifest)
    raise EnergyError(
        f"{folder} is not a run folder: it has no {MANIFEST}.",
        "Name a folder that `energy run` wrote, or a table.",
    )


def read_windows(folder: Path) -> list[WindowRow]:
    rows: list[WindowRow] = []
    with reading(folder / WINDOWS):
        for block in whole_lines(folder / WINDOWS):
            for cells in csv.DictReader(io.StringIO(block.decode("utf-8-sig"))):
                row = {name: _cell(name, text) for name, text in cells.items() if text != ""}
                if not row["start_s"] < row["end_s"] or not {"part", "kind"} <= row.keys():
                    raise ValueError(f"row {len(rows) + 1} is not a window")
                if row["kind"] == "work" and not {"round", "tokens"} <= row.keys():
                    raise ValueError(f"row {len(rows) + 1} lacks its round or tokens")
                # Up to 0.2, a suspension was stored as `gap`, which nothing else stored.
                slept = "gap" in split_flags(row.get("flags"))
                rows.append(spoiled(row, "suspended") if slept else row)
    return rows


def spoiled(window: WindowRow, *causes: str) -> WindowRow:
    flags = join_flags(split_flags(window.get("flags")).union(causes))
    return window | {"kind": SPOILED, "flags": flags}


def read_power(folder: Path, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Traces]:
    """The raw readings, a chunk at a time, so that memory does not grow with the run.

    A trace of point samples starts with the last sample before it, so spans add up over chunks.
    """
    last: dict[tuple[int, str, str], Any] = {}
    with reading(folder / POWER):
        for block in whole_lines(folder / POWER, chunk_bytes):
            table = pd.read_csv(io.BytesIO(block), dtype={"meter": str, "rail": str})
            numbers = table[["time_s", "watts", "seconds"]].to_numpy(dtype=float)
            if not np.isfinite(numbers[:, :2]).all():
                raise ValueError("a reading lacks its time or its watts")
            traces: Traces = {}
            groups: dict[Any, Any] = table.groupby(["part", "meter", "rail"], sort=False).indices
            for key, index in groups.items():
                rows = numbers[index]
                points = np.isnan(rows[:, 2]).all()
                if points:
                    rows = np.vstack([last[key], rows]) if key in last else rows
                    last[key] = rows[-1].copy()
                    if (np.diff(rows[:, 0]) < 0).any():
                        raise ValueError("its readings are out of order")
                traces[key] = Trace(rows[:, 0], rows[:, 1], None if points else rows[:, 2])
            yield traces


def checksum(path: Path) -> str:
    """SHA-256 of the file with LF line ends, as we write it, so that git may convert them."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(CHUNK_BYTES) + file.readline():
            digest.update(block.replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def changed_files(folder: Path, manifest: Manifest) -> list[str]:
    """The files that differ from the checksums taken when the run finished."""
    return [
        name
        for name, digest in manifest.sha256.items()
        if not (folder / name).is_file() or checksum(folder / name) != digest
    ]


def whole_lines(path: Path, chunk_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Blocks of a CSV file, each with the header, less a last line that a crash cut off."""
    with path.open("rb") as file:
        header = file.readline()
        while block := file.read(chunk_bytes) + file.readline():
            if whole := block[: block.rfind(b"\n") + 1]:
                yield header + whole


def _cell(name: str, text: str) -> Any:
    if name in ("kind", "flags"):
        return text
    if abs(number := int(text) if name in ("part", "round", "batch") else float(text)) > 1e15:
        raise ValueError(f"{name} has an impossible number")
    return number

"""The folder of a watch. It only grows, so a kill at any moment loses no sample that it has."""

import io
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from time import perf_counter
from typing import cast

import pandas as pd

from energy.errors import EnergyError
from energy.results.formats import to_json
from energy.results.rows import Row
from energy.store import place
from energy.store.files import PATIENCE_S, SCAN_S, replace_file, writing
from energy.store.folder import WATCH, read_document, reading, whole_lines
from energy.store.manifest import FORMAT_VERSION
from energy.store.writer import Log
from energy.version import VERSION
from energy.watch.attribution import REQUEST_FIELDS
from energy.watch.samples import FIELDS, Record, Setup, thinned
from energy.watch.usage import Findings, analyse

SAMPLES, REQUESTS = "samples.csv", "requests.csv"
SYNC_S = 60.0  # a kill loses nothing that is written, but a power cut may lose this much
MOST_BYTES = 40 << 20  # of samples that are read whole; of more, every second row, and so on
_TYPES = dict.fromkeys(FIELDS, "float64") | {"setup": "int32", "gap": "object"}
_REQUEST_TYPES = dict.fromkeys(("setup", "attributed_j"), "float32")


@dataclass
class Watch:
    """The contents of watch.json. Later releases may add keys to the same format."""

    name: str
    live: bool  # it was recorded as it happened, and can be continued
    setups: list[Setup] = field(default_factory=list)  # the samples name them by their place here
    notes: list[str] = field(default_factory=list)
    idle_w: float | None = None  # as given by the user
    tool_version: str = VERSION
    format_version: int = FORMAT_VERSION

    def save(self, folder: Path, patience_s: float = PATIENCE_S) -> None:
        replace_file(folder / WATCH, to_json(asdict(self)), patience_s)


class WatchWriter:
    """Appends to the folder of a live watch, new or begun."""

    def __init__(self, folder: Path, first: Setup, idle_w: float | None) -> None:
        self.folder, self._logs, self._sync_s = folder, dict[str, Log](), 0.0
        check_out(folder, live=True)  # another watch may have taken it meanwhile
        watch = read_watch(folder) if holds_watch(folder) else Watch(folder.resolve().name, True)
        if {"estimated" in setup.flags for setup in watch.setups} - {"estimated" in first.flags}:
            raise EnergyError(
                f"{folder} had another meter, and an estimate is never mixed with measurements.",
                "Give its --meter again, or choose another --out.",
            )
        self._watch = replace(watch, idle_w=idle_w or watch.idle_w)
        self._watch.save(folder)
        self._append(SAMPLES, FIELDS, [])
        if (folder / REQUESTS).exists():  # now, so that no spreadsheet takes it meanwhile
            self._append(REQUESTS, REQUEST_FIELDS, [])

    def add(self, setup: Setup, sample: Row, requests: list[Row]) -> None:
        both = {"setup": self._number(setup), "time_s": sample["time_s"]}
        self._append(SAMPLES, FIELDS, [sample | both])
        if requests:
            self._append(REQUESTS, REQUEST_FIELDS, [request | both for request in requests])

    def sync(self, now: bool) -> None:
        if now or perf_counter() > self._sync_s:
            self._sync_s = perf_counter() + SYNC_S
            with writing(self.folder):
                for log in self._logs.values():
                    log.sync()

    def close(self) -> None:
        while self._logs:
            self._logs.popitem()[1].close()

    def _number(self, setup: Setup) -> int:
        """A set-up's model, and its sensor's period, may show only after a while."""
        setups = self._watch.setups
        alike = [i for i, known in enumerate(setups) if known.may_be(setup)]
        number = alike[-1] if alike else len(setups)
        known = setups[number] if alike else setup
        whole = known if known.columns.get("model") else setup
        flags, skew_s = sorted({*setup.flags, *known.flags}), min(setup.skew_s, known.skew_s)
        joined = replace(known, columns=whole.columns, flags=flags, skew_s=skew_s)
        if not alike or joined != known:
            setups = [*setups[:number], joined, *setups[number + 1 :]]
            replace(self._watch, setups=setups).save(self.folder, SCAN_S)
            self._watch.setups = setups
        return number

    def _append(self, name: str, fields: list[str], rows: list[Row]) -> None:
        with writing(self.folder / name):
            try:
                if name not in self._logs:
                    self._logs[name] = Log(self.folder / name, fields)
                self._logs[name].append([_cell(row.get(one)) for one in fields] for row in rows)
            except OSError:
                self.close()  # opening it again removes what was written of a line
                raise


def _cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else f"{value:.4f}".rstrip("0").removesuffix(".")


def holds_watch(folder: Path) -> bool:
    return os.path.isfile(folder / WATCH)  # noqa: PTH113 (Path.is_file raises on a name too long)


def check_out(out: Path | None, live: bool) -> None:
    """Refuse, before any work is done, a folder that a watch can neither begin nor continue."""
    if not (out and holds_watch(out)):
        place.check_new(out)
    elif not (live and read_watch(out).live):
        raise EnergyError(
            f"{out} already holds a watch, and only a live watch can be continued.",
            "Choose another --out. `energy report` shows this one again, also with --idle-w.",
        )


def new_folder(out: Path | None, model: object) -> Path:
    today = datetime.now(UTC).date().isoformat()
    return place.create(out, today, "watch", str(model or "").split("/")[-1])


def store(record: Record, folder: Path, idle_w: float | None) -> None:
    text = record.samples.to_csv(index=False, lineterminator="\n", float_format="%.15g")
    replace_file(folder / SAMPLES, text)
    Watch(folder.resolve().name, False, record.setups, record.notes, idle_w).save(folder)


def read_watch(folder: Path) -> Watch:
    return read_document(folder / WATCH, Watch)


def open_watch(folder: Path, idle_w: float | None = None) -> Findings:
    """It need not have ended. Memory does not grow with its length."""
    described = repr(read_watch(folder))
    with reading(folder / SAMPLES):
        file = (folder / SAMPLES).stat()
    stride = math.ceil(file.st_size / MOST_BYTES)
    return _analysed(folder, idle_w, stride, described, file.st_ino, file.st_size, file.st_mtime_ns)


@lru_cache(maxsize=2)  # a prediction asks for a watch's rows, and then for its cost model
def _analysed(folder: Path, idle_w: float | None, stride: int, *_version: object) -> Findings:
    with reading(folder / SAMPLES):
        chunks = _chunks(folder / SAMPLES, _TYPES)
        samples = pd.concat(thinned(chunk.fillna({"gap": ""}), stride) for chunk in chunks)
        watch = read_watch(folder)  # one that still runs may have met another set-up by now
        whole = samples[["time_s", "joules", "output_tokens"]].notna().all(axis=None)
        if not (whole and samples["setup"].isin(range(len(watch.setups))).all()):
            raise ValueError("a row lacks its time, energy, tokens or set-up")
    record = Record(samples.reset_index(drop=True), watch.setups, watch.notes)
    if (folder / REQUESTS).exists():
        with reading(folder / REQUESTS):
            requests = pd.concat(_chunks(folder / REQUESTS, _REQUEST_TYPES)).dropna()
            for number, joules in requests.groupby("setup")["attributed_j"]:
                record.request_joules[int(cast(float, number))] = joules.to_numpy(float)
    return analyse(record, watch.name, idle_w or watch.idle_w)


def _chunks(path: Path, types: Mapping[str, str]) -> Iterator[pd.DataFrame]:
    """The first is empty, so that a file without rows still gives its columns."""
    yield pd.DataFrame(columns=list(types)).astype(types)
    for block in whole_lines(path):
        yield pd.read_csv(io.BytesIO(block), usecols=list(types), dtype=dict(types))

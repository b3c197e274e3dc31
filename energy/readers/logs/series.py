"""Telling apart the series whose readings share a log's rows, by the columns that name them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from energy.errors import EnergyError, UsageError
from energy.power.trace import Floats
from energy.readers.cells import is_missing, quoted, tidy, unit_of, words
from energy.readers.logs.clock import Indices, RowError
from energy.readers.logs.columns import LogTable
from energy.readers.logs.formats import LogFormat
from energy.readers.logs.metrics import METRIC
from energy.readers.sheet import Sheet

MOST_DEVICES = 1024
# A column called `gpu` surely holds a load above the first, and may name GPUs up to the second.
MOST_GPU_INDEX, USUAL_GPU_INDEX = 63, 15
_FEWEST_ROUNDS = 7  # in fewer, a label that flickers takes turns by chance
_LATEST_IN_PACES = 2.2

_HOST = re.compile(r"host ?(name)?|node( name| id)?")
_GPU = re.compile(r"gpu ?(index|idx|id|uuid|bus id|no|num|number)|uuid|pci bus id")
_ALL = {"total", "all", "sum", "avg", "average", "mean"}  # a series that is made of the others
_INDEX = ("index", "gpu")  # where all devices are GPUs
_GPU_CELL = re.compile(
    r"gpu-[\da-f-]{8,}|[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.\d|(gpu|cuda|card)\W?\d+"
)
_DEVICE = re.compile(rf"(device|sensor|channel|rail|outlet|meter)( id| index| name)?|{METRIC}")
_MEASURED = re.compile(
    r"\b(temp|[gm]temp|sm\b|util|load|usage|clock|[mp]clk|freq|mem|fan|pstate|volt|current|amp|rpm"
    r"|percent|pct|mhz|mi?b\b|power|watt|energy|humid|speed|pcie|stats)|%"
)


class Labels(dict[str, int]):
    """One column's cells, numbered as they appear. It gives up on a column with too many."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self._parts: list[NDArray[np.int16]] = []

    def add(self, cells: Iterable[str], kept: NDArray[np.bool_]) -> None:
        if len(self.names) <= MOST_DEVICES:
            self._parts.append(np.fromiter(map(self.__getitem__, cells), np.int16)[kept])

    @cached_property
    def codes(self) -> NDArray[np.int16]:
        return np.concatenate(self._parts)

    def __missing__(self, cell: str) -> int:
        name = "" if is_missing(cell) else re.sub(r"^(\d+)[.,]0+$", r"\1", tidy(cell))
        self[cell] = self.names.setdefault(name, len(self.names))
        return self[cell]


@dataclass(frozen=True)
class LogSeries:
    rows: dict[str, Indices]  # by name
    chosen: set[str]  # those that add up to the total
    columns: list[str]  # that tell them apart
    gpus: bool  # so they add up
    nameless: list[int]  # rows that lack their GPU's name


def label_columns(sheet: Sheet, names: list[str], used: set[int]) -> list[int]:
    """The columns that may name something, as against measuring it."""
    found = []
    for i, name in enumerate(names):
        if i in used or _MEASURED.search(" ".join(words(name.replace("°", " temp ")))):
            continue
        cells = set(sheet.cells(i))
        measures = any(unit_of(cell) and re.search("[ %]", cell) for cell in cells)
        fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell)) for cell in cells)
        percents = [int(cell) for cell in cells if re.fullmatch(r"\d\d?|100", cell)]
        load = words(name) in (("gpu",), ("cpu",)) and max(percents, default=0) > MOST_GPU_INDEX
        found += [] if measures or load or fractions > 16 else [i]
    return found


def find_series(table: LogTable, labels: dict[int, Labels], time_s: Floats) -> LogSeries:
    """Split the rows by each column that names devices, and by any other that interleaves."""
    sheet, form, names = table.sheet, table.form, table.names
    roles = {i: _role(form, names[i], labels[i]) for i in labels if any(labels[i].names)}
    named = [i for role in ("host", "gpu", "device") for i in roles if roles[i] == role]
    if crowded := [i for i in named if len(labels[i].names) > MOST_DEVICES]:
        raise EnergyError(
            f"{sheet.name} names more than {MOST_DEVICES} devices in {names[crowded[0]]!r}.",
            "Rename that column if it holds something else.",
        )
    key, used = np.zeros(len(time_s), np.intp), list[int]()
    gpus = form.gpus or "gpu" in roles.values()
    for i in named:
        finer = _refined(key, labels[i])
        if finer.max() > key.max() or all(roles[known] == "host" for known in used):
            gpus &= roles[i] != "device" or finer.max() == key.max()
            key, used = finer, [*used, i]
    others = [i for i in roles if i not in named and len(labels[i].names) <= MOST_DEVICES]
    if table.options.devices == 1:
        others = []
    # Twice, since a column may only interleave within the series of a later one.
    for i in others + others:
        finer = _refined(key, labels[i])
        if i in used or finer.max() == key.max():
            continue
        likely = roles[i] == "maybe gpu" or (
            form.gpus and not sheet.names and _are_indices(labels[i])
        )
        side_by_side = _are_side_by_side(key, finer, time_s, likely)
        if side_by_side or (roles[i] == "maybe gpu" and _are_indices(labels[i], USUAL_GPU_INDEX)):
            gpus = side_by_side and (likely or (form.gpus and words(names[i]) == ("name",)))
            gpus &= all(roles[known] != "device" for known in used)
            key, used = finer, [*used, i]

    rows, spellings, nameless = {}, {}, []
    for part in np.split(np.argsort(key, kind="stable"), np.bincount(key).cumsum()[:-1]):
        cells = {i: list(labels[i].names)[labels[i].codes[part[0]]] for i in (*used, *named)}
        if any(not cells[i] for i in used if roles[i] in ("gpu", "maybe gpu")):
            nameless += part.tolist()
            continue
        rows[name := "/".join(cells[i] for i in used)] = part
        texts = {text.casefold() for text in (name, *cells.values())}
        spellings[name] = texts | {f"gpu{text}" for text in texts}
        gpus &= texts.isdisjoint(_ALL)
    if len(nameless) > max(len(key) / 10, 2):
        raise RowError(nameless[0], "it names no GPU, like many others.", "Fill that column in.")
    columns = [names[i] for i in used]
    return LogSeries(rows, _chosen(table, spellings, columns, gpus), columns, gpus, nameless)


def _chosen(
    table: LogTable, spellings: dict[str, set[str]], columns: list[str], gpus: bool
) -> set[str]:
    """The series that --device picks by one of their spellings, or else all, if they add up."""
    file, options, names = table.sheet.name, table.options, list(spellings)
    picked = {
        wanted: {name for name in names if tidy(wanted).casefold() in spellings[name]}
        for wanted in options.device
    }
    if unknown := [wanted for wanted, found in picked.items() if not found]:
        remedy = f"Give --device one of {quoted(names)}." if columns else "It names none."
        raise UsageError(f"{file} has no device {unknown[0]!r}.", remedy)
    if picked and (gpus or all(len(found) == 1 for found in picked.values())):
        return set[str]().union(*picked.values())
    if len(names) > 1 and not gpus and (picked or not options.devices):
        raise EnergyError(
            f"{file} holds several series, which may overlap. By {quoted(columns)} they "
            f"are {quoted(names)}.",
            "Choose with --device ID, and repeat it to add up devices that do not overlap. "
            "If that column names no device, give --devices 1.",
        )
    return set(names)


def _role(form: LogFormat, name: str, labels: Labels) -> str | None:
    spoken, first = " ".join(words(name)), next(filter(None, labels.names)).casefold()
    if _GPU.fullmatch(spoken) or _GPU_CELL.fullmatch(first) or (form.gpus and spoken in _INDEX):
        return "gpu"
    if spoken in ("gpu", "gpu name", "card") and (_are_indices(labels) or unit_of(first) is None):
        return "maybe gpu"
    return "host" if _HOST.fullmatch(spoken) else "device" if _DEVICE.fullmatch(spoken) else None


def _are_indices(labels: Labels, most: int = MOST_GPU_INDEX) -> bool:
    numbers = [name for name in labels.names if unit_of(name) is not None]
    return bool(numbers) and all(n.isdecimal() and float(n) <= most for n in numbers)


def _refined(key: Indices, labels: Labels) -> Indices:
    return pd.factorize(key * len(labels.names) + labels.codes)[0] if len(labels.names) > 1 else key


def _are_side_by_side(key: Indices, finer: Indices, time_s: Floats, likely: bool) -> bool:
    """Are the finer groups read at the same time, at a steady pace or once in every round?

    A phase or a flickering temperature also recurs, but one after the other, or irregularly.
    """
    second = int(np.argmax(finer != key))  # a long log is judged around the first newcomer
    near = slice(max(second - 20_000, 0), second + 20_000)
    coarse, fine = (_times_by_group(codes[near], time_s[near]) for codes in (key, finer))
    recurring = [times for times in fine if len(times) >= (2 if likely else 3)]
    if sum(map(len, recurring)) < 0.9 * len(time_s[near]) or len(recurring) < 2:
        return False
    return _keep_steady_pace(coarse, recurring, likely) or _once_a_round(fine)


def _times_by_group(codes: Indices, time_s: Floats) -> list[Floats]:
    order = np.lexsort((time_s, codes))
    groups = np.split(time_s[order], np.flatnonzero(np.diff(codes[order])) + 1)
    return [np.unique(times) for times in groups]


def _keep_steady_pace(coarse: list[Floats], fine: list[Floats], likely: bool) -> bool:
    steps = [np.diff(times) for times in fine]
    paces = [float(np.median(own)) for own in steps]
    on_time = [own[own <= _LATEST_IN_PACES * pace] for own, pace in zip(steps, paces, strict=True)]
    steady = all(len(kept) / len(own) >= 0.9 for kept, own in zip(on_time, steps, strict=True))
    alike = max(paces) <= 1.6 * min(paces) or min(map(len, steps)) >= 20
    longest_s = _LATEST_IN_PACES * max(paces)
    # Where a label flickers, its values skip each other's readings.
    apart_s = sum(own[own < 1.6 * pace].sum() for own, pace in zip(steps, paces, strict=True))
    together_s = sum(joint[joint <= longest_s].sum() for joint in map(np.diff, coarse))
    return steady and (alike or likely) and bool(apart_s > together_s + 0.4 * min(paces))


def _once_a_round(groups: list[Floats]) -> bool:
    """Threads that poll a device each keep no steady pace, but none gets a round ahead."""
    longest = max(groups, key=len)
    start_s, end_s = max(times[0] for times in groups), min(times[-1] for times in groups)
    shared = ((start_s <= longest) & (longest <= end_s)).sum()
    leads = (np.searchsorted(longest, times) - np.arange(len(times)) for times in groups)
    return len(longest) >= _FEWEST_ROUNDS and shared >= 2 and all(np.ptp(n) <= 1 for n in leads)

"""Each device's rows in the order of time, and their readings as a trace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from energy.errors import EnergyError
from energy.power.trace import Floats, Trace
from energy.readers.cells import words
from energy.readers.logs.clock import Indices, RowError, TimeAxis, usual_step_s
from energy.readers.logs.columns import LogTable, kind_of
from energy.readers.logs.rows import Rows
from energy.readers.logs.series import LogSeries
from energy.readers.logs.timestamps import spelling_of

# A reading is impossible above the first, if it is one GPU's or the second times the usual one.
SPIKE_W, SPIKE_FACTOR = 5000.0, 20
NO_READING = (2**15 - 1, 2**16 - 1)  # what a register of 16 bits holds in place of one
STAMP_SLACK_S = 1.5  # a run's end is stamped to the second

_SAY_HOW_MANY = (
    "If all rows come from one device, give --devices 1. Only if N devices wrote them, give "
    "--devices N to add them up."
)


@dataclass(frozen=True)
class DeviceRows:
    name: str
    series: str  # to which it belongs
    rows: Indices
    time_s: Floats
    seconds: Floats | None = None  # for which each row stands, up to its time


def devices_of(table: LogTable, rows: Rows, axis: TimeAxis, series: LogSeries) -> list[DeviceRows]:
    form, options = table.form, table.options
    # If --devices is the number that a column shows, it only says to add them up.
    count = 1 if options.devices == len(series.rows) else options.devices
    one_query = form.gpus and not series.columns and spelling_of(table.first_time).fraction
    lengths_s = None if table.length is None else rows.values[table.length]
    period_s = options.period or 0.0
    if not (table.time or period_s) and lengths_s is None:
        raise EnergyError(
            f"{table.sheet.name} has no times, so its energy is unknown.",
            "Give --period, the seconds between two readings of a device, as the logger was set.",
        )
    devices = []
    for name, own in series.rows.items():
        if not table.time:
            turns = [own[place :: count or 1] for place in range(count or 1)]
            parts = [(turn, period_s * np.arange(len(turn), dtype=float)) for turn in turns]
        else:
            own, time_s = axis.in_order(own, table.names[table.time[-1]])
            alone = form.held or lengths_s is not None
            places = _unnamed_devices(own, time_s, 1 if alone else count, one_query)
            parts = [(own[at], time_s[at]) for at in places]
        for place, (part, time_s) in enumerate(parts):
            seconds = None
            if lengths_s is not None:
                time_s, seconds = _runs(part, time_s if table.time else None, lengths_s[part])
            elif form.intervals and len(part):
                first_s = usual_step_s(time_s) or period_s
                seconds = np.diff(time_s, prepend=time_s[0] - first_s)
            label = f"{name} {place}".strip() if len(parts) > 1 else name
            devices.append(DeviceRows(label, name, part, time_s, seconds))
    return devices


def check_one_gpu(watts: Floats) -> None:
    """Refuse readings that look like several GPUs in turn, whose mean would pass for the sum."""
    watts = watts[:2000][np.isfinite(watts[:2000])]
    for count in range(2, min(len(watts) // 6, 16) + 1):
        noise_w = max(10 * np.mean(abs(watts[count:] - watts[:-count])), watts.mean() / 200)
        if noise_w < np.mean(abs(np.diff(watts))):
            cause = f"the power alternates like {count} GPUs, and no column names a GPU."
            raise RowError(0, cause, _SAY_HOW_MANY)


def trace_of(
    table: LogTable, column: int, device: DeviceRows, values: Floats, gpus: bool
) -> tuple[Trace | None, NDArray[np.bool_]]:
    """Power is taken as it is, and a counter is differenced. Also marks the impossible values."""
    name, unit = table.names[column], table.readings[column]
    time_s, seconds = device.time_s, device.seconds
    if table.is_energy(column):
        if seconds is None:
            return _differenced(name, device, values)
        values = np.diff(values, prepend=0.0) if "cumulative" in words(name) else values
        values = values / np.where(seconds > 0, seconds, np.nan)
    impossible = _impossible(values, gpus)
    good = ~impossible & ~np.isnan(values)
    if table.sheet.names and not (unit or kind_of(name)) and _counts_up(values[good]):
        raise RowError(
            int(device.rows[0]),
            f"{name!r} has no unit and only counts up, as energy does.",
            "Add the unit to its column's header, like (kWh), (J) or (W).",
        )
    if table.form.held:
        time_s, seconds, values, good = time_s[1:], np.diff(time_s), values[:-1], good[:-1]
    if seconds is None:
        kept = slice(None) if good.all() else good
        lasts = good.any() and np.ptp(time_s[kept])
        return Trace(_spread(time_s)[kept], values[kept]) if lasts else None, impossible
    good &= seconds > 0
    return Trace(time_s[good], values[good], seconds[good]) if good.any() else None, impossible


def _impossible(watts: Floats, gpus: bool = False) -> NDArray[np.bool_]:
    """A mark for a missing reading counts once however often it comes, so it is never usual."""
    levels = np.unique(watts[watts > 0][:: len(watts) // 100_000 + 1])
    usual_w = levels[(len(levels) - 1) // 2] if len(levels) else 0.0
    # If the usual reading is too high, the unit is wrong, which has a flag of its own.
    most_w = max(SPIKE_W, 0 if gpus and usual_w < SPIKE_W else SPIKE_FACTOR * min(usual_w, 1e13))
    return (watts < 0) | (watts > most_w) | np.isin(watts, NO_READING)


def _counts_up(values: Floats) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).sum() > 3 + 10 * (steps < 0).sum())


def _unnamed_devices(
    rows: Indices, time_s: Floats, count: int | None, one_query: bool
) -> Sequence[Indices | slice]:
    """Where in a series each device's rows are, if they come in bursts or --devices says so.

    `one_query` says that rows close in time can only be the GPUs of one nvidia-smi query.
    """
    if len(time_s) < 2 or count == 1:
        return [slice(None)]
    steps = np.diff(time_s)
    starts = np.flatnonzero(np.r_[True, steps > np.quantile(steps[:10_000], 0.97) / 3])
    sizes = np.diff(starts, append=len(time_s))
    size = int(np.bincount(sizes).argmax())
    regular = size > 1 and (sizes[:-1] == size).sum() >= max(0.8 * (len(sizes) - 1), 1)
    # The sizes that four bursts in a row have. Two of them show a device that comes or goes.
    lasting = np.unique(sizes[3:][np.all([sizes[3:] == sizes[i : i - 3] for i in range(3)], 0)])
    if len(lasting) > 1 and (steps[starts[sizes == lasting[-1]]] <= 0.02).mean() > 0.9:
        raise RowError(
            rows[starts[np.argmax(sizes == lasting[-1])]],
            f"the rows come {lasting[-1]} at a time here and {lasting[0]} at a time elsewhere, "
            "and no column names a device.",
            "Add such a column, or give --devices 1 if one device wrote them all.",
        )
    if count is None and regular:
        apart_s = np.median(steps[starts[sizes == size]])
        if one_query and apart_s <= 0.02:
            count = size
        elif apart_s == 0 or (apart_s < 0.25 and len(sizes) > 2):
            raise RowError(
                rows[0],
                f"the rows come {size} at a time, and no column names a device. "
                "A spreadsheet may have cut their times to whole minutes or seconds.",
                _SAY_HOW_MANY,
            )
    if regular and size == count:  # in a burst that lacks a row, nothing says whose it was
        return [starts[sizes == size] + place for place in range(size)]
    return [slice(place, None, count) for place in range(count or 1)]


def _runs(rows: Indices, ends_s: Floats | None, seconds: Floats) -> tuple[Floats, Floats]:
    """The ends and lengths of whole runs. Without times, they follow one another."""
    if (unknown := ~((seconds >= 0) & (seconds < 1e9))).any():
        raise RowError(int(rows[np.argmax(unknown)]), "it has no duration.", "Fix or remove it.")
    if ends_s is None:
        return seconds.cumsum(), seconds
    if (early := seconds[1:] > np.diff(ends_s) + STAMP_SLACK_S).any():
        raise RowError(
            int(rows[1 + np.argmax(early)]),
            "this run overlaps with the one before, so energy may be counted twice.",
            "If they ran on different machines, give --time-column none to add them up.",
        )
    return ends_s, seconds


def _spread(time_s: Floats) -> Floats:
    """Where stamps are coarser than the readings, those of one stamp are spread over its time."""
    if (time_s[1:] == time_s[:-1]).sum() <= len(time_s) / 10 or len(time_s) < 10:
        return time_s
    _, starts, stamp, sizes = np.unique(time_s, True, True, True)
    places, usual = np.arange(len(time_s)) - starts[stamp], np.median(sizes)
    places[: sizes[0]] += max(int(usual) - sizes[0], 0)  # the log began late in its first stamp
    spread: Floats = time_s + usual_step_s(time_s) * places / np.maximum(sizes, usual)[stamp]
    return np.maximum.accumulate(spread)


def _differenced(
    name: str, device: DeviceRows, joules: Floats
) -> tuple[Trace | None, NDArray[np.bool_]]:
    """Where a counter wraps, restarts or leaps, a short step gets the power of those around it."""
    impossible, at = joules < 0, np.flatnonzero(joules >= 0)
    at = at[np.diff(device.time_s[at], append=np.inf) > 0]  # the last of those that share a stamp
    if len(at) < 2:
        return None, impossible
    time_s, used = device.time_s[at], np.diff(joules[at])
    falls = (used < 0).sum()
    restarts = (joules[at][1:] < 0.5 * joules[at][:-1]).sum()
    if not used.any() or falls > min(restarts, max(len(used) / 10, len(used) > 5)):
        raise RowError(
            int(device.rows[at[1 + np.argmin(used)]]),
            f"{name!r} is energy, but does not count up: it stands still, or falls too often.",
            "If it is each row's own energy, add the column up yourself. Otherwise choose a "
            "column of power with --column.",
        )
    # A coarse counter's step is the energy of all the time for which it stood still.
    moved, bad = np.flatnonzero(used), np.zeros(len(used), bool)
    bad[moved] = _impossible(used[moved] / np.diff(time_s[moved + 1], prepend=time_s[0]))
    impossible[at[1:][bad]] = True
    if bad.all():
        return None, impossible
    ends_s, seconds = time_s[1:], np.diff(time_s)
    watts = np.interp(ends_s, ends_s[~bad], (used / seconds)[~bad])
    kept = ~bad | (seconds <= 4 * usual_step_s(time_s))
    return Trace(ends_s[kept], watts[kept], seconds[kept]), impossible

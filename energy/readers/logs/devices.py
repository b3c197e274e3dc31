"""Each device's rows in the order of time, and their readings as a trace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from energy.power.trace import Floats, Trace
from energy.readers.cells import words
from energy.readers.logs.clock import Indices, RowError, TimeAxis, usual_step_s
from energy.readers.logs.columns import LogTable
from energy.readers.logs.rows import Rows
from energy.readers.logs.series import LogSeries
from energy.readers.logs.timestamps import spelling_of

SPIKE_W = 5000.0  # drivers sometimes report many kilowatts for one board
MOST_WATTS = 1e15
STAMP_SLACK_S = 1.5  # a run's end is stamped to the second

_SAY_HOW_MANY = "Give --devices {} to add them up, or --devices 1 if they are all of one."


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
    period_s = options.period or form.period_s
    devices = []
    for name, own in series.rows.items():
        if not table.time:
            turns = [own[place :: count or 1] for place in range(count or 1)]
            parts = [(turn, period_s * np.arange(len(turn), dtype=float)) for turn in turns]
        else:
            own, time_s = axis.in_order(own, table.names[table.time[-1]])
            places = _unnamed_devices(own, time_s, count if lengths_s is None else 1, one_query)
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
        if 10 * np.mean(abs(watts[count:] - watts[:-count])) < np.mean(abs(np.diff(watts))):
            raise RowError(
                0,
                f"the power alternates like {count} GPUs, and no column names a GPU.",
                _SAY_HOW_MANY.format(count),
            )


def trace_of(
    table: LogTable, column: int, device: DeviceRows, values: Floats
) -> tuple[Trace | None, NDArray[np.bool_]]:
    """Power is taken as it is, and a counter is differenced. Also marks the impossible values."""
    name, unit = table.names[column], table.readings[column]
    time_s, seconds, energy = device.time_s, device.seconds, unit and unit.base == "J"
    good = (values >= 0) & (values <= (np.inf if energy else MOST_WATTS))
    # If most readings are spikes, the unit is wrong.
    if table.form.gpus and 2 * (values > SPIKE_W).sum() < good.sum():
        good &= values <= SPIKE_W
    impossible, kept = ~good & ~np.isnan(values), slice(None) if good.all() else good
    if energy and seconds is None:
        return _differenced(name, device.rows[kept], time_s[kept], values[kept]), impossible
    if seconds is None:
        trace = _points(time_s[kept], values[kept])
        return trace if len(trace.time_s) > 1 and np.ptp(trace.time_s) else None, impossible
    if energy and "cumulative" in words(name):
        values = np.diff(values, prepend=0.0)
    good &= (seconds > 0) & (values >= 0)
    watts = values[good] / (seconds[good] if energy else 1)
    return Trace(time_s[good], watts, seconds[good]) if good.any() else None, impossible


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
            "Add such a column, or give --devices 1 if they are all of one.",
        )
    if count is None and regular:
        apart_s = np.median(steps[starts[sizes == size]])
        if one_query and apart_s <= 0.02:
            count = size
        elif apart_s == 0 or (apart_s < 0.25 and len(sizes) > 2):
            raise RowError(
                rows[0],
                f"the rows come {size} at a time, and no column names a device.",
                _SAY_HOW_MANY.format(size),
            )
    if regular and size == count:  # in a burst that lacks a row, nothing says whose it was
        return [starts[sizes == size] + place for place in range(size)]
    return [slice(place, None, count) for place in range(count or 1)]


def _runs(rows: Indices, ends_s: Floats | None, seconds: Floats) -> tuple[Floats, Floats]:
    """The ends and lengths of whole runs. Without times, they follow one another."""
    if (unknown := ~((seconds >= 0) & (seconds < 1e9))).any():
        raise RowError(int(rows[np.argmax(unknown)]), "it has no length.", "Correct or remove it.")
    if ends_s is None:
        return seconds.cumsum(), seconds
    if (early := seconds[1:] > np.diff(ends_s) + STAMP_SLACK_S).any():
        raise RowError(
            int(rows[1 + np.argmax(early)]),
            "this run overlaps with the one before, so energy may be counted twice.",
            "If they ran on different machines, give --time-column none to add them up.",
        )
    return ends_s, seconds


def _points(time_s: Floats, watts: Floats) -> Trace:
    """Where stamps are coarser than the readings, those of one stamp are averaged."""
    repeated = time_s[1:] == time_s[:-1]
    if repeated.sum() <= len(time_s) / 10 or len(time_s) < 10:
        return Trace(time_s, watts)
    starts = np.flatnonzero(np.r_[True, ~repeated])
    means = np.add.reduceat(watts, starts) / np.diff(starts, append=len(watts))
    return Trace(time_s[starts], means)


def _differenced(name: str, rows: Indices, time_s: Floats, joules: Floats) -> Trace | None:
    """A counter may start again now and then, which leaves a gap."""
    if len(time_s) < 2:
        return None
    last = np.r_[True, np.diff(time_s)[1:] > 0, True]  # of the readings that share a stamp
    used, seconds = np.diff(joules[last]), np.diff(time_s[last])
    restarts = joules[last][1:] < 0.5 * joules[last][:-1]
    if not used.any() or (falls := used < 0).mean() > 0.1 or (falls & ~restarts).any():
        raise RowError(
            int(rows[last][1 + np.argmin(used)]),
            f"{name!r} is energy, but does not count up.",
            "If it is each row's own energy, add the column up yourself. Otherwise choose a "
            "column of power with --column.",
        )
    good = ~falls & (seconds > 0)
    if not good.any():
        return None
    return Trace(time_s[last][1:][good], used[good] / seconds[good], seconds[good])

"""From any table of readings to a power log: one trace for each device and column."""

from dataclasses import dataclass, field, replace

import numpy as np

from energy.errors import EnergyError
from energy.power.checks import unit_doubt
from energy.power.sensor import Sensor
from energy.power.trace import Floats, Trace
from energy.readers.cells import quoted, unit_of, words
from energy.readers.logs.clock import (
    Clock,
    RowError,
    TimeAxis,
    axis_of_numbers,
    axis_of_stamps,
    usual_step_s,
)
from energy.readers.logs.columns import LogTable
from energy.readers.logs.devices import DeviceRows, check_one_gpu, devices_of, trace_of
from energy.readers.logs.formats import LogFormat, matches
from energy.readers.logs.log import PowerLog
from energy.readers.logs.options import LogOptions
from energy.readers.logs.rows import Rows, read_rows
from energy.readers.logs.series import LogSeries, find_series
from energy.readers.sheet import Sheet, holds_data

SMI_AVERAGE_S = 1.0  # `power.draw` is a moving average on most boards since Ampere
SMI_SLOWEST_UPDATE_S = 0.5


@dataclass
class _Rails:
    traces: dict[str, Trace] = field(default_factory=dict)
    counted: dict[str, int] = field(default_factory=dict)  # each with its column
    unusable: list[str] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)  # lines
    missing: int = 0


def read_sheet(sheet: Sheet, form: LogFormat, options: LogOptions) -> PowerLog:
    table = LogTable(sheet, form, replace(options, dates=options.dates or form.dates))
    # This only refuses early, since a column may fill further down.
    table.counted([i for i in table.readings if sheet.cells(i)])
    rows = read_rows(table)
    try:
        return as_log(table, rows)
    except RowError as error:
        where = sheet.at(rows.lines[error.row])
        raise EnergyError(f"{where}: {error.cause}", error.remedy) from None


def as_log(table: LogTable, rows: Rows) -> PowerLog:
    form, options = table.form, table.options
    filled = [i for i in table.readings if not np.isnan(rows.values[i]).all()]
    counted = table.counted(filled)
    notes = [*rows.notes, *_assumptions(table, counted)]
    axis = time_axis(table, rows)
    series = find_series(table, rows.labels, axis.time_s)
    devices = devices_of(table, rows, axis, series)
    if form.gpus and len(devices) == 1 and not series.columns and not options.devices:
        check_one_gpu(rows.values[counted[0]])
        notes.append(
            "No column names a GPU, so all rows count as one GPU's. For several, give --devices N."
        )
    if len(devices) > len(series.rows):
        notes.append(f"The rows are taken as {len(devices)} devices in turn (--devices).")
    boundary = table.boundary(counted, series.gpus)
    rails = _rails(table, rows, series, devices, counted, _other_rails(table, filled, counted))
    power_columns = tuple(table.names[i] for i in counted)
    if not rails.counted:
        raise EnergyError(
            f"{table.sheet.name} has no two readings of {quoted(power_columns)} "
            "at different times, and one reading has no duration.",
            "Energy needs power over time: record for longer, or choose another --column."
            + " For a mean over some seconds, give them as --period." * form.intervals,
        )
    flag_notes = _flag_notes(table, rails, boundary)
    flags = {flag for flag, reasons in flag_notes.items() if reasons}
    notes += filter(
        None, [axis.note, *(note for reasons in flag_notes.values() for note in reasons)]
    )
    if rails.missing:
        notes.append(f"Rows that lack a reading, and are left out: {rails.missing:,}.")
    chosen = (device.time_s for device in devices if device.series in series.chosen)
    return PowerLog(
        form.name,
        rails.traces,
        tuple(rails.counted),
        boundary,
        axis.clock,
        _sensor(table, rails, series.gpus, frozenset(flags)),
        " + ".join(table.names[i] for i in table.time) or None,
        power_columns,
        tuple(notes),
        form.mean_note,
        tuple(time_s for times in chosen for time_s in (*times[:1], *times[-1:])),
        held=form.held and not table.is_energy(counted[0]),
    )


def time_axis(table: LogTable, rows: Rows) -> TimeAxis:
    if not table.time:
        return TimeAxis(np.arange(len(rows.lines), dtype=float), Clock("elapsed"))
    if rows.time.dtype.names:
        return axis_of_stamps(rows.time, table.first_time, table.options)
    has_unit = bool(unit_of(table.first_time))
    return axis_of_numbers(rows.time, table.names[table.time[0]], has_unit, table.options)


def _other_rails(table: LogTable, filled: list[int], counted: list[int]) -> list[int]:
    """A known program's other rails are shown beside the total."""
    if not table.form.sums:
        return []
    alike = {i: table.names[i] for i in filled if table.is_energy(i) == table.is_energy(counted[0])}
    return [*(i for _, parts in table.form.boundaries(alike) for i in parts), *alike]


def _rails(
    table: LogTable,
    rows: Rows,
    series: LogSeries,
    devices: list[DeviceRows],
    counted: list[int],
    shown: list[int],
) -> _Rails:
    rails = _Rails(dropped=[*rows.dropped, *rows.lines[series.nameless].tolist()])
    for device in devices:
        label = f"gpu{device.name}" if series.gpus and device.name.isdecimal() else device.name
        for index in dict.fromkeys((*counted, *shown)):
            name, values = table.names[index], rows.values[index][device.rows]
            rail = f"{label} {name}".strip() if len(devices) > 1 else name
            counts = device.series in series.chosen and index in counted
            try:
                trace, impossible = trace_of(table, index, device, values, series.gpus)
            except RowError:
                if counts:
                    raise
                continue
            if trace:
                rails.traces[rail] = trace
            if counts:
                rails.counted |= {rail: index} if trace else {}
                rails.unusable += [] if trace else [rail]
                rails.missing += int(np.isnan(values).sum())
                rails.dropped += rows.lines[device.rows[impossible]].tolist()
    return rails


def _flag_notes(table: LogTable, rails: _Rails, boundary: str | None) -> dict[str, list[str]]:
    """The reasons for each flag."""
    sheet, form = table.sheet, table.form
    flag_notes = {
        "gap": [f"{rail} has too few readings, and is not in the sum." for rail in rails.unusable]
    }
    if rails.dropped:
        counter = any(map(table.is_energy, rails.counted.values()))
        why = ", or where the counter wraps or restarts" if counter else ""
        flag_notes["dropped_readings"] = [
            f"Rows left out as unreadable or impossible{why}: {len(rails.dropped):,}, "
            f"first in {sheet.numbered_by} {min(rails.dropped)}."
        ]
    for rail, index in rails.counted.items():
        unit, watts = table.readings[index], _high_w(rails.traces[rail].watts)
        if unit and unit.unsure and watts < 1:
            raise EnergyError(
                f"{sheet.name}: in capitals, the M of {rail!r} may be milli or mega.",
                "Write the header in mixed case, like `Power (mW)` or `Energy (MJ)`.",
            )
        unit_w = (unit.size if unit.base == "W" else None) if unit else 1.0
        if doubt := unit_doubt(watts, boundary, unit_w, stated=bool(unit)):
            flag_notes["implausible_power"] = [f"{rail}: {doubt}"]
        if form.modelled and matches(form.modelled, table.names[index]):
            flag_notes["estimated"] = [
                f"{form.name} estimates the memory's power, and the CPU's where it has no counter."
            ]
    return flag_notes


def _high_w(watts: Floats) -> float:
    """A reading under load, but no spike."""
    return float(np.quantile(watts[:: len(watts) // 100_000 + 1], 0.9, method="higher"))


def _sensor(table: LogTable, rails: _Rails, gpus: bool, flags: frozenset[str]) -> Sensor:
    traces = [rails.traces[rail] for rail in rails.counted]
    usual = 0.1 if table.form.held else 0.5  # only the quickest changes show the sensor's pace
    poll_s = max(
        usual_step_s(t.time_s) if t.seconds is None else float(np.quantile(t.seconds, usual))
        for t in traces
    )
    update_s = average_s = 0.0
    time_s, watts = traces[0].time_s[:100_000], traces[0].watts[:100_000]
    if traces[0].seconds is not None:  # a coarse counter stands still between its steps
        update_s = usual_step_s(time_s[watts > 0]) if (watts == 0).any() else 0.0
    elif gpus:
        held_s = usual_step_s(time_s[1:][np.diff(watts) != 0])
        update_s = min(held_s or SMI_SLOWEST_UPDATE_S, SMI_SLOWEST_UPDATE_S)
        instant = "instant" in words(table.names[next(iter(rails.counted.values()))])
        average_s = 0.0 if instant else SMI_AVERAGE_S
    return Sensor(table.form.name, {}, poll_s, update_s, average_s, flags, len(rails.dropped))


def _assumptions(table: LogTable, counted: list[int]) -> list[str]:
    sheet = table.sheet
    bare = [i for i in counted if not table.readings[i]]
    implied = sheet.names and table.form.gpus  # nvidia-smi's fields are in watts
    notes = [f"{table.names[i]!r} has no unit and is read as watts." for i in bare if not implied]
    if table.time and table.options.period is not None and len(sheet.cells(counted[0])) > 1:
        notes.append("--period is not used, since the log has times. See --time-column none.")
    above = sum(holds_data(line.split(sheet.separator)) for line in sheet.above)
    if above > 2:
        notes.append(f"The {above} lines with numbers above the header are left out.")
    return notes

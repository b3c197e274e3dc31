"""The window of a log that --from and --to name, and its energy with what is wrong with it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from energy.errors import EnergyError, UsageError
from energy.power.checks import frozen_rails, is_frozen
from energy.power.integrate import Coverage, Gaps, coverage, longest_bridge_s
from energy.power.trace import HELD_READINGS, HELD_S, SHORTEST_GAP_S, Span
from energy.readers.cells import Numbers
from energy.readers.logs.clock import DAY_S, RowError, dated_s, zone_offset_s
from energy.readers.logs.log import PowerLog
from energy.readers.logs.options import LogOptions
from energy.readers.logs.timestamps import ORDERS, UNIX_RANGE_S, read_stamps, spelling_of
from energy.readers.units import size_in

_SPELLINGS = "Give seconds from the start, or a time like 08:14:05 or '2025-07-28 08:14:05'."


@dataclass(frozen=True)
class LogWindow:
    start_s: float
    end_s: float
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RailEnergy:
    name: str
    joules: float
    seconds: float  # that `joules` accounts for
    counted: bool

    @property
    def power_w(self) -> float:
        return self.joules / self.seconds


@dataclass(frozen=True)
class LogEnergy:
    rails: list[RailEnergy]
    joules: float
    seconds: float
    flags: frozenset[str]
    notes: list[str]
    partial: bool  # `joules` lacks some of the window's time, or a device

    @property
    def power_w(self) -> float:
        return self.joules / self.seconds


def check_spelling(text: str | None, option: str) -> None:
    """Refuse a time that no log could place, before a long one is read."""
    if text is not None and not (math.isfinite(_seconds(text)) or any(spelling_of(text))):
        raise UsageError(f"{option} {text!r} is not a time.", _SPELLINGS)


def find_window(
    log: PowerLog, start: str | None, end: str | None, options: LogOptions
) -> LogWindow:
    first_s, last_s, clock = log.start_s, log.end_s, log.clock
    start_s, end_s, crossed = first_s, last_s, False
    if start is not None:
        start_s, crossed = _place(log, start, "--from", options)
    if end is not None:
        end_s, also = _place(log, end, "--to", options)
        crossed |= also
    notes = []
    if crossed and clock.zone is None:
        notes.append("Clock times are taken in this machine's zone; --zone names another.")
    if start is not None and end is not None and end_s <= start_s:
        raise UsageError(f"--to {end} is not after --from {start}.", "Swap or correct them.")
    # A mark may fall between the last reading and the one that would have followed.
    slack_s = log.sensor.poll_s
    inside_s = min(end_s, last_s) - max(start_s, first_s)
    if start_s < first_s - slack_s or end_s > last_s + slack_s or inside_s <= 0:
        span = (
            "" if clock.kind == "elapsed" else f", {clock.spell(first_s)} to {clock.spell(last_s)}"
        )
        raise EnergyError(
            f"The log does not cover that window. It lasts {last_s - first_s:,.3f} s{span}.",
            "Choose --from and --to within it"
            + (", and check --zone." if clock.kind == "dated" else "."),
        )
    if start_s < first_s - 1e-3 or end_s > last_s + 1e-3:
        notes.append("The window is cut to the log's first and last reading.")
    return LogWindow(max(start_s, first_s), min(end_s, last_s), tuple(notes))


def integrate_log(log: PowerLog, window: LogWindow) -> LogEnergy:
    sensor, length_s = log.sensor, window.end_s - window.start_s
    edges_s = window.start_s, window.end_s
    spans = {name: log.trace(name, edges_s).span(*edges_s) for name in log.traces}
    found = {name: coverage(span, sensor) for name, span in spans.items()}
    rails = [
        RailEnergy(name, rail.joules, rail.seconds, name in log.counted)
        for name, rail in found.items()
        if rail.seconds > 1e-6
    ]
    counted = [rail for rail in rails if rail.counted]
    if not counted:
        raise EnergyError("The window lies in a gap of the log.", "Choose other --from and --to.")
    joules, seconds = sum(rail.joules for rail in counted), max(rail.seconds for rail in counted)

    bridged = [found[name].bridged for name in log.counted]
    count = max(gaps.count for gaps in bridged)
    lines = [f"Gaps bridged by a straight line: {count:,}, {_extent(bridged)}."] if count else []
    lacks = list(_left_out(log, {name: found[name] for name in log.counted}, length_s))
    flag_notes = {
        "gap": lines + lacks,
        "frozen": _frozen(log, window, spans) if joules else ["All readings are zero."],
    }
    if joules and len(counted) > 1 and not flag_notes["gap"]:
        # Devices that are read in turn each cover a slightly different time.
        seconds = joules / sum(rail.power_w for rail in counted)
    whole = edges_s == (log.start_s, log.end_s)
    if length_s < sensor.shortest_window_s - 1e-6 and not (log.intervals and whole):
        averaged = " and may be a one-second average" if sensor.average_s else ""
        flag_notes["short_window"] = [
            f"The reading is new every {max(sensor.poll_s, sensor.update_s):.3g} s{averaged}, "
            f"so a window needs at least {sensor.shortest_window_s:,.3g} s."
        ]
    flags = sensor.flags | {flag for flag, reasons in flag_notes.items() if reasons}
    notes = [*log.notes, *window.notes, *chain(*flag_notes.values())]
    notes += _mean_of_samples(log, window)
    return LogEnergy(rails, joules, seconds, flags, notes, bool(lacks) or "gap" in sensor.flags)


def _seconds(text: str) -> float:
    return math.nan if "," in text else Numbers(".", partial(size_in, "s"))[text]


def _place(log: PowerLog, text: str, option: str, options: LogOptions) -> tuple[float, bool]:
    """The time on the log's axis, and whether that depends on the zone."""
    check_spelling(text, option)
    clock, seconds = log.clock, _seconds(text)
    if math.isfinite(seconds) and seconds < UNIX_RANGE_S[0]:
        return (log.end_s if seconds < 0 else log.start_s) + seconds, False
    stamps = read_stamps([text])
    clock_s, _, east_s, date = stamps[0].tolist()
    if clock.kind == "elapsed" and not date and spelling_of(text).seconds:
        return log.start_s + clock_s, False
    absolute = math.isfinite(seconds) or date or not math.isnan(east_s)
    if clock.kind == "elapsed" or (clock.kind == "daily" and absolute):
        if clock.unsure_date:
            raise EnergyError(
                f"The log's date {clock.unsure_date} may have the day or the month first.",
                "Give --dates day-first or month-first.",
            )
        lacking = "clock times" if clock.kind == "elapsed" else "dates"
        raise UsageError(
            f"The log has no {lacking}, so {option} {text} cannot be found in it.",
            "Give seconds from the start" + (", or a time of day." if lacking == "dates" else "."),
        )
    if math.isfinite(seconds):
        while seconds >= UNIX_RANGE_S[1]:  # in ms, µs or ns
            seconds /= 1000
        return seconds, clock.naive
    if date:
        try:
            sure = dated_s(stamps, text, options.dates)
        except RowError as error:
            raise UsageError(f"{option} {text}: {error.cause}", _SPELLINGS) from None
        walls = [float(stamps[order][0]) for order in ORDERS] if sure is None else sure.tolist()
    else:
        first, last = (int(time_s // DAY_S) for time_s in (log.start_s, log.end_s))
        walls = [DAY_S * day + clock_s for day in range(first - 1, last + 2)]
    if clock.kind == "daily" or not math.isnan(east_s):
        times = {wall_s - (0 if math.isnan(east_s) else east_s) for wall_s in walls}
    else:
        times = {
            wall_s - zone_offset_s(wall_s, clock.zone, fold) for wall_s in walls for fold in (0, 1)
        }
    slack_s = log.sensor.poll_s
    inside = [t for t in times if log.start_s - slack_s <= t <= log.end_s + slack_s]
    if len(inside) > 1:
        raise UsageError(
            f"{option} {text} occurs {len(inside)} times in this log.",
            f"Write it in full, like '{clock.spell(min(inside), in_full=True)}'."
            if clock.kind == "dated"
            else "Give seconds from the start.",
        )
    nearest = min(inside or times, key=lambda time_s: abs(time_s - log.start_s))
    return nearest, clock.kind == "dated" and clock.naive != math.isnan(east_s)


def _left_out(log: PowerLog, rails: dict[str, Coverage], length_s: float) -> Iterator[str]:
    left_out = [rail.left_out for rail in rails.values()]
    if count := max(gaps.count for gaps in left_out):
        yield (
            f"Gaps of over {longest_bridge_s(log.sensor):,.0f} s, which are left out: {count:,}. "
            f"A straight line across them would add {_extent(left_out)}."
        )
    slack_s = SHORTEST_GAP_S if log.intervals else log.sensor.longest_gap_s
    for name, rail in rails.items():
        lacking_s = length_s - rail.seconds - rail.left_out.seconds
        if lacking_s > slack_s or rail.seconds <= 1e-6:
            yield f"{name} has no readings for {lacking_s:,.1f} s, which are left out."


def _extent(gaps: list[Gaps]) -> str:
    return f"{max(g.seconds for g in gaps):,.1f} s and {sum(g.joules for g in gaps):,.0f} J"


def _frozen(log: PowerLog, window: LogWindow, spans: dict[str, Span]) -> list[str]:
    """A short window is judged with the readings around it, and a short log not at all."""
    least_s = max(HELD_S, (HELD_READINGS - 1) * log.sensor.poll_s)
    if (margin_s := least_s - (window.end_s - window.start_s)) >= 0:
        around = window.start_s - margin_s - 1e-3, window.end_s + margin_s + 1e-3
        spans = {name: log.traces[name].span(*around) for name in log.counted}
    boundary, meter = log.boundary or "", log.sensor.meter
    frozen = frozen_rails([{(meter, n): spans[n] for n in log.counted if spans[n].held_s}])
    sensor = replace(log.sensor, boundaries={boundary: log.counted})
    if not is_frozen(sensor, boundary, frozen):
        return []
    (_, name), span = max(frozen.items(), key=lambda item: item[1].held_s)
    return [f"{name} reads the same for {span.held_s:,.1f} s."]


def _mean_of_samples(log: PowerLog, window: LogWindow) -> list[str]:
    """The figure to hold against a published one."""
    if not log.mean_note or len(log.counted) > 1:
        return []
    trace = log.traces[log.counted[0]]
    inside = (trace.time_s > window.start_s - 1e-4) & (trace.time_s < window.end_s + 1e-4)
    return [log.mean_note.format(trace.watts[inside].mean())] if inside.any() else []

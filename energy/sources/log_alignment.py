"""Laying a log over a run's windows: where it starts, and whether it follows and covers them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from energy.errors import EnergyError
from energy.power.integrate import mean_power
from energy.power.sensor import Sensor
from energy.power.trace import Trace
from energy.readers.logs.align import CLOSE, Alignment, align
from energy.readers.logs.clock import DAY_S, zone_offset_s
from energy.readers.logs.log import PowerLog
from energy.store.folder import (
    WindowRow,
    read_power,
)
from energy.store.manifest import Manifest


def origin_s(log: PowerLog, manifest: Manifest, windows: Sequence[WindowRow]) -> float:
    """The Unix time at which the log's own axis starts."""
    if log.clock.unsure_date:
        raise EnergyError(
            f"The log's date {log.clock.unsure_date} could have either the day or the month first.",
            "Give --dates day-first or month-first.",
        )
    if log.clock.kind == "daily":  # the day that puts the run nearest the log's middle
        run_s = (windows[0]["start_s"] + windows[-1]["end_s"]) / 2
        east_s = zone_offset_s(run_s + zone_offset_s(run_s, log.clock.zone), log.clock.zone)
        days = round((run_s + east_s - (log.start_s + log.end_s) / 2) / DAY_S)
        return float(DAY_S * days - east_s)
    return manifest.parts[0].unix_s if log.clock.kind == "elapsed" else 0.0


def match_load(
    folder: Path, manifest: Manifest, windows: Sequence[WindowRow], log: list[Trace], sensor: Sensor
) -> Alignment:
    """Compare the log with the run's own power, or else with when it worked and when it rested."""
    parts = {part.number: part for part in manifest.parts if not part.discarded and part.sensors}
    pieces: dict[tuple[int, str], list[Trace]] = defaultdict(list)
    for chunk in read_power(folder):
        for (number, meter, rail), trace in chunk.items():
            main = parts[number].sensors[0] if number in parts else None
            if main and meter == main.meter and rail in next(iter(main.boundaries.values()), ()):
                pieces[number, rail].append(trace)
    traces_by_part: dict[int, list[Trace]] = defaultdict(list)
    for (number, _), traces in pieces.items():
        time_s, watts = np.hstack([(trace.time_s, trace.watts) for trace in traces])
        part, seconds = parts[number], traces[0].seconds
        lengths = None if seconds is None else np.diff(time_s, prepend=time_s[0] - seconds[0])
        traces_by_part[number].append(Trace(time_s + part.unix_s - part.clock_s, watts, lengths))
    shortest_s = min(w["end_s"] - w["start_s"] for w in windows if w["kind"] == "work")
    lag_s = max((part.sensors[0].lag_s for part in parts.values()), default=0.0)
    step_s = max(sensor.poll_s / 4, shortest_s / 20)
    tolerance_s = max(sensor.lag_s, lag_s, shortest_s / 10)
    by_windows = align(_pattern(windows), log, step_s, tolerance_s)
    if not traces_by_part:
        return by_windows
    by_power = align(list(traces_by_part.values()), log, step_s, tolerance_s)
    # The run's own readings hold every edge of the load, so they place the log more sharply.
    return by_power if by_power.best >= min(CLOSE, by_windows.best) else by_windows


def _pattern(windows: Sequence[WindowRow]) -> list[list[Trace]]:
    """A guess at the shape of the power: low at rest, high at work, and higher when faster."""
    speeds = [w.get("tokens", 0) / (w["end_s"] - w["start_s"]) for w in windows]
    levels = [2 + speed / max(speeds) if speed else 0.0 for speed in speeds]
    return [
        [Trace(np.array([window["start_s"], window["end_s"]]), np.full(2, level))]
        for window, level in zip(windows, levels, strict=True)
    ]


def check_covers(
    rails: dict[str, Trace], sensor: Sensor, windows: Sequence[WindowRow], better: str | None
) -> None:
    (boundary,) = sensor.boundaries
    work = [window for window in windows if window["kind"] == "work"]
    first_s = max(trace.starts_s[0] for trace in rails.values())
    last_s = min(trace.time_s[-1] for trace in rails.values())
    lacking = 0
    for window in work:
        start_s, end_s = window["start_s"], window["end_s"]
        spans = {(sensor.meter, name): trace.span(start_s, end_s) for name, trace in rails.items()}
        power = mean_power(sensor, boundary, spans, end_s - start_s)
        in_gap = math.isnan(power.watts) and "gap" in power.flags
        lacking += in_gap or start_s < first_s or end_s > last_s
    if lacking:
        begins_s, ends_s = first_s - work[0]["start_s"], last_s - work[-1]["end_s"]
        raise EnergyError(
            f"The log does not cover {lacking} of the run's {len(work)} windows. It begins "
            f"{_relative(begins_s)} the first and ends {_relative(ends_s)} the last"
            f"{', but has gaps' if begins_s <= 0 <= ends_s else ''}.",
            f"Give {better}: with that, its power lines up with the run's work."
            if better
            else "Give a log of the whole run. If its clock is off, give --zone or --offset.",
        )
    if sensor.poll_s > 2 * (longest_s := max(w["end_s"] - w["start_s"] for w in work)):
        raise EnergyError(
            f"The log has a reading every {sensor.poll_s:.3g} s, so it cannot tell apart windows "
            f"of {longest_s:.3g} s.",
            f"Log more often, or run with --window {math.ceil(sensor.shortest_window_s)}.",
        )


def _relative(seconds: float) -> str:
    return f"{abs(seconds):,.1f} s {'after' if seconds > 0 else 'before'}"

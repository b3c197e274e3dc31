"""Applying an external meter's log to a finished run, which makes a new run folder."""

import math
import shutil
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from energy.errors import EnergyError, UsageError
from energy.power.sensor import WHOLE_MACHINE, Reading, Sensor, sensors_by_boundary
from energy.power.trace import Trace
from energy.readers.logs.align import Alignment
from energy.readers.logs.log import PowerLog
from energy.readers.logs.options import LogOptions
from energy.readers.logs.read import read_log
from energy.results.formats import to_csv
from energy.sources.log_alignment import check_covers, match_load, origin_s
from energy.store import place
from energy.store.derive import counted, read_results
from energy.store.files import remove_file, writing
from energy.store.folder import (
    MANIFEST,
    POWER,
    RESULTS,
    SPOILED,
    WINDOWS,
    read_manifest,
    read_windows,
)
from energy.store.lock import locked
from energy.store.manifest import Manifest
from energy.store.seal import is_modified
from energy.store.writer import RunWriter


@dataclass(frozen=True)
class RunWithLog:
    folder: Path  # the new run
    boundary: str  # that it has gained
    notes: list[str]


def apply_power_log(
    folder: Path, path: Path, out: Path | None, options: LogOptions, offset_s: float | None = None
) -> RunWithLog:
    """Write a copy of the run in `folder` that has the log's boundary too.

    `offset_s` is added to the log's times. A log without clock times counts from the run's start.
    """
    if offset_s is not None and not abs(offset_s) < 1e10:
        raise UsageError(f"--offset cannot be {offset_s}.", "Give it in seconds.")
    manifest = _finished(folder)
    if out and folder.resolve() in out.resolve().parents:
        raise UsageError(f"{out} is inside the run's own folder.", "Choose another --out.")
    place.check_new(out)
    log = read_log(path.expanduser(), options)
    boundary = _new_boundary(log, manifest, folder)
    # From here on, windows and readings alike are in Unix time.
    ahead_s = {part.number: part.unix_s - part.clock_s for part in manifest.parts}
    windows = [
        w | {edge: w[edge] + ahead_s[w["part"]] for edge in ("start_s", "end_s")}
        for w in counted(manifest, read_windows(folder))
        if w["kind"] != SPOILED
    ]
    shift_s = origin_s(log, manifest, windows) + (offset_s or 0.0)
    # Rails are numbered, since a log may name its devices by serial number.
    edges_s = [window[edge] - shift_s for window in windows for edge in ("start_s", "end_s")]
    traces = (log.trace(rail, edges_s) for rail in log.counted)
    rails = {str(n): replace(t, time_s=t.time_s + shift_s) for n, t in enumerate(traces, 1)}
    sensor = replace(log.sensor, meter=f"{boundary}-log", boundaries={boundary: tuple(rails)})
    found = match_load(folder, manifest, windows, list(rails.values()), sensor)
    better = f"--offset {(offset_s or 0.0) + found.shift_s:.2f}"
    check_covers(rails, sensor, windows, better if found.contradicts else None)
    if offset_s is None and found.contradicts:
        raise EnergyError(
            f"The log's clock is off: its power follows the run's load {abs(found.shift_s):,.2f} s "
            f"{'earlier' if found.shift_s > 0 else 'later'} than its times say "
            f"(correlation {found.best:.2f}, against {found.near:.2f}).",
            f"Give {better}, or --offset 0 if its clock is right.",
        )
    if offset_s is None and log.clock.kind == "elapsed" and not found.confirms:
        raise EnergyError(
            "The log has no clock times, and its power does not show where the run began.",
            "Give --offset: the seconds from the run's start to the log's time zero.",
        )
    if not found.confirms:
        sensor = replace(sensor, flags=sensor.flags | {"unaligned"})
    if offset_s:
        sensor = replace(sensor, note=f"its clock moved by {offset_s:+.2f} s")
    new = _write(folder, manifest, place.create(out, manifest.run_id, boundary), sensor, rails)
    notes = [log.columns_used, *log.notes, _verdict(found, better), *_doubts(new, boundary)]
    return RunWithLog(new, boundary, [*notes, f"Wrote {new}"])


def _finished(folder: Path) -> Manifest:
    manifest = read_manifest(folder)
    if manifest.status != "complete":
        raise EnergyError(
            f"{folder} is not finished.", f"Continue it with: {place.how_to_resume(folder)}"
        )
    if is_modified(folder, manifest):
        raise EnergyError(
            f"{folder} has changed since the run finished: it differs from its checksums.",
            "Restore the original folder.",
        )
    return manifest


def _new_boundary(log: PowerLog, manifest: Manifest, folder: Path) -> str:
    if log.boundary is None:
        raise UsageError(
            "The log does not say which parts of the machine it covers.",
            "Give --boundary, such as wall for a meter at the socket.",
        )
    for part in manifest.parts:
        if not part.discarded and (sensor := sensors_by_boundary(part.sensors).get(log.boundary)):
            raise UsageError(
                f"{folder} has the boundary {log.boundary} already, from {sensor.meter}.",
                "Give a log of another boundary, or a run made with `--meter none`.",
            )
    return log.boundary


def _verdict(found: Alignment, better: str) -> str:
    if found.confirms:
        return f"The log's clock agrees with the run's load (correlation {found.near:.2f})."
    other = f" It follows better with {better} ({found.best:.2f})." if found.contradicts else ""
    return f"The run's load does not confirm the log's clock (correlation {found.near:.2f}).{other}"


def _doubts(folder: Path, boundary: str) -> list[str]:
    """The whole machine cannot draw less than a measured part of it."""
    results = read_results(folder)
    measured = results[~results["flags"].str.contains("estimated")]
    watts = measured.groupby("boundary")["power_w"].mean()
    if boundary in WHOLE_MACHINE and watts.get(boundary, math.inf) < 0.8 * watts.max():
        return [
            f"The log reads {watts[boundary]:.3g} W, less than the {watts.max():.3g} W at the "
            f"boundary {watts.idxmax()}. Check its unit, and that it is of this machine."
        ]
    return []


def _write(
    source: Path, manifest: Manifest, new: Path, sensor: Sensor, rails: dict[str, Trace]
) -> Path:
    parts = [p if p.discarded else replace(p, sensors=[*p.sensors, sensor]) for p in manifest.parts]
    copy = replace(manifest, run_id=new.resolve().name, parts=parts, sha256={})
    windows = counted(manifest, read_windows(source))
    with locked(new):
        place.check_new(new)
        try:
            with writing(new):
                for name in (POWER, WINDOWS):
                    shutil.copyfile(source / name, new / name)
            with closing(RunWriter(new, copy)) as writer:
                for part in parts:
                    ends = [w["end_s"] for w in windows if w["part"] == part.number]
                    for name, trace in rails.items() if ends else ():
                        own = replace(trace, time_s=trace.time_s - part.unix_s + part.clock_s)
                        readings = _readings(name, own, part.clock_s, max(ends))
                        writer.add_readings(part.number, sensor.meter, readings)
                writer.seal(to_csv(read_results(new, copy)))
        except BaseException:
            for name in (POWER, WINDOWS, RESULTS, MANIFEST):
                remove_file(new / name)
            raise
    return new


def _readings(rail: str, trace: Trace, start_s: float, end_s: float) -> list[Reading]:
    """The readings between these times, and one on either side. The rest is not the run's."""
    first, last = np.searchsorted(trace.time_s, [start_s, end_s])
    rows = slice(max(first - 1, 0), last + 1)
    columns = [
        c[rows].tolist() for c in (trace.time_s, trace.watts, trace.seconds) if c is not None
    ]
    return [Reading(rail, *row) for row in zip(*columns, strict=True)]

"""From a run folder's raw samples to its results table."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from energy.flags import join_flags, split_flags
from energy.power import checks
from energy.power.integrate import Spans, mean_power
from energy.power.sensor import sensors_by_boundary
from energy.power.trace import Span
from energy.results.columns import TOOL, WINDOW_FIGURES
from energy.results.quality import flag_results
from energy.results.savings import half_width, summarise
from energy.store.folder import (
    SPOILED,
    Traces,
    WindowRow,
    read_manifest,
    read_power,
    read_windows,
)
from energy.store.identity import identity_columns
from energy.store.manifest import Manifest
from energy.store.seal import is_modified


def read_results(folder: Path, manifest: Manifest | None = None) -> pd.DataFrame:
    """Derive the results again from the readings and windows. The run need not be finished."""
    manifest = manifest or read_manifest(folder)
    windows = counted(manifest, read_windows(folder))
    flags = set() if manifest.status == "complete" else {"incomplete"}
    if is_modified(folder, manifest):
        flags.add("modified")
    return results_of(manifest, windows, window_spans(windows, read_power(folder)), flags)


def read_rounds(folder: Path, manifest: Manifest) -> pd.DataFrame:
    """One row for each working window and boundary, from which `summarise` gives the results."""
    windows = counted(manifest, read_windows(folder))
    spans = window_spans(windows, read_power(folder))
    return _rounds(manifest, windows, spans, set(manifest.flags))


def counted(manifest: Manifest, windows: Iterable[WindowRow]) -> list[WindowRow]:
    """Those of the engine's last path, spoiled ones included."""
    parts = {part.number for part in manifest.parts if not part.discarded}
    return [window for window in windows if window["part"] in parts]


def window_spans(windows: Sequence[WindowRow], chunks: Iterable[Traces]) -> list[Spans]:
    """Integrate every rail over every window."""
    spans: list[dict[tuple[str, str], Span]] = [defaultdict(Span) for _ in windows]
    for traces in chunks:
        for (part, meter, rail), trace in traces.items():
            for window, found in zip(windows, spans, strict=True):
                if window["part"] == part:
                    found[meter, rail] += trace.span(window["start_s"], window["end_s"])
    return list(spans)


def results_of(
    manifest: Manifest,
    windows: Sequence[WindowRow],
    spans: Sequence[Spans],
    flags: Iterable[str] = (),
) -> pd.DataFrame:
    rounds = _rounds(manifest, windows, spans, {*manifest.flags, *flags})
    return flag_results(summarise(rounds), rounds, manifest.settings["tolerance"])


def _rounds(
    manifest: Manifest, windows: Sequence[WindowRow], spans: Sequence[Spans], run_flags: set[str]
) -> pd.DataFrame:
    """One row for each working window and boundary."""
    sensors = {part.number: sensors_by_boundary(part.sensors) for part in manifest.parts}
    constant = {
        **manifest.columns,
        **identity_columns(manifest),
        "run_id": manifest.run_id,
        "date": manifest.date,
        "source": TOOL,
        "tool_version": manifest.tool_version,
    }
    sound = [pair for pair in zip(windows, spans, strict=True) if pair[0]["kind"] != SPOILED]
    lost = {_load(window) for window in windows if window["kind"] == SPOILED}
    frozen = _frozen_rails(sound)
    idle: dict[str, list[float]] = defaultdict(list)
    rows: list[dict[str, Any]] = []
    for window, found in sound:
        seconds = window["end_s"] - window["start_s"]
        flags = run_flags | split_flags(window.get("flags"))
        flags |= {"spoiled_windows"} if _load(window) in lost else set()
        row = constant | {
            name: window[name]
            for name in ("round", "batch", "rate_per_s", *WINDOW_FIGURES)
            if name in window
        }
        if window["kind"] == "work":
            row["tokens_per_s"] = window["tokens"] / seconds
            if not sensors[window["part"]]:
                rows.append(row | {"meter": "none", "flags": join_flags(flags)})
        for index, (boundary, sensor) in enumerate(sensors[window["part"]].items()):
            power = mean_power(sensor, boundary, found, seconds)
            if window["kind"] == "idle":
                idle[boundary] += [] if math.isnan(power.watts) else [power.watts]
                continue
            own = set(sensor.flags | power.flags)
            if checks.is_frozen(sensor, boundary, frozen):
                own.add("frozen")
            if index == 0 and checks.counter_disagrees(window.get("counter_j"), power, seconds):
                own.add("counter_mismatch")
            measured = {"meter": sensor.meter, "boundary": boundary, "power_w": power.watts}
            rows.append(row | measured | {"flags": join_flags(flags | own)})
    at_rest = {boundary: _idle_columns(watts) for boundary, watts in idle.items() if watts}
    return pd.DataFrame([row | at_rest.get(row.get("boundary", ""), {}) for row in rows])


def _load(window: WindowRow) -> tuple[object, object]:
    return window.get("batch"), window.get("rate_per_s")


def _frozen_rails(windows: Sequence[tuple[WindowRow, Spans]]) -> Spans:
    """A board at its limit holds one value, but a sensor that falls when the work ends is alive."""
    frozen = checks.frozen_rails([found for _, found in windows])
    last = windows[-1][1] if len(windows) > 1 and windows[-1][0]["kind"] == "idle" else {}
    before = windows[-2][1] if last else {}
    fell = {key for key in last.keys() & before.keys() if last[key].max_w < before[key].min_w}
    return {key: span for key, span in frozen.items() if key not in fell}


def _idle_columns(watts: list[float]) -> dict[str, float]:
    mean, half = fmean(watts), half_width(watts)
    return {"idle_w": mean, "idle_w_lo": mean - min(half, mean), "idle_w_hi": mean + half}

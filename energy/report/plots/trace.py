"""Raw power over time, with stretches of it shaded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from energy.errors import EnergyError
from energy.power.sensor import sensors_by_boundary
from energy.power.trace import SHORTEST_GAP_S, Floats, Trace
from energy.report.plots.layout import Layout
from energy.report.plots.style import COLOURS, GREY, Plot, Style, styled
from energy.report.text.subject import caption, marks
from energy.results.rows import Row
from energy.store.derive import counted
from energy.store.folder import SPOILED, read_manifest, read_power, read_windows
from energy.words import count

MOST_POINTS = 3000
MOST_KEYS = 16


class ShadedInterval(NamedTuple):
    start_s: float
    end_s: float
    label: str = ""


@styled()
def plot_trace(
    traces: Mapping[str, Trace],
    shaded: Sequence[ShadedInterval] = (),
    title: str = "Power over time",
    notes: Iterable[str] = (),
    origin_s: float = 0.0,
    mark: str = "",
) -> Plot:
    """One line for each named trace, of any length. Times are shown from `origin_s`."""
    legend = [(name, _style(index)) for index, name in enumerate(traces)]
    layout = Layout(title, list(notes), mark, legend[:MOST_KEYS] if legend[1:] else [])
    plot, (axes,) = layout.stacked(None)
    for index, trace in enumerate(map(thinned, traces.values())):
        time_s, watts = _line(trace)
        axes.plot(time_s - origin_s, watts, **_style(index))
    bars = [(start_s - origin_s, end_s - start_s) for start_s, end_s, _ in shaded]
    across = axes.get_xaxis_transform()
    top_w = max(1.12 * axes.dataLim.y1, 1e-3)
    axes.broken_barh(bars, (0, 1), transform=across, color=GREY, alpha=0.15, linewidth=0)
    low_s, high_s = axes.get_xlim()
    free_s = low_s
    for (start_s, seconds), (*_, label) in zip(bars, shaded, strict=True):
        middle_s, half_s = start_s + seconds / 2, (high_s - low_s) * (len(label) + 0.5) / 160
        if label and middle_s - half_s >= free_s:  # leave out labels that would collide
            axes.text(middle_s, 0.99, label, transform=across, ha="center", va="top", size=7)
            free_s = middle_s + half_s
    axes.grid(False, axis="x")
    axes.set(xlabel="Time (s)", ylabel="Power (W)", ylim=(0, top_w))
    return plot


def _line(trace: Trace) -> tuple[Floats, Floats]:
    """Each interval is level over its own time, and the line breaks where there is none."""
    if trace.seconds is None:
        return trace.time_s, trace.watts
    starts_s = trace.starts_s
    gaps = 2 + 2 * np.flatnonzero(starts_s[1:] - trace.time_s[:-1] > SHORTEST_GAP_S)
    time_s, watts = np.c_[starts_s, trace.time_s].ravel(), trace.watts.repeat(2)
    return np.insert(time_s, gaps, np.nan), np.insert(watts, gaps, np.nan)


def _style(index: int) -> Style:
    dashes = ("-", "--", ":")[index // len(COLOURS) % 3]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes, "linewidth": 1}


def plot_run_trace(folder: Path | None, rows: list[Row]) -> Plot:
    """The rails behind a sweep's rows. The parts of a resumed run are laid end to end."""
    if folder is None:
        raise EnergyError("Only a run folder has raw readings.", "Choose another --kind.")
    manifest = read_manifest(folder)
    windows = counted(manifest, read_windows(folder))
    boundary = rows[0]["boundary"]
    rails = {
        (part.number, sensor.meter, rail)
        for part in manifest.parts
        if (sensor := sensors_by_boundary(part.sensors).get(boundary))
        for rail in sensor.boundaries[boundary]
    }
    shift_s, elapsed_s = {}, 0.0
    for part in manifest.parts:
        if ends := [window["end_s"] for window in windows if window["part"] == part.number]:
            shift_s[part.number] = elapsed_s - part.clock_s
            elapsed_s += 1.02 * (max(ends) - part.clock_s)
    pieces: dict[str, list[Trace]] = defaultdict(list)
    for chunk in read_power(folder):
        for (number, meter, rail), trace in chunk.items():
            if (number, meter, rail) in rails and number in shift_s:
                thin = thinned(trace)
                pieces[rail].append(Trace(thin.time_s + shift_s[number], thin.watts, thin.seconds))
    if not pieces:
        raise EnergyError(f"{folder} holds no power readings.", "Choose another --kind.")
    shaded = [
        ShadedInterval(
            window["start_s"] + shift_s[window["part"]],
            window["end_s"] + shift_s[window["part"]],
            count(window.get("batch") or window["rate_per_s"])
            if window["kind"] == "work"
            else "idle",
        )
        for window in windows
        if window["kind"] != SPOILED
    ]
    traces = {rail: _joined(found) for rail, found in pieces.items()}
    notes = [*caption(rows), "Shaded: the measured windows, each with its batch size or rate."]
    return plot_trace(traces, shaded, "Raw power readings", notes, mark="; ".join(marks(rows)))


def thinned(trace: Trace) -> Trace:
    """The lowest and highest reading of each short stretch, so that no spike is lost."""
    if len(trace.watts) <= MOST_POINTS:
        return trace
    edges = np.linspace(0, len(trace.watts), MOST_POINTS // 2, dtype=int)
    kept = {0, len(trace.watts) - 1}
    for start, stretch in zip(edges, np.split(trace.watts, edges[1:-1]), strict=False):
        kept |= {start + stretch.argmin(), start + stretch.argmax()}
    index = sorted(kept)
    return Trace(trace.time_s[index], trace.watts[index])


def _joined(pieces: list[Trace]) -> Trace:
    if len(pieces) == 1:
        return pieces[0]
    time_s, watts = np.hstack([(piece.time_s, piece.watts) for piece in pieces])
    order = np.argsort(time_s, kind="stable")
    return Trace(time_s[order], watts[order])

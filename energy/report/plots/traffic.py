"""The plots of a watch: power and speed over time, and the time spent at each batch size."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter

from energy.power.trace import Floats
from energy.readers.logs.timestamps import UNIX_RANGE_S
from energy.report.plots import presets
from energy.report.plots.kinds import PlotsByKind
from energy.report.plots.layout import Layout
from energy.report.plots.style import COLOURS, GREY, Plot, styled
from energy.report.text import subject
from energy.results.rows import table_of
from energy.watch.intervals import without_overlaps
from energy.watch.usage import Findings, Usage

MOST_POINTS, MOST_LINES = 400, 6


def watch_plots(findings: Findings) -> PlotsByKind:
    usages = findings.usages[:MOST_LINES]
    curves = [table_of(usage.rows) for usage in usages if usage.rows]
    return {
        "trace": partial(plot_timeline, usages),
        "energy": partial(presets.plot_energy, *curves),
        "batches": partial(plot_batches, usages),
    }


@styled()
def plot_timeline(usages: Sequence[Usage]) -> Plot:
    """A set-up's servers are added up. Where none was watched, its line is broken."""
    every = pd.concat([usage.intervals[["end_s", "seconds"]] for usage in usages])
    start_s, end_s = (every["end_s"] - every["seconds"]).min(), every["end_s"].max()
    points = int(np.clip((end_s - start_s) / every["seconds"].median(), 1, MOST_POINTS))
    edges_s = np.linspace(start_s, end_s, points + 1)
    dated = start_s > UNIX_RANGE_S[0]
    x = pd.to_datetime(edges_s, unit="s").to_numpy() if dated else edges_s
    plot, (power, speed) = _layout("Power and speed over time", usages).stacked(None, 2)
    for colour, usage in zip(COLOURS, usages, strict=False):
        seconds = _spread(without_overlaps(usage.intervals), "seconds", edges_s)
        for axes, name in ((power, "joules"), (speed, "output_tokens")):
            amounts = _spread(usage.intervals, name, edges_s)
            rates = amounts / np.where(seconds > 0.2 * np.diff(edges_s), seconds, np.nan)
            axes.plot(x, np.r_[rates, rates[-1]], drawstyle="steps-post", color=colour, linewidth=1)
    for axes, label in ((power, "Power (W)"), (speed, "Output tokens/s")):
        axes.set(ylabel=label, ylim=(0, max(1.08 * axes.dataLim.y1, 1e-3)))
    speed.set_xlabel("Time (UTC)" if dated else "Time (s)")
    if dated:
        speed.xaxis.set_major_formatter(ConciseDateFormatter(speed.xaxis.get_major_locator()))
    return plot


def _spread(intervals: pd.DataFrame, name: str, edges_s: Floats) -> Floats:
    """Amounts that accrue evenly over intervals, which may overlap, between these edges."""
    ends_s, seconds, amounts = intervals["end_s"], intervals["seconds"], intervals[name]
    times_s = np.r_[ends_s - seconds, ends_s]
    order, rates = np.argsort(times_s, kind="stable"), (amounts / seconds).to_numpy(float)
    levels = np.r_[rates, -rates][order].cumsum()
    totals = np.r_[0, (levels[:-1] * np.diff(times_s[order])).cumsum()]
    return np.diff(np.interp(edges_s, times_s[order], totals)).clip(0)


@styled()
def plot_batches(usages: Sequence[Usage]) -> Plot:
    sizes = sorted({size for usage in usages for size in usage.seconds_by_size})
    plot, (axes,) = _layout("Time at each batch size", usages).stacked(None)
    width = 0.8 / len(usages)
    for place, (colour, usage) in enumerate(zip(COLOURS, usages, strict=False)):
        whole_s = usage.intervals["seconds"].sum()
        shares = [100 * usage.seconds_by_size.get(size, 0) / whole_s for size in sizes]
        colours = [colour if size or usages[1:] else GREY for size in sizes]
        axes.bar(np.arange(len(sizes)) + (place + 0.5) * width - 0.4, shares, width, color=colours)
    every = 1 + len(sizes) // 18
    axes.set_xticks(
        range(0, len(sizes), every), [f"{s:,}" if s else "none" for s in sizes[::every]]
    )
    axes.grid(False, axis="x")
    axes.set(xlabel="Requests running at once", ylabel="Share of the time (%)")
    return plot


def _layout(title: str, usages: Sequence[Usage]) -> Layout:
    rows = [usage.constant for usage in usages]
    legend = [
        (subject.title_of(row), {"color": colour})
        for row, colour in zip(rows, COLOURS, strict=False)
    ]
    notes = [*subject.describe(rows, ()), *subject.boundary_notes(rows)]
    return Layout(title, notes, "; ".join(subject.marks(rows)), legend if rows[1:] else [])

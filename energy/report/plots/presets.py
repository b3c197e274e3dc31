"""The charts of a report. Each takes any number of runs, and shows their main boundaries."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from energy.errors import EnergyError
from energy.findings import caveats
from energy.findings.limits import Targets, describe_targets, fast_enough, targets_of
from energy.findings.pooling import pooled, replicates_of
from energy.findings.setups import differ
from energy.report.plots.chart import Chart, Panel, Point
from energy.report.plots.layout import GivenAxes, letters_along
from energy.report.plots.scales import fit_x
from energy.report.plots.style import GREY, Plot, styled
from energy.report.text import subject
from energy.report.text.captions import Quantity, quantity
from energy.report.text.finding import kernel_change_note
from energy.results.columns import LOADS
from energy.results.rows import Row, flags_of, known, measured
from energy.results.sweeps import load_name, sweeps_of, with_time_per_token
from energy.words import capital, count, item
from energy.workloads import workload_of

Sweeps = list[list[Row]]
_RING_PT = 7  # the radius of the ring round a chosen point

_SPREADS = {True: "between runs", False: "over rounds"}


@styled()
def plot_energy(*runs: pd.DataFrame, relative: bool = False, ax: Axes | None = None) -> Plot:
    """Energy per token with its intervals. `relative` shows each run against its smallest batch,
    which lets unlike work, such as decoding and a CNN, share the plot.
    """
    sweeps = drawable(sweeps_of(runs), "j_per_token", *(["batch"] if relative else []))
    relative = relative or len({item(rows[0]["workload"]) for rows in sweeps}) > 1
    y = _quantity("j_per_token", sweeps)
    if relative:
        y = replace(y, unit="% of the smallest batch's", scale=100)
        sweeps = list(map(_relative_to_first, sweeps))
    panel = _panel(sweeps, _load(sweeps), y, _priced_or_predicted)
    predicted = any("predicted" in flags_of(*rows) for rows in sweeps)
    note = "Hollow: predicted, with its range." if predicted else ""
    return _chart(capital(y.name), sweeps, [replace(panel, linear=relative)], note).stacked(ax)[0]


@styled()
def plot_savings(*runs: pd.DataFrame, ax: GivenAxes | None = None) -> Plot:
    """What each step in batch size saved, in percent of the size before.

    Where sizes are skipped, a second panel has the saving per added sequence.
    """
    needed = "batch", "j_per_token"
    sweeps = [measured(rows, *needed) for rows in drawable(sweeps_of(runs), *needed, least=2)]
    title, ys = "Saving from each added sequence", [quantity("saving_pct")]
    if any(rows[-1]["batch"] - rows[0]["batch"] != len(rows) - 1 for rows in sweeps):
        title, energy = "Saving from each step in batch size", _quantity("j_per_token", sweeps)
        unit = f"{energy.unit}/{subject.items([rows[0] for rows in sweeps])}"
        ys.append(replace(quantity("saving_j_per_seq"), unit=unit, scale=energy.scale))
    panels = [replace(_panel(sweeps, "batch", y, lambda rows: rows[1:]), linear=True) for y in ys]
    barred = any(known(row["saving_pct_hi"]) for rows in sweeps for row in rows[1:])
    notes = ["One that crosses zero is within the noise."] if barred else []
    notes += [kernel_change_note(sweeps[0])] if len(sweeps) == 1 else []
    plot, places = _chart(title, sweeps, panels, *notes).stacked(ax)
    for axes in places[: len(panels)]:
        axes.axhline(0, color="black", linewidth=0.8)
    return plot


@styled()
def plot_power(*runs: pd.DataFrame, ax: GivenAxes | None = None) -> Plot:
    """Throughput above power: energy per token is the second divided by the first.

    A single `ax` gets the power on a second scale, dashed.
    """
    sweeps = sweeps_of(runs)
    load = _load(sweeps)
    sweeps = drawable(sweeps, load, "tokens_per_s")
    panels = [_panel(sweeps, load, _quantity("tokens_per_s", sweeps))]
    if not any(measured(rows, load, "power_w") for rows in sweeps):
        return _chart("Throughput", sweeps, panels).stacked(ax)[0]
    panels.append(_panel(sweeps, load, quantity("power_w")))
    chart = _chart("Throughput and power", sweeps, panels)
    plot, (first, *others) = chart.stacked(ax)
    if not others:
        twin = first.twinx()
        twin.set_ylabel(f"{panels[1].y}, dashed")
        twin.grid(False)
        chart.draw(twin, panels[1], letters_along(first))
        chart.fit(twin, panels[1], letters_along(first))
        for line in twin.lines:
            line.set_linestyle("--")
    return plot


def plot_latency(
    *runs: pd.DataFrame,
    max_ms_per_token: float | None = None,
    max_ttft_ms: float | None = None,
    max_latency_s: float | None = None,
    ax: GivenAxes | None = None,
) -> Plot:
    """Energy per token against the wait: a panel for the statistic of each target, or else a
    request's mean latency, or else the time between tokens.
    """
    return draw_latency(runs, targets_of(max_ms_per_token, max_ttft_ms, max_latency_s), ax)


@styled()
def draw_latency(
    runs: Sequence[pd.DataFrame], targets: Targets, ax: GivenAxes | None = None
) -> Plot:
    sweeps = drawable(sweeps_of(runs), "j_per_token")
    served = all(measured(rows, "latency_s") for rows in sweeps)
    waits = list(targets) or ["latency_s" if served else "ms_per_token"]
    sweeps = drawable([with_time_per_token(rows) for rows in sweeps], "j_per_token", *waits)
    sweeps = [measured(rows, "j_per_token", *waits) for rows in sweeps]
    every, load = [row for rows in sweeps for row in rows], _load(sweeps)
    notes = [f"Numbers: {quantity(load).name}."]
    if targets:
        notes.append(f"Ringed: the cheapest load within {describe_targets(targets)}.")
    if over := [load_name(row) for row in every if "overloaded" in flags_of(row)]:
        notes.append(f"Overloaded, so with no steady latency: {', '.join(over)}.")
    y = quantity("j_per_token", every)
    panels = [_panel(sweeps, wait, y) for wait in waits]
    plot, places = _chart("Energy against latency", sweeps, panels, *notes).stacked(ax)
    for axes, wait in zip(places, waits, strict=False):
        if targets:
            _draw_target(axes, targets[wait])
            fit_x(axes, wait, [targets[wait], *(row[wait] for row in every)], letters_along(axes))
            for row in filter(None, (fast_enough(rows, targets)[1] for rows in sweeps)):
                axes.scatter(
                    row[wait],
                    y.scale * row[y.column],
                    (2 * _RING_PT) ** 2,
                    "none",
                    edgecolors="black",
                )
        if axes.get_xscale() == "linear":
            axes.set_xlim(0, 1.1 * axes.dataLim.x1)
        sized = measured(every, load)
        _label_points(axes, [(r[wait], y.scale * r[y.column], count(r[load])) for r in sized])
    return plot


def drawable(sweeps: Sweeps, *needed: str, least: int = 1) -> Sweeps:
    """The sweeps that can be drawn."""
    if able := [rows for rows in sweeps if len(measured(rows, *needed)) >= least]:
        return able
    rows = " in two rows or more" if least > 1 else ""
    raise EnergyError(f"This plot needs {' and '.join(needed)}{rows}.", "Choose another --kind.")


def _panel(
    sweeps: Sweeps, x: str, y: Quantity, pick: Callable[[list[Row]], list[Row]] | None = None
) -> Panel:
    """A line for each sweep: through the rows picked, or else those measured in x and y."""
    unlike = differ([rows[0] for rows in sweeps], "boundary")

    def line(rows: list[Row]) -> list[Point]:
        marks = subject.marks(rows, unlike)
        return [
            Point(row[x], y.scaled(pooled([row], y.column)), marks, "predicted" in flags_of(row))
            for row in (pick(rows) if pick else measured(rows, x, y.column))
        ]

    return Panel(quantity(x), y, list(map(line, sweeps)))


def _chart(title: str, sweeps: Sweeps, panels: list[Panel], *notes: str) -> Chart:
    runs = [rows[0] for rows in sweeps]
    if runs[1:]:
        shared = subject.describe(runs, LOADS)
        if runs[0]["boundary"] and not caveats.unlike_boundaries(runs):
            shared.append(subject.boundary_note(runs[0]))
        about = [f"All: {' '.join(shared)}"] if shared else []
        about.append(" ".join([*caveats.among(subject.by_label(runs)), subject.credit(runs)]))
    else:
        about = subject.caption(sweeps[0])
    points = (point for line in panels[0].lines for point in line if not point.predicted)
    pooled_runs = {len(replicates_of(row)) > 1 for rows in sweeps for row in rows}
    spread = ", or for one run ".join(_SPREADS[many] for many in sorted(pooled_runs, reverse=True))
    spread = "" if workload_of(runs[0]["workload"]).watched else f" {spread}"
    bars = [f"Bars: 95% intervals{spread}."] if any(known(p.y.high) for p in points) else []
    if any("queued" in flags_of(*rows) for rows in sweeps):
        about.append("Sizes at which the server only queued requests are left out.")
    names = list(map(subject.run_name, runs)) if runs[1:] else []
    return Chart(title, [*about, " ".join(filter(None, [*bars, *notes]))], panels, names)


def _priced_or_predicted(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["j_per_token"] > 0 and "queued" not in flags_of(row)]


def _quantity(name: str, sweeps: Sweeps) -> Quantity:
    return quantity(name, [row for rows in sweeps for row in rows])


def _load(sweeps: Sweeps) -> str:
    return next((name for name in LOADS if any(measured(rows, name) for rows in sweeps)), LOADS[0])


def _relative_to_first(rows: list[Row]) -> list[Row]:
    first = measured(rows, "j_per_token")[0]["j_per_token"]
    names = ("j_per_token", "j_per_token_lo", "j_per_token_hi")
    return [row | {name: row[name] / first for name in names} for row in rows]


def _draw_target(axes: Axes, most: float) -> None:
    axes.axvline(most, color=GREY, linestyle="--", linewidth=1)
    label, across = f"target {count(most)}", ("data", "axes fraction")
    axes.annotate(label, (most, 1), (0, 2), across, "offset points", ha="center", size=8.5)


def _label_points(axes: Axes, points: list[tuple[float, float, str]]) -> None:
    """Each label goes to a corner of its point where it is clear of other labels and rings, and
    nearest to that point. The last point chooses first, and one with no such corner gets none.
    """
    axes.get_xlim(), axes.get_ylim()  # settles the limits, which the transform depends on
    per_pt = axes.figure.dpi / 72
    spots = [axes.transData.transform(point[:2]) / per_pt for point in points]
    labels: list[Bbox] = []
    for index in sorted(range(len(points)), key=lambda index: index + 1 < len(points)):
        (x, y, text), own, others = points[index], spots[index], spots[:index] + spots[index + 1 :]
        rings = [Bbox([spot - _RING_PT, spot + _RING_PT]) for spot in others]
        for corner in np.array([(1, 1), (-1, -1), (-1, 1), (1, -1)]):
            near = own + 6 * corner
            box = Bbox([near, near + corner * (6 * len(text), 8)])
            middle = box.get_points().mean(axis=0)
            nearest = all(math.dist(middle, spot) > 1.1 * math.dist(middle, own) for spot in others)
            if nearest and not any(map(box.overlaps, rings + labels)):
                across, up = 6 * corner
                label = axes.annotate(text, (x, y), (across, up), "data", "offset points")
                label.set(size=8.5, ha="left" if across > 0 else "right")
                label.set(va="bottom" if up > 0 else "top")
                labels.append(box)
                break

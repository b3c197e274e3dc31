"""Energy against what a request waits."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from energy.findings.limits import Targets, describe_targets, fast_enough, targets_of
from energy.report.plots import drawing
from energy.report.plots.drawing import Sweeps
from energy.report.plots.style import GREY, Panels, Plot, plain_log_ticks, styled
from energy.results.rows import flags_of, known, measured
from energy.results.sweeps import load_name, sweeps_of, with_time_per_token
from energy.words import count, energy_unit

_WAITS = {
    "latency_s": "Mean latency of a request (s)",
    "latency_p99_s": "99th percentile of a request's latency (s)",
    "ttft_ms": "Mean time to the first token (ms)",
    "ms_per_token": "Time between tokens (ms)",
}


def plot_latency(
    *runs: pd.DataFrame,
    max_ms_per_token: float | None = None,
    max_ttft_ms: float | None = None,
    max_latency_s: float | None = None,
    ax: Panels | None = None,
) -> Plot:
    """Energy per token against the wait: a panel for the statistic of each target, or else a
    request's mean latency, or else the time between tokens.
    """
    return draw_latency(runs, targets_of(max_ms_per_token, max_ttft_ms, max_latency_s), ax)


def draw_latency(runs: Sequence[pd.DataFrame], targets: Targets, ax: Panels | None = None) -> Plot:
    sweeps = drawing.drawable(sweeps_of(runs), "j_per_token")
    served = all(measured(rows, "latency_s") for rows in sweeps)
    waits = list(targets) or ["latency_s" if served else "ms_per_token"]
    sweeps = drawing.drawable([with_time_per_token(rows) for rows in sweeps], "j_per_token", *waits)
    lines = [measured(rows, "j_per_token", *waits) for rows in sweeps]
    note = f"Numbers: {'batch size' if drawing.load_of(sweeps) == 'batch' else 'requests/s'}."
    if targets:
        note += f" Ringed: the cheapest load within {describe_targets(targets)}."
    if over := [load_name(r) for rows in lines for r in rows if "overloaded" in flags_of(r)]:
        note += f" Overloaded, so with no steady latency: {', '.join(over)}."
    with styled():
        canvas = drawing.start("Energy against latency", sweeps, [note], len(waits), ax, False)
        for axes, wait in zip(canvas.panels, waits, strict=False):
            entries = _panel(axes, lines, wait, targets)
        canvas.legend(entries if len(sweeps) > 1 else [])
    return canvas.plot


def _panel(axes: Axes, lines: Sweeps, wait: str, targets: Targets) -> drawing.Entries:
    load = drawing.load_of(lines)
    scale, unit = energy_unit(row["j_per_token"] for rows in lines for row in rows)
    entries = [
        (drawing.draw(axes, rows, wait, "j_per_token", index, scale), drawing.legend_name(rows))
        for index, rows in enumerate(lines)
    ]
    axes.set_xlabel(_WAITS[wait])
    drawing.label_values(axes, f"Energy per {drawing.items_of(lines)} ({unit})")
    drawing.value_axis(axes)
    waits = [row[wait] for rows in lines for row in rows]
    if targets:
        waits.append(targets[wait])
        axes.axvline(targets[wait], color=GREY, linestyle="--", linewidth=1)
        on_line = targets[wait], 1
        across = "data", "axes fraction"
        label = f"target {count(targets[wait])}"
        axes.annotate(label, on_line, (0, 2), across, "offset points", ha="center", size=8.5)
        for _, row in (fast_enough(rows, targets) for rows in lines):
            if row:
                axes.scatter(row[wait], scale * row["j_per_token"], 190, "none", edgecolors="black")
    if max(waits) > 30 * min(waits):
        axes.set(xscale="log", xlim=(min(waits) / 1.3, 1.3 * max(waits)))
        plain_log_ticks(axes.xaxis, waits)
    else:
        axes.set_xlim(0, 1.1 * max(waits))
    points = [(r[wait], scale * r["j_per_token"], r[load]) for rows in lines for r in rows]
    _number(axes, [point for point in points if known(point[2])])
    return entries


def _number(axes: Axes, points: list[tuple[float, float, float]]) -> None:
    """Label the points, except those so close to a labelled one that both would be unreadable."""
    axes.get_xlim(), axes.get_ylim()  # settles the limits, which the transform depends on
    taken: list[tuple[float, float]] = []
    for x, y, load in [points[-1], *points[:-1]] if points else []:
        u, v = axes.transLimits.transform(axes.transScale.transform((x, y)))
        if all(abs(u - a) > 0.07 or abs(v - b) > 0.05 for a, b in taken):
            axes.annotate(count(load), (x, y), (7, 6), textcoords="offset points", size=8.5)
            taken.append((u, v))

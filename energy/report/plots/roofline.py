"""The roofline, as speed against batch size."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from energy.errors import EnergyError
from energy.findings.pooling import Estimate
from energy.report.plots.chart import Point, draw_line
from energy.report.plots.layout import Layout
from energy.report.plots.presets import drawable
from energy.report.plots.scales import log_ticks
from energy.report.plots.style import COLOURS, GREY, Plot, Style, line_style, styled
from energy.report.text import subject
from energy.results.roofs import Roofline, roofline, sequences_per_pass
from energy.results.rows import Row, known, measured, rows_of
from energy.results.sweeps import one_sweep
from energy.words import count, figure, listed
from energy.workloads import workload_of


def plot_roofline(
    run: pd.DataFrame | Roofline, context: float | None = None, *, ax: Axes | None = None
) -> Plot:
    """A run's speeds under its roofs; or, given a `Roofline`, the roofs alone."""
    if isinstance(run, Roofline):
        return draw_roofline(run, [], ax=ax)
    (rows,) = drawable([rows_of(one_sweep(run))], "tokens_per_s")
    return draw_roofline(roofline(run, context), rows, ax=ax)


@styled()
def draw_roofline(
    roofs: Roofline, rows: list[Row], about: str = "", ax: Axes | None = None
) -> Plot:
    if rows and not workload_of(rows[0]["workload"]).generates:
        raise EnergyError("The roofline is drawn for decoding only.", "Choose another --kind.")
    if not known(roofs.max_tokens_per_s_batch1):
        raise EnergyError(
            "The roofline needs bandwidth_gb_s and weight_bytes.",
            "Give them to `energy roofline`, with --bandwidth, --params and --bits.",
        )
    timed = measured(rows, "tokens_per_s")
    points = [Point(sequences_per_pass(row), Estimate(row["tokens_per_s"])) for row in timed]
    placed = [point for point in points if point.x > 0]
    ends = [roofs.critical_batch, *(point.x for point in placed)]
    ends += [roofs.min_implied_batch(point.y.value) for point in points]
    batch = np.geomspace(1, 3 * max([10, *filter(known, ends)]), 100)
    lines = _roofs(roofs, batch)
    legend = [(name, style) for name, style, _ in lines]
    if points:
        name, level = subject.marked_name(rows), line_style(0) | {"linestyle": "--"}
        legend.insert(0, (name, line_style(0)) if placed else (f"{name}, batch unknown", level))
    assuming = f", assuming {listed(roofs.assumed.values())}" if roofs.assumed else ""
    notes = subject.caption(rows) if rows else [about]
    notes.append(f"The limits are calculated{assuming}.")
    plot, (axes,) = Layout("Roofline", notes, legend=legend).stacked(ax, left_in=1.05)
    axes.set(xlabel="Batch size", ylabel="Tokens/s")
    draw_line(axes, placed or points[:1], line_style(0))
    for _, style, speeds in lines:
        axes.plot(batch, speeds, **style)
    if known(roofs.critical_batch):
        corner = roofs.critical_batch, roofs.max_tokens_per_s_compute
        label = f"critical batch {figure(roofs.critical_batch)}"
        side, align = (4, "left") if roofs.critical_batch < batch[-1] ** 0.3 else (-4, "right")
        axes.annotate(label, corner, (side, 5), textcoords="offset points", ha=align, size=9)
    axes.set(xscale="log", yscale="log")
    log_ticks(axes.xaxis, [1, batch[-1] ** 2])
    log_ticks(axes.yaxis, axes.get_ylim())
    return plot


def _roofs(roofs: Roofline, batch: np.ndarray) -> list[tuple[str, Style, np.ndarray]]:
    style: Style = {"color": GREY}
    lines = [
        ("Bandwidth limit, reading the weights alone", style, batch * roofs.max_tokens_per_s_batch1)
    ]
    if known(roofs.max_tokens_per_s_kv):
        name = f"Bandwidth limit, with the KV cache at {count(roofs.context)} tokens"
        lines.append((name, style | {"ls": "--"}, np.array([roofs.memory_roof(b) for b in batch])))
    if known(roofs.max_tokens_per_s_compute):
        speeds = np.full(len(batch), roofs.max_tokens_per_s_compute)
        lines.append(("Compute limit", {"color": COLOURS[1], "ls": "-."}, speeds))
    return lines

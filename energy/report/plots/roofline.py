"""The roofline, as speed against batch size."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from energy.errors import EnergyError
from energy.report.plots.drawing import Entries, draw, drawable, items_of, legend_name
from energy.report.plots.style import (
    COLOURS,
    GREY,
    Plot,
    borrowed,
    new_canvas,
    plain_log_ticks,
    styled,
)
from energy.results.roofs import Roofline, roofline, sequences_per_pass
from energy.results.rows import Row, known, measured, rows_of
from energy.results.sweeps import caption, one_sweep
from energy.words import capital, count, figure, listed
from energy.workloads import workload_of


def plot_roofline(
    run: pd.DataFrame | Roofline, context: float | None = None, *, ax: Axes | None = None
) -> Plot:
    """A run's speeds under its roofs; or, given a `Roofline`, the roofs alone."""
    if isinstance(run, Roofline):
        return draw_roofline(run, [], ax=ax)
    (rows,) = drawable([rows_of(one_sweep(run))], "tokens_per_s")
    return draw_roofline(roofline(run, context), rows, ax=ax)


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
    timed = [row | {"x": sequences_per_pass(row)} for row in measured(rows, "tokens_per_s")]
    points = measured(timed, "x")
    ends = [roofs.critical_batch, *(row["x"] for row in points)]
    ends += [roofs.min_implied_batch(row["tokens_per_s"]) for row in timed]
    batch = np.geomspace(1, 3 * max([10, *filter(known, ends)]), 100)
    lines = [(batch * roofs.max_tokens_per_s_batch1, "-", "Bandwidth roof: the weights alone")]
    if known(roofs.max_tokens_per_s_kv):
        label = f"Bandwidth roof with the KV cache at {count(roofs.context)} tokens"
        lines.append((np.array([roofs.memory_roof(b) for b in batch]), "--", label))
    if known(roofs.max_tokens_per_s_compute):
        lines.append((np.full(len(batch), roofs.max_tokens_per_s_compute), "-.", "Compute roof"))
    notes = caption(rows) if rows else [about]
    notes.append(
        "Roofs are calculated limits"
        + (f", assuming {listed(roofs.assumed.values())}." if roofs.assumed else ".")
    )
    with styled():
        if ax is None:
            canvas = new_canvas("Roofline", notes, keys=len(lines) + bool(timed), left_in=1.05)
        else:
            canvas = borrowed(ax, [])
        (axes,) = canvas.panels
        entries: Entries = []
        if points:
            entries.append((draw(axes, points, "x", "tokens_per_s", 0), legend_name(rows)))
        elif timed:
            level = axes.axhline(timed[0]["tokens_per_s"], color=COLOURS[0], linestyle=":")
            entries.append((level, f"{legend_name(rows)}, batch unknown"))
        for speeds, dashes, label in lines:
            colour = COLOURS[1] if dashes == "-." else GREY
            entries.append((axes.plot(batch, speeds, dashes, color=colour)[0], label))
        if known(roofs.critical_batch):
            corner = roofs.critical_batch, roofs.max_tokens_per_s_compute
            label = f"critical batch {figure(roofs.critical_batch)}"
            side = 1 if roofs.critical_batch < batch[-1] ** 0.3 else -1
            align = "left" if side > 0 else "right"
            axes.annotate(
                label, corner, (4 * side, 5), textcoords="offset points", ha=align, size=9
            )
        axes.set(xscale="log", yscale="log", xlabel="Sequences per pass")
        axes.set_ylabel(f"{capital(items_of([rows])) if rows else 'Token'}s/s")
        plain_log_ticks(axes.xaxis, [1, batch[-1] ** 2])
        plain_log_ticks(axes.yaxis, axes.get_ylim())
        canvas.legend(entries)
    return canvas.plot

"""Plots against batch size. Each takes any number of runs, and shows their main boundaries."""

import pandas as pd
from matplotlib.axes import Axes

from energy.findings.steps import kernel_doing
from energy.report.plots.drawing import (
    Entries,
    draw,
    drawable,
    finish,
    items_of,
    label_values,
    legend_name,
    load_of,
    start,
    value_axis,
)
from energy.report.plots.style import Panels, Plot, look, styled
from energy.results.rows import flags_of, known, measured
from energy.results.sweeps import sweeps_of
from energy.words import capital, energy_unit, item


def plot_energy(*runs: pd.DataFrame, relative: bool = False, ax: Axes | None = None) -> Plot:
    """Energy per token with its intervals. `relative` shows each run against its smallest batch,
    which lets unlike work, such as decoding and a CNN, share the plot.
    """
    sweeps = drawable(sweeps_of(runs), "j_per_token", *(["batch"] if relative else []))
    relative = relative or len({item(rows[0]["workload"]) for rows in sweeps}) > 1
    load = load_of(sweeps)
    scale, unit = energy_unit(row["j_per_token"] for rows in sweeps for row in rows)
    every = [row for rows in sweeps for row in rows]
    applying = {
        "Bars: 95% intervals over rounds.": measured(every, "j_per_token_hi"),
        "Hollow: predicted, with its range.": "predicted" in flags_of(*every),
        "Dashed level: the batch is not known.": any(not known(row[load]) for row in every),
    }
    notes = [note for note, applies in applying.items() if applies]
    with styled():
        canvas = start(f"Energy per {items_of(sweeps)}", sweeps, notes, ax=ax)
        axes = canvas.panels[0]
        unit = "\n(% of the smallest batch's)" if relative else f" ({unit})"
        label_values(axes, f"Energy per {items_of(sweeps)}{unit}")
        entries: Entries = []
        for index, rows in enumerate(sweeps):
            priced = measured(rows, "j_per_token")
            factor = 100 / priced[0]["j_per_token"] if relative else scale
            if sized := measured(priced, load):
                handle = draw(axes, sized, load, "j_per_token", index, factor)
            for row in priced:
                if not known(row[load]):
                    handle = axes.axhline(
                        factor * row["j_per_token"], color=look(index)["color"], ls="--"
                    )
            if guessed := [row for row in rows if "predicted" in flags_of(row)]:
                draw(axes, guessed, load, "j_per_token", index, factor, hollow=True)
            entries.append((handle, legend_name(rows)))
        value_axis(axes, log=not relative)
        finish(canvas, sweeps, entries, load)
    return canvas.plot


def plot_savings(*runs: pd.DataFrame, ax: Panels | None = None) -> Plot:
    """What each step in batch size saved, in percent of the size before.

    Where sizes are skipped, a second panel has the saving per added sequence.
    """
    sweeps = drawable(sweeps_of(runs), "batch", "j_per_token", least=2)
    steps = [measured(rows, "batch", "j_per_token") for rows in sweeps]
    single = all(rows[-1]["batch"] - rows[0]["batch"] == len(rows) - 1 for rows in steps)
    notes = [kernel_doing(steps[0])] if len(steps) == 1 else []
    if any(known(row["saving_pct_hi"]) for rows in steps for row in rows):
        notes.append("Bars: 95% intervals; one that crosses zero is not resolved.")
    with styled():
        title = (
            "Saving from each added sequence" if single else "Saving from each step in batch size"
        )
        canvas = start(title, sweeps, filter(None, notes), 1 if single else 2, ax)
        panels = canvas.panels
        entries = [
            (draw(panels[0], rows[1:], "batch", "saving_pct", index), legend_name(rows))
            for index, rows in enumerate(steps)
        ]
        panels[0].set_ylabel("Saving on the\nsize before (%)")
        if panels[1:] and not single:
            scale, unit = energy_unit(row["j_per_token"] for rows in steps for row in rows)
            for index, rows in enumerate(steps):
                draw(panels[1], rows[1:], "batch", "saving_j_per_seq", index, scale)
            panels[1].set_ylabel(f"Per added sequence\n({unit}/{items_of(sweeps)})")
        for axes in panels:
            axes.axhline(0, color="black", linewidth=0.8)
        finish(canvas, [rows[1:] for rows in steps], entries, "batch")
    return canvas.plot


def plot_power(*runs: pd.DataFrame, ax: Panels | None = None) -> Plot:
    """Throughput above power: energy per token is the second divided by the first.

    A single `ax` gets the power on a second scale, dashed.
    """
    sweeps = sweeps_of(runs)
    load = load_of(sweeps)
    sweeps = drawable(sweeps, load, "tokens_per_s")
    labels = {"tokens_per_s": f"{capital(items_of(sweeps))}s/s"}
    if any(measured(rows, load, "power_w") for rows in sweeps):
        labels["power_w"] = "Power (W)"
    with styled():
        title = "Throughput and power" if len(labels) > 1 else "Throughput"
        canvas = start(title, sweeps, panels=len(labels), ax=ax)
        twins = [canvas.panels[0].twinx()] if len(canvas.panels) < len(labels) else []
        entries: Entries = []
        for axes, (name, label) in zip([*canvas.panels, *twins], labels.items(), strict=False):
            lines = [measured(rows, load, name) for rows in sweeps]
            drawn = [
                (draw(axes, r, load, name, i), legend_name(r)) for i, r in enumerate(lines) if r
            ]
            entries = entries or drawn
            axes.set_ylabel(label)
            value_axis(axes)
        for twin in twins:
            twin.set_ylabel(f"{twin.get_ylabel()}, dashed")
            twin.grid(False)
            for line in twin.lines:
                line.set_linestyle("--")
        finish(canvas, [measured(rows) for rows in sweeps], entries, load)
    return canvas.plot

"""Drawing sweeps: lines, axes, and the notes that say what was measured."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from energy.errors import EnergyError, UsageError
from energy.findings.caveats import caveats
from energy.findings.selection import some_of
from energy.findings.setups import differ
from energy.report.plots.style import (
    Canvas,
    Panels,
    borrowed,
    letters_along,
    look,
    new_canvas,
    plain_log_ticks,
)
from energy.results.rows import Row, known, measured
from energy.results.sweeps import caption, warnings_of
from energy.words import count, item

Sweeps = list[list[Row]]
Entries = list[tuple[Any, str]]  # of a legend


def drawable(sweeps: Sweeps, *needed: str, least: int = 1) -> Sweeps:
    """The sweeps that can be drawn."""
    if able := [rows for rows in sweeps if len(measured(rows, *needed)) >= least]:
        return able
    rows = " in two rows or more" if least > 1 else ""
    raise EnergyError(f"This plot needs {' and '.join(needed)}{rows}.", "Choose another --kind.")


def load_of(sweeps: Sweeps) -> str:
    every = [row for rows in sweeps for row in rows]
    return (
        "rate_per_s" if measured(every, "rate_per_s") and not measured(every, "batch") else "batch"
    )


def items_of(sweeps: Sweeps) -> str:
    return " or ".join(dict.fromkeys(item(rows[0]["workload"]) for rows in sweeps))


def by_label(rows: list[Row]) -> list[Row]:
    """Each run's row under its label, where that is no other's too."""
    labels = [row["label"] for row in rows]
    return [
        r | {"run_id": r["label"]} if r["label"] and labels.count(r["label"]) == 1 else r
        for r in rows
    ]


def legend_name(rows: list[Row]) -> str:
    about = [rows[0]["boundary"] or "boundary not stated", *warnings_of(rows)]
    name = ": ".join(dict.fromkeys(filter(None, [rows[0]["label"], rows[0]["run_id"]])))
    return f"{name} ({'; '.join(about)})"


def differences(rows: list[Row]) -> list[str]:
    """What makes these runs unlike: in full for two, and by name for more."""
    if len(rows) == 2:
        return caveats(*by_label(rows))
    names = ("boundary", "workload", "engine", "precision", "prompt_tokens", "new_tokens")
    unlike = [name for name in names if differ(rows, name)]
    notes = [f"Unlike in {name}: {some_of(row[name] for row in rows)}." for name in unlike]
    if "boundary" in unlike:
        notes[0] += " A meter that sees less of its machine favours its run."
    return notes


def start(
    title: str,
    sweeps: Sweeps,
    notes: Iterable[str] = (),
    panels: int = 1,
    ax: Panels | None = None,
    share_x: bool = True,
) -> Canvas:
    if ax is not None:  # several runs carry their marks in the legend
        return borrowed(ax, warnings_of(sweeps[0]) if len(sweeps) == 1 else [])
    if len(sweeps) == 1:
        about, keys = caption(sweeps[0]), 0
    else:
        about, keys = differences([rows[0] for rows in sweeps]), len(sweeps)
    height_in = 1.7 + panels if share_x else 2.7 * panels
    return new_canvas(title, [*about, " ".join(notes)], panels, keys, height_in, 0.95, share_x)


def label_values(axes: Axes, label: str) -> None:
    """The caller's axes may already hold joules, where we would add millijoules."""
    for other in axes.get_shared_y_axes().get_siblings(axes):
        there = other.get_ylabel()
        if there != label and there.endswith("J)") and label.endswith("J)"):
            raise UsageError(
                f"These axes show {there!r}, and this plot would add {label!r}.",
                "Pass all the runs in one call.",
            )
    axes.set_ylabel(label)


def draw(
    axes: Axes, rows: list[Row], x: str, y: str, index: int, scale: float = 1, hollow: bool = False
) -> Any:
    """A line through the rows, with bars where the column has an interval."""
    xs, ys = [row[x] for row in rows], [scale * row[y] for row in rows]
    style = look(index)
    if hollow:
        style |= {"linestyle": "", "markerfacecolor": "white", "markeredgecolor": style["color"]}
    sns.lineplot(x=xs, y=ys, ax=axes, estimator=None, sort=False, zorder=3, **style)
    if bars := [row for row in rows if known(row.get(f"{y}_lo", float("nan")))]:
        lows, highs = ([scale * row[y + end] for row in bars] for end in ("_lo", "_hi"))
        axes.vlines([row[x] for row in bars], lows, highs, color=style["color"], linewidth=1.2)
    return axes.lines[-1]


def value_axis(axes: Axes, log: bool = True) -> None:
    """From zero, unless the values span so much that the small ones would vanish."""
    lines = [line for other in axes.get_shared_y_axes().get_siblings(axes) for line in other.lines]
    values = [value for line in lines for value in np.ravel(line.get_ydata()) if value > 0]
    if log and max(values) > 12 * min(values):
        axes.set_yscale("log")
        axes.set_ylim(min(values) / 1.6, max(values) * 1.6)
        plain_log_ticks(axes.yaxis, values)
    else:
        axes.set_ylim(0, max(1.08 * max(values), min(axes.get_ylim()[1], 2 * max(values))))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: count(value)))


def load_axis(axes: Axes, loads: Iterable[float], load: str, letters: float) -> None:
    """`letters` is how many fit along the axis."""
    ticks = sorted({size for size in loads if size > 0})
    axes.set_xlabel("Batch size" if load == "batch" else "Requests/s")
    place: Callable[[float], float] = float
    if ticks and (ticks[-1] > 12 * ticks[0] or axes.get_xscale() == "log"):
        axes.set_xscale("log")
        place = math.log
    kept: list[float] = []
    for tick in sorted(ticks, key=lambda tick: not math.log2(tick).is_integer()):  # doublings first
        room = (
            (place(ticks[-1]) - place(ticks[0]))
            * (len(count(tick)) + (3 if letters > 30 else 1.5))
            / letters
        )
        if all(abs(place(tick) - place(other)) >= room for other in kept):
            kept.append(tick)
    kept.sort()
    axes.set_xticks(kept, [count(tick) for tick in kept])
    axes.xaxis.set_minor_locator(NullLocator())


def finish(canvas: Canvas, sweeps: Sweeps, entries: Entries, load: str) -> None:
    for axes in canvas.panels if canvas.borrowed else canvas.panels[-1:]:
        load_axis(axes, (row[load] for rows in sweeps for row in rows), load, letters_along(axes))
    canvas.legend(entries if len(sweeps) > 1 else [])

"""The gap between two runs, as a chain of factors."""

import math
from itertools import accumulate
from operator import mul

import pandas as pd
from matplotlib.axes import Axes

from energy.errors import EnergyError
from energy.findings.caveats import among, unlike_boundaries
from energy.findings.gap import gap_between, rows_at
from energy.report.plots.layout import Layout, wrap_label
from energy.report.plots.scales import log_ticks
from energy.report.plots.style import COLOURS, GREY, Plot, styled
from energy.report.text import subject
from energy.report.text.comparison_grids import REMAINDER
from energy.results.rows import Row, known
from energy.results.sweeps import load_name
from energy.words import bounded, energy, energy_unit, figure, item


def plot_gap(
    a: pd.DataFrame,
    b: pd.DataFrame,
    at: tuple[int | None, int | None] = (None, None),
    *,
    ax: Axes | None = None,
) -> Plot:
    """From a's energy per token to b's, one factor at a time. The arguments are `split_gap`'s."""
    return draw_gap(*rows_at(a, b, at), ax=ax)


@styled()
def draw_gap(a: Row, b: Row, *, ax: Axes | None = None) -> Plot:
    a, b = subject.by_label([a, b])
    gap = gap_between(a, b)
    if not known(gap.beyond_size):
        raise EnergyError(
            "This plot needs j_per_token and weight_bytes for like work in both runs.",
            "Choose another --kind.",
        )
    factors: list[tuple[str, float, str | None]] = [("Model size", gap.model_size, None)]
    if known(gap.remainder):
        factors += [("Batch size", gap.sequences_per_pass, gap.bound)]
        factors += [("Everything else", gap.remainder, gap.remainder_bound)]
    else:
        factors += [("Everything else", gap.beyond_size, None)]
    scale, unit = energy_unit(row["j_per_token"] for row in (a, b))
    levels = list(accumulate([scale * a["j_per_token"], *(1 / f for _, f, _ in factors)], mul))
    notes = [REMAINDER] if known(gap.remainder) else []
    if gap.bound:
        notes.append(f"Hatched bars are bounds; together they are {_step(gap.beyond_size)}.")
    notes.append(" ".join([*among([a, b]), subject.credit([a, b])]))
    unlike = "not like for like" if unlike_boundaries([a, b]) else ""
    notes += [] if unlike else [subject.boundary_note(a)]
    shared, marks = subject.split_marks([[a], [b]])
    layout = Layout("Where the gap comes from", notes, subject.joined(shared, unlike, by="; "))
    plot, (axes,) = layout.stacked(ax, left_in=2.15)
    margin = 0.04 * (math.log(max(levels) / min(levels)) + 1)
    low, high = min(levels) / math.exp(2 * margin), max(levels) * math.exp(15 * margin)
    axes.set(xscale="log", xlim=(low, high), ylim=(len(factors) + 1.6, -0.6))
    texts = [(0, levels[0], energy(a["j_per_token"]))]
    for place, (_, factor, bound) in enumerate(factors, 1):
        left, right = sorted(levels[place - 1 : place + 1])
        colour = COLOURS[0 if factor > 1 else 1]
        hatch = "///" if bound else None
        axes.barh(place, right - left, 0.6, left, color=colour, hatch=hatch)
        texts.append((place, right, _step(factor, bound)))
    texts.append((len(factors) + 1, levels[-1], energy(b["j_per_token"])))
    for place, level in enumerate(levels):
        axes.plot([level, level], [place, place + 1], color=GREY, linewidth=0.8)
    axes.plot([levels[0], levels[-1]], [0, len(factors) + 1], "o", color="black")
    for place, level, text in texts:
        axes.annotate(text, (level, place), (7, 0), textcoords="offset points", va="center", size=9)
    first, last = map(_end, (a, b), marks)
    names = [first, *(name for name, _, _ in factors), last]
    axes.set_yticks(range(len(names)), names, size=9)
    axes.grid(False, axis="y")
    axes.set_xlabel(f"Energy per {item(a['workload'])} ({unit})")
    log_ticks(axes.xaxis, [low / 3, high * 3])
    return plot


def _end(row: Row, marks: str) -> str:
    about = subject.joined(load_name(row) if known(row["batch"]) else "", marks)
    return subject.joined(wrap_label(row["run_id"], 26, 3), wrap_label(about, 26), by="\n")


def _step(factor: float, bound: str | None = None) -> str:
    """What the factor does to the energy. A bound keeps its sense only as a divisor."""
    if factor >= 1 or bound:
        return f"÷ {bounded(factor, bound)}"
    return f"× {figure(1 / factor)}"

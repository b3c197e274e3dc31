"""Energy against speed, under each power limit or clock."""

import numpy as np
from matplotlib.axes import Axes

from energy.findings.tuning import CLOCK, Trial, Tuning
from energy.report.plots.layout import Layout
from energy.report.plots.style import GREY, Plot, Style, line_style, styled
from energy.report.text import subject
from energy.report.text.tuning import in_setting_order, start_text, trial_text
from energy.results.columns import DEVICE_SETTINGS, LOADS
from energy.words import count, item


@styled()
def draw_tuning(tuning: Tuning) -> Plot:
    """As shares of the start, so that batch sizes share one panel."""
    starts = tuning.starts
    legend = []
    for index, start in enumerate(starts):
        best = tuning.best(start)
        name = f"batch {count(start['batch'])}: {trial_text(best) if best.changes else 'no gain'}"
        legend.append((name, line_style(index)))
    key = f"100% is {start_text(tuning)}. Ringed: the best; any bars are 95% intervals."
    key += " Dashed: clocks." * any(CLOCK in trial.changes for trial in tuning.trials)
    about = " ".join(subject.describe(starts[:1], (*LOADS, *DEVICE_SETTINGS)))
    notes = [key, about, f"{subject.boundary_note(starts[0])} {subject.credit(starts)}"]
    title = "Energy against speed, under each setting"
    plot, (axes, *_) = Layout(title, notes, "; ".join(subject.marks(starts)), legend).stacked(None)

    for start, (_, style) in zip(starts, legend, strict=True):
        trials, best = in_setting_order(tuning, start), tuning.best(start)
        for is_clock in (False, True):
            line = [t for t in trials if not t.changes or (CLOCK in t.changes) == is_clock]
            shares = 100 * np.array([(trial.speed.value, trial.energy.value) for trial in line])
            own: Style = {"linestyle": "--" if is_clock else "-", "markersize": 4}
            axes.plot(*shares.T, **style | own)
        if best.changes:
            (x, *x_ends), (y, *y_ends) = 100 * np.array([best.speed, best.energy])
            axes.plot(x_ends, [y, y], [x, x], y_ends, color=style["color"])
            axes.plot(x, y, "o", color=style["color"], markersize=11, markerfacecolor="none")
    least_pct = 100 - tuning.max_slowdown_pct
    axes.axvline(least_pct, color=GREY, linestyle=":")
    allowed = f" {count(tuning.max_slowdown_pct)}% slower"
    axes.text(least_pct, 0.98, allowed, color=GREY, va="top", transform=axes.get_xaxis_transform())
    axes.set(xlabel="Speed (%)", ylabel=f"Energy per {item(starts[0]['workload'])} (%)")
    axes.margins(0.14, 0.12)
    if not starts[1:]:
        _name_points(axes, [tuning.best(starts[0]), *in_setting_order(tuning, starts[0])])
    return plot


def _name_points(axes: Axes, trials: list[Trial]) -> None:
    """As many as have room, in this order."""
    taken: list[tuple[float, float]] = []
    lowest = min(trials, key=lambda trial: trial.energy.value)
    axes.autoscale_view()
    for trial in trials:
        point = 100 * trial.speed.value, 100 * trial.energy.value
        x, y = axes.transLimits.transform(point)
        if all(abs(x - left) > 0.14 or abs(y - below) > 0.08 for left, below in taken):
            taken.append((x, y))
            place: Style = {"textcoords": "offset points", "va": "top", "size": "small"}
            side = -1 if trial.speed.value < lowest.speed.value else 1  # outside the curve
            place["ha"] = "left" if side > 0 else "right"
            axes.annotate(trial_text(trial), point, (5 * side, -5), color=GREY, **place)

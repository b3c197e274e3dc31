"""The scale and the ticks of an axis, fitted to what is drawn along it."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from energy.results.columns import LOADS
from energy.results.rows import known
from energy.words import count, plain

_WIDE_SPAN = 12  # beyond this ratio, the small values would vanish on a linear axis
_TICKED_AT_VALUES = (*LOADS, "prompt_tokens", "new_tokens", "n_devices")


def fit_y(axes: Axes, linear: bool = False) -> None:
    """To all that shares the axis, the caller's own lines too. No point runs off the panel, but a
    bar may, unless the axis is to stay `linear`.
    """
    panels = axes.get_shared_y_axes().get_siblings(axes)
    upright = [panel.get_xaxis_transform() for panel in panels]
    lines = [line for each in panels for line in each.lines if line.get_transform() not in upright]
    values = [y for line in lines for y in np.ravel(line.get_ydata(orig=False)) if known(y)] or [0]
    least, most = min(values), max(values)
    ends = [least, most, *(y for panel in panels for y in panel.dataLim.intervaly if known(y))]
    low, high = min(ends), max(ends)
    if least > 0 and (axes.get_yscale() == "log" or (most > _WIDE_SPAN * least and not linear)):
        axes.set(yscale="log", ylim=(max(low, least / 2) / 1.3, min(high, 2 * most) * 1.3))
        log_ticks(axes.yaxis, axes.get_ylim())
        return
    reach = math.inf if linear else max(most, -least) or 1
    low, high = max(min(0, low), min(0, least) - reach / 2), min(max(0, high), most + reach)
    margin = 0.07 * (high - low or 1)
    axes.set(yscale="linear", ylim=(low - margin if low < 0 or least == 0 else 0, high + margin))
    _linear_ticks(axes.yaxis, "auto")


def fit_x(axes: Axes, column: str, values: Sequence[float], letters: int) -> None:
    """`letters` is how many fit along the axis."""
    xs = sorted(set(filter(known, values)))
    low, high = (xs[0], xs[-1]) if xs else (0, 0)
    doubles = len(xs) > 2 and low > 0 and all(math.log2(x).is_integer() for x in xs)
    if low > 0 and (doubles or high > _WIDE_SPAN * low or axes.get_xscale() == "log"):
        axes.set_xscale("log")
        log_ticks(axes.xaxis, [low, high * (1 if letters > 40 else 3000)])
    else:
        _linear_ticks(axes.xaxis, max(letters // 9, 2))
    axes.set_xmargin(0.04 + 1 / letters)
    if column in _TICKED_AT_VALUES:
        _ticks_at(axes, xs, 1.15 * letters)


def name_categories(axes: Axes, names: Sequence[str], letters: int) -> None:
    names = list(map(plain, names))
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.set_xticks(range(len(names)), names)
    crowded = max(map(len, names)) + 1 > letters / len(names)
    for panel in axes.get_shared_x_axes().get_siblings(axes):
        panel.tick_params("x", labelrotation=90 if crowded else 0)


def log_ticks(axis: Axis, values: Sequence[float]) -> None:
    """Round numbers on a logarithmic axis, in place of powers of ten."""
    span = max(values) / min(values)
    choices = {3000: (1,), 150: (1, 3), 6: (1, 2, 5), 0: (1, 1.5, 2, 3, 4, 5, 7)}
    steps = next(steps for least, steps in choices.items() if span > least)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: count(value)))


def _linear_ticks(axis: Axis, most: int | Literal["auto"]) -> None:
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: count(round(value, 12))))


def _ticks_at(axes: Axes, xs: list[float], letters: float) -> None:
    """At as many of these rising values as there is room for, doublings first."""
    ticks = [x for x in xs if x > 0]
    place: Callable[[float], float] = math.log if axes.get_xscale() == "log" else float
    kept: list[float] = []
    for tick in sorted(ticks, key=lambda tick: not math.log2(tick).is_integer()):
        width = len(count(tick)) + (3 if letters > 30 else 1.5)
        room = (place(ticks[-1]) - place(ticks[0])) * width / letters
        if all(abs(place(tick) - place(other)) >= room for other in kept):
            kept.append(tick)
    axes.set_xticks(sorted(kept), [count(tick) for tick in sorted(kept)])

"""Lines with intervals in panels: what `energy plot` draws, and the plots of a report too."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes

from energy.errors import UsageError
from energy.findings.pooling import Estimate
from energy.report.plots import scales
from energy.report.plots.layout import GivenAxes, Layout, letters_along, letters_in, mark_corner
from energy.report.plots.overlaps import Shifts, steps_apart
from energy.report.plots.style import Plot, Style, line_style
from energy.report.text.captions import Quantity
from energy.results.rows import known
from energy.words import plain


@dataclass(frozen=True)
class Point:
    """In the units that are shown. Without an x, it is a level across the panel."""

    x: float
    y: Estimate
    marks: Sequence[str] = ()
    predicted: bool = False


@dataclass(frozen=True)
class Panel:
    x: Quantity
    y: Quantity
    lines: list[list[Point]]  # one for each of the chart's lines, which may be empty here
    linear: bool = False


@dataclass(frozen=True)
class Chart:
    """A mark is said once if all points carry it, else in the legend, else in its panel."""

    title: str
    about: list[str]
    panels: list[Panel]
    names: list[str]  # of the lines, if there is to be a legend
    patterned: bool = False  # lines differ in fill and dashes, which then mean nothing else
    categories: Sequence[str] = ()  # where x is text, and a point's x its place among these

    def notes(self) -> list[str]:
        notes = list(self.about)
        if any(map(_steps, self.panels)):
            notes.append("Points that overlap are set slightly apart.")
        if not all(known(point.x) for point in self._points()):
            notes.append(f"A flat dashed line is a run with no stated {self.panels[0].x.name}.")
        return list(filter(None, notes))

    def layout(self) -> Layout:
        of_all = _common_marks(self._points())
        legend = []
        for index, name in enumerate(self.names):
            own = "; ".join(mark for mark in self._line_marks[index] if mark not in of_all)
            level = not any(known(point.x) for point in self._points(index))
            style = self._style(index) | ({"linestyle": "--"} if level else {})
            legend.append((f"{name} ({own})" if own else name, style))
        return Layout(self.title, self.notes(), "; ".join(of_all), legend)

    def stacked(self, ax: GivenAxes | None) -> tuple[Plot, list[Axes]]:
        """Draws the panels above each other, or on as many of the caller's axes as there are."""
        if ax is not None:
            _check_unit(ax if isinstance(ax, Axes) else ax[0], str(self.panels[0].y))
        share_x = len({panel.x for panel in self.panels}) == 1
        plot, places = self.layout().stacked(ax, len(self.panels), share_x)
        for axes, panel in zip(places, self.panels, strict=False):
            if ax is not None or not share_x or axes is places[-1]:
                axes.set_xlabel(plain(panel.x))
            label = plain(panel.y)
            tall = len(label) > max(letters_in(axes.bbox.height / axes.figure.dpi), 26)
            axes.set_ylabel(label.replace(" (", "\n(", 1) if tall else label)
            self.draw(axes, panel, letters_along(axes))
            self.fit(axes, panel, letters_along(axes))
        return plot, places

    def draw(self, axes: Axes, panel: Panel, letters: int) -> None:
        drawn = [(index, points) for index, points in enumerate(panel.lines) if points]
        step_pt = min(0.55 * mpl.rcParams["lines.markersize"], 0.3 * letters / max(len(drawn), 1))
        places = _steps(panel)
        for index, points in drawn:
            shifts_pt = {x: place * step_pt for (line, x), place in places.items() if line == index}
            draw_line(axes, points, self._style(index), shifts_pt)
        left = [
            [mark for mark in point.marks if mark not in self._line_marks[index]]
            for index, points in drawn
            for point in points
        ]
        own = (m if all(m in each for each in left) else f"partly {m}" for ms in left for m in ms)
        mark_corner(axes, "; ".join(dict.fromkeys(own)), letters)

    def fit(self, axes: Axes, panel: Panel, letters: int) -> None:
        """Scales these axes, and with them all that share their scales."""
        if self.categories:
            scales.name_categories(axes, self.categories, letters)
        else:
            alike = (line for each in self.panels if each.x == panel.x for line in each.lines)
            scales.fit_x(axes, panel.x.column, [p.x for line in alike for p in line], letters)
        scales.fit_y(axes, panel.linear)

    def _style(self, index: int) -> Style:
        return line_style(index, self.patterned) | ({"linestyle": ""} if self.categories else {})

    def _points(self, index: int | None = None) -> list[Point]:
        lines = (line for panel in self.panels for line in enumerate(panel.lines))
        return [point for place, points in lines if index in (None, place) for point in points]

    @cached_property
    def _line_marks(self) -> list[list[str]]:
        return [_common_marks(self._points(index)) for index in range(len(self.panels[0].lines))]


def draw_line(
    axes: Axes, points: Sequence[Point], style: Style, shifts_pt: Mapping[float, float] = {}
) -> None:
    """`shifts_pt` moves the points at some x."""
    shifted = axes.transData + Shifts(axes, shifts_pt)
    hollow = style | {"linestyle": "", "markerfacecolor": "white"}
    for predicted, look in ((False, style), (True, hollow)):
        if placed := [point for point in points if known(point.x) and point.predicted == predicted]:
            xs = [point.x for point in placed]
            values, lows, highs = zip(*(point.y for point in placed), strict=True)
            sns.lineplot(x=xs, y=values, ax=axes, estimator=None, sort=False, zorder=3, **look)
            bars = axes.vlines(xs, lows, highs, style["color"], zorder=2.5)
            if shifts_pt:  # only now, so that the axes have seen where the data lie
                axes.lines[-1].set_transform(shifted)
                bars.set_transform(shifted)
    for point in points:
        if not known(point.x):
            axes.axhline(point.y.value, clip_on=False, **style).set_linestyle("--")


def _steps(panel: Panel) -> dict[tuple[int, float], float]:
    return steps_apart([[(p.x, p.y) for p in line if known(p.x)] for line in panel.lines])


def _common_marks(points: Iterable[Point]) -> list[str]:
    first, *others = [point.marks for point in points] or [()]
    return [mark for mark in first if all(mark in marks for marks in others)]


def _check_unit(axes: Axes, label: str) -> None:
    """The caller's axes may already hold joules, where we would add millijoules."""
    for other in axes.get_shared_y_axes().get_siblings(axes):
        there = other.get_ylabel().replace("\n", " ")
        if there != label and there.endswith("J)") and label.endswith("J)"):
            raise UsageError(
                f"These axes show {there!r}, and this plot would add {label!r}.",
                "Pass all the runs in one call.",
            )

"""The page and the axes of a figure of many runs."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from energy.errors import UsageError
from energy.findings.selection import key_text
from energy.report.plots.drawing import load_axis
from energy.report.plots.series import Series
from energy.report.plots.style import GREY, Plot, named_legend, plain_log_ticks
from energy.report.text.captions import quantity
from energy.results.columns import LOADS
from energy.results.rows import known
from energy.words import count, plain

_LETTER = 0.58  # of the font's size, for DejaVu Sans
_WIDE_SPAN = 12  # beyond this ratio, the small values would vanish on a linear axis


def sizes(paper: bool) -> dict[Any, Any]:
    """In points, as printed."""
    text, line = (7, 0.9) if paper else (9.5, 1.4)
    fonts = ["font.size", "axes.labelsize", "axes.titlesize", "legend.fontsize"]
    fonts += ["xtick.labelsize", "ytick.labelsize"]
    return {
        **dict.fromkeys(fonts, text),
        **dict.fromkeys(("axes.linewidth", "grid.linewidth"), 0.6 * line),
        **dict.fromkeys(("xtick.major.pad", "ytick.major.pad", "axes.titlepad"), 0.4 * text),
        **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
        "lines.linewidth": line,
        "lines.markersize": 3.6 * line,
        "lines.markeredgewidth": 0.75 * line,
    }


def letters_in(inches: float) -> int:
    return max(int(72 * inches / (_LETTER * mpl.rcParams["font.size"])), 6)


def folded(text: str, letters: int) -> str:
    """A hub name breaks best after its owner."""
    spaced = plain(text).replace("/", "/\0")
    if len(spaced) - spaced.count("\0") <= letters:
        return plain(text)
    return "\n".join(line for part in spaced.split("\0") for line in textwrap.wrap(part, letters))


@dataclass(frozen=True)
class Page:
    """The text around the panels, which takes the room that it needs."""

    width_in: float
    title: str
    mark: str
    legend: list[tuple[Line2D, str]]
    notes: list[str]

    def figure(
        self, down: int, across: int, height_in: float | None, panel_in: float
    ) -> tuple[Plot, list[Axes]]:
        line_in = 1.3 * mpl.rcParams["font.size"] / 72
        letters = letters_in(self.width_in - 0.1)
        title = textwrap.wrap(plain(self.title), int(letters / 1.35))
        notes = textwrap.wrap(plain(" ".join(self.notes)), int(1.2 * letters))
        legend = [(handle, folded(name, letters - 6)) for handle, name in self.legend]
        longest = max((len(line) for _, name in legend for line in name.split("\n")), default=0)
        most = max(min(letters // (longest + 7), len(legend)), 1)
        legend_rows = math.ceil(len(legend) / most)
        legend_lines = legend_rows + sum(name.count("\n") for _, name in legend)
        top_in = line_in * (1.3 * len(title) + bool(self.mark)) + (0.06 if title else 0)
        notes_in = 0.9 * line_in * len(notes) + (0.08 if notes else 0)
        bottom_in = notes_in + 1.12 * line_in * legend_lines + (0.04 if legend else 0)
        total_in = height_in or top_in + bottom_in + down * panel_in + 4 * line_in
        room_in = total_in - top_in - bottom_in
        if room_in < 0.4 * down + 3 * line_in or self.width_in < 0.45 * (across + 1):
            raise UsageError(
                f"These panels and their text do not fit {self.width_in:.3g} by {total_in:.3g} "
                "inches.",
                "Give a larger --size, or add --paper, which writes the caption to a file.",
            )
        rect = (0, bottom_in / total_in, 1, room_in / total_in)
        layout = ConstrainedLayoutEngine(rect=rect, h_pad=0.03, w_pad=0.03)
        figure = Plot(figsize=(self.width_in, total_in), layout=layout)
        grid = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False)
        left = 0.06 / self.width_in
        if title:
            top = 1 - 0.06 / total_in
            figure.text(left, top, "\n".join(title), va="top", size="large", weight="bold")
        if self.mark:
            figure.text(1 - left, 1 - top_in / total_in, self.mark, va="bottom", ha="right")
        if notes:
            figure.text(left, 0.05 / total_in, "\n".join(notes), size="small", color=GREY)
        if legend:
            named_legend(
                figure,
                legend,
                loc="upper center",
                bbox_to_anchor=(0.5, bottom_in / total_in),
                ncols=math.ceil(len(legend) / legend_rows),
                handlelength=2.8,
                handletextpad=0.5,
                columnspacing=1,
                labelspacing=0.3,
                borderpad=0.1,
            )
        return figure, list(grid.flat)


def label(figure: Plot, panels: list[Axes], across: int, x: str, y: str, letters: int) -> None:
    """Once for all panels, where that can be in their middle."""
    down = math.ceil(len(panels) / across)
    last = panels[(down - 1) * across :]
    for axes in [last[across // 2]] if len(last) == across == 3 else last:
        axes.set_xlabel(x)
    if down % 2:
        panels[down // 2 * across].set_ylabel(textwrap.fill(y, down * letters))
    else:
        _, bottom, _, height = figure.get_layout_engine().get()["rect"]  # type: ignore[union-attr]
        figure.supylabel(textwrap.fill(y, down * letters), y=bottom + height / 2, size="medium")


def scale(axes: Axes, series: Series, letters: int) -> None:
    """All panels share it. A bar may run off the panel, but no point does."""
    _x_axis(axes, series, letters)
    factor = quantity(series.y, series.runs).scale
    values = [factor * point.estimate.value for point in series.points]
    ends = [factor * end for point in series.points for end in point.estimate if known(end)]
    if min(values) > 0 and max(values) > _WIDE_SPAN * min(values):
        limits = max(min(ends), min(values) / 2) / 1.3, min(max(ends), 2 * max(values)) * 1.3
        axes.set(yscale="log", ylim=limits)
        plain_log_ticks(axes.yaxis, limits)
        return
    reach = max(map(abs, values)) or 1
    low = max(min(0, *ends), min(0, *values) - reach / 2) if series.y.endswith("_pct") else 0
    low, high = min(low, *values), min(max(0, *ends), max(values) + reach)
    margin = 0.07 * (high - low or 1)
    axes.set_ylim(low - margin if low < 0 or 0 in values else 0, high + margin)
    _plain_ticks(axes.yaxis, 5)


def _x_axis(axes: Axes, series: Series, letters: int) -> None:
    if series.categories is not None:
        size = len(series.categories)
        names = [plain(key_text(series.short(series.x, name))) for name in series.categories]
        crowded = max(map(len, names)) + 1 > letters / size
        axes.set(xlim=(-0.5, size - 0.5))
        axes.set_xticks(range(size), names)
        for panel in axes.get_shared_x_axes().get_siblings(axes):
            panel.tick_params("x", labelrotation=90 if crowded else 0)
        return
    factor = quantity(series.x, series.runs).scale
    xs = [factor * x for x in map(series.position, series.points) if known(x)] or [1]
    low, high = min(xs), max(xs)
    margin = 0.04 + 1 / letters
    doubles = len(set(xs)) > 2 and all(x > 0 and math.log2(x).is_integer() for x in xs)
    if low > 0 and (doubles or high > _WIDE_SPAN * low):
        stretch = (high / low) ** margin
        axes.set(xscale="log", xlim=(low / stretch, high * stretch))
        plain_log_ticks(axes.xaxis, [low, high * (1 if letters > 40 else 3000)])
    else:
        stretch = margin * (high - low) or 1
        axes.set_xlim(low - stretch, high + stretch)
        _plain_ticks(axes.xaxis, max(letters // 9, 2))
    if series.x in (*LOADS, "prompt_tokens", "new_tokens", "n_devices"):
        load_axis(axes, xs, series.x, 1.15 * letters)
        axes.set_xlabel("")


def _plain_ticks(axis: Any, most: int) -> None:
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: count(round(value, 12))))

"""The text around a figure's panels, and the room that it takes."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from energy.errors import UsageError
from energy.report.plots.style import GREY, Plot, Style
from energy.words import plain

GivenAxes = Axes | Sequence[Axes]  # the caller's own

WIDTH_IN = 6.4
_LETTER = 0.58  # of the font's size, for DejaVu Sans
_MOST_LINES = 50


@dataclass(frozen=True)
class Layout:
    title: str
    notes: Sequence[str]  # each starts a line
    mark: str = ""  # where the figures come from, which stays even without the title and notes
    legend: Sequence[tuple[str, Style]] = ()

    def stacked(
        self, ax: GivenAxes | None, down: int = 1, share_x: bool = True, left_in: float = 0.95
    ) -> tuple[Plot, list[Axes]]:
        """Panels above each other, or else the caller's own, who then words the caption."""
        if ax is None:
            panel_in = 2.0 if share_x and down > 1 else 2.7
            return self.grid(down, 1, panel_in, share_x, left_in=left_in)
        panels = [ax] if isinstance(ax, Axes) else list(ax)
        letters = letters_along(panels[0])
        mark_corner(panels[0], self.mark, letters)
        self._add_legend(panels[0], int(0.75 * letters), fontsize="small")
        return cast(Plot, panels[0].figure), panels

    def grid(
        self,
        down: int,
        across: int,
        panel_in: float,
        share_x: bool = True,
        size: tuple[float, float | None] = (WIDTH_IN, None),
        left_in: float | None = None,
    ) -> tuple[Plot, list[Axes]]:
        """With `left_in` the margins are fixed, which saves the time of a layout engine.
        Without it, the panels share their y axis.
        """
        width_in, line_in = size[0], 1.3 * mpl.rcParams["font.size"] / 72
        letters = letters_in(width_in - 0.1)
        title = _wrap_lines([self.title], letters / 1.35)
        notes = _wrap_lines(self.notes, 1.2 * letters)
        mark = _wrap_lines([self.mark], letters)
        names = [wrap_label(name, letters - 6).split("\n") for name, _ in self.legend]
        longest = max((len(line) for name in names for line in name), default=0)
        legend_rows = math.ceil(len(names) / max(letters // (longest + 7), 1))
        legend_lines = legend_rows + sum(len(name) - 1 for name in names)
        top_in = line_in * (1.3 * len(title) + len(mark)) + (0.06 if title else 0)
        notes_in = 0.9 * line_in * len(notes) + (0.08 if notes else 0)
        bottom_in = notes_in + 1.12 * line_in * legend_lines + (0.04 if names else 0)
        total_in = size[1] or top_in + bottom_in + down * panel_in + 4 * line_in
        room_in = total_in - top_in - bottom_in
        if room_in < 0.4 * down + 3 * line_in or width_in < 0.45 * (across + 1):
            raise UsageError(
                f"These panels and their text do not fit {width_in:.3g} by {total_in:.3g} inches.",
                "Give a larger --size, or add --paper, which writes the caption to a file.",
            )
        plot = Plot(figsize=(width_in, total_in))
        top, bottom, left = 1 - top_in / total_in, bottom_in / total_in, 0.06 / width_in
        if left_in:
            plot.subplots_adjust(left_in / width_in, bottom + 3 * line_in / total_in, 0.96)
            plot.subplots_adjust(top=top - line_in / total_in, hspace=0.12 if share_x else 0.35)
        else:
            rect = (0, bottom, 1, top - bottom)
            plot.set_layout_engine("constrained", rect=rect, h_pad=0.03, w_pad=0.03)
        panels = plot.subplots(down, across, sharex=share_x, sharey=not left_in, squeeze=False)
        texts: list[tuple[list[str], float, float, Style]] = [
            (title, left, 1 - 0.06 / total_in, {"va": "top", "size": "large", "weight": "bold"}),
            (mark, 1 - left, top, {"va": "bottom", "ha": "right"}),
            (notes, left, 0.05 / total_in, {"size": "small", "color": GREY}),
        ]
        for lines, x, y, style in texts:
            if lines:
                plot.text(x, y, "\n".join(lines), **style)
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, bottom), "borderpad": 0.1}
        columns = math.ceil(len(names) / (legend_rows or 1))
        self._add_legend(plot, letters - 6, ncols=columns, **place)
        return plot, list(panels.flat)

    def _add_legend(self, owner: Figure | Axes, letters: int, **place: Any) -> None:
        if not self.legend:
            return
        handles = [Line2D([], [], **style) for _, style in self.legend]
        place |= {"handlelength": 2.8, "handletextpad": 0.5, "columnspacing": 1}
        place |= {"labelspacing": 0.3, "borderaxespad": 0, "frameon": False}
        legend = owner.legend(handles, ["-"] * len(handles), **place)
        # Set afterwards, because a label that starts with an underscore would be dropped.
        for text, (name, _) in zip(legend.get_texts(), self.legend, strict=True):
            text.set_text(wrap_label(name, letters))


def mark_corner(axes: Axes, text: str, letters: int) -> None:
    """Below any mark that is there already."""
    if text:
        above = [other.get_text() for other in axes.texts if other.get_gid() == "mark"]
        text = "\n" * (above[-1].count("\n") + 1 if above else 0) + wrap_label(text, letters)
        corner: Style = {"ha": "right", "va": "top", "transform": axes.transAxes}
        axes.text(0.98, 0.98, text, color=GREY, size="small", zorder=4, gid="mark", **corner)


def letters_in(inches: float) -> int:
    return max(int(72 * inches / (_LETTER * mpl.rcParams["font.size"])), 6)


def letters_along(axes: Axes) -> int:
    return letters_in(axes.bbox.width / axes.figure.dpi)


def wrap_label(text: str, letters: int, most_lines: int = 8) -> str:
    """A hub name breaks best after its owner."""
    if len(plain(text)) <= letters:
        return plain(text)
    lines = _wrap_lines(plain(text).replace("/", "/\n").split("\n"), letters)
    return "\n".join([*lines[: most_lines - 2], "…", lines[-1]] if lines[most_lines:] else lines)


def _wrap_lines(texts: Sequence[str], letters: float) -> list[str]:
    wrap = textwrap.TextWrapper(int(letters), max_lines=_MOST_LINES, placeholder="…").wrap
    return [line for text in texts for line in wrap(plain(text))]

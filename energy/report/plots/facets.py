"""Many runs in one figure: a line for each hue, and a panel for each column and row."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, cast

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from energy.errors import UsageError
from energy.findings.cells import Cell, Names
from energy.findings.selection import Conditions
from energy.findings.setups import Key, differ
from energy.report.plots import facet_axes
from energy.report.plots.drawing import label_values
from energy.report.plots.series import Series, series_of, title_and_notes
from energy.report.plots.style import Plot, look, mark_corner, named_legend, styled
from energy.report.text.captions import needs_a_meter, quantity
from energy.results.rows import known
from energy.results.sweeps import warnings_of
from energy.sources.load import Source
from energy.words import plain

COLUMN_IN, PAGE_IN = 3.3, 6.9  # no wider than the column and the page of ACM and IEEE papers
SMALLEST_IN, LARGEST_IN = 1.5, 20
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))


def plot(
    *sources: Source,
    x: str | None = None,
    y: str = "j_per_token",
    hue: Names = None,
    col: Names = None,
    row: Names = None,
    where: Conditions | None = None,
    boundary: str | None = None,
    paper: bool = False,
    size: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Plot:
    """Replicates are pooled, as in `table`. `size` is in inches. With `paper` or `ax`, the title
    and the caveats are only in the figure's `caption`.
    """
    if size and not all(SMALLEST_IN <= side <= LARGEST_IN for side in size):
        raise UsageError(
            f"--size cannot be {size[0]:.3g} by {size[1]:.3g} inches.",
            f"Give {SMALLEST_IN} to {LARGEST_IN} inches a side.",
        )
    if ax is not None and (col or row or size):
        raise UsageError("`ax` is one panel of your own figure.", "Leave out col, row and size.")
    series = series_of(sources, x, y, {"row": row, "col": col, "hue": hue}, where or (), boundary)
    title, notes = title_and_notes(series)
    with styled(), mpl.rc_context(facet_axes.sizes(paper)):
        if ax is None:
            figure = _own_figure(series, paper, size, *(("", []) if paper else (title, notes)))
        else:
            figure = cast(Plot, ax.figure)
            _on_axes(series, ax)
    figure.caption = plain(" ".join([f"{title}.", *notes]))
    return figure


@dataclass(frozen=True)
class _Marks:
    """Where each line's origin and boundary are said: once, in the legend, or in its panel."""

    of_all: str
    of_hue: dict[Key, str]
    of_panel: dict[tuple[Key, Key], str]


def _marks(series: Series) -> _Marks:
    unlike = needs_a_meter(series.x, series.y) and differ(series.runs, "boundary")
    unlike = unlike and "boundary" not in series.points[0].keys
    marks = [
        [*warnings_of(point.runs), *([point.runs[0]["boundary"]] if unlike else [])]
        for point in series.points
    ]

    def shared(places: list[int]) -> str:
        """Takes out what all of these points carry."""
        common = [m for m in marks[places[0]] if all(m in marks[place] for place in places)]
        for place in places:
            marks[place] = [mark for mark in marks[place] if mark not in common]
        return ", ".join(filter(None, common))

    hues, panels = defaultdict(list), defaultdict(list)
    for place, point in enumerate(series.points):
        hues[series.level(point, "hue")].append(place)
        panels[series.level(point, "row"), series.level(point, "col")].append(place)
    of_all = shared(list(range(len(marks))))
    of_hue = {level: shared(places) for level, places in hues.items()}
    of_panel = {}
    for panel, places in panels.items():
        whole = shared(places)
        some = dict.fromkeys(f"partly {mark}" for place in places for mark in marks[place] if mark)
        of_panel[panel] = ", ".join(filter(None, [whole, *some]))
    return _Marks(of_all, of_hue, of_panel)


def _own_figure(
    series: Series, paper: bool, size: tuple[float, float] | None, title: str, notes: list[str]
) -> Plot:
    rows, cols = series.levels("row"), series.levels("col")
    across = len(cols) if series.facets["row"] or len(cols) <= 3 else 2 if len(cols) == 4 else 3
    down = len(rows) * math.ceil(len(cols) / across)
    if paper:
        width_in = COLUMN_IN if across <= 3 else PAGE_IN
    else:
        width_in = min(max(6.4, 1 + 2.6 * across), LARGEST_IN)
    width_in = size[0] if size else width_in
    marks = _marks(series)
    page = facet_axes.Page(width_in, title, marks.of_all, _legend(series, marks), notes)
    panel_in = min(max(0.75 * width_in / across, 0.95), 1.7 if paper else 3)
    figure, grid = page.figure(down, across, size[1] if size else None, panel_in)
    panels = [(row, col) for row in rows for col in cols]
    letters = facet_axes.letters_in(width_in / across - 0.45 / across - 0.08)
    for place, (axes, (row, col)) in enumerate(zip(grid, panels, strict=False)):
        _draw(series, axes, row, col, marks.of_panel.get((row, col), ""), letters)
        if series.facets["col"] and (row == rows[0]):
            axes.set_title(facet_axes.folded(series.level_name("col", col), letters))
        if series.facets["row"] and col == cols[-1]:
            name = facet_axes.folded(series.level_name("row", row), facet_axes.letters_in(panel_in))
            place_right: dict[str, Any] = {"rotation": -90, "ha": "left", "va": "center"}
            axes.annotate(name, (1, 0.5), (3, 0), "axes fraction", "offset points", **place_right)
        axes.tick_params(labelbottom=place + across >= len(panels))
    for unused in grid[len(panels) :]:
        unused.remove()
    facet_axes.scale(grid[0], series, letters)
    labels = _label(series, series.x), _label(series, series.y)
    facet_axes.label(figure, grid[: len(panels)], across, *labels, facet_axes.letters_in(panel_in))
    return figure


def _on_axes(series: Series, axes: Axes) -> None:
    marks = _marks(series)
    letters = facet_axes.letters_in(axes.bbox.width / axes.figure.dpi)
    mark = ", ".join(filter(None, [marks.of_all, marks.of_panel[(), ()]]))
    label_values(axes, _label(series, series.y))
    _draw(series, axes, (), (), mark, letters)
    facet_axes.scale(axes, series, letters)
    axes.set_xlabel(_label(series, series.x))
    if entries := _legend(series, marks):
        named_legend(axes, entries, fontsize="small")


def _label(series: Series, name: str) -> str:
    return plain(quantity(name, series.runs))


def _look(series: Series, index: int) -> dict[str, Any]:
    """Marker, fill and dashes differ as well as the colour, so that a grey print still reads."""
    style = look(index) | {"linestyle": "" if series.categories else _DASHES[index % len(_DASHES)]}
    face = "white" if index % 2 else style["color"]
    return style | {"markerfacecolor": face, "markeredgecolor": style["color"]}


def _legend(series: Series, marks: _Marks) -> list[tuple[Line2D, str]]:
    entries = []
    for index, level in enumerate(series.levels("hue") if series.facets["hue"] else []):
        mark = f" ({marks.of_hue[level]})" if marks.of_hue[level] else ""
        entries.append(
            (Line2D([], [], **_look(series, index)), series.level_name("hue", level) + mark)
        )
    return entries


def _draw(series: Series, axes: Axes, row: Key, col: Key, mark: str, letters: int) -> None:
    hues = series.levels("hue")
    lines: dict[Key, list[Cell]] = {level: [] for level in hues}
    for point in series.points:
        if (series.level(point, "row"), series.level(point, "col")) == (row, col):
            lines[series.level(point, "hue")].append(point)
    drawn = [level for level in hues if lines[level]]
    # Shifted on the page and not in the data, so that it works alike on every scale.
    step_pt = min(0.55 * mpl.rcParams["lines.markersize"], 0.3 * letters / max(len(drawn), 1))
    if not series.bars_meet:
        step_pt = 0
    x_scale, y_scale = (quantity(name, series.runs).scale for name in (series.x, series.y))
    for place, level in enumerate(drawn):
        style = _look(series, hues.index(level))
        shift_pt = (place - (len(drawn) - 1) / 2) * step_pt
        shifted = axes.transData + ScaledTranslation(shift_pt / 72, 0, axes.figure.dpi_scale_trans)
        placed = [point for point in lines[level] if known(series.position(point))]
        xs = [x_scale * series.position(point) for point in placed]
        values, lows, highs = ([y_scale * p.estimate[end] for p in placed] for end in range(3))
        axes.plot(xs, values, transform=shifted, zorder=3, **style)
        axes.vlines(xs, lows, highs, style["color"], transform=shifted, zorder=2.5)
        for point in lines[level]:
            if not known(series.position(point)):
                level_y = [y_scale * point.estimate.value] * 2
                axes.plot([0.02, 0.98], level_y, transform=axes.get_yaxis_transform(), **style)
    mark_corner(axes, facet_axes.folded(mark, letters))

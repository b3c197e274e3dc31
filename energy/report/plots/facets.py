"""Many runs in one figure: a line for each hue, and a panel for each column and row."""

import math
import textwrap
from dataclasses import replace

from matplotlib.axes import Axes

from energy.errors import UsageError
from energy.findings.cells import Names
from energy.findings.selection import Conditions
from energy.report.plots.chart import Chart
from energy.report.plots.layout import WIDTH_IN, folded, letters_in
from energy.report.plots.series import Series, series_of
from energy.report.plots.style import Plot, Style, styled
from energy.sources.load import Source
from energy.words import plain

COLUMN_IN, PAGE_IN = 3.3, 6.9  # no wider than the column and the page of ACM and IEEE papers
SMALLEST_IN, LARGEST_IN = 1.5, 20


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
    chart = series.chart()
    with styled(paper):
        figure = _faceted(series, chart, paper, size) if ax is None else chart.stacked(ax)[0]
    figure.caption = plain(" ".join([f"{chart.title}.", *chart.notes()]))
    return figure


def _faceted(series: Series, chart: Chart, paper: bool, size: tuple[float, float] | None) -> Plot:
    rows, cols = series.names("row"), series.names("col")
    across = len(cols) if series.facets["row"] or len(cols) <= 3 else 2 if len(cols) == 4 else 3
    down = math.ceil(len(chart.panels) / across)
    layout = replace(chart.layout(), notes=[" ".join(chart.notes())])
    width_in = min(max(WIDTH_IN, 1 + 2.6 * across), LARGEST_IN)
    if paper:
        layout = replace(layout, title="", notes=[])
        width_in = COLUMN_IN if across <= 3 else PAGE_IN
    width_in = size[0] if size else width_in
    panel_in = min(max(0.75 * width_in / across, 0.95), 1.7 if paper else 3)
    figure, grid = layout.grid(down, across, panel_in, size=size or (width_in, None))
    letters = letters_in((width_in - 0.45) / across - 0.08)
    for place, (axes, panel) in enumerate(zip(grid, chart.panels, strict=False)):
        row, col = divmod(place, len(cols))
        axes.tick_params(labelbottom=place + across >= len(chart.panels))
        chart.draw(axes, panel, letters)
        if row == 0:
            axes.set_title(folded(cols[col], letters))
        if series.facets["row"] and col == len(cols) - 1:
            name = folded(rows[row], letters_in(panel_in))
            beside: Style = {"rotation": -90, "ha": "left", "va": "center"}
            axes.annotate(name, (1, 0.5), (3, 0), "axes fraction", "offset points", **beside)
    for unused in grid[len(chart.panels) :]:
        unused.remove()
    chart.fit(grid[0], chart.panels[0], letters)

    # Each label goes once for all panels, where that can be in their middle.
    last = grid[(down - 1) * across : len(chart.panels)]
    for axes in [last[1]] if len(last) == across == 3 else last:
        axes.set_xlabel(plain(chart.panels[0].x))
    label = textwrap.fill(plain(chart.panels[0].y), down * letters_in(panel_in))
    if down % 2:
        grid[down // 2 * across].set_ylabel(label)
    else:
        _, bottom, _, height = figure.get_layout_engine().get()["rect"]  # type: ignore[union-attr]
        figure.supylabel(label, y=bottom + height / 2, size="medium")
    return figure

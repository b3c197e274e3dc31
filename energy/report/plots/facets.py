"""Many runs in one figure: a line for each hue, and a panel for each column and row."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from statistics import fmean

import pandas as pd
from matplotlib.axes import Axes

from energy.errors import UsageError
from energy.findings import caveats, cells
from energy.findings.cells import Cell, Names
from energy.findings.selection import Conditions, column_named, key_text
from energy.findings.setups import chosen_rows, differ, missing_keys, setup_keys, with_setups
from energy.flags import flag_named
from energy.report.plots.chart import Chart, Panel, Point
from energy.report.plots.layout import WIDTH_IN, letters_in, wrap_label
from energy.report.plots.style import Plot, Style, styled
from energy.report.text import captions, subject
from energy.report.text.pivot import level_of, levels, shortened
from energy.results.columns import CONSTANT_IN_A_SWEEP, LOADS, NAMES
from energy.results.rows import Row, flags_of
from energy.sources.load import Source, open_sources
from energy.sources.origins import with_origins
from energy.words import capital, plain

COLUMN_IN, PAGE_IN = 3.3, 6.9  # no wider than the column and the page of ACM and IEEE papers
SMALLEST_IN, LARGEST_IN = 1.5, 20
MOST = {"row": 12, "col": 12, "hue": 16}


@dataclass(frozen=True)
class Facets:
    points: list[Cell]
    x: str
    y: str
    keys: dict[str, list[str]]  # the keys of row, col and hue
    x_is_text: bool
    left_out: int

    @cached_property
    def runs(self) -> list[Row]:
        return [run for point in self.points for run in point.runs]

    def names(self, facet: str) -> list[str]:
        keys = self.keys[facet]
        return [
            ", ".join(map(subject.level_text, keys, map(self._short, keys, level)))
            for level in levels(self.points, keys)
        ]

    def chart(self) -> Chart:
        x, y = (captions.quantity(name, self.runs) for name in (self.x, self.y))
        categories = [key[0] for key in levels(self.points, [self.x])] if self.x_is_text else []
        unlike = captions.is_metered(self.x, self.y) and differ(self.runs, "boundary")
        lines = defaultdict(list)
        for point in self.points:
            if categories:
                at: float = categories.index(point.keys[self.x])
            else:
                at = x.scale * fmean(run[self.x] for run in point.runs)
            marks = subject.marks(point.runs, unlike and "boundary" not in point.keys)
            place = tuple(level_of(point, self.keys[facet]) for facet in MOST)
            lines[place].append(Point(at, y.scaled(point.estimate), marks))
        rows, cols, hues = (levels(self.points, self.keys[facet]) for facet in MOST)
        return Chart(
            f"{capital(y.name)} against {x.name}",
            self._notes(),
            [Panel(x, y, [lines[*place, hue] for hue in hues]) for place in product(rows, cols)],
            self.names("hue") if self.keys["hue"] else [],
            patterned=True,
            categories=[key_text(self._short(self.x, name)) for name in categories],
        )

    def _notes(self) -> list[str]:
        keys = list(self.points[0].keys)
        notes = subject.describe(self.runs, keys)
        if captions.is_metered(self.x, self.y):
            notes += subject.boundary_notes(self.runs)
        notes.append(captions.intervals_note(self.points, "bars are"))
        if len({len(point.runs) > 1 for point in self.points}) > 1:
            notes.append("Where there is one run, a bar is the interval over its rounds.")
        notes += captions.remarks(self.points, keys, self.y, self.left_out)
        return [
            *notes,
            subject.credit(self.runs),
            *caveats.flag_notes(self.runs, self.noted_flags()),
        ]

    def noted_flags(self) -> set[str]:
        """Those that change how the figure is read, and have no mark in it."""
        of_idle = self.y in ("idle_w", "net_j_per_token")
        flags = {name: flag_named(name) for name in flags_of(*self.runs)}
        return {
            name for name, flag in flags.items() if not flag.mark and (flag.in_plots or of_idle)
        }

    def _short(self, name: str, value: object) -> object:
        """A model goes without its owner, unless only the owner tells two apart."""
        if name != "model" or not isinstance(value, str):
            return shortened([name], (value,), self.runs)[0]
        models = {run["model"] for run in self.runs}
        distinct = len({model.rpartition("/")[2] for model in models}) == len(models)
        return value.rpartition("/")[2] if distinct else value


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
    facets = _facets_of(sources, x, y, {"row": row, "col": col, "hue": hue}, where or (), boundary)
    chart = facets.chart()
    with styled(paper):
        figure = _faceted(facets, chart, paper, size) if ax is None else chart.stacked(ax)[0]
    others = caveats.flag_notes(facets.runs, flags_of(*facets.runs) - facets.noted_flags())
    figure.caption = plain(" ".join([f"{chart.title}.", *chart.notes(), *others]))
    return figure


def _facets_of(
    sources: Sequence[Source],
    x: str | None,
    y: str,
    given: dict[str, Names],
    where: Conditions,
    boundary: str | None,
) -> Facets:
    results = with_setups(with_origins(open_sources(sources)))
    by = {f: cells.columns_named(results, names, f"--{f}") for f, names in given.items()}
    y = cells.figure_named(results, y, "--y")
    x = x and column_named(results, x, "--x")
    named = [name for names in by.values() for name in names]
    results = chosen_rows(results, where, boundary, "boundary" in (x, *named))
    x = x or next((name for name in LOADS if results[name].notna().any()), "run_id")
    is_text = not pd.api.types.is_numeric_dtype(results[x])
    # A run whose load is not stated is drawn as a level across the panel.
    runs = cells.rows_with(results, [y] if is_text or x in LOADS else [x, y], "--y")
    # Along a measured x, such as speed, a line runs through the loads.
    of_setup = is_text or x in CONSTANT_IN_A_SWEEP or x not in NAMES
    along = [x] if of_setup or x in LOADS else list(LOADS)
    per_line = (
        [] if of_setup else [*setup_keys(runs), *(name for name in LOADS if name not in along)]
    )

    if given["hue"] is None:
        by["hue"] = missing_keys(runs, named, per_line)
        by["hue"] += missing_keys(runs, [*named, *by["hue"], *along], cells.pooling_keys(runs, y))
    lines = list(dict.fromkeys(name for names in by.values() for name in names))
    keys = list(dict.fromkeys([*lines, *along]))
    cells.require_alike(runs, lines, per_line, "--hue, --col or --row")
    cells.require_alike(runs, keys, cells.pooling_keys(runs, y), "--hue, --col or --row")
    left_out = results["run_id"].nunique() - len({run["run_id"] for run in runs})
    found = Facets(cells.cells_of(runs, keys, y), x, y, by, is_text, left_out)
    for facet, most in MOST.items():
        if (size := len(levels(found.points, by[facet]))) > most:
            raise UsageError(
                f"--{facet} {','.join(by[facet])} has {size:,} values, and {most} can be read.",
                "Move a key to another of --hue, --col and --row, or choose with --where.",
            )
    return found


def _faceted(facets: Facets, chart: Chart, paper: bool, size: tuple[float, float] | None) -> Plot:
    rows, cols = facets.names("row"), facets.names("col")
    across = len(cols) if facets.keys["row"] or len(cols) <= 3 else 2 if len(cols) == 4 else 3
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
            axes.set_title(wrap_label(cols[col], letters))
        if facets.keys["row"] and col == len(cols) - 1:
            name = wrap_label(rows[row], letters_in(panel_in))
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

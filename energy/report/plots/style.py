"""The look that all plots share, and saving them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure

from energy.errors import UsageError
from energy.store.files import writing

Style = dict[str, Any]  # of a line

MOST_PIXELS = 100_000_000
# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ as well.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#555555"
_MARKERS = "osD^vPX<"
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))


@contextmanager
def styled(paper: bool = False) -> Iterator[None]:
    """Our style, leaving the caller's own settings as they were. Sizes are in points."""
    text, line = (7, 0.9) if paper else (9.5, 1.4)
    own: dict[Any, Any] = {
        "text.parse_math": False,  # names from users stay text
        "text.usetex": False,
        "font.family": "DejaVu Sans",
        "grid.color": "#e4e4e4",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "savefig.dpi": 150,
        "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
        "svg.hashsalt": "energy",
        "lines.linewidth": line,
        "lines.markersize": 3.6 * line,
        **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize", "legend.fontsize"), text),
        **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), text),
        **dict.fromkeys(("axes.linewidth", "grid.linewidth"), 0.6 * line),
        **dict.fromkeys(("xtick.major.pad", "ytick.major.pad", "axes.titlepad"), 0.4 * text),
        **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    }
    with mpl.rc_context(sns.axes_style("whitegrid") | own), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def line_style(index: int, patterned: bool = False) -> Style:
    """With `patterned`, fill and dashes differ too, so that a grey print still reads."""
    colour = COLOURS[index % len(COLOURS)]
    return {
        "color": colour,
        "marker": _MARKERS[index % len(_MARKERS)],
        "markeredgecolor": colour,
        "markeredgewidth": 0.75 * mpl.rcParams["lines.linewidth"],
        "markerfacecolor": "white" if patterned and index % 2 else colour,
        "linestyle": _DASHES[index % len(_DASHES)] if patterned else "-",
    }


class Plot(Figure):
    """A figure that needs no pyplot: it keeps its style when saved, and shows in a notebook."""

    caption = ""  # the title and the caveats of a figure of many runs

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with styled():  # ticks are only made now
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


def save_plot(
    plot: Figure, path: str | PathLike[str], dpi: int | None = None, keywords: str = ""
) -> None:
    """Write a png, svg or pdf file, as the name's ending says. `keywords` go in its metadata."""
    ending = Path(path).suffix[1:].lower()
    pixels = plot.get_figwidth() * plot.get_figheight() * (dpi or 0) ** 2
    if ending == "png" and pixels > MOST_PIXELS:
        raise UsageError(
            f"That png would have over {MOST_PIXELS // 10**6} million pixels.",
            "Lower --dpi or --size, or write a pdf.",
        )
    metadata: dict[str, Any] = {"metadata": {"Keywords": keywords}} if keywords else {}
    with writing(path):
        plot.savefig(path, format=ending, dpi=dpi, **metadata)

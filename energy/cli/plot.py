"""`energy plot`."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

from energy.cli import options
from energy.cli.options import PLOT_ENDINGS, new_file, option, switch
from energy.cli.printing import say
from energy.errors import UsageError
from energy.report.plots import facets, style
from energy.store.files import keep_edited, replace_file, writing

_SIZE = re.compile(r"\s*(\d*\.?\d+)\s*[x×,]\s*(\d*\.?\d+)\s*(in|cm|mm)?\s*", re.IGNORECASE)
_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4}
LEAST_DPI, MOST_DPI = 30, 1200


def plot(
    sources: options.SourcesArgument,
    out: Annotated[Path, new_file(PLOT_ENDINGS, "The file to write: png, svg or pdf.")],
    x: Annotated[
        str | None, option("COLUMN", "The x axis. Default: the batch size or request rate.", "--x")
    ] = None,
    y: Annotated[str, option("COLUMN", "The y axis. Default: j_per_token.", "--y")] = "j_per_token",
    hue: Annotated[
        list[str] | None,
        option(
            "COLUMNS",
            "One line for each value, as in model,precision. Default: whatever differs between the "
            "runs.",
        ),
    ] = None,
    col: Annotated[
        list[str] | None, option("COLUMNS", "One column of panels for each value.")
    ] = None,
    row: Annotated[list[str] | None, option("COLUMNS", "One row of panels for each value.")] = None,
    where: options.WhereOption = None,
    boundary: options.BoundaryOption = None,
    paper: Annotated[
        bool, switch("--paper", "Fit a journal's column; write the caption to a file.")
    ] = False,
    size: Annotated[
        str | None, option("WxH", "Width and height: 3.3x2.5 (inches) or 8.5x6cm.")
    ] = None,
    dpi: Annotated[
        int | None, option("N", "A png's resolution. Default: 150; with --paper, 600.")
    ] = None,
) -> None:
    inches = _inches(size) if size is not None else None
    if dpi is not None and not LEAST_DPI <= dpi <= MOST_DPI:
        raise UsageError(f"--dpi cannot be {dpi}.", f"Give {LEAST_DPI} to {MOST_DPI:,}.")
    figure = facets.plot(
        *sources,
        x=x,
        y=y,
        hue=hue or None,
        col=col,
        row=row,
        where=where,
        boundary=boundary,
        paper=paper,
        size=inches,
    )
    if not paper:
        style.save_plot(figure, out, dpi)
        return say(f"Wrote {out}")
    caption, text = out.with_suffix(".caption.txt"), f"{figure.caption}\n"
    mark, earlier = _mark(text.encode()), _marks_beside(out)
    style.save_plot(figure, out, dpi or 600, mark)
    say(f"Wrote {out}")
    if caption.is_file() and _mark(caption.read_bytes()) not in {*earlier, mark}:
        return say(keep_edited(caption, None if mark in earlier else text))
    replace_file(caption, text)
    say(f"Wrote {caption}")


def _mark(caption: bytes) -> str:
    """A picture carries its caption's, which tells an edited caption from an old one."""
    return "caption-" + hashlib.sha256(caption.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _marks_beside(out: Path) -> set[str]:
    pictures = {out, *(out.with_suffix(ending) for ending in PLOT_ENDINGS)}
    with writing(out):
        content = b"".join(path.read_bytes() for path in pictures if path.is_file())
    return {mark.decode() for mark in re.findall(rb"caption-[0-9a-f]{16}", content)}


def _inches(size: str) -> tuple[float, float]:
    if not (match := _SIZE.fullmatch(size)):
        raise UsageError(f"Cannot read --size {size!r}.", "Write it as 3.3x2.5, or 8.5x6cm.")
    per_inch = _PER_INCH[(match[3] or "in").lower()]
    return float(match[1]) / per_inch, float(match[2]) / per_inch

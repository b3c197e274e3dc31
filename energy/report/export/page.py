"""The HTML report: one file that needs nothing else."""

import base64
import io
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from energy.errors import EnergyError, first_line
from energy.findings.comparison import Comparison
from energy.findings.limits import Targets, find_limits
from energy.flags import flag_named, in_order
from energy.report.export.markup import as_bibtex
from energy.report.text.grids import NOTES, Summary
from energy.report.text.methods import Methods, methods_of
from energy.report.text.summary import summarise_run
from energy.results.rows import rows_of
from energy.results.sweeps import one_sweep
from energy.store.folder import MANIFEST, read_manifest
from energy.version import VERSION
from energy.words import plain

if TYPE_CHECKING:
    from energy.report.plots.style import Plot

PAGE = "report.html"
Drawers = Mapping[str, Callable[[], "Plot"]]  # by kind; each raises EnergyError if it lacks data


def sweep_plots(*sweeps: pd.DataFrame, targets: Targets | None = None) -> Drawers:
    kinds = ("energy", "savings", "power")
    drawers = {kind: partial(_draw, "presets", f"plot_{kind}", *sweeps) for kind in kinds}
    return drawers | {"latency": partial(_draw, "presets", "draw_latency", sweeps, targets or {})}


def run_plots(sweep: pd.DataFrame, folder: Path | None, targets: Targets | None = None) -> Drawers:
    return {
        **sweep_plots(sweep, targets=targets),
        "roofline": partial(_draw, "roofline", "plot_roofline", sweep),
        "trace": partial(_trace, sweep, folder),
    }


def comparison_plots(sweeps: list[pd.DataFrame], comparison: Comparison) -> Drawers:
    lines = dict(sweep_plots(*sweeps, targets=comparison.targets))
    rows = list(comparison.chosen.values())
    gaps = {
        "gap" if place == 1 else f"gap {place}": partial(_draw, "gap", "draw_gap", rows[0], row)
        for place, row in enumerate(rows[1:], 1)
    }
    return {"energy": lines.pop("energy"), **(gaps or {"gap": _no_gap}), **lines}


def _no_gap() -> "Plot":
    raise EnergyError("This plot needs two runs within the targets.", "Choose another --kind.")


def _draw(module: str, name: str, *arguments: object) -> "Plot":
    """Imported on first use, so that nothing waits for seaborn until it draws."""
    plot: Plot = getattr(import_module(f"energy.report.plots.{module}"), name)(*arguments)
    return plot


def _trace(sweep: pd.DataFrame, folder: Path | None) -> "Plot":
    if folder is None:
        raise EnergyError("Only a run folder has raw readings.", "Choose another --kind.")
    return _draw("trace", "plot_run_trace", folder, rows_of(sweep))


def page(summary: Summary, drawers: Iterable[Callable[[], "Plot"]], methods: Methods) -> str:
    """Plots that lack their data are left out."""
    import jinja2  # here, because a report in the terminal loads this module too

    images = []
    for draw in drawers:
        with suppress(EnergyError):
            plot, image = draw(), io.BytesIO()
            plot.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
            words = ". ".join(text.get_text().replace("\n", " ") for text in plot.texts)
            images.append((words, base64.b64encode(image.getvalue()).decode()))
    environment = jinja2.Environment(
        autoescape=True, finalize=plain, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        summary=summary,
        images=images,
        flags=[(name, str(flag_named(name))) for name in in_order(summary.flags)],
        notes=NOTES,
        paragraph=methods.paragraph,
        bibtex=as_bibtex(methods).splitlines(),
        version=VERSION,
    )


def write_text(path: Path, text: str) -> None:
    try:
        path.write_text(text + "\n", encoding="utf-8", newline="\n")
    except OSError as error:
        raise EnergyError(f"Cannot write {path}: {error.strerror}.", "Check the folder.") from error


def write_run_page(folder: Path, results: pd.DataFrame) -> None:
    """Write the run folder's report.html, unless the run is complete and has an up-to-date one."""
    path = folder / PAGE
    try:
        manifest = read_manifest(folder)
        fresh = path.exists() and path.stat().st_mtime_ns >= (folder / MANIFEST).stat().st_mtime_ns
        if (
            manifest.status == "complete"
            and fresh
            and path.read_bytes().rstrip().endswith(b"</html>")
        ):
            return
        summary = summarise_run(results, find_limits(results), manifest)
        sweep = one_sweep(results)
        methods = methods_of(sweep, {manifest.run_id: folder})
        write_text(path, page(summary, run_plots(sweep, folder).values(), methods))
    except Exception as error:  # the measurements are stored, and a page can be made again
        logging.getLogger("energy").warning(
            "%s was not written: %s. Try `energy report FOLDER --html FILE`.",
            PAGE,
            plain(first_line(error)),
        )

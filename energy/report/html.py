"""The HTML report: one file that needs nothing else."""

import base64
import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from energy.errors import EnergyError, first_line
from energy.findings.limits import find_limits
from energy.flags import flag_named, in_order
from energy.report.latex import as_bibtex
from energy.report.text.grids import NOTES, Summary
from energy.report.text.methods import Methods, methods_of
from energy.report.text.summary import summarise_run
from energy.results.sweeps import one_sweep
from energy.store.files import writing
from energy.store.folder import MANIFEST, read_manifest
from energy.version import VERSION
from energy.watch.usage import Findings
from energy.words import plain

if TYPE_CHECKING:
    from energy.report.plots.kinds import PlotsByKind

PAGE = "report.html"


def page(summary: Summary, plots: "PlotsByKind", methods: Methods) -> str:
    """Plots that lack their data are left out."""
    import jinja2  # here, because a report in the terminal loads this module too

    images = []
    for draw in plots.values():
        with suppress(EnergyError):
            plot, image = draw(), io.BytesIO()
            plot.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
            words = ". ".join(text.get_text().replace("\n", " ") for text in plot.texts)
            images.append((words, base64.b64encode(image.getvalue()).decode()))
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else plain(value),
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    template = files(__package__).joinpath("page.html.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        summary=summary,
        images=images,
        flags=[(name, str(flag_named(name))) for name in in_order(summary.flags)],
        notes=NOTES,
        paragraph=methods.paragraph,
        bibtex=as_bibtex(methods).splitlines(),
        of_a_sweep=methods.of_a_sweep,
        version=VERSION,
    )


def write_text(path: Path, text: str) -> None:
    with writing(path):
        path.write_text(text + "\n", encoding="utf-8", newline="\n")


def write_run_page(folder: Path, results: pd.DataFrame) -> None:
    """Write the run folder's report.html, unless the run is complete and has an up-to-date one."""
    path = folder / PAGE
    with optional_page():
        manifest = read_manifest(folder)
        fresh = path.exists() and path.stat().st_mtime_ns >= (folder / MANIFEST).stat().st_mtime_ns
        if (
            manifest.status == "complete"
            and fresh
            and path.read_bytes().rstrip().endswith(b"</html>")
        ):
            return
        from energy.report.plots.kinds import run_plots  # seaborn is slow to load

        summary = summarise_run(results, find_limits(results), manifest, folder=folder)
        sweep = one_sweep(results)
        methods = methods_of(sweep, {manifest.run_id: folder})
        write_text(path, page(summary, run_plots(sweep, folder, {}), methods))


def write_watch_page(folder: Path, findings: Findings, summary: Summary) -> None:
    with optional_page():
        from energy.report.plots.traffic import watch_plots

        methods = methods_of(findings.described, {})
        write_text(folder / PAGE, page(summary, watch_plots(findings), methods))


@contextmanager
def optional_page() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the measurements are stored, and a page can be made again
        logging.getLogger("energy").warning(
            "%s was not written: %s. Try `energy report FOLDER --html FILE`.",
            PAGE,
            plain(first_line(error)),
        )

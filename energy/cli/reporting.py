"""What `report` and `compare` do once their options are checked. `energy --help` never loads it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from energy.cli.results import limits_document, show
from energy.cli.showing import write_plot
from energy.cli.terminal import Format, emit, plain, say
from energy.errors import UsageError
from energy.findings import curve
from energy.findings.comparison import compare_runs
from energy.findings.cost import Tariff, tariff_of, with_costs
from energy.findings.limits import Targets, find_limits, targets_of
from energy.findings.selection import select, some_of
from energy.findings.setups import chosen_rows
from energy.readers.logs.options import LogOptions
from energy.report.export import page
from energy.report.export.markup import as_bibtex, paragraph_as_latex
from energy.report.text.comparison import summarise_comparison
from energy.report.text.grids import Summary
from energy.report.text.methods import methods_of
from energy.report.text.summary import summarise_run
from energy.results.columns import conform
from energy.results.formats import to_json
from energy.results.sweeps import one_sweep
from energy.sources.external import apply_power_log
from energy.sources.load import open_run, open_source, open_sources, with_recorded_setup
from energy.sources.runs import folders_of, with_own_names

MOST_COMPARED = 16


@dataclass(frozen=True)
class View:
    """The options that both commands have."""

    most: Mapping[str, float | None]  # as `find_limits` takes them
    tariff: Tariff | None
    plot: Path | None
    kind: str | None
    html: Path | None
    output: Format

    @classmethod
    def of(
        cls, most: Mapping[str, float | None], prices: tuple[float | None, ...], *rest: Any
    ) -> "View":
        return cls(most, tariff_of(*prices), *rest)

    @property
    def targets(self) -> Targets:
        return targets_of(**self.most)

    def priced(self, rows: pd.DataFrame) -> pd.DataFrame:
        return with_costs(rows, self.tariff) if self.tariff else rows

    def write_files(
        self, summary: Summary, drawers: page.Drawers, rows: pd.DataFrame, folders: dict[str, Path]
    ) -> None:
        if self.plot:
            write_plot(self.plot, self.kind, drawers)
        if self.html:
            html = page.page(summary, drawers.values(), methods_of(rows, folders))
            page.write_text(self.html, html)
            say(f"Wrote {self.html}")


def show_report(
    source: str,
    run: str | None,
    part: tuple[str | None, str | None],
    predicted: tuple[int, ...],
    whole: bool,
    view: View,
) -> None:
    """`part` is a boundary and a workload. With `whole`, CSV and JSON hold the others too."""
    found = open_run(source, run)
    results, folder, manifest = found.results, found.folder, found.manifest
    folders = folders_of([found])
    sweep = one_sweep(results, *part)
    if predicted:
        sweep = curve.predict(sweep, predicted)
    limits = find_limits(sweep, None, **view.most)
    summarise = partial(summarise_run, results, limits, manifest, sweep=sweep, tariff=view.tariff)
    if view.plot or view.html:
        view.write_files(summarise(), page.run_plots(sweep, folder, view.targets), sweep, folders)
    rows = view.priced(results if whole and not predicted else sweep)
    show(summarise(folder=folder), rows, view.output, folder, limits=limits_document(limits))


def show_methods(
    source: str, run: str | None, boundary: str | None, workload: str | None, output: str
) -> None:
    runs = open_sources([source])
    results = with_recorded_setup(runs)
    for option, name, value in (("--run", "run_id", run), ("--workload", "workload", workload)):
        results = select(results, {name: value} if value else {}, option)
    methods = methods_of(chosen_rows(results, (), boundary, False), folders_of(runs))
    if output == "json":
        emit(to_json({"methods": methods.paragraph, "bibtex": as_bibtex(methods)}))
    else:
        paragraph = paragraph_as_latex(methods) if output == "latex" else plain(methods.paragraph)
        emit(f"{paragraph}\n\n{as_bibtex(methods)}\n")


def with_log(
    source: str,
    run: str | None,
    power_log: Path,
    out: Path | None,
    offset_s: float | None,
    reading: dict[str, Any],
) -> tuple[str, str]:
    """The new run folder, and the boundary that the log gave it."""
    if not (folder := open_run(source, run).folder):
        raise UsageError(
            f"--power-log needs the times of a run's windows, and {source} is not a run folder.",
            "Name a folder that `energy run` wrote, or use `energy integrate`.",
        )
    applied = apply_power_log(folder, power_log, out, LogOptions(**reading), offset_s=offset_s)
    for note in applied.notes:
        say(note)
    return str(applied.folder), applied.boundary


def show_comparison(
    sweeps: list[pd.DataFrame], folders: dict[str, Path], at: list[int | None], view: View
) -> None:
    comparison = compare_runs(sweeps, at, view.targets)
    summary = summarise_comparison(comparison, view.tariff)
    view.write_files(summary, page.comparison_plots(sweeps, comparison), pd.concat(sweeps), folders)
    more: dict[str, Any] = {
        "gaps": [asdict(gap) for gap in comparison.gaps],
        "crossovers": [asdict(one) for found in comparison.crossings.values() for one in found],
    }
    if view.targets:
        more["fast_enough"] = limits_document(comparison.limits)
    rows = conform(pd.DataFrame(list(comparison.chosen.values())))
    show(summary, view.priced(rows), view.output, None, **more)


def sweeps_to_compare(
    sources: list[str], wanted: list[str], boundary: str | None
) -> tuple[list[pd.DataFrame], dict[str, Path]]:
    """Every run of every source, each under a name of its own, and the folders of those names."""
    picked = []
    seen: set[str] = set()
    for source in sources:
        found = {run.name: run for run in open_source(source)}
        names = [name for name in wanted if name in found] if wanted and len(found) > 1 else found
        if not names:
            raise UsageError(f"No --run names a run in {source}.", f"It has {some_of(found)}.")
        picked += [found[name] for name in names]
        seen |= found.keys()
    runs = with_own_names(picked)  # a run may be held against itself, at another batch size
    if unknown := [name for name in wanted if name not in seen]:
        raise UsageError(f"There is no run {unknown[0]!r} in these sources.", "Check its run_id.")
    if not 2 <= len(runs) <= MOST_COMPARED:
        raise UsageError(
            f"A comparison takes 2 to {MOST_COMPARED} runs, not {len(runs)}.",
            "Pick runs with --run, or use `energy table` and `energy plot`."
            if len(runs) > 1
            else "Name another, or use `energy report`.",
        )
    has = [boundary if any(r["boundary"] == boundary for r in run.rows) else None for run in runs]
    if boundary and not any(has):
        raise UsageError(f"None of these runs has the boundary {boundary!r}.", "Leave it out.")
    return list(map(one_sweep, (run.results for run in runs), has)), folders_of(runs)

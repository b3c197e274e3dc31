"""`energy compare`."""

from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

from energy.cli.options import (
    BoundaryOption,
    FileGroup,
    Format,
    FormatOption,
    PriceGroup,
    SourcesArgument,
    TargetGroup,
    option,
    plot_kind,
    with_groups,
)
from energy.cli.results import limits_document, show, write_files
from energy.errors import UsageError
from energy.findings.comparison import compare_runs
from energy.findings.cost import tariff_of, with_costs
from energy.findings.limits import targets_of
from energy.findings.selection import some_of
from energy.report.text.comparison import summarise_comparison
from energy.results.rows import table_of
from energy.results.sweeps import one_sweep
from energy.sources.load import open_source
from energy.sources.runs import folders_of, with_own_names

MOST_COMPARED = 16


@dataclass(frozen=True)
class CompareFiles(FileGroup):
    kind: Annotated[str | None, plot_kind("energy", "gap", "savings", "power", "latency")] = None


@with_groups
def compare(
    *,
    sources: SourcesArgument,
    run: Annotated[
        list[str] | None, option("ID", "A run to pick out of a table of several. Repeat it.")
    ] = None,
    at: Annotated[
        str | None, option("SIZES", "A batch for each run, as in 1,best. Default: the cheapest.")
    ] = None,
    boundary: BoundaryOption = None,
    targets: TargetGroup,
    prices: PriceGroup,
    files: CompareFiles,
    output: FormatOption = Format.table,
) -> None:
    most, tariff = targets_of(**asdict(targets)), tariff_of(*astuple(prices))
    if at is not None and most:
        raise UsageError("--at and a latency target both choose the load.", "Give one of them.")
    sweeps, folders = _open_sweeps(sources, run or [], boundary)
    comparison = compare_runs(sweeps, _batches(at, len(sweeps)), most)
    summary = summarise_comparison(comparison, tariff)
    if files.plot or files.html:
        from energy.report.plots.kinds import comparison_plots  # seaborn is slow to load

        plots = comparison_plots(sweeps, comparison)
        write_files(files, summary, plots, pd.concat(sweeps), folders)
    more: dict[str, Any] = {
        "gaps": [asdict(gap) for gap in comparison.gaps],
        "crossovers": [asdict(one) for found in comparison.crossings.values() for one in found],
    }
    if most:
        more["fast_enough"] = limits_document(comparison.limits)
    rows = table_of(comparison.chosen.values())
    show(summary, with_costs(rows, tariff) if tariff else rows, output, None, **more)


def _batches(at: str | None, runs: int) -> list[int | None]:
    """One size serves for all runs."""
    words = ["best"] if at is None else at.lower().replace(",", " ").split()
    readable = all(word == "best" or (word.isdecimal() and len(word) < 10) for word in words)
    if not readable or len(words) not in (1, runs):
        raise UsageError(
            f"Cannot read --at {at!r} for {runs} runs.",
            "Give one batch size for all, or one for each; `best` is a run's cheapest.",
        )
    return [None if word == "best" else int(word) for word in words] * (runs // len(words))


def _open_sweeps(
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

"""`energy report`."""

from dataclasses import asdict, astuple, dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from energy.cli.load import PLOT, LoadGroup, show_load
from energy.cli.options import (
    FileGroup,
    Format,
    LogGroup,
    PriceGroup,
    RunOption,
    TargetGroup,
    option,
    plot_kind,
    refuse_given,
    switch,
    with_groups,
)
from energy.cli.printing import emit, say
from energy.cli.results import limits_document, show, write_files
from energy.cli.traffic import show_watch
from energy.cli.tuning import PLOT as SETTINGS_PLOT
from energy.cli.tuning import SlowdownOption, best_document, report_tuning
from energy.errors import UsageError
from energy.findings import curve
from energy.findings.cost import tariff_of, with_costs
from energy.findings.limits import find_limits, targets_of
from energy.findings.selection import select, some_of
from energy.findings.setups import chosen_rows
from energy.report.latex import as_bibtex, paragraph_as_latex
from energy.report.text.methods import methods_of
from energy.report.text.summary import summarise_run
from energy.report.text.tuning import best_line
from energy.results.formats import to_json
from energy.results.sweeps import one_sweep
from energy.settings.batches import parse_batches
from energy.sources.load import one_run, open_run, open_source, open_sources
from energy.sources.origins import with_origins
from energy.sources.runs import folders_of
from energy.sources.services import parse_idle
from energy.sources.sides import Side, open_sides
from energy.sources.tunings import find_tuning
from energy.tune.folder import holds_tune
from energy.watch.folder import holds_watch, open_watch
from energy.words import plain


class ReportFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    latex = "latex"


@dataclass(frozen=True)
class ReportFiles(FileGroup):
    kind: Annotated[
        str | None,
        plot_kind(
            "energy",
            "savings",
            "power",
            "latency",
            "roofline",
            "trace",
            "batches",
            PLOT,
            SETTINGS_PLOT,
        ),
    ] = None


@with_groups
def report(
    *,
    source: Annotated[
        str, typer.Argument(help="A run's folder or zip, a table (- is stdin), or a shipped id.")
    ],
    run: RunOption = None,
    boundary: Annotated[
        str | None, option("NAME", "gpu, chip, module, system or wall. Default: the main one.")
    ] = None,
    workload: Annotated[str | None, option("NAME", "The workload to pick out of several.")] = None,
    targets: TargetGroup,
    predict: Annotated[str | None, option("SIZES", "Add rows from a fitted curve: 16,32.")] = None,
    max_slowdown: SlowdownOption = None,
    load: LoadGroup,
    prices: PriceGroup,
    files: ReportFiles,
    methods: Annotated[
        bool, switch("--methods", "Print a methods paragraph, and BibTeX. Takes a study.")
    ] = False,
    output: Annotated[
        ReportFormat, typer.Option("--format", help="How to print it; latex is for --methods.")
    ] = ReportFormat.table,
    power_log: Annotated[
        Path | None, option("LOG", "Add this meter's log to a copy of the run, as --boundary.")
    ] = None,
    out: Annotated[Path | None, option("DIR", "That copy's folder. Default: under runs/.")] = None,
    offset: Annotated[
        float | None, option("S", "Seconds to add to the log's times to get the run's.")
    ] = None,
    log: LogGroup,
) -> None:
    predicted = _sizes(predict)
    load.check(files, predict=predict, methods=methods or None, max_slowdown=max_slowdown)
    if not power_log:
        unused = asdict(log) | {"out": out, "offset": offset}
        refuse_given(unused, "belongs to --power-log.", "Add --power-log LOG, or leave it out.")
    if methods:
        unused = asdict(targets) | asdict(prices) | {"predict": predict} | asdict(files)
        unused |= {"max_slowdown": max_slowdown, "format csv": output if output == "csv" else None}
        refuse_given(unused, "does not go with --methods.", "Use two commands.")
    elif output is ReportFormat.latex:
        raise UsageError("--format latex is for --methods.", "`energy table` writes LaTeX tables.")
    # Unless a part of the run is asked for, CSV and JSON hold all its boundaries and workloads.
    whole = not predicted and (power_log or not (boundary or workload))
    if power_log:
        from energy.sources.power_log import apply_power_log  # only a log waits for scipy.signal

        original, options = _run_folder(source, run), log.log_options(boundary)
        applied = apply_power_log(original, power_log, out, options, offset_s=offset)
        for note in applied.notes:
            say(note)
        source, run, boundary = str(applied.folder), None, applied.boundary
    if methods:
        return _print_methods(source, run, boundary, workload, output)

    tariff, path = tariff_of(*astuple(prices)), Path(source).expanduser()
    if load.rate:
        side = _one_setup(source, run, boundary, workload)
        return show_load([side], load, targets_of(**asdict(targets)), tariff, files, Format(output))
    asks_more = predicted or boundary or workload or any(astuple(targets)) or max_slowdown
    if holds_watch(path) and not asks_more:
        idle_w, *more = parse_idle(load.idle_w) or [None]
        if more or idle_w == 0:
            raise UsageError("A watch takes one --idle-w, above zero.", "Write it as 70 or 2.5.")
        findings = open_watch(path, idle_w)
        return show_watch(
            findings.of_run(run) if run else findings, path, tariff, files, Format(output)
        )
    why = "needs --rate, or a watch's folder with no other choices."
    refuse_given({"idle_w": load.idle_w}, why, "Leave it out.")

    runs = open_source(source)
    tuning, behind = find_tuning(source, runs, run, boundary, workload, max_slowdown)
    is_of_all = not run and bool(runs[1:] or holds_tune(path))
    if (tuning and is_of_all) or max_slowdown is not None or files.kind == SETTINGS_PLOT:
        unused = asdict(targets) | asdict(prices) | {"predict": predict}
        refuse_given(unused, "is for one run.", "Choose one with --run, without --max-slowdown.")
        return report_tuning(source, tuning, runs, behind, files, Format(output))

    found = one_run(runs, source, run)
    results, folder = found.results, found.folder
    sweep = one_sweep(results, boundary, workload)
    if predicted:
        sweep = curve.predict(sweep, predicted)
    limits = find_limits(sweep, None, **asdict(targets))
    summarise = partial(
        summarise_run, results, limits, found.manifest, sweep=sweep, tariff=tariff, folder=folder
    )
    if files.plot or files.html:
        from energy.report.plots.kinds import run_plots  # seaborn is slow to load

        plots = run_plots(sweep, folder, targets_of(**asdict(targets)))
        write_files(files, summarise(), plots, sweep, folders_of([found]))
    rows = results if whole else sweep
    rows = with_costs(rows, tariff) if tariff else rows
    summary, keys = summarise(given={}), dict[str, object](limits=limits_document(limits))
    if tuning:
        summary.details.insert(0, best_line(tuning))
        keys |= best_document(tuning)
    show(summary, rows, Format(output), folder, **keys)


def _sizes(predict: str | None) -> tuple[int, ...]:
    if predict is None:
        return ()
    remedy = "Give batch sizes, as in 16,32 or 16..64x2."
    try:
        sizes = parse_batches(predict)
    except UsageError as error:
        raise UsageError(error.cause.replace("--batch", "--predict"), remedy) from None
    if sizes is None:
        raise UsageError("--predict does not take `auto`.", remedy)
    return sizes


def _one_setup(source: str, run: str | None, boundary: str | None, workload: str | None) -> Side:
    """Replicates are pooled."""
    where = {"workload": workload} if workload else {}
    first, *others = open_sides(
        [source], [run] if run else [], where, boundary, by_source=True, generating=True
    )
    if others:
        names = some_of(side.runs[0].name for side in (first, *others))
        raise UsageError(
            f"{source} holds several set-ups.", f"Use `energy compare`, or pick a --run: {names}."
        )
    return first


def _run_folder(source: str, run: str | None) -> Path:
    if not (folder := open_run(source, run).folder):
        raise UsageError(
            f"--power-log needs the times of a run's windows, and {source} is not a run folder.",
            "Name a folder that `energy run` wrote, or use `energy integrate`.",
        )
    return folder


def _print_methods(
    source: str, run: str | None, boundary: str | None, workload: str | None, output: str
) -> None:
    runs = open_sources([source])
    results = with_origins(runs)
    for flag, name, value in (("--run", "run_id", run), ("--workload", "workload", workload)):
        results = select(results, {name: value} if value else {}, flag)
    methods = methods_of(chosen_rows(results, (), boundary, False), folders_of(runs))
    if output == "json":
        emit(to_json({"methods": methods.paragraph, "bibtex": as_bibtex(methods)}))
    else:
        paragraph = paragraph_as_latex(methods) if output == "latex" else plain(methods.paragraph)
        emit(f"{paragraph}\n\n{as_bibtex(methods)}\n")

"""`energy integrate`."""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from energy.cli.options import (
    PLOT_ENDINGS,
    Format,
    FormatOption,
    LogGroup,
    TokensOption,
    new_file,
    option,
    with_groups,
)
from energy.cli.printing import emit, out, print_flags, print_lines, say, table_lines
from energy.errors import EnergyError, UsageError
from energy.flags import join_flags
from energy.power.sensor import BOUNDARIES
from energy.readers.logs.integrate import (
    LogEnergy,
    LogWindow,
    check_spelling,
    find_window,
    integrate_log,
)
from energy.readers.logs.log import PowerLog
from energy.readers.logs.read import read_log
from energy.results.formats import to_csv, to_json
from energy.words import figure, plain


@with_groups
def integrate(
    *,
    path: Annotated[
        Path,
        typer.Argument(
            metavar="LOG",
            readable=False,
            help="Text, JSON, .xlsx or a compressed file; - reads standard input.",
        ),
    ],
    start: Annotated[
        str | None,
        option(
            "T",
            "Start at this clock time, or this many seconds into the log. A negative number counts "
            "from its end.",
            "--from",
        ),
    ] = None,
    end: Annotated[str | None, option("T", "End there, in the same forms.", "--to")] = None,
    tokens: TokensOption = None,
    boundary: Annotated[
        str | None, option("NAME", "What the log covers: gpu, chip, module, system or wall.")
    ] = None,
    plot: Annotated[
        Path | None, new_file(PLOT_ENDINGS, "Plot the power to a png, svg or pdf file.")
    ] = None,
    reading: LogGroup,
    output: FormatOption = Format.table,
) -> None:
    """It reads nvidia-smi (CSV, dmon, -q or its screen), powermetrics, macmon, tegrastats,
    turbostat, GPU-Z, Intel Power Gadget, EnergiBridge, CodeCarbon, MLPerf's spl.txt, Home
    Assistant's history, and any table with a time and a power or an energy counter.
    """
    options = reading.log_options(boundary)
    if tokens and tokens > 1e18:
        raise UsageError("--tokens is too large.", "Give the number of tokens in the window.")
    check_spelling(start, "--from")
    check_spelling(end, "--to")
    log = read_log(path.expanduser(), options)
    window = find_window(log, start, end, options)
    energy = integrate_log(log, window)
    if tokens and energy.partial:
        raise EnergyError(
            f"{path} has a gap in its readings, so it misses some of the tokens' energy.",
            "Leave out --tokens to see where the gap is. Then choose a --from and --to that avoid "
            "it, and give the tokens of that time.",
        )
    if output is Format.table:
        _print(log, window, energy, tokens)
    else:
        _emit(log, window, energy, tokens, output)
    if plot:
        _plot(log, window, energy, path.name, plot)


def _emit(
    log: PowerLog, window: LogWindow, energy: LogEnergy, tokens: int | None, output: Format
) -> None:
    record = {
        "joules": energy.joules,
        "seconds": energy.seconds,
        "power_w": energy.power_w,
        **({"j_per_token": energy.joules / tokens} if tokens else {}),
        "meter": log.format,
        "boundary": log.boundary,
    }
    flags = join_flags(energy.flags)
    if output is Format.csv:
        emit(to_csv(pd.DataFrame([record | {"flags": flags}])))
        for note in (log.columns_used, *energy.notes):
            say(note)
        return
    rails = [
        {name: getattr(rail, name) for name in ("name", "joules", "seconds", "power_w", "counted")}
        for rail in energy.rails
    ]
    details = {
        "flags": flags.split(";") if flags else [],
        "time_column": log.time_column,
        "power_columns": log.power_columns,
        "from": log.clock.spell(window.start_s),
        "to": log.clock.spell(window.end_s),
        "rails": rails,
        "notes": energy.notes,
    }
    emit(to_json(record | details))


def _plot(log: PowerLog, window: LogWindow, energy: LogEnergy, name: str, path: Path) -> None:
    from energy.report.plots.style import save_plot  # only a plot waits for matplotlib
    from energy.report.plots.trace import ShadedInterval, plot_trace

    notes = [f"{name}: {log.format}. {_covers(log)}", f"Shaded: {_total(energy)}"]
    if energy.flags:
        notes.append(f"Flags: {join_flags(energy.flags).replace(';', ', ')}.")
    traces = {rail: log.traces[rail] for rail in log.counted}
    shaded = [ShadedInterval(window.start_s, window.end_s)]
    save_plot(plot_trace(traces, shaded, notes=notes, origin_s=log.start_s), path)
    say(f"Wrote {path}")


def _print(log: PowerLog, window: LogWindow, energy: LogEnergy, tokens: int | None) -> None:
    out.print(plain(log.columns_used))
    if log.clock.kind != "elapsed":
        out.print(f"From {log.clock.spell(window.start_s)} to {log.clock.spell(window.end_s)}.")
    if len(energy.rails) > 1:
        rows = [["Device or rail", "Energy (J)", "Mean (W)", "Counted"]]
        for rail in energy.rails:
            counted = "yes" if rail.counted else "no"
            rows.append([rail.name, figure(rail.joules), figure(rail.power_w), counted])
        print_lines(["", *table_lines(rows, left=1)])
    out.print()
    out.print(_total(energy), style="bold")
    if tokens:
        out.print(f"{figure(energy.joules / tokens)} J per token.")
    out.print(_covers(log))
    for note in energy.notes:
        out.print(plain(note))
    print_flags(energy.flags)


def _total(energy: LogEnergy) -> str:
    return (
        f"{figure(energy.joules)} J in {figure(energy.seconds)} s, at {figure(energy.power_w)} W."
    )


def _covers(log: PowerLog) -> str:
    if log.boundary is None:
        return (
            "The log does not say which parts of the machine it covers. Add --boundary to say so."
        )
    return f"Boundary: {log.boundary}, covering {BOUNDARIES[log.boundary]}."

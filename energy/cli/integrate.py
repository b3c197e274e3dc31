"""`energy integrate`."""

from pathlib import Path
from typing import Annotated

import typer

from energy.cli import log_options as shared
from energy.cli.showing import check_plot_path
from energy.cli.terminal import Format, FormatOption
from energy.errors import UsageError
from energy.readers.logs.options import LogOptions


def integrate(
    path: Annotated[Path, typer.Argument(metavar="LOG", readable=False, show_default=False)],
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="T",
            help="A clock time, or seconds from the start; if negative, from the end.",
        ),
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="T", help="Likewise.")] = None,
    tokens: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Also give the energy per token."),
    ] = None,
    boundary: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="What the log covers: gpu, chip, module, system or wall."
        ),
    ] = None,
    period: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds between readings that have no times.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the power to a png, svg or pdf file.")
    ] = None,
    column: shared.ColumnOption = None,
    device: shared.DeviceOption = None,
    devices: shared.DevicesOption = None,
    time_column: shared.TimeColumnOption = None,
    time_unit: shared.TimeUnitOption = None,
    zone: shared.ZoneOption = None,
    dates: shared.DatesOption = None,
    decimal: shared.DecimalOption = None,
    output: FormatOption = Format.table,
) -> None:
    """Find the energy in a power log.

    Reads nvidia-smi (CSV, dmon, -q or its screen), powermetrics, macmon, tegrastats, turbostat,
    GPU-Z, Intel Power Gadget, EnergiBridge, CodeCarbon, MLPerf's spl.txt, and any table with a
    time and a power or an energy counter. LOG may be text, JSON, .xlsx or compressed, or - for
    standard input.
    """
    options = LogOptions(
        column=tuple(column or ()),
        device=tuple(device or ()),
        devices=devices,
        boundary=boundary,
        period=period,
        time_column=time_column,
        time_unit=time_unit,
        zone=zone,
        dates=dates,
        decimal=decimal,
    )
    if tokens and tokens > 1e18:
        raise UsageError("--tokens is too large.", "Give the number of tokens in the window.")
    check_plot_path(plot)

    from energy.cli.log_energy import plot_energy, show_energy
    from energy.readers.logs.integrate import check_spelling, find_window, integrate_log
    from energy.readers.logs.read import read_log

    check_spelling(start, "--from")
    check_spelling(end, "--to")
    log = read_log(path.expanduser(), options)
    window = find_window(log, start, end, options)
    energy = integrate_log(log, window)
    show_energy(log, window, energy, tokens, output)
    if plot:
        plot_energy(log, window, energy, path.name, plot)

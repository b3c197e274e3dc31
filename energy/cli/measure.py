"""`energy measure`."""

import shutil
import signal
import subprocess
import sys
from typing import Annotated

import pandas as pd
import typer

from energy.cli import options
from energy.cli.options import Format, option
from energy.cli.printing import emit, out, print_flags
from energy.errors import EnergyError
from energy.flags import SPOILS, VOIDS, marks_of, with_effect
from energy.metering import measure as metering
from energy.power.sensor import BOUNDARIES
from energy.results.formats import to_csv, to_json
from energy.words import figure

CONTEXT_SETTINGS = {"allow_interspersed_args": False}  # what follows the command is its own


def measure(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="The program to run, with its arguments."),
    ],
    tokens: options.TokensOption = None,
    meter: Annotated[
        str | None,
        option(
            "NAMES",
            "Power sensors that `energy doctor` lists. Default: that of the device which the "
            "command uses.",
        ),
    ] = None,
    boundary: options.CoversOption = None,
    gpus: Annotated[
        str | None,
        option("LIST", "The GPUs whose power counts. Default: those that the command uses."),
    ] = None,
    prometheus: options.PrometheusOption = None,
    query: options.QueryOption = None,
    output: options.FormatOption = Format.table,
) -> None:
    program = shutil.which(command[0])
    if not program:
        raise EnergyError(
            f"There is no program called {command[0]}.",
            "Check its name. For a pipeline, use `energy measure -- sh -c '...'`.",
        )
    status = None
    try:
        with metering.measure(
            meter, boundary=boundary, gpus=gpus, prometheus=prometheus, query=query
        ) as reading:
            status = _run([program, *command[1:]], quiet=output is not Format.table)
    except EnergyError as error:
        error.exit_status = status or error.exit_status
        raise
    _show(reading, tokens, output)
    raise typer.Exit(status or int(bool(with_effect(SPOILS, reading.flags))))


def _run(command: list[str], quiet: bool) -> int:
    """Run it to its end. With `quiet`, it prints to standard error, leaving ours for the data."""
    try:
        child = subprocess.Popen(command, stdout=sys.stderr if quiet else None)
    except OSError as error:
        raise EnergyError(
            f"Cannot start {command[0]}: {error.strerror}.", "Check that it runs by itself."
        ) from error
    # The terminal sends Ctrl-C to the command too, and what to do about it is its own choice.
    on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    try:
        status = child.wait()
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGTERM, on_terminate)
    return status if status >= 0 else 128 - status


def _show(reading: metering.Measurement, tokens: int | None, output: Format) -> None:
    per_token = reading.joules / tokens if tokens and reading.joules is not None else None
    record = {
        "joules": reading.joules,
        "seconds": reading.seconds,
        "power_w": reading.power_w,
        **({"j_per_token": per_token} if tokens else {}),
        "meter": reading.meter,
        "boundary": reading.boundary,
    }
    if output is Format.json:
        emit(to_json(record | {"flags": reading.flags}))
        return
    if output is Format.csv:
        emit(to_csv(pd.DataFrame([record | {"flags": ";".join(reading.flags)}])))
        return
    marks = ["estimated"] if "estimated" in reading.flags else []
    marks += marks_of(with_effect(VOIDS, reading.flags))
    mark = f" ({'; '.join(marks)})" if marks else ""
    if reading.joules is None:
        out.print(f"{figure(reading.seconds)} s; energy was not measured.")
    else:
        out.print(
            f"{figure(reading.joules)} J{mark} in {figure(reading.seconds)} s, "
            f"at {figure(reading.power_w)} W{mark}.",
            style="bold",
        )
    if per_token is not None:
        out.print(f"{figure(per_token)} J per token{mark}.")
    if reading.boundary:
        out.print(f"Meter: {reading.meter}, covering {BOUNDARIES[reading.boundary]}.")
    print_flags(reading.flags)

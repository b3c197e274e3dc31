"""Printing and plotting the energy in a log."""

from pathlib import Path

import pandas as pd
from rich.table import Table

from energy.cli.lines import print_flags
from energy.cli.terminal import Format, emit, out, plain, say
from energy.flags import join_flags
from energy.power.sensor import BOUNDARIES
from energy.readers.logs.integrate import Energy, Window
from energy.readers.logs.log import PowerLog
from energy.results.formats import to_csv, to_json
from energy.words import figure


def show_energy(
    log: PowerLog, window: Window, energy: Energy, tokens: int | None, output: Format
) -> None:
    if output is Format.table:
        _print(log, window, energy, tokens)
        return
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


def plot_energy(log: PowerLog, window: Window, energy: Energy, name: str, path: Path) -> None:
    from energy.report.plots.style import save_plot
    from energy.report.plots.trace import Stretch, plot_trace

    notes = [f"{name}: {log.format}. {_covers(log)}", f"Shaded: {_total(energy)}"]
    if energy.flags:
        notes.append(f"Flags: {join_flags(energy.flags).replace(';', ', ')}.")
    traces = {rail: log.traces[rail] for rail in log.counted}
    shaded = [Stretch(window.start_s, window.end_s)]
    save_plot(plot_trace(traces, shaded, notes=notes, origin_s=log.start_s), path)
    say(f"Wrote {path}")


def _print(log: PowerLog, window: Window, energy: Energy, tokens: int | None) -> None:
    out.print(plain(log.columns_used))
    if log.clock.kind != "elapsed":
        out.print(f"From {log.clock.spell(window.start_s)} to {log.clock.spell(window.end_s)}.")
    if len(energy.rails) > 1:
        table = Table(box=None, pad_edge=False)
        table.add_column("Device or rail", overflow="fold")
        for heading in ("Energy (J)", "Mean (W)", "In total"):
            table.add_column(heading, justify="right", no_wrap=True)
        for rail in energy.rails:
            counted = "yes" if rail.counted else "no"
            table.add_row(plain(rail.name), figure(rail.joules), figure(rail.power_w), counted)
        out.print()
        out.print(table)
    out.print()
    out.print(_total(energy), style="bold")
    if tokens:
        out.print(f"{figure(energy.joules / tokens)} J per token.")
    out.print(_covers(log))
    for note in energy.notes:
        out.print(plain(note))
    print_flags(energy.flags)


def _total(energy: Energy) -> str:
    return (
        f"{figure(energy.joules)} J in {figure(energy.seconds)} s, at {figure(energy.power_w)} W."
    )


def _covers(log: PowerLog) -> str:
    if log.boundary is None:
        return "The log does not say what it covers; --boundary states it."
    return f"Boundary: {log.boundary}, covering {BOUNDARIES[log.boundary]}."

"""`energy doctor`."""

import math
import shutil
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from energy.backend import find_backend, loadable, meter_traits, registered
from energy.cli.options import Format, FormatOption, PrometheusOption, QueryOption
from energy.cli.printing import emit, labelled, out, print_flags, print_lines, wrap
from energy.control import left_behind
from energy.errors import EnergyError
from energy.metering import diagnosis
from energy.metering.diagnosis import Diagnosis
from energy.results.formats import to_csv, to_json
from energy.settings import Settings
from energy.sweep.apps import app_models, routed
from energy.words import command_line, figure, listed, plain, size


def doctor(
    prometheus: PrometheusOption = None,
    query: QueryOption = None,
    output: FormatOption = Format.table,
) -> None:
    # Meters first: loading torch would raise the idle readings.
    meters = [
        diagnosis.try_meter(name, Settings(meter=(name,), prometheus=prometheus, query=query))
        for name in registered("meter")
    ]
    backends, versions = diagnosis.try_backends(), diagnosis.versions()
    engines = [diagnosis.try_engine(name) for name in registered("engine")]
    auto = find_backend("auto").name
    groups = {"backends": backends, "engines": engines, "meters": meters}
    launched = [one for one in engines if getattr(loadable("engine").get(one.name), "detect", None)]
    models, arguments = _try_models(), None
    if usable := [one for one in models if one.works]:
        arguments = ["--model", usable[0].name]
    elif any(one.name == auto and one.works for one in backends):
        arguments = []
    elif others := [one for one in launched if one.works]:
        arguments = ["--engine", others[0].name]
    command = None if arguments is None else command_line(*_program(), "run", *arguments)
    groups["models"] = models
    if unrestored := [Diagnosis("gpu", False, one.cause, one.remedy) for one in left_behind()]:
        groups["settings"] = unrestored
    if output is Format.json:
        found = {kind: [asdict(finding) for finding in group] for kind, group in groups.items()}
        emit(to_json({"versions": versions, "auto": auto, **found, "command": command}))
    elif output is Format.csv:
        rows = [(k[:-1], f.name, f.works, _describe(f)) for k, g in groups.items() for f in g]
        emit(to_csv(pd.DataFrame(rows, columns=["kind", "name", "works", "detail"], dtype=str)))
    else:
        print_lines(labelled([(name, str(value)) for name, value in versions.items()]))
        said: set[str] = set()
        _print_group(f"Backends (auto takes {auto})", backends, said)
        _print_group("Engines", engines, said)
        _print_group("Meters", meters, said)
        if models:
            _print_group("Models of Ollama and LM Studio", models, said)
        sensors = [one for one in meters if one.is_there and not meter_traits(one.name).estimates]
        if flags := {flag for sensor in sensors for flag in sensor.flags}:
            out.print()
            print_flags(flags)
        for one in unrestored:
            print_lines(["", *wrap(one.detail), one.remedy], "bold")
        print_lines(["", *wrap(_sensor_verdict(sensors))])
        if command:
            print_lines(["To measure this machine, run:", f"  {plain(command)}"], "bold")
        else:
            remedy = [*models, *launched][0].remedy
            print_lines(wrap(f"Nothing here can run a model yet. {remedy}"), "bold")


def _try_models() -> list[Diagnosis]:
    """The best for a first run comes first: small, and by its file, which takes any batch."""
    found: list[tuple[bool, float, Diagnosis]] = []
    for model in app_models():
        about = f"{model.app}, {size(model.size_bytes)}"
        try:
            options = routed({"model": model.name})[0]
        except EnergyError as error:
            tried = Diagnosis(model.name, False, f"{about}. {error.cause}", error.remedy)
            found.append((True, math.inf, tried))
        else:
            served = "url" in options
            way = "through its server" if served else f"by its file, on {options.get('engine')}"
            tried = Diagnosis(model.name, True, f"{about}, {way}")
            found.append((served, model.size_bytes, tried))
    return [one for *_, one in sorted(found, key=lambda ranked: ranked[:2])]


def _sensor_verdict(sensors: list[Diagnosis]) -> str:
    if working := [one.name for one in sensors if one.works]:
        return f"Power can be measured here, with {listed(working)}."
    if failing := [one.name for one in sensors if not meter_traits(one.name).chosen_by]:
        return f"There is a power sensor, but it cannot be read yet: see {listed(failing)} above."
    return "This machine has no power sensor, so speed is measured and energy is only estimated."


def _program() -> list[str]:
    """How the user calls us. After `make run`, the environment is not on PATH."""
    if Path(sys.argv[0]).name == "__main__.py":
        return [sys.executable, "-m", "energy"]
    on_path = shutil.which("energy")
    return [
        "energy" if on_path and Path(on_path).parent == Path(sys.argv[0]).parent else sys.argv[0]
    ]


def _print_group(title: str, findings: list[Diagnosis], remedies: set[str]) -> None:
    """A remedy is given once: `remedies` collects those so far."""
    out.print(f"\n{title}", style="bold")
    width = max(len(finding.name) for finding in findings)
    lines = []
    for one in sorted(findings, key=lambda finding: not finding.works):
        text = _describe(replace(one, remedy="") if one.remedy in remedies else one)
        lines.append((f"{one.name:{width}}  {'works' if one.works else 'no'}", text))
        remedies.add(one.remedy)
    print_lines(labelled(lines))


def _describe(finding: Diagnosis) -> str:
    parts = [finding.detail.rstrip("."), finding.remedy.rstrip(".")]
    if finding.idle_w:
        readings = (f"{figure(watts)} W ({name})" for name, watts in finding.idle_w.items())
        averaged = f", averaged over {finding.average_s:g} s" if finding.average_s else ""
        parts += [f"Now {', '.join(readings)}", f"Updates every {finding.update_s:g} s{averaged}"]
        parts.append(", ".join(f"{name} {value}" for name, value in (finding.facts or {}).items()))
        parts.append(f"Flags: {', '.join(finding.flags)}" if finding.flags else "")
    return plain(". ".join(filter(None, parts)) + ".")

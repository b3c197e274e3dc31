"""`energy doctor`."""

from dataclasses import asdict

import pandas as pd

from energy.backend import find_backend, registered
from energy.cli.options import Format, FormatOption, PrometheusOption, QueryOption
from energy.cli.printing import emit, labelled, out, print_flags, print_lines, wrap
from energy.control import left_behind
from energy.metering import diagnosis
from energy.metering.diagnosis import Diagnosis
from energy.results.formats import to_csv, to_json
from energy.settings import Settings
from energy.words import figure, plain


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
    if unrestored := [Diagnosis("gpu", False, one.cause, one.remedy) for one in left_behind()]:
        groups["settings"] = unrestored
    if output is Format.json:
        found = {kind: [asdict(finding) for finding in group] for kind, group in groups.items()}
        emit(to_json({"versions": versions, "auto": auto, **found}))
    elif output is Format.csv:
        rows = [(k[:-1], f.name, f.works, _describe(f)) for k, g in groups.items() for f in g]
        emit(to_csv(pd.DataFrame(rows, columns=["kind", "name", "works", "detail"], dtype=str)))
    else:
        print_lines(labelled([(name, str(value)) for name, value in versions.items()]))
        _print_group(f"Backends (auto takes {auto})", backends)
        _print_group("Engines", engines)
        _print_group("Meters", meters)
        out.print()
        print_flags(flag for finding in meters for flag in finding.flags)
        for one in unrestored:
            print_lines(["", *wrap(one.detail), one.remedy], "bold")


def _print_group(title: str, findings: list[Diagnosis]) -> None:
    out.print(f"\n{title}", style="bold")
    width = max(len(finding.name) for finding in findings)
    ordered = sorted(findings, key=lambda finding: not finding.works)
    lines = [(f"{f.name:{width}}  {'works' if f.works else 'no'}", _describe(f)) for f in ordered]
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

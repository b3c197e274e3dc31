"""The verdict of `compare --fail-above`, as text and for programs."""

from dataclasses import replace
from typing import Any

from energy.findings.gate import Gate, LoadVerdict, clear_regression_pct
from energy.findings.pooling import Estimate, replicates_of
from energy.report.text.grids import Grid, Summary
from energy.results.columns import LOADS
from energy.results.rows import flags_of, known
from energy.results.sweeps import load_name
from energy.words import capital, count, energy_unit, figure, item, listed, percent

_VERDICTS = {"pass": "pass", "fail": "FAIL", "unknown": "cannot tell"}


def with_gate(summary: Summary, gate: Gate) -> Summary:
    """The verdict takes the place of the tables and the finding."""
    grids = [_grid(gate)] if gate.loads else summary.grids
    return replace(summary, grids=grids, finding=_finding(gate))


def gate_document(gate: Gate) -> dict[str, Any]:
    loads = [
        {name: load.new[name] for name in LOADS}
        | dict(zip(("change_pct", "change_pct_lo", "change_pct_hi"), _change(load), strict=True))
        | {"verdict": load.verdict}
        for load in gate.loads
    ]
    return {"fail_above_pct": gate.limit_pct, "verdict": gate.verdict, "loads": loads}


def _change(load: LoadVerdict) -> Estimate:
    return Estimate(*(100 * (end - 1) for end in load.ratio))


def _grid(gate: Gate) -> Grid:
    scale, unit = energy_unit(load.old["j_per_token"] for load in gate.loads)
    cells = [
        [
            capital(load_name(load.new)),
            *(figure(scale * row["j_per_token"]) for row in (load.old, load.new)),
            percent(change.value, signed=True),
            _span(change),
            " / ".join(count(len(replicates_of(row))) for row in (load.old, load.new)),
            _VERDICTS[load.verdict],
        ]
        for load in gate.loads
        for change in [_change(load)]
    ]
    headers = ["Load", f"A {unit}", f"B {unit}", "Change", "95% interval", "Runs", "Verdict"]
    return Grid(headers, cells, f"Energy per {item(gate.loads[0].new['workload'])}", labelled=True)


def _span(change: Estimate) -> str:
    ends = (percent(end, signed=True) for end in change[1:])
    return " to ".join(ends) if known(change.high) else "-"


def _finding(gate: Gate) -> str:
    limit = f"{count(gate.limit_pct)}%"
    if gate.verdict == "unknown":
        return f"These runs cannot tell whether B costs over {limit} more than A."
    by = "By estimate, " if "estimated" in flags_of(gate.loads[0].new) else ""
    if gate.verdict == "pass":
        return (
            f"Passed. {by}B is not shown to cost over {limit} more than A, and "
            f"a rise of {count(clear_regression_pct(gate.limit_pct))}% is ruled out at every "
            "shared load."
        )
    failed = [load for load in gate.loads if load.verdict == "fail"]
    rises = listed([f"{percent(_change(f).value)} more at {load_name(f.new)}" for f in failed])
    return f"Failed. {by}B costs {rises}, against a limit of {limit}."

"""Everything that is said of one run, as text."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from energy.backend import meter_traits
from energy.findings.cost import Tariff
from energy.findings.curve import describe_curve, fit_curve
from energy.findings.limits import TITLES, Limit
from energy.findings.steps import split_savings
from energy.flags import flag_named, in_order
from energy.power.sensor import sensors_by_boundary
from energy.report.text import grids, subject
from energy.report.text.finding import ANSWER_TOKENS, finding, why
from energy.report.text.grids import Lines, Summary
from energy.report.text.roofline import roof_share_lines
from energy.results.columns import LOADS
from energy.results.quality import rounds_needed
from energy.results.rows import Row, flags_of, known, measured, rows_of
from energy.results.sweeps import load_name, one_sweep, with_time_per_token
from energy.settings import Settings
from energy.store.derive import counted
from energy.store.folder import SPOILED, read_windows
from energy.store.manifest import Manifest
from energy.store.place import how_to_resume
from energy.sweep.plan import Load, causes_of, holes
from energy.words import count, energy, figure, item, listed
from energy.workloads import DECODE

MANY_ROUNDS = 20
_TOO_NOISY = (
    "Rounds differ too much for more of them to narrow the intervals to {}%. Stop other programs, "
    "or give a longer --window."
)

Resume = Callable[[int | None], Lines]  # the command that resumes the run, for so many rounds


def summarise_briefly(
    results: pd.DataFrame, manifest: Manifest, folder: Path, given: Mapping[str, Any]
) -> Summary:
    """The end of `energy run`: one table, why any figure is missing, and the flags."""
    rows = rows_of(one_sweep(results))
    row = (measured(rows) or rows)[0]
    unsaid = [*LOADS, *["workload"] * (row["workload"] == DECODE.name)]
    title = " ".join(subject.describe([row | {"model": row["model"].rpartition("/")[2]}], unsaid))
    table = replace(grids.main_grid(rows, alone=True), title=title)
    resume = partial(_resume, folder, given)
    details = _stopped(manifest) + _left_out(manifest, folder, resume)
    details += _no_intervals(rows, resume) if manifest.status == "complete" else []
    for name in in_order(flags_of(*rows) - {"spoiled_windows"}):  # those are "Left out"
        held = [row for row in rows if name in flags_of(row)]
        sizes = subject.numbers(held, "batch")
        where = f"batch {sizes}" if sizes else f"{subject.numbers(held, 'rate_per_s')} requests/s"
        partly = len(held) < len(rows) and flag_named(name).in_plots
        details.append((name, str(flag_named(name)) + f" (At {where}.)" * partly))
    return Summary("", [], [table], finding(rows), details)


def summarise_run(
    results: pd.DataFrame,
    limits: Mapping[str, Limit],
    manifest: Manifest | None = None,
    *,
    sweep: pd.DataFrame | None = None,
    tariff: Tariff | None = None,
    folder: Path | None = None,
    given: Mapping[str, Any] | None = None,
) -> Summary:
    """`sweep` is the part of the run's `results` to show: by default, the main one.

    The advised commands hold `folder` and the `given` options. Without those, as for a page that
    will be shared, there are none.
    """
    sweep = one_sweep(results) if sweep is None else sweep
    rows = rows_of(sweep)
    priced = measured(rows, "j_per_token")
    tables = [grids.main_grid(rows)]
    timed = with_time_per_token(rows)
    if grids.is_served(rows):
        tables.append(grids.waiting_grid(rows))
    elif "fast_enough" in limits and measured(timed, "j_per_token", "ms_per_token"):
        tables.append(grids.waiting_grid(timed))
    if len(measured(priced, "batch")) > 1:
        tables.append(grids.steps_grid(rows, rows_of(split_savings(sweep))))

    details = [("Why", reason)] if (reason := why(rows)) else []
    details += [(TITLES[name], limit.text) for name, limit in limits.items()]
    details += _stopped(manifest) + _answer(priced)
    if tariff and "estimated" in flags_of(*rows):
        details.append(("Cost", grids.NO_COST))
    elif tariff and priced:
        tables.append(grids.cost_grid(sweep, tariff))
    elif tariff:
        details.append(("Cost", "Needs j_per_token."))
    if measured(rows, "j_per_request"):
        tables.append(grids.request_grid(sweep, tariff))
    details += roof_share_lines(rows)
    if curve := fit_curve(rows):
        details.append(("Fitted curve", describe_curve(rows, curve)))
    resume = partial(_resume, folder, given)
    details += _left_out(manifest, folder, resume)
    details += [*_idle(rows), *_rounds(sweep, rows, manifest, resume), *_accuracy(rows)]
    heading = subject.heading(rows, _sensor_note(manifest, rows[0]["boundary"]))
    heading += _other_sweeps(results, rows[0])
    title = subject.title_of(rows[0])
    return Summary(title, heading, tables, finding(rows), details, flags_of(*rows))


def _stopped(manifest: Manifest | None) -> Lines:
    if not (manifest and manifest.limit):
        return []
    return [("Sweep stopped", f"At {Load.of(manifest.limit)}: {manifest.limit.get('detail')}.")]


def _answer(priced: list[Row]) -> Lines:
    if not priced or priced[0]["workload"] != DECODE.name:
        return []
    text = (
        f"{ANSWER_TOKENS} times the energy per token, at this run's context length; a longer "
        "context costs more. To include the prompt, measure with --workload request."
    )
    return [("Wh an answer", text)]


def _sensor_note(manifest: Manifest | None, boundary: str) -> str:
    sensors = sensors_by_boundary(manifest.parts[-1].sensors) if manifest and manifest.parts else {}
    return sensors[boundary].note if boundary in sensors else ""


def _other_sweeps(results: pd.DataFrame, shown: Row) -> Lines:
    rows = rows_of(results)
    others = [
        f"--{name} {value}"
        for name in ("boundary", "workload")
        for value in dict.fromkeys(row[name] for row in rows)
        if value and value != shown[name]
    ]
    return [("Also", f"`energy report` shows more with {listed(others, 'or')}")] if others else []


def _idle(rows: list[Row]) -> Lines:
    rows = measured(rows, "idle_w")
    if not rows or "estimated" in flags_of(*rows):
        return []
    above = measured(rows, "net_j_per_token")
    ends = [*above[:1], *above[1:][-1:]]
    nets = [f"{energy(row['net_j_per_token'])} at {load_name(row)}" for row in ends]
    each = item(rows[0]["workload"])
    watts, low, high = (figure(rows[0][f"idle_w{end}"]) for end in ("", "_lo", "_hi"))
    interval = f" (95% interval {low} to {high})" if known(rows[0]["idle_w_hi"]) else ""
    text = f"{watts} W{interval}, included in every figure."
    text += f" Without it, each {each} costs {listed(nets)}." if nets else ""
    return [("Idle power", text)]


def _left_out(manifest: Manifest | None, folder: Path | None, resume: Resume) -> Lines:
    windows = counted(manifest, read_windows(folder)) if manifest and folder else []
    if not (causes := causes_of(windows)):
        return []
    number = sum(window["kind"] == SPOILED for window in windows)
    reasons = "; ".join(flag_named(name).reason for name in causes)
    text = f"{number} spoiled {'windows' if number > 1 else 'window'}: {reasons}."
    sound = {Load.of(window) for window in windows if window["kind"] == "work"}
    if not (unfilled := [load for _, load in holes(windows)]):
        return [("Left out", text)]
    if lacking := sorted(set(unfilled) - sound, key=lambda load: load.size):
        text += f" There is no figure for {listed(map(str, lacking))}."
    text += f" {flag_named(causes[0]).remedy}"
    if manifest and manifest.status == "complete":
        return [("Left out", f"{text} A resume measures what is missing."), *resume(None)]
    return [("Left out", text)]


def _rounds(
    sweep: pd.DataFrame, rows: list[Row], manifest: Manifest | None, resume: Resume
) -> Lines:
    """How to narrow the intervals. More rounds do not help while the machine drifts."""
    flags, priced = flags_of(*rows), measured(rows, "j_per_token")
    if "drift" in flags:
        # An estimate has no warm-up.
        remedy = "Stop other programs" if "estimated" in flags else "Raise --warm-up"
        return [("Rounds", f"More rounds will not cure drift. {remedy}, then measure again.")]
    if lacking := _no_intervals(rows, resume):
        return lacking
    if "noisy" not in flags:
        return []
    tolerance = (manifest.settings if manifest else {}).get("tolerance", Settings.tolerance)
    more = rounds_needed(sweep, tolerance)
    if not more:
        return []
    if more > MANY_ROUNDS:
        return [("Rounds", _TOO_NOISY.format(count(tolerance)))]
    total = more + int(max(row["repeats"] for row in priced))
    rounds = f"{count(more)} more {'rounds' if more > 1 else 'round'} (--repeats {total})"
    advice = f"About {rounds} would bring every interval within {count(tolerance)}%."
    return [("Rounds", advice), *resume(total)]


def _no_intervals(rows: list[Row], resume: Resume) -> Lines:
    priced = measured(rows, "j_per_token")
    if not priced or any(known(row["j_per_token_hi"]) for row in priced):
        return []
    lacking = [("Rounds", "There are no intervals: they need two rounds or more.")]
    return lacking + resume(3) if priced[0]["repeats"] == 1 else lacking


def _resume(folder: Path | None, given: Mapping[str, Any] | None, rounds: int | None) -> Lines:
    if not folder or given is None:
        return []
    how = how_to_resume(folder, given, rounds)
    return [("", how if how.startswith("energy ") else f"Use {how}.")]


def _accuracy(rows: list[Row]) -> Lines:
    row = rows[0]
    if not measured(rows, "j_per_token"):
        return []
    if "estimated" in flags_of(*rows):
        return [("Sensor error", "No sensor was read, so the error of the estimate is unknown.")]
    traits = meter_traits(row["meter"])
    size = f" ({traits.gain_error})" if traits.gain_error else ""
    if not size and row["boundary"] == "gpu" and "nvidia" in row["device"].lower():
        size = " (about 5% on NVIDIA boards)"
    text = f"The intervals leave out the sensor's calibration error{size}. It cancels in savings."
    return [("Sensor error", f"{text} {traits.caveat}".rstrip())]

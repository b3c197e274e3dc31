"""Everything that is said of one run, as text."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from energy.backend import meter_traits
from energy.findings.cost import Tariff
from energy.findings.curve import describe_curve, fit_curve
from energy.findings.limits import TITLES, Limit
from energy.findings.steps import finding, split_savings
from energy.power.sensor import sensors_by_boundary
from energy.report.text.grids import (
    Lines,
    Summary,
    cost_grid,
    is_served,
    main_grid,
    request_grid,
    steps_grid,
    waiting_grid,
)
from energy.report.text.roof_summary import roofs_reached
from energy.results.quality import rounds_needed
from energy.results.rows import Row, flags_of, known, measured, rows_of
from energy.results.sweeps import (
    coverage,
    device_name,
    one_sweep,
    title_of,
    warnings_of,
    with_time_per_token,
)
from energy.settings import Settings
from energy.store.manifest import Manifest
from energy.sweep.plan import Load
from energy.words import count, energy, figure, item, listed

MANY_ROUNDS = 20


def summarise_run(
    results: pd.DataFrame,
    limits: Mapping[str, Limit],
    manifest: Manifest | None = None,
    *,
    sweep: pd.DataFrame | None = None,
    tariff: Tariff | None = None,
    in_full: bool = True,
    folder: Path | None = None,
) -> Summary:
    """`sweep` is the part of the run's `results` to show: by default, the main one.

    `folder` goes into the commands that are advised. A page that will be shared gets none.
    """
    sweep = one_sweep(results) if sweep is None else sweep
    rows = rows_of(sweep)
    priced = measured(rows, "j_per_token")
    grids = [main_grid(rows)]
    if is_served(rows) or (
        "fast_enough" in limits
        and measured(with_time_per_token(rows), "j_per_token", "ms_per_token")
    ):
        grids.append(waiting_grid(rows if is_served(rows) else with_time_per_token(rows)))
    if in_full and len(measured(priced, "batch")) > 1:
        grids.append(steps_grid(rows, rows_of(split_savings(sweep))))

    details = [(TITLES[name], limit.text) for name, limit in limits.items()]
    if manifest and manifest.limit:
        stop = f"At {Load.of(manifest.limit)}: {manifest.limit.get('detail')}."
        details.append(("Climb stopped", stop))
    if tariff and priced:
        grids.append(cost_grid(sweep, tariff))
    elif tariff:
        details.append(("Cost", "Needs j_per_token."))
    if measured(rows, "j_per_request"):
        grids.append(request_grid(sweep, tariff))
    if in_full:
        details += roofs_reached(rows)
        if curve := fit_curve(rows):
            details.append(("Fitted curve", describe_curve(rows, curve)))
    details += [*_idle(rows), *_rounds(sweep, rows, manifest, folder), *_accuracy(rows)]
    heading = heading_of(rows, manifest) + _other_sweeps(results, rows[0])
    return Summary(title_of(rows[0]), heading, grids, finding(rows), details, flags_of(*rows))


def heading_of(rows: list[Row], manifest: Manifest | None = None) -> Lines:
    row = (measured(rows) or rows)[0]
    sensors = sensors_by_boundary(manifest.parts[-1].sensors) if manifest and manifest.parts else {}
    note = sensors[row["boundary"]].note if row["boundary"] in sensors else ""
    meter = "none: speed only" if row["meter"] == "none" else row["meter"]
    lines = {
        "Label": row["label"],
        "Device": device_name(row),
        "Model": _joined(row["model"], row["precision"], row["engine"]),
        "Work": _joined(row["workload"], lengths_of(row)),
        "Meter": _joined(f"{meter} ({note})" if note else meter, *warnings_of(rows), by="; "),
        "Covers": coverage(row) if row["boundary"] or measured(rows, "j_per_token") else "",
        "Source": "" if row["source"] == "energy-per-token" else row["source"],
    }
    return [(label, text) for label, text in lines.items() if text]


def lengths_of(row: Row) -> str:
    kinds = {"prompt_tokens": "prompt", "new_tokens": "new"}
    lengths = [f"{count(row[name])} {kind}" for name, kind in kinds.items() if row[name] > 0]
    return f"{' + '.join(lengths)} tokens" if lengths else ""


def _joined(*parts: str, by: str = ", ") -> str:
    return by.join(filter(None, parts))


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
    rows = measured(rows, "idle_w", "net_j_per_token", "batch")
    if not rows or "estimated" in flags_of(*rows):
        return []
    nets = [
        f"{energy(row['net_j_per_token'])} at batch {count(row['batch'])}"
        for row in (rows[0], *rows[1:][-1:])
    ]
    each = item(rows[0]["workload"])
    watts, low, high = (figure(rows[0][f"idle_w{end}"]) for end in ("", "_lo", "_hi"))
    interval = f" (95% interval {low} to {high})" if known(rows[0]["idle_w_hi"]) else ""
    text = f"{watts} W{interval}, included. Above it, each {each} cost {listed(nets)}."
    return [("Idle power", text)]


def _rounds(
    sweep: pd.DataFrame, rows: list[Row], manifest: Manifest | None, folder: Path | None
) -> Lines:
    """How to narrow the intervals. More rounds do not help while the machine drifts."""
    flags, priced = flags_of(*rows), measured(rows, "j_per_token")
    if "drift" in flags:
        advice = "More rounds will not help under drift. Raise --warm-up, then measure again."
        return [("Rounds", advice)]
    if priced and not any(known(row["j_per_token_hi"]) for row in priced):
        lacking = [("Rounds", "There are no intervals: they need two rounds or more.")]
        return lacking + _resume(manifest, folder, 3) if priced[0]["repeats"] == 1 else lacking
    if "noisy" not in flags:
        return []
    tolerance = (manifest.settings if manifest else {}).get("tolerance", Settings.tolerance)
    more = rounds_needed(sweep, tolerance)
    if not more:
        return []
    total = more + int(max(row["repeats"] for row in priced))
    rounds = f"{count(more)} more {'rounds' if more > 1 else 'round'} (--repeats {total})"
    advice = f"About {rounds} would bring every interval within {count(tolerance)}%."
    if more > MANY_ROUNDS:
        advice += " A quieter machine or a longer --window will get there sooner."
    return [("Rounds", advice), *_resume(manifest, folder, total)]


def _resume(manifest: Manifest | None, folder: Path | None, rounds: int) -> Lines:
    place = shlex.quote(str(folder)) if folder else "DIR"
    return [("", f"energy run --resume {place} --repeats {rounds}")] if manifest else []


def _accuracy(rows: list[Row]) -> Lines:
    row = rows[0]
    if not measured(rows, "j_per_token"):
        return []
    if "estimated" in flags_of(*rows):
        return [("Sensor error", "No sensor was read, so the error of the estimate is unknown.")]
    traits = meter_traits(row["meter"])
    size = f", {traits.gain_error}," if traits.gain_error else ""
    if not size and row["boundary"] == "gpu" and "nvidia" in row["device"].lower():
        size = ", about 5% on NVIDIA boards,"
    text = f"The sensor's own gain error{size} is in no interval. It cancels in percent savings."
    text = _joined(text, traits.caveat, by=" ")
    return [("Sensor error", text)]

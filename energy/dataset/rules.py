"""What no row of results may say: values outside the schema, and the physically impossible."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from energy.dataset.personal import personal_cells
from energy.dataset.problems import Problem, key, problem
from energy.flags import FLAGS, flag_named, in_order
from energy.power.sensor import WHOLE_MACHINE
from energy.results.columns import COLUMNS, WITH_INTERVAL
from energy.results.quality import flag_rows
from energy.results.roofs import roof_shares, roofline_of, roofs_exceeded
from energy.results.rows import Row, first_known, flags_of, known
from energy.results.savings import summarise_rows
from energy.watch.curve import NEAR
from energy.workloads import workload_of

# The limits are generous: they catch a slipped unit or digit, and pass every real machine.
MOST_W_A_DEVICE = 5000  # at the wall, with its share of the host
MOST_W_A_LAPTOP = 500
MOST_DEVICES = 72  # a rack, where a row does not say
CACHE_BYTES = 1.2e9  # the largest processor caches can hold weights up to this size
MOST_OF_COMPUTE = 2  # a token skips the embedding table, and a probed roof can be low
ROUNDING = 0.02  # published figures may have only three digits
SAVING_POINTS = 1.0
SENSOR_ERROR = 0.15  # between two different sensors


def row_problems(path: Path, rows: list[Row], rounds: bool = False) -> Iterator[Problem]:
    """All that is wrong with the rows. With `rounds`, several rows may share a key."""
    seen = set()
    for row in rows:
        messages = [*outside_schema(row), *_impossible(row), *_too_fast(row)]
        messages += personal_cells(row)
        messages += [f"{name} is not a known flag" for name in sorted(flags_of(row) - FLAGS.keys())]
        mark = repr(row) if rounds else key(row)
        if mark in seen:
            messages.append("is a duplicate of an earlier row")
        seen.add(mark)
        yield from (problem(path, row, message) for message in messages)
    yield from _part_above_whole(path, rows)


def barring_flags(row: Row, shipped: bool = False) -> list[str]:
    """The row's flags that keep it out of every dataset, or out of the shipped runs."""
    sees_both = {"partial_offload"} if row["boundary"] in WHOLE_MACHINE else set()
    flags = {name: flag_named(name) for name in in_order(flags_of(row) - sees_both)}
    return [n for n, flag in flags.items() if not (flag.shippable if shipped else flag.publishable)]


def barred_rows(path: Path, rows: list[Row]) -> Iterator[Problem]:
    for row in flag_rows(rows):
        for flag in barring_flags(row):
            message = f"a row flagged {flag} is never published: {FLAGS[flag].reason}"
            yield problem(path, row, message)


def outside_schema(row: Row) -> Iterator[str]:
    if not row["run_id"]:
        yield "run_id is empty"
    for column in COLUMNS:
        if not (text := row[column.name]):
            continue
        if column.choices and text not in column.choices:
            yield f"{column.name} is {text!r}, not one of {', '.join(column.choices)}"
        if column.pattern and not re.fullmatch(column.pattern, text):
            yield f"{column.name} is {text!r}, not {column.form}"


def wrong_savings(path: Path, rows: list[Row]) -> Iterator[Problem]:
    """Savings that do not follow from the rows' energies. For tables, which have no samples."""
    if len(set(map(key, rows))) < len(rows):
        return  # rounds, whose savings are not stated row by row
    derived = {key(row): row for row in summarise_rows(rows)}
    for row in rows:
        for name in ("saving_pct", "total_saving_pct"):
            stated, truth = row[name], derived[key(row)][name]
            if abs(stated - truth) > SAVING_POINTS:
                yield problem(path, row, f"{name} is {stated:g}, but its energies give {truth:.3g}")


def _too_fast(row: Row) -> Iterator[str]:
    """The speeds that a row's own columns rule out. An assumed roof only raises `above_roof`."""
    roofs = roofline_of(row)
    roofs = replace(roofs, **dict.fromkeys(roofs.assumed, math.nan))  # type: ignore[arg-type]
    if "bandwidth" in roofs_exceeded(row, roofs) and roofs.step_bytes > CACHE_BYTES:
        yield "is impossible: it reads the weights faster than memory delivers them"
    if roof_shares(row, roofs)[1] > MOST_OF_COMPUTE:
        yield "is impossible: its speed needs more than twice the device's tflops"


def _impossible(row: Row) -> Iterator[str]:
    numbers = (column for column in COLUMNS if column.type != "string")
    if wrong := [column.name for column in numbers if not column.allows(row[column.name])]:
        yield from (f"is impossible: {name} is {row[name]:g}" for name in wrong)
        return
    power, speed, energy = row["power_w"], row["tokens_per_s"], row["j_per_token"]
    # Where a window lacks power, it still counts towards the speed.
    if abs(energy * speed / power - 1) > ROUNDING and not flags_of(row) & {"gap", "frozen"}:
        yield f"j_per_token is {energy:g}, but power_w / tokens_per_s is {power / speed:g}"

    laptop = row["device_class"] == "laptop"
    most_w = (
        MOST_W_A_LAPTOP if laptop else MOST_W_A_DEVICE * first_known(row["n_devices"], MOST_DEVICES)
    )
    near = NEAR + ROUNDING if workload_of(row["workload"]).watched else ROUNDING
    broken = {
        f"power_w is above {most_w} W": first_known(power, energy * speed) > most_w,
        "idle_w is more than twice power_w": row["idle_w"] > 2 * power,
        "net_j_per_token is above j_per_token": row["net_j_per_token"] > energy * (1 + ROUNDING),
        "achieved_batch is above batch": row["achieved_batch"] > row["batch"] * (1 + near),
        "active_params_b is above params_b": row["active_params_b"] > row["params_b"],
    }
    for name in WITH_INTERVAL:
        outside = row[f"{name}_lo"] > row[name] or row[name] > row[f"{name}_hi"]
        broken[f"{name} lies outside its interval"] = outside
    yield from (f"is impossible: {message}" for message, holds in broken.items() if holds)


def _part_above_whole(path: Path, rows: list[Row]) -> Iterator[Problem]:
    """A part of the machine cannot draw more than all of it did at the same time."""
    power = {key(row): row["power_w"] for row in rows if known(row["power_w"])}
    for row in rows:
        for whole in WHOLE_MACHINE if row["boundary"] not in ("wall", "") else ():
            whole_w = power.get(key(row | {"boundary": whole}), math.inf)
            if whole != row["boundary"] and row["power_w"] > whole_w * (1 + SENSOR_ERROR):
                yield problem(path, row, f"is impossible: power_w is above the {whole} boundary's")

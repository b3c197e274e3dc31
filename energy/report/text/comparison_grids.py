"""The tables of a comparison. Runs go by letter."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from energy.findings.gap import Gap
from energy.findings.limits import Targets, describe_targets
from energy.flags import FLAGS
from energy.report.text.grids import NOTES, Grid, grid, p99_note, p99_text, with_interval
from energy.report.text.subject import items
from energy.results.rows import Row, flags_of, known, measured
from energy.words import bounded, capital, count, energy_unit, figure, item, rate

REMAINDER = "Everything else is compute, the KV cache, prefill, idle power and the host."
_NOTED = [name for name, flag in FLAGS.items() if flag.noted_in]


def side_by_side(rows: list[Row], targets: Targets) -> Grid:
    scale, unit = energy_unit(row["j_per_token"] for row in rows)
    several_devices = any(row["n_devices"] > 1 for row in rows)
    units = {item(row["workload"]).split()[-1] for row in rows}
    counted = units.pop() if len(units) == 1 else "item"
    everywhere = _marks(*rows)
    columns: dict[str, Callable[[Row], str]] = {
        "Run": lambda row: f"{row['run_id']} {row['label']}".rstrip(),
        "Boundary": lambda row: row["boundary"],
        "Batch": lambda row: count(row["batch"]),
        "Requests/s": lambda row: rate(row["rate_per_s"]),
        f"{capital(counted)}s/s": lambda row: figure(row["tokens_per_s"]),
        "Per device": lambda row: figure(_per_device(row)) if several_devices else "",
        "Watts": lambda row: figure(row["power_w"]),
        f"{unit}/{counted}": with_interval(rows, scale),
    }
    waits: dict[str, tuple[str, Callable[[Row], str]]] = {
        "ms_per_token": ("ms/token", lambda row: figure(row["ms_per_token"])),
        "ttft_ms": ("TTFT ms", lambda row: figure(row["ttft_ms"])),
        "latency_p99_s": ("p99 s", p99_text),
    }
    columns |= dict(waits[name] for name in targets)
    columns[NOTES] = lambda row: ", ".join(m for m in _marks(row) if m not in everywhere)
    title = f"Each run's cheapest load within {describe_targets(targets)}" if targets else ""
    notes = [f"All rows: {', '.join(everywhere)}."] if everywhere else []
    notes.append(p99_note(rows) if "latency_p99_s" in targets else "")
    return replace(grid(rows, columns, title, " ".join(filter(None, notes))), labelled=True)


def factors(gaps: list[Gap], title: str) -> Grid:
    shows: dict[str, Callable[[Gap], str]] = {
        "Energy per token": lambda gap: figure(gap.ratio),
        "= model size (weight bytes)": lambda gap: figure(gap.model_size),
        "× batching (other's batch ÷ A's)": lambda gap: bounded(gap.sequences_per_pass, gap.bound),
        "× everything else": lambda gap: bounded(gap.remainder, gap.remainder_bound),
        "Energy per token, per weight byte": lambda gap: figure(gap.beyond_size),
    }
    note = REMAINDER
    if any(gap.bound for gap in gaps):
        note += " An unknown batch size is bounded by the least that its speed needs."
    cells = [[name, *map(show, gaps)] for name, show in shows.items()]
    if not any(known(gap.model_size) for gap in gaps):
        cells, note = cells[:1], "Splitting it needs weight_bytes, or params_b and precision."
    elif not any(known(gap.remainder) for gap in gaps):
        note = "Batching's share needs both batch sizes, or one and the other's bandwidth_gb_s."
    return Grid(["Ratio", *(f"{gap.a} ÷ {gap.b}" for gap in gaps)], cells, title, note, True)


def by_batch(sweeps: list[list[Row]]) -> Grid:
    scale, unit = energy_unit(row["j_per_token"] for rows in sweeps for row in rows)
    sized = {rows[0]["run_id"]: {r["batch"]: r for r in measured(rows, "batch")} for rows in sweeps}
    # What holds for a whole sweep is in the heading, and in the first table.
    throughout = {run: _marks(*rows.values()) for run, rows in sized.items()}

    def cell(run: str, value: Callable[[Row], float], line: Row) -> str:
        return figure(value(sized[run][line["batch"]])) if line["batch"] in sized[run] else "-"

    def marks(line: Row) -> str:
        rows = {run: rows[line["batch"]] for run, rows in sized.items() if line["batch"] in rows}
        own = ((run, m) for run, row in rows.items() for m in _marks(row))
        return ", ".join(f"{run} {mark}" for run, mark in own if mark not in throughout[run])

    columns: dict[str, Callable[[Row], str]] = {"Batch": lambda line: count(line["batch"])}
    columns |= {
        f"{run} {unit}": partial(cell, run, lambda r: scale * r["j_per_token"]) for run in sized
    }
    columns |= {f"{run} speed": partial(cell, run, _per_device) for run in sized}
    lines = [{"batch": batch} for batch in sorted(set().union(*sized.values()))]
    runs = {mark: [run for run in sized if mark in throughout[run]] for mark in _NOTED}
    note = " ".join(f"{', '.join(held)}: {mark}." for mark, held in runs.items() if held)
    each = items(rows[0] for rows in sweeps)
    title = f"Energy per {each}, and speed in {each}s/s on each device"
    return grid(lines, columns | {NOTES: marks}, title, note)


def _marks(*rows: Row) -> list[str]:
    return [flag for flag in _NOTED if all(flag in flags_of(row) for row in rows)]


def _per_device(row: Row) -> float:
    return float(row["tokens_per_s"] / (row["n_devices"] if row["n_devices"] > 1 else 1))

"""The set-ups in some sources, each with its prefill and idle power, ready for a rate."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from energy.errors import EnergyError, UsageError
from energy.findings.prefill import Prefill, is_possible, prefill_of
from energy.findings.service import Service, service_of, usable_rows
from energy.findings.setups import SAME_LENGTH
from energy.results.quality import ABOVE_IDLE
from energy.results.rows import Row, known, rows_of
from energy.sources.sides import Side
from energy.watch.folder import holds_watch, open_watch
from energy.words import count, figure, listed
from energy.workloads import workload_of

MOST_TOKENS = 10**7
OWN = "own"

IdleWatts = float | str | Iterable[float | str | None] | None


@dataclass(frozen=True)
class Requests:
    """What is not given is the sweep's own."""

    new_tokens: int | None = None
    prompt_tokens: int | None = None

    def __post_init__(self) -> None:
        for name, value, least in (("new", self.new_tokens, 1), ("prompt", self.prompt_tokens, 0)):
            if value is not None and not least <= value <= MOST_TOKENS:
                raise UsageError(
                    f"--{name}-tokens cannot be {value}.", f"Give {least} to {MOST_TOKENS:,}."
                )


def services_of(sides: list[Side], requests: Requests, idle_w: IdleWatts) -> list[Service]:
    sweeps = [usable_rows(rows_of(side.sweep)) for side in sides]
    firsts = [rows[0] for rows in sweeps]
    new_tokens = requests.new_tokens or _shared_answer(firsts)
    services = []
    for side, rows, given_w in zip(sides, sweeps, _idle_of_each(firsts, idle_w), strict=True):
        least_w = min(row["power_w"] for row in rows)
        if given_w is not None and given_w > ABOVE_IDLE * least_w:
            raise UsageError(
                f"--idle-w is {figure(given_w)} W for {rows[0]['run_id']}, but it drew only "
                f"{figure(least_w)} W at work.",
                f"Give its power at rest, at the same boundary ({rows[0]['boundary'] or 'meter'}).",
            )
        others = (row for run in side.beside for row in run.rows)
        prefill = _watched_prefill(side, rows, given_w) or prefill_of(rows, others)
        services.append(service_of(rows, new_tokens, requests.prompt_tokens, prefill, given_w))
    return services


def _shared_answer(rows: list[Row]) -> int:
    lengths = [row["new_tokens"] for row in rows]
    if not all(length > 0 for length in lengths):
        cause = f"{next(r['run_id'] for r in rows if not r['new_tokens'] > 0)} does not state one"
    elif max(lengths) > SAME_LENGTH * min(lengths):
        cause = f"the runs had {listed(dict.fromkeys(map(count, lengths)))} tokens"
    else:
        return int(lengths[0])
    raise UsageError(
        f"--rate needs the length of an answer, and {cause}.", "Give yours: --new-tokens 500."
    )


def parse_idle(given: IdleWatts) -> list[float | None]:
    """None stands for a run's own."""
    items = [given] if isinstance(given, int | float | str) else given or []
    words = " ".join(OWN if item is None else str(item) for item in items)
    try:
        found = [
            None if word == OWN else float(word)
            for word in words.lower().replace(",", " ").replace("w ", " ").rstrip("w").split()
        ]
    except ValueError:
        found = [math.nan]
    if not all(watts is None or 0 <= watts < 1e9 for watts in found):
        raise UsageError(
            f"Cannot read --idle-w {words[:40]!r}.",
            "Give watts, as in 70, or one value for each run, as in 2.1,own,70 (own keeps what "
            "that run measured).",
        )
    return found


def _idle_of_each(rows: list[Row], idle_w: IdleWatts) -> Sequence[float | None]:
    """One for each run, or for each that has none. One device's never serves another."""
    given = parse_idle(idle_w)
    lacking = [row for row in rows if known(row["j_per_token"]) and not known(row["idle_w"])]
    meant = rows if len(given) == len(rows) else lacking or rows
    devices = {(row["device"], str(row["n_devices"]), row["boundary"]) for row in meant}
    given = given * len(meant) if len(given) == 1 == len(devices) else given
    form = ",".join("W" if any(row is one for one in lacking or rows) else OWN for row in rows)
    if given and len(given) != len(meant):
        raise UsageError(
            f"--idle-w has {len(given)} {'values' if given[1:] else 'value'} for "
            f"{listed(row['run_id'] for row in meant)}.",
            f"Give one for each run, in order, with a point for decimals: --idle-w {form}",
        )
    by_run = {row["run_id"]: watts for row, watts in zip(meant, given, strict=False)}
    if missing := [row["run_id"] for row in lacking if by_run.get(row["run_id"]) is None]:
        raise EnergyError(
            f"Idle power is not known for {listed(missing)}, and at a low rate it is most of the "
            "energy.",
            f"Give the watts at rest with the model loaded: --idle-w {form}. The manual's page "
            "`Choose hardware` lists published figures.",
        )
    return [by_run.get(row["run_id"]) for row in rows]


def _watched_prefill(side: Side, rows: list[Row], given_w: float | None) -> Prefill | None:
    """The fitted term is above idle power. A prompt is taken to draw the most that any size did."""
    first, path = rows[0], side.runs[0].path
    if not (workload_of(first["workload"]).watched and path and holds_watch(path)):
        return None
    own_w = None if known(first["idle_w"]) else given_w or None
    usages = open_watch(path, own_w).usages
    usage = next(one for one in usages if one.constant["run_uid"] == first["run_uid"])
    power_w = max(row["power_w"] for row in rows)
    if not (term := usage.model.terms.get("computed_tokens")) or not power_w > usage.idle_w.value:
        return None
    seconds = term.value / (power_w - usage.idle_w.value)
    included = usage.intervals["computed_tokens"].sum() / usage.totals.output_tokens
    prefill = Prefill(seconds, seconds * power_w, math.nan, included, "the watch's fitted term")
    return prefill if is_possible(prefill, first) else None

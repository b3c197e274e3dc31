"""What a prompt costs on a set-up, from whatever else was measured on it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from energy.findings.pooling import mean_row
from energy.findings.setups import (
    CHOSEN,
    CONDITIONS,
    OF_THE_LENGTHS,
    differ,
    fact_keys,
    grouped,
    with_facts,
)
from energy.results.columns import NAMES
from energy.results.rows import Row, first_known, flags_of, known, measured, stated
from energy.workloads import PREFILL, REQUEST, workload_of

# These follow from the workload, or do not change what a prompt costs.
_FREE = {"workload", "prompt_tokens", "new_tokens", "label", "mode", "window", *OF_THE_LENGTHS}


@dataclass(frozen=True)
class Prefill:
    """Of one prompt at a time, as they arrive."""

    s_per_token: float
    j_per_token: float  # idle power included
    prompt_tokens: float  # at which it was measured; NaN if not known
    included: float  # the prompt tokens for each new token that the sweep holds already
    origin: str


def prefill_of(sweep: list[Row], others: Iterable[Row]) -> Prefill | None:
    """None also where the sweep holds a prefill of unknown length, which cannot be exchanged."""
    first = sweep[0]
    decode_only = workload_of(first["workload"]).decode_only
    included = 0.0 if decode_only else first["prompt_tokens"] / (first["new_tokens"] or math.nan)
    if not known(included):
        return None
    alike = [row for row in others if _times_prompts(row) and not unlike_in(first, row)]
    found = []
    if row := _nearest(alike, PREFILL.name, first):
        found.append((1 / row["tokens_per_s"], row["j_per_token"], row, "a prefill sweep"))
    row = _nearest([r for r in alike if r["batch"] == first["batch"]], REQUEST.name, first)
    if decode_only and row and row["prompt_tokens"] > 0:
        share = row["new_tokens"] / row["prompt_tokens"]
        seconds = 1 / row["tokens_per_s"] - 1 / first["tokens_per_s"]
        joules = row["j_per_token"] - first["j_per_token"]
        found.append((share * seconds, share * joules, row, "a request sweep minus decode"))
    if first["batch"] == 1 and first["prompt_tokens"] > 0:
        seconds = (first["ttft_ms"] - first["ms_per_token"]) / 1000 / first["prompt_tokens"]
        found.append((seconds, seconds * first["power_w"], first, "the time to the first token"))
    each = (Prefill(s, j, row["prompt_tokens"], included, text) for s, j, row, text in found)
    return next((one for one in each if is_possible(one, first)), None)


def is_possible(prefill: Prefill, first: Row) -> bool:
    """Noise can put a difference below zero, or a part above the whole."""
    pairs = [(prefill.s_per_token, 1 / first["tokens_per_s"])]
    pairs += [(prefill.j_per_token, first["j_per_token"])] * known(first["j_per_token"])
    return all(part > 0 and prefill.included * part < whole for part, whole in pairs)


def _times_prompts(row: Row) -> bool:
    named = row["workload"] in (PREFILL.name, REQUEST.name)
    return named and bool(measured([row], "batch", "tokens_per_s"))


def unlike_in(a: Row, b: Row) -> list[str]:
    """What sets two runs apart besides their work. An engine has another path for each workload."""
    columns = [{name: row[name] for name in NAMES} for row in (a, b)]  # a side's facts are cut
    pair = [row | {"engine": row["engine"].partition("/")[0]} for row in with_facts(columns)]
    facts = [name for name in fact_keys(pair) if all(stated(row[name]) for row in pair)]
    names = [name for name in (*CHOSEN, *facts) if name not in _FREE and differ(pair, name)]
    return names + sorted((flags_of(a) ^ flags_of(b)) & CONDITIONS)


def _nearest(rows: list[Row], workload: str, first: Row) -> Row | None:
    """The mean of the runs at the smallest batch, with the prompt nearest to the sweep's own."""

    def distance(runs: list[Row]) -> tuple[float, float]:
        return runs[0]["batch"], first_known(
            abs(runs[0]["prompt_tokens"] - first["prompt_tokens"]), 0
        )

    own = (row for row in rows if row["workload"] == workload)
    groups = grouped(own, ("batch", "prompt_tokens", "new_tokens")).values()
    return mean_row(min(groups, key=distance)) if groups else None

"""The results of benchmark programs that write no plain table, under our column names."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from energy.errors import EnergyError
from energy.readers.cells import words
from energy.readers.files import File
from energy.readers.json_tables import Record, flatten, objects, read_documents, read_records
from energy.workloads import DECODE, SERVE

BATCHED_BENCH = {"engine": "llama.cpp", "workload": DECODE.name}

_BATCHED = {"pl": "batch", "speed_tg": "tokens_per_s", "pp": "prompt_tokens", "tg": "new_tokens"}
# The words of each key, label or header in vLLM's and SGLang's benchmarks, GuideLLM and AIPerf.
_AFTER_SPEED = {
    "ttft_ms": r"mean ttft ms|ttft ms mean|time to first token (avg|ms successful mean)",
    "ms_per_token": r"mean tpot ms|itl ms mean|inter token latency (avg|ms successful mean)",
    "latency_s [ms]": r"mean e2e(l| latency) ms|request latency avg",
    "latency_s": r"req latency sec mean|request latency successful mean",
    "latency_p99_s [ms]": r"p99 e2e(l| latency) ms|request latency p99",
}
_NAMES = _AFTER_SPEED | {
    "tokens_per_s": r"output (token )?throughput( avg| tok per s)?|(token throughput successful )?"
    r"out(put)? tok(ens)? per sec(ond successful)? mean",
    "model": r"model( id)?|.*(backend model|info model path|models items name|model names)",
    "label": "label",
    "dataset variant": "dataset name",
    "burstiness setting": "burstiness( factor)?",
    "requests": r"completed|successful requests|request count avg|request totals successful",
    "errors": r"failed( requests)?|error request count avg|request totals errored",
    "limit": r"(max|max(imum)? request|parameters|input config (phases|loadgen)) concurrency"
    r"|\w+ strategy streams",
    "rate": r"(traffic |parameters |.* loadgen )?request rate( configured rps)?"
    r"|(\w+ strategy|input config phases) rate",
    "strategy": r"(metadata )?benchmark|benchmark strategy|\w+ strategy type",
    "prompts": r"num prompts|input config (phases requests|loadgen request count)",
    "input": r"input sequence length avg|prompt token count successful mean",
    "output": r"output (sequence length avg|token count successful mean)",
    "all input": r"total input tokens",
    "all output": r"total (output|generated) tokens",
}
# What vLLM and SGLang write beside the user's --metadata, which may be a setting.
_RESULT = re.compile(
    r"_ms$|throughput|goodput|^(total|max|num|request|accept|steady|cache)_"
    r"|^(date|duration|rtfx|concurrency)$"
)
_PRINTED = re.compile(r"\b([A-Z][\w ()/]{1,40}): +(\S+)|\b(model|label|dataset_name)='([^']*)'")
_STRATEGY = re.compile(r"(concurrent|constant|poisson)@[\d.]+|synchronous|throughput")


def program_records(file: File) -> list[Record] | None:
    head = file.head
    if re.search(r'^\{.*"pl":.*"speed_tg":', head, re.MULTILINE):
        return list(map(_batched_bench, read_records(file)))
    if '"output_throughput"' in head and '"request_rate"' in head:
        return _served([_with_settings(flatten(record)) for record in read_records(file)])
    if re.search(
        r'"((guidellm|aiperf)_version|per_combination_metrics|generative_benchmark)"', head
    ):
        files = (one for document in read_documents(file) for one in objects(document))
        lists = (
            one.get("benchmarks") or one.get("per_combination_metrics") or one for one in files
        )
        return _served([_named(flatten(r, lists=True)) for one in lists for r in objects(one)])
    if re.search(r"=+ Serving Benchmark Result =+", head):
        return _served(list(map(_named, _printed("".join(file.pieces())))))
    if re.search(r"Out(put)? Tok(ens)?(/sec| +\|)", head, re.I) and _STRATEGY.search(head):
        return _served(list(_guidellm_tables(file)))
    if ("AIPerf" in head and "LLM Metrics" in head) or re.search(r"(?m)^Metric,avg,", head):
        raise EnergyError(
            f"{file.name} is a summary by AIPerf, which does not say the concurrency.",
            "Give its profile_export_aiperf.json; join those of a sweep into one file.",
        )
    return None


def _batched_bench(record: Record) -> Record:
    measured = re.compile("t|t_.*|speed|speed_pp|n_kv")
    kept = {key: value for key, value in record.items() if not measured.fullmatch(key)}
    return {_BATCHED.get(key, key): value for key, value in kept.items()} | BATCHED_BENCH


@lru_cache(maxsize=4096)
def _name(key: str) -> str | None:
    spoken = " ".join(words(key)).removeprefix("metrics ")
    return next((name for name, pattern in _NAMES.items() if re.fullmatch(pattern, spoken)), None)


def _named(cells: dict[str, str]) -> Record:
    return {name: cell for key, cell in reversed(cells.items()) if (name := _name(key))}


def _with_settings(cells: dict[str, str]) -> Record:
    others = (key for key in cells if not _name(key) and not _RESULT.search(key))
    return _named(cells) | {f"{key} setting": cells[key] for key in others}


def _printed(text: str) -> list[dict[str, str]]:
    """A result's set-up and load come before its speed, even before its banner."""
    results: list[dict[str, str]] = [{}]
    for found in _PRINTED.finditer(text):
        key, cell = found[1] or found[3], found[2] or found[4]
        if name := _name(key):
            if name not in _AFTER_SPEED and "tokens_per_s" in _named(results[-1]):
                results.append({})
            results[-1][key] = cell
    return results


def _guidellm_tables(file: File) -> Iterator[Record]:
    """Printed or as CSV. A header has several rows, whose cells may span columns."""
    text = re.sub('"[^"]*"', "", "".join(file.pieces()))  # its lists and settings
    separator = max("|,;\t", key=text.count)
    headers, below, number = list[list[str]](), True, 0
    for row in (line.split(separator) for line in text.splitlines()):
        if any(_STRATEGY.fullmatch(cell.strip()) for cell in row):
            keys, below = map(" ".join, zip(*headers, strict=False)), True
            if "tokens_per_s" in (record := _named(dict(zip(keys, row, strict=False)))):
                yield record | {"table setting": number}
        elif len(row) > 3 and any(map(words, row)):
            headers, below, number = [] if below else headers, False, number + below
            spanning = accumulate(map(str.strip, row), lambda left, cell: cell or left)
            headers.append(list(spanning))


def _served(rows: list[Record]) -> list[Record]:
    """A row's load is its arrival rate, or else the number of requests that it keeps under way."""
    limit_is_swept = len({row.get("limit") for row in rows}) > 1
    for row in rows:
        kind, _, load = row.pop("strategy", "").strip().partition("@")
        row.setdefault("limit" if kind == "concurrent" else "rate", load)
        at_once, done = row.get("rate", "").startswith("inf"), _number(row.get("requests"))
        rate, limit, prompts = (_number(row.pop(key, 0)) for key in ("rate", "limit", "prompts"))
        prompts = prompts or ("all input" in row) * (done + _number(row.get("errors")))
        for part in ("input", "output"):
            total = _number(row.pop(f"all {part}", 0))
            if length := _number(row.pop(part, 0)) or total / (done or math.inf):
                row[f"{part} length class"] = 2 ** round(math.log2(length))
        # By Little's law, so many would be under way if no limit held them back.
        offered = rate * length * _number(row.get("ms_per_token")) / 1e3
        if rate and not (limit_is_swept and 0 < limit < offered):
            row |= {"rate_per_s": rate, "concurrency limit": limit or None, "mode": kind}
        else:
            sizes = (limit, kind == "synchronous", prompts * bool(limit or at_once))
            row |= {"batch": min(filter(None, sizes), default=0) * 1 or None, "rate setting": rate}
        row |= {"prompts setting": prompts, "workload": SERVE.name}
        row.setdefault("tokens_per_s", None)
    each = [row["prompts setting"] / (row.get("batch") or 1) for row in rows]
    if len({*each}) < len({row["prompts setting"] for row in rows}):  # they grow with the batch
        return [row | {"prompts setting": f"{n:g} each"} for row, n in zip(rows, each, strict=True)]
    return rows


def _number(cell: object) -> float:
    """Zero if there is none."""
    try:
        return number if 0 < (number := float(str(cell))) < 1e15 else 0
    except ValueError:
        return 0

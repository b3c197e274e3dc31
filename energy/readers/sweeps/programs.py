"""The results of benchmark programs that write no plain table, under our column names."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from energy.errors import EnergyError
from energy.readers.cells import without_escapes, words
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
    "tokens_per_s": r"output (token )?throughput( avg| tok per s)?|(.* successful )?"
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
    "strategy": r"\w+ strategy type",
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
_PROMPTS = "prompts setting"
_NESTED = re.compile(r'"((guidellm|aiperf)_version|per_combination_metrics|generative_benchmark)"')
_STRATEGY = re.compile(r"(concurrent|constant|poisson)@[\d.]+|synchronous|throughput")


def program_records(file: File) -> list[Record] | None:
    head = without_escapes(file.head)
    if re.search(r'^\{.*"pl":.*"speed_tg":', head, re.MULTILINE):
        return list(map(_batched_bench, read_records(file)))
    if '"output_throughput"' in head and '"request_rate"' in head:
        return _served(map(_with_settings, map(flatten, read_records(file))))
    if _NESTED.search(head):
        return _served(map(_named, _nested(file)))
    if re.search(r"=+ Serving Benchmark Result =+", head):
        return _served(map(_named, _printed(without_escapes(file.text()))))
    if re.search(r"Out(put)? Tok(ens)?(/sec| +\|)", head, re.I) and _STRATEGY.search(head):
        return _served(_guidellm_tables(without_escapes(file.text())))
    if re.search(r"AIPerf \| LLM Metrics|^Metric,avg,", head):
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


def _nested(file: File) -> Iterator[dict[str, str]]:
    """GuideLLM's and AIPerf's JSON, of one result or of a sweep."""
    for document in objects(read_documents(file)):
        results = document.get("benchmarks") or document.get("per_combination_metrics") or document
        yield from (flatten(result, lists=True) for result in objects([results]))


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


def _guidellm_tables(text: str) -> Iterator[Record]:
    """Printed or as CSV. A header has several rows, whose cells may span columns."""
    text = re.sub(r'"([\w .@/]*)"|"[^"]*"', r"\1", text)  # less its lists and settings
    separator = max("|,;\t", key=text.count)
    keys, top, in_header = list[str](), 0, False
    for number, line in enumerate(text.splitlines()):
        row = list(map(str.strip, line.split(separator)))
        if strategy := next(filter(_STRATEGY.fullmatch, row), None):
            record, in_header = _named(dict(zip(keys, row, strict=False))), False
            if "tokens_per_s" in record:
                yield record | {"strategy": strategy, "table setting": top}
        elif len(row) > 3 and words(line):
            if not in_header:
                keys, top, in_header = [""] * len(row), number, True
            cell = ""
            keys = [f"{key} {(cell := own or cell)}" for key, own in zip(keys, row, strict=False)]


def _served(results: Iterable[Record]) -> list[Record]:
    rows = list(results)
    limit_is_swept = len({row.get("limit") for row in rows}) > 1
    rows = [_with_load(row, limit_is_swept) for row in rows]
    each = [row[_PROMPTS] / (row.get("batch") or 1) for row in rows]
    if len({*each}) < len({row[_PROMPTS] for row in rows}):  # they grow with the batch
        return [row | {_PROMPTS: f"{n:g} each"} for row, n in zip(rows, each, strict=True)]
    return rows


def _with_load(row: Record, limit_is_swept: bool) -> Record:
    """The load is the arrival rate, or else the number of requests that are kept under way."""
    kind, _, load = row.pop("strategy", "").replace("synchronous", "concurrent@1").partition("@")
    row = {"tokens_per_s": None, "limit" if kind == "concurrent" else "rate": load} | row
    at_once, done = row.get("rate") == "inf", _number(row.get("requests"))
    rate, limit, prompts = (_number(row.pop(key, 0)) for key in ("rate", "limit", "prompts"))
    if not prompts and "all input" in row:
        prompts = done + _number(row.get("errors"))
    for part in ("input", "output"):
        total = _number(row.pop(f"all {part}", 0))
        if length := _number(row.pop(part, 0)) or total / (done or math.inf):
            row[f"{part} length class"] = 2 ** round(math.log2(length))
    row |= {_PROMPTS: prompts, "workload": SERVE.name, "mode": kind}
    # By Little's law, so many would be under way if no limit held them back.
    offered = rate * length * _number(row.get("ms_per_token")) / 1e3
    if rate and not (limit_is_swept and 0 < limit < offered):
        return row | {"rate_per_s": rate, "concurrency limit": limit or None}
    batch = min(limit or math.inf, prompts or math.inf) if limit or (at_once and prompts) else None
    return row | {"batch": batch, "rate setting": rate}


def _number(cell: object) -> float:
    """Zero if there is none."""
    try:
        return number if 0 < (number := float(str(cell))) < 1e15 else 0
    except ValueError:
        return 0

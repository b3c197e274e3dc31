"""The columns of the results table, defined once."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from energy.workloads import WORKLOADS


@dataclass(frozen=True)
class Column:
    name: str
    type: Literal["string", "integer", "number"]
    unit: str
    meaning: str


def _text(name: str, meaning: str) -> Column:
    return Column(name, "string", "", meaning)


def _with_interval(name: str, unit: str, meaning: str) -> tuple[Column, ...]:
    return (
        Column(name, "number", unit, meaning),
        Column(f"{name}_lo", "number", unit, f"Lower end of the 95% interval of {name}"),
        Column(f"{name}_hi", "number", unit, f"Upper end of the 95% interval of {name}"),
    )


_OF_THE_SWEEP = (
    _text("run_id", "The run's name"),
    _text("label", "The user's --label"),
    _text("date", "The day the run began, in UTC (YYYY-MM-DD)"),
    _text("source", "Who measured it: energy-per-token, or where the figure was published"),
    _text("tool_version", "The version of energy-per-token that measured it"),
    _text("device", "The processor that did the work"),
    _text("device_class", "laptop, desktop or datacenter"),
    Column("n_devices", "integer", "", "How many such processors shared the work"),
    Column("bandwidth_gb_s", "number", "GB/s", "Memory bandwidth of one device"),
    Column("tflops", "number", "TFLOP/s", "Dense matrix speed of one device at this precision"),
    _text("engine", "The software that ran the model, with its code path"),
    _text("model", "The model"),
    _text("precision", "The format of the weights"),
    Column("params_b", "number", "billions", "Parameters"),
    Column("active_params_b", "number", "billions", "Parameters, less the experts a token skips"),
    Column("weight_bytes", "integer", "bytes", "Size of all weights in memory"),
    Column("kv_bytes_per_token", "integer", "bytes", "KV cache per token of one sequence"),
    _text("workload", ", ".join(WORKLOADS)),
    Column("prompt_tokens", "integer", "tokens", "Length of each prompt"),
    Column("new_tokens", "integer", "tokens", "Tokens generated after each prompt"),
    _text("meter", "What gave the power readings"),
    _text("boundary", "What the meter sees: gpu, chip, module, system or wall"),
)
_IDLE = _with_interval("idle_w", "W", "Mean power at rest, with the model loaded")
_OF_THE_LOAD = (
    Column("batch", "integer", "", "Sequences asked for at once; empty if unknown or under a rate"),
    Column("rate_per_s", "number", "1/s", "Arrival rate of requests, where that set the load"),
    Column("achieved_batch", "number", "", "Mean number of sequences decoding"),
    Column("peak_batch", "integer", "", "Most sequences decoding at once (servers)"),
    Column("repeats", "integer", "", "Windows behind the row"),
    Column("tokens_per_s", "number", "1/s", "Total speed"),
    Column("ms_per_token", "number", "ms", "One sequence's time between tokens"),
    Column("ttft_ms", "number", "ms", "Mean time to the first token (servers)"),
    Column("latency_s", "number", "s", "Mean time from request to last token (servers)"),
    Column("latency_p99_s", "number", "s", "Its 99th percentile, in the worst window (servers)"),
    Column("errors", "integer", "", "Failed requests (servers)"),
    Column("power_w", "number", "W", "Mean power in the windows"),
    _IDLE[0],
    *_with_interval(
        "j_per_token",
        "J",
        "Gross energy per generated token (prompt token for prefill, image for classify)",
    ),
    Column("net_j_per_token", "number", "J", "Energy per token above idle"),
    *_with_interval("saving_pct", "%", "Fall in j_per_token from the previous batch size measured"),
    Column("saving_j_per_seq", "number", "J", "That fall divided by the sequences added"),
    *_with_interval("total_saving_pct", "%", "Fall in j_per_token from the smallest batch size"),
    *_with_interval("marginal_j", "J", "What one added sequence adds to the energy of a step"),
    _text("flags", "Quality flags, joined by semicolons"),
    Column("requests", "integer", "", "Finished requests behind the latencies (servers)"),
    *_with_interval("j_per_request", "J", "Gross energy of a request, prefill included"),
)
_ENGINE_OPTIONS = _text("engine_options", "The user's --engine-option values, less paths and keys")
# New columns go last, so that a program that counts columns finds the released ones in place.
COLUMNS: tuple[Column, ...] = (*_OF_THE_SWEEP, *_OF_THE_LOAD, _ENGINE_OPTIONS, *_IDLE[1:])
OF_THE_SWEEP = [column.name for column in (*_OF_THE_SWEEP, _ENGINE_OPTIONS)]
BY_NAME = {column.name: column for column in COLUMNS}
NAMES = [column.name for column in COLUMNS]

# Rows with equal keys are rounds of one measurement.
KEY = ["run_id", "workload", "boundary", "batch", "rate_per_s"]
# Columns that an engine may give for each window.
WINDOW_FIGURES = [
    "prompt_tokens",
    "new_tokens",
    "achieved_batch",
    "peak_batch",
    "ms_per_token",
    "ttft_ms",
    "latency_s",
    "latency_p99_s",
    "errors",
    "requests",
]


def conform(table: pd.DataFrame) -> pd.DataFrame:
    """The table with exactly these columns, in order and typed.

    Text is `object`, integers are nullable `Int64`, and a missing text or number is NaN.
    """
    table = table.reindex(columns=NAMES).reset_index(drop=True)
    typed = {}
    for column in COLUMNS:
        values = table[column.name]
        if column.type == "string":
            values = values.astype(object).where(values.notna() & (values != ""), float("nan"))
        else:
            values = values.astype("float64")
        typed[column.name] = values.round().astype("Int64") if column.type == "integer" else values
    typed["flags"] = typed["flags"].where(typed["flags"].notna(), "")
    return pd.DataFrame(typed)

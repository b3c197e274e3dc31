"""The columns of the results table. Pooling, checks, datasets and captions ask the column."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean
from typing import Any, Literal

from energy.power.sensor import BOUNDARIES
from energy.workloads import WORKLOADS


class Role(Enum):
    PER_RUN = auto()  # constant in a run, and free to differ between replicates
    SETUP = auto()  # what people choose; runs that differ in it are never pooled
    IMPLIED = auto()  # part of the set-up too, but it follows from those choices
    RECORDED = auto()  # the rest of the set-up, whose facts are keys one by one
    LOAD = auto()
    MEASURED = auto()  # a row's value combines those of its rounds
    DERIVED = auto()  # worked out by `summarise`, from the rounds or from other rows


PER_RUN, SETUP, IMPLIED, RECORDED, LOAD, MEASURED, DERIVED = Role
TOOL = "energy-per-token"  # the `source` of what we measure
INTERVAL_ENDS = ("_lo", "_hi")


@dataclass(frozen=True)
class Column:
    name: str
    type: Literal["string", "integer", "number"]
    role: Role
    meaning: str
    unit: str = ""
    label: str = ""  # for people, where the name will not do; {item} is what the workload counts
    value_label: str = ""  # of one value without a header, as in "{}-token prompt"
    sign: Literal["positive", "not negative", "any"] = "not negative"
    most: float = math.inf
    choices: tuple[str, ...] = ()
    pattern: str = ""  # a regular expression for the whole text
    form: str = ""  # that pattern, for people
    per_window: bool = False  # an engine may give it for each window, and windows.csv keeps it
    combine: Callable[[Sequence[float]], float] = fmean  # of rounds
    against: str = ""  # the batch size that it is held against: first_batch or previous_batch

    @property
    def least(self) -> float:
        """Where an interval is cut off."""
        return -math.inf if self.sign == "any" else 0.0

    def allows(self, value: float) -> bool:
        """A missing value is allowed."""
        too_low = value <= 0 if self.sign == "positive" else value < self.least
        return not (too_low or value > self.most)


def _text(name: str, role: Role, meaning: str, **rules: Any) -> Column:
    return Column(name, "string", role, meaning, **rules)


def _count(name: str, role: Role, meaning: str, unit: str = "", **rules: Any) -> Column:
    return Column(name, "integer", role, meaning, unit, **rules)


def _number(name: str, role: Role, meaning: str, unit: str = "", **rules: Any) -> Column:
    return Column(name, "number", role, meaning, unit, **rules)


def _with_interval(column: Column) -> tuple[Column, ...]:
    # Another tool's interval may reach past what the figure itself can be.
    end = replace(column, label="", most=math.inf, against="")
    of = f"end of the 95% interval of {column.name}"
    return (
        column,
        replace(end, name=f"{column.name}_lo", meaning=f"Lower {of}", sign="any"),
        replace(end, name=f"{column.name}_hi", meaning=f"Upper {of}"),
    )


_IDLE = _with_interval(
    _number(
        "idle_w",
        MEASURED,
        "Mean idle power, with the model loaded unless flagged idle_unloaded",
        "W",
        label="idle power",
    )
)
# New columns go last, so that a program that counts columns finds the released ones in place.
COLUMNS: tuple[Column, ...] = (
    _text("run_id", PER_RUN, "The run's name"),
    _text("label", SETUP, "The user's --label"),
    _text("date", PER_RUN, "The day the run began, in UTC (YYYY-MM-DD)",
        pattern=r"\d{4}-\d{2}-\d{2}", form="YYYY-MM-DD"),
    _text("source", IMPLIED,
        "Who measured it: energy-per-token, or where the figure was published"),
    _text("tool_version", IMPLIED, "The version of energy-per-token that measured it"),
    _text("device", SETUP, "The processor that did the work"),
    _text("device_class", IMPLIED, "laptop, desktop or datacenter",
        choices=("laptop", "desktop", "datacenter")),
    _count("n_devices", SETUP, "How many such processors shared the work",
        label="devices", sign="positive"),
    # A run probes its device's roofs anew, so they differ between replicates.
    _number("bandwidth_gb_s", PER_RUN, "Memory bandwidth of one device", "GB/s", sign="positive"),
    _number("tflops", PER_RUN, "Dense matrix speed of one device at this precision", "TFLOP/s",
        sign="positive"),
    _text("engine", SETUP, "The software that ran the model, with its code path"),
    _text("model", SETUP, "The model"),
    _text("precision", SETUP, "The format of the weights"),
    _number("params_b", IMPLIED, "Parameters", "billions",
        label="parameters", value_label="{}B", sign="positive"),
    _number("active_params_b", IMPLIED, "Active parameters per token (MoE)", "billions",
        label="active parameters", sign="positive"),
    _count("weight_bytes", IMPLIED, "Size of all weights in memory", "bytes", sign="positive"),
    _count("kv_bytes_per_token", IMPLIED, "KV cache per token of one sequence", "bytes"),
    _text("workload", SETUP, ", ".join(WORKLOADS), choices=tuple(WORKLOADS)),
    _count("prompt_tokens", SETUP, "Length of each prompt", "tokens",
        label="prompt", value_label="{}-token prompt", per_window=True),
    _count("new_tokens", SETUP, "Tokens generated after each prompt", "tokens",
        label="answer", value_label="{}-token answer", per_window=True),
    _text("meter", SETUP, "What gave the power readings"),
    _text("boundary", SETUP, "What is measured: gpu, chip, module, system or wall",
        choices=tuple(BOUNDARIES)),
    _count("batch", LOAD, "Batch size asked for; empty if unknown or with --rate",
        label="batch size", value_label="batch {}", sign="positive"),
    _number("rate_per_s", LOAD, "Request arrival rate, with --rate", "1/s",
        label="requests/s", value_label="{} requests/s", sign="positive"),
    _number("achieved_batch", MEASURED, "Mean number of sequences decoding", per_window=True),
    _count("peak_batch", MEASURED, "Most sequences decoding at once (servers)",
        per_window=True, combine=max),
    _count("repeats", MEASURED, "Timed windows averaged", sign="positive", combine=sum),
    _number("tokens_per_s", MEASURED, "Throughput", "1/s", label="{item}s/s", sign="positive"),
    _number("ms_per_token", MEASURED, "One sequence's time between tokens", "ms",
        label="time between tokens", sign="positive", per_window=True),
    _number("ttft_ms", MEASURED, "Mean time to the first token (servers)", "ms",
        label="time to first token", per_window=True),
    _number("latency_s", MEASURED, "Mean time from request to last token (servers)", "s",
        label="mean latency", per_window=True),
    _number("latency_p99_s", MEASURED, "Its 99th percentile, in the worst window (servers)", "s",
        label="p99 latency", per_window=True, combine=max),
    _count("errors", MEASURED, "Failed requests (servers)", per_window=True, combine=sum),
    _number("power_w", MEASURED, "Mean power in the windows", "W", label="power", sign="positive"),
    _IDLE[0],
    *_with_interval(_number("j_per_token", DERIVED,
        "Gross energy per generated token (prompt token for prefill, image for classify)", "J",
        label="energy per {item}", sign="positive")),
    _number("net_j_per_token", MEASURED, "Energy per token above idle", "J",
        label="energy per {item} above idle", sign="any"),
    *_with_interval(_number("saving_pct", DERIVED,
        "Fall in j_per_token from the previous batch size measured", "%",
        label="saving vs previous batch", sign="any", most=100, against="previous_batch")),
    _number("saving_j_per_seq", DERIVED, "That fall divided by the sequences added", "J",
        label="saving per added sequence", sign="any", against="previous_batch"),
    *_with_interval(_number("total_saving_pct", DERIVED,
        "Fall in j_per_token from the smallest batch size", "%",
        label="saving vs smallest batch", sign="any", most=100, against="first_batch")),
    *_with_interval(_number("marginal_j", DERIVED,
        "What one added sequence adds to the energy of a step", "J",
        label="marginal energy", sign="any", against="previous_batch")),
    _text("flags", DERIVED, "Quality flags, joined by semicolons"),
    _count("requests", MEASURED, "Requests that the latencies cover (servers)",
        per_window=True, combine=sum),
    *_with_interval(_number("j_per_request", DERIVED, "Gross energy of a request, prefill included",
        "J",
        label="energy per request")),
    _text("engine_options", SETUP, "The user's --engine-option values, no paths or keys"),
    *_IDLE[1:],
    _number("power_limit_w", SETUP,
        "Lowest power limit of the measured GPUs; empty if dynamic, as on laptops", "W",
        label="power limit", value_label="{} W limit", sign="positive"),
    _text("run_uid", PER_RUN, "Identifies the run, under any name and in any copy"),
    _text("setup", RECORDED, "The rest of the set-up, as JSON: versions, threads, settings, ..."),
    _number("gpu_clock_mhz", SETUP, "The GPUs' locked clock; empty if not locked",
        "MHz", label="GPU clock", value_label="{} MHz", sign="positive"),
    _text("published_by", IMPLIED, "Who published a figure that others measured"),
)  # fmt: skip
BY_NAME = {column.name: column for column in COLUMNS}
NAMES = list(BY_NAME)


def names_with(*roles: Role) -> list[str]:
    return [column.name for column in COLUMNS if column.role in roles]


def column_of(name: str) -> Column:
    """Also for a column of the caller's own, of which nothing is known."""
    return BY_NAME.get(name) or _number(name, MEASURED, "")


LOADS = tuple(names_with(LOAD))
CONSTANT_IN_A_SWEEP = names_with(PER_RUN, SETUP, IMPLIED)
DEVICE_SETTINGS = ("power_limit_w", "gpu_clock_mhz")  # they compare only on one device
KEY = ["run_id", "workload", "boundary", *LOADS]  # rows with equal keys are rounds
WINDOW_FIGURES = [column.name for column in COLUMNS if column.per_window]
WITH_INTERVAL = [name for name in NAMES if f"{name}_lo" in BY_NAME]

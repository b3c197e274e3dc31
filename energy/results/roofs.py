"""The roofline: what memory bandwidth and FLOP/s allow. NaN stands for what is not known."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from energy.flags import join_flags
from energy.results.rows import (
    Row,
    first_known,
    flags_of,
    known,
    measured,
    rows_of,
    table_of,
    with_flags,
)
from energy.results.sweeps import one_sweep
from energy.specs.devices import find_device
from energy.specs.models import precision_bits
from energy.workloads import workload_of

FLOPS_PER_PARAM = 2  # a multiplication and an addition, for each token
ROOF_MARGIN = 1.2  # a step skips most of an untied embedding table, and probes are imperfect


@dataclass(frozen=True)
class Roofline:
    """Decoding one model on one or more devices, which share each step evenly."""

    bandwidth_gb_s: float = math.nan  # of one device
    tflops: float = math.nan  # of one device
    n_devices: int = 1
    weight_bytes: float = math.nan
    params_b: float = math.nan
    active_params_b: float = math.nan  # all of them, unless given
    bits: float = math.nan  # of a weight; gives a critical batch where the model is not known
    kv_bytes_per_token: float = math.nan
    context: float = math.nan  # tokens in each sequence's cache
    assumed: Mapping[str, str] = field(default_factory=dict)  # by field: where it was taken from

    @property
    def step_bytes(self) -> float:
        """The weights that a step must read. A mixture of experts reads more at larger batches."""
        return self.weight_bytes * first_known(self.active_params_b / self.params_b, 1)

    @property
    def ridge_flops_per_byte(self) -> float:
        return 1e3 * self.tflops / self.bandwidth_gb_s

    @property
    def max_tokens_per_s_batch1(self) -> float:
        """The bandwidth roof for the weights alone; also the most steps a second at any batch."""
        return 1e9 * self.bandwidth_gb_s * self.n_devices / self.step_bytes

    @property
    def max_tokens_per_s_compute(self) -> float:
        active_b = first_known(self.active_params_b, self.params_b)
        return 1e3 * self.tflops * self.n_devices / (FLOPS_PER_PARAM * active_b)

    @property
    def max_tokens_per_s_kv(self) -> float:
        """The speed at which reading the KV caches alone would take all of the bandwidth."""
        return 1e9 * self.bandwidth_gb_s * self.n_devices / self._cache_bytes

    @property
    def critical_batch(self) -> float:
        """The batch at which computing takes as long as reading the weights."""
        bytes_per_param = first_known(self.weight_bytes / (1e9 * self.params_b), self.bits / 8)
        return self.ridge_flops_per_byte * bytes_per_param / FLOPS_PER_PARAM

    @property
    def critical_batch_with_kv(self) -> float:
        """As above, reading the caches too. Infinite if they keep every batch bound by memory."""
        spare = 1 - self.max_tokens_per_s_compute / self.max_tokens_per_s_kv
        return math.inf if spare <= 0 else self.critical_batch / spare

    @property
    def critical_batch_all_experts(self) -> float:
        """As `critical_batch`, once a batch is large enough to call on every expert."""
        return self.critical_batch * self.weight_bytes / self.step_bytes

    def min_implied_batch(self, tokens_per_s: float) -> float:
        """The least mean number of sequences in a pass that can give this speed."""
        least = tokens_per_s / self.max_tokens_per_s_batch1
        return max(least, 1.0) if known(least) else math.nan

    def memory_roof(self, batch: float) -> float:
        """The tokens/s that bandwidth allows, with the KV caches where their size is known."""
        read = self.step_bytes + batch * first_known(self._cache_bytes, 0)
        return 1e9 * self.bandwidth_gb_s * self.n_devices * batch / read

    @property
    def _cache_bytes(self) -> float:
        return self.kv_bytes_per_token * self.context


def roofline(results: pd.DataFrame, context: float | None = None) -> Roofline:
    """A run's roofline, from its own columns where it has them, else from published figures.

    `context` is in tokens; by default, the mean length of a sequence while it decodes.
    """
    rows = rows_of(one_sweep(results))
    return roofline_of((measured(rows) or rows)[0], context)


def roofline_of(row: Row, context: float | None = None) -> Roofline:
    names = ("bandwidth_gb_s", "tflops", "weight_bytes", "params_b", "active_params_b")
    given = {n: float(row[n]) if row[n] > 0 else math.nan for n in (*names, "kv_bytes_per_token")}
    bits, device = precision_bits(row["precision"]), find_device(row["device"])
    assumed = {}
    if not known(given["weight_bytes"]) and bits and known(given["params_b"]):
        given["weight_bytes"] = 1e9 * given["params_b"] * bits / 8
        assumed["weight_bytes"] = f"weights of {bits:g} bits each"
    if device and device.bandwidth_gb_s and not known(given["bandwidth_gb_s"]):
        given["bandwidth_gb_s"] = device.bandwidth_gb_s
        assumed["bandwidth_gb_s"] = f"the published bandwidth of the {device.name}"
    if device and bits and not known(given["tflops"]):
        kind = device.compute_format(bits)
        if kind in device.tflops:
            given["tflops"] = device.tflops[kind]
            assumed["tflops"] = f"the published {kind} FLOP/s of the {device.name}"
    context = context or row["prompt_tokens"] + row["new_tokens"] / 2
    return Roofline(
        n_devices=int(row["n_devices"]) if row["n_devices"] > 0 else 1,
        bits=bits or math.nan,
        context=context if context > 0 else math.nan,
        assumed=assumed,
        **given,
    )


def sequences_per_pass(row: Row) -> float:
    """NaN where a table gives no batch. A server that idles between requests still has one."""
    batch = first_known(row["achieved_batch"], row["batch"])
    return max(batch, 1.0) if known(batch) else math.nan


def roof_shares(row: Row, roofs: Roofline) -> tuple[float, float]:
    """The shares of the bandwidth roof and of the compute roof that a row's speed reaches."""
    workload = workload_of(row["workload"])
    if not workload.has_prompt:  # a convolution uses each weight many times for one image
        return math.nan, math.nan
    compute = row["tokens_per_s"] / roofs.max_tokens_per_s_compute
    if not workload.generates:
        return math.nan, compute
    return row["tokens_per_s"] / roofs.memory_roof(sequences_per_pass(row)), compute


def roofs_exceeded(row: Row, given: Roofline | None = None) -> set[str]:
    """Which of `bandwidth` and `compute` rule the row's speed out, by the weights alone."""
    if not workload_of(row["workload"]).generates:
        return set()
    roofs = given or roofline_of(row)
    most = {
        "bandwidth": roofs.max_tokens_per_s_batch1 * sequences_per_pass(row),
        "compute": roofs.max_tokens_per_s_compute,
    }
    return {name for name in most if row["tokens_per_s"] > ROOF_MARGIN * most[name]}


def flag_above_roof(results: pd.DataFrame, roofs: Roofline) -> pd.DataFrame:
    """Against roofs that the user has stated, in place of those checked when a run is loaded."""
    rows = rows_of(results, by_load=False)
    cleared = (row | {"flags": join_flags(flags_of(row) - {"above_roof"})} for row in rows)
    return table_of(with_flags(row, above_roof=bool(roofs_exceeded(row, roofs))) for row in cleared)

"""What holds a server's throughput down: its own slots, the device, or the client."""

from statistics import median_low

from energy.results.rows import Row, flags_of, known, measured
from energy.words import count, figure, listed
from energy.workloads import workload_of

FLAT = 0.03  # a smaller difference does not count as one


def queued_rows(rows: list[Row]) -> list[Row]:
    """The rows from the one that fills the server's slots, if more requests only wait for them."""
    rows = measured(rows, "peak_batch", "ms_per_token", "ttft_ms", queued=True)
    if not rows or rows[-1]["peak_batch"] > 0.9 * rows[-1]["batch"]:
        return []
    most = max(row["peak_batch"] for row in rows)
    # The peak can be one too high, when a last token and a first one arrive together.
    slots = median_low(row["peak_batch"] for row in rows if row["peak_batch"] < row["batch"])
    full = [row for row in rows if row["peak_batch"] >= 0.9 * slots]
    first, last = full[0], full[-1]
    # Waiting connections can slow a small model's tokens too, but far less than its first ones.
    slowed = last["ms_per_token"] / first["ms_per_token"]
    pace_held = slowed <= 1.5 or last["ttft_ms"] > 5 * slowed * first["ttft_ms"]
    steady = most <= 1.1 * slots + 1 and pace_held
    return full if steady and last["ttft_ms"] > 1.1 * first["ttft_ms"] else []


def ceiling_cause(knee: Row, beyond: list[Row], queue: list[Row]) -> tuple[str | None, str]:
    if "client_limited" in flags_of(knee, *beyond):
        return "client", "The client could not keep up, so the server's ceiling may be higher."
    last = beyond[-1]
    slowed = last["ms_per_token"] > (1 + FLAT) * knee["ms_per_token"]
    if slowed and last["peak_batch"] > 1.1 * knee["peak_batch"] and knee not in queue:
        if "wrong_device" in flags_of(knee, *beyond):
            return None, "Each request slowed, but on a device that the meter did not see."
        text = "More requests decoded at once and each slowed, so the device is the limit."
        return "device", text + (
            f" There is also a server limit at {_slots(queue)}." if queue else ""
        )
    if queue:
        return "server", (
            f"This is a server limit at {_slots(queue)}, not the hardware's: more requests only "
            f"queued, and the first token took {figure(queue[-1]['ttft_ms'])} ms instead of "
            f"{figure(queue[0]['ttft_ms'])}. Raise its limit on parallel requests, or give the KV "
            "cache more memory."
        )
    if len(beyond) == 1:
        return None, "Only one larger batch size was tried, so speed may still rise past it."
    missing = [name for name in ("peak_batch", "ms_per_token", "ttft_ms") if not known(last[name])]
    served = workload_of(last["workload"]).served or known(last["latency_s"])
    return None, f"Finding the cause needs {listed(missing)}." if missing and served else ""


def _slots(queue: list[Row]) -> str:
    return count(median_low(row["peak_batch"] for row in queue))

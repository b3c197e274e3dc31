"""The closed set of quality flags, each with its meaning and remedy."""

from collections.abc import Iterable

FLAGS: dict[str, str] = {
    # Where the figure comes from
    "estimated": "Energy is estimated from CPU time, not measured. Use a machine with a sensor.",
    "predicted": "Taken from a fitted curve, not measured. Run this batch size to confirm it.",
    "external": "Measured by others with other tools. See `source` for their method.",
    "wrong_device": "The meter did not see the work, or never rose above idle. Choose another.",
    "random_weights": "Random weights draw other power than trained ones. Use a real model.",
    "plain_path": "The engine's own overhead inflates the savings. Use a model type it tunes.",
    "random_prompts": "Random tokens overstate what experts save. Give the model its tokenizer.",
    "fallback": "The tuned path failed, so the sweep began again. Report the reason in run.json.",
    "memory_excluded": "This GPU's sensor leaves out its shared memory. Add a wall meter's log.",
    "mig_slice": "The work had a slice of a GPU; the figure is the whole board's. Use all of it.",
    "partial_offload": "Part of the model ran on the CPU. Use a smaller one, or meter both.",
    "unmetered_gpus": "A GPU that may have done work was not metered. Name all with `--gpus`.",
    # The run as a whole
    "incomplete": "The run did not finish. Continue it with `energy run --resume DIR`.",
    "modified": "The folder was edited after the run finished. Restore the original.",
    "other_card": "Resumed on another card of the same model. Expect a few percent between cards.",
    "noisy": "The interval is wider than the tolerance. Add rounds, or quiet the machine.",
    "drift": "Speed or power trended over the sweep. Raise `--warm-up`, then measure again.",
    "above_roof": "Faster than the device's roofs allow. Check the sizes; tiny models fit a cache.",
    "kernel_change": "A larger batch took less time a step: the saving is partly a kernel's doing.",
    # The machine
    "throttled": "The device slowed itself because of heat or supply. Improve cooling or power.",
    "host_bound": "The GPU waited for its host, which inflates the savings. Use a faster CPU.",
    "shared_device": "Another program used the device, and its energy is included. Stop it.",
    "sharing_unknown": "Other users of the device cannot be seen from here. Check from the host.",
    "on_battery": "The machine ran on battery, which can lower clocks. Plug it in if you can.",
    "low_power": "A low-power mode was on, which lowers clocks. Switch it off.",
    # The sensor
    "gap": "Samples are missing, or the machine was suspended. Keep it awake and measure again.",
    "frozen": "The reading never changed, so the sensor may be stuck. Check it against a load.",
    "dropped_readings": "Impossible readings were left out. If many, update the driver.",
    "implausible_power": "No such device can draw this power. Check the unit.",
    "instant_only": "This GPU's sensor sees only part of the time. Keep windows at 5 s or more.",
    "counter_mismatch": "The energy counter disagrees with the integral shown. Check with a meter.",
    "short_window": "The window is too short for this sensor. Measure for longer.",
    "assumed_period": "The log has no times, so its period is assumed. Give it with `--period`.",
    "assumed_boundary": "The query does not say what it covers. State it: `--query 'wall=METRIC'`.",
    "unaligned": "The log's clock could not be checked against the load. Confirm `--offset`.",
    # Servers
    "failed_requests": "Some requests failed, and their tokens do not count. See the server's log.",
    "short_output": "Answers ended before `--new-tokens`. Give the server more context per slot.",
    "uneven_stream": "Tokens were not streamed one by one, so their timing is left empty.",
    "client_limited": "The client could not keep up with the server. Give it a faster, free core.",
    "overloaded": "Requests arrived faster than they were served. Lower `--rate`.",
}


def join_flags(names: Iterable[str]) -> str:
    """The `flags` cell: each name once, in the order of FLAGS, then any from a later release."""
    present = set(names)
    return ";".join([name for name in FLAGS if name in present] + sorted(present - FLAGS.keys()))


def split_flags(*cells: object) -> set[str]:
    """The names in any number of `flags` cells. An empty cell may be NaN or None."""
    names = {name.strip() for cell in cells if isinstance(cell, str) for name in cell.split(";")}
    return names - {""}

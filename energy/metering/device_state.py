"""A window's temperature, clocks and utilisation, from the moments at which they were read."""

from collections.abc import Callable, Sequence
from statistics import fmean, median

from energy.power.sensor import DeviceState

BUSY_PCT = 80  # a GPU that is kept fed runs kernels for more of the time than this

Moments = Sequence[Sequence[DeviceState]]  # each with every device's state


def state_columns(moments: Moments) -> dict[str, float]:
    """Of several devices: the hottest one's temperature, and the mean of the rest."""
    found = {
        name: _median(moments, name, max if name == "temperature_c" else fmean)
        for name in DeviceState._fields
    }
    return {name: value for name, value in found.items() if value is not None}


def waits_for_host(moments: Moments) -> bool:
    """GPUs that share a model by layers take turns, so their shares add up. One at 0 is unused."""
    return 0 < (_median(moments, "utilisation_pct", sum) or 0) < BUSY_PCT


def _median(moments: Moments, name: str, combine: Callable[[list[float]], float]) -> float | None:
    values = ([getattr(device, name) for device in devices] for devices in moments)
    combined = [combine(told) for told in values if told and None not in told]
    return median(combined) if combined else None

"""The meters that `measure` records, and the one of them that turns out to have seen the work."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from energy.backend import Target, find_backend, find_meter, loadable, meter_traits
from energy.errors import EnergyError, NoSensor, UsageError
from energy.metering.burst import Burst
from energy.metering.meters import chosen_boundary, named_meters, recording
from energy.metering.recorder import Recorder
from energy.power.sensor import sensors_by_boundary
from energy.settings import Settings

_HOST = "cpu"  # the backend whose meters see what no GPU does


class Candidates:
    """Without a named meter: every GPU's, and the processor's in case the work uses no GPU."""

    def __init__(
        self, stack: ExitStack, settings: Settings, boundary: str | None, say: Callable[[str], None]
    ) -> None:
        self.target = anywhere = Target("any", pids=(os.getpid(),), presumed=True)
        meters = named_meters(settings)
        self._named = bool(meters or settings.gpus or boundary)
        self._narrows = not settings.gpus
        if meters:
            recorders = [stack.enter_context(recording(anywhere, settings))]
        else:
            recorders = _on_gpus(stack, anywhere, settings) if boundary in (None, "gpu") else []
        self._gpus = 0 if meters else len(recorders)
        host, on_host = find_backend(_HOST), replace(anywhere, kind=_HOST)
        if not recorders and settings.gpus:
            raise UsageError("No GPU here has a meter, so --gpus does not apply.", "Leave it out.")
        if not recorders:
            recorders.append(stack.enter_context(recording(on_host, settings, host, say)))
        elif not self._named:
            with suppress(EnergyError):  # it matters only if the work uses no GPU
                quick = replace(host, fallback_meters=())
                recorders.append(stack.enter_context(recording(on_host, settings, quick)))
        self.recorders = recorders
        self.bursts = [burst for recorder in recorders if (burst := _burst(recorder, boundary))]

    def on_host(self, burst: Burst) -> bool:
        return burst.boundary != "gpu" and burst not in self.bursts[: self._gpus]

    def working(self) -> tuple[Burst, set[str], set[str]]:
        """The burst that saw the work, its rails that did (none: all), and the flags for that."""
        following = [b for b in self.bursts if meter_traits(b.sensor.meter).follows_work]
        following = [burst for burst in following if not self.on_host(burst) and self._narrows]
        used = {burst: burst.meter.rails_used() for burst in following}
        if seen := [(burst, rails) for burst, rails in used.items() if rails]:
            return *seen[0], {"unmetered_gpus"} if seen[1:] else set()
        risen = [burst for burst in following if burst.rose()]
        if self._named or not following:
            absent = following and not risen and None not in used.values()
            return self.bursts[0], set(), {"wrong_device"} if absent else set()
        if not risen and self.on_host(self.bursts[-1]):
            return self.bursts[-1], set(), set()
        if not risen:
            raise EnergyError(
                "The work was seen on no GPU, and the CPU has no readable power sensor.",
                "`energy doctor` says why, and `--meter estimate` estimates from CPU time. "
                "To measure a GPU anyway, name it with `--gpus`.",
            )
        if used[risen[0]] is None and sum(len(burst.sensor.rails) for burst in following) == 1:
            return risen[0], set(), set()
        raise EnergyError(
            "A GPU was busy, but the measured processes were not seen on it.",
            "If it ran your work, as in a container or a server, name it with `--gpus`. To measure "
            "the CPU, give `--boundary chip`.",
        )


def _on_gpus(stack: ExitStack, target: Target, settings: Settings) -> list[Recorder]:
    """A GPU whose sensor fails may be the one that works, so that is an error."""
    recorders: list[Recorder] = []
    # `--gpus` goes by the numbers of the first, which is that of the backend that `auto` prefers.
    for name in dict.fromkeys([*find_backend("auto").meters, *loadable("meter")]):
        if meter_traits(name).follows_work and not (recorders and settings.gpus):
            with suppress(NoSensor):
                meter = stack.enter_context(closing(find_meter(name)(target, settings)))
                recorders.append(stack.enter_context(Recorder([meter])))
    return recorders


def _burst(recorder: Recorder, asked: str | None) -> Burst | None:
    sensors = recorder.sensors()
    found = sensors_by_boundary(sensors)
    if not found and not asked:
        return None
    boundary = chosen_boundary(found, asked)
    return Burst(recorder, boundary, sensors.index(found[boundary]))

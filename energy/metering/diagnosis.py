"""What this machine can measure, found by trying."""

import math
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from time import perf_counter

from energy import machine
from energy.backend import Facts, Target, find_backend, find_engine, meter_traits, registered
from energy.errors import EnergyError, NoSensor, first_line
from energy.metering.meters import recording
from energy.power import checks
from energy.power.integrate import mean_power
from energy.settings import Settings

LISTEN_S = 2.5
_PACKAGES = ("torch", "transformers", "nvidia-ml-py", "mlx", "mlx-lm", "numpy", "pandas")


@dataclass(frozen=True)
class Diagnosis:
    name: str
    works: bool
    detail: str = ""  # the device, or the cause of the failure
    remedy: str = ""
    idle_w: dict[str, float] | None = None  # by boundary
    update_s: float | None = None
    average_s: float | None = None
    flags: tuple[str, ...] = ()
    facts: Facts | None = None
    is_there: bool = True  # False for a sensor that the machine lacks, as against one that fails


def versions() -> Facts:
    found = machine.software() | {"cpu": machine.cpu_name()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def try_backends() -> list[Diagnosis]:
    findings = {}
    for name in registered("backend"):
        try:
            backend = find_backend(name)
            if backend.name not in findings:  # not again under an alias
                name = backend.name
                findings[name] = Diagnosis(name, True, backend.check())
        except Exception as error:
            findings[name] = _failure(name, error)
    return list(findings.values())


def try_engine(name: str) -> Diagnosis:
    try:
        return Diagnosis(name, True, find_engine(name).check())
    except Exception as error:
        return _failure(name, error)


def try_meter(name: str, settings: Settings) -> Diagnosis:
    try:
        with recording(Target("any", interactive=False), settings) as recorder:
            start_s = perf_counter()
            seconds = 0.5 if meter_traits(name).estimates else LISTEN_S
            recorder.wait_for(start_s + seconds)
            spans = recorder.spans(start_s, start_s + seconds)
            (sensor,), (conditions,) = recorder.sensors(), recorder.conditions()
    except Exception as error:
        return _failure(name, error)
    power = {b: mean_power(sensor, b, spans, seconds) for b in sensor.boundaries}
    flags = sensor.flags.union(
        conditions.flags, *(p.flags - {"short_window"} for p in power.values())
    )
    frozen = checks.frozen_rails([spans]) if seconds > 2 * sensor.update_s else {}
    if any(checks.is_frozen(sensor, boundary, frozen) for boundary in power):
        flags |= {"frozen"}
    if sensor.dropped:
        flags |= {"dropped_readings"}
    return Diagnosis(
        name,
        not all(math.isnan(p.watts) for p in power.values()),
        sensor.note or str(sensor.columns.get("device", "")),
        idle_w={boundary: p.watts for boundary, p in power.items()},
        update_s=sensor.update_s or sensor.poll_s,
        average_s=sensor.average_s,
        flags=tuple(sorted(flags)),
        facts=conditions.facts,
    )


def _failure(name: str, error: Exception) -> Diagnosis:
    if isinstance(error, EnergyError):
        return Diagnosis(
            name, False, error.cause, error.remedy, is_there=not isinstance(error, NoSensor)
        )
    return Diagnosis(name, False, f"{type(error).__name__}: {first_line(error)}.", "Report this.")

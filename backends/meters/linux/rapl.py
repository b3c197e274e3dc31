"""Intel and AMD processors' energy counters, through Linux's powercap files."""

import re
from pathlib import Path
from time import perf_counter, sleep

from energy import machine
from energy.backend import Conditions, Meter, Target
from energy.errors import EnergyError, NoSensor
from energy.machine import read_value
from energy.metering.recorder import POLL_S
from energy.power.sensor import DeviceState, Reading, Sensor
from energy.settings import Settings

from .cards import is_on_a_card
from .rails import Counter, Rails, number
from .sources import folders, scaled

ROOT = Path("/sys/class/powercap")
STUCK_S = 0.15  # the counters move about every millisecond
LOOKS = 30


class RaplMeter(Meter):
    def __init__(self, target: Target, settings: Settings) -> None:
        try:
            zones = {rail: _counter(folder) for rail, folder in _find_zones().items()}
            began = Rails(zones, perf_counter())
        except PermissionError as error:
            raise EnergyError(
                "The CPU has an energy counter (RAPL), but only root may read it.",
                f"Run `sudo chmod a+r {ROOT}/intel-rapl*/energy_uj` and try again. That lets every "
                "user read it until a reboot; on a shared machine it can leak secrets "
                "(CVE-2020-8694).",
            ) from error
        sleep(0.1)
        still = {reading.rail for reading in began.read(perf_counter()) if not reading.watts}
        own = [rail for rail in zones if not _mirrors_a_die(rail, zones)]
        self._packages = tuple(rail for rail in own if not rail.endswith(".dram"))
        if still & set(self._packages):
            raise EnergyError(
                "The CPU's energy counter (RAPL) does not move.",
                "That is usual in a virtual machine; measure on the host.",
            )
        self._memory = tuple(rail for rail in own if rail.endswith(".dram"))
        if still & set(self._memory):  # many desktop chips list a memory zone that is dead
            self._memory = ()
        counted = {rail: zones[rail] for rail in self._packages + self._memory}
        self._rails = Rails(counted, perf_counter())
        self._paths = [counter.path for counter in counted.values()]
        self._columns = machine.device_columns([machine.cpu_name()])
        self._thermometers = [f / "temp1_input" for f in folders("coretemp", "k10temp")]
        self._on_a_card = is_on_a_card(target)

    def sensor(self) -> Sensor:
        # Decode is mostly memory traffic, so the boundary with memory comes first.
        boundaries = {"module": self._packages + self._memory} if self._memory else {}
        return Sensor(
            "rapl",
            boundaries | {"chip": self._packages},
            POLL_S,
            flags=frozenset({"wrong_device"} if self._on_a_card else ()),
            dropped=self._rails.dropped,
            columns=self._columns,
        )

    def poll(self) -> list[Reading]:
        return self._rails.read(perf_counter())

    def state(self) -> list[DeviceState]:
        return [DeviceState(scaled(file, 1e-3)) for file in self._thermometers]

    def conditions(self) -> Conditions:
        stuck = self._rails.flags(STUCK_S)
        # One that stuck just before the window's end has given no empty interval yet.
        return Conditions(stuck if stuck or self._moves() else frozenset({"dropout"}))

    def _moves(self) -> bool:
        counts = {path: number(path) for path in self._paths}
        for _ in range(LOOKS):
            sleep(STUCK_S / LOOKS)
            if not (counts := {p: count for p, count in counts.items() if number(p) == count}):
                return True
        return False

    def close(self) -> None:
        pass


def _find_zones() -> dict[str, Path]:
    """Each package and its memory, by name: numbers vary, and `intel-rapl-mmio` repeats zones.

    `core` and `uncore` lie inside a package, and `psys` contains it, so they are left out.
    """
    zones: dict[str, Path] = {}
    for folder in sorted(ROOT.glob("intel-rapl:*")) + sorted(ROOT.glob("intel-rapl-mmio:*")):
        name = read_value(folder / "name")
        if name.startswith("package-"):
            zones.setdefault(name, folder)
        elif name == "dram":
            parent = read_value(folder.with_name(re.sub(r":\d+$", "", folder.name)) / "name")
            zones.setdefault(f"{parent or folder.name.split(':')[1]}.dram", folder)
    if all(rail.endswith(".dram") for rail in zones):
        raise NoSensor(
            "No CPU energy counter (RAPL) was found.",
            "Reading one needs Linux on an Intel or AMD CPU, outside a virtual machine or WSL.",
        )
    return zones


def _counter(folder: Path) -> Counter:
    range_uj = read_value(folder / "max_energy_range_uj")
    return Counter(folder / "energy_uj", int(range_uj) if range_uj.isdigit() else None)


def _mirrors_a_die(rail: str, zones: dict[str, Counter]) -> bool:
    """On AMD, each die can show its whole package's counter. Intel's dies have their own."""
    package = re.sub(r"-die-\d+", "", rail)
    first = next(other for other in zones if re.sub(r"-die-\d+", "", other) == package)
    if first == rail:
        return False
    # One counter, read three times, rises. A second try outlasts a wrap-around.
    paths = [zones[name].path for name in (first, rail, first)]
    counts = ([number(path) or 0 for path in paths] for _ in range(2))
    return any(before <= between <= after for before, between, after in counts)

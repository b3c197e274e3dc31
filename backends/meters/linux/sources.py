"""The sensors under /sys/class/hwmon that cover a whole module or machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from energy import machine
from energy.errors import EnergyError
from energy.machine import read_value

from .rails import Counter, Gauge, number

ROOT = Path("/sys/class/hwmon")
NO_SERVER_DRAWS_W = 50_000.0
# The rails that add up to a Jetson module. Any other lies inside one of them, as the AGX Orin's
# memory (VDDQ_VDD2_1V8AO) does in VIN_SYS_5V0.
_THOR = ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0")
_JETSON_MODULES = (
    ("VDD_IN",),
    ("POM_5V_IN",),
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),
    _THOR,
)


@dataclass(frozen=True, kw_only=True)
class HwmonSource:
    """Rails that add up to one boundary."""

    boundary: str
    rails: Mapping[str, Counter | Gauge]
    note: str
    device: str = ""
    update_s: float = 0.0
    average_s: float = 0.0

    def answers(self) -> bool:
        try:
            return all(
                number(rail.path) is not None if isinstance(rail, Counter) else rail.reading("", 0)
                for rail in self.rails.values()
            )
        except EnergyError:  # it has no such file
            return False


def scaled(path: Path, factor: float) -> float | None:
    """A reading that a measurement can do without."""
    return int(text) * factor if (text := read_value(path)).isdecimal() else None


def folders(*drivers: str) -> list[Path]:
    """Where these drivers keep their files. Older ones use the device's own folder."""
    places = (place for hwmon in sorted(ROOT.glob("*")) for place in (hwmon, hwmon / "device"))
    named = [place for place in places if read_value(place / "name") in drivers]
    return [place for place in named if place.parent not in named]


def jetson() -> list[HwmonSource]:
    files = {
        read_value(label): (volts, amperes)
        for folder in folders("ina3221")
        for n in "123"
        if (label := folder / f"in{n}_label").exists()
        and (volts := folder / f"in{n}_input").exists()
        and (amperes := folder / f"curr{n}_input").exists()
    }
    parts = next((parts for parts in _JETSON_MODULES if files.keys() >= set(parts)), None)
    if not parts:
        return []
    model = read_value("/proc/device-tree/model").strip("\0") or "NVIDIA Jetson"
    # Recorded as one rail, since a part is read so coarsely that it would pass for frozen.
    found = [("module", " + ".join(parts), Gauge([files[part] for part in parts]))]
    if parts == _THOR and len(inputs := folders("ina238")) == 1:  # with the carrier board
        found.append(("system", "VIN", Gauge([[inputs[0] / "power1_input"]])))
    return [
        HwmonSource(
            boundary=boundary,
            rails={boundary: gauge},
            note=f"{boundary} is {names}",
            device=model,
            update_s=max(_seconds(f / "update_interval", 0.1) for f in folders("ina3221")),
        )
        for boundary, names, gauge in found
    ]


def acpi(with_gpu: bool) -> list[HwmonSource]:
    """A server's one meter, or those of Grace's modules. Unnamed ones might overlap."""
    meters = {folder: read_value(folder / "power1_oem_info") for folder in folders("power_meter")}
    for part in ("Module Power", *(() if with_gpu else ("Grace Power",))):
        if sockets := [folder for folder, label in meters.items() if label.startswith(part)]:
            return [_firmware("module", sockets, f"the firmware's {part}", machine.cpu_name())]
    if len(meters) != 1 or any("Power Socket" in label for label in meters.values()):
        return []
    (folder,) = meters
    if read_value(folder / "power1_is_battery") == "1":
        return [_firmware("system", [folder], "the firmware's figure")]
    return [_firmware("wall", [folder], "the firmware's figure, taken for the supplies' input")]


def _firmware(boundary: str, meters: list[Path], what: str, device: str = "") -> HwmonSource:
    average_s = max(_seconds(folder / "power1_average_interval", 1.0) for folder in meters)
    return HwmonSource(
        boundary=boundary,
        rails={
            f"acpi{index}": Gauge([[folder / "power1_average"]], NO_SERVER_DRAWS_W)
            for index, folder in enumerate(meters)
        },
        note=f"{boundary} is {what}",
        device=device,
        update_s=average_s,
        average_s=average_s,
    )


def _seconds(path: Path, otherwise: float) -> float:
    return (scaled(path, 1) or 0) / 1000 or otherwise

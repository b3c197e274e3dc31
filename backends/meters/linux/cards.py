"""AMD's and Intel's GPUs under /sys/class/hwmon, and which of them do the work."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from energy import machine
from energy.backend import Target
from energy.errors import UsageError
from energy.machine import read_value
from energy.power.sensor import DeviceState

from .rails import Counter, Gauge
from .sources import HwmonSource, folders, scaled

PROCESSES = Path("/proc")
BACKENDS = {"amdgpu": "rocm", "i915": "intel", "xe": "intel"}  # by driver
MODEL_BYTES = 64 << 20  # a runtime opens every card that it lists, but holds less than this there
LEAST_APU_W = 0.5  # the GPU in a desktop Ryzen reads a few milliwatts, whatever the chip draws
_INTEL_INTEGRATED = "0000:00:02"
_UNIT_BYTES = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}
_MI300A, _MI250 = ("0x74a0",), ("0x7408", "0x740c")  # PCI device ids


@dataclass(frozen=True, kw_only=True)
class Card(HwmonSource):
    backend: str
    folder: Path  # of the PCI device
    slots: tuple[str, ...]  # each die's PCI address, as `slot` spells it
    sensors: Path  # its folder under hwmon
    integrated: bool = False  # it shares its reading with the CPU

    def state(self) -> DeviceState:
        return DeviceState(
            temperature_c=scaled(self.sensors / "temp1_input", 1e-3),
            clock_mhz=scaled(self.sensors / "freq1_input", 1e-6),
            memory_clock_mhz=scaled(self.sensors / "freq2_input", 1e-6),
            utilisation_pct=scaled(self.folder / "gpu_busy_percent", 1),
        )

    @property
    def limit_w(self) -> float | None:
        return scaled(self.sensors / "power1_cap", 1e-6)

    @property
    def asleep(self) -> bool:
        return read_value(self.folder / "power/runtime_status") == "suspended"

    @property
    def partitioned(self) -> bool:
        return read_value(self.folder / "current_compute_partition") not in ("", "SPX")


def slot(address: str) -> str:
    """A PCI address in one spelling, without the function, which tells only partitions apart."""
    found = re.fullmatch(r"(?:([0-9a-f]+):)?([0-9a-f]{2}:[0-9a-f]{2})(\.\d)?", address.lower())
    return f"{int(found[1] or '0', 16):04x}:{found[2]}" if found else address


def all_cards() -> list[Card]:
    """In the order of the PCI bus. An MI250 reports both of its dies through the first."""
    cards: list[Card] = []
    for folder in sorted(folders(*BACKENDS), key=lambda folder: (folder / "device").resolve().name):
        card = _card(folder, f"gpu{len(cards)}")
        two_dies = read_value(card.folder / "device") in _MI250
        if two_dies and cards and len(cards[-1].slots) == 1 and not card.answers():
            cards[-1] = replace(cards[-1], slots=cards[-1].slots + card.slots)
        else:
            cards.append(card)
    return cards


def named_card(name: str, cards: list[Card]) -> Card:
    for index, card in enumerate(cards):
        if name == str(index) or slot(name) in card.slots:
            return card
    known = ", ".join(f"{index} ({card.slots[0]})" for index, card in enumerate(cards))
    raise UsageError(f"There is no AMD or Intel GPU {name}.", f"Linux lists {known or 'none'}.")


def at_slots(slots: Collection[str]) -> list[Card]:
    return [card for card in all_cards() if {*slots} & {*card.slots}] if slots else []


def working_slots(target: Target) -> set[str]:
    """As the engine says, or else where its processes hold memory. Empty if neither tells."""
    if target.pci_addresses:
        return set(map(slot, target.pci_addresses))
    return slots_held_by(machine.working_pids(target)) or set()


def slots_held_by(pids: Iterable[int], least_bytes: int = MODEL_BYTES) -> set[str] | None:
    """Where these processes hold a model's worth of memory; None if one of them is hidden."""
    clients: list[str] = []
    hidden = False
    for pid in pids:
        try:
            clients += map(read_value, (PROCESSES / str(pid) / "fdinfo").iterdir())
        except OSError as error:
            hidden |= isinstance(error, PermissionError)  # or else it has ended
    held = {
        slot(address[1])
        for client in clients
        if (address := re.search(r"^drm-pdev:\s*(\S+)", client, re.MULTILINE))
        and _most_bytes(client) >= least_bytes
    }
    return None if hidden and not held else held


def is_on_a_card(target: Target) -> bool:
    """As against on the processor, or on the GPU inside it."""
    if target.kind not in BACKENDS.values():
        return target.kind == "cuda"
    if cards := working_cards(target):
        return not all(card.integrated for card in cards)
    return target.kind != "intel" or bool(working_slots(target) - {_INTEL_INTEGRATED})


def working_cards(target: Target) -> list[Card]:
    """Those of `working_slots`; where that is empty, all that the backend could use."""
    if target.kind not in BACKENDS.values():
        return []  # without a look, which would wake a sleeping GPU
    used = working_slots(target)
    able = [card for card in all_cards() if card.backend == target.kind]
    return [card for card in able if not used or used & set(card.slots)]


def _most_bytes(client: str) -> int:
    sizes = re.findall(r"^drm-(?:memory|resident)-\S+:\s*(\d+) ?([KM]iB|)$", client, re.MULTILINE)
    return max((int(size) * _UNIT_BYTES[unit] for size, unit in sizes), default=0)


def _card(folder: Path, rail: str) -> Card:
    device, backend = (folder / "device").resolve(), BACKENDS[read_value(folder / "name")]
    model = read_value(device / "device")
    maker = "AMD" if backend == "rocm" else "Intel"
    card = Card(
        boundary="gpu",
        rails={rail: Counter(folder / "energy1_input")},
        note="the graphics card's energy counter",
        device=read_value(device / "product_name") or f"{maker} GPU {model[2:]}".strip(),
        backend=backend,
        folder=device,
        sensors=folder,
        slots=(slot(device.name),),
    )
    if backend == "intel":
        # xe has the card's counter first, and that of the package, which lies inside it, second.
        if (folder / "energy1_input").exists() or not (folder / "energy2_input").exists():
            return card
        package = {rail: Counter(folder / "energy2_input")}
        return replace(
            card, boundary="chip", rails=package, note="the GPU chip alone, not the card"
        )

    # A kernel may list a file that the card's firmware then refuses.
    files = [folder / "power1_average", folder / "power1_input"]
    file = max(files, key=lambda file: (read_value(file).strip("0").isdigit(), file.exists()))
    card = replace(
        card,
        rails={rail: Gauge([[file]])},
        note=f"the graphics card's power sensor ({file.name})",
        update_s=0.1,
        average_s=1.0 if file == files[0] else 0.0,  # AMD does not state the span
    )
    if model in _MI300A or read_value(folder / "in1_label") == "vddnb":  # only APUs have that
        boundary = "module" if model in _MI300A else "chip"
        note = f"the CPU and its integrated GPU together ({boundary})"
        rails = {rail: Gauge([[file]], least_w=LEAST_APU_W)}
        return replace(card, boundary=boundary, rails=rails, note=note, integrated=True)
    return card

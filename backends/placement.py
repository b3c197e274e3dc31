"""Where work runs: which hardware `auto` takes, and which devices a server's processes use."""

import runpy
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from energy import machine
from energy.backend import Target
from energy.errors import EnergyError, NoSensor, UsageError
from energy.metering.meters import named_meters
from energy.settings import Settings

from . import nvidia
from .catalog import is_apple_silicon
from .meters.linux import cards
from .meters.linux.sources import folders, jetson

_FOR_THE_CPU = "For the processor, give `--meter rapl`."


def has_cuda() -> bool:
    """A Jetson may have no NVML."""
    return nvidia.has_gpu() or (bool(jetson()) and _torch_is_built_for("cuda"))


def has_rocm() -> bool:
    """ROCm's torch can use no other GPU. Windows and WSL show none of them."""
    unlisted = sys.platform == "win32" or Path("/dev/dxg").exists()
    return _torch_is_built_for("hip") and (bool(folders("amdgpu")) or unlisted)


def _torch_is_built_for(runtime: str) -> bool:
    """Without importing it, which takes seconds."""
    if version := sys.modules.get("torch.version"):
        return bool(getattr(version, runtime, None))
    with suppress(OSError, ImportError):
        if (spec := find_spec("torch")) and spec.origin:
            return bool(runpy.run_path(str(Path(spec.origin).with_name("version.py"))).get(runtime))
    return False


class _Nvidia(NamedTuple):
    used: tuple[str, ...] = ()  # the boards that the work is on
    possible: Sequence[str] = ()  # those that it may be on, unseen
    others_compute: bool = False


def locate(
    pids: tuple[int, ...], settings: Settings, on_gpu: bool | None, computes: bool
) -> tuple[Target, bool]:
    """The target of a local server that has its model loaded, and whether that is all of it.

    `on_gpu` is the server's own word, and `computes` whether its processes keep a CPU busy.
    """
    unseen = Target("cpu", pids=pids, presumed=True)
    if is_apple_silicon():  # one sensor covers the whole chip
        return replace(unseen, kind="apple"), True
    work = machine.working_pids(unseen)
    on_cpu = replace(unseen, presumed=not work)
    if on_gpu is False and not settings.gpus:
        return on_cpu, True
    boards, slots = _on_nvidia(work, settings), cards.slots_held_by(work) if work else None
    held = cards.at_slots(slots or ())
    # A server with a window of its own also holds memory on the integrated GPU, to draw it.
    discrete = [card for card in held if not card.integrated]
    if boards.used:
        return Target("cuda", boards.used, pids=pids), not discrete
    if slots:
        kind = next((card.backend for card in discrete or held), "intel")
        slots = slots & {slot for card in discrete for slot in card.slots} or slots
        whole = all(card.backend == kind for card in discrete)
        return Target(kind, pids=pids, pci_addresses=tuple(sorted(slots))), whole
    if settings.gpus:
        return replace(unseen, kind=_maker_of(settings.gpus)), True

    choices = [replace(unseen, kind="cuda", gpu_uuids=(uuid,)) for uuid in boards.possible]
    for card in _discrete_cards() if slots is None else ():
        choices.append(replace(unseen, kind=card.backend, pci_addresses=card.slots))
    if len(choices) == 1:
        return choices[0], True
    if not choices and (computes or not boards.others_compute):
        return on_cpu, True
    if named_meters(settings):
        return replace(unseen, kind="any"), True
    raise _which_gpus(len(choices)) if choices else _perhaps_a_router()


def first_gpu(pids: tuple[int, ...]) -> Target | None:
    """Where a server will most likely put a model that it has yet to load."""
    work = Target("cuda", pids=pids, presumed=not pids)
    targets = [replace(work, kind=c.backend, pci_addresses=c.slots) for c in _discrete_cards()]
    with suppress(EnergyError), nvidia.nvml():
        boards = nvidia.by_uuid(nvidia.choose_boards((), ()))
        targets += [replace(work, gpu_uuids=(uuid,)) for uuid in boards]
    return targets[0] if targets else None


def _discrete_cards() -> list[cards.Card]:
    return [card for card in cards.all_cards() if not card.integrated]


def _maker_of(gpus: Sequence[str]) -> str:
    """The backend whose GPUs these names are. Numbers are NVIDIA's, if there is one."""
    others = _discrete_cards()
    by_address = any(":" in name for name in gpus)
    return others[0].backend if others and (by_address or not nvidia.has_gpu()) else "cuda"


def _on_nvidia(work: set[int], settings: Settings) -> _Nvidia:
    """A driver that fails is an error, unless the user has said what to meter."""
    excused = EnergyError if named_meters(settings) or settings.gpus else NoSensor
    if jetson():
        return _Nvidia()
    with suppress(excused), nvidia.nvml():
        clients = nvidia.Clients.now()
        if uuids := clients.boards_of(work):
            return _Nvidia(uuids)
        visible = list(nvidia.by_uuid(nvidia.choose_boards((), ())))
        hidden = [uuid for uuid in visible if uuid not in clients.compute]
        computing = [uuid for uuid in visible if clients.compute.get(uuid)]
        if work and clients.have_our_ids(work):
            return _Nvidia((), hidden, bool(computing))
        drawing = [uuid for uuid in visible if clients.graphics.get(uuid)]  # Vulkan may count so
        unlisted = visible if nvidia.in_container() else []  # it may list nobody
        return _Nvidia((), (hidden + computing) or drawing or unlisted)
    return _Nvidia()


def _which_gpus(choices: int) -> UsageError:
    return UsageError(
        f"The server's processes cannot be seen from here, and {choices} GPUs may be its own.",
        "Name those that it uses with `--gpus`, as in `--gpus 0`: by nvidia-smi's numbers, or "
        f"for other makers by PCI address. {machine.sensor_remedy(_FOR_THE_CPU)}",
    )


def _perhaps_a_router() -> UsageError:
    return UsageError(
        "The server's processes use no GPU and hardly the CPU, while others are on a GPU.",
        "If it passes requests on, give --url of the server itself, or its GPUs as --gpus. "
        + machine.sensor_remedy(_FOR_THE_CPU),
    )

"""Where work runs: which hardware `auto` takes, and which devices a server's processes use."""

import os
import runpy
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from energy import machine
from energy.backend import Target
from energy.errors import NoSensor, UsageError
from energy.metering.meters import named_meters
from energy.settings import Settings

from . import nvidia
from .catalog import is_apple_silicon
from .meters.linux import cards
from .meters.linux.sources import folders, jetson


def has_cuda() -> bool:
    """A Jetson may have no NVML."""
    return nvidia.has_gpu() or (bool(jetson()) and _torch_is_built_for("cuda"))


def has_rocm() -> bool:
    """ROCm's torch can use no other GPU. Under WSL, Linux shows none of them."""
    return _torch_is_built_for("hip") and (bool(folders("amdgpu")) or Path("/dev/dxg").exists())


def _torch_is_built_for(runtime: str) -> bool:
    """Without importing it, which takes seconds."""
    if version := sys.modules.get("torch.version"):
        return bool(getattr(version, runtime, None))
    with suppress(OSError, ImportError):
        if (spec := find_spec("torch")) and spec.origin:
            return bool(runpy.run_path(str(Path(spec.origin).with_name("version.py"))).get(runtime))
    return False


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
    uuids, maybe, others = _on_nvidia(work)
    slots = cards.slots_held_by(work) if work else None
    if uuids:
        on_cards = [card for card in cards.at_slots(slots or ()) if not card.integrated]
        return Target("cuda", uuids, pids=pids), not on_cards
    if slots:
        kind = next((card.backend for card in cards.at_slots(slots)), "intel")
        return Target(kind, pids=pids, pci_addresses=tuple(sorted(slots))), True

    discrete = [card for card in cards.all_cards() if not card.integrated]
    if settings.gpus:
        by_address = any(":" in name for name in settings.gpus)
        kind = discrete[0].backend if discrete and (by_address or not nvidia.has_gpu()) else "cuda"
        return replace(unseen, kind=kind), True
    choices = [replace(unseen, kind="cuda", gpu_uuids=(uuid,)) for uuid in maybe]
    if slots is None:
        choices += [replace(unseen, kind=c.backend, pci_addresses=c.slots) for c in discrete]
    relays = others and not computes and not choices
    if on_gpu is False or not (choices or relays):
        return replace(unseen, presumed=not work), True
    if len(choices) == 1:
        return choices[0], True
    if named_meters(settings):
        return replace(unseen, kind="any"), True
    if relays:
        raise UsageError(
            "The server's processes use no GPU and hardly the CPU, while others are on a GPU.",
            "If it passes requests on, give --url of the server itself, or its GPUs as --gpus. "
            "For the processor, give `--meter rapl`.",
        )
    raise UsageError(
        f"The server's processes cannot be seen from here, and {len(choices)} GPUs may be its own.",
        "Name those that it uses with `--gpus`, as in `--gpus 0`: by nvidia-smi's numbers, or "
        "for other makers by PCI address. For the processor, give `--meter rapl`.",
    )


def _on_nvidia(work: set[int]) -> tuple[tuple[str, ...], list[str], bool]:
    """The boards that the work is on, those that it may be on unseen, and if others compute."""
    if jetson():
        return (), [], False
    with suppress(NoSensor), nvidia.nvml():
        clients, visible = nvidia.Clients.now(), list(nvidia.by_uuid(nvidia.choose_boards((), ())))
        if uuids := clients.boards_of(work):
            return uuids, [], False
        hidden = [uuid for uuid in visible if uuid not in clients.compute]
        computing = [uuid for uuid in visible if clients.compute.get(uuid)]
        if work and clients.have_our_ids(work):
            return (), hidden, bool(computing)
        drawing = [uuid for uuid in visible if clients.graphics.get(uuid)]  # Vulkan may count so
        unlisted = visible if nvidia.in_container() else []  # it may list nobody
        maybe = (hidden + computing) or drawing or unlisted
        named = "CUDA_VISIBLE_DEVICES" in os.environ and maybe[1:]
        return (tuple(maybe), [], False) if named else ((), maybe, False)
    return (), [], False

"""The contract of the plug-in that changes GPUs' power limits and clocks, and puts them back."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from energy.backend import load_plugin
from energy.errors import EnergyError

RECORDS = "energy-per-token-*.json"  # in the temporary folder, one for each GPU that is held


class Unsupported(EnergyError):
    """This GPU refuses the setting, whoever asks."""


@dataclass(frozen=True)
class Gpu:
    """As it was found."""

    id: str  # from `Meter.gpu_ids`
    name: str
    address: str  # in its maker's commands; it identifies no card
    limit_w: float | None  # None if it has none to set
    enforced_w: float  # something else may hold it lower still; 0 if that is not told
    least_w: float
    clocks_mhz: tuple[int, ...] = ()  # rising; none if it cannot be held to one
    sliced: bool = False  # as under MIG

    @property
    def title(self) -> str:
        return f"GPU {self.address} ({self.name})"


class SharedGuard(NamedTuple):
    """For a command whose runs each have a process."""

    keep_open: Sequence[int] = ()  # by each of them
    restore: Callable[[], None] = lambda: None  # after each, since it may have been killed


class Control(Protocol):
    gpus: list[Gpu]

    def __init__(self, ids: Sequence[str], say: Callable[[str], None]) -> None:
        """Claims these GPUs, or raises if another command has. Changes none of the owner's."""

    def set_limit(self, gpu: Gpu, watts: float) -> None:
        """Never above `gpu.limit_w`. May ask for a password, and raise Unsupported."""

    def set_clock(self, gpu: Gpu, mhz: int | None) -> None:
        """Likewise. None frees it."""

    def enforced_w(self, gpu: Gpu) -> float:
        """The limit, read back."""

    def check(self) -> None:
        """Raises if the settings may no longer hold."""

    def close(self) -> None:
        """Restore the GPUs. That also happens if this process is killed."""

    @staticmethod
    def left_behind() -> list[EnergyError]:
        """For each GPU that an earlier command could not restore, with how to do so."""

    @staticmethod
    def shared_guard() -> AbstractContextManager[SharedGuard]:
        """Gets root once, for the processes that are started meanwhile."""

    @staticmethod
    def command(
        addresses: Sequence[str],
        limit_w: float | None,
        clocks_mhz: tuple[int, int] | None,
        lasting: bool,
    ) -> str:
        """With which the owner sets this limit, and this range of clocks."""


def left_behind() -> list[EnergyError]:
    """Every command asks, so the plug-in is loaded only if there is a record."""
    with suppress(OSError):
        if any(Path(tempfile.gettempdir()).glob(RECORDS)):
            return find_control().left_behind()
    return []


def find_control() -> type[Control]:
    control: type[Control] = load_plugin("control", "gpu")
    return control

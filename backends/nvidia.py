"""Finding NVIDIA GPUs through NVML. Nothing here, or in the meter, changes a GPU's settings."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from energy import machine
from energy.errors import EnergyError, NoSensor, NotHere, UsageError

try:
    import pynvml as pynvml
except ImportError:
    pynvml = None

Handle = Any

UNREADABLE_NAME = "NVIDIA GPU"
_HOST_PID_NAMESPACE = "pid:[4026531836]"


@contextmanager
def nvml() -> Iterator[None]:
    if pynvml is None:
        raise NoSensor("The nvml meter needs nvidia-ml-py.", "Run `pip install nvidia-ml-py`.")
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value in (
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
        ):
            raise NoSensor(
                f"No NVIDIA driver was found ({error}).",
                "If there is an NVIDIA GPU, check `nvidia-smi`.",
            ) from error
        raise EnergyError(
            f"NVIDIA's driver does not answer: {error}.",
            "Check that `nvidia-smi` works (reboot after a driver update), or use another --meter.",
        ) from error
    try:
        yield
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def ask(query: str, *arguments: object) -> Any:
    """NVML's answer, or None. The driver or pynvml may lack any query, or refuse it in any way."""
    try:
        return getattr(pynvml, query)(*arguments) if hasattr(pynvml, query) else None
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):
        return None


def has_gpu() -> bool:
    try:
        with nvml():
            hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
            return not hidden and bool(numbered_boards())
    except EnergyError as error:
        # A driver that fails is still a sign of a GPU, which `auto` must not pass over in silence.
        return not isinstance(error, NoSensor)


def name_of(board: Handle) -> str:
    return ask("nvmlDeviceGetName", board) or UNREADABLE_NAME  # some under WSL give noise


def is_sliced(board: Handle) -> bool:
    """Is it in MIG mode? Then all work on it has a slice, and its power is still the board's."""
    return bool((ask("nvmlDeviceGetMigMode", board) or [0])[0])


def uuids_used_by(pids: Iterable[int]) -> tuple[str, ...]:
    """The boards that these processes and their descendants use; none where that is hidden."""
    with nvml():
        return Clients.now().boards_of({process.pid for process in machine.family(pids)})


@dataclass(frozen=True)
class Clients:
    """The ids of the processes on each board that lists them, by its UUID."""

    compute: dict[str, set[int]]
    graphics: dict[str, set[int]]

    @classmethod
    def now(cls) -> "Clients":
        compute, graphics = {}, {}
        # Windows lists the desktop's own programs as compute processes, and WSL has no true list.
        hidden = machine.is_windows()
        for uuid, board in by_uuid([] if hidden else numbered_boards().values()).items():
            listed = computing_on(board)
            behind_mps = ask("nvmlDeviceGetMPSComputeRunningProcesses", board)
            if listed is not None and not behind_mps and not is_sliced(board):
                compute[uuid] = listed
                drawing = ask("nvmlDeviceGetGraphicsRunningProcesses", board) or []
                graphics[uuid] = {process.pid for process in drawing}
        return cls(compute, graphics)

    def have_our_ids(self, work: set[int]) -> bool:
        """In a container, the driver gives the host's ids, or lists the container's own alone."""
        listed = set().union(*self.compute.values(), *self.graphics.values())
        return not in_container() or (bool(listed & work) and all(map(psutil.pid_exists, listed)))

    def boards_of(self, work: set[int]) -> tuple[str, ...]:
        if not self.have_our_ids(work):
            return ()
        computing, drawing = (
            tuple(uuid for uuid, pids in listed.items() if pids & work)
            for listed in (self.compute, self.graphics)
        )
        return computing or drawing  # Vulkan can count as graphics


def computing_on(board: Handle) -> set[int] | None:
    listed = ask("nvmlDeviceGetComputeRunningProcesses", board)
    return None if listed is None else {process.pid for process in listed}


def in_container() -> bool:
    try:
        return str(Path("/proc/self/ns/pid").readlink()) != _HOST_PID_NAMESPACE
    except OSError:
        return True


def choose_boards(uuids: Sequence[str], gpus: Sequence[str]) -> list[Handle]:
    """The boards behind the working GPUs, else `--gpus`, else CUDA_VISIBLE_DEVICES, else all.

    NVML and CUDA number GPUs differently, so only a UUID says which one does the work.
    """
    boards = numbered_boards()
    if not boards:
        raise NoSensor(
            "NVIDIA's driver shows no GPU.", "Check `nvidia-smi`, or use another --meter."
        )
    if uuids and gpus:
        raise UsageError(
            "--gpus does not apply: the GPU that runs the model is the one measured.",
            "Choose it with --device.",
        )
    chosen = [_find(name, boards) for name in uuids or gpus] or _visible(boards)
    return list(by_uuid(chosen).values())


def uuids_at(pci_addresses: Iterable[str]) -> tuple[str, ...]:
    """Of the boards at these addresses. A guest's or WSL's numbering may match none."""
    boards = (ask("nvmlDeviceGetHandleByPciBusId", address) for address in pci_addresses)
    return tuple(by_uuid(board for board in boards if board is not None))


def silent_boards() -> list[int]:
    """The numbers of the GPUs that the driver counts, but that answer with an error."""
    return sorted(set(range(ask("nvmlDeviceGetCount") or 0)) - numbered_boards().keys())


def by_uuid(boards: Iterable[Handle]) -> dict[str, Handle]:
    """Each board once: its slices (MIG) would each show the whole board's power."""
    return {ask("nvmlDeviceGetUUID", board): board for board in boards}


def numbered_boards() -> dict[int, Handle]:
    count = ask("nvmlDeviceGetCount") or 0
    handles = {index: ask("nvmlDeviceGetHandleByIndex", index) for index in range(count)}
    return {
        index: handle
        for index, handle in handles.items()
        if handle is not None and ask("nvmlDeviceGetUUID", handle)
    }


def _visible(boards: dict[int, Handle]) -> list[Handle]:
    if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(boards.values())
    names = []
    for name in map(str.strip, setting.split(",")):
        if not re.match(r"[0-9]+$|GPU-|MIG-", name):
            break  # as in CUDA, an invalid entry hides itself and the rest
        names.append(name)
    if not names:
        raise NoSensor("CUDA_VISIBLE_DEVICES hides every GPU.", "Unset it, or give --gpus.")
    if any(map(str.isdigit, names)):
        _require_bus_order(boards)
    in_cuda_order = dict(enumerate(boards.values()))  # CUDA skips the GPUs that it may not open
    return [_find(name, in_cuda_order) for name in names]


def _require_bus_order(boards: dict[int, Handle]) -> None:
    names = {name_of(board) for board in boards.values()}
    mixed = len(names) > 1 or (len(boards) > 1 and UNREADABLE_NAME in names)
    if mixed and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        raise NotHere(
            "These GPUs differ, so CUDA may number them in another order than nvidia-smi does.",
            "Put UUIDs (`nvidia-smi -L`) in CUDA_VISIBLE_DEVICES, set "
            "CUDA_DEVICE_ORDER=PCI_BUS_ID, or give --gpus.",
        )


def _find(name: str, boards: dict[int, Handle]) -> Handle:
    if re.fullmatch(r"[0-9]{1,4}", name):
        found = [boards[int(name)]] if int(name) in boards else []
    else:
        bare = re.sub(r"^(GPU|MIG)-", "", name).lower()  # torch gives no prefix
        uuids = [(ask("nvmlDeviceGetUUID", b) or "", b) for b in boards.values()]
        found = [board for uuid, board in uuids if uuid[4:].lower().startswith(bare)]
        if not found and (part := ask("nvmlDeviceGetHandleByUUID", f"MIG-{bare}")) is not None:
            found = [ask("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", part)]
    if len(found) != 1 or found[0] is None:
        raise NotHere(
            f"{name} does not name exactly one NVIDIA GPU.", "`nvidia-smi -L` lists them."
        )
    return found[0]

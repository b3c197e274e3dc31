"""All the code that changes a GPU, and the only program that needs root for it.

`python guard.py FOLDER` prints its process id, then answers each line of its input with that line
and one word:

    limit GPU MILLIWATTS    from the driver's least up to the limit that it found
    clock GPU MHZ           the most that it may run at, from the driver's list; 0 frees it
    restore

GPU is a UUID of NVIDIA's, or the PCI address of an AMD card. When the input closes, however its
writer ended, it restores every GPU and removes the GPU's record from FOLDER.
It uses only the standard library, so that root runs no other code.
"""

import ctypes
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

OK, FORBIDDEN, UNSUPPORTED, INVALID, FAILED = "ok", "forbidden", "unsupported", "invalid", "failed"
NVIDIA_ID, AMD_ID = r"GPU-[0-9a-f-]{8,40}", r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
PCI = Path("/sys/bus/pci/devices")
_REQUEST = re.compile(rf"(limit|clock) ({NVIDIA_ID}|{AMD_ID}) ([0-9]{{1,8}})")
_NVML_ANSWERS = {2: INVALID, 3: UNSUPPORTED, 4: FORBIDDEN}
_MOST_CLOCKS = 4096


class Refused(Exception):
    """Its text is the answer."""


def record_path(folder: Path, gpu: str) -> Path:
    return folder / f"energy-per-token-{gpu.replace(':', '_')}.json"


class Nvidia:
    def __init__(self, uuid: str) -> None:
        self._nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
        self._handle = ctypes.c_void_p()
        self._check(self._nvml.nvmlInitWithFlags(0))
        self._check(self._nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(self._handle)))

    def limit_mw(self) -> int:
        """Not the enforced one, nor the default: an administrator may have lowered it."""
        limit = ctypes.c_uint()
        self._call("GetPowerManagementLimit", ctypes.byref(limit))
        return limit.value

    def least_mw(self) -> int:
        least, most = ctypes.c_uint(), ctypes.c_uint()
        self._call("GetPowerManagementLimitConstraints", ctypes.byref(least), ctypes.byref(most))
        return least.value

    def set_limit(self, milliwatts: int) -> None:
        self._call("SetPowerManagementLimit", milliwatts)

    def set_clock(self, mhz: int) -> None:
        """From the lowest clock up, so that the GPU never runs faster than it would have."""
        if not mhz:
            return self._call("ResetGpuLockedClocks")
        memory_mhz = max(self._listed("GetSupportedMemoryClocks"), default=0)
        clocks = self._listed("GetSupportedGraphicsClocks", memory_mhz)
        if mhz not in clocks:
            raise Refused(INVALID)
        self._call("SetGpuLockedClocks", min(clocks), mhz)

    def _listed(self, name: str, *arguments: int) -> list[int]:
        count, values = ctypes.c_uint(_MOST_CLOCKS), (ctypes.c_uint * _MOST_CLOCKS)()
        self._call(name, *arguments, ctypes.byref(count), values)
        return values[: count.value]

    def _call(self, name: str, *arguments: object) -> None:
        if not (function := getattr(self._nvml, f"nvmlDevice{name}", None)):
            raise Refused(UNSUPPORTED)
        self._check(function(self._handle, *arguments))

    @staticmethod
    def _check(status: int) -> None:
        if status:
            raise Refused(_NVML_ANSWERS.get(status, FAILED))


class Amd:
    def __init__(self, address: str) -> None:
        if not (file := next(PCI.glob(f"{address}/hwmon/hwmon*/power1_cap"), None)):
            raise Refused(UNSUPPORTED)
        self._file = file

    def limit_mw(self) -> int:
        return int(self._file.read_text()) // 1000

    def least_mw(self) -> int:
        """The driver takes a limit under a watt to mean its default."""
        return max(int(self._file.with_name("power1_cap_min").read_text()) // 1000, 1000)

    def set_limit(self, milliwatts: int) -> None:
        self._file.write_text(str(1000 * milliwatts))

    def set_clock(self, mhz: int) -> None:
        raise Refused(UNSUPPORTED)


def open_gpu(gpu: str) -> Nvidia | Amd:
    return Nvidia(gpu) if re.fullmatch(NVIDIA_ID, gpu) else Amd(gpu)


def outcome(action: Callable[..., None], *arguments: object) -> str:
    try:
        action(*arguments)
    except Refused as refusal:
        return str(refusal)
    except PermissionError:
        return FORBIDDEN
    except (OSError, ValueError):
        return FAILED
    return OK


class Guard:
    """Each change is noted before it is made, since a signal may come between the two."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found_mw: dict[str, int] = {}
        self._locked: set[str] = set()

    def answer(self, line: str) -> str:
        if line == "restore":
            return self.restore()
        if not (request := _REQUEST.fullmatch(line)):
            return INVALID
        change = self._set_limit if request[1] == "limit" else self._set_clock
        return outcome(change, request[2], int(request[3]))

    def restore(self) -> str:
        """A GPU that refuses keeps its record, and is tried again the next time."""
        for gpu in self._found_mw.keys() | self._locked:
            outcome(self._restore_limit, gpu)
            outcome(self._restore_clock, gpu)
            if gpu not in self._found_mw and gpu not in self._locked:
                with suppress(OSError):
                    record_path(self._folder, gpu).unlink()
        return FAILED if self._found_mw or self._locked else OK

    def _set_limit(self, gpu: str, milliwatts: int) -> None:
        device, is_first = open_gpu(gpu), gpu not in self._found_mw
        found_mw = device.limit_mw() if is_first else self._found_mw[gpu]
        if not min(device.least_mw(), found_mw) <= milliwatts <= found_mw:
            raise Refused(INVALID)
        self._found_mw[gpu] = found_mw
        try:
            device.set_limit(milliwatts)
        except (Refused, OSError):
            if is_first and device.limit_mw() == found_mw:
                del self._found_mw[gpu]
            raise

    def _set_clock(self, gpu: str, mhz: int) -> None:
        device, was_locked = open_gpu(gpu), gpu in self._locked
        self._locked.add(gpu)
        try:
            device.set_clock(mhz)
        except Refused:
            if not was_locked:
                self._locked.remove(gpu)
            raise

    def _restore_limit(self, gpu: str) -> None:
        if gpu in self._found_mw:
            open_gpu(gpu).set_limit(self._found_mw[gpu])
            del self._found_mw[gpu]

    def _restore_clock(self, gpu: str) -> None:
        if gpu in self._locked:
            open_gpu(gpu).set_clock(0)
            self._locked.remove(gpu)


def main(folder: Path) -> None:
    guard = Guard(folder)

    def end(*_: object) -> NoReturn:
        guard.restore()
        os._exit(0)

    if sys.platform != "win32":
        with suppress(OSError):  # sudo may have given it a session already
            os.setsid()  # so that a kill of the tool's whole process group spares it
        for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP):
            signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, end)  # a scheduler's SIGKILL follows, and spares nobody
    try:
        os.write(1, b"%d\n" % os.getpid())
        while line := sys.stdin.buffer.readline(200):
            request = line.decode("ascii", "replace").strip()
            os.write(1, f"{request} {guard.answer(request)}\n".encode())
    finally:
        end()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

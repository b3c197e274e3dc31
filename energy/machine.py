"""What the operating system says about this machine."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import perf_counter, process_time

import psutil

from energy.backend import Conditions, Facts, Target
from energy.version import VERSION

BUSY_CORES = max(0.5, (os.cpu_count() or 1) / 10)  # other programs may use this many unnoticed
SUPPLIES = Path("/sys/class/power_supply")
_CPU_KEY = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
# For cgroup v2 and v1: the controller's name, the file of its limit, and the count of what is used.
_MEMORY_GROUPS = (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss"))
_CLASSES = (  # the first that matches a device's name
    ("desktop", r"Workstation"),
    ("laptop", r"Laptop|Mobile|Max-Q"),
    ("datacenter", r"Server Edition|Data Center|Instinct|\bMI\d{2,3}[AX]?\b|Radeon P(RO|ro) V\d"),
    ("desktop", r"\b(RTX|Arc|Radeon)\b"),  # whose model numbers look like those below
    (
        "datacenter",
        r"\b(Xeon|EPYC|Graviton\d?|Neoverse|Altra|Grace|Gaudi\d?|Tesla|G?[ABH][1-9]00)\b",
    ),
    ("datacenter", r"\b(A10G?|A[134][06]|A2|H20|L[24]|L[24]0S?|T4G?|[PV]100S?)\b"),
)


def software() -> Facts:
    system = f"{platform.system()} {platform.mac_ver()[0] or platform.release().split('-')[0]}"
    return {
        "energy_per_token": VERSION,
        "python": platform.python_version(),
        "os": f"{system} {platform.machine()}",
        "cores": usable_cores(),
    }


def is_windows() -> bool:
    """Also under WSL, whose hardware is what Windows shows it."""
    return sys.platform == "win32" or "microsoft" in platform.release().lower()


def sensor_remedy(elsewhere: str) -> str:
    """For a device without a meter. On Windows, advice about Linux's sensors would not work."""
    if not is_windows():
        return elsewhere
    return (
        "On Windows, only NVIDIA's GPUs have a meter. Log any other device's power with GPU-Z or "
        "HWiNFO: `energy report RUN --power-log LOG` adds the log to a run made with "
        "`--meter none`, and `energy integrate LOG` reads it alone."
    )


def usable_cores() -> int | None:
    """The logical cores that this process may run on. macOS confines none."""
    affinity = getattr(psutil.Process(), "cpu_affinity", None)
    return len(affinity()) if affinity else os.cpu_count()


@cache
def cpu_name() -> str:
    if sys.platform == "win32":
        import winreg

        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _CPU_KEY) as key:
            name = winreg.QueryValueEx(key, "ProcessorNameString")[0]
    elif mac := ask("sysctl", "-n", "machdep.cpu.brand_string"):
        return mac
    else:
        named = re.search(r"^model name\s*:\s*(.+)$", read_value("/proc/cpuinfo"), re.MULTILINE)
        name = named[1] if named else platform.processor() or platform.machine()
    return " ".join(re.sub(r"\((R|TM)\)", "", name).split())


def device_class(device: str, here: bool = True) -> str:
    """laptop, desktop or datacenter. Only the name tells of a device that is not `here`."""
    if here and plugged_in() is not None:
        return "laptop"
    return next((kind for kind, names in _CLASSES if re.search(names, device)), "desktop")


def device_columns(names: Sequence[str]) -> dict[str, str | float]:
    """What a meter tells of its devices in this machine, given one name for each."""
    device = " + ".join(dict.fromkeys(names))
    return {"device": device, "device_class": device_class(device), "n_devices": len(names)}


def batteries() -> list[Path]:
    """Linux's folders for the batteries that power the machine."""
    return [supply for supply in _own_supplies() if read_value(supply / "type") == "Battery"]


def plugged_in() -> bool | None:
    """None if the machine has no battery."""
    if not psutil.LINUX:
        with suppress(AttributeError, OSError, RuntimeError):
            if battery := psutil.sensors_battery():
                return battery.power_plugged is not False
        return None
    if not (cells := batteries()):
        return None
    # A battery also discharges beside a charger that is too weak for the load.
    chargers = (supply for supply in _own_supplies() if supply not in cells)
    return any(read_value(charger / "online") in ("1", "2") for charger in chargers) or all(
        read_value(cell / "status") != "Discharging" for cell in cells
    )


def free_memory_bytes() -> int:
    """What can be allocated without swapping, or passing a container's or cluster job's limit."""
    free = int(psutil.virtual_memory().available)
    groups = read_value("/proc/self/cgroup")
    for controller, limit_file, in_use in _MEMORY_GROUPS:
        group = re.search(rf"^\d+:(?:\w+,)*{controller}(?:,\w+)*:/(.*)$", groups, re.MULTILINE)
        own = Path(group[1] if group else "")
        for folder in (Path("/sys/fs/cgroup", controller, path) for path in (own, *own.parents)):
            limit = read_value(folder / limit_file)
            used = re.search(rf"^{in_use} (\d+)$", read_value(folder / "memory.stat"), re.MULTILINE)
            if limit.isdigit() and used:
                free = min(free, int(limit) - int(used[1]))
    return free


def busy_cpu_s() -> float:
    """CPU time that the whole machine has spent working."""
    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0.0))


def family(pids: Iterable[int]) -> set[psutil.Process]:
    """Those of these processes that still run, with their descendants. Scans every process."""
    found = set()
    for pid in pids:
        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            found |= {parent, *parent.children(recursive=True)}
    return found


def working_pids(target: Target) -> set[int]:
    """Empty if they cannot be seen."""
    if target.pids or target.presumed:
        return {process.pid for process in family(target.pids)}
    return {os.getpid()}


class Family:
    """Some processes and their descendants, running or ended.

    Cheap enough to poll, since it looks only at processes that are new or members.
    """

    def __init__(self, pids: Iterable[int]) -> None:
        self._seen = set(psutil.pids())
        self._seconds = dict.fromkeys(family(pids), 0.0)

    def pids(self) -> set[int]:
        self.cpu_s()
        return {process.pid for process in self._seconds}

    def cpu_s(self) -> float:
        known, self._seen = self._seen, set(psutil.pids())
        for pid in self._seen - known:
            with suppress(psutil.Error):
                if self._seconds.keys() & (process := psutil.Process(pid)).parents():
                    self._seconds.setdefault(process, 0.0)
        for process in list(self._seconds):
            if (seconds := _cpu_s(process)) is not None:
                self._seconds[process] = seconds
            elif not psutil.WINDOWS:  # elsewhere, its time has passed to its parent
                del self._seconds[process]
        return sum(self._seconds.values())


class MachineWatch:
    """The power supply, the power mode, heat, and other programs on the CPU that does the work."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._work = Family(target.pids)
        self._before = self._sample()

    def conditions(self) -> Conditions:
        if self._target.remote:
            return Conditions()
        flags = set()
        facts: Facts = {}
        if (plugged := plugged_in()) is not None:
            facts["power_source"] = "ac" if plugged else "battery"
            flags |= set() if plugged else {"on_battery"}
        if profile := read_value("/sys/firmware/acpi/platform_profile"):
            facts["power_mode"] = profile
            flags |= {"low_power"} if profile in ("low-power", "quiet", "cool") else set()
        before, self._before = self._before, self._sample()
        seconds, others_s, throttles = (b - a for a, b in zip(before, self._before, strict=True))
        hidden = self._target.presumed and not self._target.pids  # then the work is among them
        cores = None if hidden or seconds <= 1 else max(others_s / seconds, 0.0)
        if self._target.kind in ("cpu", "apple"):
            if cores and cores > BUSY_CORES:
                flags.add("shared_device")
            if throttles:
                flags.add("throttled")
        return Conditions(frozenset(flags), facts, other_cores=cores)

    def _sample(self) -> tuple[float, float, int]:
        ours_s = self._work.cpu_s() + (0 if os.getpid() in self._target.pids else process_time())
        heat = read_value("/sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count")
        return perf_counter(), busy_cpu_s() - ours_s, int(heat or 0)


def has_terminal() -> bool:
    """Is someone there to give a password? A background job would hang on the question."""
    try:
        return sys.platform != "win32" and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def ask(program: str, *arguments: str) -> str:
    """What a quick program prints; empty if it is missing or fails."""
    # `sysctl` is in /usr/sbin, which the PATH of a cron job lacks.
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    try:
        return subprocess.run(
            [path or program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=5,
            check=True,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def _cpu_s(process: psutil.Process) -> float | None:
    """With that of the children that it has waited for; None once it has gone."""
    if process.pid == os.getpid():
        return process_time() + os.times().children_user + os.times().children_system
    with suppress(psutil.Error):
        return sum(process.cpu_times()[:4])
    return None


def _own_supplies() -> list[Path]:
    """Not a wireless mouse's or a headset's, nor an empty bay."""
    return [
        supply
        for supply in sorted(SUPPLIES.glob("*"))
        if read_value(supply / "scope") != "Device" and read_value(supply / "present") != "0"
    ]


def read_value(path: str | Path) -> str:
    """One of the kernel's small files; empty if it is missing or refuses."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""

"""Keeping the machine from sleeping while it is measured. A closed lid still puts it to sleep."""

import ctypes
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 0x1  # of Windows' SetThreadExecutionState
_WHY = ("--who=energy-per-token", "--why=Measuring energy")


@contextmanager
def awake(display: bool = False) -> Iterator[None]:
    """Until the block or this process ends, in any way. `display` keeps a Mac's screen on too."""
    if sys.platform == "win32":
        ask = ctypes.windll.kernel32.SetThreadExecutionState
        before = ask(_CONTINUOUS | _SYSTEM_REQUIRED)
        try:
            yield
        finally:
            ask(before | _CONTINUOUS)
        return
    command, process = [], None
    if path := shutil.which("caffeinate"):
        command = [path, "-di" if display else "-i", "-w", str(os.getpid())]
    elif path := shutil.which("systemd-inhibit"):
        command = [path, "--what=idle:sleep", *_WHY, "cat"]  # which ends when its input closes
    if command:
        quiet = subprocess.DEVNULL  # a machine without logind refuses, and does not sleep either
        with suppress(OSError):
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
    try:
        yield
    finally:
        if process:
            process.kill()
            process.communicate()

"""The child process that samples GPU power: `python sampler.py SECONDS UUID...`.

A thread would stall whenever a long call holds the GIL. Each line of output is JSON: the GPU's
place in the arguments, the time, and the instant and averaged watts (null where refused).
It imports nothing of ours, so that it starts quickly, and it ends when its input closes.
"""

import json
import os
import sys
import threading
from time import perf_counter, sleep
from typing import Any

INSTANT, AVERAGE = 186, 185  # NVML field ids
_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by value type
_GPU_IS_LOST = 15
SAMPLES_PER_WRITE = 4  # each write wakes the parent, which costs more than the sample


def read_watts(nvml: Any, handle: Any, legacy: bool = False) -> list[float | None]:
    """Instant and averaged watts. A field that is not supported does not raise, so ask each."""
    try:
        if legacy:  # the one reading of drivers without the fields, in the place of the instant one
            return [nvml.nvmlDeviceGetPowerUsage(handle) / 1000, None]
        fields = nvml.nvmlDeviceGetFieldValues(handle, [INSTANT, AVERAGE])
    except nvml.NVMLError as error:
        if error.value == _GPU_IS_LOST:
            raise
        return [None, None]
    return [
        getattr(field.value, _MEMBERS[field.valueType]) / 1000 if field.nvmlReturn == 0 else None
        for field in fields
    ]


def _end_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def main(period_s: float, gpus: list[str]) -> None:
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByUUID(gpu.removeprefix("legacy:")) for gpu in gpus]
        # Only now: on Windows, loading a library can hang while a thread waits on standard input.
        threading.Thread(target=_end_with_parent, daemon=True).start()
        lines = []
        while True:
            for index, handle in enumerate(handles):
                watts = read_watts(pynvml, handle, gpus[index].startswith("legacy:"))
                lines.append(json.dumps([index, perf_counter(), *watts]) + "\n")
            if len(lines) >= SAMPLES_PER_WRITE * len(gpus):
                os.write(1, "".join(lines).encode())
                lines.clear()
            sleep(period_s - perf_counter() % period_s)
    except (pynvml.NVMLError, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])

"""A real `energy tune` on the simulated driver, in a session of its own, and ways to end it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep

import psutil

from fakes import nvml
from fakes.tunable import GPUS

TESTS = Path(__file__).parents[1]
OPTIONS = ["--backend", "fake", "--meter", "nvml", "--batch", "1", "--window", "0.1"]


def _to_every_process(victim, number):
    for process in victim.family():
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


ENDINGS = {
    "Ctrl-C": lambda victim: os.killpg(victim.pid, signal.SIGINT),
    "SIGTERM": lambda victim: os.kill(victim.pid, signal.SIGTERM),
    "SIGKILL": lambda victim: os.kill(victim.pid, signal.SIGKILL),
    "SIGKILL to its group": lambda victim: os.killpg(victim.pid, signal.SIGKILL),
    "a closed terminal": lambda victim: os.killpg(victim.pid, signal.SIGHUP),
    "SIGTERM to every process": lambda victim: _to_every_process(victim, signal.SIGTERM),
}


class Victim:
    def __init__(self, driver, folder, gpu, *command, own_process=False, **quirks):
        self.load, self.gpu, self.folder = Path(folder, "load"), GPUS[gpu], Path(folder)
        self.env = nvml.environment(driver, self.load, **self.gpu.quirks, average=0, **quirks)
        self.env["FAKE_NVML_WATTS"], self.env["TMPDIR"] = "10", str(folder)
        self.env["FAKE_BACKEND"] = json.dumps({"gpu": gpu, "own_process": own_process})
        self.env["PYTHONPATH"] = os.pathsep.join([str(TESTS), str(TESTS / "fakes")])
        self.process = subprocess.Popen(
            [sys.executable, "-m", "energy", *(command or ["tune", *OPTIONS]), "--out", "out"],
            cwd=folder,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.pid = self.process.pid

    def family(self):
        """Also those whose parent has gone."""
        every = psutil.process_iter(["environ", "status"])
        return [
            process
            for process in every
            if (process.info["environ"] or {}).get("FAKE_NVML_LOAD") == str(self.load)
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def guard(self):
        return next(p for p in self.family() if any("guard.py" in word for word in p.cmdline()))

    def is_lowered(self):
        return nvml.setting(0, self.load, self.gpu.limit_w) != (self.gpu.limit_w, 0)

    def records(self):
        return list(self.folder.glob("energy-per-token-*"))

    def wait_until(self, condition):
        deadline_s = perf_counter() + 90
        while not condition():
            assert perf_counter() < deadline_s
            sleep(0.02)

    def wait(self):
        """Until all of its processes have ended. Gives its output."""
        output = self.process.communicate(timeout=120)[0]
        self.wait_until(lambda: not self.family())
        return output

"""A simulated machine on a simulated clock, on which whole runs meet events that spoil windows.

Only the clock, the sensors' sources and the server are made up. The meters, the client, the
protocol and the run folder are the product's.
"""

import asyncio
import ctypes
import json
import os
import sys
import time
from bisect import bisect_right
from contextlib import chdir, closing, contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import aiohttp
import pytest

import energy
from energy import machine
from energy.metering.recorder import POLL_S, Recorder
from energy.store.derive import read_results
from energy.store.folder import read_windows
from energy_backends import nvidia
from energy_backends.address import Address
from energy_backends.engines.server import loads, traffic
from energy_backends.meters.linux import rapl
from energy_backends.meters.nvidia import meter as nvml_meter
from fakes import backend, nvml
from fakes.clock import SimulatedLoop
from fakes.openai_server import MockServer
from fakes.sysfs import Sysfs

IDLE_W, STEP_S, NOISE = 60.0, 0.025, 0.004  # the noise is of speed and power, from visit to visit
BATCHES, STRANGER = (1, 2, 4), os.getppid()
OPTIONS = {"batch": BATCHES, "repeats": 3, "warm_up": 0, "new_tokens": 40, "out": "run"}
# By name: the way in, the device, and the shortest and longest time that the event lasts.
EVENTS = {
    "program on the GPU": ("engine", "gpu", 0.5, 30),
    "program on a server's GPU": ("url", "gpu", 0.5, 30),
    "program on the CPU": ("engine", "cpu", 0.5, 30),
    "client of vLLM": ("url", "gpu", 0.5, 30),
    "client of llama.cpp": ("url", "gpu", 0.5, 30),
    "server's stall": ("url", "gpu", 0.5, 30),
    "engine's stall": ("engine", "gpu", 0.5, 30),
    "suspension": ("engine", "gpu", 1, 600),
    "stuck RAPL": ("engine", "cpu", 0.5, 30),
}
_TIMED = (
    "energy.api energy.metering.measure energy_backends.engines.server.engine "
    "energy_backends.meters.linux.hwmon energy.cli.watch energy_backends.feeds.scrape"
)


def true_watts(batch):
    return 200.0 + 15 * batch


class Curve:
    """A step function of time, with its integral."""

    def __init__(self, value):
        self.times, self.values, self.sums = [0.0], [value], [0.0]

    def set(self, time_s, value):
        if value != self.values[-1]:
            self.sums.append(self.integral(time_s))
            self.times.append(time_s)
            self.values.append(value)

    def integral(self, time_s):
        at = bisect_right(self.times, time_s) - 1
        return self.sums[at] + self.values[at] * (time_s - self.times[at])


class World:
    def __init__(self, patch, driver, way, device, seed=0, **behaviour):
        self.loop, self.way, self.device = SimulatedLoop(), way, device
        self.now, self.rng, self.began_s = self.loop.time, Random(seed), self.loop.time()
        self.work, self.others, self.cores = Curve(IDLE_W), Curve(0.0), Curve(0.0)
        self.counting, self._lost_j, self._stuck_j = True, 0.0, 0.0
        self.noise, self._gain, self._stall_s = NOISE, 1.0, 0.0
        self.server = MockServer(self.loop, "socket", step_s=STEP_S, **behaviour)
        self._keep_time(patch)
        self._serve(patch)
        self._fit_sensors(patch, driver)

    def run(self, **options):
        """The results of `energy.run`."""
        if self.way == "url":
            options = {"url": "http://localhost:1", "window": 10} | options
        else:
            options = {"backend": "fake", "window": 5 if self.device == "gpu" else 2.5} | options
        return energy.run(**OPTIONS | options)

    def sleep(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))

    def inject(self, event, after_s, seconds):
        """Gives the times between which it lasts."""
        start_s = self.now() + after_s
        self.loop.call_at(start_s, self._turn, event, seconds)
        self.loop.call_at(start_s + seconds, self._turn, event, 0)
        return start_s, start_s + seconds

    def _turn(self, event, seconds):
        if event.startswith("program"):
            self.others.set(self.now(), 150.0 if seconds else 0.0)
            self.cores.set(self.now(), 3.0 if seconds and self.device == "cpu" else 0.0)
            nvml.place(STRANGER, 0) if seconds else nvml.remove(STRANGER)
        elif event.startswith("client"):
            self.server.serve_strangers(8 if seconds else 0)
            self._follow_server()
        elif event == "server's stall":
            self.server.stalled_until_s = self.now() + seconds
        elif event == "engine's stall":
            self._stall_s = seconds
        elif event == "suspension" and seconds:
            drawn_w = self.work.values[-1]
            self.work.set(self.now(), IDLE_W)
            self.loop.hold_up(seconds)
            self.work.set(self.now(), drawn_w)
        elif event == "stuck RAPL":
            self._stuck_j, self.counting = self._counter_j(), not seconds
            self._lost_j = self._joules(self.now()) - self._stuck_j

    def _joules(self, time_s):
        return self.work.integral(time_s) + self.others.integral(time_s)

    def _counter_j(self):
        return self._joules(self.now()) - self._lost_j if self.counting else self._stuck_j

    def _draw(self, batch):
        self.work.set(self.now(), true_watts(batch) * self._gain if batch else IDLE_W)

    def _begin_visit(self):
        self._gain = self.rng.gauss(1, self.noise)
        self.server.behaviour.step_s = STEP_S * self.rng.gauss(1, self.noise)

    def _follow_server(self):
        self._draw(len(self.server.running) + self.server.strangers)

    def _keep_time(self, patch):
        for name in _TIMED.split():
            import_module(name)
        stand_ins = {"perf_counter": self.now, "time": self.now, "sleep": self.sleep}
        stand_ins["process_time"] = lambda: 0.0
        for name, module in list(sys.modules.items()):
            for function in stand_ins if name.startswith(("energy", "fakes.backend")) else ():
                if vars(module).get(function) is getattr(time, function):
                    patch.setattr(module, function, stand_ins[function])

        def poll(recorder, count=0):
            if not recorder._stop.is_set():
                recorder.poll()
                if count % 5 == 4:
                    recorder.note_state()
                self.loop.call_later(POLL_S, poll, recorder, count + 1)
            return recorder

        patch.setattr(Recorder, "__enter__", poll)
        patch.setattr(Recorder, "__exit__", lambda recorder, *_: recorder._stop.set())
        patch.setattr(machine, "busy_cpu_s", lambda: self.cores.integral(self.now()))
        patch.setattr(machine.Family, "cpu_s", lambda _: 0.0)

    def _serve(self, patch):
        patch.setattr(loads, "thread_time", lambda: 0.0)
        patch.setattr(traffic, "_in_own_loop", self.loop.run_until_complete)
        patch.setattr(aiohttp, "TCPConnector", partial(aiohttp.UnixConnector, "socket"))
        patch.setattr(Address, "fetch", lambda _, path, **__: self.server.page(path))
        patch.setattr(Address, "_listeners", lambda _: {os.getpid(): "server"})
        decode, end_step = self.server._decode, self.server._end_step

        def drawing(step, due):
            step(due)
            self._follow_server()

        self.server._decode, self.server._end_step = (
            partial(drawing, s) for s in (decode, end_step)
        )
        serving = import_module("energy_backends.engines.server.serving").Serving
        patch.setattr(serving, "window", self._noted(serving.window))
        patch.setattr(backend.FakeEngine, "window", self._noted(self._lock_step))

    def _noted(self, window):
        def visit(engine, visit):
            self._begin_visit()
            return window(engine, visit)

        return visit

    def _lock_step(self, _, visit):
        def run(steps):
            for _ in range(steps):
                self.sleep(self.server.behaviour.step_s)
                stall_s, self._stall_s = self._stall_s, 0.0
                if stall_s:
                    self.sleep(stall_s)

        self._draw(visit.batch)
        try:
            return backend.steady_window(visit, run, OPTIONS["new_tokens"], visit.batch)
        finally:
            self._draw(0)

    def _fit_sensors(self, patch, driver):
        for name, value in nvml.environment(driver, Path("load").resolve(), counter=0).items():
            patch.setenv(name, value)
        patch.setenv("FAKE_NVML_BUSY_AT_REST", "98")  # this driver does not follow the clock
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        patch.setattr(nvidia.pynvml, "nvmlLib", ctypes.CDLL(f"{driver}/libnvidia-ml.so.1"))
        patch.setattr(nvidia.pynvml, "_nvmlGetFunctionPointer_cache", {})
        patch.setattr(nvidia, "_HOST_PID_NAMESPACE", str(Path("/proc/self/ns/pid").readlink()))
        patch.setattr("platform.release", lambda: "6.8.0")
        patch.setattr(
            nvml_meter, "_start_sampler", lambda _, poll_s: self._sampler(round(20 * poll_s))
        )
        nvml.place(os.getpid(), 0)

        sysfs = Sysfs(Path("sys").resolve())
        counter = {"name": "package-0", "energy_uj": lambda: round(1e6 * self._counter_j())}
        sysfs.write("powercap/intel-rapl:0", **counter)
        patch.setattr(rapl, "ROOT", sysfs.root / "powercap")
        patch.setattr(Path, "read_text", lambda path, *a, **k: sysfs.read_text(path, *a, **k))
        kind, meter = ("cuda", "nvml") if self.device == "gpu" else ("cpu", "rapl")
        target = backend.Target(kind, (nvml.uuid(0),) if kind == "cuda" else ())
        patch.setattr(backend, "Target", lambda *_: target)
        meters = {"meters": (meter,), "fallback_meters": ("hwmon",)}
        patch.setattr(backend, "FAKE", backend.replace(backend.FAKE, **meters))

    def _sampler(self, every=1):
        """The output of NVML's sampler: means over a second, which change ten times in one."""
        tick = int(self.now() * 20)

        def take():
            nonlocal tick
            lines = []
            while (time_s := tick / 20) <= self.now():
                updated_s = tick // 2 / 10
                watts = self._joules(updated_s) - self._joules(updated_s - 1) + tick // 2 % 3 / 50
                lines.append(json.dumps([0, time_s, None, round(watts, 3)]) + "\n")
                tick += every
            return [(0, "".join(lines).encode())]

        return SimpleNamespace(take=take, ended=lambda: False, close=lambda: None)


@contextmanager
def world(driver, way, device, seed=0, **behaviour):
    """In the current folder. `driver` is the folder of the simulated NVIDIA driver."""
    with pytest.MonkeyPatch.context() as patch:
        made = World(patch, driver, way, device, seed, **behaviour)
        with closing(made.loop), closing(made.server.listener):
            yield made


@cache
def truth(driver, way):
    """By batch. A server's follows from its own log, in a run without noise or any event."""
    found = {batch: (batch / STEP_S, true_watts(batch)) for batch in BATCHES}
    if way == "url":
        with TemporaryDirectory() as folder, chdir(folder), world(driver, way, "gpu") as here:
            here.noise = 0.0
            here.run(repeats=1)
            for window in (w for w in read_windows(Path("run")) if "batch" in w):
                start_s, end_s = window["start_s"] + 1e-4, window["end_s"] + 1e-4
                joules = here.work.integral(end_s) - here.work.integral(start_s)
                totals = here.server.tokens_between(start_s, end_s), joules
                found[window["batch"]] = tuple(total / (end_s - start_s) for total in totals)
    return {
        batch: {"tokens_per_s": speed, "power_w": w, "j_per_token": w / speed, "idle_w": IDLE_W}
        for batch, (speed, w) in found.items()
    }


def trial(driver, event, seed):
    """One run that meets the event at a random moment, for a random time."""
    way, device, least_s, most_s = EVENTS[event]
    true = truth(driver, way)
    counters = "llamacpp" if "llama" in event else "vllm"
    with world(driver, way, device, seed, counters=counters) as here:
        run_s = {"url": 140, "engine": 72 if device == "gpu" else 42}[way]
        seconds = least_s * (most_s / least_s) ** here.rng.random()
        start_s, end_s = here.inject(event, here.rng.uniform(0.5, run_s), seconds)
        refusal = None
        try:
            here.run()
        except energy.EnergyError as error:
            refusal = error.cause  # what it had measured by then is printed all the same
        rows = read_results(Path("run")).to_dict("records")
        errors = [
            abs(row[name] / value - 1)
            for row in rows
            for name, value in true[row["batch"]].items()
            if row[name] == row[name]
        ]
    # A visit lasts from the window before it to the next one's lead-in.
    windows = read_windows(Path("run"))
    since_s = [here.began_s, *(window["end_s"] for window in windows)]
    until_s = [*(window["start_s"] for window in windows[1:]), here.now()]
    visits = zip(windows, since_s, until_s, strict=False)
    clean = [window for window, first_s, last_s in visits if last_s < start_s or first_s > end_s]
    redone, spoiled = (sum(w["kind"] == "spoiled" for w in some) for some in (clean, windows))
    return SimpleNamespace(
        refusal=refusal,
        errors=errors,
        clean=len(clean),
        redone=redone,
        spoiled=spoiled,
        rows=len(rows),
    )

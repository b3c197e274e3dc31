"""`energy watch --url` on a simulated machine and clock, with the product's own meters."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from energy.errors import EnergyError
from energy.metering.recorder import Recorder
from energy.store.writer import Log
from energy_backends.address import Address
from energy_backends.feeds.scrape import read_page
from energy_backends.meters.nvidia.meter import NvmlMeter
from fakes import nvml
from fakes.traffic import TRUE, server_series, traffic
from fakes.world import world

SERVED = traffic(320, phase_s=15)


class Replay:
    """Makes the simulated traffic that of the world's server."""

    def __init__(self, made, patch, cli):
        self.world, self.patch, self.cli = made, patch, cli
        self.engine, self.model, self.since_s, self.before = "vllm", "one", 0.0, 0
        self.fault, self.asked = None, set()
        made._joules = lambda time_s: 1e6 + SERVED.joules(time_s - made.began_s)
        patch.setattr(Address, "fetch", lambda _, path, *a, **k: self._page(path, *a))

    def _page(self, path, body=None):
        self.asked.add((path, body))
        if isinstance(self.fault, Exception):
            raise self.fault
        if path != "/metrics" or self.fault:
            return self.fault or 404, b"{}"
        then, now = (SERVED.at([s]) for s in (self.since_s, self.world.now() - self.world.began_s))
        rows = (now - then + self.before).assign(running=now["running"])
        labels = f'{{model_name="{self.model}"}}' if self.engine == "vllm" else ""
        style = ".1f" if self.engine == "vllm" else "g"
        series = server_series(rows, {}, self.engine)
        return 200, "".join(f"{n}{labels} {v.iloc[0]:{style}}\n" for n, _, _, v in series).encode()

    def at(self, seconds, **changes):
        self.world.loop.call_at(self.world.began_s + seconds, vars(self).update, changes)

    def call(self, *options, seconds=300):
        url = "--url", "localhost:1", "--out", "out"
        return self.cli("watch", *url, "--duration", seconds, "--format", "json", *options)

    def watch(self, *options, seconds=300):
        self.done = self.call(*options, seconds=seconds)
        assert self.done.returncode == 0, self.done.stderr
        return json.loads(self.done.stdout)


@pytest.fixture
def replay(driver_folder, cli):
    with world(driver_folder, "url", "gpu") as made, pytest.MonkeyPatch.context() as patch:
        yield Replay(made, patch, cli)


def truth(*times_s):
    """The sums from the first time to the second, from the third to the fourth, and so on."""
    return SERVED.at(np.array(times_s, float)).diff().iloc[1::2].sum()


def counted(folder="out"):
    """The truth for the times that the samples count."""
    samples = pd.read_csv(Path(folder, "samples.csv"))
    rises = SERVED.at(samples["time_s"].to_numpy() - 1000).diff()
    return rises[samples["gap"].isna()].sum()


@pytest.mark.parametrize("meter", ["nvml", "rapl"])
@pytest.mark.parametrize("engine", ["vllm", "llama.cpp"])
def test_totals_and_terms_are_those_of_the_server(replay, engine, meter):
    replay.engine = engine
    found, true = replay.watch(*(["--meter", meter] if meter == "rapl" else [])), counted()
    assert found["meter"] == meter and found["seconds"] == approx(300, abs=0.1)
    assert found["joules"] == approx(true["joules"], rel=0.002)
    assert found["output_tokens"] == approx(true["output_tokens"], rel=0.001)
    assert {name: found["cost_model"][name] for name in TRUE} == approx(TRUE, rel=0.1)
    assert found["gaps"] == [] and {body for _, body in replay.asked} == {None}
    assert {path for path, _ in replay.asked} <= {
        "/metrics",
        "/v1/models",
        "/version",
        "/props",
        "/api/ps",
    }


def test_llama_cpp_that_has_run_for_days_prints_too_few_digits_for_a_second(replay):
    replay.engine, replay.before = "llama.cpp", 2_000_000
    found = replay.watch()
    assert found["output_tokens"] == approx(counted()["output_tokens"], rel=0.005)
    assert found["cost_model"]["j_per_step"] == approx(TRUE["j_per_step"], rel=0.1)
    assert found["cost_model"]["idle_w"] == approx(TRUE["idle_w"], rel=0.02)


def restart(replay):
    replay.at(40, fault=ConnectionRefusedError(111, "refused"))
    replay.at(55, fault=None, since_s=55)
    return {"reset": 16}


def missed_scrapes(replay):
    replay.at(40, fault=500)
    replay.at(44, fault=None)
    return {}


def long_outage(replay):
    replay.at(20, fault=500)
    replay.at(90, fault=None)
    return {"no_counters": 71}


def suspension(replay):
    replay.world.inject("suspension", 40, 30)
    return {"suspended": 31}


def other_program(replay):
    replay.world.inject("program on the GPU", 40, 20)
    return {"other_program": 25}


def dead_sensor(replay):
    def poll(meter, poll=NvmlMeter.poll):
        if 40 < replay.world.now() - replay.world.began_s < 45:
            raise EnergyError("The GPU was lost.")
        return poll(meter)

    replay.patch.setattr(NvmlMeter, "poll", poll)
    replay.patch.setattr(Recorder, "poll", _quietly(replay))
    return {"no_power": 15}


def _quietly(replay):
    """The world polls where the recorder's thread would, which keeps an error for later."""

    def poll(recorder, poll=Recorder.poll):
        try:
            poll(recorder)
        except EnergyError:
            if not replay.world.loop.is_running():
                raise

    return poll


def full_disk(replay):
    def append(log, rows, append=Log.append):
        if 40 < replay.world.now() - replay.world.began_s < 50:
            log._file.write(b"0,,17")
            raise OSError(28, "No space left on device")
        append(log, rows)

    replay.patch.setattr(Log, "append", append)
    return {}


EVENTS = [restart, missed_scrapes, long_outage, suspension, other_program, dead_sensor, full_disk]


@pytest.mark.parametrize("event", EVENTS)
def test_an_event_is_a_gap_and_never_a_zero_or_a_spike(replay, event):
    gaps, found, true = event(replay), replay.watch(seconds=120), counted()
    assert {gap["cause"]: gap["seconds"] for gap in found["gaps"]} == approx(gaps, abs=4)
    assert found["seconds"] == approx(120 - sum(gaps.values()), abs=4)
    assert found["output_tokens"] == approx(true["output_tokens"], rel=0.001)
    assert found["joules"] == approx(true["joules"], abs=100)  # the sensor blurs each edge
    assert len(found["setups"]) == 1


def test_a_changed_model_is_a_new_set_up(replay, cli):
    replay.at(60, model="/home/me/two", since_s=60)
    found = replay.watch(seconds=120)
    tokens = {setup["model"]: setup["output_tokens"] for setup in found["setups"]}
    true = {"one": truth(0, 59)["output_tokens"], "two": truth(60, 120)["output_tokens"]}
    assert tokens == approx(true, rel=0.05)
    assert {row["run_id"] for row in found["results"]} == {"out", "out-2"}
    assert "two on" in cli("report", "out").stdout
    assert (
        json.loads(cli("report", "out", "--run", "out-2", "--format=json").stdout)["model"] == "two"
    )


def test_the_meter_follows_a_server_that_restarts_on_another_gpu(replay):
    def move():
        replay.patch.setattr(Address, "_listeners", lambda _: {os.getpid(): "server"})
        first.kill(), first.wait(), nvml.remove(first.pid), nvml.place(os.getpid(), 1)

    replay.patch.setenv("FAKE_NVML_GPUS", "2")
    nvml.remove(os.getpid())
    with subprocess.Popen(["sleep", "60"]) as first:
        nvml.place(first.pid, 0)
        replay.patch.setattr(Address, "_listeners", lambda _: {first.pid: "server"})
        started, start = [], NvmlMeter.__init__
        replay.patch.setattr(NvmlMeter, "__init__", lambda *a: started.append(a[1]) or start(*a))
        replay.world.loop.call_at(replay.world.began_s + 30.5, move)
        found = replay.watch(seconds=60)
    assert [target.gpu_uuids for target in started] == [(nvml.uuid(0),), (nvml.uuid(1),)]
    assert found["seconds"] == approx(57, abs=3)
    assert found["joules"] == approx(counted()["joules"], abs=100)


def test_the_same_folder_goes_on_after_a_kill(replay):
    replay.watch(seconds=50)
    with Path("out/samples.csv").open("a") as file:
        file.write("0,,1051.2,99")
    replay.world.sleep(20)
    found = replay.watch(seconds=50)
    assert len(found["setups"]) == 1 and found["seconds"] == approx(100, abs=0.1)
    assert found["output_tokens"] == approx(counted()["output_tokens"])
    assert [(gap["cause"], gap["seconds"]) for gap in found["gaps"]] == [
        ("stopped", approx(21, abs=2))
    ]
    assert "never mixed" in replay.call("--meter", "estimate").stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_the_report(replay, number):
    replay.world.loop.call_at(replay.world.began_s + 30, os.kill, os.getpid(), number)
    assert replay.watch()["seconds"] == approx(30, abs=1.1) and Path("out/results.csv").exists()


def test_a_gpu_that_the_server_does_not_use_is_said_to_be_the_wrong_one(replay):
    replay.world._joules = lambda time_s: 60.0 * time_s
    found = replay.watch(seconds=100)
    assert "wrong_device" in found["flags"] and "may not be the work's" in found["finding"]


def test_a_gpu_that_is_shared_throughout_gives_no_figure(replay):
    nvml.place(os.getppid(), 0)
    done = replay.call(seconds=20)
    assert done.returncode == 1 and "another program worked on the device" in done.stderr


@pytest.mark.parametrize(
    ("fault", "options", "words"),
    [
        (501, (), "llama.cpp with --metrics"),
        (404, (), "--listen PORT"),
        (401, (), "ENERGY_API_KEY"),
        (ConnectionRefusedError(111, "refused"), (), "Cannot reach the server"),
        (None, ("--url", "http://elsewhere.invalid"), "on another machine"),
        (None, ("--meter", "none"), "needs a meter"),
        (None, ("--boundary", "wall"), "Choose from gpu"),
        (None, ("--duration", "soon"), "--duration cannot be"),
        (None, ("--export", "99999"), "--export cannot be"),
        (None, ("--since", "1h"), "needs --prometheus"),
        (None, ("--log", "x.csv"), "does not go with --log"),
    ],
)
def test_refusals_leave_no_folder(replay, fault, options, words):
    replay.fault = fault
    done = replay.call(*options)
    assert done.returncode and words in done.stderr and not Path("out").exists()


def test_engines_add_up_and_copies_do_not():
    vllm = read_page(
        "".join(
            f'vllm:{name}{{engine="{engine}",model_name="a \\"b\\""}} {value}\n'
            for engine in (0, 1)
            for name, value in {
                "generation_tokens_total": 100,
                "spec_decode_num_accepted_tokens_total": 40,
                "prompt_tokens_total": 50,
                "prefix_cache_hits_total": 5,
                "gpu_cache_usage_perc": 0.25,
            }.items()
        )
    )
    assert vllm.models == {'a "b"'} and vllm.values == {
        "output_tokens": 200,
        "sequence_steps": 120,
        "prompt_tokens": 100,
        "cached_tokens": 10,
        "kv_usage": 0.25,
    }
    modes = {"decode": 70, "prefill_compute": 20, "prefill_cache": 10}
    sglang = read_page(
        "".join(
            f'sglang:realtime_tokens_total{{mode="{mode}",tp_rank="{rank}"}} {value}\n'
            for rank in (0, 1)
            for mode, value in modes.items()
        )
    )
    expected = {"output_tokens": 0, "sequence_steps": 70, "prompt_tokens": 30, "cached_tokens": 10}
    assert sglang.values == expected
    assert read_page("vllm:generation_tokens_total NaN\nvllm:prompt_tokens_total 1\n") is None

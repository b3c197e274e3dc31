"""What lies around the rounds: the time foretold, the warm-up, idle power, the device's state."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import energy
from energy.backend import Pace
from energy.metering.device_state import state_columns, waits_for_host
from energy.power.sensor import DeviceState
from energy.settings import Settings
from energy.settings.options import parse_options
from energy.store.folder import read_manifest
from energy.sweep import warm_up
from energy.sweep.choice import resolve
from energy.sweep.duration import estimate
from fakes.backend import IDLE_W, FakeEngine, true_watts

pytestmark = pytest.mark.usefixtures("simulated_time")


@pytest.fixture
def visits(monkeypatch):
    seen, window = [], FakeEngine.window
    monkeypatch.setattr(
        FakeEngine, "window", lambda e, visit: seen.append(visit) or window(e, visit)
    )
    return seen


def behave(monkeypatch, **behaviour):
    monkeypatch.setenv("FAKE_BACKEND", json.dumps(behaviour))


def settles_at_s(watts):
    """When the rule, which looks at the later half of the time, first finds this power steady."""
    for seconds in range(30, 900):
        block_s = seconds / 2 / warm_up.BLOCKS
        middles_s = seconds / 2 + block_s * (np.arange(warm_up.BLOCKS) + 0.5)
        if warm_up.is_steady(list(watts(middles_s)), block_s):
            return seconds
    return math.inf


@pytest.mark.parametrize("constant_s", [5, 15, 40])
@pytest.mark.parametrize("cold", [-0.05, 0.2])
def test_power_counts_as_settled_only_within_1_percent_of_its_end(cold, constant_s):
    seconds = settles_at_s(lambda time_s: 300 * (1 + cold * np.exp(-time_s / constant_s)))
    assert abs(cold) * math.exp(-seconds / constant_s) < 0.01
    assert seconds <= 10 * constant_s


def test_noise_or_a_missing_reading_does_not_pass_for_settled():
    assert not warm_up.is_steady([100, 103, 97, 97, 103, 100], 2.5)
    assert not warm_up.is_steady([100, 100, math.nan, 100, 100, 100], 2.5)
    assert warm_up.is_steady([100.0] * 6, 2.5)


def test_a_device_that_starts_cold_is_measured_warm(monkeypatch):
    behave(monkeypatch, cold=0.05, warms_in_s=0.15)
    options = {"batch": 1, "repeats": 1, "window": 0.05}
    cold, warm = (energy.run("fake", warm_up=most_s, **options) for most_s in (0, 90))
    assert cold["power_w"][0] < 0.999 * true_watts(1)
    assert warm["power_w"][0] == approx(true_watts(1), rel=1e-4)
    assert 0.3 < read_manifest(Path(warm.attrs["folder"])).parts[0].warm_up_s < 45


def test_a_device_that_never_settles_is_measured_at_the_limit(monkeypatch, cli):
    behave(monkeypatch, cold=0.5, warms_in_s=100)
    energy.run("fake", batch=1, repeats=1, warm_up=0.4, out="r")
    assert 0.4 <= read_manifest(Path("r")).parts[0].warm_up_s < 10
    assert "after a warm-up of" in " ".join(cli("report", "r", "--methods").stdout.lower().split())


@pytest.mark.parametrize("options", [{"warm_up": 0}, {"meter": "none"}, {"meter": "estimate"}])
def test_there_is_no_warm_up_at_0_or_without_a_sensor(visits, options):
    energy.run("fake", batch=1, repeats=1, **{"warm_up": 90} | options)
    assert [visit.warming for visit in visits] == [False]


def test_it_warms_at_the_middle_size_or_one_that_fits_and_again_on_a_resume(visits, monkeypatch):
    behave(monkeypatch, fits=1)
    energy.run("fake", batch="1..3", repeats=1, warm_up=0.05, out="r")
    energy.run(resume="r", repeats=2)
    warming = [visit.batch for visit in visits if visit.warming]
    assert warming == [2, 1, 1] and list(energy.load("r")["repeats"]) == [2]


def test_a_negative_warm_up_is_refused(cli):
    done = cli("run", "--backend", "fake", "--warm-up", -1)
    assert (done.returncode, "0 or more seconds" in done.stderr) == (2, True)


def test_idle_power_is_the_mean_of_before_and_after_with_students_interval(monkeypatch, cli):
    behave(monkeypatch, warm_idle_w=IDLE_W + 1)
    (row,) = energy.run("fake", batch=1, repeats=2, out="r").itertuples()
    assert list(pd.read_csv("r/windows.csv")["kind"]) == ["idle", "work", "work", "idle"]
    middle, half = IDLE_W + 0.5, 12.706 * 0.5  # Student's t for two values
    assert (row.idle_w_lo, row.idle_w, row.idle_w_hi) == approx(
        (middle - half, middle, middle + half), rel=1e-3
    )
    assert "10.5 W (95% interval 4.15 to 16.9)" in " ".join(cli("report", "r").stdout.split())


def test_several_gpus_give_the_hottest_temperature_and_mean_clocks():
    moments = [
        [DeviceState(60 + n, 1000, None, 90), DeviceState(70 + n, 1200, 5, 100)] for n in (0, 1, 5)
    ]
    expected = {"temperature_c": 71, "clock_mhz": 1100, "utilisation_pct": 95}
    assert state_columns(moments) == expected


@pytest.mark.parametrize(
    ("shares", "waits"),
    [
        ([55], True),
        ([97], False),
        ([48, 49], False),
        ([30, 0], True),
        ([0], False),
        ([None], False),
    ],
)
def test_gpus_that_take_turns_or_tell_nothing_do_not_wait_for_their_host(shares, waits):
    assert waits_for_host([[DeviceState(utilisation_pct=share) for share in shares]]) == waits


@pytest.mark.parametrize(
    ("backend", "lengths"),
    [*((name, (64, 512)) for name in ("cuda", "rocm", "intel", "apple")), ("cpu", (32, 32))],
)
@pytest.mark.parametrize("engine", [{}, {"engine": "llama.cpp"}])
def test_default_lengths_are_those_of_the_shipped_laptop_sweeps(backend, engine, lengths):
    _, settings = resolve(parse_options({"backend": backend, **engine}))
    assert (settings.prompt_tokens, settings.new_tokens) == lengths


def test_the_time_is_told_before_the_first_window_and_includes_prefill(cli, monkeypatch):
    monkeypatch.setattr(FakeEngine, "pace", lambda *_: Pace(1800.0, 0.0), raising=False)
    done = cli("run", "--backend", "fake", "--batch", 4, "--repeats", 1, "--meter", "none")
    assert done.stderr.index("This will take about 2.0 h") < done.stderr.index("Round 1")


def test_the_time_counts_whole_segments_and_each_prefill():
    settings = Settings(meter=("none",), batch=(1, 2), prompt_tokens=10, new_tokens=100, repeats=2)
    left = estimate(settings, [], 1.0, 5.0, Pace(prefill_s=0.5, step_s=0.04, prefills_per_visit=1))
    # At best a segment takes 4 s, and a window two. Slowed by its second sequence, one takes 9 s.
    prefills, lead_ins = (2 + 2 * 3) * 0.5, 4 * 1.0
    assert left == approx((4, prefills + lead_ins + 2 * 4 + 4 * 8, prefills + lead_ins + 13 + 34))


def test_the_upper_end_allows_for_the_experts_that_a_batch_adds():
    settings = Settings(meter=("none",), batch=(1, 2, 8), new_tokens=100, repeats=1)
    left = estimate(settings, [], 0.0, 1.0, Pace(prefill_s=0.0, step_s=0.1), sparsity=3)
    assert left == approx((3, 2 * (10 + 10 + 10), 2 * (10 + 20 + 30)))

"""`measure` on a simulated machine, whose true energy is known."""

import os
import sys

import pytest
from pytest import approx

import energy
from energy.metering import recorder
from fakes import nvml, world


@pytest.fixture
def here(driver_folder):
    with world.world(driver_folder, "engine", "gpu") as made:
        yield made


def work(here, seconds):
    here._draw(1)
    here.sleep(seconds)
    here._draw(0)
    return world.true_watts(1) * seconds


def test_an_outer_block_is_judged_as_a_whole(here):
    with energy.measure() as outer:
        for _ in range(2):
            with energy.measure() as inner:
                joules = work(here, 4)
    assert (inner.joules, outer.joules) == approx((joules, 2 * joules), rel=0.01)
    assert outer.flags == inner.flags == ()


@pytest.mark.parametrize(
    ("event", "flag"), [("program on the GPU", "other_program"), ("suspension", "suspended")]
)
def test_an_event_inside_the_block_leaves_no_figure(here, event, flag):
    with energy.measure() as reading:
        here.inject(event, 3, 1.5)
        work(here, 8)
    assert reading.joules is None and flag in reading.flags


def test_a_block_that_comes_out_below_zero_gives_no_figure(here):
    """Other work begins just as the sensor has caught up, so the rest after it is no rest."""
    with energy.measure("nvml") as reading:
        here.sleep(0.05)
        here.loop.call_later(1.0, lambda: here.others.set(here.now(), 1000.0))
    assert (reading.joules, reading.flags) == (None, ("short_window",))


def test_the_command_then_says_why_and_fails(here, cli, monkeypatch):
    def spoiled(*_, **__):
        here.inject("program on the GPU", 3, 1)
        work(here, 8)
        return 0

    monkeypatch.setattr("energy.cli.measure._run", spoiled)
    done = cli("measure", "--", sys.executable)
    assert (
        done.returncode == 1 and "not measured" in done.stdout and "Another program" in done.stdout
    )


def test_code_that_holds_pythons_lock_is_no_suspension(here, monkeypatch):
    monkeypatch.setattr(recorder, "process_time", here.now)
    with energy.measure() as reading:
        here._draw(1)
        here.loop.hold_up(5)
        joules = work(here, 1) * 6
    assert (reading.joules, reading.flags) == (approx(joules, rel=0.01), ())


def test_a_gpu_that_works_for_a_stranger_is_not_passed_off_as_the_cpu(here):
    """As with `energy measure -- docker run ...`."""
    nvml.remove(os.getpid())
    nvml.place(world.STRANGER, 0)
    with pytest.raises(energy.EnergyError, match="--gpus"), energy.measure():
        work(here, 4)
    with energy.measure(gpus="0") as reading:
        joules = work(here, 4)
    assert (reading.joules, reading.meter) == (approx(joules, rel=0.01), "nvml")

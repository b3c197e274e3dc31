"""The live meters, against stand-in programs whose true power is known."""

import platform
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from time import perf_counter, sleep
from unittest.mock import Mock

import pytest

from energy.backend import Target, find_meter
from energy.errors import EnergyError, NoSensor
from energy.metering.recorder import Recorder
from energy.power.integrate import mean_power
from energy.readers.logs.programs.apple import Sample
from energy.settings import Settings
from energy_backends.meters.apple import meter as mac_meter
from energy_backends.meters.apple.timing import Anchor
from fakes.mac import IDLE_W, macmon_line

BOTH = pytest.mark.parametrize("name", ["powermetrics", "macmon"])


@pytest.fixture
def start(mac, monkeypatch):
    monkeypatch.setattr(mac_meter, "DEAD_S", 0.3)
    with ExitStack() as stack:

        def started(name, kind="apple"):
            meter = find_meter(name)(Target(kind, interactive=False), Settings())
            return Recorder([stack.enter_context(closing(meter))])

        yield started


def power(recorder, start_s, end_s, boundary="chip"):
    recorder.wait_for(end_s)
    spans = recorder.spans(start_s, end_s)
    return mean_power(recorder.sensors()[0], boundary, spans, end_s - start_s)


def conditions_soon(recorder):
    """The conditions over a stretch that began after this call."""
    recorder.wait_for(perf_counter() + 0.15)
    recorder.conditions()
    recorder.wait_for(perf_counter() + 0.1)
    return recorder.conditions()[0]


def test_the_promptest_arrival_places_every_sample():
    anchor = Anchor()
    delays_s = [0.3, 0.2, 0.002, 0.4, 0.25]
    ends_s = [
        anchor.end_s(Sample(int(1000.6 + 0.5 * n), 0.5, {}), 70 + 0.5 * n + delay_s)
        for n, delay_s in enumerate(delays_s)
    ]
    assert ends_s[2:] == pytest.approx([71.002, 71.502, 72.002])


def test_samples_are_placed_anew_after_a_break_in_their_stamps():
    anchor = Anchor()
    anchor.end_s(Sample(1000, 0.5, {}), 70)
    assert anchor.end_s(Sample(1030, 0.5, {}), 100) == 100


@pytest.mark.slow
@BOTH
def test_a_step_shows_at_its_true_time_although_records_come_late(mac, start, name):
    mac.behave(late_s=0.2, stretch=0.05)
    recorder = start(name)
    recorder.wait_for(perf_counter() + 0.7)
    step_s = perf_counter()
    mac.set_watts(21)
    # Placed by its own arrival, the step would be up to 0.2 s late.
    found = power(recorder, step_s - 0.5, step_s + 0.7).watts * 1.2
    assert (found - 1.2 * IDLE_W) / 20 == pytest.approx(0.7, abs=0.1)


@BOTH
def test_a_damaged_record_is_counted_and_the_readings_go_on(mac, start, name):
    mac.behave(damage_record=3)
    mac.set_watts(20)
    recorder = start(name)
    start_s = perf_counter() + 0.4
    assert power(recorder, start_s, start_s + 0.3).watts == pytest.approx(20, rel=0.01)
    assert recorder.sensors()[0].dropped == 1


def test_a_step_of_the_wall_clock_does_not_move_macmons_readings(mac, start):
    recorder = start("macmon")
    mac.behave(clock_step_s=-3600)
    start_s = perf_counter() + 0.3
    assert power(recorder, start_s, start_s + 0.3).watts == pytest.approx(IDLE_W)


@BOTH
def test_a_cpu_rail_that_dies_is_an_error_before_any_window_can_close(mac, start, name):
    recorder = start(name)
    mac.behave(watts={"cpu": 0})
    with pytest.raises(EnergyError, match="sensor is dead"):
        recorder.wait_for(perf_counter() + 0.25)


def test_powermetrics_with_a_dead_cpu_rail_does_not_start(mac, start):
    mac.behave(watts={"cpu": 0})
    with pytest.raises(EnergyError, match="sensor is dead"):
        start("powermetrics")


def test_macmon_with_a_dead_cpu_rail_still_gives_the_system(mac, start):
    mac.behave(watts={"cpu": 0})
    recorder = start("macmon")
    mac.behave()  # such a counter leaps now and then, which does not make it usable
    recorder.wait_for(perf_counter() + 0.2)
    assert list(recorder.sensors()[0].boundaries) == ["system"]


def test_memory_that_macmon_cannot_read_is_not_recorded_as_zero(mac, start):
    mac.behave(watts={"dram": 0})
    meter = start("macmon").meters[0]
    assert {reading.rail for reading in meter.poll()} == {"cpu", "gpu", "ane", "system"}
    mac.behave()
    Recorder([meter]).wait_for(perf_counter() + 0.2)
    assert list(meter.sensor().boundaries) == ["chip", "system"]
    assert "dram stays at 0 W" in meter.sensor().note


@pytest.mark.parametrize("phase_s", [0.05, 0.3, 0.9, 1.7])
def test_energy_published_every_2_1_s_goes_to_the_time_that_used_it(start, monkeypatch, phase_s):
    """A minute of records, played at once: the CPU draws 20 W, memory 10 W and the Mac 50 W."""
    meter = start("macmon").meters[0]
    monkeypatch.setattr(mac_meter, "DEAD_S", 5.0)
    began_s = perf_counter() + 100

    def records():
        for n in range(120):
            lumps = ((n + 1) / 2 - phase_s) // 2.1 - (n / 2 - phase_s) // 2.1
            watts = {"cpu": 84 * lumps, "gpu": 5, "ane": 0, "dram": 42 * lumps}
            watts["system"] = max(50, sum(watts.values()))  # as macmon does
            line = macmon_line(watts, datetime.fromtimestamp(n / 2, UTC))
            yield began_s + (n + 1) / 2, line.encode()

    monkeypatch.setattr(meter._sampler, "take", records)
    recorder = Recorder([meter])
    recorder.poll()
    sensor = meter.sensor()
    assert sensor.update_s == 2.1
    for start_s in (began_s + 10 + 0.13 * n for n in range(270)):
        spans = recorder.spans(start_s, start_s + 10)
        found = {b: mean_power(sensor, b, spans, 10) for b in sensor.boundaries}
        watts = {boundary: power.watts for boundary, power in found.items()}
        assert watts == pytest.approx({"chip": 25, "module": 35, "system": 50}, rel=0.02)
        assert not any(power.flags for power in found.values())


def test_memory_that_stops_being_read_is_flagged(mac, start):
    recorder = start("macmon")
    mac.behave(watts={"dram": 0})
    assert conditions_soon(recorder).flags == {"frozen"}
    assert "dram stays at 0 W" in recorder.sensors()[0].note


def test_the_machines_state_is_recorded_and_flagged(mac, start):
    recorder = start("powermetrics")
    calm = conditions_soon(recorder)
    assert calm.flags == set()
    assert calm.facts == {
        "power_source": "ac",
        "power_mode": "automatic",
        "thermal_pressure": "nominal",
        "mac_model": "Mac16,8",
        "macos": "15.5",
        "macos_build": "24F74",
    }
    mac.set_state("Battery", "lowpowermode 1")
    assert recorder.conditions()[0].flags == {"on_battery", "low_power"}
    mac.set_state(mode="powermode 2", heat=1)
    hot = recorder.conditions()[0]
    assert (hot.flags, hot.facts["power_mode"]) == ({"throttled"}, "high")


def test_heat_flags_only_its_own_window_and_the_worst_is_kept(mac, start):
    mac.behave(pressure="Heavy")
    recorder = start("powermetrics")
    mac.behave()
    assert recorder.conditions()[0].flags == {"throttled"}
    later = conditions_soon(recorder)
    assert (later.flags, later.facts["thermal_pressure"]) == (set(), "heavy")


@pytest.mark.parametrize(
    ("kind", "watts", "flags"),
    [
        ("apple", {"gpu": 0}, {"frozen"}),
        ("any", {"gpu": 0}, set()),
        ("apple", {"system": IDLE_W}, {"counter_mismatch"}),
    ],
)
def test_rails_that_cannot_be_right_are_flagged(mac, start, kind, watts, flags):
    mac.behave(watts=watts)
    assert start("macmon", kind).conditions()[0].flags == flags


def test_a_server_takes_its_device_from_the_meter(start):
    columns = start("macmon", "any").sensors()[0].columns
    assert (columns["device"], columns["n_devices"]) == ("Simulated Apple chip", 1)


@pytest.mark.parametrize(
    ("name", "behaviour", "cause", "remedy"),
    [
        ("powermetrics", {"sudo": "password"}, "no cached password", "sudo -v"),
        ("powermetrics", {"sudo": "denied"}, "sudo refused.*not allowed", "--meter macmon"),
        ("powermetrics", {"virtual": True}, "virtual machine", "--meter none"),
        ("powermetrics", {"intel": True}, "Intel Mac", "Apple Silicon"),
        ("powermetrics", {"die": "unrecognized sampler"}, "unrecognized sampler", "macmon"),
        ("macmon", {"virtual": True}, "Failed to get channels", "virtual machine"),
        ("macmon", {"old": True}, "too old", "brew upgrade"),
    ],
)
def test_a_sampler_that_cannot_start_gives_cause_and_remedy(
    mac, start, name, behaviour, cause, remedy
):
    mac.behave(**behaviour)
    with pytest.raises(EnergyError, match=cause) as raised:
        start(name)
    assert remedy in raised.value.remedy
    assert not mac.calls("caffeinate")


def test_a_silent_sampler_is_given_up(mac, start, monkeypatch):
    monkeypatch.setattr(mac_meter, "START_S", 0.2)
    mac.install("macmon", '[ "$1" = pipe ] && exec /bin/sleep 30')
    with pytest.raises(EnergyError, match="no usable reading"):
        start("macmon")


@BOTH
def test_a_missing_program_or_an_intel_mac_is_a_missing_sensor(mac, start, monkeypatch, name):
    (mac.folder / name).unlink()
    with pytest.raises(NoSensor, match=name):
        start(name)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "version", lambda: "xnu-10063/RELEASE_X86_64")
    with pytest.raises(NoSensor, match="Intel Mac"):
        start(name)


def test_what_came_before_a_sampler_died_is_still_delivered(mac, start):
    meter = start("powermetrics").meters[0]
    mac.behave(die="out of memory", noise=True)
    sleep(0.2)
    assert meter.poll()
    with pytest.raises(EnergyError, match=r"stopped while it was measuring.*out of memory"):
        for _ in range(500):
            meter.poll()
            sleep(0.02)


def test_work_queued_on_the_gpu_is_waited_for(start, monkeypatch):
    mlx, torch = Mock(), Mock()
    monkeypatch.setitem(sys.modules, "mlx.core", mlx)
    monkeypatch.setitem(sys.modules, "torch", torch)
    start("powermetrics", "any").meters[0].synchronise()
    assert mlx.synchronize.called and torch.mps.synchronize.called

import errno
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

import energy
from energy import machine
from energy.backend import Target, find_backend
from energy.metering import burst, recorder
from energy.metering.meters import recording
from energy.settings import Settings
from energy_backends.meters import estimate
from energy_backends.meters.linux import rapl

RANGE_UJ = 50_000_000


@pytest.fixture
def zones(tmp_path, monkeypatch):
    """A powercap tree whose counters move with a clock that `zones.run` advances."""

    class Zones:
        now_s, watts = 0.0, {}

        def add(self, folder, name, watts, range_uj=RANGE_UJ):
            (tmp_path / folder).mkdir()
            (tmp_path / folder / "name").write_text(f"{name}\n")
            (tmp_path / folder / "max_energy_range_uj").write_text(f"{range_uj}\n")
            self.watts[folder] = watts
            self.run(0)

        def run(self, seconds):
            self.now_s += seconds
            for folder, watts in self.watts.items():
                count = round(watts * self.now_s * 1e6) % RANGE_UJ
                (tmp_path / folder / "energy_uj").write_text(f"{count}\n")

    tree = Zones()
    monkeypatch.setattr(rapl, "ROOT", tmp_path)
    monkeypatch.setattr(rapl, "sleep", tree.run)
    monkeypatch.setattr(rapl, "perf_counter", lambda: tree.now_s)
    return tree


def open_rapl():
    return rapl.RaplMeter(Target("cpu"), Settings())


def test_rapl_counts_each_zone_once_across_wraps(zones):
    zones.add("intel-rapl:0", "package-0", 40)
    zones.add("intel-rapl:0:0", "core", 30)
    zones.add("intel-rapl:0:1", "dram", 5)
    zones.add("intel-rapl:1", "psys", 120)
    zones.add("intel-rapl:2", "package-1", 20)
    zones.add("intel-rapl:2:0", "dram", 4)
    zones.add("intel-rapl-mmio:0", "package-0", 40)
    meter = open_rapl()
    for _ in range(5):
        zones.run(0.7)
        watts = {reading.rail: reading.watts for reading in meter.poll()}
        sums = {b: sum(map(watts.get, rails)) for b, rails in meter.sensor().boundaries.items()}
        assert sums == pytest.approx({"module": 69, "chip": 60})


@pytest.mark.parametrize(("second_die_w", "chip_w"), [(68, 68), (67.9, 135.9)])
def test_dies_that_show_one_counter_count_once(zones, second_die_w, chip_w):
    zones.add("intel-rapl:0", "package-0-die-0", 68)
    zones.add("intel-rapl:1", "package-0-die-1", second_die_w)
    zones.add("intel-rapl:2", "package-1-die-0", 68)  # another package, however alike
    meter = open_rapl()
    zones.run(0.5)
    watts = {reading.rail: reading.watts for reading in meter.poll()}
    assert sum(map(watts.get, meter.sensor().boundaries["chip"])) == pytest.approx(chip_w + 68)


def test_a_dead_memory_zone_gives_no_module_figure(zones):
    zones.add("intel-rapl:0", "package-0", 40)
    zones.add("intel-rapl:0:1", "dram", 0)
    assert list(open_rapl().sensor().boundaries) == ["chip"]


def test_a_wrap_of_unknown_range_is_dropped(zones):
    zones.add("intel-rapl:0", "package-0", 40, range_uj="")
    meter = open_rapl()
    zones.run(1.2)
    assert (meter.poll(), meter.sensor().dropped) == ([], 1)


def test_a_counter_that_stands_still_is_an_error(zones):
    zones.add("intel-rapl:0", "package-0", 0)
    with pytest.raises(energy.EnergyError, match="does not move"):
        open_rapl()


def test_without_permission_the_default_estimates_and_a_named_meter_fails(zones, monkeypatch):
    zones.add("intel-rapl:0", "package-0", 40)
    read = Path.read_text

    def only_root(path, **options):
        if path.name == "energy_uj":
            raise PermissionError(errno.EACCES, "Permission denied")
        return read(path, **options)

    monkeypatch.setattr(Path, "read_text", only_root)
    said = []
    with recording(Target("cpu"), Settings(), find_backend("cpu"), said.append) as running:
        assert running.sensors()[0].flags == {"estimated"}
    assert "ESTIMATED" in said[0] and "chmod" in said[1]
    with pytest.raises(energy.EnergyError, match="chmod"), energy.measure("rapl"):
        pass


def test_the_estimate_is_cpu_time_times_the_published_figure(monkeypatch):
    monkeypatch.setattr(burst, "FOLD_S", -0.9)  # integrate piecemeal, as a long block does
    with energy.measure("estimate") as reading:
        began_s = time.process_time()
        while time.process_time() < began_s + 0.7:
            pass
    assert reading.joules == pytest.approx(0.7 * estimate.WATTS_PER_CORE, rel=0.1)
    assert "estimated" in reading.flags and reading.boundary == "chip"


def test_the_estimate_starts_no_program_while_it_counts(monkeypatch):
    with energy.measure("estimate") as reading:
        machine.cpu_name.cache_clear()
        monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("it would count"))
        time.sleep(0.5)
    assert reading.joules < 0.05 * estimate.WATTS_PER_CORE


def test_measure_counts_the_command_and_passes_on_its_status(cli):
    code = "import time\nprint('hello')\nwhile time.process_time() < 0.5: pass\nraise SystemExit(3)"
    options = "--meter estimate --tokens 10 --format json --"
    done = cli("measure", *options.split(), sys.executable, "-c", code)
    figures = json.loads(done.stdout)
    assert done.returncode == 3 and "hello" in done.stderr
    assert 1.6 < figures["joules"] < 2.8
    assert figures["j_per_token"] == pytest.approx(figures["joules"] / 10)
    assert figures["power_w"] == pytest.approx(figures["joules"] / figures["seconds"])


def test_measure_without_a_meter_gives_time_and_no_energy(cli):
    done = cli("measure", "--meter", "none", "--format", "json", "--", sys.executable, "-c", "")
    assert json.loads(done.stdout)["joules"] is None and json.loads(done.stdout)["seconds"] > 0


def test_measure_refuses_a_missing_program_or_boundary(cli):
    assert "no program called" in cli("measure", "--", "no-such-program").stderr
    done = cli("measure", "--meter", "estimate", "--boundary", "wall", "--", sys.executable)
    assert done.returncode == 2 and "Choose from chip" in done.stderr


def test_a_sensor_that_goes_silent_leaves_the_figure_empty(monkeypatch):
    monkeypatch.setattr(recorder, "PATIENCE_S", 0.0)
    monkeypatch.setattr(estimate.EstimateMeter, "poll", lambda self: [])
    with pytest.raises(energy.EnergyError, match="stopped"), energy.measure("estimate") as reading:
        pass
    assert reading.joules is None and "gap" in reading.flags


def test_battery_low_power_and_busy_neighbours_are_flagged(monkeypatch):
    samples = iter([(0, 0, 0), (10, 1e4, 1), (20, 1e4, 1)])
    monkeypatch.setattr(machine.MachineWatch, "_sample", staticmethod(lambda: next(samples)))
    monkeypatch.setattr(machine, "plugged_in", lambda: False)
    monkeypatch.setattr(machine, "read_value", lambda path: "low-power")
    watch = machine.MachineWatch(Target("cpu"))
    assert watch.conditions().flags == {"on_battery", "low_power", "shared_device", "throttled"}
    assert watch.conditions().flags == {"on_battery", "low_power"}


def test_a_launched_server_s_time_is_the_work_s_and_no_neighbour_s(monkeypatch):
    worker = "import time\nwhile time.process_time() < 0.4: pass\nprint(flush=True)\ninput()"
    code = "import subprocess, sys\nprint(flush=True)\ninput()\n"
    code += f"subprocess.run([sys.executable, '-c', {worker!r}])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    busy = iter([0.0, 0.4])
    monkeypatch.setattr(machine, "busy_cpu_s", lambda: next(busy) + time.process_time())
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as server:
        server.stdout.readline()  # its own start is not the work
        target = Target("cpu", pids=(server.pid,))
        meter, watch = estimate.EstimateMeter(target, Settings()), machine.MachineWatch(target)
        before = watch._before
        server.stdin.write(b"\n")
        server.stdout.readline()
        (reading,), after = meter.poll(), watch._sample()
        server.stdin.write(b"\n")
    assert 0.38 < reading.watts * reading.seconds / estimate.WATTS_PER_CORE < 0.55
    assert -0.15 < after[1] - before[1] < 0.03  # the time of other programs

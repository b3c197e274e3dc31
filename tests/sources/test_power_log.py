"""`energy report --power-log`, on a simulated run whose power at the wall is known."""

import json
import shutil
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pytest import approx

import energy
from energy.power.sensor import Reading, Sensor
from energy.results.formats import to_csv
from energy.store.derive import read_results
from energy.store.manifest import Manifest, Part
from energy.store.writer import RunWriter

START_S = datetime(2025, 7, 28, 21, 59, 30, tzinfo=UTC).timestamp()
ORDER = (1, 2, 8, 8, 2, 1)  # each visit takes 10 s, after 10 s at rest


def gpu_watts(time_s):
    visit = int((time_s - START_S) % 10_000 // 10) - 1  # a second part starts 10,000 s later
    return 100 + 20 * ORDER[visit] if 0 <= visit < len(ORDER) else 30


def wall_watts(time_s):
    return 80 + 1.1 * gpu_watts(time_s)


def make_run(metered=True, parts=1):
    sensors = [Sensor("simulated", {"gpu": ("board",)}, poll_s=0.1)] * metered
    manifest = Manifest(
        "run", "2025-07-28", {"tolerance": 2.0}, {"workload": "decode"}, {}, "tuned"
    )
    Path("run").mkdir()
    with closing(RunWriter(Path("run"), manifest)) as writer:
        for number in range(1, parts + 1):
            clock_s, unix_s = 500.0 / number, START_S + 10_000 * (number - 1)
            manifest.parts.append(Part(number, clock_s, unix_s, sensors))
            times = np.arange(0.05, 70, 0.1) if metered else []
            readings = (Reading("board", clock_s + t, gpu_watts(unix_s + t)) for t in times)
            writer.add_readings(number, "simulated", readings)
            for visit, batch in enumerate((None, *ORDER)):
                start_s = clock_s + 10 * visit + 3
                row = {"part": number, "kind": "idle", "start_s": start_s, "end_s": start_s + 5}
                work = {"kind": "work", "round": 2 * number + visit // 4, "batch": batch}
                writer.add_window(row | work | {"tokens": 500 * batch} if batch else row)
        manifest.status = "complete"
        writer.seal(to_csv(read_results(Path("run"), manifest)))


def write_log(spell=str, late_s=0.0, times=range(-100, 200), watts=wall_watts):
    """A reading a second, with a little noise, from a meter whose clock is `late_s` ahead."""
    noise = np.random.default_rng(0).normal(0, 0.1, len(times))
    rows = (
        f"{spell(START_S + t + 0.5 + late_s)},{watts(START_S + t + 0.5) + error:.2f}\n"
        for t, error in zip(times, noise, strict=True)
    )
    Path("plug.csv").write_text("time,Power (W)\n" + "".join(rows))


def in_berlin(spelling):
    return lambda time_s: datetime.fromtimestamp(time_s, ZoneInfo("Europe/Berlin")).strftime(
        spelling
    )


@pytest.fixture
def apply(cli):
    def call(*options):
        return cli(
            "report",
            "run",
            "--power-log",
            "plug.csv",
            "--boundary",
            "wall",
            "--out",
            "new",
            *options,
        )

    return call


def assert_wall_is_right(done):
    assert done.returncode == 0, done.stderr
    wall = energy.load("new").query("boundary == 'wall'")
    expected = [(80 + 1.1 * (100 + 20 * batch)) / (100 * batch) for batch in (1, 2, 8)]
    assert list(wall["j_per_token"]) == approx(expected, rel=2e-3)
    assert list(wall["idle_w"]) == approx([113] * 3, rel=2e-3)
    assert set(wall["flags"]) == {""}


def refused(done):
    assert done.returncode in (1, 2) and not Path("new").exists()
    return done.stderr


def suggested(done):
    return float(refused(done).split("--offset ")[1].split()[0].rstrip(",:"))


@pytest.mark.parametrize("metered", [True, False])
def test_the_new_folder_has_the_wall_too_and_the_old_one_is_untouched(apply, metered):
    make_run(metered)
    write_log()
    before = {path.name: path.read_bytes() for path in Path("run").iterdir()}
    done = apply()
    assert "agrees with the run's load" in done.stderr and "wall" in done.stdout
    assert {path.name: path.read_bytes() for path in Path("run").iterdir()} == before
    Path("plug.csv").unlink()
    shutil.rmtree("run")
    assert_wall_is_right(done)
    gpu = energy.load("new").query("boundary == 'gpu'")
    assert list(gpu["power_w"]) == approx([120, 140, 260] * metered)
    assert "plug" not in Path("new/run.json").read_text()


def test_a_history_of_changes_holds_through_the_windows(apply):
    make_run()
    changes = [(-3600, 0), *((t + late, late) for t in range(10, 80, 10) for late in (0, 1))]
    Path("plug.csv").write_text(
        "entity_id,state,last_changed\n"
        + "".join(
            f"sensor.plug_power,{wall_watts(START_S + max(t, 0)) + late / 10:.1f},"
            f"{datetime.fromtimestamp(START_S + t, UTC).isoformat()}\n"
            for t, late in changes
        )
    )
    assert_wall_is_right(apply())


def test_each_part_of_a_resumed_run_has_its_own_clock(apply):
    make_run(parts=2)
    write_log(times=range(-100, 10_200))
    assert_wall_is_right(apply())


@pytest.mark.parametrize("metered", [True, False])
@pytest.mark.parametrize("late_s", [7, -20, 3600])
def test_a_clock_that_is_off_is_refused_with_an_offset_that_works(apply, late_s, metered):
    make_run(metered)
    write_log(late_s=late_s)
    offset_s = suggested(apply())
    assert offset_s == approx(-late_s, abs=0.5 if metered else 2.5)
    assert_wall_is_right(apply("--offset", offset_s))


@pytest.mark.parametrize("spelling", ["%d.%m.%Y %H:%M:%S.%f", "%H:%M:%S.%f"])
def test_local_times_are_placed_by_their_zone(apply, spelling):
    make_run()
    write_log(in_berlin(spelling))
    assert suggested(apply()) == approx(-7200, abs=0.5)
    assert_wall_is_right(apply("--zone", "Europe/Berlin"))


def test_bare_seconds_count_from_the_runs_start(apply):
    make_run()
    write_log(lambda time_s: time_s - START_S + 100)
    assert suggested(apply()) == approx(-100, abs=0.5)
    assert_wall_is_right(apply("--offset", -100))


@pytest.mark.parametrize(
    ("log", "options"), [({"watts": lambda time_s: 300}, ()), ({"late_s": 7}, ("--offset", 0))]
)
def test_a_clock_that_the_load_does_not_confirm_is_flagged(apply, log, options):
    make_run()
    write_log(**log)
    rows = json.loads(apply(*options, "--format", "json").stdout)["results"]
    assert {row["boundary"] for row in rows} == {"gpu", "wall"}
    assert all(("unaligned" in row["flags"]) == (row["boundary"] == "wall") for row in rows)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (range(-100, 66), "does not cover 1 of the run's 6 windows"),
        ([*range(-100, 30), *range(50, 200)], "has gaps"),
        (range(-100_000, -99_000), "does not cover 6"),
        (range(-600, 600, 60), "a reading every 60 s"),
    ],
)
def test_a_log_that_does_not_cover_the_windows_is_refused(apply, times, cause):
    make_run()
    write_log(times=times)
    assert cause in refused(apply())


def test_a_wall_figure_below_the_gpus_is_pointed_out(apply):
    make_run()
    write_log(watts=lambda time_s: wall_watts(time_s) / 10)
    assert "less than the" in apply().stderr


def test_nothing_is_overwritten_replaced_or_laundered(apply, cli):
    make_run()
    write_log()
    command = ("report", "run", "--power-log", "plug.csv")
    assert "Give --boundary" in refused(cli(*command, "--out", "new"))
    assert "gpu already" in refused(cli(*command, "--boundary", "gpu", "--out", "new"))
    assert "never overwritten" in refused(cli(*command, "--boundary", "wall", "--out", "run"))
    with Path("run/power.csv").open("a") as file:
        file.write("1,simulated,board,600,1,\n")
    assert "checksum" in refused(apply())


def test_a_log_without_times_is_asked_for_a_period_that_this_command_takes(cli):
    make_run()
    rows = (f"{wall_watts(START_S + t):.2f}\n" for t in range(80))
    Path("log.csv").write_text("watts\n" + "".join(rows))
    words = ("report", "run", "--power-log", "log.csv", "--boundary", "wall", "--out", "both")
    assert "--period" in cli(*words).stderr
    assert cli(*words, "--period", 1).returncode == 0
    wall = energy.load("both").query("boundary == 'wall'")
    assert list(wall["power_w"]) == approx([80 + 1.1 * (100 + 20 * b) for b in (1, 2, 8)])

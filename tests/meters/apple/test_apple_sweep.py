"""Whole sweeps: the real MLX engine, measured through the stand-in samplers."""

import json
from pathlib import Path

import pytest

import energy
from energy.backend import Target
from fakes.mac import DRAM_SHARE, IDLE_W, SRAM_W, system_watts

pytest.importorskip("mlx_lm")
from energy_backends.engines.mlx.engine import MlxEngine
from energy_backends.meters.apple.macmon import MacmonMeter

SWEEP = "run --backend apple --model random:tiny --new-tokens 4 --repeats 1 --warm-up 0 --out run"


def chip_watts(batch):
    return 12.0 + 9 * batch


@pytest.fixture
def sweep(mac, cli, monkeypatch):
    """Runs a sweep in which the chip's true power steps with each visit's batch size."""
    window = MlxEngine.window
    monkeypatch.setattr(MacmonMeter, "average_s", 0.0)  # the stand-in's system reading has no lag

    def call(options, before=lambda visit: None):
        def powered(engine, visit):
            before(visit)
            mac.set_watts(chip_watts(visit.batch))
            try:
                return window(engine, visit)
            finally:
                mac.set_watts(IDLE_W)

        monkeypatch.setattr(MlxEngine, "window", powered)
        return cli(*SWEEP.split(), *options.split())

    return call


def true_watts(row, chip_w):
    module_w = chip_w * (1 + DRAM_SHARE) + SRAM_W
    return {"chip": chip_w, "module": module_w, "system": system_watts(chip_w)}[row.boundary]


@pytest.mark.slow
@pytest.mark.parametrize(("meter", "boundaries"), [("powermetrics", 1), ("macmon", 3)])
def test_a_sweep_is_within_1_percent_of_the_true_power(mac, sweep, meter, boundaries):
    # Each stand-in also cuts off its last record when it is stopped.
    mac.behave(delay_s=0.5, stretch=1.2, noise=True)
    done = sweep(f"--meter {meter} --batch 1,2 --window 0.5")
    assert done.returncode == 0, done.stderr
    results = energy.load("run")
    assert len(results) == 2 * boundaries
    for row in results.itertuples():
        watts = true_watts(row, chip_watts(row.batch))
        print(
            row.boundary, row.batch, f"error {row.j_per_token * row.tokens_per_s / watts - 1:.3%}"
        )
        assert row.j_per_token == pytest.approx(watts / row.tokens_per_s, rel=0.01)
        assert row.idle_w == pytest.approx(true_watts(row, IDLE_W), rel=0.01)
        assert "gap" not in row.flags
    covers = "with their memory" if meter == "macmon" else "without memory"
    assert covers in " ".join(done.stdout.split())
    assert len(mac.calls("sudo")) == (meter == "powermetrics")


@pytest.mark.slow
def test_macmon_joins_by_itself_and_the_machine_is_recorded(mac, sweep):
    mac.set_state("Battery")
    assert sweep("--batch 1 --window 0.2").returncode == 0
    results = energy.load("run")
    assert dict(zip(results["boundary"], results["meter"], strict=True)) == {
        "chip": "powermetrics",
        "module": "macmon",
        "system": "macmon",
    }
    assert results["boundary"][0] == "module"
    assert all("on_battery" in flags for flags in results["flags"])
    stored = json.loads(Path("run/run.json").read_text())
    assert {"mlx", "mlx_lm", "macos", "macos_build"} <= stored["facts"].keys()
    conditions = stored["parts"][0]["conditions"]
    assert {"power_source", "power_mode", "thermal_pressure", "macmon"} <= conditions.keys()
    assert str(mac.folder) not in str(stored) and "Zoom" not in str(stored)


@pytest.mark.slow
def test_a_gpu_that_reads_zero_at_rest_is_not_stuck(mac, sweep, monkeypatch):
    mac.behave(watts={"gpu": 0.0})
    start = MlxEngine.__init__

    def on_the_gpu(engine, settings):
        start(engine, settings)
        engine.target = Target("apple")

    monkeypatch.setattr(MlxEngine, "__init__", on_the_gpu)
    done = sweep("--batch 1 --window 0.2", before=lambda _: mac.behave())
    assert done.returncode == 0 and "frozen" not in done.stdout and "stays at" not in done.stdout


@pytest.mark.slow
def test_macmon_serves_alone_when_root_cannot_be_had(mac, sweep):
    mac.behave(sudo="denied")
    done = sweep("--batch 1 --window 0.2")
    assert "sudo refused" in " ".join(done.stderr.split())
    assert set(energy.load("run")["meter"]) == {"macmon"}


def test_a_named_meter_that_is_refused_fails_before_the_model_loads(mac, sweep):
    mac.behave(sudo="denied")
    done = sweep("--meter powermetrics")
    assert done.returncode == 1
    assert "sudo refused" in done.stderr and "Loading" not in done.stderr


@pytest.mark.slow
def test_finished_windows_are_kept_when_the_sampler_dies(mac, sweep, cli):
    done = sweep(
        "--meter powermetrics --batch 1,2 --window 0.2",
        before=lambda visit: mac.behave(die=visit.batch == 2),
    )
    assert done.returncode == 1
    assert "powermetrics stopped while it was measuring" in done.stderr
    (row,) = energy.load("run").itertuples()
    assert (row.batch, row.power_w) == (1, pytest.approx(chip_watts(1), rel=0.01))
    assert "incomplete" in row.flags

"""A local server beside a simulated NVIDIA driver: are the metered GPUs the ones that work?"""

import os
import threading
from time import perf_counter

import pytest
from pytest import approx

import energy
from energy.results.rows import flags_of
from energy.sweep.runner import Runner
from fakes import nvml

pytestmark = pytest.mark.slow

SHORT = ("--batch", 2, "--window", 0.5, "--repeats", 1, "--new-tokens", 20, "--out", "run")


@pytest.fixture
def machine(driver_here, mock, cli):
    """Four boards at 60, 120, 180 and 240 W, and twice that while the server has work."""
    driver_here(gpus=4, watts=60)

    def run(*options, on, warm_up=0, **behaviour):
        nvml.place(os.getpid() if on else os.getppid(), *on or [3])

        server, ended = mock(**behaviour), threading.Event()

        def follow_the_server():
            was = False
            while on and not ended.wait(0.01):
                busy = bool(server.steps) and perf_counter() - server.steps[-1][0] < 0.2
                if busy != was:
                    nvml.draw(120 if (was := busy) else 60)

        threading.Thread(target=follow_the_server).start()
        try:
            done = cli("run", "--url", server.url, "--warm-up", warm_up, *options)
        finally:
            ended.set()
        assert done.returncode == 0, done.stderr
        row = energy.load("run").iloc[0]
        return done, row, flags_of(row)

    return run


def test_the_chosen_gpus_are_summed_and_a_resume_on_others_is_flagged(machine, monkeypatch):
    _, row, flags = machine("--gpus", "0,2", *SHORT, on=(0, 2), warm_up=3)
    assert (row.meter, row.n_devices, row.device) == ("nvml", 2, "Simulated GPU")
    assert (row.idle_w, row.power_w) == (approx(240, rel=0.01), approx(480, rel=0.05))
    assert not flags & {"wrong_device", "shared_device", "unmetered_gpus", "other_card"}
    monkeypatch.setattr(Runner, "run", lambda _: None)  # the cards are compared before any window
    _, _, flags = machine("--resume", "run", "--repeats", 2, "--gpus", "1,3", on=(1, 3))
    assert "other_card" in flags


def test_a_server_on_the_cpu_is_not_credited_to_an_idle_gpu(machine, cli):
    done, _, flags = machine("--gpus", 0, *SHORT, on=())
    assert "wrong_device" in flags
    assert "the device is the limit" not in " ".join(done.stdout.split())
    built = cli("dataset", "build", "run", "--out", "dataset")
    assert (built.returncode, "did not see the work" in built.stderr) == (1, True)


def test_a_server_with_more_gpus_than_are_metered_is_flagged(machine):
    done, _, flags = machine("--gpus", "0,1", *SHORT, on=(0, 1), fingerprint="vllm-0.35.0-tp4-ab12")
    assert "unmetered_gpus" in flags
    assert "4 GPUs" in done.stderr

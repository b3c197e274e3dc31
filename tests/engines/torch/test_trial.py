import shutil
import sys
from pathlib import Path

import pytest
import torch

from energy_backends.engines.torch import trial

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def timings(monkeypatch):
    """Makes the trial see these seconds, by candidate and batch (None: a prefill)."""

    def see(**seconds):
        def timed(passes):
            return {(name, b): seconds.get(name, lambda _: 1000)(b) for name, b in passes}

        monkeypatch.setattr(trial, "_least_seconds", timed)

    return see


def test_a_kernel_that_is_slow_at_batch_1_loses_though_faster_on_average(start, timings):
    timings(onednn=lambda batch: 24, blocked16=lambda batch: 12 + 4 * batch)
    assert start("random:tiny").description.mode == "tuned+blocked16+planned"


def test_a_narrow_lead_does_not_change_the_choice(start, timings):
    timings(gather=lambda batch: 103, onednn=lambda batch: 100)
    assert start("random:tiny").description.mode == "tuned+gather+planned"


@pytest.mark.parametrize(("prompt_tokens", "products"), [(2, "gather"), (1000, "onednn")])
def test_requests_weigh_their_prefill(start, timings, prompt_tokens, products):
    timings(gather=lambda batch: 10 if batch else 200, onednn=lambda batch: 20 if batch else 100)
    engine = start("random:tiny", workload="request", prompt_tokens=prompt_tokens)
    assert engine.description.mode == f"tuned+{products}+planned+causal"


def test_a_resumed_run_keeps_its_kernel_whatever_a_trial_would_say(start, timings):
    timings(blocked48=lambda batch: 1)
    first = start("random:tiny").description
    timings(gather=lambda batch: 1)
    shutil.rmtree("cache")
    again = start("random:tiny", mode=first.mode, resumed=True).description
    assert again.columns["engine"] == first.columns["engine"] == "torch/tuned+blocked48+planned"
    assert start("random:tiny", mode="tuned").description.mode == "tuned+gather+planned"


def test_the_choice_is_kept_for_a_machine_and_a_model(start, timings, checkpoint, monkeypatch):
    timings(blocked48=lambda batch: 1)
    start("random:tiny")
    timings(gather=lambda batch: 1)
    assert start("random:tiny", seed=5, batch=(2, 3)).description.mode == "tuned+blocked48+planned"
    assert start(checkpoint("llama")).description.mode == "tuned+gather+planned"
    monkeypatch.setattr(trial.machine, "cpu_name", lambda: "Another CPU")
    assert start("random:tiny").description.mode == "tuned+gather+planned"


def test_a_cache_that_cannot_be_written_leaves_each_run_its_trial(start, timings):
    Path("cache").write_text("a file in the place of the folder")
    timings(blocked48=lambda batch: 1)
    assert start("random:tiny").description.mode == "tuned+blocked48+planned"


@pytest.mark.parametrize("products", trial.CANDIDATES)
def test_every_candidate_takes_part(products):
    """The engine passes over a kernel that gives wrong products, so no other test would fail."""
    if products == "native" and (sys.platform == "win32" or not shutil.which("gcc")):
        pytest.skip("needs gcc, and a system on which our kernels share torch's threads")
    assert trial.works(products, torch.float32)

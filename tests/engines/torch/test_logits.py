"""The engine's logits, at every step, against one uncached pass of the model as saved."""

import shutil
import sys

import pytest
import torch

from energy.errors import TunedPathFailed
from energy_backends.engines.torch import check, cpu, plain, trial, tuned
from fakes import cuda_graph, gpu
from fakes.torch_models import TUNED, as_saved, worst_error

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODES = [*(f"tuned+{name}+planned" for name in trial.CANDIDATES), "tuned+graph"]
KINDS = [pytest.param(kind, marks=() if kind == "llama" else pytest.mark.slow) for kind in TUNED]


@pytest.fixture(params=MODES)
def path(request, monkeypatch):
    """The settings that force each float32 path, as those of a resumed run do."""
    if "graph" in request.param:
        gpu.install(monkeypatch)
    if "native" in request.param and (sys.platform == "win32" or not shutil.which("gcc")):
        pytest.skip("needs gcc, and a system on which our kernels share torch's threads")
    if "onednn" in request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    return {"mode": request.param, "resumed": True, "dtype": "float32"}


@pytest.mark.parametrize("kind", KINDS)
def test_tuned_logits_match_at_every_step(checkpoint, start, kind, path):
    source = checkpoint(TUNED[kind][0], **TUNED[kind][1])
    engine = start(source, **path)
    assert engine.description.mode == path["mode"]
    assert worst_error(engine, source) < 1e-4
    if "graph" in path["mode"]:
        assert (cuda_graph.FakeGraph.captures, cuda_graph.FakeGraph.most_live) == (3, 1)


@pytest.mark.slow
def test_smollm2_logits_match_at_every_step(start):
    engine = start(SMOL, prompt_tokens=8, new_tokens=5)
    assert worst_error(engine, SMOL, (1, 3)) < 1e-4


@pytest.fixture(scope="module")
def two_layers(tmp_path_factory):
    """SmolLM2's first layers: the other 28 would call each kernel with the same shapes again."""
    model, folder = as_saved(SMOL), tmp_path_factory.mktemp("two-layers")
    model.model.layers, model.config.num_hidden_layers = model.model.layers[:2], 2
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
def test_every_kernel_matches_at_smollm2s_shapes(start, two_layers, path):
    engine = start(two_layers, prompt_tokens=8, new_tokens=5, **path)
    assert worst_error(engine, two_layers) < 1e-4


def test_a_matrix_gathered_in_several_slabs_changes_nothing(checkpoint, start, monkeypatch):
    monkeypatch.setattr(cpu, "SLAB_BYTES", 1)
    source = checkpoint("llama", vocab_size=64 * (4 * torch.get_num_threads() + 1))
    assert worst_error(start(source, mode="tuned+gather+planned", resumed=True), source) < 1e-4


@pytest.mark.slow
def test_compiled_logits_match(checkpoint, start):
    source = checkpoint("qwen3", head_dim=24)
    assert worst_error(start(source, mode="compiled"), source, (1, 2)) < 1e-4


@pytest.mark.parametrize("mode", ["tuned", "plain"])
@pytest.mark.parametrize("window", [None, 4])
def test_prefill_gives_the_logits_of_the_last_position(checkpoint, start, mode, window):
    source = checkpoint("mistral", sliding_window=window)
    with start(source, mode=mode, workload="prefill").holding(3) as loop:
        expected = as_saved(source)(loop.work._prompts).logits[:, -1]
        torch.testing.assert_close(loop.step(), expected, atol=1e-4, rtol=1e-4)
        loop.work.steps.zero_()


@pytest.mark.parametrize("workload", ["decode", "request"])
@pytest.mark.parametrize("mode", ["tuned", "plain"])
def test_prefill_in_chunks_changes_nothing(checkpoint, start, monkeypatch, mode, workload):
    monkeypatch.setattr(tuned, "PREFILL_TOKENS", 4)
    monkeypatch.setattr(plain, "PREFILL_TOKENS", 4)
    source = checkpoint("mistral", sliding_window=8)
    engine = start(source, mode=mode, workload=workload, prompt_tokens=11)
    assert worst_error(engine, source, (1, 3)) < 1e-4


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("gpt2", {}),
        ("gemma2", {"head_dim": 16, "sliding_window": 4}),
        ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
        ("mamba", {"state_size": 4}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ],
)
def test_other_models_take_the_plain_path_and_rewind(checkpoint, start, model_type, changes):
    source = checkpoint(model_type, **changes)
    engine = start(source)
    assert "plain_path" in engine.description.flags
    assert worst_error(engine, source, (1, 8)) < 1e-4


def freeze_position(monkeypatch):
    step = tuned.TunedDecode.step

    def frozen(self):
        logits = step(self)
        self._position -= 1
        return logits

    monkeypatch.setattr(tuned.TunedDecode, "step", frozen)


def skip_cache_write(monkeypatch):
    write = torch.Tensor.index_copy_

    def only_prefill(self, dim, index, source):
        return write(self, dim, index, source) if len(index) > 1 else self

    monkeypatch.setattr(torch.Tensor, "index_copy_", only_prefill)


@pytest.mark.parametrize("fault", [freeze_position, skip_cache_write])
@pytest.mark.slow
def test_a_planted_fault_fails_both_checks(checkpoint, start, monkeypatch, fault, path):
    source = checkpoint("llama")
    fault(monkeypatch)
    with pytest.raises(TunedPathFailed, match="logits differ"), start(source, **path).holding(2):
        pass
    monkeypatch.setattr(check.Reference, "check", lambda *_: None)
    assert worst_error(start(source, **path), source, [2]) > 0.01


def test_a_position_kept_in_python_is_caught_under_replay(checkpoint, start, monkeypatch):
    gpu.install(monkeypatch)
    step, rewind = tuned.TunedDecode.step, tuned.TunedDecode.rewind

    def counting(self):
        self._position.fill_(self.at)
        self.at += 1
        return step(self)

    monkeypatch.setattr(tuned.TunedDecode, "step", counting)
    monkeypatch.setattr(tuned.TunedDecode, "rewind", lambda s: (rewind(s), setattr(s, "at", 6)))
    with pytest.raises(TunedPathFailed, match="logits"), start(checkpoint("llama")).holding(2):
        pass


def test_a_host_read_fails_the_capture(checkpoint, start, monkeypatch):
    gpu.install(monkeypatch)
    step = tuned.TunedDecode.step
    monkeypatch.setattr(tuned.TunedDecode, "step", lambda self: (int(self.steps), step(self))[1])
    with pytest.raises(TunedPathFailed, match="capturing"), start(checkpoint("llama")).holding(1):
        pass


def test_an_empty_graph_is_caught_by_the_step_counter(checkpoint, start, monkeypatch):
    gpu.install(monkeypatch)
    engine = start(checkpoint("llama"))
    with pytest.raises(TunedPathFailed, match="0 of 3 steps"), engine.holding(1) as loop:
        monkeypatch.setattr(cuda_graph.FakeGraph, "replay", lambda self: None)
        loop.run(3)

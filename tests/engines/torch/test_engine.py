import json
from pathlib import Path
from time import perf_counter

import pytest
import safetensors.torch
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import energy
from energy.backend import Visit
from energy.errors import EnergyError, TooLarge
from energy.settings import Settings
from energy_backends import nvidia
from energy_backends.engines.torch import device, model, plain, tuned
from energy_backends.engines.torch.engine import TorchEngine
from fakes import cuda_graph, gpu

QUICK = {"window": 0.02, "repeats": 1, "new_tokens": 4, "prompt_tokens": 8}


def test_a_cpu_sweep_counts_whole_segments_and_marks_its_estimate():
    results = energy.run("cpu", model="random:tiny", batch=[1, 3], meter="estimate", **QUICK)
    assert list(results["batch"]) == [1, 3]
    assert all({"estimated", "random_weights"} <= set(f.split(";")) for f in results["flags"])
    assert (results["j_per_token"] > 0).all() and (results["bandwidth_gb_s"] > 0).all()
    assert results["kv_bytes_per_token"][0] == 2 * 2 * 2 * 16 * 4  # layers, k and v, heads, dim
    windows = Path(results.attrs["folder"], "windows.csv").read_text().splitlines()[2:-1]
    assert [int(row.split(",")[7]) % (4 * int(row.split(",")[3])) for row in windows] == [0, 0]


@pytest.mark.parametrize(
    ("shape", "published"),
    [
        ("llama-3.1-8b", 8_030_261_248),
        ("qwen2.5-1.5b", 1_543_714_304),
        ("qwen2.5-7b", 7_615_616_512),
        ("smollm2-135m", 134_515_008),
    ],
)
def test_random_shapes_have_the_published_sizes(shape, published):
    assert model.read_model_info(Settings(model=f"random:{shape}")).params == published


def test_only_the_chosen_experts_count_as_active(checkpoint):
    source = checkpoint("mixtral", num_local_experts=4, num_experts_per_tok=1)
    info = model.read_model_info(Settings(model=source))
    assert info.params - info.active_params == 2 * 3 * (3 * 64 * 96)


def between_edges(engine, events):
    """A window at batch 3, and the events that fell inside it and before it."""
    edge = lambda: events.append("edge") or perf_counter()  # noqa: E731
    window = engine.window(Visit(3, None, 0.02, 0.0, edge, lambda _: True))
    first, last = (index for index, event in enumerate(events) if event == "edge")
    return window, events[first + 1 : last], events[:first]


@pytest.mark.parametrize("mode", ["tuned", "plain"])
@pytest.mark.parametrize(
    ("workload", "new_tokens", "segment", "tokens"),
    [
        ("decode", 7, [1] * 7, 7),
        ("prefill", 7, [6], 6),
        ("request", 7, [6] + [1] * 6, 7),
        ("request", 1, [6], 1),
    ],
)
def test_a_window_counts_exactly_the_tokens_between_its_edges(
    start, monkeypatch, mode, workload, new_tokens, segment, tokens
):
    engine = start("random:tiny", workload=workload, mode=mode, new_tokens=new_tokens)
    fed, embed = [], torch.nn.Embedding.forward
    monkeypatch.setattr(
        torch.nn.Embedding, "forward", lambda self, x: fed.append(x.numel()) or embed(self, x)
    )
    window, inside, _ = between_edges(engine, fed)
    segments = len(inside) // len(segment)
    assert segments and inside == [3 * length for length in segment] * segments
    assert window.tokens == 3 * tokens * segments


@pytest.mark.parametrize("mode", ["tuned", "plain"])
@pytest.mark.parametrize("workload", ["decode", "prefill", "request"])
def test_no_shape_first_occurs_inside_a_window(start, mode, workload):
    class Shapes(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append((op, *(x.shape for x in args if isinstance(x, torch.Tensor))))
            return op(*args, **(kwargs or {}))

    engine, seen = start("random:tiny", workload=workload, mode=mode), []
    with Shapes():
        _, inside, before = between_edges(engine, seen)
    assert inside and set(inside) <= set(before)


def test_the_plain_path_keeps_cudnn_from_planning_each_length(start):
    with start("random:tiny", mode="plain").holding(1):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("replayed", [False, True])
def test_classify_counts_images(start, monkeypatch, replayed):
    if replayed:
        gpu.install(monkeypatch)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=10, image_size=32
    )
    transformers.ResNetForImageClassification(config).save_pretrained("resnet")
    engine, classified = start("resnet", workload="classify", dtype="float32"), []
    assert engine.description.columns["engine"] == (
        "torch/tuned+graph" if replayed else "torch/tuned"
    )
    if replayed:
        replay = cuda_graph.FakeGraph.replay
        monkeypatch.setattr(
            cuda_graph.FakeGraph, "replay", lambda x: classified.append(3) or replay(x)
        )
    else:
        engine.loop.work._model.register_forward_hook(
            lambda *a: classified.append(len(a[2].logits))
        )
    window, inside, _ = between_edges(engine, classified)
    assert set(inside) == {3} and window.tokens == sum(inside)


def test_bfloat16_passes_the_logits_check(start):
    engine = start("random:tiny", dtype="bfloat16")
    with engine.holding(2) as loop:
        loop.run(7)
    assert engine.description.columns["precision"] == "bf16"


def test_a_batch_past_free_memory_is_refused_before_allocating(start, monkeypatch):
    engine = start("random:tiny")
    monkeypatch.setattr(device, "free_bytes", lambda _: 1_000_000)
    with pytest.raises(TooLarge, match="needs about"), engine.holding(4096):
        pass
    with engine.holding(2) as loop:
        loop.run(7)


def test_smaller_batches_work_after_running_out_of_memory(start, monkeypatch):
    engine = start("random:tiny")
    prefill = tuned.TunedDecode._prefill

    def full(self, prompts, first_row, timed):
        if first_row + len(prompts) > 4:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return prefill(self, prompts, first_row, timed)

    monkeypatch.setattr(tuned.TunedDecode, "_prefill", full)
    with pytest.raises(TooLarge), engine.holding(8):
        pass
    with engine.holding(4) as loop:
        loop.run(7)


def test_a_cache_that_does_not_rewind_is_refused(checkpoint, start, monkeypatch):
    monkeypatch.setattr(plain, "copy", type("Shared", (), {"deepcopy": lambda cache: cache}))
    with pytest.raises(EnergyError, match="cannot be reset"):
        start(checkpoint("gpt2"))


def edit_weights(source, edit):
    path = Path(source, "model.safetensors")
    weights = {name: w.clone() for name, w in safetensors.torch.load_file(path).items()}
    edit(weights)
    safetensors.torch.save_file(weights, path, {"format": "pt"})


def test_logits_that_are_not_finite_are_refused(checkpoint, start):
    edit_weights(source := checkpoint("llama"), lambda w: w["lm_head.weight"].fill_(torch.nan))
    with pytest.raises(EnergyError, match="NaN or infinite"):
        start(source)


def test_a_checkpoint_with_missing_weights_is_not_filled_at_random(checkpoint, start):
    edit_weights(source := checkpoint("llama"), lambda weights: weights.pop("lm_head.weight"))
    with pytest.raises(EnergyError, match="lacks 1 weights"):
        start(source)


def test_a_repositorys_code_is_not_run_unasked(cli):
    Path("custom").mkdir()
    Path("custom/code.py").write_text("open('ran', 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "code.Config"}}
    Path("custom/config.json").write_text(json.dumps(config))
    done = cli("run", "--backend", "cpu", "--model", "custom")
    assert done.returncode == 1 and "--trust-remote-code" in done.stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--model random:tiny --prompt-tokens 2040", 2, "at most 2,048"),
        ("--model random:huge", 2, "random:llama-3.1-8b"),
        ("--model ./nowhere", 1, "neither a hub name nor a folder"),
        ("--model m.gguf --engine torch", 2, "--engine llama.cpp"),
        ("--model random:tiny --workload classify", 2, "not an image classifier"),
        ("--model random:tiny --device cuda:0", 2, "--backend cuda"),
        pytest.param(
            *("--model random:tiny --quantize 4 --mode plain", 2, "only with `--mode tuned`"),
            marks=pytest.mark.posix("fair quantised kernel"),
        ),
    ],
)
def test_bad_input_is_refused_before_loading(cli, options, status, message):
    done = cli("run", "--backend", "cpu", *options.split())
    assert (done.returncode, message in done.stderr, "Loading" in done.stderr) == (
        status,
        True,
        False,
    )
    assert not Path("runs").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where torch has no GPU")
@pytest.mark.parametrize(
    ("present", "message"), [(False, "No NVIDIA GPU"), (True, "cannot use it.*pip install")]
)
def test_cuda_without_a_usable_gpu_does_not_become_cpu(monkeypatch, present, message):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvidia, "has_gpu", lambda: present)
    with pytest.raises(EnergyError, match=message):
        TorchEngine(Settings("cuda", model="random:tiny"))

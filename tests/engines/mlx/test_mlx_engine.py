"""The real MLX engine, against mlx-lm's own loop and against arithmetic."""

import json
import platform
import sys
from contextlib import ExitStack, closing
from importlib import import_module
from pathlib import Path
from time import perf_counter

import numpy as np
import pytest

from energy.backend import Visit
from energy.errors import EnergyError, TooLarge, UsageError
from energy.settings import Settings

pytest.importorskip("mlx_lm")
import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.generate import generate_step
from mlx_lm.utils import load_model, quantize_model

from energy.specs.shapes import random_config
from energy_backends.engines.mlx import device, weights, work
from energy_backends.engines.mlx.engine import MlxEngine

TINY = random_config("random:tiny")
# By hand: two tables of 512 × 64, a last norm, and in each of two layers two norms, the
# attention's 64 × (64 + 32 + 32 + 64) and three matrices of 64 × 128.
TINY_PARAMETERS = 2 * 512 * 64 + 64 + 2 * (2 * 64 + 64 * 192 + 3 * 64 * 128)
MIXED = {"layer_types": ["sliding_attention", "full_attention"]}
KINDS = {
    "window that fills": MIXED | {"sliding_window": 7},
    "window that does not fill": MIXED | {"sliding_window": 64},
    "recurrent": {
        "model_type": "mamba",
        **{"state_size": 4, "conv_kernel": 3, "time_step_rank": 4},
        **{"use_bias": False, "use_conv_bias": True},
    },
    "experts": {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 1},
}


@pytest.fixture
def loaded():
    with ExitStack() as stack:

        def load(model="random:tiny", **options):
            settings = Settings(model=str(model), **{"prompt_tokens": 5, "new_tokens": 4} | options)
            engine = stack.enter_context(closing(MlxEngine(settings)))
            return engine, engine.load()

        yield load


def saved(changes=None, bits=None):
    """A folder with a small model, as mlx-lm would save it."""
    folder, config = Path("model"), TINY | (changes or {})
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    mx.random.seed(1)
    model, _ = load_model(folder, strict=False)
    if bits:
        model, config = quantize_model(model, config, 32, bits)
        (folder / "config.json").write_text(json.dumps(config))
    mx.save_safetensors(str(folder / "model.safetensors"), dict(tree_flatten(model.parameters())))
    return folder


def visit(batch, edge=perf_counter):
    return Visit(batch, None, 0.05, 0.0, edge, lambda _: True)


def log_probabilities(logits):
    return np.array(logits - mx.logsumexp(logits, axis=-1, keepdims=True))


def assert_matches_mlx_lm(model, batch, monkeypatch):
    """Every step of a first, a shortened and a third segment, against each sequence run alone."""
    tokens = mx.array(np.random.default_rng(0).integers(512, size=(batch, 6)))
    theirs = [[np.array(p) for _, p in generate_step(row, model, max_tokens=4)] for row in tokens]
    expected = np.array(theirs).swapaxes(0, 1)
    ours, choose = [], work.MlxWork._choose
    with monkeypatch.context() as patch:
        patch.setattr(work.MlxWork, "_choose", lambda self, x: ours.append(x) or choose(self, x))
        decode = work.MlxDecode(model, tokens, 4)
        for steps in (4, 2, 4):
            decode.run(steps)
        decode.finish()
    found = np.array([log_probabilities(logits) for logits in ours])
    np.testing.assert_allclose(found, expected[[0, 1, 2, 3, 0, 1, 0, 1, 2, 3]], atol=2e-4)


@pytest.mark.parametrize("quantize", [None, 4, 8])
@pytest.mark.parametrize("batch", [1, 2, 8])
def test_logits_match_mlx_lm_at_every_step_and_after_a_rewind(loaded, monkeypatch, batch, quantize):
    engine, description = loaded(saved(), quantize=quantize)
    assert description.columns["precision"] == (f"{quantize}bit" if quantize else "fp32")
    assert_matches_mlx_lm(engine.weights.model, batch, monkeypatch)


@pytest.mark.parametrize("kind", KINDS)
def test_other_caches_are_rewound_exactly(loaded, monkeypatch, kind):
    engine, _ = loaded(saved(KINDS[kind]))
    assert_matches_mlx_lm(engine.weights.model, 2, monkeypatch)
    assert engine.window(visit(2)).tokens > 0


def test_a_long_prompt_is_read_in_several_passes(loaded, monkeypatch):
    monkeypatch.setattr(work, "PASS_TOKENS", 4)
    assert_matches_mlx_lm(loaded(saved())[0].weights.model, 2, monkeypatch)


def test_a_model_whose_state_is_not_rewound_is_refused(loaded, monkeypatch):
    engine, _ = loaded(saved(KINDS["recurrent"]))
    monkeypatch.setattr(work.Cache, "rewind", lambda _: None)
    with pytest.raises(EnergyError, match="cannot be reset"):
        engine.window(visit(1))


@pytest.mark.parametrize(
    ("workload", "lengths", "tokens"),
    [("decode", [1] * 4, 4), ("prefill", [5], 5), ("request", [5, 1, 1, 1], 4)],
)
def test_a_window_counts_exactly_the_tokens_between_its_edges(
    loaded, monkeypatch, workload, lengths, tokens
):
    engine, _ = loaded(workload=workload)
    trunk, events = type(engine.weights.model.model), []
    call = trunk.__call__
    monkeypatch.setattr(
        trunk, "__call__", lambda self, x, *a, **k: events.append(x.shape) or call(self, x, *a, **k)
    )
    monkeypatch.setattr(mx, "synchronize", lambda: events.append("idle"))
    window = engine.window(visit(3, lambda: events.append("edge") or perf_counter()))
    first, last = (i for i, event in enumerate(events) if event == "edge")
    assert events[first - 1] == events[last - 1] == "idle"
    inside = events[first + 1 : last - 1]
    segments = len(inside) // len(lengths)
    assert segments and inside == [(3, length) for length in lengths] * segments
    assert window.tokens == 3 * tokens * segments


@pytest.mark.parametrize("kind", [None, "window that fills", "recurrent"])
def test_every_request_ends_on_the_logits_of_mlx_lm(loaded, monkeypatch, kind):
    monkeypatch.setattr(work, "PASS_TOKENS", 4)
    model = loaded(saved(KINDS.get(kind)))[0].weights.model
    prompts = mx.array(np.random.default_rng(0).integers(512, size=(2, 5)))
    expected = [np.array(list(generate_step(row, model, max_tokens=4))[-1][1]) for row in prompts]
    found = work.MlxRequest(model, prompts, 4).run(2)
    np.testing.assert_allclose(log_probabilities(found), expected, atol=2e-4)


def test_the_cache_never_grows_while_decoding(loaded):
    decode = loaded(new_tokens=260)[0].work(1)
    shapes = [array.shape for array in decode._cache.arrays()]
    decode.run(260)
    assert [array.shape for array in decode._cache.arrays()] == shapes


def test_sequences_differ_and_do_not_depend_on_the_batch(loaded):
    engine, _ = loaded(dtype="float32")
    eight = np.array(engine.work(8).run(4))
    assert len(np.unique(eight.round(3), axis=0)) == 8
    np.testing.assert_allclose(np.array(engine.work(1).run(4))[0], eight[0], atol=1e-4)


@pytest.mark.parametrize("tied", [False, True])
def test_prefill_gives_the_models_logits_for_the_last_position(loaded, tied):
    model = loaded(saved({"tie_word_embeddings": tied}))[0].weights.model
    prompts = mx.arange(10).reshape(2, 5)
    found = work.MlxPrefill(model, prompts).run(1)
    np.testing.assert_allclose(np.array(found), np.array(model(prompts)[:, -1]), atol=1e-4)


@pytest.mark.parametrize("workload", ["decode", "prefill", "request"])
def test_logits_that_are_not_finite_are_an_error(loaded, workload):
    engine, _ = loaded(workload=workload)
    engine.weights.model.lm_head.weight[7, 0] = float("nan")
    with pytest.raises(EnergyError, match="NaN or infinite"):
        engine.window(visit(2))


def test_the_columns_follow_from_the_shape(loaded):
    _, description = loaded()
    columns = description.columns
    assert columns["params_b"] == columns["active_params_b"] == TINY_PARAMETERS / 1e9
    assert (columns["precision"], columns["weight_bytes"]) == ("bf16", 2 * TINY_PARAMETERS)
    assert columns["kv_bytes_per_token"] == 2 * 2 * 32 * 2  # layers, key and value, width, bytes
    assert 0.01 < columns["bandwidth_gb_s"] < 1e4 and 1e-5 < columns["tflops"] < 1e3
    assert description.flags == {"random_weights"}


def test_a_quantised_shape_computes_in_16_bits(loaded):
    engine, description = loaded(quantize=4)
    assert engine.work(1).run(1).dtype == mx.bfloat16
    norms = 5 * 64  # the rest takes 4 bits, and a 16-bit scale and offset for every 64
    assert description.columns["weight_bytes"] == (TINY_PARAMETERS - norms) * 4.5 / 8 + 2 * norms
    assert description.columns["params_b"] == TINY_PARAMETERS / 1e9


@pytest.mark.parametrize("quantize", [None, 4])
def test_experts_that_a_token_skips_are_not_active(loaded, quantize):
    columns = loaded(saved(KINDS["experts"]), quantize=quantize)[1].columns
    skipped = 2 * 3 * (3 * 64 * 128)  # layers, idle experts, an expert
    assert 1e9 * (columns["params_b"] - columns["active_params_b"]) == pytest.approx(skipped)


def test_a_ready_quantised_model_is_used_as_it_is(loaded):
    folder = saved(bits=4)
    _, description = loaded(folder, quantize=4)
    assert (description.facts["quantization"], description.flags) == ("affine/32", set())
    with pytest.raises(UsageError, match="already quantised"):
        loaded(folder, quantize=8)


@pytest.mark.slow
def test_a_hub_model_is_loaded_at_the_revision_that_is_named(loaded, in_hub_cache):
    in_hub_cache(saved(), "a" * 40, "v1")
    in_hub_cache(saved({"num_hidden_layers": 3}), "b" * 40, "main")
    description = loaded("org/model@v1")[1]
    assert description.facts["model_revision"] == "a" * 40
    assert round(description.columns["params_b"] * 1e9) == TINY_PARAMETERS


def test_a_hub_model_is_fetched_at_one_recorded_revision(loaded, monkeypatch):
    snapshot, asked = saved().rename("0123abc"), {}
    monkeypatch.setattr(weights, "hf_hub_download", lambda name, file, revision: snapshot / file)
    monkeypatch.setattr(weights, "snapshot_download", lambda _, **k: asked.update(k) or snapshot)
    assert loaded("org/model")[1].facts["model_revision"] == asked["revision"] == "0123abc"
    assert "*.py" not in asked["allow_patterns"]


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({"model_type": "unheard_of"}, {}, "mlx-lm cannot run"),
        ({"model_file": "own.py"}, {}, "--trust-remote-code"),
        ({"hidden_size": 128}, {}, "Check the model's files"),
        ({}, {"prompt_tokens": 2048}, "takes at most 2,048"),
    ],
)
def test_a_model_that_cannot_run_is_refused(loaded, changes, options, reason):
    folder = saved()
    (folder / "config.json").write_text(json.dumps(TINY | changes))
    with pytest.raises(EnergyError, match=reason):
        loaded(folder, **options)


def test_widths_that_cannot_be_quantised_are_refused(loaded):
    with pytest.raises(EnergyError, match="cannot be quantised"):
        loaded(saved({"hidden_size": 48, "intermediate_size": 80}), quantize=4)


def test_weights_that_do_not_fit_are_refused_before_they_exist(loaded, monkeypatch):
    monkeypatch.setattr(device, "free_bytes", lambda: 16 * 10**9)
    mx.reset_peak_memory()
    with pytest.raises(TooLarge, match=r"141\.1 GB, but only 16\.0 GB"):
        loaded("random:llama-3.1-70b")
    assert mx.get_peak_memory() < 10**8


def test_a_batch_that_does_not_fit_is_refused_and_smaller_ones_still_run(loaded):
    engine, _ = loaded()
    with pytest.raises(TooLarge, match="needs about"):
        engine.window(visit(10**9))
    assert engine.window(visit(1)).tokens > 0


@pytest.mark.parametrize("workload", ["decode", "prefill", "request"])
def test_the_memory_estimate_is_above_the_real_peak(loaded, workload):
    engine, _ = loaded(workload=workload, prompt_tokens=48)
    need = engine._footprint.need_bytes(engine.weights, engine._settings, 16, device.on_metal())
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    engine.work(16).warm_up()
    least = 0 if device.on_metal() else need / 10
    assert least < mx.get_peak_memory() - before < need


def test_an_allocation_that_fails_anyway_is_too_large(loaded, monkeypatch):
    def refuse(*_):
        raise RuntimeError("[metal::malloc] Attempting to allocate 99999999999 bytes")

    engine, _ = loaded()
    monkeypatch.setattr(mx, "async_eval", refuse)
    with pytest.raises(TooLarge):
        engine.window(visit(1))


def test_on_metal_memory_is_wired_within_the_working_set_and_then_released(monkeypatch):
    info = {"device_name": "Simulated Apple chip", "max_recommended_working_set_size": 10**8}
    limits = [0]
    monkeypatch.setattr(device, "on_metal", lambda: True)
    monkeypatch.setattr(device, "probe", lambda _: (100.0, 1.0))
    monkeypatch.setattr(mx, "device_info", lambda: info)
    monkeypatch.setattr(mx, "set_wired_limit", lambda limit: limits.append(limit) or limits[-2])
    with closing(MlxEngine(Settings(model="random:tiny"))) as engine:
        assert engine.load().columns["device"] == "Simulated Apple chip"
        assert engine.target.kind == "apple"
        with pytest.raises(TooLarge):
            engine.work(8192)
    assert limits == [0, 10**8, 0]


@pytest.mark.parametrize(("kernel", "reason"), [("X86_64", "Intel Mac"), ("ARM64_T6", "Rosetta")])
def test_a_mac_that_cannot_have_mlx_is_told_why(monkeypatch, kernel, reason):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "version", lambda: f"xnu-10063/RELEASE_{kernel}")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    monkeypatch.delitem(sys.modules, MlxEngine.__module__)
    with pytest.raises(EnergyError, match=reason):
        import_module(MlxEngine.__module__)

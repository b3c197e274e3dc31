"""The workloads on the real `llama-server`, against its own counters."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from time import perf_counter

import pytest

from energy.backend import Visit
from energy.errors import EnergyError, TooLarge
from energy_backends.engines.prompts.text import CLOSINGS, prompt_set
from fakes import gpu_llama
from fakes.gguf_model import write_tiny

PROMPT, NEW = 6, 5
SLIDING = {"attention.sliding_window": 4}


def page(engine, path):
    return json.loads(engine.server.fetch(path))


def longest_sequence(engine):
    return int(re.search(rb"\nllamacpp:n_tokens_max (\d+)", engine.server.fetch("/metrics"))[1])


def counted(engine, visit, batch):
    """A window's tokens, then the server's prompt tokens, new tokens and steps within it."""
    readings = []

    def edge():
        metrics = engine.server.metrics()
        names = ("prompt_tokens", "tokens_predicted", "n_decode")
        readings.append([metrics.total(f"llamacpp:{name}_total") for name in names])
        return perf_counter()

    tokens = engine.window(visit(batch, edge)).tokens
    return tokens, *(after - before for before, after in zip(*readings, strict=True))


def test_decode_is_in_lock_step_and_rewinds_whatever_the_order_or_the_bytes(engine, visit):
    llama = engine(model=write_tiny("bytes.gguf", any_byte=True), new_tokens=NEW)
    description = llama.load()
    for batch in (3, 1, 4, 2, 4):
        tokens, prompt, new, steps = counted(llama, visit, batch)
        assert tokens == new == batch * steps > 0
        assert prompt == tokens / NEW  # one a sequence in each segment
    slots = page(llama, "/slots")
    assert [slot["n_ctx"] for slot in slots] == [256] * 4
    assert longest_sequence(llama) == PROMPT + NEW
    stated = page(llama, "/v1/models")["data"][0]["meta"]
    columns = description.columns
    assert (columns["weight_bytes"], columns["params_b"]) == (
        stated["size"],
        stated["n_params"] / 1e9,
    )
    assert (columns["engine"], columns["kv_bytes_per_token"]) == ("llama.cpp/cpu", 2 * 2 * 32 * 2)


@pytest.mark.parametrize("workload", ["prefill", "request"])
def test_every_prompt_is_really_prefilled(engine, visit, workload):
    llama = engine(workload=workload)
    llama.load()
    for batch in (3, 1):
        tokens, prompt, new, steps = counted(llama, visit, batch)
        requests = tokens / (PROMPT if workload == "prefill" else NEW)
        assert prompt == requests * PROMPT > 0
        assert new == batch * steps == requests * (1 if workload == "prefill" else NEW)


@pytest.mark.parametrize(
    ("architecture", "fields", "new_tokens", "kv_bytes", "batches"),
    [
        ("qwen35", {}, NEW, 2 * 32 * 2, (3, 1, 4, 3)),
        ("mamba", {}, NEW, 0, (3, 1, 4, 3)),
        # The answer outgrows the 768 tokens of the window's cache.
        pytest.param("gemma2", SLIDING, 800, 256, (2, 1, 2), marks=pytest.mark.slow),
    ],
)
def test_a_model_that_cannot_be_rewound_decodes_the_same_contexts_with_no_prefill(
    engine, visit, architecture, fields, new_tokens, kv_bytes, batches
):
    model = write_tiny("tiny.gguf", architecture, fields=fields)
    llama = engine(model=model, new_tokens=new_tokens, window=0.02, batch=sorted({*batches}))
    description = llama.load()
    assert description.columns["kv_bytes_per_token"] == kv_bytes
    assert description.facts["observed_slots"] >= 2 * max(batches)
    post, asked = llama.server.post, []
    llama.server.post = lambda path, body: asked.append(body) or post(path, body)

    def marked(batch, edge):
        return visit(batch, lambda: asked.append("edge") or edge())

    for batch in batches:
        asked.clear()
        tokens, prompt, new, steps = counted(llama, marked, batch)
        assert tokens == new == batch * steps > 0 and prompt == tokens / new_tokens
        first, last = (place for place, body in enumerate(asked) if body == "edge")
        inside = asked[first + 1 : last]
        assert {len(prompt) for body in inside for prompt in body["prompt"]} == {PROMPT + 1}


def test_a_lead_in_past_the_end_of_its_slots_begins_again(engine):
    llama = engine(model=write_tiny("tiny.gguf", "qwen35"), new_tokens=200, batch=2, window=0.01)
    llama.load()
    bursts = iter(range(6, -1, -1))
    window = llama.window(Visit(2, None, 0.0, 0.0, perf_counter, lambda _: not next(bursts)))
    assert window.tokens == 400
    assert longest_sequence(llama) < 512


def test_a_sensor_that_needs_longer_windows_gets_more_spare_slots(engine):
    llama = engine(model=write_tiny("tiny.gguf", "mamba"), batch=1, window=1e-6)
    assert llama.load().facts["observed_slots"] == 2
    window = llama.window(Visit(1, None, 30.0, 0.0, perf_counter, lambda _: True))
    assert window.tokens == 255 * NEW


def test_a_batch_that_leaves_no_spare_slots_ends_the_climb(engine, visit):
    llama = engine(model=write_tiny("tiny.gguf", "mamba"), batch="1,200", window=0.001)
    llama.load()
    with pytest.raises(TooLarge, match=r"at most 128 sequences.*two slots"):
        llama.window(visit(200))


def test_a_recurrent_model_is_served(engine, visit):
    llama = engine(model=write_tiny("mamba.gguf", "mamba"), workload="serve", prompt_tokens=200)
    llama.load()
    window = llama.window(visit(2))
    assert window.tokens > 0 and window.columns["errors"] == 0


def test_the_slots_hold_text_and_tokens_are_chosen_without_a_softmax(engine, visit):
    llama = engine(prompt_tokens=60)
    assert llama.load().facts["prompt_set"] == prompt_set()
    llama.window(visit(2))
    for slot in page(llama, "/slots")[:2]:
        assert (slot["params"]["samplers"], slot["params"]["top_k"]) == (["top_k"], 1)
        text = llama.server.post("/detokenize", {"tokens": llama.work.prompt(slot["id"])})
        assert text["content"].split("\n")[0].endswith(CLOSINGS)


@pytest.mark.parametrize("workload", ["decode", "prefill", "request", "serve"])
def test_a_window_follows_the_pace_and_a_warm_up(engine, visit, workload):
    llama = engine(workload=workload, prompt_tokens=20)
    llama.load()
    assert llama.pace(2).prefill_s > 0
    turns = iter(range(3, -1, -1))
    assert (
        llama.window(Visit(2, None, 0, 0, perf_counter, lambda _: not next(turns), True)).tokens
        == 0
    )
    assert llama.window(visit(2)).tokens > 0


def test_a_sliding_window_is_rewound_while_the_cache_holds_the_whole_context(engine, visit):
    gemma = write_tiny("gemma.gguf", "gemma2", fields={"attention.sliding_window": 8})
    llama = engine(model=gemma)
    llama.load()
    tokens, prompt, _, _ = counted(llama, visit, 2)
    assert prompt == tokens / NEW


def test_one_step_too_many_is_refused(engine, visit, gpu_build):
    llama = engine(engine_path=gpu_build(extra_steps=1))
    llama.load()
    with pytest.raises(EnergyError, match=r"counted \d+ steps at batch 2, but there should be"):
        llama.window(visit(2))


@pytest.mark.slow
def test_counters_that_are_printed_to_six_digits_still_confirm_a_window(engine, visit, gpu_build):
    llama = engine(engine_path=gpu_build(add=123_456_789))
    llama.load()
    assert llama.window(visit(2)).tokens % (2 * NEW) == 0


@pytest.mark.slow
def test_auto_has_the_most_slots_and_a_quiet_log(engine, visit):
    llama = engine(batch="auto")
    assert llama.load().facts["slots"] == 256
    tokens, _, _, steps = counted(llama, visit, 256)
    assert tokens == 256 * steps
    assert "buffer size" not in llama.server.log()
    with pytest.raises(TooLarge, match="at most 256"):
        llama.window(visit(512))


@pytest.mark.slow
def test_smaller_sizes_go_on_when_memory_runs_out(engine, visit, gpu_build, tmp_path):
    llama = engine(engine_path=gpu_build(most_slots=5, most_batch=2), batch="1,2,4,8")
    assert llama.load().facts["slots"] == 4
    for batch, words in ((8, "holds 4 sequences"), (4, "does not fit")):
        with pytest.raises(TooLarge, match=words):
            llama.window(visit(batch))
    assert llama.window(visit(2)).tokens > 0
    starts = [start["words"] for start in gpu_llama.recorded(tmp_path, "start")]
    assert [words[words.index("--parallel") + 1] for words in starts] == ["8", "4", "4"]


@pytest.mark.slow
def test_a_quantised_split_file_with_another_cache_type_and_sampling_on_the_device(engine, visit):
    if not shutil.which("llama-quantize"):
        pytest.skip("llama-quantize is not on PATH")
    whole = write_tiny("whole.gguf")
    subprocess.run(["llama-quantize", whole, "q.gguf", "Q4_K_M", "1"], check=True)
    subprocess.run(["llama-gguf-split", "--split-max-tensors", "12", "q.gguf", "q"], check=True)
    llama = engine(["ctk=f32", "backend-sampling=true"], model=max(Path().glob("q-*.gguf")))
    columns = llama.load().columns
    assert (columns["model"], columns["precision"]) == ("Tiny", "Q4_K_M")
    assert columns["weight_bytes"] == page(llama, "/v1/models")["data"][0]["meta"]["size"]
    assert columns["kv_bytes_per_token"] == 2 * 32 * (4 + 2)
    tokens, _, _, steps = counted(llama, visit, 3)
    assert tokens == 3 * steps


@pytest.mark.slow
def test_the_longest_of_the_users_prompts_sizes_the_slots(engine, visit):
    Path("prompts.jsonl").write_text(json.dumps({"prompt": "x" * 600}))  # a token for each byte
    llama = engine(workload="serve", prompts="prompts.jsonl", batch=2)
    llama.load()
    columns = llama.window(visit(2)).columns
    assert columns["prompt_tokens"] > 600 and columns["errors"] == 0

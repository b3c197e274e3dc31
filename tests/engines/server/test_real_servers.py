"""Real llama-server and mlx_lm.server processes, serving a tiny model on loopback."""

import json
import os
import re
import sys
import urllib.request
from pathlib import Path
from time import perf_counter

import pytest
from pytest import approx

import energy
from energy.backend import Visit
from energy.settings import Settings
from energy.store.folder import read_manifest
from energy_backends.engines.prompts.text import CLOSINGS, requests
from energy_backends.engines.server.engine import ServerEngine
from energy_backends.engines.server.traffic import Traffic
from fakes.gguf_model import write_gguf, write_tiny_folder

WORDS = list(dict.fromkeys(re.findall(r"\b[A-Za-z]+\b", " ".join([*requests(), *CLOSINGS]))))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_folder(tmp_path_factory.mktemp("models") / "tiny", WORDS)


@pytest.fixture(scope="module")
def llama(program, tiny):
    """Four slots of 512 tokens each."""
    model = write_gguf(tiny, tiny.with_name("tiny-F32.gguf"))
    options = ["--parallel", 4, "--ctx-size", 2048, "--threads", 1, "--metrics"]
    with program(["llama-server", "-m", model, "--port", "{port}", *options], "/health") as url:
        yield url


@pytest.fixture(scope="module")
def mlx(program, tiny, tmp_path_factory):
    pytest.importorskip("mlx_lm")
    cache = {"HF_HUB_CACHE": str(tmp_path_factory.mktemp("hub")), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "mlx_lm", "server", "--model", tiny, "--port", "{port}"]
    with program(command, "/health", os.environ | cache) as url:
        yield url


@pytest.fixture
def answers(monkeypatch):
    """Every request that the engine saw to its end, and the prompt that it had."""
    seen, send = [], Traffic.send

    def record(traffic, dialect, prompt, new_tokens):
        seen.append((send(traffic, dialect, prompt, new_tokens), prompt))
        return seen[-1][0]

    monkeypatch.setattr(Traffic, "send", record)
    return lambda: [(request, prompt) for request, prompt in seen if request.new_tokens]


def counter(url, name):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/metrics") as page:
        return float(re.search(f"^llamacpp:{name}_total (.+)", page.read().decode(), re.M)[1])


def test_token_counts_equal_llama_servers_own_counter(llama, measure, answers):
    before = counter(llama, "tokens_predicted")
    window = measure(llama, 1, prompt_tokens=64, new_tokens=200)
    assert (
        sum(request.new_tokens for request, _ in answers())
        == counter(llama, "tokens_predicted") - before
    )
    inside = [r for r, _ in answers() if window.start_s < r.ended_s <= window.end_s]
    assert window.tokens == approx(200 * len(inside))
    assert (window.columns["prompt_tokens"], window.columns["new_tokens"]) == (64, 200)


def test_llama_servers_counters_show_another_client_and_never_ourselves(llama, measure):
    engine = ServerEngine(Settings(url=llama, prompt_tokens=24, new_tokens=40))
    engine.load()
    engine.conditions()
    engine.window(Visit(4, None, 0.2, 0.0, perf_counter, lambda _: True))
    assert not engine.conditions().flags
    measure(llama, 1, seconds=0.01)
    assert engine.conditions().flags == {"other_client"}


def test_llama_server_prefills_a_repeated_prompt_every_time(llama, measure, answers):
    Path("prompts").write_text(json.dumps({"prompt": " ".join(WORDS[:100])}))
    before = counter(llama, "prompt_tokens")
    window = measure(llama, 1, seconds=0.01, prompts="prompts")
    repeated = [request.prompt_tokens for request, prompt in answers() if len(prompt) > 400]
    assert len(repeated) >= 3
    assert counter(llama, "prompt_tokens") - before >= sum(repeated)
    assert window.columns["prompt_tokens"] == repeated[0] > 100


@pytest.mark.alone
@pytest.mark.slow
def test_parallel_4_is_diagnosed_as_a_server_limit_at_4(llama, sweep, tiny, cli):
    done = sweep(llama, "--batch", "2,4,8", "--new-tokens", 400, "--window", 0.5)
    assert "client_limited" not in done.stdout
    assert "server limit at 4" in " ".join(cli("report", "run").stdout.split())
    results = energy.load("run")
    assert list(results["peak_batch"]) == [2, 4, 4]
    assert set(results["errors"]) == {0}
    row = results.iloc[0]
    assert (row.engine, row.model, row.precision) == ("llama.cpp/server", "tiny-F32", "F32")
    assert read_manifest(Path("run")).facts["slots"] == 4
    assert str(tiny.parent) not in Path("run/run.json").read_text()


def test_answers_cut_by_a_slots_context_are_flagged(llama, measure):
    window = measure(llama, 2, seconds=0.05, prompt_tokens=400, new_tokens=512)
    assert "short_output" in window.flags
    assert window.columns["new_tokens"] == approx(512 - 400, abs=1)


def test_a_prompt_beyond_a_slots_context_is_explained(llama, sweep):
    done = sweep(llama, "--prompt-tokens", 600)
    assert (done.returncode, "Lower --prompt-tokens" in done.stderr) == (1, True)


def test_llama_servers_chat_route_is_counted_with_its_template(llama, measure):
    window = measure(f"{llama}/v1/chat/completions", 2, prompt_tokens=100, new_tokens=32)
    assert window.columns["prompt_tokens"] == 100
    assert window.columns["new_tokens"] == 32


@pytest.mark.slow
def test_mlx_lm_server_batches_and_its_token_counts_are_kept(mlx, tiny, sweep, answers):
    from tokenizers import Tokenizer

    done = sweep(mlx, "--batch", 4, "--new-tokens", 96, "--prompt-tokens", 20)
    assert done.returncode == 0, done.stderr
    results = energy.load("run")
    assert results["peak_batch"][0] > 1
    assert set(results["engine"]) == {"mlx-lm/server"}
    assert set(results["model"]) == {"tiny"}
    assert set(results["new_tokens"]) == {96}
    assert set(results["prompt_tokens"]) == {20}
    # This model says one word a token, so its own tokenizer and the chunks are a second count.
    tokenizer = Tokenizer.from_file(str(tiny / "tokenizer.json"))
    for request, prompt in answers():
        assert request.prompt_tokens == len(tokenizer.encode(prompt).ids)
        assert request.new_tokens == len(request.chunks_s)
    assert str(tiny.parent) not in Path("run/run.json").read_text()

"""A real vLLM, named by ENERGY_VLLM. A start takes a minute, so each one serves several checks."""

import ipaddress
import json
import os
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import pandas as pd
import psutil
import pytest

import energy
from energy.backend import Visit
from energy.errors import EnergyError
from energy.settings import Settings
from energy.settings.options import parse_options
from energy.store.folder import read_manifest
from energy_backends.engines.launched.program import Program
from energy_backends.engines.launched.vllm.engine import VllmEngine
from energy_backends.engines.launched.vllm.lockstep import GatedLockStep
from energy_backends.engines.launched.vllm.report import read_report
from energy_backends.engines.server.engine import ServerEngine
from energy_backends.feeds.scrape import ScrapeFeed
from fakes.async_gate import simulate

PROGRAM = os.environ.get("ENERGY_VLLM")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.vllm,
    pytest.mark.skipif(not PROGRAM, reason="ENERGY_VLLM is not set"),
]

MODEL, NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 4
OPTIONS = ["enforce-eager=true", "block-size=32", "max-model-len=512"]
RUN = [
    *("run", "--engine", "vllm", "--engine-path", PROGRAM, "--backend", "cpu", "--model", MODEL),
    *("--dtype", "bfloat16", *(f"--engine-option={option}" for option in OPTIONS)),
]


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    # Without tests/fakes, whose sitecustomize.py would hide one in vLLM's own environment.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))


def counters(server):
    metrics = server.metrics()
    return (
        metrics.total("vllm:generation_tokens_total"),
        metrics.total("vllm:prompt_tokens_by_source_total", source="local_compute"),
        metrics.total("vllm:iteration_tokens_total_count"),
    )


def counted(server, work):
    """What the work gives, and the new tokens, prompt tokens and steps that vLLM counted in it."""
    before = counters(server)
    return work(), *(now - was for now, was in zip(counters(server), before, strict=True))


def one_segment(batch):
    return Visit(batch, None, 0.0, 0.0, perf_counter, lambda _: True)


def test_decode_takes_one_step_a_token_and_no_prefill(cli, monkeypatch):
    window, visited = VllmEngine.window, []

    def witnessed(engine, visit):
        if visit.warming:
            return window(engine, visit)
        engine.work.prepare(visit.batch, visit)  # fills the cache
        result, new, prompt, steps = counted(engine.server, lambda: window(engine, visit))
        # Each request computed one prompt token a sequence: the segments, and one of a single step.
        segments = prompt / visit.batch - 1
        assert (new, steps) == (steps * visit.batch, 1 + segments * NEW_TOKENS)
        assert result.tokens / (visit.batch * NEW_TOKENS) in range(1, int(segments))
        if not visited:
            check_as_a_hand_started_server(engine.server, monkeypatch)
        visited.append(visit.batch)
        return result

    monkeypatch.setattr(VllmEngine, "window", witnessed)
    sweep = ["--batch", "1..4,8", "--new-tokens", NEW_TOKENS, "--window", 0.1, "--repeats", 1]
    done = cli(*RUN, *sweep, "--warm-up", 0.1, "--out", "run")
    assert (done.returncode, visited) == (0, [1, 2, 3, 4, 8]), done.stderr
    results = energy.load("run")
    assert list(results["batch"]) == list(results["achieved_batch"]) == [1, 2, 3, 4, 8]
    row = results.iloc[0]
    assert (row.precision, row.prompt_tokens, round(row.params_b, 3)) == ("bf16", 33, 0.135)
    assert row.kv_bytes_per_token == 30 * 2 * 3 * 64 * 2  # layers, keys and values, heads, bytes
    assert re.fullmatch("[0-9a-f]{40}", read_manifest(Path("run")).facts["model_revision"])


def check_as_a_hand_started_server(server, monkeypatch):
    """Its prefix cache is on, as it is by default."""
    monkeypatch.setenv("ENERGY_API_KEY", server.key)
    Path("prompts").write_text(json.dumps("Count to ten. " * 20))
    settings = Settings(url=str(server.address.url), prompts="prompts", new_tokens=2)
    engine = ServerEngine(settings)
    assert engine.target.pids == (server.pids()[0],)
    assert engine.load().facts["server_version"] == read_report(server.log()).version
    hits = server.metrics().total("vllm:prefix_cache_hits_total")
    engine.conditions()
    assert engine.window(one_segment(1)).columns["prompt_tokens"] > 100
    assert not engine.conditions().flags
    feed = ScrapeFeed(replace(settings, meter=("estimate",)), print)
    feed.read()
    _, new, prompt, steps = counted(server, ServerEngine(replace(settings, new_tokens=8)).load)
    feed.read()
    rises = pd.DataFrame([dict(counts.values) for counts in feed.settled(True)]).diff().iloc[1]
    assert (rises.output_tokens, rises.sequence_steps, rises.steps) == (new, new, steps)
    assert rises.prompt_tokens - rises.cached_tokens == prompt and rises.running == 0
    assert feed.served.description.columns["model"] == MODEL
    assert engine.conditions().flags == {"other_client"}
    assert server.metrics().total("vllm:prefix_cache_hits_total") == hits
    with pytest.raises(EnergyError, match=r"max_model_len.*Lower --prompt-tokens"):
        ServerEngine(replace(settings, new_tokens=600)).load()


def work_without_the_cache():
    """For a process of its own, which prints what the workloads did and then waits to be killed."""
    options = {"backend": "cpu", "engine_path": PROGRAM, "model": MODEL, "dtype": "bfloat16"}
    options |= {"workload": "serve", "prompt_tokens": 70, "new_tokens": NEW_TOKENS}
    settings = Settings(**parse_options(options | {"engine_option": OPTIONS}))
    with patch.object(Program, "ask", return_value="0.35.0"):  # or vLLM is imported once more
        engine = VllmEngine(settings)
    with closing(engine):
        engine.load()
        server, report, done = engine.server, read_report(engine.server.log()), {}
        for name in ("serve", "request", "prefill"):
            own = replace(settings, workload=name)
            work = engine if name == "serve" else GatedLockStep(server, own, report)
            window, *counts = counted(server, lambda work=work: work.window(one_segment(3)))
            done[name] = [window.tokens, window.columns, *counts]
        print(json.dumps(done), flush=True)
        input()


def test_the_other_workloads_compute_every_prompt_and_a_kill_leaves_no_process(survivors):
    command = [sys.executable, "-c", "from test_real_vllm import *; work_without_the_cache()"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=Path(__file__).parent) as tool:
        try:
            done = json.loads(tool.stdout.readline())
            family = psutil.Process(tool.pid).children(recursive=True)
            links = [link for member in family for link in member.net_connections("tcp")]
        finally:
            tool.kill()
    assert len(family) >= 3 and not survivors(family)
    listening = [link.laddr.ip for link in links if link.status == psutil.CONN_LISTEN]
    assert listening and all(ipaddress.ip_address(ip).is_loopback for ip in listening)

    tokens, columns, new, *_ = done["serve"]
    assert 0 < tokens < new
    assert (columns["new_tokens"], columns["prompt_tokens"]) == (NEW_TOKENS, 70)
    assert (columns["errors"], columns["requests"]) == (0, 3)
    for workload, length, each in [("request", NEW_TOKENS, NEW_TOKENS), ("prefill", 1, 70)]:
        tokens, _, new, prompt, steps = done[workload]
        assert (tokens, new, prompt) == (3 * each, 3 * steps, 70 * new / length)


def test_the_gate_on_the_asynchronous_scheduler():
    roomy = {"batch": 40, "steps": 3, "room": 80}
    cases = [roomy, roomy | {"steps": 1}, roomy | {"hybrid": True, "unit": 16}]
    cases += [roomy | {"room": 40}, roomy | {"blocks": 150}]
    found = simulate(PROGRAM, cases)
    for case, result in zip(cases, found, strict=True):
        assert [step["tokens"] for step in result.steps] == [40] * 3 * case["steps"]
        assert result.report.kv_bytes_per_token == 2 * 2 * 2 * 64 * 2
    for result in found[:3]:  # every step is queued before the last one ends
        assert all(step["overlapped"] for step in result.steps[1:])
    for result in found[3:]:  # without room for two segments, each wait is counted
        assert [step["overlapped"] for step in result.steps] == [False, True, True] * 3
        assert len(result.idle) == 2


def test_a_bad_option_is_explained_in_vllms_words(cli):
    done = cli(*RUN, "--engine-option", "no-such-option=1")
    assert done.returncode == 2
    assert "unrecognized arguments: --no-such-option" in " ".join(done.stderr.split())

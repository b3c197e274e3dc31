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
from time import perf_counter, sleep

import psutil
import pytest

import energy
from energy.backend import Visit
from energy.errors import EnergyError
from energy.settings import Settings
from energy.settings.options import parse_options
from energy.store.folder import read_manifest, read_windows
from energy_backends.engines.launched.vllm.engine import VllmEngine
from energy_backends.engines.launched.vllm.report import read_report
from energy_backends.engines.launched.vllm.segments import Segments
from energy_backends.engines.server.engine import ServerEngine
from fakes.async_gate import simulate

PROGRAM = os.environ.get("ENERGY_VLLM")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PROGRAM, reason="ENERGY_VLLM is not set")]

MODEL, NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 4
OPTIONS = ["enforce-eager=true", "block-size=32", "max-model-len=512"]
RUN = [
    *("run", "--engine", "vllm", "--engine-path", PROGRAM, "--backend", "cpu", "--model", MODEL),
    *("--dtype", "bfloat16", *(f"--engine-option={option}" for option in OPTIONS)),
]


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


def test_a_killed_decode_leaves_no_process_and_resumes(cli, survivors, monkeypatch):
    sweep = ["--batch", "1..4,8", "--new-tokens", NEW_TOKENS, "--window", 0.1, "--repeats", 1]
    command = [sys.executable, "-m", "energy", *map(str, RUN + sweep), "--out", "run"]
    with subprocess.Popen(command) as tool:
        try:
            while not Path("run/windows.csv").exists() or len(read_windows(Path("run"))) < 2:
                assert tool.poll() is None
                sleep(0.05)
            family = psutil.Process(tool.pid).children(recursive=True)
            links = [link for member in family for link in member.net_connections("tcp")]
        finally:
            tool.kill()
    assert len(family) >= 3 and not survivors(family)
    listening = [link.laddr.ip for link in links if link.status == psutil.CONN_LISTEN]
    assert listening and all(ipaddress.ip_address(ip).is_loopback for ip in listening)

    window, visited = VllmEngine.window, []

    def witnessed(engine, visit):
        window(engine, one_segment(visit.batch))  # fills the cache
        result, new, prompt, steps = counted(engine._server, lambda: window(engine, visit))
        # Each request computed one prompt token a sequence: the segments, and one of a single step.
        segments = prompt / visit.batch - 1
        assert (new, steps) == (steps * visit.batch, 1 + segments * NEW_TOKENS)
        assert result.tokens / (visit.batch * NEW_TOKENS) in range(1, int(segments))
        if not visited:
            check_as_a_hand_started_server(engine._server, monkeypatch)
        visited.append(visit.batch)
        return result

    monkeypatch.setattr(VllmEngine, "window", witnessed)
    done = cli("run", "--resume", "run", "--engine-path", PROGRAM)
    assert (done.returncode, visited[-1]) == (0, 8), done.stderr
    results = energy.load("run")
    assert list(results["batch"]) == list(results["achieved_batch"]) == [1, 2, 3, 4, 8]
    row = results.iloc[0]
    assert (row.precision, row.prompt_tokens, round(row.params_b, 3)) == ("bf16", 33, 0.135)
    assert row.kv_bytes_per_token == 30 * 2 * 3 * 64 * 2  # layers, keys and values, heads, bytes
    assert re.fullmatch("[0-9a-f]{40}", read_manifest(Path("run")).facts["model_revision"])


def check_as_a_hand_started_server(server, monkeypatch):
    """Its prefix cache is on, as it is by default."""
    monkeypatch.setenv("OPENAI_API_KEY", server.key)
    Path("prompts").write_text(json.dumps("Count to ten. " * 20))
    settings = Settings(url=server.url, prompts="prompts", new_tokens=2)
    engine = ServerEngine(settings)
    assert engine.target.pids == (server.pids()[0],)
    assert engine.load().facts["server_version"] == read_report(server.log()).version
    hits = server.metrics().total("vllm:prefix_cache_hits_total")
    assert engine.window(one_segment(1)).columns["prompt_tokens"] > 100
    assert server.metrics().total("vllm:prefix_cache_hits_total") == hits
    with pytest.raises(EnergyError, match=r"max_model_len.*Lower --prompt-tokens"):
        ServerEngine(replace(settings, new_tokens=600)).load()


def test_serve_request_and_prefill_compute_every_prompt():
    options = {"backend": "cpu", "engine_path": PROGRAM, "model": MODEL, "dtype": "bfloat16"}
    options |= {"workload": "serve", "prompt_tokens": 70, "new_tokens": NEW_TOKENS}
    settings = Settings(**parse_options(options | {"engine_option": OPTIONS}))
    with closing(VllmEngine(settings)) as engine:
        engine.load()
        server = engine._server
        served, new, *_ = counted(server, lambda: engine.window(one_segment(2)))
        assert 0 < served.tokens < new
        assert served.columns["new_tokens"] == NEW_TOKENS
        assert served.columns["prompt_tokens"] == 70
        assert (served.columns["errors"], served.columns["requests"]) == (0, 2)

        for workload, length, tokens in [("request", NEW_TOKENS, NEW_TOKENS), ("prefill", 1, 70)]:
            work = Segments(server, read_report(server.log()), replace(settings, workload=workload))
            window, new, prompt, steps = counted(server, lambda w=work: w.window(one_segment(3)))
            assert (window.tokens, new, prompt) == (3 * tokens, 3 * steps, 70 * new / length)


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

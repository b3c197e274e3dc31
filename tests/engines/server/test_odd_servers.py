"""Servers that queue, miscount or fail in ways that public bug reports describe."""

import logging
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from pytest import approx

import energy
import energy.analysis
from energy.errors import EnergyError
from energy_backends import address
from fakes import world

OLLAMA = {"fingerprint": "fp_ollama"}


def usage(prompt, completion, **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return counts | {"total_tokens": prompt + completion} | more


COUNTS = {
    "reasoning one over": lambda p, r, c: usage(p, r + c, reasoning_tokens=r + c + 1),
    "summed": lambda p, r, c: usage(p, (r + c) * (r + c + 1) // 2),
    "too low": lambda p, r, c: usage(p, (r + c) // 2 or 1),
    "cache in total": lambda p, r, c: usage(
        p, r + c, total_tokens=p + r + c + 25, prompt_tokens_details={"cached_tokens": 25}
    ),
}


def speed(window):
    return window.tokens / (window.end_s - window.start_s)


@pytest.mark.parametrize("quirk", COUNTS)
def test_max_tokens_and_the_chunks_overrule_a_wrong_usage(simulate, quirk):
    behaviour = {"counts": COUNTS[quirk], "reasoning": 60 * quirk.startswith("reasoning")}
    window = simulate(behaviour, 1, new_tokens=60, path="/v1/chat/completions")
    assert (window.columns["new_tokens"], speed(window)) == (60, approx(1 / 0.005))
    assert window.flags == (set() if quirk == "cache in total" else {"miscounted"})


@pytest.mark.parametrize(
    ("quirk", "behaviour"),
    [
        ("summed", {"tokens_per_chunk": 2}),
        ("summed", {"context": 24 + 10}),  # 55 tokens would be within the 60
        ("too low", {"context": 24 + 40}),
    ],
)
def test_a_count_that_nothing_can_correct_is_refused(simulate, quirk, behaviour):
    with pytest.raises(EnergyError, match=r"`usage` counts [\d,]+ tokens .* `max_tokens` was 60"):
        simulate({"counts": COUNTS[quirk]} | behaviour, 1, new_tokens=60)


def test_a_proxy_that_buffers_does_not_lower_the_achieved_batch(simulate):
    window = simulate({"held_chunks": 55, "step_s": 0.01}, 4, new_tokens=180)
    assert window.columns["achieved_batch"] == approx(4, rel=0.02) and not window.flags


def test_a_queue_with_two_tokens_a_chunk_has_its_achieved_batch(simulate):
    window = simulate({"slots": 2, "tokens_per_chunk": 2}, 8, new_tokens=60)
    assert window.columns["achieved_batch"] == approx(2, rel=0.02) and not window.flags


def test_prompts_that_the_server_cuts_get_a_warning(simulate, caplog):
    with caplog.at_level(logging.WARNING):
        simulate({"prompt_context": 100}, 1, prompt_tokens=400)
    assert "Prompts came out at 100 tokens, not 400" in caplog.text


def test_a_gateway_that_answers_500_for_a_route_that_it_lacks(simulate):
    assert simulate({"routes": ("/v1/chat/completions",), "lacking_route": 500}, 1).tokens


def test_a_server_that_fails_past_the_end_of_a_turn_is_asked_without_ignore_eos(simulate):
    assert simulate({"fails_past_eos": True}, 1).columns["errors"] == 0
    assert "ignore_eos" not in simulate.server.bodies[-1]


def test_answers_that_are_broken_off_spoil_the_window(simulate):
    window = simulate({"fault": lambda n: "cut" if n == 5 else None}, 1, seconds=1, new_tokens=20)
    assert "lost_tokens" in window.flags


@pytest.mark.parametrize("behaviour", [{"prefill_s": 3}, {"tokens_per_chunk": 400}])
def test_a_long_silence_that_every_request_has_is_no_stall(simulate, behaviour):
    assert "stalled" not in simulate(behaviour, 2, seconds=10, new_tokens=400).flags


def test_the_gaps_between_arrivals_are_no_stall(simulate):
    assert not simulate({}, rate=0.2, seconds=30).flags


def test_openai_s_key_is_sent_to_nobody(mock, sweep, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    done = sweep(mock(authorization="Bearer sk-real").url)
    text = " ".join(done.stderr.split())
    assert done.returncode == 1 and "without a key (status 401). Set ENERGY_API_KEY" in text


def test_one_slot_stops_the_sweep_and_its_queue_is_never_published(driver_folder, cli, said):
    with world.world(driver_folder, "url", "gpu", slots=1, **OLLAMA) as here:
        results = here.run(window=3)
    assert (list(results["batch"]), list(results["repeats"])) == ([1, 2], [3, 1])
    assert "queued" in results["flags"][1] and pd.isna(results["saving_pct"][1])
    text = said("report", "run")
    assert "OLLAMA_NUM_PARALLEL" in text and "second sequence" not in text
    assert list(energy.analysis.plot_energy(results).axes[0].lines[0].get_xdata()) == [1]
    results.to_csv("table.csv", index=False)
    for source in ("run", "table.csv"):
        built = cli("dataset", "build", source, "--include-rounds", "--out", f"{source}-set")
        assert "at batch 2: the server queued" in " ".join(built.stderr.split())
        assert list(energy.load(f"{source}-set")["batch"]) == [1]
        assert cli("dataset", "check", f"{source}-set").returncode == 0
        assert list(energy.analysis.table(source)["batch"]) == [1]
    assert set(pd.read_csv("run-set/rounds.csv")["batch"]) == {1}


def test_a_size_above_the_slots_is_not_called_by_its_name(driver_folder):
    with world.world(driver_folder, "url", "gpu", slots=4) as here:
        results = here.run(batch="1,6,12,24", window=3, repeats=1, prompt_tokens=32)
    assert ["queued" in flags for flags in results["flags"]] == [False, True, True]


@pytest.mark.parametrize(("on_gpu", "stops"), [(600, True), (1000, False)])
def test_a_model_that_ollama_splits_with_the_cpu_is_refused(driver_folder, on_gpu, stops):
    loaded = {"/api/ps": {"models": [{"name": "simulated", "size": 1000, "size_vram": on_gpu}]}}
    with world.world(driver_folder, "url", "gpu", pages=loaded, **OLLAMA) as here:
        if stops:
            with pytest.raises(EnergyError, match="ran on the CPU"):
                here.run()
        results = here.run(batch=1, window=3, repeats=1, **{"meter": "nvml"} if stops else {})
    assert ("partial_offload" in results["flags"][0]) == stops


def test_a_service_s_processes_are_found_by_the_owner_of_its_port(monkeypatch):
    Path("tcp").write_text(
        "sl local rem st queues timer retransmits uid\n"
        "0: 0100007F:2CAA 00000000:0000 0A 0:0 0:0 0 997\n"
        "1: 0100007F:1F90 00000000:0000 0A 0:0 0:0 0 1001\n"
    )

    def process(pid, uid):
        return SimpleNamespace(pid=pid, info={"name": "ollama", "uids": SimpleNamespace(real=uid)})

    monkeypatch.setattr(address, "_SOCKETS", ("tcp",))
    monkeypatch.setattr(address.Address, "_listeners", lambda _: {})
    everyone = [process(5, 997), process(6, 997), process(7, 1001)]
    monkeypatch.setattr(address.psutil, "process_iter", lambda _: everyone)
    found = [address.Address.parse(f"localhost:{n}", "", "").server_pids() for n in (11434, 8080)]
    assert found == [(5, 6), ()]

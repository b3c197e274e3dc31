"""Windows against a simulated server and clock. Its log and closed forms give the answers."""

import asyncio
from array import array
from collections import Counter
from itertools import pairwise
from random import Random
from statistics import fmean, pstdev

import pytest
from pytest import approx

import energy
from energy.errors import EnergyError
from energy_backends.engines.server.figures import decoding, window_of
from energy_backends.engines.server.fitted_prompts import FittedPrompts
from energy_backends.engines.server.loads import LoadInterval, arrival_pattern
from energy_backends.engines.server.request import Request


def answer(sent_s, chunks_s, tokens=None):
    return Request(sent_s, array("d", chunks_s), chunks_s[-1], new_tokens=tokens or len(chunks_s))


def seconds(window):
    return window.end_s - window.start_s


def speed(window):
    return window.tokens / seconds(window)


def test_lock_step_requests_longer_than_the_window_give_the_mean_speed(simulate):
    # A window of the 0.05 s asked for would see either 0 or 800 tokens/s.
    window = simulate({"prefill_s": 0.2}, 4, seconds=0.05, new_tokens=40)
    assert window.tokens == approx(4 * 40)
    assert speed(window) == approx(4 * 40 / (0.2 + 40 * 0.005))
    assert window.columns["achieved_batch"] == approx(4 * 39 * 0.005 / 0.4)
    assert (window.columns["peak_batch"], window.columns["requests"]) == (4, 4)
    assert window.columns["ttft_ms"] == approx(205)


@pytest.mark.parametrize("tokens_per_chunk", [1, 4])
def test_tokens_are_the_servers_count_whatever_a_chunk_holds(simulate, tokens_per_chunk):
    behaviour = {"tokens_per_chunk": tokens_per_chunk, "step_s": 0.002}
    window = simulate(behaviour, 3, seconds=0.5, new_tokens=48)
    assert window.tokens == approx(simulate.server.tokens_between(window.start_s, window.end_s))
    assert (window.columns["new_tokens"], window.columns["ms_per_token"]) == (48, approx(2))
    assert not window.flags


@pytest.mark.parametrize(
    "behaviour",
    [{"unsent": 80}, {"unsent": 20}, {"tokens_per_chunk": 60}, {"tokens_per_chunk": 100}],
)
def test_streams_that_hide_when_tokens_were_made_give_a_speed_but_no_timing(simulate, behaviour):
    window = simulate(behaviour | {"step_s": 0.01}, 2, new_tokens=100)
    assert speed(window) == approx(2 / 0.01, rel=0.011)
    assert not {"ms_per_token", "achieved_batch", "peak_batch"} & window.columns.keys()
    assert window.flags == {"uneven_stream"}


def test_a_first_token_alone_and_the_rest_in_one_chunk_is_timed_rightly():
    answers = [answer(i, [i + 0.01, i + 1], tokens=100) for i in range(12)]
    assert window_of(LoadInterval(1, 11, 0), answers, [], 100).columns["ms_per_token"] == approx(10)


def test_a_server_that_counts_with_every_chunk_is_timed_whatever_its_chunks(simulate):
    vllm = {"models": [{"id": "a", "owned_by": "vllm"}], "tokens_per_chunk": 30, "step_s": 0.01}
    window = simulate(vllm, 1, new_tokens=100)
    assert (window.columns["ms_per_token"], window.flags) == (approx(10), set())


def beside(prompt, reasoning, rest):
    return {"prompt_tokens": prompt, "completion_tokens": rest}


@pytest.mark.parametrize(
    ("reasoning", "more"),
    [
        (80, lambda p, r, c: {"completion_tokens_details": {"reasoning_tokens": r}}),
        (20, lambda p, r, c: {"completion_tokens_details": {"reasoning_tokens": r}}),
        (80, lambda p, r, c: {"reasoning_tokens": r}),
        (80, lambda p, r, c: {"total_tokens": p + r + c}),
        (20, lambda p, r, c: {"completion_tokens": r + c, "reasoning_tokens": r}),
    ],
)
def test_reasoning_counts_once_whether_within_completion_tokens_or_not(simulate, reasoning, more):
    behaviour = {"reasoning": reasoning, "counts": lambda *n: beside(*n) | more(*n), "step_s": 0.01}
    window = simulate(behaviour, 1, new_tokens=100, path="/v1/chat/completions")
    assert (speed(window), window.columns["ms_per_token"]) == (approx(100), approx(10))
    assert not window.flags


def test_reasoning_that_is_counted_nowhere_is_refused(simulate):
    def counts(prompt, reasoning, rest):
        return beside(prompt, reasoning, max(rest, 1))

    with pytest.raises(EnergyError, match="reasoning that it leaves out"):
        behaviour = {"reasoning": 80, "counts": counts, "context": 120}
        simulate(behaviour, 1, new_tokens=100, path="/chat/completions")


def test_requests_beyond_the_slots_wait_and_do_not_count_as_decoding(simulate):
    window = simulate({"slots": 2}, 6, new_tokens=30)
    assert (window.columns["peak_batch"], speed(window)) == (2, approx(2 / 0.005))
    # Little's law: three waves of 30 steps, two of them spent waiting.
    assert window.columns["latency_s"] == approx(3 * 30 * 0.005)
    assert window.columns["ttft_ms"] == approx((2 * 30 + 1) * 5)


def test_load_is_held_until_the_sensor_has_reported_and_none_is_left_after(simulate):
    window = simulate({}, 2, reported=lambda end_s: simulate.loop.time() > end_s + 0.3)
    server = simulate.server
    assert server.tokens_between(window.end_s + 0.2, window.end_s + 0.3) > 0
    assert not server.running and not server.waiting


def test_short_answers_are_flagged_with_their_real_length(simulate):
    window = simulate({"context": 30}, 2, prompt_tokens=24, new_tokens=10)
    assert "short_output" in window.flags
    assert (window.columns["prompt_tokens"], window.columns["new_tokens"]) == (24, 6)


def test_prompts_differ_even_between_runs_with_one_seed(simulate):
    bodies = []
    for _ in range(2):
        simulate({}, 4, seed=1)
        bodies += simulate.server.bodies
    assert len({body["prompt"] for body in bodies}) == len(bodies) > 20
    assert not any("seed" in body for body in bodies)


def test_a_rate_includes_the_idle_gaps(simulate):
    window = simulate({"slots": 1, "step_s": 0.002}, rate=20, seconds=1.5, new_tokens=5)
    assert speed(window) == approx(20 * 5)
    assert window.columns["achieved_batch"] == approx(20 * 4 * 0.002)
    assert "overloaded" not in window.flags


def test_a_rate_above_capacity_is_flagged_and_gives_the_speed_served(simulate):
    window = simulate({"slots": 1, "step_s": 0.004}, rate=100, seconds=0.6, new_tokens=5)
    assert (speed(window), window.flags) == (approx(1 / 0.004, rel=0.01), {"overloaded"})


def test_arrivals_have_exponential_gaps():
    gaps_s = [b - a for a, b in pairwise(arrival_pattern(20_000, 4.0, Random(0)))]
    assert fmean(gaps_s) == approx(0.25, rel=0.001)
    assert pstdev(gaps_s) == approx(0.25, rel=0.03)


def one_slot(pattern, period_s, service_s, repeats):
    """Lindley's recursion: the answers of a server with one slot and a fixed service time."""
    free_s = 0.0
    for sent_s in (repeat * period_s + time for repeat in range(repeats) for time in pattern):
        free_s = max(free_s, sent_s) + service_s
        yield answer(sent_s, [free_s - service_s * i / 8 for i in reversed(range(8))])


@pytest.mark.parametrize(("load", "overloaded"), [(0.5, 0), (0.95, 0), (1.1, 200)])
def test_short_patterns_tell_an_overload_and_agree_with_queueing_theory(load, overloaded):
    rng, flags, latencies_s = Random(0), Counter(), []
    for _ in range(200):
        answers = list(one_slot(arrival_pattern(25, load, rng), 25 / load, 1.0, 3))
        window = window_of(LoadInterval(3.3, 3.3 + 25 / load, 0.0, arrivals=25), answers, [], 8)
        flags.update(window.flags)
        latencies_s.append(window.columns["latency_s"])
    assert flags["overloaded"] == overloaded
    if load == 0.5:
        assert fmean(latencies_s) == approx(1.5, rel=0.06)  # Pollaczek-Khinchine


def test_a_late_last_chunk_does_not_raise_the_peak():
    answers = [answer(i - 0.5, [i, i + 0.5, i + 1.01]) for i in range(10)]
    assert decoding(answers, 1, 9) == (approx(1.01), 1)


@pytest.mark.parametrize(
    ("cpu_s", "late_s", "limited"),
    [
        (5.0, [0.003] * 200, False),
        (5.0, [0.003] * 180 + [0.2] * 20, False),  # the machine paused now and then
        (9.5, [0.003] * 200, True),
        (5.0, [0.05] * 200, True),
    ],
)
def test_a_client_that_is_busy_or_usually_late_is_flagged(cpu_s, late_s, limited):
    answers = [answer(i, [i + 0.5, i + 1]) for i in range(12)]
    window = window_of(LoadInterval(1, 11, cpu_s), answers, late_s, 2)
    assert window.tokens == 20
    assert ("client_limited" in window.flags) == limited


def test_a_client_that_is_held_up_notices(simulate, monkeypatch):
    monkeypatch.setattr(
        FittedPrompts, "draw", lambda _: simulate.loop.hold_up(0.04) or "slowly made"
    )
    assert "client_limited" in simulate({}, 4).flags


def test_python_api_works_where_an_event_loop_is_running(mock):
    url = mock().url

    async def notebook_cell():
        short = {"window": 0.05, "repeats": 1, "new_tokens": 4}
        return energy.run("server", url=url, meter="none", batch=2, **short)

    assert list(asyncio.run(notebook_cell())["new_tokens"]) == [4]

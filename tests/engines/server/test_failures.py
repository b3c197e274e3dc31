"""A server that fails: a clear message in good time, and nothing that passes for speed."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path
from time import sleep

import pytest
from pytest import approx

import energy
from energy.errors import EnergyError
from energy.sweep.runner import Runner

PROBES = 1  # the whole answer with which the engine gets to know a server
TOO_LONG_FOR_VLLM = "max_tokens=512 cannot be greater than max_model_len=max_total_tokens=256."


def test_a_server_that_is_down(sweep):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = sweep(f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert done.returncode == 1
    assert "Cannot reach the server" in done.stderr
    assert not Path("run").exists()


def test_a_server_that_accepts_and_never_answers(sweep):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = sweep(f"http://127.0.0.1:{silent.getsockname()[1]}", "--timeout", 0.2)
    assert (done.returncode, "sent nothing for 0.2 s" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("head", "more", "message"),
    [
        (b"200 OK", b" ", "sent nothing for 0.3 s"),
        (b"500 Error", b" " * 10_000, "status 500"),
        (b"200 OK\r\nContent-Length: 9", b"", "closed the connection"),
        (b"307 Moved\r\nLocation: /other", b"", "redirects"),
    ],
    ids=["endless", "endless error", "cut", "redirect"],
)
def test_a_list_of_models_that_never_arrives_whole(sweep, head, more, message):
    def answer():
        with listener.accept()[0] as link, suppress(OSError):
            link.recv(1 << 16)
            link.sendall(b"HTTP/1.1 %s\r\n\r\n" % head)
            while link.send(more):
                sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        done = sweep(f"http://127.0.0.1:{listener.getsockname()[1]}", "--timeout", 0.3)
    assert (done.returncode, message in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ({"authorization": "Bearer right"}, "Set ENERGY_API_KEY"),
        ({"usage": False}, "a chunk is not a token"),
        ({"routes": ()}, "status 404"),
        ({"models": []}, "lists no model"),
        ({"fault": lambda _: 200}, "not with a stream"),
        ({"fault": lambda _: 307}, "redirects"),
        ({"fault": lambda _: "endless"}, "past `max_tokens`"),
        ({"fault": lambda _: "error"}, "broke off an answer: Simulated failure"),
        ({"fault": lambda _: 400, "message": "exceeds the context"}, "Lower --prompt-tokens"),
        ({"fault": lambda _: 400, "message": TOO_LONG_FOR_VLLM}, "Lower --prompt-tokens"),
    ],
)
def test_a_server_that_cannot_be_measured_is_refused_at_the_start(mock, sweep, behaviour, message):
    done = sweep(mock(**behaviour).url)
    assert done.returncode in (1, 2)
    assert message in done.stderr
    assert not Path("run").exists()


def test_https_to_a_plain_server(mock, sweep):
    assert "does not speak https" in sweep(mock().url.replace("http", "https")).stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("down", "Cannot reach the server"),
        (401, "status 401"),
        (429, "rate limit"),
        ("stall", "stalled"),
        ("hang", "stalled"),
        ("cut", "cut a stream"),
    ],
)
@pytest.mark.slow
def test_a_failure_in_mid_sweep_keeps_the_finished_windows(
    mock, sweep, cli, monkeypatch, fault, message
):
    server, visit = mock(), Runner._visit

    def break_at_batch_2(runner, step):
        if step.load.batch == 2:
            server.behaviour.fault = lambda _: fault
            if fault == "down":
                server.close()
        visit(runner, step)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "_visit", break_at_batch_2)
        done = sweep(server.url, "--batch", "1,2", "--timeout", 0.7)
    assert done.returncode == 1
    assert message in done.stderr
    assert list(energy.load("run")["batch"]) == [1]

    if fault == "down":
        assert cli("run", "--resume", "run", "--url", mock().url).returncode == 0
        assert list(energy.load("run")["batch"]) == [1, 2]


def test_a_rate_at_which_every_request_fails_ends_too(simulate):
    with pytest.raises(EnergyError, match="in a row failed"):
        simulate({"fault": lambda number: 429 if number > PROBES else None}, rate=50, timeout=0.5)


def test_tokens_of_cut_streams_do_not_count(simulate):
    behaviour = {"fault": lambda n: "cut" if n > PROBES and n % 2 else None, "step_s": 0.002}
    window, server = simulate(behaviour, 1, seconds=0.5, new_tokens=20), simulate.server
    # Answers of 20 tokens alternate with ones that are cut after 11.
    assert window.tokens == approx(server.tokens_between(window.start_s, window.end_s) * 20 / 31)
    assert window.columns["errors"] in (server.faults, server.faults - 1)  # the last is abandoned
    assert "failed_requests" in window.flags


def test_refused_requests_neither_add_speed_nor_shorten_latency(simulate):
    window = simulate({"slots": 2, "queue": 0}, 8, seconds=0.5, new_tokens=40)
    assert window.columns["errors"] >= 6
    assert window.tokens / (window.end_s - window.start_s) == approx(2 / 0.005, rel=0.03)
    assert window.columns["latency_s"] == approx(40 * 0.005, rel=0.03)


def test_one_lost_request_is_counted_and_replaced(simulate):
    behaviour = {"fault": lambda number: "hang" if number == PROBES + 1 else None}
    window = simulate(behaviour, 2, seconds=0.4, new_tokens=20, timeout=0.5)
    assert (window.columns["errors"], window.columns["peak_batch"]) == (1, 2)


def test_a_wait_in_the_queue_may_outlast_the_timeout(simulate):
    window = simulate({"slots": 1}, 8, seconds=0.01, new_tokens=16, timeout=0.4)
    assert (window.columns["errors"], window.columns["ttft_ms"]) == (0, approx((7 * 16 + 1) * 5))


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_ends_a_window_at_once(mock):
    server = mock()
    options = ["--url", server.url, "--meter", "none", "--new-tokens", "4", "--window", "600"]
    command = [sys.executable, "-m", "energy", "run", "--backend", "server", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for waited in count():
                if server.numbered > PROBES + 2:
                    break
                assert process.poll() is None and waited < 2000
                sleep(0.05)
            process.send_signal(signal.SIGINT)
            stderr = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert "--resume" in stderr
    assert "Traceback" not in stderr and "Task" not in stderr

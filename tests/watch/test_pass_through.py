"""`energy watch --listen`, between real sockets."""

import gzip
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from queue import Queue
from time import sleep

import pandas as pd
import psutil
import pytest
from pytest import approx

from energy.errors import EnergyError
from energy.settings import Settings
from energy.watch.attribution import Attribution
from energy.watch.feed import Listen
from energy_backends.address import Address
from energy_backends.feeds import answer as answers
from energy_backends.feeds import passing
from energy_backends.feeds.answer import Answer, Exchange
from energy_backends.feeds.relay import Relay
from fakes.openai_server import free_port

REQUEST = b"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}"
USAGE = {"prompt_tokens": 30, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 8}}
DONE = {"model": "m", "done": True, "prompt_eval_count": 30, "eval_count": 4, "eval_duration": 5e8}


def chunked(kind, pieces, more=b""):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\nTransfer-Encoding: chunked\r\n%s\r\n"
    return [head % (kind, more), *(b"%x\r\n%s\r\n" % (len(p), p) for p in pieces), b"0\r\n\r\n"]


def compact(event):
    return json.dumps(event, separators=(",", ":")).encode()


def sse(*events):
    return chunked(b"text/event-stream", [b"data: %s\r\n\r\n" % compact(e) for e in events])


def whole(document, more=b"", pack=bytes):
    return chunked(b"application/json", [pack(json.dumps(document, indent=1).encode())], more)


def delta(text="a", reason=None, **more):
    return {"model": "m", "choices": [{"delta": {"content": text}, "finish_reason": reason}]} | more


TOKENS = [delta(""), delta(), delta('"completion_tokens": 99'), delta()]
ANSWERS = {
    "stream": (sse(*TOKENS, delta("", "stop"), {"choices": [], "usage": USAGE}), (30, 8, 4)),
    "stream without usage": (sse(*TOKENS, delta("", "stop")), (None, 0, 3)),
    "running usage, cut": (sse(delta(), delta(usage=USAGE))[:-1], (30, 8, 4)),
    "llama.cpp's times": (
        sse(*TOKENS, delta("", "stop", timings={"prompt_n": 22, "cache_n": 8, "predicted_n": 4})),
        (30, 8, 4),
    ),
    "whole": (whole({"model": "m", "usage": USAGE}), (30, 8, 4)),
    "gzip": (
        whole({"model": "m", "usage": USAGE}, b"Content-Encoding: gzip\r\n", gzip.compress),
        (30, 8, 4),
    ),
    "after 100": ([b"HTTP/1.1 100 Continue\r\n\r\n", *whole(DONE)], (30, 0, 4)),
    "until closed": ([b"HTTP/1.0 200 OK\r\n\r\n", compact(DONE)], (30, 0, 4)),
    "reasoning beside": (whole({"model": "m", "usage": USAGE | {"total_tokens": 40}}), (30, 8, 10)),
    "embedding": (whole({"model": "m", "usage": {"prompt_tokens": 30}}), (30, 0, 0)),
    "ollama": (
        chunked(
            b"application/x-ndjson", [compact(e) + b"\n" for e in [{"done": False}] * 3 + [DONE]]
        ),
        (30, 0, 4),
    ),
    "responses": (
        sse(
            {"type": "response.output_text.delta"},
            {"response": {"model": "m", "usage": {"input_tokens": 30, "output_tokens": 4}}},
        ),
        (30, 0, 4),
    ),
    "messages": (
        sse(
            {
                "message": {
                    "model": "m",
                    "usage": {"input_tokens": 22, "cache_read_input_tokens": 8},
                }
            },
            {"type": "content_block_delta"},
            {"type": "message_delta", "usage": {"output_tokens": 4}},
        ),
        (30, 8, 4),
    ),
}


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_is_counted_however_it_is_cut_up(name, size):
    data, answer = b"".join(ANSWERS[name][0]), Answer(exchange := Exchange(0.0))
    for start in range(0, len(data), size):
        assert not answer.complete
        answer.add(data[start : start + size], 1.0)
    answer.finish()
    assert (exchange.prompt_tokens, exchange.cached_tokens, exchange.tokens) == ANSWERS[name][1]
    assert exchange.model == "m"


@pytest.fixture
def link():
    """A client's socket and the server's, with the relay between them."""
    with ExitStack() as stack:
        server, listen = socket.create_server(("127.0.0.1", 0)), Listen("127.0.0.1", free_port())
        address = Address.parse(f"127.0.0.1:{stack.enter_context(server).getsockname()[1]}", "", "")
        relay = stack.enter_context(closing(Relay(address, listen)))
        relay.start()
        client = stack.enter_context(socket.create_connection(listen, timeout=10))
        served = stack.enter_context(server.accept()[0])
        served.settimeout(10)
        yield relay, client, served, server, listen


def carry(sender, receiver, data):
    sending = threading.Thread(target=sender.sendall, args=(data,))
    sending.start()
    received = bytearray()
    while len(received) < len(data):
        received += receiver.recv(1 << 16) or pytest.fail("closed early")
    sending.join()
    assert received == data


def test_each_piece_arrives_unchanged_before_the_next_is_sent(link):
    relay, client, served, *_ = link
    carry(client, served, b"HEAD / HTTP/1.1\r\n\r\n")
    carry(served, client, b"HTTP/1.1 200 OK\r\nContent-Length: 17\r\n\r\n")
    for name in ("stream", "gzip", "ollama"):
        carry(client, served, REQUEST)
        for piece in ANSWERS[name][0]:
            carry(served, client, piece)
    carry(client, served, bytes(range(256)) * 40_000)
    assert [exchange.tokens for exchange in relay.exchanges] == [4, 4, 4]


@pytest.mark.parametrize(
    "pieces",
    [
        [b"not HTTP at all"],
        sse({"choices": 5}, {"usage": {"prompt_tokens": "x", "completion_tokens": []}}),
        chunked(b"text/event-stream", [b"data: {\xff\n\n", b"data: {}\n\n"]),
        whole({}, b"Content-Encoding: gzip\r\n"),
        whole({"text": "x" * 2000}),
    ],
)
def test_an_answer_that_cannot_be_counted_still_arrives(link, monkeypatch, pieces):
    relay, client, served, *_ = link
    monkeypatch.setattr(answers, "MOST_BYTES", 1000)
    for answer in (pieces, ANSWERS["whole"][0]):
        carry(client, served, REQUEST)
        for piece in answer:
            carry(served, client, piece)
    carry(client, served, b"GET / HTTP/1.1\r\n\r\n")
    assert [exchange.tokens for exchange in relay.exchanges] == [0, 4]
    assert (
        relay.exchanges[0].unread == pieces[0].startswith(b"HTTP") and not relay.exchanges[1].unread
    )


def test_a_client_that_leaves_ends_the_servers_work(link):
    relay, client, served, *_ = link
    carry(client, served, REQUEST)
    carry(served, client, b"".join(ANSWERS["stream"][0][:4]))
    assert not relay.stop()
    client.close()
    assert served.recv(1) == b""
    served.close()
    while not relay.stop():
        pass
    assert relay.exchanges[0].tokens == 2


def test_a_server_that_is_down_is_a_bad_gateway_and_a_taken_port_an_error(link):
    relay, _, _, server, listen = link
    server.close()
    with closing(HTTPConnection(*listen, timeout=10)) as again:
        again.request("POST", "/api/chat", b" " * 20_000_000)  # still being sent at the answer
        assert again.getresponse().status == 502
    with pytest.raises(EnergyError, match="already in use"):
        Relay(relay.server, listen)


@pytest.fixture
def counts_of(mock, monkeypatch):
    """The feed's counts for each second, of requests that are given as functions of the time."""
    clock = [0.0]
    monkeypatch.setattr(passing, "perf_counter", lambda: clock[0])
    settings = Settings(url=mock().url, meter=("estimate",))

    def call(seconds, *requests):
        found, exchanges = [], [Exchange(request["sent_s"]) for request in requests]
        with closing(passing.PassThroughFeed(settings, Listen("127.0.0.1", 0), print)) as feed:
            for clock[0] in map(float, range(seconds + 1)):
                for exchange, request in zip(exchanges, requests, strict=True):
                    if clock[0] - 1 < exchange.sent_s <= clock[0]:
                        feed._relay.exchanges.append(exchange)
                    vars(exchange).update(request["at"](clock[0]))
                feed.read()
                found += feed.settled(clock[0] == seconds)
        return found

    return call


def streamed(sent_s, start_s, end_s, model="m"):
    """Ten tokens a second, in chunks of two."""

    def at(now_s):
        chunks, last_s = int(5 * (min(now_s, end_s) - start_s)), min(now_s, end_s)
        seen = {"chunks": chunks, "first_s": start_s + 0.2, "last_s": last_s, "model": model}
        ended = {"ended_s": end_s, "prompt_tokens": 100, "output_tokens": 2 * chunks}
        return (seen if chunks > 0 else {}) | (ended if now_s >= end_s else {})

    return {"sent_s": sent_s, "at": at}


def unstreamed(sent_s, end_s, **more):
    ended = {"ended_s": end_s, "model": "m", "prompt_tokens": 100, "output_tokens": 20, **more}
    return {"sent_s": sent_s, "at": lambda now_s: ended if now_s >= end_s else {}}


def rises(counts, name):
    return pd.Series([one.values[name] for one in counts]).diff().tolist()[1:]


def test_tokens_fall_where_they_were_made_and_a_queued_request_is_in_no_batch(counts_of):
    counts = counts_of(8, streamed(0.5, 1, 4), streamed(0.6, 2, 4), streamed(0.7, 4, 6))
    assert rises(counts, "output_tokens") == approx([0, 10, 20, 20, 10, 10, 0, 0])
    assert rises(counts, "steps") == approx([0, 10, 10, 10, 10, 10, 0, 0])
    assert counts[-1].values["prompt_tokens"] == 300 and counts[-1].values["untimed_tokens"] == 0

    attribution, shares = Attribution(), []
    for one, joules in zip(counts, [50, 50 + 30, 100, 100, 100, 100, 100, 50, 50], strict=True):
        shares += attribution.add(one, 1.0, joules)
    # The 55 J before any token are shared by those that waited for one.
    first = 55 / 0.5 * (0.1 + 0.1 / 2 + 0.3 / 3), 55 / 0.5 * (0.1 / 2 + 0.3 / 3), 55 / 0.5 * 0.1
    expected = [200 + first[0], 100 + first[1], 200 + first[2]]
    assert [one["attributed_j"] for one in shares] == approx(expected, rel=1e-4)


def test_whole_answers_are_placed_by_the_servers_times_or_else_have_no_batch(counts_of):
    timed = counts_of(5, unstreamed(0.5, 3, decode_s=2), unstreamed(0.6, 5, decode_s=2))
    assert rises(timed, "output_tokens") == approx([0, 10, 10, 10, 10]) == rises(timed, "steps")
    untimed = counts_of(5, unstreamed(1, 3), unstreamed(1, 5))
    assert rises(untimed, "untimed_tokens") == approx([0, 15, 15, 0, 0])


def test_an_answer_that_shows_no_tokens_is_a_gap_and_an_abandoned_one_no_rest(counts_of):
    unread = {
        "sent_s": 0.5,
        "at": lambda now_s: {"ended_s": 1.5, "unread": True} if now_s > 1 else {},
    }
    abandoned = {"sent_s": 2.5, "at": lambda now_s: {"ended_s": 4.5} if now_s > 4 else {}}
    counts = counts_of(5, unread, abandoned)
    assert [one.gap for one in counts] == ["", "no_counters", "no_counters", "", "", ""]
    assert [one.values["running"] for one in counts[3:]] == [1, 1, 0]


def test_each_model_has_the_time_from_its_first_token_on(counts_of):
    counts = counts_of(
        7, streamed(0.5, 1, 2, "a"), streamed(1.5, 3, 5, "b"), streamed(4, 4, 6, "a")
    )
    models = [one.served.description.columns["model"] for one in counts]
    assert models == [None, "a", "a", "b", "b", "a + b", "a", "a"]


@pytest.mark.slow
def test_from_the_command_line_nothing_private_is_stored_and_an_end_waits_for_requests(mock):
    server, port, export = (
        mock(step_s=0.02, authorization="Bearer hunter2"),
        free_port(),
        free_port(),
    )
    options = ["--url", server.url, "--listen", port, "--export", export, "--meter", "estimate"]
    command = [
        sys.executable,
        "-m",
        "energy",
        "watch",
        *map(str, options),
        "--out=out",
        "--format=json",
    ]
    begun = Queue()

    def ask(tokens):
        body = {
            "prompt": "my secret",
            "max_tokens": tokens,
            "stream_options": {"include_usage": True},
        }
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as client:
            client.request(
                "POST", "/v1/completions", json.dumps(body), {"Authorization": "Bearer hunter2"}
            )
            answer = client.getresponse()
            begun.put(tokens)
            return answer.read().count(b" word")

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as watch:
        try:
            while "Recording to" not in (line := watch.stderr.readline()):
                assert line
            links = psutil.Process(watch.pid).net_connections()
            assert {c.laddr for c in links if c.status == "LISTEN"} == {
                ("127.0.0.1", port),
                ("127.0.0.1", export),
            }
            with ThreadPoolExecutor(4) as pool:
                assert list(pool.map(ask, [50] * 4)) == [50] * 4
                for _ in range(100):
                    sleep(0.3)
                    page = urllib.request.urlopen(f"http://127.0.0.1:{export}/metrics").read()
                    tokens = re.findall(rb"(?m)^energy_watch_output_tokens_total.* (.*)", page)
                    if sum(map(float, tokens)) == approx(200):
                        break
                assert sum(map(float, tokens)) == approx(200)
                last = pool.submit(ask, 150)
                while begun.get(timeout=30) != 150:
                    pass
                watch.send_signal(signal.SIGTERM)
                assert last.result() == 150
            found = json.loads(watch.communicate(timeout=60)[0])
        finally:
            with suppress(OSError):
                watch.kill()
    assert (found["output_tokens"], found["prompt_tokens"], found["model"]) == (
        350,
        15,
        "simulated",
    )
    assert found["attribution"]["requests"] == len(pd.read_csv("out/requests.csv")) == 5
    stored = "".join(path.read_text() for path in Path("out").glob("*.*"))
    assert not [word for word in ("hunter2", "secret", " word", "127.0.0.1") if word in stored]

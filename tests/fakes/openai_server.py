"""A simulated OpenAI-compatible server with continuous batching, whose speed is known.

Run as a program, it takes the fields of Behaviour as JSON, prints its port, and serves until its
standard input closes.
"""

import asyncio
import json
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

TEMPLATE_TOKENS = 7  # what the chat template adds to a prompt
MODEL = {"id": "simulated", "owned_by": "nobody"}


@dataclass
class Behaviour:
    step_s: float = 0.005  # one token for every running request
    prefill_s: float = 0.0  # all decoding pauses this long when requests are admitted
    slots: int = 1 << 20
    queue: int = 1 << 20  # a request that finds it full gets 429
    tokens_per_chunk: int = 1
    unsent: int = 0  # the first tokens of an answer, which are counted but not streamed
    reasoning: int = 0  # the first tokens, which are streamed as reasoning
    # From the counts of the prompt, the reasoning and the rest.
    counts: Callable[[int, int, int], dict] = lambda prompt, reasoning, rest: {
        "prompt_tokens": prompt,
        "completion_tokens": reasoning + rest,
    }
    natural: Callable[[str], int] = lambda prompt: 1 << 20  # the answer's length, if it may stop
    pages: dict[str, dict] = field(default_factory=dict)
    context: int = 1 << 20  # an answer is cut short here, with status 200
    routes: tuple[str, ...] = ("/v1/completions", "/v1/chat/completions")
    strict: bool = False  # refuses `ignore_eos`
    usage: bool = True
    authorization: str | None = None
    models: list[dict] = field(default_factory=lambda: [MODEL])
    fingerprint: str | None = None
    # From a request's number: a status, "cut", "stall", "hang", "error", "endless", or None.
    fault: Callable[[int], int | str | None] = lambda number: None
    message: str = "Simulated failure"
    counters: str | None = None  # `vllm` or `llamacpp`: it has that server's /metrics
    held_chunks: int = 1  # a proxy passes them on so many at a time
    lacking_route: int = 404
    prompt_context: int = 1 << 20  # a longer prompt is cut
    fails_past_eos: bool = False


class MockServer:
    """Serves on a free loopback port, from a thread; or on the caller's loop, at a Unix socket."""

    def __init__(self, loop=None, socket_path=None, **behaviour):
        self.behaviour = Behaviour(**behaviour)
        self.bodies, self.faults, self.connections = [], 0, 0
        self.numbered = 0  # requests so far, less those for one token, which only probe
        self.steps = []  # when each step ended, and the tokens that it made
        self.running, self.waiting = [], deque()
        self.strangers, self.strangers_tokens, self.stalled_until_s = 0, 0, 0.0
        self.made = self.booked = self.prompted = 0  # llama.cpp books tokens at an answer's end
        self._links, self._stepping = set(), False
        self._loop, self._clock = (
            loop or asyncio.new_event_loop(),
            loop.time if loop else perf_counter,
        )
        if loop:
            serving = loop.create_unix_server(lambda: _Link(self), socket_path, backlog=4096)
            self.listener = loop.run_until_complete(serving)
            return
        serving = self._loop.create_server(lambda: _Link(self), "127.0.0.1", 0, backlog=4096)
        self.listener = self._loop.run_until_complete(serving)
        self.port = self.listener.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def page(self, path):
        """The status and the body with which it answers a GET."""
        if path == "/metrics" and (kind := self.behaviour.counters):
            lines = [f"{kind}:prompt_tokens_total {self.prompted}"]
            if kind == "vllm":
                lines.append(f"vllm:generation_tokens_total {self.made + self.strangers_tokens}")
                lines.append(f"vllm:iteration_tokens_total_count {len(self.steps)}")
                lines.append(f"vllm:num_requests_running {len(self.running) + self.strangers}")
            else:
                booked = self.booked + (0 if self.strangers else self.strangers_tokens)
                running = sum(not link.transport.is_closing() for link in self.running)
                lines.append(f"llamacpp:tokens_predicted_total {booked}")
                lines.append(f"llamacpp:requests_processing {running + self.strangers}")
            return 200, "\n".join([*lines, ""]).encode()
        pages = self.behaviour.pages | {"/v1/models": {"data": self.behaviour.models}}
        return 200 if path in pages else 404, json.dumps(pages.get(path, {})).encode()

    def tokens_between(self, start_s, end_s):
        return sum(tokens for time_s, tokens in self.steps if start_s < time_s <= end_s)

    def close(self):
        def stop():
            self.listener.close()
            for link in list(self._links):
                link.transport.abort()
            self._loop.call_soon(self._loop.stop)

        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(stop)
            self._thread.join()
            self._loop.close()

    def admit(self, link):
        self.waiting.append(link)
        self._wake()

    def serve_strangers(self, number):
        """So many requests of another client are in every step from now on."""
        self.strangers = number
        self._wake()

    def _wake(self):
        if not self._stepping:
            self._stepping = True
            self._begin_step(self._loop.time())

    def _begin_step(self, due):
        """Steps are due at exact times, so a late one does not slow the server."""
        behaviour = self.behaviour
        if self.waiting and len(self.running) < behaviour.slots and behaviour.prefill_s:
            due += behaviour.prefill_s
            self._loop.call_at(due, self._decode, due)
        else:
            self._decode(due)

    def _decode(self, due):
        while self.waiting and len(self.running) < self.behaviour.slots:
            if not (link := self.waiting.popleft()).transport.is_closing():
                self.running.append(link)
        due = max(due, self.stalled_until_s) + self.behaviour.step_s
        self._loop.call_at(due, self._end_step, due)

    def _end_step(self, due):
        self.steps.append((self._clock(), len(self.running)))
        self.strangers_tokens += self.strangers
        self.running = [link for link in self.running if link.add_token()]
        self._stepping = bool(self.running or self.waiting or self.strangers)
        if self._stepping:
            self._begin_step(due)


class _Link(asyncio.Protocol):
    def __init__(self, server):
        self._server, self._behaviour = server, server.behaviour
        self._data, self._made, self._held = b"", 0, []

    def connection_made(self, transport):
        self.transport = transport
        self._server.connections += 1
        self._server._links.add(self)

    def connection_lost(self, error):
        self._server._links.discard(self)

    def data_received(self, data):
        self._data += data
        head, found, body = self._data.partition(b"\r\n\r\n")
        first, *lines = head.decode("latin-1").split("\r\n")
        headers = {name.lower(): value for name, _, value in (s.partition(": ") for s in lines)}
        if not first.startswith(("GET ", "POST ")):
            self._reply(400, b"{}")
        elif found and len(body) >= int(headers.get("content-length", 0)):
            self._route(first.split()[1].partition("?")[0], headers, body)

    def _route(self, path, headers, body):
        behaviour, server = self._behaviour, self._server
        if behaviour.authorization not in (None, headers.get("authorization")):
            return self._refuse(401, f"Wrong key: {headers.get('authorization')}")
        status, page = server.page(path)
        if status == 200:
            return self._reply(status, page)
        if path not in behaviour.routes:
            return self._refuse(behaviour.lacking_route if body else 404, "Not found")
        asked = json.loads(body)
        if behaviour.strict and "ignore_eos" in asked:
            return self._refuse(400, "Unknown field ignore_eos")
        server.bodies.append(asked)
        server.numbered += asked["max_tokens"] > 1
        self._fault = behaviour.fault(server.numbered)
        if behaviour.fails_past_eos and asked.get("ignore_eos") and asked["max_tokens"] > 1:
            self._fault = "error"
        if len(server.running) + len(server.waiting) >= behaviour.slots + behaviour.queue:
            self._fault = 429
        if isinstance(self._fault, int):
            server.faults += 1
            return self._refuse(self._fault, behaviour.message)
        self._chat = "messages" in asked
        prompt = (
            " ".join(turn["content"] for turn in asked["messages"])
            if self._chat
            else asked["prompt"]
        )
        self._prompt_tokens = len(prompt.split()) + 1 + self._chat * TEMPLATE_TOKENS
        self._prompt_tokens = min(self._prompt_tokens, behaviour.prompt_context)
        server.prompted += self._prompt_tokens
        self._tokens = min(asked["max_tokens"], behaviour.context - self._prompt_tokens)
        self._reason = "length"
        if not asked.get("ignore_eos") and behaviour.natural(prompt) < self._tokens:
            self._tokens, self._reason = behaviour.natural(prompt), "stop"
        self._running = asked["stream_options"].get("continuous_usage_stats")
        self._usage = behaviour.usage and asked["stream_options"]["include_usage"]
        self._token_event = self._event(" word" * min(behaviour.tokens_per_chunk, self._tokens))
        self.transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        )
        self._write(b": keepalive\n\n" + (self._event("") if self._chat else b""))
        if self._fault != "hang":
            server.admit(self)

    def add_token(self):
        """Says whether the request goes on."""
        if self.transport.is_closing():
            return False
        self._made += 1
        self._server.made += 1
        behaviour = self._behaviour
        if self._fault in ("cut", "stall", "error") and self._made > self._tokens // 2:
            self._server.faults += 1
            if self._fault == "error":
                self._write(_sse({"error": {"message": self._behaviour.message}}), last=True)
            elif self._fault == "cut":
                self.transport.close()
            return False
        if self._made < self._tokens or self._fault == "endless":
            if self._made % behaviour.tokens_per_chunk == 0 and self._made > behaviour.unsent:
                self._held.append(self._chunk())
            if len(self._held) >= behaviour.held_chunks:
                self._write(b"".join(self._held))
                self._held = []
            return True
        self._server.booked += self._made
        last = {"choices": [], "usage": self._counts(), "system_fingerprint": behaviour.fingerprint}
        ending = self._event("", self._reason) + (_sse(last) if self._usage else b"")
        self._write(b"".join([*self._held, self._chunk(), ending, b"data: [DONE]\n\n"]), last=True)
        return False

    def _chunk(self):
        if self._made <= self._behaviour.reasoning:
            return self._event(" word", field="reasoning_content")
        return self._event(" word") if self._running else self._token_event

    def _counts(self):
        reasoning = min(self._behaviour.reasoning, self._made)
        return self._behaviour.counts(self._prompt_tokens, reasoning, self._made - reasoning)

    def _event(self, text, reason=None, field="content"):
        said = {"delta": {"role": "assistant", field: text}} if self._chat else {"text": text}
        return _sse(
            {
                "id": "cmpl-0123456789abcdef0123456789abcdef",
                "object": "text_completion",
                "created": 1700000000,
                "model": "simulated",
                "choices": [{"index": 0, **said, "logprobs": None, "finish_reason": reason}],
                "usage": self._counts() if self._running else None,
            }
        )

    def _write(self, data, last=False):
        self.transport.write(b"%x\r\n%s\r\n%s" % (len(data), data, b"0\r\n\r\n" * last))
        if last:
            self.transport.close()

    def _refuse(self, status, message):
        self._reply(status, json.dumps({"error": {"message": message}}).encode())

    def _reply(self, status, body):
        head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        self.transport.write(head.encode() + body)
        self.transport.close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _sse(document):
    return f"data: {json.dumps(document)}\n\n".encode()


if __name__ == "__main__":
    print(MockServer(**json.loads(sys.argv[1])).port, flush=True)
    sys.stdin.read()

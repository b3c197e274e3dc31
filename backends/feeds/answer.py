"""Counting the tokens of one answer as its bytes go by. None of its text is kept."""

import json
import math
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import httptools

from ..engines.server.request import generated_tokens, holds_text, is_plain_token

MOST_BYTES = 64 << 20  # of one event, or of an answer that is not streamed
_STREAMS = (b"text/event-stream", b"application/x-ndjson")
_KEYS = count()


@dataclass(eq=False)
class Exchange:
    """One request with its answer. Its times are on the `perf_counter` clock."""

    sent_s: float
    key: int = field(default_factory=lambda: next(_KEYS))
    first_s: float = math.inf  # of its first and last chunk with a token
    last_s: float = math.inf
    ended_s: float = math.inf
    chunks: int = 0
    model: str = ""
    prompt_tokens: int | None = None  # these by the server's own count, if it gives one
    cached_tokens: int = 0
    output_tokens: int | None = None
    prefill_s: float | None = None
    decode_s: float | None = None
    unread: bool = False  # it was answered, in a form that shows no tokens

    @property
    def tokens(self) -> int:
        return self.chunks if self.output_tokens is None else self.output_tokens


class Answer:
    """Its `on_` methods are the HTTP parser's."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.complete, self._status = exchange, False, 0
        self._parser = httptools.HttpResponseParser(self)
        self._streams, self._rest, self._unread, self._now_s = False, bytearray(), b"", 0.0
        self._unpacker: Any = None

    def add(self, data: bytes, now_s: float) -> None:
        self._now_s = now_s
        self._parser.feed_data(data)

    def finish(self) -> None:
        """A server may put its counts into every event, and a body may end with its connection."""
        for line in (self._unread, bytes(self._rest)):
            if line.strip():
                self._take(line, counts_chunk=False)
        counted = self.exchange.tokens or self.exchange.prompt_tokens
        self.exchange.unread = self._status == 200 and self.complete and not counted

    def on_header(self, name: bytes, value: bytes) -> None:
        name, value = name.lower(), value.lower()
        if name == b"content-type":
            self._streams = value.startswith(_STREAMS)
        elif name == b"content-encoding" and value in (b"gzip", b"deflate"):
            self._unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self._rest += self._unpacker.decompress(data, MOST_BYTES) if self._unpacker else data
        if len(self._rest) > MOST_BYTES:
            raise ValueError("too long to count")
        if self._streams and (end := self._rest.rfind(b"\n")) >= 0:
            lines = bytes(self._rest[:end]).split(b"\n")
            del self._rest[: end + 1]
            for line in filter(None, lines):
                # Nearly every event is one more token, and to parse them all would delay others.
                if self.exchange.chunks and (
                    is_plain_token(line) or line.endswith(b'"done":false}')
                ):
                    self._count_chunk()
                    self._unread = line
                else:
                    self._take(line)

    def on_message_complete(self) -> None:
        self.complete = self._status >= 200  # as against "100 Continue"

    def _count_chunk(self) -> None:
        exchange = self.exchange
        exchange.first_s, exchange.last_s = min(exchange.first_s, self._now_s), self._now_s
        exchange.chunks += 1

    def _take(self, line: bytes, counts_chunk: bool = True) -> None:
        payload = line.removeprefix(b"data:").strip()
        if payload.startswith(b"{"):
            with suppress(Exception):  # the next event may be in order
                self._read(json.loads(payload.decode(errors="replace")), counts_chunk)

    def _read(self, event: dict[str, Any], counts_chunk: bool) -> None:
        exchange = self.exchange
        if counts_chunk and _has_token(event):
            self._count_chunk()
        # The Responses and Messages APIs wrap what the others have at the top.
        inner = [event[n] for n in ("response", "message") if isinstance(event.get(n), dict)]
        for said in (event, *inner):
            if isinstance(said.get("model"), str):
                exchange.model = exchange.model or said["model"][:200]
            if counts := _counts(said, exchange.chunks):
                self._unread = b""
                vars(exchange).update(counts)


def _has_token(event: dict[str, Any]) -> bool:
    if "done" in event:
        return not event["done"]
    if "choices" in event:
        return any(map(holds_text, event["choices"] or ()))
    return str(event.get("type")).endswith("delta") and "usage" not in event


def _counts(said: dict[str, Any], chunks: int) -> dict[str, float]:
    """In Ollama's words, OpenAI's or Anthropic's, with llama.cpp's times."""
    usage, times = said.get("usage") or {}, said.get("timings") or {}
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    read_apart = usage.get("cache_read_input_tokens") or 0
    prompt = usage.get("prompt_tokens", usage.get("input_tokens", said.get("prompt_eval_count")))
    output = usage.get("output_tokens", said.get("eval_count"))
    if usage.get("completion_tokens") is not None and prompt is not None:
        output = generated_tokens(usage, chunks)
    elif "prompt_n" in times and prompt is None:
        read_apart, prompt, output = (
            times.get("cache_n") or 0,
            times["prompt_n"],
            times["predicted_n"],
        )
    found = {
        "prompt_tokens": None if prompt is None else prompt + read_apart,
        "cached_tokens": details.get("cached_tokens") or read_apart or None,
        "output_tokens": output,
        "prefill_s": said.get("prompt_eval_duration", 0) / 1e9
        or times.get("prompt_ms", 0) / 1e3
        or None,
        "decode_s": said.get("eval_duration", 0) / 1e9
        or times.get("predicted_ms", 0) / 1e3
        or None,
    }
    return {name: value for name, value in found.items() if value is not None and 0 <= value < 1e9}

"""The counts of a server that has none, from the answers that are passed through.

An answer gives its counts at its end. So a second is settled only once every request that was open
in it has ended, and their tokens are then spread over the times of their chunks.
"""

import math
import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy.watch.feed import Counts, EndedRequest, Listen, Say, Served
from energy.watch.samples import COUNTERS, NO_COUNTERS, RESET

from ..engines.server.serving import allow_connections
from .answer import Exchange
from .relay import Relay
from .server import WatchedServer

LONGEST_S = 1800.0  # a request that takes longer is counted as far as it has come
QUEUED = 1e-6  # the weight of a request without a token yet, beside one that has some


@dataclass
class _Request:
    exchange: Exchange
    progress: list[tuple[float, int]] = field(default_factory=list)  # its chunks, at each reading
    ended_s: float = math.inf
    booked: dict[str, float] = field(default_factory=dict)

    def end(self, now_s: float) -> None:
        """Place its work in time: by each of `times_s`, it had `made` so many tokens."""
        x = self.exchange
        self.ended_s, self.tokens = min(x.ended_s, now_s), x.tokens
        # Chunks that come in a rush were held back, as a call of a tool is.
        streamed = x.chunks > 1 and x.last_s - x.first_s > (x.decode_s or 0) / 2
        self.timed = streamed or bool(x.decode_s) or self.tokens <= 1
        if streamed:
            step_s = (x.last_s - x.first_s) / (x.chunks - 1)
            inside = [point for point in self.progress if x.first_s < point[0] < x.last_s]
            points = [(max(x.first_s - step_s, x.sent_s), 0), *inside, (x.last_s, x.chunks)]
        else:
            points = [
                (max(self.ended_s - (x.decode_s or math.inf), x.sent_s), 0),
                (self.ended_s, 1),
            ]
        self.times_s, made = np.array(points, float).T
        self.made = made * self.tokens / made[-1]
        self.prefill_s = max(self.times_s[0] - (x.prefill_s or 0), x.sent_s)

    def book(self, time_s: float) -> dict[str, float]:
        """What it has added to the counters since the last call."""
        x, made = self.exchange, float(np.interp(time_s, self.times_s, self.made))
        by_now: dict[str, float] = {"output_tokens": made}
        if x.prompt_tokens is None:
            by_now["chunk_tokens"] = made
        elif time_s >= self.times_s[0]:
            by_now |= {"prompt_tokens": x.prompt_tokens, "cached_tokens": x.cached_tokens}
        before, self.booked = self.booked, by_now
        return {name: value - before.get(name, 0) for name, value in by_now.items()}


class PassThroughFeed:
    def __init__(self, settings: Settings, listen: Listen, say: Say) -> None:
        self._server = server = WatchedServer(settings, on_demand=True)
        if server.address.url.query or not re.fullmatch(r"(/v1|/api)?", server.address.path):
            raise UsageError(
                "--listen passes requests on unchanged, so --url cannot add a path to them.",
                "Give only its host and port, and keep the path in the clients' address.",
            )
        server.place()
        self._describe(set())
        self._requests, self._readings_s = list[_Request](), deque[float]()
        self._settled_s, self._totals = perf_counter(), dict.fromkeys(COUNTERS, 0.0)
        self._gone_s: set[float] = set()  # the readings at which the server had ended
        allow_connections()
        self._relay = Relay(server.address, listen)

    def read(self) -> float:
        now_s, begun = perf_counter(), self._relay.exchanges
        self._requests += [_Request(begun.popleft()) for _ in range(len(begun))]
        if self._server.is_gone():
            self._gone_s.add(now_s)
            with suppress(EnergyError):
                self._server.identify()
                self._server.place()
        for request in self._open():
            exchange = request.exchange
            request.progress.append((now_s, exchange.chunks))
            if exchange.ended_s <= now_s or now_s - exchange.sent_s > LONGEST_S:
                request.end(now_s)
            if exchange.model:
                self._server.worked(exchange.model)
        self.target = self._server.target
        self._readings_s.append(now_s)
        self._relay.start()  # now that no request can come before the first reading
        return now_s

    def settled(self, last: bool) -> list[Counts]:
        for request in self._open() if last else ():
            request.end(self._readings_s[-1])
        until_s = min((request.exchange.sent_s for request in self._open()), default=math.inf)
        counts = []
        while self._readings_s and self._readings_s[0] <= until_s:
            counts.append(self._counts(self._settled_s, self._readings_s[0]))
            self._settled_s = self._readings_s.popleft()
            self._requests = [r for r in self._requests if r.ended_s > self._settled_s]
        return counts

    def stop(self) -> bool:
        return self._relay.stop()

    def close(self) -> None:
        self._relay.close()

    def _open(self) -> list[_Request]:
        return [request for request in self._requests if request.ended_s == math.inf]

    def _describe(self, models: set[str]) -> None:
        self.served, self.target = Served(self._server.described(models)), self._server.target

    def _counts(self, start_s: float, end_s: float) -> Counts:
        """A request that came to nothing is in no batch, but the server is not at rest in it."""
        present = [r for r in self._requests if r.exchange.sent_s < end_s]
        requests = [r for r in present if r.tokens or r.exchange.prompt_tokens]
        totals, shares, batch = self._totals, *_sharing(requests, start_s, end_s)
        before = totals["output_tokens"]
        for request in requests:
            for name, more in request.book(end_s).items():
                totals[name] += more
        tokens = totals["output_tokens"] - before
        totals["sequence_steps"] += tokens
        totals["steps"] += tokens / batch
        if batch > 1 and not all(request.timed for request in requests):  # some may have queued
            totals["untimed_tokens"] += tokens
        working = (r.exchange.model for r in requests if shares[r.exchange.key] > 10 * QUEUED)
        if models := set(working) - {""}:
            self._describe(models)
        ended = [
            EndedRequest(x.key, r.ended_s - x.sent_s, x.prompt_tokens, r.tokens)
            for r in requests
            if r.ended_s <= end_s
            for x in [r.exchange]
        ]
        running = sum(request.ended_s > end_s for request in present)
        gap = NO_COUNTERS if any(request.exchange.unread for request in present) else ""
        gap = RESET if end_s in self._gone_s else gap
        self._gone_s.discard(end_s)
        return Counts(end_s, self.served, totals | {"running": running}, gap, shares, ended)


def _sharing(
    requests: list[_Request], start_s: float, end_s: float
) -> tuple[dict[int, float], float]:
    """Each request's share of the time, and the mean number that decoded while any did."""
    if not requests:
        return {}, 1.0
    spans_s = np.array(
        [(r.exchange.sent_s, r.prefill_s, r.times_s[0], r.times_s[-1], r.ended_s) for r in requests]
    ).clip(start_s, end_s)
    edges_s = np.unique(spans_s)
    lengths_s, middles_s = np.diff(edges_s), (edges_s[1:] + edges_s[:-1]) / 2
    sent, prefilling, decoding, done, ended = spans_s.T[..., None] < middles_s
    weights = (sent & ~ended) * QUEUED + (prefilling & ~done)
    shares = (weights / np.maximum(weights.sum(axis=0), QUEUED)) @ lengths_s / (end_s - start_s)
    batches = (decoding & ~done).sum(axis=0)
    decoded_s = lengths_s @ (batches > 0)
    by_key = {r.exchange.key: share for r, share in zip(requests, shares.tolist(), strict=True)}
    return by_key, float(lengths_s @ batches / decoded_s) if decoded_s else 1.0

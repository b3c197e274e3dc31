"""The requests in flight, and the watch for a server that has stalled or only fails."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from time import perf_counter
from typing import Any, TypeVar

from energy.errors import EnergyError

from .client import Client
from .dialect import Dialect, Prompt, tagged
from .request import Failure, Request

TICK_S = 0.05
FAILING_S = 5.0  # give up once every request sent over this long has failed...
FAILURES = 3  # ...and there were this many

T = TypeVar("T")


class Traffic:
    def __init__(self, client: Client) -> None:
        self._client, self._timeout_s = client, client.timeout_s
        self.in_flight: dict[Request, asyncio.Task[None]] = {}  # the oldest first
        self.ended: list[Request] = []  # answered or failed; not those that we abandoned
        self.on_end: Callable[[Request], None] = lambda _: None
        self.late_s: list[float] = []  # how late the event loop woke for each tick
        self._failures: list[Request] = []  # since the last answer
        self._answer_heard_s = self._answer_sent_s = 0.0  # the latest of all answers

    async def watching(self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work, unless the server gives cause to stop. No request outlives it."""
        async with self._client.connected():
            working, watch = asyncio.create_task(work), asyncio.create_task(self._watch())
            try:
                await asyncio.wait([working, watch], return_when=asyncio.FIRST_COMPLETED)
                if not working.done():
                    await watch
                return working.result()
            finally:
                self.on_end = lambda _: None
                tasks = [working, watch, *self.in_flight.values()]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def send(self, dialect: Dialect, prompt: Prompt, new_tokens: int) -> Request:
        request = Request(perf_counter(), max_tokens=new_tokens)
        asking = self._client.stream(request, dialect.route, dialect.body(prompt, new_tokens))
        self.in_flight[request] = task = asyncio.create_task(asking)
        task.add_done_callback(lambda _: self._end(request))
        return request

    async def ask(self, dialect: Dialect, prompt: Prompt, new_tokens: int) -> Request:
        """One request on its own. Raises its Failure."""
        request = self.send(dialect, prompt, new_tokens)
        await asyncio.wait([self.in_flight[request]])
        if request.failure:
            self._failures.clear()
            raise request.failure
        return request

    async def finish(self, needed: Callable[[Request], bool]) -> None:
        """Wait for the needed requests, and abandon the others."""
        self.on_end = lambda _: None
        for request, task in self.in_flight.items():
            if not needed(request):
                task.cancel()
        if self.in_flight:
            await asyncio.wait(self.in_flight.values())

    def oldest_s(self, now_s: float) -> float:
        """When the oldest request in flight was sent; now, if there is none."""
        return next((request.sent_s for request in self.in_flight), now_s)

    def _end(self, request: Request) -> None:
        task = self.in_flight.pop(request)
        if task.cancelled():
            if not request.failure:
                return
        elif error := task.exception():
            unknown = Failure(f"A request failed with {type(error).__name__}.")
            request.failure = error if isinstance(error, Failure) else unknown
        request.ended_s = perf_counter()
        self.ended.append(request)
        if request.failure:
            self._failures.append(request)
        else:
            self._failures.clear()
            self._answer_heard_s = request.ended_s
            self._answer_sent_s = max(self._answer_sent_s, request.sent_s)
        self.on_end(request)

    async def _watch(self) -> None:
        paused_s = 0.0  # while the client itself stands still, the server only seems silent
        while True:
            due_s = perf_counter() + TICK_S
            await asyncio.sleep(TICK_S)
            now_s = perf_counter()
            self.late_s.append(now_s - due_s)
            self._check_failures(now_s)
            if now_s - due_s > self._timeout_s / 4:
                paused_s = now_s
            if now_s - max(self.oldest_s(now_s), paused_s) > self._timeout_s:
                self._check_silence(now_s)

    def _check_failures(self, now_s: float) -> None:
        if not self._failures:
            return
        last = self._failures[-1].failure
        assert last
        if last.status in (401, 403):
            raise last
        # A request that is still in flight may yet succeed.
        failing_s = self.oldest_s(now_s) - self._failures[0].ended_s
        if len(self._failures) >= FAILURES and failing_s > min(FAILING_S, self._timeout_s):
            count = len(self._failures)
            raise EnergyError(f"{last.cause} {count} requests in a row failed.", last.remedy)

    def _check_silence(self, now_s: float) -> None:
        begun = [request for request in self.in_flight if request.chunks_s]
        heard_s = max([self._answer_heard_s, *(request.heard_s for request in begun)])
        if now_s - heard_s > self._timeout_s:
            raise self._client.stalled()
        # Waiting in a queue is no fault, until much later requests have been served first.
        served_to_s = max([self._answer_sent_s, *(request.sent_s for request in begun)])
        for request, task in self.in_flight.items():
            if (now_s if request.chunks_s else served_to_s) - request.heard_s > self._timeout_s:
                request.failure = Failure("The server left a request unanswered.")
                task.cancel()


def with_traffic(client: Client, work: Callable[[Traffic], Coroutine[Any, Any, T]]) -> T:
    """Wait for work that streams its requests through a Traffic of its own."""
    traffic = Traffic(client)
    return _in_own_loop(traffic.watching(work(traffic)))


def probe(client: Client, dialect: Dialect) -> Request:
    """One token, where only the fact of an answer matters. Raises the request's Failure."""
    return with_traffic(client, lambda traffic: traffic.ask(dialect, tagged("Name a river."), 1))


def _in_own_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run on a thread of its own, since a notebook's main thread already has an event loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1, "energy-client") as thread:
            try:
                running = thread.submit(loop.run_until_complete, task)
                while not running.done():
                    wait([running], 0.5)  # Ctrl-C does not end an endless wait on Windows
            finally:
                loop.call_soon_threadsafe(task.cancel)
        return running.result()
    finally:
        loop.close()

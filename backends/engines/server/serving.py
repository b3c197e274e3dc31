"""The workload `serve`, on any OpenAI-compatible server. Batch means concurrent requests."""

import asyncio
import logging
import math
import sys
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from random import Random
from time import perf_counter
from typing import Any

from energy.backend import Conditions, Description, Facts, Pace, Visit, Window
from energy.errors import EnergyError
from energy.settings import Settings
from energy.settings.batches import LARGEST

from ...address import Address
from .client import Client
from .discover import discover, share_on_gpu
from .figures import window_of
from .fitted_prompts import FittedPrompts
from .loads import LoadInterval, hold_concurrency, hold_rate, until_reported
from .other_clients import OtherClients
from .own_prompts import OwnPrompts, text_of
from .request import Request
from .traffic import Traffic, probe, with_traffic

OTHER_FILES = 128  # kept free for the run folder and the meters
BYTES_PER_TOKEN, TEMPLATE_TOKENS = 2, 128  # generous; prose has about four bytes to a token
SHORT_PROMPT = 0.8  # of --prompt-tokens
CUT_SHARE = 0.1  # of natural answers; if --new-tokens cuts more, the user is told


class Serving:
    """Made before the server is reached, so that it refuses what it can before a long start."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._rng = Random(settings.seed)
        self._own = OwnPrompts(settings.prompts, settings.seed) if settings.prompts else None
        self._warned = False
        self._most_in_flight = allow_connections()
        if settings.batch and not settings.rate:
            self._check_batch(max(settings.batch))

    @property
    def context_tokens(self) -> int:
        """What one request may need, for sizing a server before its tokenizer can be asked."""
        if not self._own:
            return self._settings.prompt_tokens + self._settings.new_tokens
        longest = len(text_of(self._own.longest).encode(errors="replace")) // BYTES_PER_TOKEN
        return TEMPLATE_TOKENS + longest + self._settings.new_tokens

    def attach(
        self, address: Address, model: str | None = None, shared: bool = False
    ) -> Description:
        """Get to know the server. One that we started has a single model, and is not `shared`."""
        settings = replace(self._settings, model=model)
        self._client = Client(address, settings.timeout)
        self._server = discover(self._client, settings, self._own)
        self._others = OtherClients(self._client) if shared else None
        stated: Facts = {
            "device": settings.device,
            "precision": settings.precision,
            "params_b": settings.params,
        }
        columns = self._server.columns | {k: v for k, v in stated.items() if v is not None}
        counted, wanted = self._server.alone.prompt_tokens, settings.prompt_tokens
        if short := not self._own and counted < SHORT_PROMPT * wanted:
            logging.getLogger("energy").warning(
                f"Prompts came out at {counted:,} tokens, not {wanted:,}: the server cuts them. "
                "Give it more context, or lower --prompt-tokens."
            )
        return Description(
            columns,
            flags=frozenset({"short_prompt"} if short else ()),
            facts=self._server.facts,
            remedies={"queued": self._server.more_slots},
        )

    def share_on_gpu(self) -> float | None:
        server = self._server
        return (
            share_on_gpu(self._client, server.dialect.model) if server.engine == "ollama" else None
        )

    def conditions(self) -> Conditions:
        served = self._others and self._others.were_served()
        return Conditions(frozenset({"other_client"} if served else ()))

    def pace(self, batch: int) -> Pace:
        alone = self._server.alone
        first_s = alone.chunks_s[0] - alone.sent_s
        return Pace(first_s, (self._server.alone_s - first_s) / self._settings.new_tokens)

    def window(self, visit: Visit) -> Window:
        self._check_batch(visit.batch or 0)
        if isinstance(prompts := self._server.prompts, FittedPrompts):
            with suppress(EnergyError):  # the window judges a server that fails
                with_traffic(self._client, lambda traffic: prompts.stock(traffic, visit.batch or 1))
        window = with_traffic(self._client, lambda traffic: self._measure(traffic, visit))
        # A server notices an abandoned request only when it comes to it. Once one more has been
        # through the queue, none is left to load the next window. If it fails, so will that one.
        with suppress(EnergyError):
            probe(self._client, self._server.dialect)
        return window

    async def _measure(self, traffic: Traffic, visit: Visit) -> Window:
        server, new_tokens = self._server, self._settings.new_tokens

        def send() -> Request:
            return traffic.send(server.dialect, server.prompts.draw(), new_tokens)

        def hold(visit: Visit) -> Coroutine[Any, Any, LoadInterval]:
            if visit.batch:
                return hold_concurrency(traffic, send, visit, server.alone_s)
            return hold_rate(traffic, send, visit, server.alone_s, self._most_in_flight, self._rng)

        if visit.warming:  # a lead-in without end, which is broken off
            holding = asyncio.create_task(hold(replace(visit, lead_in_s=math.inf)))
            try:
                await until_reported(visit, began_s := perf_counter())
            finally:
                holding.cancel()
                await asyncio.wait([holding])
            return Window(began_s, perf_counter(), 0)
        interval = await hold(visit)
        # Token counts come at an answer's end, so wait for those with tokens in the window.
        streams = any(request.streamed for request in traffic.ended)

        def needed(request: Request) -> bool:
            if visit.batch and self._others and self._others.can_tell:
                return True  # what the server made of an abandoned one would not be known
            if not streams:
                return request.sent_s < interval.end_s
            return bool(request.chunks_s) and request.chunks_s[0] <= interval.end_s

        await traffic.finish(needed)
        if self._own:
            self._warn_if_cut([request for request in traffic.ended if not request.failure])
        natural = bool(self._own)
        return window_of(interval, traffic.ended, traffic.late_s, new_tokens, natural, server.alone)

    def _warn_if_cut(self, answers: list[Request]) -> None:
        most = self._settings.new_tokens
        cut = sum(answer.new_tokens >= most for answer in answers)
        if cut > CUT_SHARE * len(answers) and not self._warned:
            self._warned = True
            logging.getLogger("energy").warning(
                f"{cut} of {len(answers)} answers were cut at {most} tokens. "
                "Raise --new-tokens for their natural length."
            )

    def _check_batch(self, batch: int) -> None:
        if batch > self._most_in_flight:
            raise EnergyError(
                f"Batch {batch:,} needs more than the {self._most_in_flight:,} connections "
                "that this process may open.",
                "Raise the hard limit on open files (`ulimit -Hn`), or lower --batch.",
            )


def allow_connections() -> int:
    """Raise our limit on open files, which is 256 on macOS. Gives the connections it allows."""
    if sys.platform == "win32":
        return LARGEST
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (LARGEST + OTHER_FILES, hard, 10_240):  # older macOS allows only the last
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
                break
    return LARGEST if soft < 0 else min(soft - OTHER_FILES, LARGEST)

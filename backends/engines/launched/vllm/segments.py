"""Windows of whole segments in lock-step, confirmed by vLLM's own counters."""

import json
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import count
from time import perf_counter
from typing import NamedTuple

import numpy as np

from energy.backend import Pace, Visit, Window
from energy.errors import EnergyError, TooLarge
from energy.settings import Settings
from energy.sweep.steady import seconds_of
from energy.workloads import workload_of

from ...prompts.tokens import NaturalTokens
from ..process import LaunchedServer
from .inside.energy_gate import SEGMENT, SIZE
from .report import Report, printed

AHEAD_S = 0.1  # of work waits at the gate, besides the next segment...
MOST_IN_FLIGHT = 16  # ...in at most this many
SHORT_STEPS = 32  # a segment's, where only a moment's work is wanted
EXTRA_SEGMENTS = 3  # of a visit: the lead-in, the one after the window, and the one sent ahead
IDLE_SHARE = 0.02  # of a window; more is flagged


class Counts(NamedTuple):
    generated: float
    prefilled: float  # prompt tokens that were computed, as against found in the cache
    steps: float  # those that gave a token
    preempted: float


class Segments:
    def __init__(self, server: LaunchedServer, report: Report, settings: Settings) -> None:
        self._server, self._report = server, report
        prompts = NaturalTokens(self._encode, settings.seed)
        self.prompt_set = prompts.name
        self._prompt = cache(lambda sequence: prompts.ids(sequence, self.prompt_tokens))
        self._workload = workload_of(settings.workload)
        self._numbers = count()
        self.new_tokens = settings.new_tokens if self._workload.generates else 1
        self.prompt_tokens = settings.prompt_tokens
        if self._workload.decode_only:
            self.prompt_tokens = report.rewindable(settings.prompt_tokens)

    def check_rewind(self) -> None:
        """With one sequence the cache has room, so a second prefill is the model's doing."""
        prompts = self._prompts(1)
        self._run(prompts, 1, 2)
        before = self._counts()
        self._run(prompts, 1, 2)
        if (prefilled := self._counts(since=before).prefilled) != 1:
            raise EnergyError(
                f"vLLM's cache cannot rewind this model: it prefilled {prefilled:g} tokens again.",
                "Use `--workload request` or `serve`, which include the prefill.",
            )

    def pace(self, batch: int) -> Pace:
        self._check_limits(batch)
        prompts, steps = self._prompts(batch), min(SHORT_STEPS, self.new_tokens)
        self._run(prompts, batch, 1)
        first_s = seconds_of(lambda: self._run(prompts, batch, 1))
        rest_s = seconds_of(lambda: self._run(prompts, batch, steps)) - first_s
        unseen = self._prompts(1, first=batch)
        prefill_s = seconds_of(lambda: self._run(unseen, 1, 1))
        return Pace(prefill_s, max(rest_s, 0) / max(steps - 1, 1), extra_segments=EXTRA_SEGMENTS)

    def window(self, visit: Visit) -> Window:
        batch = visit.batch or 1
        self._check_limits(batch)
        prompts = self._prompts(batch)
        if self._workload.decode_only:
            self._run(prompts, batch, 1)
        if visit.warming:
            with self._steady(prompts, batch, min(SHORT_STEPS, self.new_tokens)) as ends:
                began_s = next(ends)
                while not visit.reported(began_s):
                    next(ends)
            return Window(began_s, perf_counter(), 0)
        before = self._counts()
        with self._steady(prompts, batch, self.new_tokens) as ends:
            lead_in_end_s = perf_counter() + visit.lead_in_s
            while next(ends) < lead_in_end_s:
                pass
            start_s, segments = visit.edge(), 1
            while next(ends) - start_s < visit.seconds:
                segments += 1
            end_s = visit.edge()
            while not visit.reported(end_s):
                next(ends)
        counts = self._counts(since=before)
        self._confirm(counts, batch)

        each = self.new_tokens if self._workload.generates else self.prompt_tokens
        idle_s = np.diff(np.clip(printed(self._server.log(), "idle") or [[0, 0]], start_s, end_s))
        starved = idle_s.sum() > IDLE_SHARE * (end_s - start_s)
        return Window(
            start_s,
            end_s,
            segments * batch * each,
            {"achieved_batch": counts.generated / counts.steps},
            frozenset({"client_limited"} if starved else ()),
        )

    @contextmanager
    def _steady(self, prompts: str, batch: int, steps: int) -> Iterator[Iterator[float]]:
        """Keep segments waiting at the gate, and give the time at which each one ends."""
        threads = ThreadPoolExecutor(MOST_IN_FLIGHT, "energy-vllm")
        flying: set[Future[None]] = set()
        self._sent = 0

        def ends() -> Iterator[float]:
            began_s, wanted = perf_counter(), 2
            for ended in count(1):
                while len(flying) < wanted:
                    flying.add(threads.submit(self._run, prompts, batch, steps))
                    self._sent += 1
                done = wait(flying, return_when=FIRST_COMPLETED).done.pop()
                flying.remove(done)
                done.result()
                now_s = perf_counter()
                wanted = min(2 + int(AHEAD_S * ended / (now_s - began_s)), MOST_IN_FLIGHT)
                yield now_s

        try:
            yield ends()
            for segment in flying:
                segment.result()
        finally:
            threads.shutdown(wait=False)  # after an error, they end with the server

    def _run(self, prompts: str, batch: int, new_tokens: int) -> None:
        gate = {SEGMENT: next(self._numbers), SIZE: batch}
        asked = {"max_tokens": new_tokens, "temperature": 0, "ignore_eos": True, "vllm_xargs": gate}
        body = f'{{"prompt": {prompts}, {json.dumps(asked)[1:]}'  # the prompts are encoded once
        self._server.fetch("/v1/completions", body.encode())

    def _prompts(self, batch: int, first: int = 0) -> str:
        prompts = [self._prompt(sequence) for sequence in range(first, first + batch)]
        return json.dumps(prompts, separators=(",", ":"))

    def _encode(self, text: str) -> list[int]:
        return list(self._server.post("/tokenize", {"prompt": text})["tokens"])

    def _counts(self, since: Counts | None = None) -> Counts:
        metrics = self._server.metrics()
        totals = np.array(
            [
                metrics.total("vllm:generation_tokens_total"),
                metrics.total("vllm:prompt_tokens_by_source_total", source="local_compute"),
                metrics.total("vllm:iteration_tokens_total_count"),
                metrics.total("vllm:num_preemptions_total"),
            ]
        )
        return Counts(*(totals - (since or 0)).tolist())

    def _check_limits(self, batch: int) -> None:
        report = self._report
        if batch > report.most_sequences:
            raise TooLarge(
                f"vLLM runs at most {report.most_sequences:,} sequences at once.",
                "Raise that with `--engine-option max-num-seqs=N`.",
            )
        one_step = batch * (1 if self._workload.generates else self.prompt_tokens)
        if batch > 1 and one_step > report.most_step_tokens:
            raise TooLarge(
                f"vLLM takes at most {report.most_step_tokens:,} tokens in a step.",
                "Raise that with `--engine-option max-num-batched-tokens=N`.",
            )

    def _confirm(self, counts: Counts, batch: int) -> None:
        """The counters cover the whole visit, so what holds for them holds for its window."""
        prompt = 1 if self._workload.decode_only else self.prompt_tokens
        # Prompts beyond one step's tokens are prefilled in later steps, beside those that decode.
        room = self._report.most_step_tokens
        late = 0 if batch * prompt <= room else batch * prompt // max(room - batch, 1)
        sequences, steps = self._sent * batch, self._sent * self.new_tokens
        crowded = (
            counts.preempted
            or counts.prefilled > sequences * prompt
            or counts.steps > steps + self._sent * late
        )
        if crowded:
            raise TooLarge(
                f"vLLM's cache cannot hold {batch:,} sequences at once.",
                "Lower --prompt-tokens or --new-tokens, or give it more memory or GPUs.",
            )
        sent = (sequences * self.new_tokens, sequences * prompt)
        if (counts.generated, counts.prefilled) != sent or counts.steps < steps:
            raise EnergyError(
                f"vLLM counted {counts.generated:,.0f} new and {counts.prefilled:,.0f} prompt "
                f"tokens in {counts.steps:,.0f} steps, "
                f"where {sent[0]:,} and {sent[1]:,} in {steps:,} were due.",
                "Leave out any --engine-option that changes how it decodes.",
            )

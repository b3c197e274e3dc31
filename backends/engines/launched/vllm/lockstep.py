"""Lock-step on vLLM: segments are sent ahead, and the gate starts each one's sequences together."""

import json
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import count
from time import perf_counter

import numpy as np

from energy.backend import Pace, Visit, Window
from energy.errors import EnergyError, TooLarge
from energy.settings import Settings
from energy.sweep.steady import seconds_of

from ...hub import check_context
from ..lockstep import NEW_TOKENS, PROMPT_TOKENS, STEPS, LockStep
from ..process import LaunchedServer
from .inside.energy_gate import SEGMENT, SIZE
from .report import Report, printed

AHEAD_S = 0.1  # of work waits at the gate, besides the next segment...
MOST_IN_FLIGHT = 16  # ...in at most this many
SHORT_STEPS = 32  # a segment's, where only a moment's work is wanted
EXTRA_SEGMENTS = 3  # of a visit: the lead-in, the one after the window, and the one sent ahead
IDLE_SHARE = 0.02  # of a window; more is flagged
PREEMPTIONS = "preemptions"


class GatedLockStep(LockStep):
    def __init__(self, server: LaunchedServer, settings: Settings, report: Report) -> None:
        super().__init__(server, settings, report.rewindable(settings.prompt_tokens))
        self._report, self._numbers = report, count()

    def encode(self, text: str) -> list[int]:
        return list(self.server.post("/tokenize", {"prompt": text})["tokens"])

    def read_counters(self) -> dict[str, float]:
        total = self.server.metrics().total
        return {
            PROMPT_TOKENS: total("vllm:prompt_tokens_by_source_total", source="local_compute"),
            NEW_TOKENS: total("vllm:generation_tokens_total"),
            STEPS: total("vllm:iteration_tokens_total_count"),  # those that gave a token
            PREEMPTIONS: total("vllm:num_preemptions_total"),
        }

    def try_out(self) -> None:
        """With one sequence the cache has room, so a second prefill is the model's doing."""
        tokens = self.prompt_tokens + self.new_tokens
        check_context(f"{self.settings.model} on this vLLM", self._report.context, tokens)
        if not self.workload.decode_only:
            return
        self._run(self._prompts(1), 1, 2)
        self.count_from_now()
        self._run(self._prompts(1), 1, 2)
        if (prefilled := self.counted()[PROMPT_TOKENS]) != 1:
            raise EnergyError(
                "Decode is measured from vLLM's prefix cache, which does not work for this model: "
                f"it prefilled {prefilled:g} tokens again.",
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
        window = super().window(visit)
        start_s, end_s = window.start_s, window.end_s
        idle_s = np.diff(np.clip(printed(self.server.log(), "idle") or [[0, 0]], start_s, end_s))
        flags = {"client_limited"} if idle_s.sum() > IDLE_SHARE * (end_s - start_s) else set()
        return replace(window, columns={"achieved_batch": self._achieved}, flags=frozenset(flags))

    def prepare(self, batch: int, visit: Visit) -> None:
        self._check_limits(batch)
        if self.workload.decode_only:
            self._run(self._prompts(batch), batch, 1)

    def hold(self, batch: int, visit: Visit) -> Window:
        steps = min(SHORT_STEPS, self.new_tokens) if visit.warming else self.new_tokens
        prompts, threads = self._prompts(batch), ThreadPoolExecutor(MOST_IN_FLIGHT, "energy-vllm")
        in_flight: set[Future[None]] = set()

        def segments() -> Iterator[None]:
            """Keeps some waiting at the gate, and yields as each one ends."""
            began_s, wanted = perf_counter(), 2
            for ended in count(1):
                while len(in_flight) < wanted:
                    in_flight.add(threads.submit(self._run, prompts, batch, steps))
                    self.expect(batch, steps)
                done = wait(in_flight, return_when=FIRST_COMPLETED).done.pop()
                in_flight.remove(done)
                done.result()
                wanted = min(2 + int(AHEAD_S * ended / (perf_counter() - began_s)), MOST_IN_FLIGHT)
                yield

        try:
            window = self.whole_segments(batch, visit, segments().__next__)
            for segment in in_flight:
                segment.result()
            return window
        finally:
            threads.shutdown(wait=False)  # after an error, they end with the server

    def confirm(self, batch: int, counted: dict[str, float]) -> None:
        # Prompts beyond one step's tokens are prefilled in later steps, beside those that decode.
        room, tokens = self._report.most_step_tokens, batch * self.computed_tokens
        late_steps = 0 if tokens <= room else tokens // max(room - batch, 1)
        segments = self.expected[PROMPT_TOKENS] // tokens
        if (
            counted[PREEMPTIONS]
            or counted[PROMPT_TOKENS] > self.expected[PROMPT_TOKENS]
            or counted[STEPS] > self.expected[STEPS] + segments * late_steps
        ):
            raise TooLarge(
                f"vLLM's KV cache cannot hold {batch:,} sequences at once.",
                "Lower --prompt-tokens or --new-tokens, or give it more memory or GPUs.",
            )
        super().confirm(batch, counted)
        self._achieved = counted[NEW_TOKENS] / counted[STEPS]

    def _run(self, prompts: str, batch: int, new_tokens: int) -> None:
        gate = {SEGMENT: next(self._numbers), SIZE: batch}
        asked = {"max_tokens": new_tokens, "temperature": 0, "ignore_eos": True, "vllm_xargs": gate}
        body = f'{{"prompt": {prompts}, {json.dumps(asked)[1:]}'  # the prompts are encoded once
        self.server.fetch("/v1/completions", body.encode())

    def _prompts(self, batch: int, first: int = 0) -> str:
        prompts = [self.prompt(sequence) for sequence in range(first, first + batch)]
        return json.dumps(prompts, separators=(",", ":"))

    def _check_limits(self, batch: int) -> None:
        report = self._report
        if batch > report.most_sequences:
            raise TooLarge(
                f"vLLM runs at most {report.most_sequences:,} sequences at once.",
                "Raise that with `--engine-option max-num-seqs=N`.",
            )
        one_step = batch * (1 if self.workload.generates else self.prompt_tokens)
        if batch > 1 and one_step > report.most_step_tokens:
            raise TooLarge(
                f"vLLM takes at most {report.most_step_tokens:,} tokens in a step.",
                "Raise that with `--engine-option max-num-batched-tokens=N`.",
            )

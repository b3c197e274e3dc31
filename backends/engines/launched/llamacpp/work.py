"""The lock-step workloads. One request holds the whole batch, so its sequences start together."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from energy.backend import Pace, Visit, Window
from energy.errors import EnergyError
from energy.settings import Settings
from energy.sweep.steady import steady_window
from energy.workloads import SERVE, workload_of

from ...prompts.tokens import NaturalTokens
from ..process import LaunchedServer

PACE_STEPS = 8
_COUNTERS = {
    "prompt tokens": "llamacpp:prompt_tokens_total",
    "new tokens": "llamacpp:tokens_predicted_total",
    "steps": "llamacpp:n_decode_total",
}
_GREEDY = {
    # A temperature of 0 gives the same tokens, but after a softmax over the whole vocabulary.
    "samplers": ["top_k"],
    "top_k": 1,
    "ignore_eos": True,
    "response_fields": ["id_slot", "timings", "tokens"],
    # A parser that reads nothing. Build 9222's own fails an answer that is not valid UTF-8.
    "chat_parser": '{"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}',
}
_USE_SERVE = f"Use `--workload {SERVE.name}`, which needs neither lock-step nor a rewind."

Answer = dict[str, Any]


class PrefilledAgain(EnergyError):
    """The model keeps a recurrent state or only a sliding window, so it cannot be rewound."""


class LockStep:
    """Sequence i lives in slot i: llama.cpp reads the weights once for each run of adjacent slots.

    For decode, the same request again is the rewind. The slot keeps all of the prompt but its last
    token, which is the segment's first input. The other workloads compute every prompt token.
    """

    def __init__(self, server: LaunchedServer, settings: Settings) -> None:
        self._server, self._settings = server, settings
        self._workload = workload_of(settings.workload)
        self._cached = self._workload.decode_only
        self._new_tokens = settings.new_tokens if self._workload.generates else 1
        prompts = NaturalTokens(self._encode, settings.seed)
        self.prompt_set = prompts.name
        self._prompt = cache(lambda slot: prompts.ids(slot, settings.prompt_tokens + self._cached))
        self._filled: set[int] = set()
        self._rehearsed: set[int] = set()
        self._expected: Counter[str] = Counter()

    def try_out(self) -> None:
        """Two segments, which find a model that cannot be rewound before anything is measured."""
        self._rehearse(1)
        self._segment(range(1), 1)

    def pace(self, batch: int) -> Pace:
        self._fill(range(batch))
        steps = min(PACE_STEPS, self._new_tokens + 1)
        prompts = [self._prompt(slot) for slot in range(batch)]
        timings = self._complete(prompts, steps, cache_prompt=False)[-1]["timings"]
        return Pace(timings["prompt_ms"] / 1e3 / batch, timings["predicted_ms"] / 1e3 / (steps - 1))

    def window(self, visit: Visit) -> Window:
        batch = visit.batch or 1
        if not visit.warming:
            self._rehearse(batch)
        self._prepare(batch, visit)
        self._count_from_now()
        window = self._steady(batch, visit)
        self._confirm(batch)
        return window

    def _count_from_now(self) -> None:
        self._before, self._expected = self._counters(), Counter()

    def _confirm(self, batch: int) -> None:
        after = self._counters()
        for name, expected in self._expected.items():
            done = after[name] - self._before[name]
            if abs(done - expected) > _rounding(after[name]):
                raise EnergyError(
                    f"{self._server.name} counted {done:,.0f} {name} at batch {batch}, "
                    f"where lock-step has {expected:,}.",
                    f"Check each --engine-option. {_USE_SERVE}",
                )

    def _rehearse(self, batch: int) -> None:
        """One whole segment, so that no shape is new in a window."""
        if batch not in self._rehearsed:
            self._fill(range(batch))
            self._segment(range(batch), self._new_tokens)
            self._rehearsed.add(batch)

    def _prepare(self, batch: int, visit: Visit) -> None:
        self._fill(range(batch))

    def _steady(self, batch: int, visit: Visit) -> Window:
        slots, new_tokens = range(batch), self._new_tokens
        if self._cached:
            return steady_window(visit, lambda n: self._segment(slots, n), new_tokens, batch)
        each = new_tokens if self._workload.generates else self._settings.prompt_tokens
        return steady_window(visit, lambda _: self._segment(slots, new_tokens), 1, batch * each)

    def _fill(self, slots: range) -> None:
        """A request that names no slot then finds the one that holds its prompt."""
        for slot in slots:
            if slot not in self._filled:
                self._prefill(slot)
                self._filled.add(slot)

    def _prefill(self, slot: int) -> None:
        # Two, because some builds abort on a recurrent state that is exactly one token ahead.
        self._complete(self._prompt(slot), 2, id_slot=slot, cache_prompt=False)

    def _segment(self, slots: range, new_tokens: int) -> None:
        self._decode(slots, [self._prompt(slot) for slot in slots], new_tokens)

    def _decode(
        self, slots: range, prompts: Sequence[list[int]], new_tokens: int, **more: object
    ) -> list[Answer]:
        answers = self._complete(prompts, new_tokens, cache_prompt=self._cached, **more)
        prompt_tokens = 1 if self._cached else self._settings.prompt_tokens
        for slot, answer in zip(slots, answers, strict=True):
            prompt_n, predicted_n = (answer["timings"][n] for n in ("prompt_n", "predicted_n"))
            if (answer["id_slot"], prompt_n, predicted_n) != (slot, prompt_tokens, new_tokens):
                again = answer["id_slot"] == slot and prompt_n > prompt_tokens
                raise (PrefilledAgain if again else EnergyError)(
                    f"Sequence {slot} computed {prompt_n} prompt and {predicted_n} new tokens in "
                    f"slot {answer['id_slot']}, not {prompt_tokens} and {new_tokens} in its own.",
                    _USE_SERVE,
                )
        self._expected["prompt tokens"] += len(slots) * prompt_tokens
        self._expected["new tokens"] += len(slots) * new_tokens
        if self._cached:  # long prompts take several steps
            self._expected["steps"] += new_tokens
        return answers

    def _complete(self, prompt: Sequence[object], new_tokens: int, **more: object) -> list[Answer]:
        body = _GREEDY | {"prompt": prompt, "n_predict": new_tokens} | more
        answer = self._server.post("/completion", body)
        return answer if isinstance(answer, list) else [answer]

    def _encode(self, text: str) -> list[int]:
        answer = self._server.post("/tokenize", {"content": text, "add_special": True})
        return list(answer["tokens"])

    def _counters(self) -> dict[str, float]:
        metrics = self._server.metrics()
        return {name: metrics.total(counter) for name, counter in _COUNTERS.items()}


def _rounding(counter: float) -> int:
    """The server prints its counters to six digits, so they are exact up to a million."""
    return int(10 ** (len(str(int(counter))) - 6)) if counter >= 1e6 else 0

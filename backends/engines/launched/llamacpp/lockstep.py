"""Lock-step on llama.cpp, which starts all the prompts of one request together."""

from collections.abc import Sequence
from typing import Any

from energy.backend import Pace, Visit, Window
from energy.errors import EnergyError
from energy.settings import Settings
from energy.sweep.steady import steady_window

from ..lockstep import NEW_TOKENS, PROMPT_TOKENS, STEPS, USE_SERVE, LockStep
from ..process import LaunchedServer

PACE_STEPS = 8
_COUNTERS = {
    PROMPT_TOKENS: "llamacpp:prompt_tokens_total",
    NEW_TOKENS: "llamacpp:tokens_predicted_total",
    STEPS: "llamacpp:n_decode_total",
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

Answer = dict[str, Any]


class PrefilledAgain(EnergyError):
    """The model keeps a recurrent state or only a sliding window, so it cannot be rewound."""


class SlotLockStep(LockStep):
    """Sequence i lives in slot i: the weights are read once for each run of adjacent slots."""

    def __init__(self, server: LaunchedServer, settings: Settings) -> None:
        super().__init__(server, settings, settings.prompt_tokens + 1)
        self._filled: set[int] = set()
        self._rehearsed: set[int] = set()

    def encode(self, text: str) -> list[int]:
        return list(self.server.post("/tokenize", {"content": text, "add_special": True})["tokens"])

    def read_counters(self) -> dict[str, float]:
        metrics = self.server.metrics()
        return {name: metrics.total(counter) for name, counter in _COUNTERS.items()}

    def rounding(self, total: float) -> int:
        """The server prints its counters to six digits, so they are exact up to a million."""
        return int(10 ** (len(str(int(total))) - 6)) if total >= 1e6 else 0

    def try_out(self) -> None:
        self._rehearse(1)
        self._segment(range(1), 1)

    def pace(self, batch: int) -> Pace:
        self._fill(range(batch))
        steps = min(PACE_STEPS, self.new_tokens + 1)
        prompts = [self.prompt(slot) for slot in range(batch)]
        timings = self._complete(prompts, steps, cache_prompt=False)[-1]["timings"]
        return Pace(timings["prompt_ms"] / 1e3 / batch, timings["predicted_ms"] / 1e3 / (steps - 1))

    def prepare(self, batch: int, visit: Visit) -> None:
        if not visit.warming:
            self._rehearse(batch)
        self._fill(range(batch))

    def hold(self, batch: int, visit: Visit) -> Window:
        slots, new_tokens = range(batch), self.new_tokens
        if self.workload.decode_only:
            return steady_window(visit, lambda n: self._segment(slots, n), new_tokens, batch)
        return self.whole_segments(batch, visit, lambda: self._segment(slots, new_tokens))

    def _rehearse(self, batch: int) -> None:
        """One whole segment, so that no shape is new in a window."""
        if batch not in self._rehearsed:
            self._fill(range(batch))
            self._segment(range(batch), self.new_tokens)
            self._rehearsed.add(batch)

    def _fill(self, slots: range) -> None:
        """A request that names no slot then finds the one that holds its prompt."""
        for slot in slots:
            if slot not in self._filled:
                self._prefill(slot)
                self._filled.add(slot)

    def _prefill(self, slot: int) -> None:
        # Two, because some builds abort on a recurrent state that is exactly one token ahead.
        self._complete(self.prompt(slot), 2, id_slot=slot, cache_prompt=False)

    def _segment(self, slots: range, new_tokens: int) -> None:
        self._decode(slots, [self.prompt(slot) for slot in slots], new_tokens)

    def _decode(
        self, slots: range, prompts: Sequence[list[int]], new_tokens: int, **more: object
    ) -> list[Answer]:
        cached, computed = self.workload.decode_only, self.computed_tokens
        answers = self._complete(prompts, new_tokens, cache_prompt=cached, **more)
        for slot, answer in zip(slots, answers, strict=True):
            prompt_n, predicted_n = (answer["timings"][n] for n in ("prompt_n", "predicted_n"))
            if (answer["id_slot"], prompt_n, predicted_n) != (slot, computed, new_tokens):
                again = answer["id_slot"] == slot and prompt_n > computed
                raise (PrefilledAgain if again else EnergyError)(
                    f"Sequence {slot} computed {prompt_n} prompt and {predicted_n} new tokens in "
                    f"slot {answer['id_slot']}, not {computed} and {new_tokens} in its own.",
                    USE_SERVE,
                )
        self.expect(len(slots), new_tokens)
        return answers

    def _complete(self, prompt: Sequence[object], new_tokens: int, **more: object) -> list[Answer]:
        body = _GREEDY | {"prompt": prompt, "n_predict": new_tokens} | more
        answer = self.server.post("/completion", body)
        return answer if isinstance(answer, list) else [answer]

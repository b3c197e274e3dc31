"""The loops that are measured. Each serves every batch size alike, batch 1 included."""

from abc import ABC, abstractmethod
from typing import Any

import mlx.core as mx

from energy.errors import EnergyError

from .cache import Cache

PASS_TOKENS = 2048  # prompts to decode from are read in passes of this many, to bound the memory
REWIND_ERROR = 0.01  # relative; the same kernels on the same input should agree exactly


class MlxWork(ABC):
    """Steps that are queued one ahead, so that the device never waits for Python."""

    segment_steps: int
    tokens_per_step: int

    def __init__(self, model: Any) -> None:
        self._model = model
        self._queued: list[Any] = []
        self._expected = 0
        self._counted = mx.array(0, mx.int64)
        self._finite = mx.array(True)

    @abstractmethod
    def run(self, steps: int) -> Any:
        """Rewind and do these steps; the last may still be running. Gives its logits."""

    def warm_up(self) -> None:
        """Do a whole segment, so that no kernel is built and no cache grows in a window."""
        self.run(self.segment_steps)
        self.finish()

    def finish(self) -> None:
        """Wait for the device, and check what it has done."""
        mx.eval(self._counted, self._finite)  # `synchronize` alone does not run lazy work
        mx.synchronize()
        if not self._finite.item():
            raise EnergyError(
                "The model's logits are NaN or infinite, so its power draw would mean nothing.",
                "Try `--dtype bfloat16` or `--dtype float32`.",
            )
        if self._counted.item() != self._expected:
            raise EnergyError(
                f"The model generated {self._counted.item()} tokens instead of {self._expected}.",
                "This model does not run in batches with mlx-lm; choose another.",
            )

    def _choose(self, logits: Any, *also: Any) -> Any:
        """Queue the choice of each sequence's next token, then wait for the step before."""
        token = mx.argmax(logits, axis=-1, keepdims=True)
        mx.async_eval(token, *also)
        mx.eval(self._queued)
        self._queued = [token]
        return token

    def _count(self, tokens: list[Any], logits: Any, expected: int) -> None:
        self._expected += expected
        self._counted = self._counted + (mx.concatenate(tokens) < logits.shape[-1]).sum()
        # A NaN stays in the cache, so the last logits speak for the steps before.
        self._finite = self._finite & mx.isfinite(logits.max())
        mx.async_eval(self._counted, self._finite)


class MlxDecode(MlxWork):
    """Greedy decoding. The last column of `tokens` is the first input, and the rest the prompt."""

    def __init__(self, model: Any, tokens: Any, new_tokens: int) -> None:
        super().__init__(model)
        self.segment_steps, self.tokens_per_step = new_tokens, len(tokens)
        prompts, self._first = tokens[:, :-1], tokens[:, -1:]
        self._cache = Cache(model, prompts.shape[1] + new_tokens)
        for some in _passes(prompts):
            _fill(model, some, self._cache)
        self._cache.mark()

    def run(self, steps: int) -> Any:
        self._cache.rewind()
        tokens = [self._first]
        for _ in range(steps):
            logits = self._model(tokens[-1], cache=self._cache.layers)[:, -1]
            tokens.append(self._choose(logits))
        self._count(tokens[1:], logits, steps * self.tokens_per_step)
        return logits

    def warm_up(self) -> None:
        first = self.run(1).astype(mx.float32)
        super().warm_up()
        again = self.run(1).astype(mx.float32)
        self.finish()
        if mx.linalg.norm(again - first) > REWIND_ERROR * mx.linalg.norm(first - first.mean()):
            raise EnergyError(
                "This model's cache cannot be reset to decode from the same prompt again.",
                "Serve it with `mlx_lm.server`, and measure that with `--url`.",
            )


class MlxPrefill(MlxWork):
    """One pass over whole prompts, which fills a new cache and chooses the first new token."""

    segment_steps = 1

    def __init__(self, model: Any, prompts: Any) -> None:
        super().__init__(model)
        self._prompts = prompts
        self.tokens_per_step = prompts.size

    def run(self, steps: int) -> Any:
        for _ in range(steps):
            cache = Cache(self._model, self._prompts.shape[1])
            logits = _last_logits(self._model, self._prompts, cache)
            self._count([self._choose(logits, cache.arrays())], logits, len(self._prompts))
        return logits


class MlxRequest(MlxWork):
    """A step is a batch of whole requests: a new cache, a prefill, and decoding to the end."""

    segment_steps = 1

    def __init__(self, model: Any, prompts: Any, new_tokens: int) -> None:
        super().__init__(model)
        self._passes, self._new_tokens = _passes(prompts), new_tokens
        self._length = prompts.shape[1] + new_tokens
        self.tokens_per_step = len(prompts) * new_tokens

    def run(self, steps: int) -> Any:
        for _ in range(steps):
            cache = Cache(self._model, self._length)
            for some in self._passes[:-1]:
                _fill(self._model, some, cache)
            logits = _last_logits(self._model, self._passes[-1], cache)
            tokens = [self._choose(logits)]
            while len(tokens) < self._new_tokens:
                logits = self._model(tokens[-1], cache=cache.layers)[:, -1]
                tokens.append(self._choose(logits))
            self._count(tokens, logits, self.tokens_per_step)
        return logits


def _passes(prompts: Any) -> list[Any]:
    length = max(PASS_TOKENS // len(prompts), 1)
    return [prompts[:, start : start + length] for start in range(0, prompts.shape[1], length)]


def _fill(model: Any, tokens: Any, cache: Cache) -> None:
    model(tokens, cache=cache.layers)
    mx.eval(cache.arrays())  # the logits are not asked for, so never computed


def _last_logits(model: Any, tokens: Any, cache: Cache) -> Any:
    if parts := trunk_and_head(model):
        trunk, head = parts
        return head(trunk(tokens, cache=cache.layers)[:, -1:])[:, -1]
    return model(tokens, cache=cache.layers)[:, -1]


def trunk_and_head(model: Any) -> tuple[Any, Any] | None:
    """A model's two halves, where it has the usual ones.

    The whole model would give logits for every position, of which a prefill needs only the last.
    """
    text = getattr(model, "language_model", model)
    trunk = getattr(text, "model", None)
    tied = getattr(getattr(trunk, "embed_tokens", None), "as_linear", None)
    head = getattr(text, "lm_head", tied)
    return None if trunk is None or head is None else (trunk, head)

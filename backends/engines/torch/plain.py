"""Every text workload on transformers' own forward pass, for any causal language model."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor

from energy.errors import EnergyError

from .model import Model
from .work import PREFILL_TOKENS, Decode, Text, Work

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")  # by model and version


class ForwardPass:
    """Calls a model for its last logits, under the names that it has for things."""

    def __init__(self, model: Model) -> None:
        self.model = model
        accepted = inspect.signature(model.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self._cache_name = next((name for name in _CACHE_NAMES if name in accepted), "")

    def __call__(self, tokens: Tensor, cache: Any = None) -> tuple[Tensor, Any]:
        given = {} if cache is None else {self._cache_name: cache}
        output = self.model(input_ids=tokens, use_cache=True, **self._options, **given)
        cache = output.get(self._cache_name)
        if cache is None:
            raise unrewindable("it does not return its cache")
        return output.logits[:, -1], cache

    def cache_sizes(self) -> tuple[int, int]:
        """The bytes that a cache takes for each token, and for each sequence besides."""
        tokens = torch.ones(1, 3, dtype=torch.long, device=self.model.device)
        two, three = (_bytes(self(tokens[:, :n])[1], set()) for n in (2, 3))
        return three - two, two - 2 * (three - two)


def unrewindable(reason: str) -> EnergyError:
    return EnergyError(
        f"This model's cache cannot be reset to decode from the same prompt again: {reason}.",
        "Choose another model, or serve this one and measure it with `--url`.",
    )


class PlainDecode(Decode):
    """Rewinds by copying the prefilled cache, which is right for recurrent layers too."""

    def __init__(self, forward: ForwardPass, text: Text) -> None:
        super().__init__(forward.model.device)
        self.segment_steps = text.new_tokens
        self._forward, self._text = forward, text
        self._prefilled = self._cache = None

    def bytes_needed(self, batch: int) -> int:
        text = self._text
        # The prefilled cache, its working copy, and room for the copies that growing it makes.
        cache = (text.prompt_tokens + 1.5 * text.length) * text.kv_bytes + 3 * text.state_bytes
        in_pass = max(batch, min(PREFILL_TOKENS, batch * text.prompt_tokens))
        return int(batch * cache) + text.working_bytes(batch, in_pass)

    def prepare(self, batch: int) -> None:
        logits, self._prefilled = self._prefill(self._text.prompts(range(batch), self.steps.device))
        self._first = logits.argmax(-1, keepdim=True)

    def rewind(self) -> None:
        self._cache = None  # free the old copy first
        self._cache, self.tokens = copy.deepcopy(self._prefilled), self._first.clone()

    def step(self) -> Tensor:
        logits, self._cache = self._forward(self.tokens, self._cache)
        self.tokens = self.count(logits)
        return logits

    def release(self) -> None:
        self._prefilled = self._cache = None

    def _prefill(self, prompts: Tensor) -> tuple[Tensor, Any]:
        size = max(PREFILL_TOKENS // len(prompts), 1)
        logits, cache = self._forward(prompts[:, :size])
        if prompts.shape[1] > size:
            # Some recurrent layers can continue from a cache only one token at a time.
            for chunk in prompts[:, size:].split(1 if self._text.state_bytes > 1024 else size, 1):
                logits, cache = self._forward(chunk, cache)
        return logits, cache


class PlainRequest(PlainDecode):
    """Every segment prefills its prompts anew, which gives its first tokens."""

    rewind_steps = 1

    def prepare(self, batch: int) -> None:
        self._prompts = self._text.prompts(range(batch), self.steps.device)

    def rewind(self) -> None:
        self._cache = None  # free the old one first
        logits, self._cache = self._prefill(self._prompts)
        self.tokens = self.count(logits)


class PlainPrefill(Work):
    def __init__(self, forward: ForwardPass, text: Text) -> None:
        super().__init__(forward.model.device)
        self.tokens_per_sequence = text.prompt_tokens
        self._forward, self._text = forward, text

    def bytes_needed(self, batch: int) -> int:
        text = self._text
        cache = batch * (text.length * text.kv_bytes + text.state_bytes)
        return cache + text.working_bytes(batch, batch * text.length)

    def prepare(self, batch: int) -> None:
        self._prompts = self._text.prompts(range(batch), self.steps.device)

    def step(self) -> Tensor:
        logits, _ = self._forward(self._prompts)
        self.count(logits)
        return logits


def _bytes(value: object, seen: set[int]) -> int:
    """The size of all tensors that a cache of any make holds."""
    if id(value) in seen or isinstance(value, type | torch.nn.Module):
        return 0
    seen.add(id(value))
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, list | tuple):
        return sum(_bytes(item, seen) for item in value)
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return sum(_bytes(item, seen) for item in members.values())

"""What the engine repeats: one step of some workload, counted on the device."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from energy.settings import Settings
from energy.workloads import workload_of

from ..prompts.tokenizer import prompts_for
from ..prompts.tokens import TokenPrompts
from .model import Model

PREFILL_TOKENS = 1024  # in one pass, so that prefill is not what limits the batch


class Work(ABC):
    segment_steps = 1
    rewind_steps = 0  # those of a segment's steps that `rewind` does itself
    tokens_per_sequence = 1  # in one step

    def __init__(self, device: torch.device) -> None:
        self.steps = torch.zeros(1, dtype=torch.long, device=device)
        self.peaks = torch.zeros(1, device=device)  # a sum of top logits: NaN if any ever was

    @abstractmethod
    def bytes_needed(self, batch: int) -> int:
        """An estimate of the further memory that `prepare` and `step` take."""

    @abstractmethod
    def prepare(self, batch: int) -> None: ...

    @abstractmethod
    def step(self) -> Tensor:
        """Do one step without waiting for the device, and give its logits."""

    def rewind(self) -> None:
        """Go back to the start of a segment."""
        return None

    def release(self) -> None:
        """Drop what only the prepared batch needs."""
        return None

    def clear(self) -> None:
        """Drop all that earlier batches left, too."""
        self.release()

    def count(self, logits: Tensor) -> Tensor:
        """Count a step, and give each sequence's most likely token, as (batch, 1)."""
        peaks, tokens = logits.max(-1, keepdim=True)
        self.peaks += peaks.sum(dtype=torch.float32)
        self.steps += 1
        return tokens


class Decode(Work):
    tokens: Tensor  # (batch, 1): the next step's input


@dataclass(frozen=True)
class Text:
    """The sequences of a sweep, and the memory that a token of them takes."""

    prompt_tokens: int
    new_tokens: int
    seed: int
    vocabulary: int
    source: TokenPrompts
    kv_bytes: int  # per cached token
    state_bytes: int  # per sequence: what recurrent layers keep
    pass_bytes: int  # per token in a pass, generously: activations and attention scores

    @classmethod
    def of(cls, model: Model, settings: Settings, kv_bytes: int, state_bytes: int) -> "Text":
        config = model.config.get_text_config()
        new_tokens = settings.new_tokens if workload_of(settings.workload).generates else 0
        vocabulary, hidden = model.get_input_embeddings().weight.shape
        vocabulary = min(vocabulary, config.vocab_size)
        inner = getattr(config, "intermediate_size", None)
        numbers = 8 * hidden + 3 * (inner if isinstance(inner, int) else 4 * hidden)
        scores = getattr(config, "num_attention_heads", 0) * (settings.prompt_tokens + new_tokens)
        return cls(
            settings.prompt_tokens,
            new_tokens,
            settings.seed,
            vocabulary,
            prompts_for(settings, vocabulary),
            kv_bytes,
            state_bytes,
            (numbers + scores) * model.dtype.itemsize,
        )

    @property
    def length(self) -> int:
        return self.prompt_tokens + self.new_tokens

    def prompts(self, rows: range, device: torch.device) -> Tensor:
        ids = [self.source.ids(row, self.prompt_tokens) for row in rows]
        return torch.tensor(ids, device="cpu").to(device)

    def working_bytes(self, batch: int, tokens_in_pass: int) -> int:
        return tokens_in_pass * self.pass_bytes + batch * self.vocabulary * 8

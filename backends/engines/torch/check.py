"""Checks that a code path computes what the model computes. Equal tokens would prove little."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from energy.errors import EnergyError

from .plain import ForwardPass, PlainDecode, unrewindable
from .work import Decode, Text, Work

STEPS = 6  # a frozen position shows only from the second
ROWS = 2


def relative_error(logits: Tensor, expected: Tensor) -> float:
    """The median, over steps and rows, of the relative L2 error of mean-centred logits.

    In 16 bits a correct step fails `allclose` and changes some argmaxes, but stays under 0.05 here.
    """
    a, b = (x.float() - x.float().mean(-1, keepdim=True) for x in (logits, expected))
    return float(((a - b).norm(dim=-1) / b.norm(dim=-1)).quantile(0.5))


def trace(
    work: Work, rewind: Callable[[], None], step: Callable[[], Tensor], forced: Tensor | None
) -> Tensor:
    """The first rows' logits from a rewind on, as (steps, rows, vocabulary), fed these tokens."""
    rewind()
    if forced is None or not isinstance(work, Decode):
        return step()[None, :ROWS].clone()
    found = []
    for tokens in forced.T:
        work.tokens[:ROWS, 0] = tokens[: len(work.tokens)]
        found.append(step()[:ROWS].clone())
    return torch.stack(found)


@dataclass(frozen=True)
class Reference:
    """What the plain model gives for the first rows, which are the same at every batch size."""

    forced: Tensor | None
    logits: Tensor
    tolerance: float

    @classmethod
    def of(cls, plain: Work, text: Text | None, quantised: bool = False) -> "Reference":
        forced = None
        if text and text.new_tokens:
            shape = ROWS, min(STEPS, text.new_tokens)
            random = torch.Generator().manual_seed(text.seed)
            forced = torch.randint(text.vocabulary, shape, generator=random).to(plain.steps.device)
        plain.prepare(ROWS)
        logits = trace(plain, plain.rewind, plain.step, forced)
        if not logits.isfinite().all():
            raise not_finite()
        # The packed kernels round their inputs and outputs to 16 bits.
        return cls(forced, logits, 0.01 if logits.dtype == torch.float32 and not quantised else 0.1)

    def check(self, work: Work, rewind: Callable[[], None], step: Callable[[], Tensor]) -> None:
        logits = trace(work, rewind, step, self.forced)
        error = relative_error(logits, self.logits[:, : logits.shape[1]])
        if not error <= self.tolerance:
            raise ArithmeticError(f"its logits differ from transformers' own by {error:.0%}")

    def check_cache(self, plain: PlainDecode, forward: ForwardPass, text: Text) -> None:
        """Refuse a model that decodes differently after a rewind, or that ignores its cache."""
        assert self.forced is not None
        exact = forward.model.dtype == torch.float32 and not hasattr(forward.model, "hf_quantizer")
        again = trace(plain, plain.rewind, plain.step, self.forced)
        if not relative_error(again, self.logits) <= (1e-5 if exact else 0.02):
            raise unrewindable("its logits change after a reset")
        if text.prompt_tokens > 1024:
            return  # a pass over the whole text might not fit
        whole = torch.cat([text.prompts(range(ROWS), self.forced.device), self.forced], 1)
        if not relative_error(forward(whole)[0], self.logits[-1]) <= (0.01 if exact else 0.3):
            raise unrewindable("its logits differ from those of a pass over the whole text")


def not_finite() -> EnergyError:
    return EnergyError(
        "The model's logits are NaN or infinite, so its power draw would mean nothing.",
        "Try `--dtype bfloat16` or `--dtype float32`.",
    )

"""How many sequences the server holds, and how long. One choice serves every batch size."""

import math

import gguf

from energy import machine
from energy.errors import TooLarge, UsageError
from energy.settings import Settings
from energy.settings.batches import AUTO_SIZES
from energy.specs.gguf import GgufModel
from energy.workloads import workload_of

from ...hub import check_context
from .build import Gpu
from .flags import CommandLine

MOST_SLOTS = 256  # llama.cpp's LLAMA_MAX_SEQ
SLOTS_UNDER_RATE = 32
PADDING = 256  # llama.cpp rounds each slot up to a multiple of this
_WINDOW_SLACK = 512  # a sliding window's cache holds one more ubatch
SMALLER = "Use a smaller model or quantisation, or fewer tokens."
_SPARE_TOKENS = 2  # the server stops a sequence just short of its slot's end
_SERVED_SPARE_TOKENS = 64  # the client's prompts are text, whose length varies


def wanted_slots(settings: Settings, command: CommandLine) -> list[int]:
    """The numbers of slots to try, the largest first."""
    if settings.rate:
        chosen = command.chosen("parallel") or str(SLOTS_UNDER_RATE)
        if not (chosen.isdecimal() and 1 <= int(chosen) <= MOST_SLOTS):
            raise UsageError(f"There cannot be {chosen} slots.", f"Give 1 to {MOST_SLOTS}.")
        return [int(chosen)]
    if settings.batch and max(settings.batch) > MOST_SLOTS:
        raise UsageError(
            f"llama.cpp runs at most {MOST_SLOTS} sequences at once.", "Lower --batch."
        )
    return [size for size in reversed(settings.batch or AUTO_SIZES) if size <= MOST_SLOTS]


def with_spares(settings: Settings, groups: int) -> list[int]:
    """As `wanted_slots`, for a model that cannot be rewound. Each batch needs two groups."""
    sizes = [size for size in settings.batch or AUTO_SIZES if 2 * size <= MOST_SLOTS]
    counts = range(2, min(groups, MOST_SLOTS) + 1)
    wanted = {min(size * count, MOST_SLOTS) for size in sizes for count in counts}
    return sorted(wanted, reverse=True) or [MOST_SLOTS]


class SlotSize:
    """The tokens that each slot holds, and the memory that they take."""

    def __init__(
        self, settings: Settings, command: CommandLine, model: GgufModel, served_tokens: int | None
    ) -> None:
        """`served_tokens` is what the server client expects one request to need."""
        self._settings, self._command, self._model = settings, command, model
        limit, generates = model.context_limit, workload_of(settings.workload).generates
        tokens = settings.prompt_tokens + (settings.new_tokens if generates else 0)
        if limit and not settings.prompts:
            check_context(f"on llama.cpp {model.name}", limit - _SPARE_TOKENS, tokens)
        if served_tokens and settings.prompts:
            tokens = 2 * served_tokens  # the client reckons two bytes a token; digits take one each
        else:
            tokens += _SERVED_SPARE_TOKENS if served_tokens else _SPARE_TOKENS
        self.tokens = _padded(min(tokens, limit or tokens))
        self.sliding_tokens = _padded(model.sliding_window + _WINDOW_SLACK)  # in such a layer

        types = {kind.name.lower(): sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
        kv = (types.get(command.chosen(f"cache-type-{half}") or "", types["f16"]) for half in "kv")
        self.bytes_per_token = sum(model.kv_values_per_token / 2 * size / n for n, size in kv)

    @property
    def longest_sequence(self) -> int:
        return min(self.tokens, self._model.context_limit or self.tokens) - _SPARE_TOKENS + 1

    def fitting(self, wanted: list[int], gpus: list[Gpu]) -> list[int]:
        """The wanted numbers that memory may allow. Past it, a CPU swaps and Windows spills."""
        model, settings = self._model, self._settings
        if not gpus:
            free, weights = machine.free_memory_bytes(), model.weight_bytes
        elif self._command.moves_weights() or self._command.chosen("gpu-layers", "kv-offload"):
            return wanted
        else:
            free, weights = sum(g.free_bytes for g in gpus), model.weight_bytes - model.lookup_bytes
        tokens = min(self.tokens, self.sliding_tokens) if model.sliding_window else self.tokens
        slot = tokens * self.bytes_per_token + 4 * model.state_values
        if (least := weights + wanted[-1] * slot) > free:
            raise TooLarge(
                f"The weights and the smallest batch take {least / 1e9:,.1f} GB, "
                f"but only {free / 1e9:,.1f} GB is free.",
                memory_remedy(gpus),
            )
        # Slots that the sweep can do without, as `auto` may, take only half of what is left.
        needed, room = (
            wanted[0] if settings.rate else 2 * max(settings.batch or [0]),
            free - weights,
        )
        return [n for n in wanted if n * slot <= (room if n <= needed else room / 2)] or wanted[-1:]


def memory_remedy(gpus: list[Gpu]) -> str:
    split = " `--engine-option n-gpu-layers=N` leaves the other layers on the CPU."
    return SMALLER + split if gpus else SMALLER


def _padded(tokens: int) -> int:
    return math.ceil(tokens / PADDING) * PADDING

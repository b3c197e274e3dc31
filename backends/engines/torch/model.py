"""Getting a transformers model onto the device, and its sizes."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights  # type: ignore[import-untyped]

from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy.specs.hub_errors import fetching
from energy.specs.parameters import Weight, count_params, is_for_text
from energy.specs.shapes import random_config
from energy.workloads import workload_of

from ..hub import check_context, download, locate
from .device import PRECISIONS, free_bytes
from .quantised import GROUP, quantise

Model = Any  # a transformers PreTrainedModel


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a model before its weights are fetched."""

    name: str
    source: str | None  # None: random weights
    revision: str | None  # as it was asked for
    config: Any
    builder: Any  # an AutoModel class
    trusted: bool
    stored_params: int  # with a vision tower, which is loaded but does no work
    params: int
    active_params: int | None

    @property
    def quantisation(self) -> dict[str, Any]:
        found = getattr(self.config, "quantization_config", None) or {}
        return found if isinstance(found, dict) else dict(found.to_dict())

    @property
    def bits(self) -> int | None:
        """Bits per weight, if quantised. Where the checkpoint does not say, the usual least."""
        stated = self.quantisation
        eight = stated.get("load_in_8bit") or "fp8" in str(stated.get("quant_method"))
        return int(stated.get("bits") or (8 if eight else 4)) if stated else None


def read_model_info(settings: Settings) -> ModelInfo:
    """Refuses a model that cannot serve these settings, having fetched only its config.json."""
    name, trusted = settings.model or "", settings.trust_remote_code
    workload = workload_of(settings.workload)
    classify = not workload.has_prompt
    shape = random_config(name)
    source, revision = (None, None) if shape else locate(name)
    with fetching(name), quiet():
        if shape:
            config = transformers.AutoConfig.for_model(**shape)
        else:
            config = transformers.AutoConfig.from_pretrained(
                source, revision=revision, trust_remote_code=trusted
            )
        if not (builder := _builder(config, classify)):
            kind = "an image classifier" if classify else "a causal language model"
            raise UsageError(
                f"{name} is not {kind}.",
                f"Choose another --model for the {settings.workload} workload.",
            )
        if not classify:
            limit = getattr(config.get_text_config(), "max_position_embeddings", None)
            new_tokens = settings.new_tokens if workload.generates else 0
            check_context(name, limit and max(limit, 0), settings.prompt_tokens + new_tokens)
        outlined = copy.deepcopy(config)
        if trusted and revision:  # `from_config` takes no revision, and would run main's code
            outlined.name_or_path = str(download(name, with_code=True))
        with torch.device("meta"):
            outline = builder.from_config(outlined, trust_remote_code=trusted)
    weights = [Weight(n, weight.shape, weight.numel()) for n, weight in outline.named_parameters()]
    stored = sum(weight.params for weight in weights)
    counts = (stored, stored) if classify else count_params(_text_config(outline), weights)
    return ModelInfo(name, source, revision, config, builder, trusted, stored, *counts)


def _builder(config: Any, classify: bool) -> Any:
    """Some language models, such as `mistral3`, are saved only together with a vision tower."""
    builders = [transformers.AutoModelForImageClassification]
    if not classify:
        builders = [transformers.AutoModelForCausalLM]
        if not getattr(config, "is_encoder_decoder", False):
            builders.append(transformers.AutoModelForImageTextToText)
    remote = getattr(config, "auto_map", {})
    suited = (b for b in builders if type(config) in b._model_mapping or b.__name__ in remote)
    return next(suited, None)


def load_model(
    info: ModelInfo, device: torch.device, dtype: torch.dtype, settings: Settings
) -> Model:
    _check_room(info, device, dtype, settings.quantize)
    generators = [device] if device.type == "cuda" else []
    with fetching(info.name), quiet(), torch.random.fork_rng(generators):
        torch.manual_seed(settings.seed)
        if info.source is None:
            with init_empty_weights(include_buffers=False) if settings.quantize else device:
                model = info.builder.from_config(copy.deepcopy(info.config), dtype=dtype)
        elif settings.quantize:  # in their own type on the host, weights are only mapped from disk
            model = _trained(info, torch.device("cpu"), "auto")
        else:
            model = _trained(info, device, dtype)
        if settings.quantize:
            quantise(model, settings.quantize, device, dtype)
        # Left on `auto`, experts are run one way at small batches and another at large ones.
        if getattr(model.config.get_text_config(), "_experts_implementation", None) == "auto":
            model.set_experts_implementation("grouped_mm")
    return model.eval().requires_grad_(False)


def _check_room(
    info: ModelInfo, device: torch.device, dtype: torch.dtype, bits: int | None
) -> None:
    need = info.stored_params * (info.bits or 8 * dtype.itemsize) / 8
    if bits:  # with the scales, and the largest matrix while it is packed
        largest = info.config.vocab_size * info.config.hidden_size
        need = info.params * (bits + 32 / GROUP) / 8 + largest * (dtype.itemsize + 2)
    if need > (free := free_bytes(device)):
        narrower = (
            "`--dtype bfloat16` or `--quantize 4`" if dtype.itemsize > 2 else "`--quantize 4`"
        )
        raise EnergyError(
            f"{info.name} needs {need / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free.",
            "Choose a smaller model." if bits else f"Choose a smaller model, or {narrower}.",
        )


def _trained(info: ModelInfo, device: torch.device, dtype: torch.dtype | str) -> Model:
    model, report = info.builder.from_pretrained(
        info.source,
        revision=info.revision,
        dtype=dtype,
        device_map={"": device},
        trust_remote_code=info.trusted,
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:  # transformers would fill them at random
        raise EnergyError(
            f"{info.name} lacks {len(missing)} weights, such as {min(missing)}.",
            "Use a complete checkpoint that was saved for this task.",
        )
    return model


def attention_windows(config: Any, length: int) -> list[int]:
    """How many of the latest tokens each layer of a Llama-like model attends to."""
    layers = config.num_hidden_layers
    if config.model_type == "llama":
        return [length] * layers
    window = min(config.sliding_window or length, length)
    if config.model_type == "mistral":
        return [window] * layers
    return [window if kind == "sliding_attention" else length for kind in config.layer_types]


def revision(info: ModelInfo) -> str | None:
    """The hub commit that the model came from."""
    if info.source is None or Path(info.source).is_dir():
        return None
    with fetching(info.name):
        file = transformers.utils.cached_file(info.source, "config.json", revision=info.revision)
    return Path(file).parent.name


def precision(info: ModelInfo, model: Model, quantised_to: int | None) -> str:
    """The format in which the weights ended up: transformers may have undone a quantisation."""
    if quantised_to:
        return f"{quantised_to}bit"
    if info.bits and weight_bytes(model) < 0.9 * info.params * model.dtype.itemsize:
        method = info.quantisation.get("quant_method", "quantised")
        bits = info.quantisation.get("bits") or (method == "bitsandbytes" and info.bits)
        return f"{getattr(method, 'value', method)}" + (f"-{bits}bit" if bits else "")
    return PRECISIONS.get(model.dtype, str(model.dtype))


def weight_bytes(model: Model) -> int:
    stored = model.state_dict(keep_vars=True)  # quantisers keep weights in buffers too
    named = chain(model.named_parameters(), stored.items())
    if model.main_input_name == "input_ids":
        config = _text_config(model)
        named = chain(pair for pair in named if is_for_text(pair[0], config))
    tensors = {id(tensor): tensor for _, tensor in named if torch.is_tensor(tensor)}
    return sum(tensor.nbytes for tensor in tensors.values())


@contextmanager
def quiet() -> Iterator[None]:
    """Keep transformers' advice and its own progress bars out of our output."""
    logging = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging._tqdm_active
    logging.set_verbosity_error()
    logging._tqdm_active = False  # the public switch would also hide the download's progress
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging._tqdm_active = bars


def _text_config(model: Model) -> dict[str, Any]:
    return dict(model.config.get_text_config().to_dict())

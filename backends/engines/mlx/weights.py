"""Getting an mlx-lm model. Its arrays stay lazy, so that their size is known before they exist."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlx.core as mx
from huggingface_hub import hf_hub_download, snapshot_download
from mlx.utils import tree_flatten, tree_map_with_path
from mlx_lm.utils import get_total_parameters, load_config, load_model, quantize_model

from energy.backend import Facts
from energy.errors import EnergyError, UsageError, first_line
from energy.settings import Settings
from energy.specs.hub_errors import fetching
from energy.specs.parameters import Weight, config_number, count_params
from energy.specs.shapes import random_config
from energy.workloads import workload_of

from ..hub import WEIGHTS, check_context, locate

_FLOATS = {"fp32": mx.float32, "fp16": mx.float16, "bf16": mx.bfloat16}


@dataclass(frozen=True)
class Weights:
    model: Any
    config: dict[str, Any]
    revision: str | None = None

    def arrays(self) -> list[Any]:
        return [array for _, array in tree_flatten(self.model.parameters())]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays())

    @property
    def dtype(self) -> Any:
        """What it computes in: the type of most of its floats, a quantised model's scales too."""
        sizes = {t: sum(a.size for a in self.arrays() if a.dtype == t) for t in _FLOATS.values()}
        return max(sizes, key=sizes.__getitem__)

    @property
    def float_name(self) -> str:
        dtype = self.dtype
        return next(name for name, known in _FLOATS.items() if known == dtype)

    @property
    def precision(self) -> str:
        """The format that holds the most parameters."""
        floats = self.float_name
        counts = Counter({floats: get_total_parameters(self.model)})
        for layer in self.model.modules():
            if hasattr(layer, "bits") and "weight" in layer:
                counts[f"{layer.bits}bit"] += _parameters(layer)
                counts[floats] -= _parameters(layer)
        return counts.most_common(1)[0][0]

    def setting(self, *names: str) -> int | None:
        return config_number(self.config, *names)

    def columns(self) -> Facts:
        total, active = count_params(self.config, self._weights())
        return {
            "precision": self.precision,
            "params_b": total / 1e9,
            "active_params_b": active / 1e9 if active else None,
            "weight_bytes": self.nbytes,
        }

    def facts(self) -> Facts:
        facts: Facts = {"model_revision": self.revision, "compute_precision": self.float_name}
        if scheme := self.config.get("quantization"):
            facts["quantization"] = f"{scheme.get('mode', 'affine')}/{scheme['group_size']}"
        return facts

    def _weights(self) -> Iterator[Weight]:
        layers = dict(self.model.named_modules())
        for name, array in tree_flatten(self.model.parameters()):
            path, _, kind = name.rpartition(".")
            if not hasattr(layer := layers.get(path), "bits") or kind == "bias":
                yield Weight(name, array.shape, array.size)
            elif kind == "weight":  # and not its scales
                yield Weight(name, array.shape, _parameters(layer))


def check_name(settings: Settings) -> None:
    """Refuse what can be refused without the network."""
    name = settings.model or ""
    if config := random_config(name):
        _check_context(settings, config)
    else:
        locate(name)


def open_weights(settings: Settings) -> Weights:
    name = settings.model or ""
    with fetching(name):
        shape = random_config(name)
        weights = _random(shape, settings.seed) if shape else _trained(name, settings)
        if settings.dtype != "auto" or shape:
            # Before quantising: the scales, and so the arithmetic, take the weights' type.
            _cast(weights.model, getattr(mx, settings.dtype, mx.bfloat16))
        return _quantised(weights, settings.quantize, name) if settings.quantize else weights


def _trained(name: str, settings: Settings) -> Weights:
    source, revision = locate(name)
    folder = Path(source)
    if on_hub := not folder.is_dir():
        folder = Path(hf_hub_download(source, "config.json", revision=revision)).parent
    _check_context(settings, load_config(folder))  # before gigabytes are fetched
    if on_hub:
        files = ["*config.json", WEIGHTS, *(["*.py"] if settings.trust_remote_code else [])]
        folder = Path(snapshot_download(source, revision=folder.name, allow_patterns=files))
    try:
        model, config = load_model(folder, lazy=True, trust_remote_code=settings.trust_remote_code)
    except FileNotFoundError as error:
        raise EnergyError(
            f"{name} has no {WEIGHTS} files, which MLX needs.",
            "Choose a version that has them, such as one from mlx-community.",
        ) from error
    except ValueError as error:
        if "not supported" not in str(error):
            raise
        raise EnergyError(
            f"mlx-lm cannot run {name}: {first_line(error)}.",
            "Try `pip install --upgrade mlx-lm`, or another model.",
        ) from error
    return Weights(model, config, folder.name if on_hub else None)


def _random(shape: dict[str, Any], seed: int) -> Weights:
    with TemporaryDirectory() as folder:  # mlx-lm's public way to build a model needs one
        Path(folder, "config.json").write_text(json.dumps(shape))
        model, config = load_model(Path(folder), lazy=True, strict=False)
    mx.random.seed(seed)

    def draw(_: str, array: Any) -> Any:
        return mx.random.normal(array.shape, scale=0.02) if array.ndim > 1 else array

    model.update(tree_map_with_path(draw, model.parameters()))
    return Weights(model, config)


def _cast(model: Any, dtype: Any) -> None:
    may_cast = getattr(model, "cast_predicate", lambda _: True)

    def cast(path: str, array: Any) -> Any:
        floating = mx.issubdtype(array.dtype, mx.floating)
        return array.astype(dtype) if floating and may_cast(path) else array

    model.update(tree_map_with_path(cast, model.parameters()))


def _quantised(weights: Weights, bits: int, name: str) -> Weights:
    wanted, stored = f"{bits}bit", weights.precision
    if stored == wanted:
        return weights
    if stored not in _FLOATS:
        raise UsageError(
            f"{name} is already quantised, to {stored}.",
            "Leave out `--quantize`, or name the unquantised model.",
        )
    with redirect_stdout(io.StringIO()):  # it prints, and standard output is for results
        model, config = quantize_model(weights.model, weights.config, 64, bits)
    weights = Weights(model, config, weights.revision)
    if weights.precision != wanted:
        raise EnergyError(
            f"{name} cannot be quantised: its layer sizes are not multiples of 64.",
            "Leave out `--quantize`.",
        )
    return weights


def _parameters(layer: Any) -> int:
    """Of a quantised layer, whose weights are packed into 32-bit words."""
    return int(layer.weight.size * 32 // layer.bits)


def _check_context(settings: Settings, config: dict[str, Any]) -> None:
    new_tokens = settings.new_tokens if workload_of(settings.workload).generates else 0
    limit = config_number(config, "max_position_embeddings", "n_positions")
    check_context(settings.model or "", limit, settings.prompt_tokens + new_tokens)

"""A GGUF model's sizes and precision, from the headers of its files."""

import hashlib
import re
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

from energy.errors import EnergyError, first_line
from energy.specs.gguf_files import gguf_files, has_magic, hub_name, stem_of, without_quant
from energy.specs.parameters import Weight, count_params, is_for_text

SAMPLE_BYTES = 4096  # of each tensor, for the digest: reading 40 GB would take a minute
_AGAIN = "Download or convert it again."
_NO_NAME = re.compile(r"[0-9a-f]{40,}|models?|hf|snapshots|[a-z]:", re.IGNORECASE)
_LAYER = re.compile(r"blk\.(\d+)\.(\w+)")


@dataclass(frozen=True)
class GgufModel:
    path: Path  # of its first part
    name: str
    digest: str  # of its headers and a sample of every tensor
    commit: str | None  # of the hub's repository
    architecture: str
    precision: str
    params: int
    active_params: int | None
    weight_bytes: int
    lookup_bytes: int  # the input's embeddings, which llama.cpp keeps on the CPU
    kv_values_per_token: int
    state_values: int  # of one sequence, in recurrent layers
    context_limit: int
    sliding_window: int


def open_gguf(model: str) -> GgufModel:
    """`model` is a file, any part of a split file, or REPO:QUANT."""
    paths = gguf_files(model)
    parts = [_read(path) for path in paths]
    tensors = [tensor for part in parts for tensor in part.tensors]
    fields = parts[0].fields

    def value(key: str, default: Any = 0) -> Any:
        return fields[key].contents() if key in fields else default

    if value("split.count") > len(parts):
        raise EnergyError(
            f"{paths[0].name} is one of {value('split.count')} parts.",
            "Restore the parts' original names, as in NAME-00001-of-00002.gguf.",
        )
    architecture = value("general.architecture", "")
    prefix = f"{architecture}."
    own = {key.removeprefix(prefix): value(key) for key in fields if key.startswith(prefix)}
    lookups = [tensor for tensor in tensors if "token_embd" in tensor.name]
    if not lookups or "block_count" not in own:
        raise EnergyError(
            f"{paths[0].name} holds no language model.",
            "Give the model's own file, not a projector, an adapter or a vocabulary.",
        )
    config = {"num_experts": own.get("expert_count"), "moe_k": own.get("expert_used_count")}
    config["num_hidden_layers"] = own["block_count"] - own.get("nextn_predict_layers", 0)
    tensors = [tensor for tensor in tensors if is_for_text(tensor.name, config)]
    params, active = count_params(config, (Weight(t.name, (), int(t.n_elements)) for t in tensors))
    kv_values, state_values = _cache_values(own, tensors)
    on_hub = hub_name(model)
    return GgufModel(
        path=paths[0],
        name=on_hub[0] if on_hub else _own_name(str(value("general.name", "")), paths[0]),
        digest=_digest(parts),
        commit=_commit(paths[0]) if on_hub else None,
        architecture=architecture,
        precision=_precision(value("general.file_type", None), tensors),
        params=params,
        active_params=active,
        weight_bytes=sum(int(tensor.n_bytes) for tensor in tensors),
        lookup_bytes=sum(int(tensor.n_bytes) for tensor in lookups),
        kv_values_per_token=kv_values,
        state_values=state_values,
        context_limit=own.get("context_length", 0),
        sliding_window=own.get("attention.sliding_window", 0),
    )


def _commit(cached: Path) -> str:
    return next(folder.name for folder in cached.parents if folder.parent.name == "snapshots")


def _own_name(stated: str, file: Path) -> str:
    """The same for each quantisation. A converter states its input folder, or that one's path."""
    parts = [part.strip() for part in re.split(r"[/\\]", stated) if part.strip(". ")]
    is_home = parts[-2:-1] in (["home"], ["Users"]) or stated.rstrip("/") in ("/root", "~")
    if parts and not is_home and not _NO_NAME.fullmatch(parts[-1]):
        return parts[-1]
    return without_quant(stem_of(file.name))


class _Reader(gguf.GGUFReader):
    """Steps over lists of strings. The library takes ten seconds over a large vocabulary."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type == gguf.GGUFValueType.ARRAY and self.byte_order == "I":
            data = self.data.data
            kind, count = struct.unpack_from("<IQ", data, orig_offs)
            if count > len(data):
                raise ValueError("a list is longer than the file")
            if kind == gguf.GGUFValueType.STRING:
                end = orig_offs + 12
                for _ in range(count):
                    end += 8 + struct.unpack_from("<Q", data, end)[0]
                return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY, gguf.GGUFValueType(kind)]
        return super()._get_field_parts(orig_offs, raw_type)


def _read(path: Path) -> gguf.GGUFReader:
    try:
        if not has_magic(path):
            raise EnergyError(f"{path.name} is not a GGUF file.", _AGAIN)
        return _Reader(path)
    except OSError as error:
        raise EnergyError(
            f"Cannot read {path.name}: {error.strerror}.", "Check its permissions."
        ) from None
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        if re.search("GGMLQuantizationType|version", str(error)):
            raise EnergyError(
                f"{path.name} has a format that is not known here: {first_line(error)}.",
                "Run `pip install --upgrade gguf`, or choose another file.",
            ) from None
        raise EnergyError(
            f"{path.name} is truncated or damaged: its {path.stat().st_size:,} bytes "
            "do not hold what its header lists.",
            _AGAIN,
        ) from None


def _precision(file_type: int | None, tensors: Sequence[gguf.ReaderTensor]) -> str:
    """The mixture that the file names, such as Q4_K_M, or else the type of most of its weights."""
    named = {kind.value: kind.name.partition("_")[2] for kind in gguf.LlamaFileType}
    weights: Counter[str] = Counter()
    for tensor in tensors:
        weights[tensor.tensor_type.name] += int(tensor.n_elements)
    return named.get(-1 if file_type is None else file_type) or weights.most_common(1)[0][0]


def _cache_values(own: dict[str, Any], tensors: Sequence[gguf.ReaderTensor]) -> tuple[int, int]:
    """The values that attention caches for each token, and those of the recurrent state."""
    found = [match.groups() for tensor in tensors if (match := _LAYER.match(tensor.name))]
    recurrent = {int(layer) for layer, name in found if name.startswith("ssm_")}
    keyless = recurrent - {int(layer) for layer, name in found if name == "attn_k"}

    def of_layer(key: str, layer: int) -> int:
        value = own.get(key, 0)
        return int(value[layer % len(value)] if isinstance(value, list) else value)

    per_token = 0
    for layer in {int(layer) for layer, _ in found} - keyless:
        if heads := of_layer("attention.head_count", layer):
            key = of_layer("attention.key_length", layer) or own["embedding_length"] // heads
            value = of_layer("attention.value_length", layer) or key
            if "attention.head_count_kv" in own:
                heads = of_layer("attention.head_count_kv", layer)
            # Latent attention reads its values out of its keys.
            per_token += heads * (key if "attention.key_length_mla" in own else key + value)
    return per_token, len(recurrent) * own.get("ssm.inner_size", 0) * own.get("ssm.state_size", 0)


def _digest(parts: Sequence[gguf.GGUFReader]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.data[: part.data_offset].data)
        for tensor in part.tensors:
            end = tensor.data_offset + tensor.n_bytes
            digest.update(part.data[max(tensor.data_offset, end - SAMPLE_BYTES) : end].data)
    return digest.hexdigest()[:16]

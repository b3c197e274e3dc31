"""A simulated NVIDIA GPU for the torch engine: its CUDA branches run, on CPU tensors.

The kernels here take the arguments of torch 2.11, the oldest that we support, and refuse what the
CUDA kernels refuse (aten/src/ATen/native: cuda/int4mm.cu, transformers/cuda/flash_attn).
"""

from functools import cache
from types import SimpleNamespace

import torch

from energy_backends.engines import probe
from energy_backends.engines.torch import device
from fakes import cuda_graph, nvml


def flash(
    query, key, value, cum_seq_q, cum_seq_k, max_q, max_k, dropout_p, is_causal, return_debug_mask,
    *, scale=None, window_size_left=None, window_size_right=None, seqused_k=None,
):  # fmt: skip
    assert query.dtype in (torch.float16, torch.bfloat16) and not dropout_p
    assert query.dim() == key.dim() == 3 and query.shape[2] % 8 == 0
    assert query.stride(2) == key.stride(2) == value.stride(2) == 1
    for counts in (cum_seq_q, cum_seq_k, seqused_k):
        assert counts.dtype == torch.int32 and counts.is_contiguous()
    assert len(seqused_k) + 1 == len(cum_seq_q) == len(cum_seq_k) and cum_seq_k[-1] == len(key)
    mixed, group = torch.empty_like(query), query.shape[1] // key.shape[1]
    for row, used in enumerate(seqused_k.tolist()):
        asking = slice(*cum_seq_q[row : row + 2].tolist())
        filled = slice(int(cum_seq_k[row]), int(cum_seq_k[row]) + used)
        k, v = (x[filled].float().repeat_interleave(group, 1) for x in (key, value))
        scores = torch.einsum("qhd,khd->hqk", query[asking].float(), k)
        assert scores.shape[1] <= max_q and used <= max_k
        age = torch.arange(used - scores.shape[1], used)[:, None] - torch.arange(used)
        if is_causal or window_size_right == 0:
            scores.masked_fill_(age < 0, -torch.inf)
        if window_size_left is not None:
            scores.masked_fill_(age > window_size_left, -torch.inf)
        weights = (scores * (scale or query.shape[2] ** -0.5)).softmax(-1)
        mixed[asking] = torch.einsum("hqk,khd->qhd", weights, v)
    return mixed, *(torch.empty(0) for _ in range(4))


def _pack(codes, tiles):
    assert codes.dtype == torch.uint8 and codes.is_contiguous() and tiles in (2, 4, 8)
    return codes.view(torch.int32).view(len(codes) // 8, codes.shape[1] // (8 * tiles), 32, -1)


def _int4_product(x, packed, group, scales):
    assert x.dtype == scales.dtype == torch.bfloat16 and x.is_contiguous() and x.dim() == 2
    assert scales.is_contiguous() and scales.shape == (x.shape[1] // group, 8 * len(packed), 2)
    pairs = packed.view(torch.uint8).view(8 * len(packed), -1)
    codes = torch.empty(len(pairs), x.shape[1])
    codes[:, 0::2], codes[:, 1::2] = pairs // 16, pairs % 16
    scale, offset = scales.float().repeat_interleave(group, 0).unbind(-1)
    return (x.float() @ ((codes.T - 8) * scale + offset)).bfloat16()


@cache
def _kernels():
    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", lambda *a, **k: flash(*a, **k), "CPU")
    library.impl("_convert_weight_to_int4pack", _pack, "CPU")
    library.impl("_weight_int4pack_mm", _int4_product, "CPU")
    return library


def install(monkeypatch, capability=(8, 0)):
    _kernels()
    cuda_graph.install(monkeypatch)
    card = SimpleNamespace(uuid=nvml.uuid(0).removeprefix("GPU-"))
    monkeypatch.setattr(device, "choose", lambda backend, asked: torch.device("cpu"))
    monkeypatch.setattr(device, "is_gpu", lambda _: True)
    monkeypatch.setattr(probe, "BUFFER_BYTES", 1 << 20)
    monkeypatch.setattr(probe, "SECONDS", 0.001)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Simulated GPU")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)

"""Choosing the device and precision, and what the device can tell about its memory."""

import os
import re
import sys
import warnings
from typing import Any

import torch

from energy import machine
from energy.backend import Target
from energy.errors import EnergyError, NotHere, UsageError, first_line
from energy.specs.hub_errors import with_causes

from ... import nvidia

PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_INSTALL = (
    "Install a build for this GPU and driver, as in `pip install --force-reinstall torch "
    "--index-url https://download.pytorch.org/whl/cu130` (cu126 for Volta and older, or an "
    "older driver; see https://pytorch.org/get-started/locally/). `--backend cpu` measures the CPU."
)
_INSTALL_ROCM = (
    "Install a ROCm build for this GPU from https://pytorch.org/get-started/locally/, or use a "
    "GGUF model with `--engine llama.cpp`. `--backend cpu` measures the CPU."
)


def check_cpu() -> str:
    return machine.cpu_name()


def check_cuda() -> str:
    return name(choose("cuda", None))


def check_rocm() -> str:
    return name(choose("rocm", None))


def choose(backend: str, asked: str | None) -> torch.device:
    if backend == "cpu":
        if asked not in (None, "cpu"):
            raise UsageError(f"The cpu backend cannot use {asked}.", "Use `--backend cuda`.")
        return torch.device("cpu")
    match = re.fullmatch(r"cuda|(?:cuda:)?([0-9]{1,4})", asked or "cuda")
    if not match:
        raise UsageError(
            f"Cannot read --device {asked!r}.",
            "Write cuda:0, cuda:1, ...; for the CPU, use `--backend cpu`.",
        )
    with warnings.catch_warnings(action="ignore"):
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count or bool(torch.version.hip) != (backend == "rocm"):
        raise _no_amd_gpu() if backend == "rocm" else _no_nvidia_gpu(count)
    index = int(match[1] or 0)
    if index >= count:
        raise NotHere(f"There is no cuda:{index}.", f"Choose from cuda:0 to cuda:{count - 1}.")
    device = torch.device("cuda", index)
    try:  # `is_available` is true even of a GPU that this build has no kernels for
        (torch.ones(8, 8, device=device) @ torch.ones(8, 8, device=device)).sum().item()
    except RuntimeError as error:
        remedy = _INSTALL_ROCM if backend == "rocm" else _INSTALL
        if is_out_of_memory(error) or _says(error, "busy or unavailable", "MPS"):
            remedy = "Another program is using the GPU. Stop it, or choose another --device."
        elif is_lost(error):
            remedy = "Check the GPU and its driver."
        raise EnergyError(f"torch cannot run on {device}: {first_line(error)}.", remedy) from error
    return device


def _no_nvidia_gpu(others: int) -> EnergyError:
    if not nvidia.has_gpu():
        other = "rocm" if others else "apple" if sys.platform == "darwin" else "cpu"
        return EnergyError(
            "No NVIDIA GPU was found.",
            f"Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use `--backend {other}`.",
        )
    if torch.version.cuda and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return EnergyError(
            "CUDA_VISIBLE_DEVICES hides every GPU.", "Unset it, or name a GPU there."
        )
    return EnergyError(
        f"There is an NVIDIA GPU, but torch {torch.__version__} cannot use it.", _INSTALL
    )


def _no_amd_gpu() -> EnergyError:
    if not torch.version.hip:
        return EnergyError(
            f"torch {torch.__version__} is not built for AMD GPUs (ROCm).", _INSTALL_ROCM
        )
    return EnergyError(
        "No AMD GPU was found.", "Check `rocminfo` and HIP_VISIBLE_DEVICES, or use `--backend cpu`."
    )


def choose_dtype(device: torch.device, asked: str) -> torch.dtype:
    if asked != "auto":
        dtype: torch.dtype = getattr(torch, asked)
        return dtype
    if not is_gpu(device):
        return torch.float32
    # Before Ampere, bfloat16 is emulated.
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if is_gpu(device) else machine.cpu_name()


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def has_ampere_kernels(device: torch.device) -> bool:
    """Flash attention and the 4-bit product."""
    return not torch.version.hip and torch.cuda.get_device_capability(device)[0] >= 8


def target(backend: str, device: torch.device) -> Target:
    if backend == "cpu":
        return Target("cpu")
    gpu: Any = torch.cuda.get_device_properties(device)
    if backend == "rocm":
        address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
        return Target("rocm", pci_addresses=(address,))
    return Target("cuda", (str(gpu.uuid),))


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def free_bytes(device: torch.device) -> int:
    """What we can still allocate. Past it, a CPU swaps and Windows spills, instead of failing."""
    if device.type != "cuda":
        return machine.free_memory_bytes()
    torch.cuda.empty_cache()
    if torch.cuda.get_device_properties(device).is_integrated:  # shares the host's memory
        return machine.free_memory_bytes()
    return torch.cuda.mem_get_info(device)[0]


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory", "_ALLOC_FAILED")
    # Under MIG, torch fails an assertion while it words the error.
    return isinstance(error, MemoryError) or _says(error, *signs, "NVML_SUCCESS == r")


def is_lost(error: BaseException) -> bool:
    """Did the hardware or its driver fail, as against our use of it?"""
    signs = ("unspecified launch failure", "unknown error", "ECC error", "busy or unavailable")
    return _says(error, *signs)


def _says(error: BaseException, *signs: str) -> bool:
    """A failure inside a capture is followed by that of the capture itself."""
    return any(sign in str(link) for link in with_causes(error) for sign in signs)

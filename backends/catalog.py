"""The built-in backends. Engines are imported only when used, since each needs other packages."""

import platform
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from energy.backend import Backend, Engine, EngineKind
from energy.errors import EnergyError, first_line
from energy.settings import Settings

_QWEN = "Qwen/Qwen2.5-1.5B-Instruct"
_SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_RESNET = "microsoft/resnet-50"
LENGTHS = {"prompt_tokens": 64, "new_tokens": 512}  # as in the shipped laptop sweeps
_TORCH_OPTIONS = frozenset({"device", "dtype", "mode", "quantize", "trust_remote_code"})


def lazy(module: str, name: str, extra: str = "") -> Callable[..., Any]:
    """`extra` is torch or mlx, for the code of an engine that an install may lack."""

    def call(*arguments: object) -> Any:
        try:
            found = import_module(module, __package__)
        except (ImportError, OSError) as error:
            if extra and not find_spec(extra):
                raise EnergyError(
                    f"The {extra} engine is not installed.",
                    f"Give --model a GGUF file or an Ollama model. {_how_to_add(extra)}",
                ) from error
            raise EnergyError(
                f"A package that this needs does not load: {first_line(error)}.",
                _how_to_add(extra) if extra else "Install energy-per-token again.",
            ) from error
        return getattr(found, name)(*arguments)

    return call


def _how_to_add(extra: str) -> str:
    on_mac, pip = sys.platform == "darwin", f'`pip install ".[{extra}]"`'
    if on_mac and not is_apple_silicon():
        return "Neither torch nor MLX runs on an Intel Mac."
    if on_mac and platform.machine() != "arm64":
        return "For torch or MLX, install with a native Python: this one runs under Rosetta."
    if on_mac and int(platform.mac_ver()[0].partition(".")[0]) < 14:
        return "The built-in engines need macOS 14 or newer."
    by_make = sys.platform != "win32" and on_mac == (extra == "mlx")
    return f"To install {extra}, run {'`make install` or ' if by_make else ''}{pip} in a clone."


def _announcing(start: Callable[[Settings], Engine]) -> Callable[[Settings], Engine]:
    """Once the engine has accepted the settings, and before it loads, say what it will download."""

    def call(settings: Settings) -> Engine:
        engine = start(settings)
        lazy(".engines.hub", "announce")(settings.model)
        return engine

    return call


def is_apple_silicon() -> bool:
    # Under Rosetta, Python reports x86_64, but the kernel's version still names the real chip.
    return sys.platform == "darwin" and "ARM64" in platform.version().upper()


_FETCH = lazy(".engines.hub", "fetch")
_TORCH_ENGINE = _announcing(lazy(".engines.torch.engine", "TorchEngine", "torch"))

CUDA = Backend(
    name="cuda",
    engine=_TORCH_ENGINE,
    check=lazy(".engines.torch.device", "check_cuda", "torch"),
    present=lazy(".placement", "has_cuda"),
    meters=("nvml",),
    fallback_meters=("hwmon", "battery"),  # a Jetson's rails, or a whole machine's
    defaults={"window": 5.0, "max_time": 300.0, **LENGTHS},
    options=_TORCH_OPTIONS,
    models={"decode": _QWEN, "prefill": _QWEN, "request": _QWEN, "classify": _RESNET},
    engine_name="torch",
    priority=40,
    own_process=True,
    fetch=_FETCH,
)
ROCM = replace(
    CUDA,
    name="rocm",
    check=lazy(".engines.torch.device", "check_rocm", "torch"),
    present=lazy(".placement", "has_rocm"),
    meters=("hwmon",),
    fallback_meters=("rapl", "battery"),  # an integrated GPU is part of the processor
    priority=50,
)
# `auto` takes this one only when a launched engine reports such a device.
INTEL = replace(
    ROCM,
    name="intel",
    engine=lazy(".intel", "refuse_own_engine"),
    check=lazy(".intel", "check"),
    present=lambda: False,
    options=frozenset(),
    engine_name=None,
    priority=0,
    own_process=False,
)
CPU = Backend(
    name="cpu",
    engine=_TORCH_ENGINE,
    check=lazy(".engines.torch.device", "check_cpu", "torch"),
    present=lambda: True,
    meters=("rapl", "powermetrics", "macmon"),
    fallback_meters=("hwmon", "battery", "estimate"),
    defaults={"window": 2.5, "max_time": 120.0},
    options=_TORCH_OPTIONS,
    models={"decode": _SMOL, "prefill": _SMOL, "request": _SMOL, "classify": _RESNET},
    engine_name="torch",
    priority=10,
    fetch=_FETCH,
)
APPLE = Backend(
    name="apple",
    engine=_announcing(lazy(".engines.mlx.engine", "MlxEngine", "mlx")),
    check=lazy(".engines.mlx.engine", "check_mlx", "mlx"),
    present=is_apple_silicon,
    meters=("powermetrics", "macmon"),
    fallback_meters=("rapl", "hwmon", "battery"),  # MLX also runs on Linux
    defaults={"window": 10.0, "max_time": 600.0, **LENGTHS},
    options=frozenset({"dtype", "quantize", "trust_remote_code"}),
    models={"decode": _QWEN, "prefill": _QWEN, "request": _QWEN},
    engine_name="mlx",
    priority=20,
    fetch=_FETCH,
)
SERVER = Backend(
    name="server",
    engine=lazy(".engines.server.engine", "ServerEngine"),
    check=lambda: "any OpenAI-compatible server, given with --url",
    present=lambda: False,
    meters=(),
    defaults={"window": 30.0, "max_time": 1800.0, **LENGTHS},
    options=frozenset({"url", "rate", "timeout", "precision", "params", "device", "prompts"}),
    models={"serve": None},
    chosen_by="url",
)


def _own_engine(package: str, *backends: Backend) -> EngineKind:
    """Lets `--engine` name the engine that these backends have anyway."""

    def check() -> str:
        backends[-1].check()
        return f"{package} {metadata.version(package)}"

    first, names = backends[0], tuple(backend.name for backend in backends)
    return EngineKind(package, first.engine, check, names, first.options, first.models)


TORCH = _own_engine("torch", CUDA, ROCM, CPU)
MLX = _own_engine("mlx", APPLE)

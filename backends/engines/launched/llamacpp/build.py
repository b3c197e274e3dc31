"""What this `llama-server` says of itself: its devices, and how far it has loaded."""

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from energy.errors import EnergyError, NotHere
from energy.settings import Settings
from energy.words import listed

from .... import nvidia
from ..program import Build, Program

NAME = "llama-server"
INSTALL = (
    "Install llama.cpp: `brew install llama.cpp`, `winget install llama.cpp` or "
    "`conda install -c conda-forge llama.cpp`."
)
SYSTEM_CONFIG = Path(os.environ.get("PROGRAMDATA", "/etc"), "llama.cpp", "config.ini")
_STAGES = {
    "warming up": "warming up",
    "constructing llama_context": "making room for the sequences",
    "loading model tensors": "reading the weights",
}
_DEVICE = re.compile(r"^ +(\w+): (.*) \((\d+) MiB, (\d+) MiB free\)", re.MULTILINE)
# By the device's name or, under Vulkan, its maker or brand. `auto` takes the first that is here.
_BACKENDS = {
    "cuda": r"^CUDA|NVIDIA|\b(Tesla|Quadro|GeForce|TITAN|GRID|[RG]TX|CMP|P10\d-\d+|T\d{3,4})\b",
    "rocm": r"^ROCm|\bAMD\b|Radeon",
    "apple": r"^MTL|\bApple\b",
    "intel": r"Intel",
    "cpu": r"llvmpipe|SwiftShader",  # Vulkan in software, which is taken only if it is named
}
# llama.cpp's list does not say which GPUs are integrated, so cards are known by their names.
_CARD = re.compile(
    r"\bRX (?!Vega \d\d? Graphics)|Radeon\S* (AI )?PRO\b(?! Graphics)"  # AMD
    r"|Instinct|\bVII\b|NAVI|GFX12"
    r"|\b(A\d{2,3}M?|B[5-9]\d0?)\b|\bDG\d|\bBMG|Data Center",  # Intel
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Gpu:
    name: str  # llama.cpp's, such as CUDA0
    description: str
    free_bytes: int

    @property
    def api(self) -> str:
        return self.name.rstrip("0123456789").lower().replace("mtl", "metal")

    @property
    def backend(self) -> str | None:
        text = f"{self.name} {self.description}"
        return next((name for name, sign in _BACKENDS.items() if re.search(sign, text)), None)

    @property
    def is_card(self) -> bool:
        return self.backend == "cuda" or bool(_CARD.search(self.description))


def environment() -> dict[str, str]:
    """Ours, less the variables and the user's config.ini through which the server takes flags."""
    if os.path.lexists(SYSTEM_CONFIG):
        raise EnergyError(
            f"{NAME} takes settings from {SYSTEM_CONFIG}, which no run would record.",
            "Move that file away, and give what you need of it as `--engine-option`.",
        )
    env = {k: v for k, v in os.environ.items() if not k.upper().startswith(("LLAMA_", "AIP_"))}
    variable = "APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME"
    folder = env.get(variable) or os.path.expanduser("~/.config")  # noqa: PTH111 (never raises)
    if os.path.lexists(Path(folder, "llama.cpp", "config.ini")):
        env[variable] = os.devnull
    return env


def stage(log: str) -> str:
    """While it reads the weights, the server prints a dot for each percent."""
    now = next((words for sign, words in _STAGES.items() if sign in log), "")
    dots = re.search(r"^(\.+)\Z", log, re.MULTILINE)
    return f"{now}, {min(len(dots[1]), 100)}%" if now and dots else now


PROGRAM = Program(
    name=NAME,
    title=NAME,
    how_to_install=INSTALL,
    version_pattern=r"^version: (.+)",
    variables={"LLAMA_API_KEY": "{key}"},
    tuned_by="GGML_|OMP_",
    grace_s=0,
    environment=environment,
    stage=stage,
)


def gpus_of(build: Build, **variables: str) -> list[Gpu]:
    listing = PROGRAM.ask(build.path, "--list-devices", **variables)
    return [
        Gpu(name, description, int(free) << 20)
        for name, description, total, free in _DEVICE.findall(listing)
        if int(total)  # a BLAS library is listed too, with no memory
    ]


def placed(
    build: Build, settings: Settings, env: dict[str, str]
) -> tuple[list[Gpu], dict[str, str]]:
    """The GPUs to work on, and the environment for that. Without `--device`, they are `--gpus`."""
    gpus = gpus_of(build)
    chosen = choose_gpus(gpus, settings.backend, settings.device)
    if settings.device or not settings.gpus or not chosen:
        return confined(chosen, env)
    if chosen[0].api == "cuda":
        with nvidia.nvml():
            uuids = list(nvidia.by_uuid(nvidia.choose_boards((), settings.gpus)))
        only = {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}
        return [gpu for gpu in gpus_of(build, **only) if gpu.api == "cuda"][
            : len(uuids)
        ], env | only
    suited = [gpu for gpu in gpus if gpu.backend == settings.backend]
    if len(suited) > 1:
        raise NotHere(
            f"{NAME} numbers these GPUs in its own way, so --gpus does not say which it is to use.",
            f"Give `--device` {listed([gpu.name for gpu in suited], 'or')} in its place. "
            "The meter follows.",
        )
    return chosen, env


def confined(gpus: list[Gpu], env: dict[str, str]) -> tuple[list[Gpu], dict[str, str]]:
    """An environment that shows CUDA only these GPUs, and their names in it.

    The server opens every GPU that it sees, and would pass for a user of them all.
    """
    if not gpus or any(gpu.api != "cuda" for gpu in gpus):
        return gpus, env
    numbers = [gpu.name.removeprefix("CUDA") for gpu in gpus]
    if visible := env.get("CUDA_VISIBLE_DEVICES"):
        numbers = [visible.split(",")[int(number)] for number in numbers]
    renamed = [replace(gpu, name=f"CUDA{number}") for number, gpu in enumerate(gpus)]
    return renamed, env | {"CUDA_VISIBLE_DEVICES": ",".join(numbers)}


def check() -> str:
    build = PROGRAM.find(None)
    gpus = [f"{gpu.name} ({gpu.description})" for gpu in gpus_of(build)]
    return f"{NAME} {build.version}, for {listed(gpus) if gpus else 'the CPU only'}"


def detect(settings: Settings) -> str:
    """The backend for `--backend auto`."""
    gpus = gpus_of(PROGRAM.find(settings.engine_path))
    gpus = _named(gpus, settings.device) if settings.device else gpus
    here = {gpu.backend for gpu in gpus if gpu.is_card} - {None} or {gpu.backend for gpu in gpus}
    return next((name for name in _BACKENDS if name in here), "cpu")


def choose_gpus(gpus: list[Gpu], backend: str, device: str | None) -> list[Gpu]:
    """Those that `--device` names, or else the backend's first, a card if it has one."""
    suited = [gpu for gpu in gpus if gpu.backend == backend]
    if backend != "cpu" and not suited:
        sees = listed([gpu.description for gpu in gpus]) if gpus else "only the CPU"
        raise EnergyError(
            f"This {NAME} has no device for the {backend} backend: it sees {sees}.",
            "Install a build for your GPU (https://github.com/ggml-org/llama.cpp/releases), "
            "or use `--backend cpu`.",
        )
    first = [] if backend == "cpu" else [max(suited, key=lambda gpu: gpu.is_card)]
    chosen = _named(gpus, device) if device else first
    if any(gpu not in suited for gpu in chosen) or (first and not chosen):
        raise NotHere(f"The {backend} backend cannot use {device}.", "Leave `--backend` out.")
    return chosen


def _named(gpus: list[Gpu], device: str) -> list[Gpu]:
    by_name = {gpu.name.lower(): gpu for gpu in gpus}
    chosen = []
    for word in dict.fromkeys(re.findall(r"[^\s,]+", device.lower().replace(":", ""))):
        spellings = (word, f"{word}0", f"cuda{word}", f"rocm{word}")
        if gpu := next((by_name[name] for name in spellings if name in by_name), None):
            chosen.append(gpu)
        elif device != "cpu":
            names = listed([*(gpu.name for gpu in gpus), "cpu"], "or")
            raise NotHere(f"{NAME} has no device {word}.", f"Give `--device` {names}.")
    return list(dict.fromkeys(chosen))

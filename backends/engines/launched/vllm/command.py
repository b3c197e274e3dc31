"""The command and the environment that vLLM is started with."""

import math
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from energy.backend import find_backend
from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy.settings.batches import AUTO_SIZES, LARGEST
from energy.specs.revisions import split_revision, with_revision
from energy.workloads import workload_of

from ... import hub
from ..process import HOST
from ..program import Program, option_flags
from .inside import energy_gate
from .report import stage

OLDEST = (0, 24)  # earlier ones crash on the UUIDs by which GPUs are chosen
MOST_SEQUENCES = 1024  # vLLM's own limit on its largest GPUs; `--batch auto` climbs to its limit
STEP_TOKENS = (2048, 16_384)  # its least default, and the most that we ask for unbidden
MOST_PREFILL_GRAPH = 2048  # tokens; launching kernels costs little beside a larger step
# vLLM's own sizes. A served step also holds others' prompts, so it may have any number of tokens.
SERVING_GRAPHS = (1, 2, 4, *range(8, 256, 8), *range(256, 513, 16))

PROGRAM = Program(
    name="vllm",
    title="vLLM",
    how_to_install="Install it in an environment of its own: https://docs.vllm.ai.",
    version_pattern=r"^(\d+\.\d+\S*)$",
    variables={"VLLM_API_KEY": "{key}"},
    tuned_by="VLLM_|NCCL_|PYTORCH_|TORCH_|OMP_",
    stage=stage,
)
_ALIASES = {
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "n": "nnodes",
    "q": "quantization",
    "cc": "compilation-config",
}
_BY_HAND = "Start vLLM yourself, and measure it with `--url`."
_RESERVED = {
    "host|port|uds|api-key|grpc|headless|ssl-(key|cert)file": (
        "Leave it out: vLLM listens on loopback, for this run alone."
    ),
    "scheduler-cls|enable-prefix-caching|disable-log-stats|api-server-count": (
        "Leave it out: it would make vLLM's token counts impossible to check."
    ),
    "data-parallel-size(-local)?": (
        "Data parallelism opens ports to the network. For a mixture of experts, use "
        f"tensor-parallel-size=N with enable-expert-parallel=true. Or: {_BY_HAND}"
    ),
    "config": "Give the file's settings with --engine-option, so that they are recorded.",
    "device-ids": "Use --gpus.",
    "model": "Use --model.",
    "served-model-name": "Use --label.",
    "dtype": "Use --dtype.",
    "seed": "Use --seed.",
    "trust-remote-code": "Use --trust-remote-code.",
}


def check() -> str:
    check_version(version := PROGRAM.find(None).version)
    return f"vllm {version}"


def detect(settings: Settings) -> str:
    """A build for CPUs or ROCm says so in its version. Our own torch tells nothing of it."""
    version = PROGRAM.find(settings.engine_path).version
    if "cpu" in version or os.environ.get("VLLM_TARGET_DEVICE") == "cpu":
        return "cpu"
    return "rocm" if "rocm" in version else find_backend("auto", ("cuda", "cpu")).name


def check_version(version: str) -> None:
    """A build from a checkout without tags calls itself 0.1.dev, and may be of any age."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST and "0.1.dev" not in version[:7]:
        raise EnergyError(
            f"This vLLM, version {version}, is too old: {OLDEST[0]}.{OLDEST[1]} and later work.",
            f"Upgrade it with `pip install --upgrade vllm`. Or: {_BY_HAND}",
        )


def options_of(settings: Settings) -> dict[str, str]:
    """The user's options, under their long names."""
    split = ((key.partition("."), value) for key, value in settings.engine_options.items())
    return {_ALIASES.get(name, name) + dot + rest: value for (name, dot, rest), value in split}


def source_of(settings: Settings) -> tuple[str, str | None]:
    """As `hub.locate`, with vLLM's own option for a revision."""
    source, revision = hub.locate(settings.model or "")
    option = settings.engine_options.get("revision")
    if revision and option:
        raise UsageError("--model names a revision already.", "Leave it out of --engine-option.")
    return source, revision or option


def fetch(settings: Settings) -> None:
    """The model, and the tokenizer and code that the options take from elsewhere."""
    (source, revision), options = source_of(settings), settings.engine_options
    if not Path(source).is_dir():
        hub.fetch(replace(settings, model=with_revision(source, revision)))
    for name, key in ((options.get("tokenizer", source), "tokenizer"), (source, "code")):
        at = options.get(f"{key}-revision", revision)
        if (name, at) != (source, revision) and not Path(name).is_dir():
            hub.download(with_revision(name, at), settings.trust_remote_code)


def workers(options: Mapping[str, str]) -> int:
    """How many devices share the work."""
    kinds = "tensor", "pipeline", "prefill-context"
    return math.prod(_count(options, f"{kind}-parallel-size", 1) for kind in kinds)


def spans_nodes(options: Mapping[str, str]) -> bool:
    on_ray = options.get("distributed-executor-backend", "").lower() == "ray"
    return on_ray or _count(options, "nnodes", 1) > 1


def flags(settings: Settings) -> list[str]:
    """All but the address. Where a flag is given twice, vLLM takes the last."""
    options, workload = options_of(settings), workload_of(settings.workload)
    if not workload.served and any(key.startswith("spec") for key in options):
        raise UsageError(
            "This workload needs one new token in each step, and speculative decoding makes more.",
            "Use `--workload serve`, with your own --prompts.",
        )
    return [
        *option_flags(_defaults(settings, options) | options, _RESERVED),
        *_graph_flags(settings, options),
        # The cache is how a decode segment rewinds. Anywhere else, a hit would pass for a prefill.
        "--enable-prefix-caching" if workload.decode_only else "--no-enable-prefix-caching",
        *("--scheduler-cls", f"{Path(energy_gate.__file__).stem}.Scheduler"),
        *("--dtype", settings.dtype, "--seed", str(settings.seed)),
        *(["--trust-remote-code"] if settings.trust_remote_code else []),
    ]


def environment(remote: bool) -> dict[str, str]:
    inherited = filter(None, [str(Path(energy_gate.__file__).parent), os.environ.get("PYTHONPATH")])
    ours = {
        "PYTHONPATH": os.pathsep.join(inherited),
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "VLLM_SERVER_DEV_MODE": "0",  # its routes take no key
        "VLLM_LOGGING_LEVEL": "INFO",
        "VLLM_MAX_COMPLETION_PROMPTS": str(LARGEST),
    }
    if not remote:  # or else the workers' own sockets open on the network
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        ours |= dict.fromkeys(("VLLM_HOST_IP", "VLLM_LOOPBACK_IP"), HOST)
        ours |= {f"{name}_SOCKET_IFNAME": loopback for name in ("GLOO", "NCCL", "TP")}
    return {**os.environ, **ours}


def _defaults(settings: Settings, options: Mapping[str, str]) -> dict[str, str]:
    """What the user's options may replace."""
    workload, largest = workload_of(settings.workload), max(_sizes(settings, options), default=0)
    chosen = {"max-model-len": "auto", "generation-config": "vllm"}
    if revision := split_revision(settings.model or "")[1]:
        chosen["revision"] = revision
    if settings.batch and not settings.rate:
        # Room for the next segment, which starts while the last step of this one runs.
        room = largest if workload.served else max(largest, min(2 * largest, MOST_SEQUENCES))
        chosen["max-num-seqs"] = str(room)
    least, most = STEP_TOKENS
    whole_prompts = not workload.decode_only and not workload.served
    step_tokens = max(largest, min(largest * settings.prompt_tokens, most) if whole_prompts else 0)
    if step_tokens > least:
        chosen["max-num-batched-tokens"] = str(step_tokens)
    return chosen


def _graph_flags(settings: Settings, options: Mapping[str, str]) -> list[str]:
    """A step runs as the next larger graph, so by default batch 3 would run as 4."""
    workload, sizes = workload_of(settings.workload), _sizes(settings, options)
    if any(re.search("capture.sizes?", f"{key} {value}") for key, value in options.items()):
        raise UsageError(
            "CUDA graphs are captured for the batch sizes measured, so that none is padded.",
            "Leave the capture sizes out of --engine-option.",
        )
    tokens = set(sizes) if workload.generates else set()
    if workload.served and sizes:
        tokens |= {size for size in SERVING_GRAPHS if size <= 2 * sizes[-1]}
    elif not workload.decode_only:
        prefills = (size * settings.prompt_tokens for size in sizes)
        tokens |= {count for count in prefills if count <= MOST_PREFILL_GRAPH}
    return ["--cudagraph-capture-sizes", *map(str, sorted(tokens))] if tokens else []


def _sizes(settings: Settings, options: Mapping[str, str]) -> tuple[int, ...]:
    if settings.rate:
        return ()
    most = _count(options, "max-num-seqs", MOST_SEQUENCES)
    return settings.batch or tuple(size for size in AUTO_SIZES if size <= most)


def _count(options: Mapping[str, str], key: str, default: int) -> int:
    text = options.get(key, str(default)).strip()
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise UsageError(f"--engine-option {key} cannot be {text!r}.", "Give a number from 1 up.")
    return int(text)

"""What the server's log tells: where it put the model, or why it ended."""

import re
from dataclasses import dataclass

import gguf

from energy.errors import EnergyError, TooLarge, UsageError
from energy.specs.gguf import GgufModel

from ..process import ServerDied
from ..program import quoted
from .build import INSTALL, NAME, Gpu
from .slots import memory_remedy

MIB = 1 << 20
SLACK = 0.02  # of the weights: buffers are padded, and the log rounds
_BUFFER = re.compile(r"(\S+) (model|KV|RS) buffer size = +([\d.]+) MiB")
_ON_HOST = re.compile(r"CPU|AMX|BLAS|.*_Host")
# With two counts, the first is for a prompt and the second for a step.
_SPLITS = re.compile(r"\bgraph\b.*\bsplits = (\d+)(?:(?: \(with bs=\d+\),| /) (\d+))?")
_SHARED = "Meta("  # stands for all the GPUs under `split-mode=tensor`, with the size of one's share
_CACHE = re.compile(r"llama_kv_cache\w*: size = +([\d.]+) MiB \( *(\d+) cells,.* (\d+) seqs\)")
_ERROR_LINE = re.compile(r"^(?:[\d.]+ E |(?![\d.]+ )).*", re.MULTILINE)  # or one with no level
_OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOf\w*Memory|(failed|unable) to allocate|insufficient memory|bad_alloc",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Placement:
    gpus: list[Gpu]  # those that hold weights
    pci_addresses: tuple[str, ...]
    partial: bool  # the CPU does some of each step
    kv_bytes_per_token: float
    facts: dict[str, str | int]


def placement_in(
    log: str, asked: list[Gpu], model: GgufModel, decode_only: bool = True
) -> Placement:
    buffers = [(name, kind, float(size) * MIB) for name, kind, size in _BUFFER.findall(log)]
    weights = [(name, size) for name, kind, size in buffers if kind == "model"]
    if not weights:
        raise EnergyError(
            f"This {NAME} does not log where it put the weights.", "Use another build."
        )
    on_gpus = [(name, size) for name, size in weights if not _ON_HOST.match(name)]
    gpus = [g for g in asked if any(re.search(rf"{g.name}(?!\d)", name) for name, _ in on_gpus)]
    if shared := any(name.startswith(_SHARED) for name, _ in on_gpus):
        gpus = asked
    if bool(gpus) != bool(asked) or (on_gpus and not gpus):
        where = on_gpus[0][0] if on_gpus else "the CPU"
        raise EnergyError(
            f"{NAME} put the weights on {where}, not on {asked[0].name if asked else 'the CPU'}.",
            "Check each --engine-option, or choose that `--backend`.",
        )

    # A mapped buffer's size includes what lies between its tensors, so one sign is not enough.
    logged_bytes, slack = sum(size for _, size in on_gpus), SLACK * model.weight_bytes
    gpu_bytes = logged_bytes * (len(gpus) if shared else 1)
    left_behind = (
        gpu_bytes < model.weight_bytes - model.lookup_bytes - slack
        and sum(size for _, size in weights) - logged_bytes > model.lookup_bytes + slack
    )
    cache_on_host = any(kind != "model" and _ON_HOST.match(name) for name, kind, _ in buffers)
    layers = re.search(r"offloaded (\d+)/(\d+) layers", log) if gpus else None
    too_few = layers is not None and layers[1] != layers[2]

    addresses = dict(re.findall(r"using device (\w+) .*\((\w{4,8}:\w\w:\w\w\.\w)\)", log))
    facts: dict[str, str | int] = {"gpu_layers": f"{layers[1]}/{layers[2]}"} if layers else {}
    splits = _graph_splits(log, decode_only) if gpus else 0
    if splits:
        facts["graph_splits"] = splits
    # The CPU looks the tokens up, and then each GPU has its turn. Any more are operations that a
    # GPU lacks, which move to the CPU while all layers still count as offloaded.
    moved = splits > 1 + (1 if shared else len(gpus))
    if threads := re.search(r"n_threads = (\d+)", log):
        facts["threads"] = int(threads[1])
    caches = _CACHE.findall(log.replace("/", " "))  # `4/4 seqs` ends with the number of streams
    return Placement(
        gpus,
        tuple(addresses[gpu.name].lower() for gpu in gpus if gpu.name in addresses),
        bool(gpus) and (left_behind or cache_on_host or too_few or moved),
        sum(float(size) * MIB / int(cells) / int(streams) for size, cells, streams in caches),
        facts,
    )


def _graph_splits(log: str, decode_only: bool) -> int:
    """The parts into which the work falls, by the device that does each; 0 if it is not logged."""
    counts = [int(count) for count in (_SPLITS.findall(log) or [()])[-1] if count]
    return max(counts[-1:] if decode_only else counts, default=0)


def ran_out_of_memory(log: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(_errors(log)))


def explained(death: ServerDied, model: GgufModel, version: str, gpus: list[Gpu]) -> EnergyError:
    """For a server that ended while it loaded."""
    if ran_out_of_memory(death.log):
        cause = f"{model.name} does not fit in memory.{quoted(_errors(death.log))}"
        return TooLarge(cause, memory_remedy(gpus))
    if refused := re.search(r'error while handling argument "-*(.+?)": (.*)', death.log):
        return UsageError(
            f"{NAME} refuses the value of {refused[1]}: {refused[2].rstrip('. ')}.",
            f"See `{NAME} --help`.",
        )
    # On a busy machine the server can end before it has written its log.
    unknown_arch = "error loading model" not in death.log and death.status == 1
    unknown_arch = unknown_arch and model.architecture not in gguf.MODEL_ARCH_NAMES.values()
    if unknown_arch or "unknown model architecture" in death.log:
        return EnergyError(
            f"This {NAME}, version {version}, does not know the architecture "
            f"{model.architecture!r}.",
            f"A newer build may. {INSTALL}",
        )
    return death


def _errors(log: str) -> str:
    return "\n".join(_ERROR_LINE.findall(log))

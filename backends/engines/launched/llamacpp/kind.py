"""What `--engine llama.cpp` is. Every run imports this, so it imports nothing heavy."""

from energy.backend import EngineKind
from energy.settings import Settings
from energy.specs.gguf_files import gguf_files, is_gguf
from energy.sweep.apps import find_app_model
from energy.workloads import DECODE, PREFILL, REQUEST, SERVE

from ....catalog import SERVER, lazy

DEFAULT_MODEL = "Qwen/Qwen2.5-1.5B-Instruct-GGUF:Q4_0"
_HERE = ".engines.launched.llamacpp"


def _fetch(settings: Settings) -> None:
    if not find_app_model(model := settings.model or DEFAULT_MODEL):
        gguf_files(model)


LLAMA_CPP = EngineKind(
    name="llama.cpp",
    start=lazy(f"{_HERE}.engine", "LlamaEngine"),
    check=lazy(f"{_HERE}.build", "check"),
    backends=("cuda", "rocm", "apple", "intel", "cpu"),
    options=frozenset({"device", "engine_path", "engine_option", "timeout", "rate", "prompts"}),
    models={workload.name: DEFAULT_MODEL for workload in (DECODE, PREFILL, REQUEST, SERVE)},
    defaults={SERVE.name: SERVER.defaults},
    claims=is_gguf,
    detect=lazy(f"{_HERE}.build", "detect"),
    fetch=_fetch,
    app_models=lazy(".apps", "models"),
)

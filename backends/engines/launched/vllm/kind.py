"""What `--engine vllm` is. Every command that lists engines loads this, so it imports little."""

from energy.backend import EngineKind

from ....catalog import SERVER, lazy

BACKENDS = ("cuda", "rocm", "cpu")
_MODEL = "Qwen/Qwen2.5-1.5B-Instruct"
_HERE = ".engines.launched.vllm"

VLLM = EngineKind(
    name="vllm",
    start=lazy(f"{_HERE}.engine", "VllmEngine"),
    check=lazy(f"{_HERE}.command", "check"),
    backends=BACKENDS,
    options=frozenset(
        {"engine_path", "engine_option", "dtype", "trust_remote_code", "params", "timeout"}
        | {"rate", "prompts"}
    ),
    models=dict.fromkeys(("decode", "prefill", "request", "serve"), _MODEL),
    defaults={"serve": SERVER.defaults},
    detect=lazy(f"{_HERE}.command", "detect"),
    fetch=lazy(f"{_HERE}.command", "fetch"),
)

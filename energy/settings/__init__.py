"""What the user asked for. Each field is the one declaration of an option of `energy run`.

The command line, `energy.run`, study files and the manual's table are all made from it.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator

from energy.settings import private
from energy.settings.batches import parse_batches, parse_rates
from energy.settings.kinds import (
    Clock,
    Count,
    Dtype,
    EngineOptions,
    Mode,
    Name,
    Names,
    Option,
    Positive,
    PowerLimit,
    Seconds,
    Seed,
    Switch,
    Text,
    Wanted,
)
from energy.workloads import DECODE, WORKLOADS

__all__ = ["Settings"]

_MADE = [name for name, workload in WORKLOADS.items() if not workload.watched]


@dataclass(frozen=True)
class Settings:
    """One sweep's settings, with the backend's defaults filled in."""

    backend: Annotated[
        Name,
        Option(
            "NAME",
            "The kind of hardware: cuda, rocm, intel, apple, cpu or server. Default: auto, which "
            "detects it.",
        ),
    ] = "auto"
    meter: Annotated[
        Names,
        Option(
            "NAMES",
            "Power sensors that `energy doctor` lists, or none. Default: the hardware's own.",
        ),
    ] = ()
    device: Annotated[
        Name | None,
        Option(
            "GPU",
            "Which GPU, as in cuda:1. With --url, a name for the server's hardware.",
            common=False,
            may_change=True,
        ),
    ] = None
    model: Annotated[
        Name | None,
        Option(
            "MODEL",
            "A model that Ollama or LM Studio has, as in llama3.2:3b; a Hugging Face name, with "
            "an optional :QUANT and @REVISION; a GGUF file; a folder with one GGUF or Hugging "
            "Face model; or random:NAME for random weights.",
            stored_as=private.model_name,
            path=True,
        ),
    ] = None
    dtype: Annotated[
        Dtype,
        Option(
            "TYPE",
            "The weights' type: float32, float16 or bfloat16.",
            common=False,
            incidental=True,
        ),
    ] = "auto"
    quantize: Annotated[
        Annotated[Literal[4, 8], BeforeValidator(float)] | None,
        Wanted("one of 4, 8"),
        Option(
            "BITS",
            "Quantise the weights to 4 or 8 bits (torch, mlx).",
            common=False,
            incidental=True,
        ),
    ] = None
    mode: Annotated[
        Mode,
        Option(
            "NAME",
            "How torch runs the model: tuned (a lean loop), plain (transformers' own) or compiled. "
            "Default: auto.",
            common=False,
            incidental=True,
        ),
    ] = "auto"
    trust_remote_code: Annotated[
        Switch,
        Option("", "Run the Python code that comes with a model.", common=False, may_change=True),
    ] = False
    workload: Annotated[
        Name,
        Option("NAME", f"What to measure: {', '.join(_MADE)}. Default: decode; with --url, serve."),
    ] = DECODE.name
    batch: Annotated[
        tuple[int, ...] | None,  # None: climb until it stops paying
        BeforeValidator(parse_batches),
        Option(
            "SIZES",
            "Sequences at a time: a size (8), a range (1..8, the default), doubling (16..256x2), a "
            "list of these, or auto.",
        ),
    ] = tuple(range(1, 9))
    rate: Annotated[
        tuple[float, ...],
        BeforeValidator(parse_rates),
        Option(
            "RATES",
            "Instead of --batch, send requests at these rates: 0.5 (a second), 2/min or 100/h. For "
            "the serve workload.",
            common=False,
            incidental=True,
        ),
    ] = ()
    prompt_tokens: Annotated[
        Count, Option("N", "Tokens in each prompt. Default: 64; 32 on a CPU, except for serve.")
    ] = 32
    new_tokens: Annotated[
        Count, Option("N", "Tokens in each answer. Default: 512; 32 on a CPU, except for serve.")
    ] = 32
    window: Annotated[
        Positive,
        Option(
            "S",
            "Measure each batch size for at least this many seconds in each round. The default "
            "depends on the hardware.",
        ),
    ] = 5.0
    repeats: Annotated[
        Count | None,
        Option(
            "N",
            "How many rounds over all batch sizes. Default: 3, and more until --tolerance is met.",
            may_change=True,
        ),
    ] = None
    tolerance: Annotated[
        Positive,
        Option(
            "PCT",
            "Add rounds until the 95% intervals are within this many percent. Default: 2.",
            incidental=True,
        ),
    ] = 2.0
    max_time: Annotated[
        Positive, Option("S", "Stop adding rounds after this many seconds.", incidental=True)
    ] = 300.0
    seed: Annotated[
        Seed,
        Option("N", "The random seed for prompts, weights and request times.", incidental=True),
    ] = 0
    label: Annotated[
        Text | None, Option("TEXT", "Your own name for the run, shown in tables and plots.")
    ] = None
    url: Annotated[
        Name | None,
        Option(
            "URL",
            "The address of an OpenAI-compatible server to measure.",
            common=False,
            may_change=True,
            stored_as=private.url,
        ),
    ] = None
    timeout: Annotated[
        Positive,
        Option(
            "S",
            "Seconds to wait for a server to respond. Default: 120.",
            common=False,
            may_change=True,
        ),
    ] = 120.0
    precision: Annotated[
        Name | None, Option("NAME", "The served model's precision, as in fp8.", common=False)
    ] = None
    params: Annotated[
        Positive | None,
        Option("BILLIONS", "The served model's parameter count.", common=False, incidental=True),
    ] = None
    gpus: Annotated[
        Names,
        Option(
            "LIST",
            "The GPUs whose power counts, as in 0,1. Numbered as by nvidia-smi; for hwmon, in PCI "
            "order.",
            may_change=True,
            stored_as=private.gpus,
        ),
    ] = ()
    prometheus: Annotated[
        Name | None,
        Option(
            "URL", "Read power from this Prometheus server.", may_change=True, stored_as=private.url
        ),
    ] = None
    query: Annotated[
        Name | None,
        Option(
            "PROMQL",
            "The Prometheus query for power, in watts. Default: the GPU power of NVIDIA's DCGM "
            "exporter.",
            stored_as=private.withheld,  # its labels name hosts
            digested=str,
        ),
    ] = None
    engine: Annotated[
        Name | None,
        Option(
            "NAME",
            "What runs the model: torch, mlx, llama.cpp or vllm. Default: llama.cpp for GGUF, "
            "otherwise the backend's.",
        ),
    ] = None
    engine_path: Annotated[
        Name | None,
        Option(
            "PROGRAM",
            "Where llama-server or vllm is, if it is not on PATH.",
            common=False,
            stored_as=private.withheld,
            digested=private.real_path,
            path=True,
        ),
    ] = None
    engine_option: Annotated[
        EngineOptions,
        Option(
            "KEY=VALUE",
            "Pass an option to the engine, as in threads=4, or KEY=true for a switch. Repeatable.",
            common=False,
            stored_as=private.engine_options,
            incidental=True,
            digested=private.cut_engine_values,
            repeatable=True,
        ),
    ] = ()
    prompts: Annotated[
        Name | None,
        Option(
            "FILE",
            "Your own prompts as JSON lines; answers end where the model ends them. For the serve "
            "workload.",
            common=False,
            incidental=True,
            stored_as=private.withheld,
            path=True,
        ),
    ] = None
    warm_up: Annotated[
        Seconds,
        Option(
            "S",
            "Warm up until power settles, for at most this many seconds. Default: 90.",
            may_change=True,
        ),
    ] = 90.0
    power_limit: Annotated[
        PowerLimit | None,
        Option(
            "WATTS",
            "Lower each measured GPU's power limit: to 250 watts, say, or to 70% of the current "
            "limit.",
            incidental=True,
        ),
    ] = None
    gpu_clock: Annotated[
        Clock | None,
        Option("MHZ", "Hold each measured GPU to this clock (NVIDIA).", incidental=True),
    ] = None
    resumed: bool = False  # no option: `mode` is then the one that the run's engine chose

    @property
    def changes_gpus(self) -> bool:
        return bool(self.power_limit or self.gpu_clock)

    @property
    def engine_options(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self.engine_option)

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
        Option("NAME", "cuda, rocm, intel, apple, cpu or server. Default: auto, by what is here."),
    ] = "auto"
    meter: Annotated[
        Names,
        Option(
            "NAMES", "Those that `energy doctor` lists, or none. Default: the backend's own meters."
        ),
    ] = ()
    device: Annotated[
        Name | None,
        Option(
            "GPU",
            "Which GPU, as in cuda:1; for a server, your name for its hardware.",
            common=False,
            may_change=True,
        ),
    ] = None
    model: Annotated[
        Name | None,
        Option(
            "MODEL",
            "A hub name or REPO:QUANT, with an optional @REVISION; a folder; a GGUF file; "
            "or random:NAME for random weights.",
            stored_as=private.model_name,
            path=True,
        ),
    ] = None
    dtype: Annotated[
        Dtype, Option("TYPE", "float32, float16 or bfloat16.", common=False, incidental=True)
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
            "PATH",
            "Force the tuned, plain or compiled path (torch).",
            common=False,
            incidental=True,
        ),
    ] = "auto"
    trust_remote_code: Annotated[
        Switch,
        Option("", "Run the Python code that comes with a model.", common=False, may_change=True),
    ] = False
    workload: Annotated[
        Name, Option("NAME", f"{', '.join(_MADE)}. Default: the engine's first.")
    ] = DECODE.name
    batch: Annotated[
        tuple[int, ...] | None,  # None: climb until it stops paying
        BeforeValidator(parse_batches),
        Option("SIZES", "8, 1..8 (default), 1,2,4, 16..256x2 (doubling), a mixture, or auto."),
    ] = tuple(range(1, 9))
    rate: Annotated[
        tuple[float, ...],
        BeforeValidator(parse_rates),
        Option(
            "RATES",
            "Requests a second, or as in 2/min or 100/h, in place of --batch (serve).",
            common=False,
            incidental=True,
        ),
    ] = ()
    prompt_tokens: Annotated[
        Count, Option("N", "Prompt length. Default: 64; on a CPU, except for serve, 32.")
    ] = 32
    new_tokens: Annotated[
        Count, Option("N", "Tokens after it. Default: 512; on a CPU, except for serve, 32.")
    ] = 32
    window: Annotated[Positive, Option("S", "Least seconds in each window.")] = 5.0
    repeats: Annotated[
        Count | None,
        Option("N", "Rounds. Default: 3, and more to reach --tolerance.", may_change=True),
    ] = None
    tolerance: Annotated[
        Positive, Option("PCT", "Wanted half-width of the intervals. Default: 2.", incidental=True)
    ] = 2.0
    max_time: Annotated[
        Positive, Option("S", "Stop adding rounds after this many seconds.", incidental=True)
    ] = 300.0
    seed: Annotated[
        Seed, Option("N", "For prompts, random weights and arrivals.", incidental=True)
    ] = 0
    label: Annotated[Text | None, Option("TEXT", "Your own name for the run.")] = None
    url: Annotated[
        Name | None,
        Option(
            "URL", "The server to measure.", common=False, may_change=True, stored_as=private.url
        ),
    ] = None
    timeout: Annotated[
        Positive,
        Option(
            "S", "How long a server may stay silent. Default: 120.", common=False, may_change=True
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
            "The GPUs to meter, numbered as by nvidia-smi; for hwmon, in PCI order.",
            may_change=True,
            stored_as=private.gpus,
        ),
    ] = ()
    prometheus: Annotated[
        Name | None,
        Option("URL", "Read power from this Prometheus.", may_change=True, stored_as=private.url),
    ] = None
    query: Annotated[
        Name | None,
        Option(
            "PROMQL",
            "Its query, in watts. Default: DCGM's.",
            stored_as=private.withheld,  # its labels name hosts
            digested=str,
        ),
    ] = None
    engine: Annotated[
        Name | None,
        Option(
            "NAME", "torch, mlx, llama.cpp or vllm. Default: the backend's; for GGUF, llama.cpp."
        ),
    ] = None
    engine_path: Annotated[
        Name | None,
        Option(
            "PROGRAM",
            "llama-server or vllm, if it is not on PATH.",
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
            "The engine's own flag, without its dashes; true for a switch. Repeat it.",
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
            "Your own prompts as JSON lines, answered at their natural length (serve).",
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
            "Most seconds of work before the first round, for power to settle. Default: 90.",
            may_change=True,
        ),
    ] = 90.0
    power_limit: Annotated[
        PowerLimit | None,
        Option(
            "WATTS",
            "Lower each metered GPU's power limit meanwhile: 250, or 70% of the present one.",
            incidental=True,
        ),
    ] = None
    gpu_clock: Annotated[
        Clock | None,
        Option("MHZ", "Hold each metered GPU to this clock meanwhile (NVIDIA).", incidental=True),
    ] = None
    resumed: bool = False  # no option: `mode` is then the one that the run's engine chose

    @property
    def changes_gpus(self) -> bool:
        return bool(self.power_limit or self.gpu_clock)

    @property
    def engine_options(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self.engine_option)

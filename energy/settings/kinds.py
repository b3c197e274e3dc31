"""What an option's declaration is made of: its kind of value, and how it is treated."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from energy.errors import UsageError

_DTYPE_ALIASES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_MOST = 2**31 - 1


@dataclass(frozen=True)
class Option:
    metavar: str  # empty for a switch
    help: str
    common: bool = True  # or else only the backends and engines that list it read it
    may_change: bool = False  # on a resume; addresses differ between two starts of a job
    # Replicates may differ in it. It changes nothing that is measured, or else a column or a fact
    # records what came of it.
    incidental: bool = False
    stored_as: Callable[[Any], Any] | None = None  # a private value, less what is personal
    digested: Callable[[Any], str] | None = None  # what was cut, which is compared by a digest
    repeatable: bool = False
    path: bool = False  # it may name a file, which a study looks for beside its own

    @property
    def in_setup(self) -> bool:
        return not (self.may_change or self.incidental)


@dataclass(frozen=True)
class Wanted:
    """Completes the remedy `Give ...` for a value that is refused."""

    text: str


def _names(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else None
    words = str(value).replace(",", " ").split() if items is None else map(str, items)
    return tuple(dict.fromkeys(words))


def _dtype(value: object) -> str:
    return _DTYPE_ALIASES.get(str(value), str(value).removeprefix("torch."))


def _power_limit(value: object) -> str:
    """`250` or `70%`, so that equal values read alike."""
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)\s*(%|w|watts?|)", str(value).strip().lower())
    if not match or not 0 < float(match[1]) <= (100 if match[2] == "%" else 1e5):
        raise ValueError
    return f"{float(match[1]):g}{'%' if match[2] == '%' else ''}"


def _megahertz(value: object) -> str:
    return str(value).strip().lower().removesuffix("mhz")


def _engine_options(value: Any) -> tuple[str, ...]:
    """KEY=VALUE texts in the order of their keys, so that equal set-ups read alike."""
    if isinstance(value, Mapping):
        value = [
            f"{key}={json.dumps(item) if isinstance(item, bool | dict | list) else item}"
            for key, item in value.items()
        ]
    options: dict[str, str] = {}
    for pair in value if isinstance(value, list | tuple) else [value]:
        match = re.fullmatch(r"\s*-*([A-Za-z][\w-]*)([\w.+-]*)\s*=([^\0]+)", str(pair))
        if not match:
            raise UsageError(
                f"Cannot read --engine-option {str(pair)[:40]!r}.",
                "Write KEY=VALUE, as in threads=4, or KEY=true for a switch.",
            )
        key = match[1].replace("_", "-") + match[2]
        if key in options:
            logging.getLogger("energy").warning(
                "--engine-option %s was given twice; the last one counts.", key
            )
        options[key] = match[3].lower() if match[3].lower() in ("true", "false") else match[3]
    return tuple(f"{key}={options[key]}" for key in sorted(options))


Text = Annotated[str, BeforeValidator(str)]
Name = Annotated[str, Field(pattern=r"\S"), BeforeValidator(str)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Switch = Annotated[bool, Wanted("true or false")]
Count = Annotated[int, Field(ge=1, le=_MOST), Wanted(f"a whole number from 1 to {_MOST}")]
Seed = Annotated[int, Field(ge=0, le=_MOST), Wanted(f"a whole number from 0 to {_MOST}")]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Wanted("a number above 0")]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), Wanted("0 or more seconds")]
PowerLimit = Annotated[
    str, BeforeValidator(_power_limit), Wanted("watts, as in 250, or a share up to 100%, as in 70%")
]
Clock = Annotated[
    int, Field(ge=1, le=_MOST), BeforeValidator(_megahertz), Wanted("whole megahertz, as in 1200")
]
Dtype = Annotated[
    Literal["auto", "float32", "float16", "bfloat16"],
    BeforeValidator(_dtype),
    Wanted("one of auto, float32, float16, bfloat16"),
]
Mode = Annotated[
    str, Field(pattern="^(auto|tuned|plain|compiled)$"), Wanted("auto, tuned, plain or compiled")
]
EngineOptions = Annotated[tuple[str, ...], BeforeValidator(_engine_options)]

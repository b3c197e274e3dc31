"""The options that commands share. Each refuses a wrong value before any work is done."""

import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from energy.errors import EnergyError, UsageError
from energy.readers.logs.options import LogOptions
from energy.settings.options import OPTIONS, as_text, option_name
from energy.words import listed

PLOT_ENDINGS = (".png", ".svg", ".pdf")


def option(
    metavar: str, text: str, *names: str, check: Callable[[str, Any], None] | None = None
) -> Any:
    """`check` gets the option's name and the value, if one is given."""

    def checked(parameter: typer.CallbackParam, value: Any) -> Any:
        if check and value is not None:
            check(parameter.opts[0], value)
        return value

    return typer.Option(*names, metavar=metavar, help=text, show_default=False, callback=checked)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def positive(metavar: str, text: str) -> Any:
    def check(name: str, value: float) -> None:
        if not 1e-9 <= value <= 1e15:
            raise UsageError(
                f"{name} cannot be {as_text(value)}.", "Give a number from 1e-9 to 1e15."
            )

    return option(metavar, text, check=check)


def at_least(least: int, metavar: str, text: str) -> Any:
    def check(name: str, value: float) -> None:
        if not least <= value < math.inf:
            raise UsageError(f"{name} cannot be {as_text(value)}.", f"Give {least} or more.")

    return option(metavar, text, check=check)


def new_file(endings: tuple[str, ...], text: str) -> Any:
    """The ending also keeps a slip of the hand from overwriting a table or a run's files."""

    def check(name: str, path: Path) -> None:
        if path.suffix.lower() not in endings:
            remedy = f"End the name in {' or '.join(endings)}."
            raise UsageError(f"{name} cannot write {path}.", remedy)
        if not os.path.isdir(path.parent):  # noqa: PTH112 (Path.is_dir raises on a name too long)
            cause = f"Cannot write {path}: there is no folder {path.parent}."
            raise EnergyError(cause, "Make it first.")

    return option("FILE", text, check=check)


def plot_kind(*kinds: str) -> Any:
    def check(_: str, kind: str) -> None:
        if kind and kind not in kinds:
            remedy = f"Choose from {', '.join(kinds)}."
            raise UsageError(f"There is no plot called {kind!r}.", remedy)

    return option("NAME", f"What --plot draws: {listed(kinds, 'or')}.", check=check)


def setting(name: str) -> Any:
    """A field of Settings as an option. Its text is checked by `parse_options`."""
    found = OPTIONS[name]
    if not found.metavar:
        return switch(option_name(name), found.help)
    return option(found.metavar, found.help)


def refuse_given(options: dict[str, Any], why: str, remedy: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise UsageError(f"{option_name(name)} {why}", remedy)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter whose type is a dataclass becomes one option for each field."""
    own = signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}
    members = {name: signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members[name]})
        command(**values)

    flat = [p for name in own for p in members.get(name, {name: own[name]}).values()]
    keywords = [p.replace(kind=Parameter.KEYWORD_ONLY) for p in flat]
    call.__signature__ = Signature(keywords)  # type: ignore[attr-defined]
    call.__annotations__ = {p.name: p.annotation for p in flat}
    return call


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the results.")]
SourcesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Run folders, folders or zips of runs, tables (- reads standard input), or shipped "
        "runs' names from `energy dataset list`.",
    ),
]
RunOption = Annotated[str | None, option("ID", "Which run, if the source holds several.")]
WhereOption = Annotated[
    list[str] | None,
    option(
        "KEY=VALUE", "Keep only matching rows, as in batch=1,8. Also takes !=, < and >. Repeatable."
    ),
]
BoundaryOption = Annotated[
    str | None,
    option(
        "NAME",
        "Which sensor's figures to use where a run has several: gpu, chip, module, system or wall.",
    ),
]
CoversOption = Annotated[
    str | None,
    option(
        "NAME",
        "Whose power counts: gpu, chip, module, system or wall. Default: the sensor's main "
        "reading.",
    ),
]
TokensOption = Annotated[
    int | None, at_least(1, "N", "How many tokens were generated, to get the energy per token.")
]
PlotOption = Annotated[Path | None, new_file(PLOT_ENDINGS, "Write a plot: png, svg or pdf.")]
PrometheusOption = Annotated[str | None, setting("prometheus")]
QueryOption = Annotated[str | None, setting("query")]


@dataclass(frozen=True)
class TargetGroup:
    max_ms_per_token: Annotated[
        float | None, positive("MS", "Longest time allowed between tokens.")
    ] = None
    max_ttft_ms: Annotated[
        float | None, positive("MS", "Longest time allowed to the first token.")
    ] = None
    max_latency_s: Annotated[
        float | None, positive("S", "Longest time allowed for a request (p99).")
    ] = None


@dataclass(frozen=True)
class PriceGroup:
    price_per_kwh: Annotated[
        float | None,
        at_least(0, "PRICE", "Your electricity price, to get the cost per million tokens."),
    ] = None
    gco2_per_kwh: Annotated[
        float | None, at_least(0, "GRAMS", "Your grid's CO2, to get the CO2 per million tokens.")
    ] = None
    pue: Annotated[
        float | None,
        at_least(1, "RATIO", "Multiply cost and CO2 by this data centre overhead. Default: 1."),
    ] = None


@dataclass(frozen=True)
class FileGroup:
    plot: PlotOption = None
    kind: str | None = None  # each command declares it with the plots that it has
    html: Annotated[
        Path | None, new_file((".html", ".htm"), "Write the report and its plots as one HTML file.")
    ] = None

    def __post_init__(self) -> None:
        if self.kind and not self.plot:
            raise UsageError("--kind picks the plot that --plot writes.", "Add --plot FILE.")


@dataclass(frozen=True)
class LogGroup:
    column: Annotated[
        list[str] | None,
        option("NAME", "The power column's name or number. Repeat to add several up."),
    ] = None
    device: Annotated[
        list[str] | None,
        option("ID", "Which device, if the log has several. Repeat to add several up."),
    ] = None
    devices: Annotated[
        int | None, option("N", "How many devices' rows alternate, if the log does not name them.")
    ] = None
    period: Annotated[
        float | None, option("S", "Seconds between readings, if the log has no times.")
    ] = None
    time_column: Annotated[
        str | None, option("NAME", "The time column's name or number, or none.")
    ] = None
    time_unit: Annotated[
        str | None,
        option("UNIT", "The unit of times that are plain numbers: ns, us, ms, s, min, h or day."),
    ] = None
    zone: Annotated[
        str | None,
        option(
            "TZ",
            "The log's time zone, as in Europe/Berlin, UTC or +01:00. Default: this machine's.",
        ),
    ] = None
    dates: Annotated[
        str | None, option("ORDER", "How to read 01/02: day-first or month-first.")
    ] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: point or comma.")] = None

    def log_options(self, boundary: str | None) -> LogOptions:
        given = asdict(self)
        given |= {"column": tuple(self.column or ()), "device": tuple(self.device or ())}
        return LogOptions(**given, boundary=boundary)

"""The contents of run.json. Later releases may add keys without changing the format's version."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, FiniteFloat

from energy.backend import Facts
from energy.power.sensor import Sensor
from energy.results.columns import BY_NAME
from energy.version import VERSION

FORMAT_VERSION = 1  # of watch.json and tune.json too

Status = Literal["running", "complete", "interrupted", "failed"]


def _with_tolerance(settings: dict[str, Any]) -> dict[str, Any]:
    """The one setting that the results depend on. A resume checks the others."""
    if not isinstance(settings.get("tolerance"), int | float) or not settings["tolerance"] > 0:
        raise ValueError("tolerance must be a number above 0")
    return settings


def _of_their_types(columns: Facts) -> Facts:
    for name, value in columns.items():
        if name in BY_NAME and value is not None:
            is_number = isinstance(value, int | float) and abs(value) < 2**62
            if not (isinstance(value, str) if BY_NAME[name].type == "string" else is_number):
                raise ValueError(f"{name} is not a valid {BY_NAME[name].type}")
    return columns


def _with_rails(sensor: Sensor) -> Sensor:
    if not all(sensor.boundaries.values()):
        raise ValueError("boundaries has one without rails")
    return sensor


def _with_load(limit: Facts) -> Facts:
    if not isinstance(limit.get("batch"), int) and not isinstance(limit.get("rate_per_s"), float):
        raise ValueError("batch must be a whole number")
    return limit


@dataclass
class Part:
    """One start or resume. The clock restarts with the machine, so each has its own anchor."""

    number: int
    clock_s: FiniteFloat  # `perf_counter` at the moment...
    unix_s: FiniteFloat  # ...when the wall clock read this
    sensors: list[Annotated[Sensor, AfterValidator(_with_rails)]]
    conditions: Facts = field(default_factory=dict)
    card: str | None = None  # tells cards apart within this run, and identifies none
    discarded: str | None = None  # why its windows do not count
    warm_up_s: FiniteFloat = 0.0  # of work before its first window


@dataclass
class Manifest:
    run_id: str
    date: str
    settings: Annotated[dict[str, Any], AfterValidator(_with_tolerance)]
    columns: Annotated[Facts, AfterValidator(_of_their_types)]  # constant in the results table
    facts: dict[str, Any]  # versions, model revision, ...
    mode: str  # the engine's code path
    flags: list[str] = field(default_factory=list)
    status: Status = "running"
    withheld: list[str] = field(default_factory=list)  # settings too personal to store whole
    # Where the climb ended: `batch` or `rate_per_s`, `cause`, `detail`
    limit: Annotated[dict[str, Any], AfterValidator(_with_load)] | None = None
    parts: list[Part] = field(default_factory=list)
    sha256: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str] = field(default_factory=dict)
    seal: str | None = None  # a digest of this file, once the run is complete
    digests: dict[str, str] = field(default_factory=dict)  # of withheld settings
    meter_named: bool = True  # by the user; `settings` has the meters that started
    tool_version: str = VERSION
    format_version: int = FORMAT_VERSION

    @property
    def engine_name(self) -> str:
        return str(self.columns.get("engine") or "engine").partition("/")[0]

    def to_document(self) -> dict[str, Any]:
        return {"format_version": self.format_version} | asdict(self)

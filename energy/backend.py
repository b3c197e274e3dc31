"""The plug-in contract (provisional): engines, meters and backends, found by entry point."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from energy.errors import EnergyError, UsageError
from energy.power.sensor import DeviceState, Reading, Sensor
from energy.settings import Settings

Facts = dict[str, str | int | float | bool | None]
Plugin = Literal["backend", "engine", "meter", "feed", "control"]

RANDOM_PROMPTS = "random"  # the fact `prompt_set`, where the prompts are no text
LOADING_PROGRESS: ContextVar[Callable[[str], None]] = ContextVar("loading progress")


@dataclass(frozen=True)
class Target:
    """Where the work runs, so that a meter can find it, or say that it cannot see it."""

    kind: str  # the backend that it runs on, such as cuda; "any" while that is not known
    gpu_uuids: tuple[str, ...] = ()
    remote: bool = False  # the work runs on another machine
    interactive: bool = True  # a meter may ask for a password, if there is a terminal
    pids: tuple[int, ...] = ()  # these and their descendants do the work; empty: this process alone
    pci_addresses: tuple[str, ...] = ()  # of the working GPUs, as in 0000:03:00.0
    presumed: bool = False  # the work was not seen on this device; without `pids`, not at all
    stated: bool = False  # a server itself says that it works there
    watched: bool = False  # the work is others' traffic: it may never rest, and go on for weeks

    @property
    def is_to_be_followed(self) -> bool:
        """Its processes are known, and their devices show only as they run, as under `measure`."""
        return self.kind == "any" and bool(self.pids)


@dataclass(frozen=True)
class Conditions:
    """The state of the machine at one moment."""

    flags: frozenset[str] = frozenset()
    facts: Facts = field(default_factory=dict)
    cards: tuple[str, ...] = ()  # identify the metered devices; only a salted digest is stored
    other_cores: float | None = None  # kept busy by other programs, since the last call


@dataclass(frozen=True)
class Description:
    """A loaded engine. All of it is stored, so it holds no paths, host names or keys."""

    columns: Facts  # constant columns of the results table: device, engine, model, params_b, ...
    mode: str = "auto"  # the path taken; a resumed run asks for the same one
    flags: frozenset[str] = frozenset()
    facts: Facts = field(default_factory=dict)  # versions, model revision, ...
    asked: frozenset[str] = frozenset()  # the flags that the user's own engine options call for
    remedies: Mapping[str, str] = field(default_factory=dict)  # by flag, where it knows better


@dataclass(frozen=True)
class Visit:
    """A request for one window: hold this load steady for at least `seconds`."""

    batch: int | None
    rate_per_s: float | None
    seconds: float
    lead_in_s: float  # work at this load before the window opens, for the sensor to follow
    edge: Callable[[], float]  # call at both edges, with the device synchronised; gives the time
    reported: Callable[[float], bool]  # keep working until this is true of the window's end
    warming: bool = False  # no window is wanted: only work until `reported` is true


@dataclass(frozen=True)
class Pace:
    """An engine's speed at a sweep's smallest batch, for telling how long the sweep will take."""

    prefill_s: float  # of one prompt
    step_s: float
    prefills_per_visit: int = 0  # of each prompt, outside the window; 0 if once serves the sweep
    extra_segments: int = 0  # whole ones that each visit runs outside its window


@dataclass(frozen=True)
class Window:
    """A stretch of steady work, on the `perf_counter` clock."""

    start_s: float
    end_s: float
    tokens: float
    columns: Mapping[str, float] = field(default_factory=dict)  # see columns.WINDOW_FIGURES
    flags: frozenset[str] = frozenset()


class Engine(Protocol):
    """Does work and counts tokens. Its constructor refuses what it can without loading weights.

    It may also have `pace(batch) -> Pace`, which is called once, before the first window,
    and `conditions() -> Conditions`, which is called after each window, as a meter's is.
    """

    target: Target  # if `load` changes it, the meters are started again on the new one

    def load(self) -> Description:
        """Load the model and choose the code path."""

    def window(self, visit: Visit) -> Window:
        """Measure one window. May raise TooLarge for this batch, or TunedPathFailed."""

    def close(self) -> None:
        """Release the device. Called once, whether or not `load` succeeded."""


@dataclass(frozen=True)
class MeterTraits:
    """What the core knows of a meter without starting it."""

    local: bool = True  # it sees only this machine
    estimates: bool = False  # it reads no sensor, so it is never mixed with one that does
    chosen_by: str | None = None  # this option selects it, in place of the backend's meters
    sets_window: bool = False  # its period is not the user's to know, so windows grow to suit it
    follows_work: bool = False  # it has GPUs, and `rails_used` tells which of them the work used
    gain_error: str = ""  # as in "about 5% on NVIDIA boards"
    caveat: str = ""  # a sentence that goes with its figures


class Meter(Protocol):
    """Reports power. Its constructor takes `(target, settings)`, and starts it or raises."""

    traits: ClassVar[MeterTraits] = MeterTraits()

    def sensor(self) -> Sensor:
        """What is measured and how fast, as far as is known by now."""

    def poll(self) -> list[Reading]:
        """The readings since the last call, without waiting. Raises if the sensor has died."""

    def close(self) -> None:
        """Stop sampling."""

    def counter_j(self) -> float | None:
        """An independent energy counter over the first boundary. Read only at window edges."""
        return None

    def state(self) -> list[DeviceState]:
        """Of each metered device. Asked about once a second, in windows too, so it is quick."""
        return []

    def conditions(self) -> Conditions:
        """Asked between windows; the flags cover the time since the last call."""
        return Conditions()

    def rails_used(self) -> set[str] | None:
        """The rails of the GPUs on which the work has been so far; None if that is hidden."""
        return None

    def gpu_ids(self) -> tuple[str, ...]:
        """Of the metered GPUs, if their power limit or clock may be set: see `energy.control`."""
        return ()

    def has_other_users(self) -> bool:
        """Is another program known to use one of those now? Asked before the work begins."""
        return False

    def synchronise(self) -> None:
        """Wait for work that this process has queued on the measured device."""
        return None


@dataclass(frozen=True)
class Backend:
    """An engine with its default meters and settings."""

    name: str
    engine: Callable[[Settings], Engine]
    check: Callable[[], str]  # names the device, or raises with the reason that it cannot work
    present: Callable[[], bool]  # has the machine such hardware? Decides `--backend auto`
    meters: tuple[str, ...]  # all that work are recorded; none: those of the target's backend
    defaults: Mapping[str, Any]  # fields of Settings
    options: frozenset[str]  # the fields of Settings, beyond the common ones, that it reads
    models: Mapping[str, str | None]  # its workloads, each with a default model; the default first
    fallback_meters: tuple[str, ...] = ()  # if none of `meters` works, the first to see the work
    engine_name: str | None = None  # what `--engine` calls its own engine
    priority: int = 0  # `auto` takes the highest that is present, and never one of 0
    chosen_by: str | None = None  # this option selects it, in place of `auto`
    own_process: bool = False  # its engine leaves the device held until the process ends
    fetch: Callable[[Settings], None] = lambda _: None  # downloads the model, without loading it
    note: str = ""  # tells the user how it came to be chosen, where the model decided that


@dataclass(frozen=True)
class AppModel:
    """A model that an app on this machine has, such as Ollama."""

    app: str
    name: str  # as the app and its server call it
    aliases: tuple[str, ...]
    file: Path | None  # if a GGUF file that we may read holds all of it
    url: str | None  # of the app's server, if that runs and offers it
    how_to_serve: str
    size_bytes: int
    precision: str | None
    refusal: str = ""  # why it cannot be measured, to follow its name
    folder: Path | None = None  # if it has one of its own

    def __str__(self) -> str:
        return f"{self.app}'s {self.name}"

    def gguf_file(self) -> str:
        if not self.file:
            remedy = f"Give its folder, for MLX: {self.folder}." if self.folder else ""
            raise EnergyError(f"{self} is not in a GGUF file that you may read.", remedy)
        return str(self.file)


@dataclass(frozen=True)
class EngineKind:
    """What `--engine` names. It takes the place of a backend's own engine."""

    name: str
    start: Callable[[Settings], Engine]
    check: Callable[[], str]  # names its version, or raises with the reason that it cannot work
    backends: tuple[str, ...]  # those that it runs on
    options: frozenset[str]  # as in Backend
    models: Mapping[str, str | None]  # as in Backend
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by workload
    claims: Callable[[str], bool] = lambda _: False  # is it the default engine for this model?
    detect: Callable[[Settings], str] | None = None  # the backend for `auto`, by its own report
    fetch: Callable[[Settings], None] = lambda _: None
    app_models: Callable[[], Sequence[AppModel]] | None = None  # it takes these by their names


def report_loading(activity: str) -> None:
    """For an engine whose `load` takes long: tell the user how far it has come."""
    LOADING_PROGRESS.get(lambda _: None)(activity)


def registered(kind: Plugin) -> list[str]:
    return sorted(_entry_points(kind, *sys.path).names)


def loadable(kind: Plugin) -> dict[str, Any]:
    """Every plug-in of this kind that loads. A broken one matters only to those who name it."""
    found = {}
    for name in registered(kind):
        with suppress(Exception):
            found[name] = load_plugin(kind, name)
    return found


def find_backend(name: str, among: tuple[str, ...] = ()) -> Backend:
    """The named backend; for `auto`, the first by priority that the machine has."""
    if name == "auto":
        backends = [find_backend(one) for one in among] or loadable("backend").values()
        ranked = sorted((b for b in backends if b.priority), key=lambda b: -b.priority)
        if present := next((backend for backend in ranked if backend.present()), None):
            return present
    backend: Backend = load_plugin("backend", among[0] if name == "auto" and among else name)
    return backend


def find_engine(name: str) -> EngineKind:
    engine: EngineKind = load_plugin("engine", name)
    return engine


def find_meter(name: str) -> Callable[[Target, Settings], Meter]:
    meter: Callable[[Target, Settings], Meter] = load_plugin("meter", name)
    return meter


def meter_traits(name: str) -> MeterTraits:
    """A stored run may name a meter that is not installed here. It gets the defaults."""
    with suppress(UsageError, ImportError):
        return getattr(find_meter(name), "traits", Meter.traits)
    return Meter.traits


@cache
def _entry_points(kind: Plugin, *search_path: str) -> EntryPoints:
    """A search reads every installed package's metadata, and a study makes thousands."""
    return entry_points(group=f"energy.{kind}s")


def load_plugin(kind: Plugin, name: str) -> Any:
    for point in _entry_points(kind, *sys.path).select(name=name):
        return point.load()
    if not registered(kind):
        raise UsageError(f"No {kind} is registered.", "Install the package: `pip install .`")
    choices = registered(kind) + {"backend": ["auto"], "meter": ["none"]}.get(kind, [])
    raise UsageError(f"There is no {kind} called {name!r}.", f"Choose from {', '.join(choices)}.")

"""Choosing and starting meters."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from energy.backend import Backend, Meter, Target, find_backend, find_meter, loadable, meter_traits
from energy.errors import EnergyError, NoSensor, UsageError
from energy.machine import sensor_remedy
from energy.metering.recorder import Recorder
from energy.settings import Settings


@contextmanager
def recording(
    target: Target,
    settings: Settings,
    backend: Backend | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Iterator[Recorder]:
    """Record the meters that `settings` names, or else those of the backend that see the work."""
    check_meters(settings.meter)
    check_reach(target, settings)
    with ExitStack() as stack:

        def start(name: str, must_see: bool = False) -> Meter:
            with ExitStack() as own:
                meter = own.enter_context(closing(find_meter(name)(target, settings)))
                if must_see and "wrong_device" in meter.sensor().flags:
                    raise NoSensor(f"The {name} meter does not cover the device in use.")
                stack.push(own.pop_all())
            return meter

        if (names := named_meters(settings)) or not backend:
            meters = [start(name) for name in names if name != "none"]
        else:
            meters = _working_meters(start, _for_the_work(backend, target), say)
        yield stack.enter_context(Recorder(meters, target.watched))


def named_meters(settings: Settings) -> Sequence[str]:
    """By `--meter`, or by an option that only one meter reads."""
    if settings.meter:
        return settings.meter
    options = {name: meter_traits(name).chosen_by for name in loadable("meter")}
    return [name for name, option in options.items() if option and getattr(settings, option)]


def check_reach(target: Target, settings: Settings) -> None:
    if not target.remote:
        return
    names = named_meters(settings)
    local = [name for name in names if name != "none" and meter_traits(name).local]
    if local or not names:
        which = f"the {local[0]} meter" if local else "this machine's meters"
        raise UsageError(
            f"The server is on another machine, which {which} cannot see.",
            "Run this on the server's machine, or use "
            "`--meter prometheus --prometheus URL`, or `--meter none` for speed alone.",
        )


def check_meters(names: Sequence[str]) -> None:
    if "none" in names and len(names) > 1:
        raise UsageError("`--meter none` cannot be combined with a meter.", "Leave one out.")
    for name in (name for name in names if name != "none"):
        find_meter(name)
        if meter_traits(name).estimates and len(names) > 1:
            raise UsageError(
                "An estimate is never mixed with measurements.", f"Use `{name}` alone."
            )


def chosen_boundary(covered: Collection[str], asked: str | None) -> str:
    if asked and asked not in covered:
        raise UsageError(
            f"No meter in use covers the boundary {asked!r}.",
            f"Choose from {', '.join(covered) or 'none'}, or name another --meter.",
        )
    return asked or next(iter(covered))


def with_meters_of(recorder: Recorder, settings: Settings) -> Settings:
    """The settings, naming the meters that really started."""
    return replace(settings, meter=tuple(s.meter for s in recorder.sensors()) or ("none",))


def _for_the_work(backend: Backend, target: Target) -> Backend:
    """A backend without meters is no hardware. Work that may be anywhere is not estimated."""
    if backend.meters:
        return backend
    hardware = find_backend(target.kind)
    if target.stated:
        return hardware
    sensors = tuple(name for name in hardware.fallback_meters if not meter_traits(name).estimates)
    return replace(hardware, fallback_meters=sensors)


def _working_meters(
    start: Callable[[str, bool], Meter], backend: Backend, say: Callable[[str], None]
) -> list[Meter]:
    meters: list[Meter] = []
    errors: list[EnergyError] = []
    for name in (*backend.meters, *backend.fallback_meters):
        if (fallback := name not in backend.meters) and meters:
            break
        try:
            meters.append(start(name, fallback))
        except UsageError:
            raise
        except EnergyError as error:
            errors.append(error)
    # A sensor that is there but fails is worth a word; one that the machine lacks is not.
    broken = [error for error in errors if not isinstance(error, NoSensor)]
    if meters and meter_traits(meters[0].sensor().meter).estimates:
        say(f"{(broken or errors)[0].cause} Energy will be ESTIMATED, not measured.")
        for problem in broken:
            say(problem.remedy)
    elif meters:
        for problem in broken:
            say(f"Continuing without one of the meters. {problem}")
    elif broken or len(backend.meters) == 1:
        raise (broken or errors)[0]
    else:
        tried = ", ".join((*backend.meters, *backend.fallback_meters))
        raise EnergyError(
            f"This machine has no power sensor that works ({tried} were tried).",
            f"{sensor_remedy('`energy doctor` says why.')} "
            "`--meter estimate` estimates energy from CPU time instead.",
        )
    return meters

"""Choosing and starting meters."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from energy.backend import Backend, Meter, Target, find_meter, loadable, meter_traits
from energy.errors import EnergyError, NoSensor, UsageError
from energy.metering.recorder import Recorder
from energy.settings import Settings


@contextmanager
def recording(
    target: Target,
    settings: Settings,
    backend: Backend | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Iterator[Recorder]:
    """Record the meters that `settings` names, or else every one of the backend's that works."""
    check_meters(settings.meter)
    with ExitStack() as stack:

        def start(name: str) -> Meter:
            if target.remote and meter_traits(name).local:
                raise UsageError(
                    f"The server is on another machine, which the {name} meter cannot see.",
                    "Run this on the server's machine, or use "
                    "`--meter prometheus --prometheus URL`, or `--meter none` for speed alone.",
                )
            return stack.enter_context(closing(find_meter(name)(target, settings)))

        if settings.meter or not backend:
            meters = [start(name) for name in settings.meter if name != "none"]
        else:
            names = _chosen_by_options(settings) or backend.meters
            meters = _working_meters(start, names, backend.fallback_meter, say)
        yield stack.enter_context(Recorder(meters))


def check_meters(names: Sequence[str]) -> None:
    if "none" in names and len(names) > 1:
        raise UsageError("`--meter none` cannot be combined with a meter.", "Leave one out.")
    for name in (name for name in names if name != "none"):
        find_meter(name)
        if meter_traits(name).estimates and len(names) > 1:
            raise UsageError(
                "An estimate is never mixed with measurements.", f"Use `{name}` alone."
            )


def with_meters_of(recorder: Recorder, settings: Settings) -> Settings:
    """The settings, naming the meters that really started."""
    return replace(settings, meter=tuple(s.meter for s in recorder.sensors()) or ("none",))


def _chosen_by_options(settings: Settings) -> list[str]:
    options = {name: meter_traits(name).chosen_by for name in loadable("meter")}
    return [name for name, option in options.items() if option and getattr(settings, option)]


def _working_meters(
    start: Callable[[str], Meter],
    names: Sequence[str],
    fallback: str | None,
    say: Callable[[str], None],
) -> list[Meter]:
    meters, errors = [], []
    for name in names:
        try:
            meters.append(start(name))
        except UsageError:
            raise
        except EnergyError as error:
            errors.append(error)
    # A sensor that is there but fails is worth a word; one that the machine lacks is not.
    broken = [error for error in errors if not isinstance(error, NoSensor)]
    if meters:
        for problem in broken:
            say(f"Going on without one meter. {problem}")
        return meters
    if fallback:
        say(f"{(broken or errors)[0].cause} Energy will be ESTIMATED, not measured.")
        for problem in broken:
            say(problem.remedy)
        return [start(fallback)]
    if broken or len(errors) == 1:
        raise (broken or errors)[0]
    raise EnergyError(
        f"This machine has no power sensor that works ({', '.join(names)} were tried).",
        "`energy doctor` says why. `--meter estimate` estimates from CPU time instead.",
    )

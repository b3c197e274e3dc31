"""A loaded engine with its meters and its hold on the GPUs. Several runs may take turns on it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from energy.backend import LOADING_PROGRESS, Backend, Description, Engine, Target
from energy.metering.awake import awake
from energy.metering.meters import check_reach, recording
from energy.metering.recorder import Recorder
from energy.settings import Settings, private
from energy.sweep.hold import Hold, check_alone, meter_of_gpus
from energy.sweep.observer import Observer


@dataclass
class Bench:
    engine: Engine
    description: Description
    recorder: Recorder
    hold: Hold | None  # None if no setting is to be changed
    tunes: bool = False
    warm_up_s: float | None = None  # None until the first run has had its turn
    turn_ended_s: float = 0.0
    folders: set[Path] = field(default_factory=set)  # of the runs that have had one


@contextmanager
def loaded(
    backend: Backend, settings: Settings, observer: Observer, tunes: bool = False
) -> Iterator[Bench]:
    """The meters and the hold come first, so that a refusal need not wait for a download."""
    say = cache(observer.say)  # each message once
    if backend.note:
        say(backend.note)
    with ExitStack() as stack:
        engine = stack.enter_context(closing(backend.engine(settings)))
        stack.enter_context(awake())
        meters, held = stack.enter_context(ExitStack()), stack.enter_context(ExitStack())

        def take_gpus(recorder: Recorder, hold: Hold | None = None) -> Hold | None:
            if not (tunes or settings.changes_gpus):
                return None
            ids = meter_of_gpus(recorder).gpu_ids()
            if not hold or ids != tuple(gpu.id for gpu in hold.gpus):
                held.close()
                hold = held.enter_context(closing(Hold(ids, say)))
            check_alone(recorder)
            hold.check(settings, tunes)
            return hold

        target, recorder, hold = engine.target, None, None
        check_reach(target, settings)
        if backend.meters:  # or else only the loaded engine can tell which are needed
            recorder = meters.enter_context(recording(target, settings, backend, say))
            hold = None if _may_narrow(target, settings, recorder) else take_gpus(recorder)
        observer.doing(f"Loading {private.model_name(settings.model or 'the model')}")
        stack.callback(LOADING_PROGRESS.reset, LOADING_PROGRESS.set(observer.loading))
        description = engine.load()
        observer.loading("")
        if not recorder or engine.target != target:
            meters.close()
            recorder = meters.enter_context(recording(engine.target, settings, backend, say))
        hold = take_gpus(recorder, hold)
        yield Bench(engine, _with_unmetered(description, recorder, say), recorder, hold, tunes)


def _may_narrow(target: Target, settings: Settings, recorder: Recorder) -> bool:
    """Might the engine take only some of the GPUs that are metered so far?"""
    is_named = target.gpu_uuids or target.pci_addresses or settings.gpus
    several = any(meter.gpu_ids()[1:] for meter in recorder.meters)
    return several and not is_named and bool(settings.device or settings.engine_option)


def _with_unmetered(
    description: Description, recorder: Recorder, say: Callable[[str], None]
) -> Description:
    metered = max((int(s.columns.get("n_devices", 0)) for s in recorder.sensors()), default=0)
    if not 0 < metered < (used := int(description.facts.get("gpus_used") or 0)):
        return description
    say(f"The work uses {used} GPUs and the meter sees {metered}, so the energy is too low.")
    return replace(description, flags=description.flags | {"unmetered_gpus"})

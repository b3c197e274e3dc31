"""One start or resume of a run in this process: from a loaded engine to a sealed run folder."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter, time
from typing import NamedTuple

from energy import machine
from energy.backend import Backend, Description, Engine, Facts
from energy.errors import EnergyError, TunedPathFailed
from energy.machine import MachineWatch
from energy.metering.meters import with_meters_of
from energy.metering.recorder import Recorder
from energy.metering.voids import Voids, asked_for
from energy.power.sensor import sensors_by_boundary
from energy.results.formats import to_csv
from energy.settings import Settings, private
from energy.settings.options import digests, storable
from energy.specs.model_files import files_digest
from energy.specs.revisions import split_revision
from energy.store import place
from energy.store.derive import read_results
from energy.store.lock import locked
from energy.store.manifest import Manifest, Part, Status
from energy.store.writer import RunWriter
from energy.sweep import resume
from energy.sweep.bench import Bench, loaded
from energy.sweep.ledger import Ledger
from energy.sweep.observer import Observer
from energy.sweep.runner import Runner
from energy.workloads import workload_of

# A fact of a tune's runs. They share one loading of the model, so they are no replicates.
TUNE_STAGE = "tune_stage"


class Ending(NamedTuple):
    folder: Path
    fell_back: bool = False  # the run waits for a new process to begin it again on a simpler path


@dataclass(frozen=True)
class Session:
    backend: Backend
    settings: Settings
    folder: Path | None  # whose lock the caller holds; None: a new one under runs/
    manifest: Manifest | None = None  # of the run to continue
    may_fall_back: bool = True  # not where other runs have been measured on this path
    facts: Facts = field(default_factory=dict)  # more of its set-up

    def run(self, observer: Observer) -> Ending:
        with loaded(self.backend, self.settings, observer) as bench:
            return self.measure(bench, observer)

    def measure(self, bench: Bench, observer: Observer) -> Ending:
        """Measure what the run lacks."""
        engine, description, recorder = bench.engine, bench.description, bench.recorder
        if bench.hold:
            bench.hold.apply(self.settings)
        with ExitStack() as stack:
            settings = with_meters_of(recorder, self.settings)
            columns = _columns(settings, description, recorder)
            if bench.hold and bench.hold.clock_mhz:  # a limit is read back, as a condition
                columns["gpu_clock_mhz"] = bench.hold.clock_mhz
            facts = _facts(settings, description) | self.facts
            conditions = recorder.conditions_with(MachineWatch(engine.target))
            boundary, main = next(iter(sensors_by_boundary(recorder.sensors()).items()), ("", None))
            voids = self._voids(description, boundary)
            if main:
                # A rail may read zero until there is work.
                voids.check(description.flags | main.flags | (conditions.flags - {"frozen"}))
            part = Part(1, perf_counter(), time(), recorder.sensors(), conditions.facts)
            if self.manifest and self.folder:
                folder, manifest = self.folder, self.manifest
                start = replace(
                    manifest, columns=columns, facts=facts, mode=description.mode, parts=[part]
                )
                start.flags = sorted(description.flags)
                resume.check_same_setup(folder, manifest, start, conditions.flags)
                if manifest.columns.get("engine") is None:  # a simpler path takes over
                    manifest.columns, manifest.facts = columns, facts
                manifest.settings["repeats"] = settings.repeats
            else:
                folder, manifest = _begin(stack, self.folder, settings, description, columns, facts)
                manifest.meter_named = bool(self.settings.meter)
            if folder not in bench.folders:  # or else its last part goes on
                _add_part(manifest, part, description, engine.target.gpu_uuids or conditions.cards)
            bench.folders.add(folder)
            manifest.status, manifest.sha256, manifest.seal = "running", {}, None
            writer = stack.enter_context(closing(RunWriter(folder, manifest)))
            writer.save_manifest()
            observer.writing(folder)
            ledger = Ledger(writer, engine.target, voids, observer.say, self._unchecked(engine))
            runner = Runner(settings, bench, ledger, observer)
            return _measure(runner, recorder, writer, observer, self.may_fall_back)

    def _voids(self, description: Description, boundary: str) -> Voids:
        own = self.settings
        if self.manifest and not self.manifest.meter_named:
            own = replace(own, meter=())
        asked = asked_for(own) | description.asked
        # Where we place the work ourselves, `--gpus` asks for it to be there.
        if not (own.url or own.device or own.meter or own.query):
            asked -= {"wrong_device"}
        if boundary != "gpu":
            asked |= {"partial_offload"}  # the meter sees the CPU's part too
        return Voids(asked, description.remedies)

    def _unchecked(self, engine: Engine) -> set[str]:
        if len(self.backend.meters + self.backend.fallback_meters) == 1:
            return {"wrong_device", "frozen"}  # to name this backend is to name its meter
        # Other programs can hold a CPU at its limit, but our own work cannot be elsewhere.
        return {"wrong_device"} if engine.target.kind == "cpu" and not self.settings.url else set()


def _begin(
    stack: ExitStack,
    out: Path | None,
    settings: Settings,
    description: Description,
    columns: Facts,
    facts: Facts,
) -> tuple[Path, Manifest]:
    date = datetime.now(UTC).date().isoformat()
    model = str(columns.get("model") or "").split("/")[-1]
    folder = place.create(out, date, columns.get("device"), model, settings.label)
    if not out:
        stack.enter_context(locked(folder))
    stored, withheld = storable(settings)
    manifest = Manifest(folder.resolve().name, date, stored, columns, facts, description.mode)
    return folder, replace(manifest, withheld=withheld, digests=digests(settings))


def _facts(settings: Settings, description: Description) -> Facts:
    files = None if settings.url else files_digest(settings.model or "")
    return machine.software() | ({"model_files": files} if files else {}) | description.facts


def _columns(settings: Settings, description: Description, recorder: Recorder) -> Facts:
    workload = workload_of(settings.workload)
    columns: Facts = {"label": settings.label, "workload": workload.name}
    if settings.model:
        columns["model"] = private.model_name(split_revision(settings.model)[0])
    if settings.engine_option:
        columns["engine_options"] = " ".join(private.engine_options(settings.engine_option))
    if workload.has_prompt:
        columns["prompt_tokens"] = settings.prompt_tokens
    if workload.generates:
        columns["new_tokens"] = settings.new_tokens
    known = {name: value for name, value in description.columns.items() if value is not None}
    if settings.url or "device" not in known:  # the work is not ours, so only the meter knows
        for sensor in reversed(recorder.sensors()):
            columns |= sensor.columns
    return columns | known


def _add_part(
    manifest: Manifest, part: Part, description: Description, cards: Sequence[str]
) -> None:
    part.number = len(manifest.parts) + 1
    manifest.parts.append(part)
    part.card = resume.card_mark(manifest, cards)
    flags = {*manifest.flags, *description.flags}
    if len({p.card for p in manifest.parts if p.card and not p.discarded}) > 1:
        flags.add("other_card")
    manifest.flags = sorted(flags)


def _measure(
    runner: Runner, recorder: Recorder, writer: RunWriter, observer: Observer, may_fall_back: bool
) -> Ending:
    try:
        runner.run()
    except BaseException as error:
        recorder.detach()
        if (
            may_fall_back
            and isinstance(error, TunedPathFailed)
            and _is_free(writer.manifest, error)
        ):
            observer.say(f"{error.cause} Starting again on the {error.next_mode} path.")
            _fall_back(writer.manifest, error)
            writer.save_manifest()
            return Ending(writer.folder, fell_back=True)
        with suppress(EnergyError):  # a full disk must not hide the first error
            _seal(writer, "failed" if isinstance(error, Exception) else "interrupted")
        raise
    recorder.detach()
    _seal(writer, "complete")
    return Ending(writer.folder)


def _is_free(manifest: Manifest, error: TunedPathFailed) -> bool:
    """What the user named never turns into something else."""
    return manifest.settings.get("mode") == "auto" and error.next_mode != manifest.mode


def _fall_back(manifest: Manifest, error: TunedPathFailed) -> None:
    """Keep the windows so far, but count none: one code path serves a whole sweep."""
    for part in manifest.parts:
        part.discarded = part.discarded or error.cause
    manifest.mode, manifest.limit = error.next_mode, None
    manifest.columns["engine"] = None
    manifest.flags = sorted({*manifest.flags, "fallback"})


def _seal(writer: RunWriter, status: Status) -> None:
    writer.manifest.status = status
    writer.seal(to_csv(read_results(writer.folder, writer.manifest)))

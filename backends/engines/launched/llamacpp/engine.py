"""The llama.cpp engine: a GGUF model in a `llama-server` that runs for as long as the sweep."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from energy import machine
from energy.backend import Description, Facts, Pace, Visit, Window, report_loading
from energy.errors import EnergyError, TooLarge, UsageError
from energy.settings import Settings, private
from energy.specs.devices import find_device
from energy.specs.gguf import open_gguf
from energy.specs.gguf_files import hub_name, local_files
from energy.specs.revisions import split_revision
from energy.sweep.apps import find_app_model, with_way_to_serve

from .... import mac
from ...probe import cpu_bandwidth_gb_s
from ..engine import LaunchedEngine
from ..process import ServerDied
from . import slots
from .build import PROGRAM, placed
from .flags import CommandLine
from .lockstep import PrefilledAgain, SlotLockStep
from .log import explained, placement_in, ran_out_of_memory
from .spare_slots import SpareSlots, groups_needed

# Only the first level tells where the weights went. It also logs a line for each pair of slots in
# every request, so a server with many slots is started again at the second.
TRACE, INFO = 4, 3
MOST_TRACED_SLOTS = 16


class LlamaEngine(LaunchedEngine):
    program = PROGRAM

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._command = CommandLine(self.build, settings)
        self._wanted_slots = slots.wanted_slots(settings, self._command)
        self._gpus, self.environment = placed(self.build, settings, self.environment)
        self._app = find_app_model(settings.model or "")
        self._source = self._app.gguf_file() if self._app else settings.model or ""
        if not hub_name(self._source):
            local_files(self._source)
        self._segment_s: float | None = None  # at batch 1, if the model cannot be rewound

    def load(self) -> Description:
        try:
            return super().load()
        except EnergyError as error:
            if not self._app or isinstance(error, UsageError | TooLarge):
                raise
            raise with_way_to_serve(error, self._app) from None

    def launch(self) -> None:
        self._model = open_gguf(self._source)
        if self._app:  # Ollama's files are named by their digests
            name = private.model_name(split_revision(self._app.name)[0])
            self._model = replace(self._model, name=name)
        served_tokens = self.serving.context_tokens if self.serving else None
        self._size = slots.SlotSize(self.settings, self._command, self._model, served_tokens)
        probed = not self._gpus and not find_device(machine.cpu_name())
        self._bandwidth_gb_s = cpu_bandwidth_gb_s() if probed else None
        self._start_largest(self._wanted_slots)

    def lock_step(self) -> SlotLockStep:
        if self._segment_s is None:
            return SlotLockStep(self.server, self.settings)
        spares = self._slots, self._size.longest_sequence, self._segment_s
        return SpareSlots(self.server, self.settings, *spares)

    def prepare(self) -> Description:
        try:
            return super().prepare()
        except PrefilledAgain:
            self._segment_s = self.pace(1).step_s * self.settings.new_tokens
            self._size.tokens += slots.PADDING  # for a lead-in that is longer than a segment
            return self._start_with_spares(self.settings.window)

    def describe(self, found: Description) -> Description:
        model, placement, gpus = self._model, self._placement, self._placement.gpus
        self.target = replace(self.target, pci_addresses=placement.pci_addresses)
        if not placement.pci_addresses:
            self.follow_gpus()
        kv_bytes = self._size.bytes_per_token
        if not math.isclose(kv_bytes, placement.kv_bytes_per_token, abs_tol=32):
            kv_bytes = placement.kv_bytes_per_token  # rounded, but right for any architecture
        columns: Facts = {
            **machine.device_columns([gpu.description for gpu in gpus] or [machine.cpu_name()]),
            "bandwidth_gb_s": self._bandwidth_gb_s,
            "engine": f"llama.cpp/{gpus[0].api if gpus else 'cpu'}",
            "model": model.name,
            "precision": model.precision,
            "params_b": model.params / 1e9,
            "active_params_b": model.active_params and model.active_params / 1e9,
            "weight_bytes": model.weight_bytes,
            "kv_bytes_per_token": round(kv_bytes),
        }
        facts: Facts = {
            **{name: fact for name, fact in found.facts.items() if name != "served_model"},
            **placement.facts,
            **(mac.versions() if self.settings.backend == "apple" else {}),
            "model_revision": model.commit or model.digest,
            **({"model_files": model.digest} if model.commit else {}),
            "slot_tokens": self._size.tokens,
        }
        if self._segment_s is None:
            facts["slots"] = self._slots
        else:  # the number of spares follows from the speed that this start has measured
            facts["observed_slots"] = self._slots
        partial = placement.partial or (gpus and self._command.moves_weights())
        flags = frozenset({"partial_offload"} if partial else ())
        asked = flags if self._command.asks_for_the_cpu() else frozenset()
        return Description(columns, flags=flags, facts=facts, asked=asked)

    def canonical_options(self) -> tuple[str, ...]:
        return self._command.options()

    def pace(self, batch: int) -> Pace:
        with self._holding(batch):
            return super().pace(batch)

    def window(self, visit: Visit) -> Window:
        if self._segment_s is not None and visit.seconds > self._spares_for_s:  # a slow sensor
            self._start_with_spares(visit.seconds)
        with self._holding(visit.batch):
            return super().window(visit)

    @contextmanager
    def _holding(self, batch: int | None) -> Iterator[None]:
        """Work at this batch size, or without one under an arrival rate."""
        each = 1 if self._segment_s is None else 2
        why = "" if each == 1 else " This model's state cannot be reset, so each takes two slots."
        if batch and batch > (most := slots.MOST_SLOTS // each):
            raise TooLarge(f"llama.cpp runs at most {most} sequences at once.{why}")
        if batch and batch > (most := self._slots // each):
            raise TooLarge(f"Memory holds {most} sequences, not {batch}.{why}", slots.SMALLER)
        try:
            yield
            return
        except EnergyError:
            if not ran_out_of_memory(self.server.log(1 << 12)):
                raise
        self._start_logging(INFO)  # a GPU's backend aborts, or stays broken, once memory runs out
        super().prepare()
        if batch:
            remedy = slots.memory_remedy(self._gpus)
            raise TooLarge(f"Batch {batch} does not fit in memory.", remedy)
        raise TooLarge(
            "The requests in flight do not fit in memory.",
            "Lower --rate, or allow fewer at once with `--engine-option parallel=N`.",
        )

    def _start_with_spares(self, window_s: float) -> Description:
        report_loading("Restarting with more slots, since this model's state cannot be reset")
        self.server.close()  # so that its memory counts as free
        self._spares_for_s, groups = window_s, groups_needed(window_s, self._segment_s or 0)
        self._start_largest(slots.with_spares(self.settings, groups))
        return super().prepare()

    def _start_largest(self, wanted: list[int]) -> None:
        fitting = self._size.fitting(wanted, self._gpus)
        while True:
            self._slots = fitting[0]
            try:
                self._start_logging(TRACE)
                break
            except ServerDied as death:
                error = explained(death, self._model, self.build.version, self._gpus)
                fitting = [count for count in fitting if count <= self._slots * 3 // 4]
                # Fewer slots do not help weights that do not fit.
                if not (fitting and isinstance(error, TooLarge) and "n_seq_max" in death.log):
                    raise error from None
        log = self.server.log_up_to("new slot")
        self._placement = placement_in(log, self._gpus, self._model, self.workload.decode_only)
        if self._slots > MOST_TRACED_SLOTS:
            self._start_logging(INFO)

    def _start_logging(self, verbosity: int) -> None:
        served, size = self.workload.served, self._size
        defaults = {
            "model": self._model.path,
            "verbosity": verbosity,
            "device": ",".join(gpu.name for gpu in self._gpus) or "none",
            "gpu-layers": "all" if self._gpus else False,
            "parallel": self._slots,
            "ctx-size": self._slots * size.tokens,
            # Served requests land in scattered slots, which only one shared cache takes in one
            # pass over the weights. In lock-step it would make each attend over all the others.
            "kv-unified": served,
            "no-kv-unified": not served,
            # In lock-step, a prompt goes to the slot that holds most of it, however little.
            "slot-prompt-similarity": 0.9 if served else 0.01,
            # It allows the rewind, and up to this length the cache is no larger for it.
            "swa-full": self.workload.decode_only and size.tokens <= size.sliding_tokens,
        }
        self.start(*self._command.words(defaults))

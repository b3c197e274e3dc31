"""The llama.cpp engine: a GGUF model in a `llama-server` that runs for as long as the sweep."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from energy import machine
from energy.backend import Description, Facts, Pace, Target, Visit, Window, report_loading
from energy.errors import EnergyError, NoSensor, TooLarge
from energy.settings import Settings
from energy.specs.devices import find_device
from energy.specs.gguf import open_gguf
from energy.specs.gguf_files import hub_name, local_files
from energy.workloads import workload_of

from .... import mac, nvidia
from ...probe import cpu_bandwidth_gb_s
from ...server.serving import Serving
from ..process import HOST, LaunchedServer, ServerDied
from . import slots
from .build import NAME, Build, choose_gpus, confined
from .failures import explained, ran_out_of_memory
from .flags import CommandLine
from .placement import Placement, placement_in, stage
from .spare_slots import SpareSlots, groups_needed
from .work import LockStep, PrefilledAgain

# Only the first level tells where the weights went. It also logs a line for each pair of slots in
# every request, so a server with many slots is started again at the second.
TRACE, INFO = 4, 3
MOST_TRACED_SLOTS = 16


class LlamaEngine:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._workload = settings, workload_of(settings.workload)
        self._build = Build.find(settings.engine_path)
        self._command = CommandLine(self._build, settings)
        slots.wanted_slots(settings, self._command)
        chosen = choose_gpus(self._build.gpus(), settings.backend, settings.device)
        self._gpus, self._env = confined(chosen)
        if not hub_name(settings.model or ""):
            local_files(settings.model or "")
        self._serving = Serving(settings) if self._workload.served else None
        self._server = LaunchedServer(NAME, settings.timeout)
        self._segment_s: float | None = None  # at batch 1, if the model cannot be rewound
        self.target = Target(settings.backend, pids=(os.getpid(),))

    def load(self) -> Description:
        settings = self._settings
        self._model = model = open_gguf(settings.model or "")
        served_tokens = self._serving.context_tokens if self._serving else None
        self._slot_tokens = slots.slot_tokens(settings, model, served_tokens)
        probed = not self._gpus and not find_device(machine.cpu_name())
        bandwidth_gb_s = cpu_bandwidth_gb_s() if probed else None
        placement = self._start_largest(slots.wanted_slots(settings, self._command))
        try:
            met = self._meet()
        except PrefilledAgain:
            self._segment_s = self.pace(1).step_s * settings.new_tokens
            self._slot_tokens += slots.PADDING  # for a lead-in that is longer than a segment
            placement = self._start_with_spares(settings.window)
            met = self._meet()
        self._aim_at(placement)
        devices = [gpu.description for gpu in placement.gpus] or [machine.cpu_name()]

        kv_bytes = slots.cache_bytes_per_token(model, self._command)
        if not math.isclose(kv_bytes, placement.kv_bytes_per_token, abs_tol=32):
            kv_bytes = placement.kv_bytes_per_token  # rounded, but right for any architecture
        columns: Facts = {
            **machine.device_columns(devices),
            "bandwidth_gb_s": bandwidth_gb_s,
            "engine": f"llama.cpp/{placement.gpus[0].api if placement.gpus else 'cpu'}",
            "model": model.name,
            "precision": model.precision,
            "params_b": model.params / 1e9,
            "active_params_b": model.active_params and model.active_params / 1e9,
            "weight_bytes": model.weight_bytes,
            "kv_bytes_per_token": round(kv_bytes),
        }
        facts: Facts = {
            **met,
            **placement.facts,
            **(mac.versions() if settings.backend == "apple" else {}),
            "engine_version": self._build.version,
            "model_revision": model.digest,
            "slots": self._slots,
            "slot_tokens": self._slot_tokens,
        }
        partial = placement.partial or (placement.gpus and slots.moves_weights(self._command))
        flags = frozenset({"partial_offload"} if partial else ())
        return Description(columns, flags=flags, facts=facts)

    def pace(self, batch: int) -> Pace:
        with self._holding(batch):
            return self._work.pace(batch)

    def window(self, visit: Visit) -> Window:
        if self._segment_s is not None and visit.seconds > self._spares_for_s:  # a slow sensor
            self._start_with_spares(visit.seconds)
            self._meet()
        with self._holding(visit.batch):
            return self._work.window(visit)

    def close(self) -> None:
        self._server.close()

    @contextmanager
    def _holding(self, batch: int | None) -> Iterator[None]:
        """Work at this batch size, or without one under an arrival rate."""
        each = 1 if self._segment_s is None else 2
        why = "" if each == 1 else " This model cannot be rewound, so each takes two slots."
        if batch and batch > (most := slots.MOST_SLOTS // each):
            raise TooLarge(f"llama.cpp runs at most {most} sequences at once.{why}")
        if batch and batch > (most := self._slots // each):
            raise TooLarge(f"Memory holds {most} sequences, not {batch}.{why}", slots.SMALLER)
        try:
            with self._server.explaining():
                yield
            return
        except EnergyError:
            if not ran_out_of_memory(self._server.log(1 << 12)):
                raise
        self._start(INFO)  # a GPU's backend aborts, or stays broken, once memory has run out
        self._meet()
        if batch:
            raise TooLarge(
                f"Batch {batch} does not fit in memory.", slots.memory_remedy(self._gpus)
            )
        raise TooLarge(
            "The requests in flight do not fit in memory.",
            "Lower --rate, or allow fewer at once with `--engine-option parallel=N`.",
        )

    def _start_with_spares(self, window_s: float) -> Placement:
        report_loading("Starting again with spare slots, since this model cannot be rewound")
        self._server.close()
        self._spares_for_s, groups = window_s, groups_needed(window_s, self._segment_s or 0)
        return self._start_largest(slots.with_spares(self._settings, groups))

    def _start_largest(self, wanted: list[int]) -> Placement:
        fitting = slots.fitting(
            wanted, self._slot_tokens, self._settings, self._model, self._gpus, self._command
        )
        while True:
            self._slots = fitting[0]
            try:
                self._start(TRACE)
                break
            except ServerDied as death:
                error = explained(death, self._model, self._build.version, self._gpus)
                fitting = [count for count in fitting if count <= self._slots * 3 // 4]
                # Fewer slots do not help weights that do not fit.
                if not (fitting and isinstance(error, TooLarge) and "n_seq_max" in death.log):
                    raise error from None
        log = self._server.log_up_to("new slot")
        placement = placement_in(log, self._gpus, self._model, self._workload.decode_only)
        if self._slots > MOST_TRACED_SLOTS:
            self._start(INFO)
        return placement

    def _start(self, verbosity: int) -> None:
        self._server.close()
        self._server = server = LaunchedServer(NAME, self._settings.timeout, grace_s=0)
        window = slots.window_tokens(self._model)
        command = self._command.words(
            {
                "model": self._model.path,
                "host": HOST,
                "port": server.port,
                "verbosity": verbosity,
                "device": ",".join(gpu.name for gpu in self._gpus) or "none",
                "gpu-layers": "all" if self._gpus else False,
                "parallel": self._slots,
                "ctx-size": self._slots * self._slot_tokens,
                # Served requests land in scattered slots, which only one shared cache takes in one
                # pass over the weights. In lock-step it would make each attend over all the others.
                "kv-unified": self._workload.served,
                "no-kv-unified": not self._workload.served,
                # In lock-step, a prompt goes to the slot that holds most of it, however little.
                "slot-prompt-similarity": 0.9 if self._workload.served else 0.01,
                # It allows the rewind, and up to this length the cache is no larger for it.
                "swa-full": self._workload.decode_only and self._slot_tokens <= window,
            }
        )
        server.start(command, self._env | {"LLAMA_API_KEY": server.key}, stage)

    def _meet(self) -> Facts:
        """Get the workload ready on a new server."""
        report_loading("Trying the model")
        self._work: Serving | LockStep
        with self._server.explaining():
            if self._serving:
                self._work = self._serving
                facts = self._serving.attach(self._server.url, self._server.key).facts
                return {name: fact for name, fact in facts.items() if name != "served_model"}
            if self._segment_s is None:
                self._work = LockStep(self._server, self._settings)
            else:
                length = slots.longest_sequence(self._slot_tokens, self._model)
                spares = self._slots, length, self._segment_s
                self._work = SpareSlots(self._server, self._settings, *spares)
            self._work.try_out()
            return {"prompt_set": self._work.prompt_set}

    def _aim_at(self, placement: Placement) -> None:
        """So that the meters take the GPUs that hold the weights."""
        self.target = replace(self.target, pci_addresses=placement.pci_addresses)
        if self._settings.backend == "cuda" and not placement.pci_addresses:
            with suppress(NoSensor):
                uuids = nvidia.uuids_used_by(self._server.pids())
                self.target = replace(self.target, gpu_uuids=uuids)

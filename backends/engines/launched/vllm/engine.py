"""The engine: vLLM on the GPUs that are metered, and on no others."""

import os
from dataclasses import replace

from energy import machine
from energy.backend import Description, Target, report_loading
from energy.errors import EnergyError, NotHere, UsageError
from energy.settings import Settings, private
from energy.specs.revisions import with_revision
from energy.specs.shapes import random_config

from ....nvidia import by_uuid, choose_boards, name_of, nvml
from ... import hub
from ..engine import LaunchedEngine
from ..process import ErrorResponse, ServerDied
from . import command
from .lockstep import GatedLockStep
from .report import read_report, root_cause, sizes, snapshot

# What whole blocks may add to a prompt: a usual block, or this share of a long prompt.
MOST_ADDED_TOKENS, MOST_ADDED = 64, 0.05


class VllmEngine(LaunchedEngine):
    program = command.PROGRAM

    def __init__(self, settings: Settings) -> None:
        if random_config(settings.model or ""):
            raise UsageError(
                "vLLM cannot run a `random:` model.",
                "Name a real one. `--engine-option load-format=dummy` skips its weights.",
            )
        self._model, self._flags = command.source_of(settings)[0], command.flags(settings)
        self._options = command.options_of(settings)
        self._workers = command.workers(self._options)
        super().__init__(settings)
        command.check_version(self.build.version)

        self.target = Target(settings.backend, remote=command.spans_nodes(self._options))
        self.environment = command.environment(self.target.remote)
        self._device: dict[str, str | float] = {}
        if not self.target.remote and settings.backend == "cuda":
            self._take_nvidia_gpus()
        elif not self.target.remote and settings.backend == "cpu":
            self._device = machine.device_columns([machine.cpu_name()])

    def launch(self) -> None:
        if self._options.get("load-format") != "dummy" and "download-dir" not in self._options:
            hub.announce(with_revision(*command.source_of(self.settings)))
        self._serve()
        if self.workload.decode_only and not self._keeps_length():
            self._serve_with_finer_cache()

    def lock_step(self) -> GatedLockStep:
        return GatedLockStep(self.server, self.settings, self._report)

    def describe(self, found: Description) -> Description:
        report, on_cpu = self._report, self._report.platform == "cpu"
        folder = snapshot(report, self._model)
        model = f"{self._model}@{folder.name}" if folder else self._model
        columns = self._device | sizes(report, model, self.server.log())
        columns |= {
            "engine": f"vllm/{report.platform}",
            "precision": report.precision,
            "n_devices": 1 if on_cpu else report.workers,
            "params_b": self.settings.params or columns.get("params_b"),
        }
        if isinstance(self.work, GatedLockStep):
            columns["prompt_tokens"] = self.work.prompt_tokens
        facts = found.facts | {
            "engine_version": report.version,
            "model_revision": folder.name if folder else None,
            "compute_precision": report.compute_precision,
            "gpus_used": None if on_cpu else report.workers,
            "block_size": report.block_size,
            "graph_sizes": ",".join(map(str, report.graph_sizes)),
        }
        raised = {
            "random_weights": self._options.get("load-format") == "dummy",
            "plain_path": not on_cpu and not report.graph_sizes,
            "partial_offload": any(
                key.startswith(("cpu-offload-gb", "offload-group-size")) and value.strip("0.")
                for key, value in self._options.items()
            ),
        }
        flags = frozenset(filter(raised.get, raised))
        return Description(columns, flags=flags, facts=facts, asked=flags & {"partial_offload"})

    def canonical_options(self) -> tuple[str, ...]:
        return tuple(f"{key}={private.tidy_json(text)}" for key, text in self._options.items())

    def explain(self, error: EnergyError) -> EnergyError:
        # Below 0, a signal ended it. The web server answers 500 once its engine has died.
        if not isinstance(error, ServerDied | ErrorResponse) or error.status < 0:
            return error
        if 300 <= error.status < 500 or not (cause := root_cause(self.server.log())):
            return error
        refused = error.status == 2  # by its parser of options
        return (UsageError if refused else EnergyError)(
            f"vLLM {'refused its options' if refused else 'failed'}: {cause.rstrip('.')}.",
            "Check --model and --engine-option; `vllm serve --help=all` lists the options.",
        )

    def _serve(self, *flags: str) -> None:
        self.start("serve", self._model, *self._flags, *flags)
        self.target = replace(self.target, pids=tuple(self.server.pids()[:1]))
        self._report = report = read_report(self.server.log())
        if report.platform != self.settings.backend and not self.target.remote:
            raise EnergyError(
                f"This vLLM runs on {report.platform}, not on {self.settings.backend}.",
                f"Give `--backend {report.platform}`, or another build as --engine-path.",
            )
        if report.workers != self._workers:
            raise UsageError(
                f"vLLM started {report.workers} workers, where {self._workers} were expected.",
                "In --engine-option, use full names, such as tensor-parallel-size.",
            )

    def _keeps_length(self) -> bool:
        wanted = self.settings.prompt_tokens
        added = self._report.rewindable(wanted) - wanted
        return added <= max(MOST_ADDED_TOKENS, MOST_ADDED * wanted)

    def _serve_with_finer_cache(self) -> None:
        """A hybrid's block is as large as its recurrent state, but a prefix may end inside one."""
        coarse, wanted, why = self._report, self.settings.prompt_tokens, ""
        key, size = ("prefix-match-unit", 16) if coarse.cache_groups > 1 else ("block-size", 32)
        if key not in self._options:
            report_loading(f"Restarting vLLM with {key}={size}, to suit the prompt's length")
            try:
                self._serve(f"--{key}", str(size))
                if self._keeps_length():
                    return
            except EnergyError as error:
                why = f" With {key}={size}: {error.cause}"
        length = coarse.rewindable(wanted)
        raise EnergyError(
            f"Decode is measured from vLLM's prefix cache, whose blocks for this model fit "
            f"a prompt of {length:,} tokens, but not one of {wanted:,}.{why}",
            f"Give `--prompt-tokens {length}`, or use `--workload request` or `serve`.",
        )

    def _take_nvidia_gpus(self) -> None:
        """vLLM takes the first that it sees, so it is shown only those that are metered."""
        named = self.settings.gpus
        with nvml():
            boards = choose_boards((), named)
            if len(boards) < self._workers or (named and len(boards) > self._workers):
                raise (UsageError if named else NotHere)(
                    f"vLLM is set to use {self._workers} of the GPUs, "
                    f"but {'--gpus names' if named else 'this process sees'} {len(boards)}.",
                    "Set `--engine-option tensor-parallel-size=N` to match. For several nodes, "
                    "add `--engine-option distributed-executor-backend=ray` and --prometheus.",
                )
            boards = boards[: self._workers]
            uuids = tuple(by_uuid(boards))
            self._device = machine.device_columns([name_of(board) for board in boards])
        if named or "CUDA_VISIBLE_DEVICES" not in os.environ:  # its own may name MIG slices
            self.environment["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        if not named:
            self.target = replace(self.target, gpu_uuids=uuids)

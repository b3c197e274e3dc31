"""The engine: vLLM on the GPUs that are metered, and on no others."""

import ipaddress
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil

from energy import machine
from energy.backend import Description, Facts, Pace, Target, Visit, Window, report_loading
from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy.specs.shapes import random_config
from energy.workloads import workload_of

from ....nvidia import by_uuid, choose_boards, name_of, nvml
from ...hub import check_context, locate
from ...server.serving import Serving
from ..process import HOST, LaunchedServer, Refused, ServerDied
from . import command
from .report import Report, read_report, root_cause, sizes, snapshot, stage
from .segments import Segments

# What whole blocks may add to a prompt: a usual block, or this share of a long prompt.
MOST_ADDED_TOKENS, MOST_ADDED = 64, 0.05


class VllmEngine:
    def __init__(self, settings: Settings) -> None:
        if random_config(settings.model or ""):
            raise UsageError(
                "vLLM has no random: models.",
                "Name a real one. `--engine-option load-format=dummy` skips its weights.",
            )
        self._settings, self._model = settings, locate(settings.model or "")
        self._options, self._flags = command.options_of(settings), command.flags(settings)
        self._workers = command.workers(self._options)
        self._serving = Serving(settings) if workload_of(settings.workload).served else None
        self._program = command.program(settings.engine_path)
        command.check_version(self._program)

        self.target = Target(settings.backend, remote=command.spans_nodes(self._options))
        self._server = LaunchedServer("vLLM", settings.timeout)
        self._environment = command.environment(self._server.key, self.target.remote)
        self._device: dict[str, str | float] = {}
        if not self.target.remote and settings.backend == "cuda":
            self._take_nvidia_gpus()
        elif not self.target.remote and settings.backend == "cpu":
            self._device = machine.device_columns([machine.cpu_name()])

    def load(self) -> Description:
        settings, server = self._settings, self._server
        report = self._start()
        if workload_of(settings.workload).decode_only and not self._keeps_length(report):
            report = self._start_with_finer_cache(report)
        with self._explaining():
            columns, facts = self._prepare(report)

        folder = snapshot(report, self._model)
        pinned = folder if report.revision else None  # or else the hub has what dummy weights lack
        columns |= self._device | sizes(report, str(pinned or self._model), server.log())
        columns |= {
            "engine": f"vllm/{report.platform}",
            "precision": report.precision,
            "n_devices": 1 if report.platform == "cpu" else report.workers,
            "params_b": settings.params or columns.get("params_b"),
        }
        facts |= {
            "engine_version": report.version,
            "model_revision": folder.name if folder else None,
            "gpus_used": None if report.platform == "cpu" else report.workers,
            "block_size": report.block_size,
            "graph_sizes": ",".join(map(str, report.graph_sizes)),
        }
        raised = {
            "random_weights": self._options.get("load-format") == "dummy",
            "plain_path": report.platform != "cpu" and not report.graph_sizes,
            "partial_offload": any(
                key.startswith(("cpu-offload-gb", "offload-group-size")) and value.strip("0.")
                for key, value in self._options.items()
            ),
        }
        return Description(columns, flags=frozenset(filter(raised.get, raised)), facts=facts)

    def pace(self, batch: int) -> Pace:
        with self._explaining():
            return (self._serving or self._segments).pace(batch)

    def window(self, visit: Visit) -> Window:
        with self._explaining():
            return (self._serving or self._segments).window(visit)

    def close(self) -> None:
        self._server.close()

    def _start(self, *flags: str) -> Report:
        server = self._server
        address = ("--host", HOST, "--port", str(server.port))
        with self._explaining():
            serve = [self._program, "serve", self._model, *self._flags, *flags, *address]
            server.start(serve, self._environment, stage)
            self.target = replace(self.target, pids=tuple(server.pids()[:1]))
            report = read_report(server.log())
            self._check_placement(report)
        return report

    def _keeps_length(self, report: Report) -> bool:
        wanted = self._settings.prompt_tokens
        return report.rewindable(wanted) - wanted <= max(MOST_ADDED_TOKENS, MOST_ADDED * wanted)

    def _start_with_finer_cache(self, coarse: Report) -> Report:
        """A hybrid's block is as large as its recurrent state, but a prefix may end inside one."""
        key, size = ("prefix-match-unit", 16) if coarse.cache_groups > 1 else ("block-size", 32)
        wanted, why = self._settings.prompt_tokens, ""
        if key not in self._options:
            report_loading(f"Starting again with {key}={size}, to keep the prompt's length")
            self._server.close()
            try:
                if self._keeps_length(report := self._start(f"--{key}", str(size))):
                    return report
            except EnergyError as error:
                why = f" With {key}={size}: {error.cause}"
        length = coarse.rewindable(wanted)
        raise EnergyError(
            f"vLLM's cache can rewind this model to a prompt of {length:,} tokens, "
            f"but not to one of {wanted:,}.{why}",
            f"Give `--prompt-tokens {length}`, or use `--workload request` or `serve`.",
        )

    def _prepare(self, report: Report) -> tuple[Facts, Facts]:
        """The columns and the facts that depend on the workload."""
        settings = self._settings
        if self._serving:
            return {}, self._serving.attach(self._server.url, self._server.key).facts
        self._segments = segments = Segments(self._server, report, settings)
        tokens = segments.prompt_tokens + segments.new_tokens
        check_context(f"{settings.model} on this vLLM", report.context, tokens)
        if workload_of(settings.workload).decode_only:
            segments.check_rewind()
        return {"prompt_tokens": segments.prompt_tokens}, {"prompt_set": segments.prompt_set}

    def _take_nvidia_gpus(self) -> None:
        """vLLM takes the first that it sees, so it is shown only those that are metered."""
        named = self._settings.gpus
        with nvml():
            boards = choose_boards((), named)
            if len(boards) < self._workers or (named and len(boards) > self._workers):
                raise UsageError(
                    f"vLLM is set to use {self._workers} of the GPUs, "
                    f"but {'--gpus names' if named else 'this process sees'} {len(boards)}.",
                    "Set `--engine-option tensor-parallel-size=N` to match. For several nodes, "
                    "add `--engine-option distributed-executor-backend=ray` and --prometheus.",
                )
            boards = boards[: self._workers]
            uuids = tuple(by_uuid(boards))
            self._device = machine.device_columns([name_of(board) for board in boards])
        if named or "CUDA_VISIBLE_DEVICES" not in os.environ:  # its own may name MIG slices
            self._environment["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        if not named:
            self.target = replace(self.target, gpu_uuids=uuids)

    def _check_placement(self, report: Report) -> None:
        if report.platform != self._settings.backend and not self.target.remote:
            raise EnergyError(
                f"This vLLM runs on {report.platform}, not on {self._settings.backend}.",
                f"Give `--backend {report.platform}`, or another build as --engine-path.",
            )
        if report.workers != self._workers:
            raise UsageError(
                f"vLLM started {report.workers} workers, where {self._workers} were expected.",
                "Spell the parallel sizes in --engine-option out in full.",
            )
        if not self.target.remote and (ports := _exposed_ports(self._server.pids())):
            logging.getLogger("energy").warning(
                "vLLM opened port %s to the network. See whether an --engine-option asks for that.",
                ", ".join(map(str, ports)),
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with self._server.explaining():
                yield
        except (ServerDied, Refused) as failure:
            # Below 0, a signal ended it. The web server answers 500 once its engine has died.
            own_words = failure.status < 0 or 300 <= failure.status < 500
            if own_words or not (cause := root_cause(self._server.log())):
                raise
            refused = failure.status == 2  # by its parser of options
            raise (UsageError if refused else EnergyError)(
                f"vLLM {'refused its options' if refused else 'failed'}: {cause.rstrip('.')}.",
                "Check --model and --engine-option; `vllm serve --help=all` lists the options.",
            ) from None


def _exposed_ports(pids: list[int]) -> list[int]:
    ports = set()
    for pid in pids:
        with suppress(psutil.Error):
            links = psutil.Process(pid).net_connections("tcp")
            listening = (link.laddr for link in links if link.status == psutil.CONN_LISTEN)
            ports |= {at.port for at in listening if not ipaddress.ip_address(at.ip).is_loopback}
    return sorted(ports)

"""What every launched engine does: start its server, give it work, say what ran, and end it."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import ClassVar

from energy.backend import Description, Pace, Target, Visit, Window, report_loading
from energy.errors import EnergyError, NoSensor
from energy.settings import Settings, private
from energy.workloads import workload_of

from ... import nvidia
from ...meters.linux import cards
from ..server.serving import Serving
from .lockstep import LockStep
from .process import ErrorResponse, LaunchedServer
from .program import Program


class LaunchedEngine(ABC):
    """One that only serves needs `program` and `launch`. Other workloads need `lock_step` too."""

    program: ClassVar[Program]
    work: Serving | LockStep

    def __init__(self, settings: Settings) -> None:
        self.settings, self.workload = settings, workload_of(settings.workload)
        self.build = self.program.find(settings.engine_path)
        self.environment = self.program.environment()
        self.serving = Serving(settings) if self.workload.served else None
        self.server = LaunchedServer(self.program, settings.timeout)
        self.target = Target(settings.backend, pids=(os.getpid(),))  # any server is our descendant

    @abstractmethod
    def launch(self) -> None:
        """Call `start`, as often as it takes to get a server that suits the sweep."""

    def lock_step(self) -> LockStep:
        raise NotImplementedError

    def describe(self, found: Description) -> Description:
        """`found` is what the workload has learnt of the server."""
        self.follow_gpus()
        columns = found.columns | {"engine": f"{self.settings.engine}/{self.settings.backend}"}
        return Description(columns, facts=found.facts)

    def canonical_options(self) -> tuple[str, ...]:
        """The user's KEY=VALUE options, in one spelling of the several that the engine takes."""
        return self.settings.engine_option

    def explain(self, error: EnergyError) -> EnergyError:
        """A better error, if the server's log gives one."""
        return error

    def load(self) -> Description:
        self.launch()
        description = self.describe(self.prepare())
        if not self.target.remote and (ports := self.server.exposed_ports()):
            logging.getLogger("energy").warning(
                f"{self.server.name} opened port {', '.join(map(str, ports))} to the network. "
                "See whether an --engine-option asks for that."
            )
        facts = {"engine_version": self.build.version} | description.facts
        facts |= private.variables(self.program.tuned_by)
        options = private.engine_options(self.canonical_options())
        columns = description.columns | {"engine_options": " ".join(sorted(options)) or None}
        queued = {"queued": "Give it more slots or memory with --engine-option."}
        return replace(description, columns=columns, facts=facts, remedies=queued)

    def pace(self, batch: int) -> Pace:
        with self.explaining():
            return self.work.pace(batch)

    def window(self, visit: Visit) -> Window:
        with self.explaining():
            return self.work.window(visit)

    def close(self) -> None:
        self.server.close()

    def start(self, *arguments: str) -> None:
        with self.explaining():
            self.server.start([self.build.path, *arguments], self.environment)

    def prepare(self) -> Description:
        """Get the workload ready on a new server."""
        report_loading("Trying the model")
        with self.explaining():
            if self.serving:
                self.work = self.serving
                return self.serving.attach(self.server.address)
            self.work = work = self.lock_step()
            work.try_out()
            return Description({}, facts={"prompt_set": work.prompt_set})

    def follow_gpus(self) -> None:
        """So that the meters take the boards on which the server has turned out to work."""
        if self.settings.backend == "cuda":
            with suppress(NoSensor):
                uuids = nvidia.uuids_used_by(self.server.pids())
                self.target = replace(self.target, gpu_uuids=uuids)
        elif self.settings.backend in cards.BACKENDS.values():
            slots = cards.slots_held_by(self.server.pids()) or ()
            self.target = replace(self.target, pci_addresses=tuple(sorted(slots)))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            try:
                yield
            except EnergyError as error:
                # A request may have failed because the server is dying.
                if self.serving or isinstance(error, ErrorResponse):
                    self.server.check_alive(wait_s=1)
                raise
        except EnergyError as error:
            raise self.explain(error) from None

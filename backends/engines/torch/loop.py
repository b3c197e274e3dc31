"""The loop that is measured: one batch's steps, checked before and counted after."""

from energy.errors import first_line

from . import device
from .check import Reference, not_finite
from .graph import Graph
from .path import CodePath
from .work import Work


class Loop:
    def __init__(self, work: Work, path: CodePath, reference: Reference) -> None:
        self.work, self.path, self._reference = work, path, reference
        self.rewind, self.step = work.rewind, work.step  # or the replays of them
        self._device = work.steps.device
        self._graphs = [Graph(self._device) for _ in range(1 + work.rewind_steps) if path.graph]
        self._seen: set[int] = set()
        self._steps = 0

    def prepare(self, batch: int) -> None:
        if self.path.name == "plain":
            self.work.prepare(batch)
            if batch not in self._seen:  # its cache grows, so every step has a shape of its own
                self.run(self.work.segment_steps)
        else:
            self._prepare_checked(batch)
        self._seen.add(batch)
        self.work.steps.zero_()
        self.work.peaks.zero_()
        self._steps = 0

    def run(self, steps: int) -> None:
        """The first steps of a segment. The host waits for the device only at the end."""
        self.rewind()
        for _ in range(self.work.rewind_steps, steps):
            self.step()
        self._steps += steps
        device.synchronise(self._device)

    def confirm(self) -> None:
        if not self.work.peaks.isfinite().all():
            raise not_finite()
        if (counted := int(self.work.steps)) != self._steps:
            raise self.path.failure(f"The device ran {counted} of {self._steps} steps.")

    def release(self) -> None:
        self.rewind, self.step = self.work.rewind, self.work.step
        for graph in self._graphs:
            graph.reset()
        self.work.release()

    def _prepare_checked(self, batch: int) -> None:
        try:
            self.work.prepare(batch)
            if self._graphs and self.work.rewind_steps:
                self.rewind = self._graphs[1].capture(self.work.rewind)
            if self._graphs:
                self.step = self._graphs[0].capture(self.work.step, self.rewind)
            if self._graphs or batch not in self._seen:  # each capture is a new program
                self._reference.check(self.work, self.rewind, self.step)
        except Exception as error:
            # A sweep with finished windows must not be thrown away for a full or a lost device.
            if device.is_out_of_memory(error) or device.is_lost(error):
                raise
            cause = f"torch's {self.path.name} mode failed at batch {batch}: {first_line(error)}."
            raise self.path.failure(cause) from error

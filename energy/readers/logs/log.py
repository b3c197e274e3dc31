"""A power log, whatever format it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from energy.power.sensor import Sensor
from energy.power.trace import Trace
from energy.readers.logs.clock import Clock


@dataclass(frozen=True)
class PowerLog:
    format: str
    traces: Mapping[str, Trace]  # by rail; none is empty
    counted: tuple[str, ...]  # the rails that add up; the others overlap them or were not chosen
    boundary: str | None
    clock: Clock
    sensor: Sensor  # its timing and flags
    time_column: str | None = None
    power_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what was assumed or left out
    mean_note: str = ""  # see `LogFormat`
    rows_s: tuple[float, ...] = ()  # of the first and last rows, which may lack their readings
    held: bool = False  # the power is constant within each interval, however long that is

    def trace(self, rail: str, edges_s: Sequence[float]) -> Trace:
        """A rail's readings, for windows with these edges."""
        return self.traces[rail].split_at(edges_s) if self.held else self.traces[rail]

    @property
    def intervals(self) -> bool:
        return self.traces[self.counted[0]].seconds is not None

    @property
    def start_s(self) -> float:
        return float(min([*(self.traces[rail].starts_s[0] for rail in self.counted), *self.rows_s]))

    @property
    def end_s(self) -> float:
        return float(max([*(self.traces[rail].time_s[-1] for rail in self.counted), *self.rows_s]))

    @property
    def columns_used(self) -> str:
        time = f", time from {self.time_column}" if self.time_column else ""
        return f"Read as {self.format}: power from {' + '.join(self.power_columns)}{time}."

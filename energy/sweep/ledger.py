"""A run's windows as they are stored: each counts, is spoiled, or ends the run."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

import pandas as pd

from energy.backend import Facts, Target, meter_traits
from energy.errors import EnergyError
from energy.flags import SPOILS, VOIDS, flag_named, join_flags, with_effect
from energy.metering.voids import Voids
from energy.power.integrate import Spans
from energy.power.sensor import sensors_by_boundary
from energy.store.derive import counted, results_of, window_spans
from energy.store.folder import SPOILED, WindowRow, read_power, read_windows, spoiled
from energy.store.identity import setup_of
from energy.store.writer import RunWriter
from energy.sweep.plan import LEAST_ROUNDS, TRIES, Load, causes_of, holes, last_round
from energy.sweep.resume import setup_changes
from energy.sweep.soundness import Evidence, spoiled_in, void_in

HOPELESS = 2 * TRIES  # so many spoiled windows, with no sound one, end a start or resume


class Ledger:
    def __init__(
        self,
        writer: RunWriter,
        target: Target,
        voids: Voids,
        say: Callable[[str], None],
        unchecked: Collection[str] = (),
    ) -> None:
        """`unchecked` are the voiding flags that the readings alone may not stop the run for."""
        self.writer, self.voids, self._target, self._say = writer, voids, target, say
        self._manifest, self._part = writer.manifest, writer.manifest.parts[-1]
        self._unchecked = unchecked
        self.windows = counted(writer.manifest, read_windows(writer.folder))
        self._spans = window_spans(self.windows, read_power(writer.folder))

    def results(self) -> pd.DataFrame:
        return results_of(self._manifest, self.windows, self._spans)

    def add(self, row: WindowRow, spans: Spans, flags: set[str], facts: Facts) -> None:
        """`facts` are the machine's conditions now."""
        if "round" not in row:  # without work, nothing shows whether the meter would see it
            flags -= set(with_effect(VOIDS, flags))
        self.windows.append(row)
        self._spans.append(spans)
        if changes := self._changes(facts):
            flags.add("setup_changed")
        else:
            self._part.conditions |= {
                name: fact for name, fact in facts.items() if fact is not None
            }
        run = self._evidence()
        if run.sensor and "round" in row and math.isnan(run.watts(-1)):
            flags.add("dropout")
        row["flags"] = join_flags(flags)
        if with_effect(SPOILS, flags) or self.voids.unasked(flags):
            row["kind"] = SPOILED
        self.writer.update_manifest()
        self.writer.add_window(row)
        self.voids.check(flags)
        if changes:
            raise EnergyError(f"This run was begun with {changes}.", "Set it back, then resume.")
        if row["kind"] == SPOILED:
            self._tell(row)
        self.review()
        self._check_hope(on_gpu=run.boundary == "gpu")

    def review(self, round_is_over: bool = False, last: bool = False) -> None:
        """Hold the windows against each other. Outliers need several rounds to show."""
        with_outliers = round_is_over and (last or last_round(self.windows) >= LEAST_ROUNDS)
        verdicts = spoiled_in(self._evidence(), with_outliers)
        self._spoil(verdicts)
        for index in verdicts:
            self._tell(self.windows[index])
        void = void_in(self._evidence(), round_is_over, self._target.presumed)
        if not void or void[0] in self._unchecked:
            return
        flag, cause = void
        if self.voids.unasked([flag]):
            own = [i for i, w in enumerate(self.windows) if w["part"] == self._part.number]
            self._spoil(dict.fromkeys(own[-1:] if flag == "implausible_power" else own, flag))
            self.voids.check([flag], cause)
        if flag == "implausible_power":  # the results show the others by themselves
            self._manifest.flags = sorted({*self._manifest.flags, flag})

    def lacks_last_idle(self) -> bool:
        """Is there no sound idle window after the last working one, and a try left?"""
        work = [index for index, window in enumerate(self.windows) if window["kind"] == "work"]
        after = [w for w in self.windows[work[-1] :] if "round" not in w] if work else []
        tries = sum(window["part"] == self._part.number for window in after)
        return bool(work) and all(w["kind"] == SPOILED for w in after) and tries < TRIES

    def check_any_sound(self) -> None:
        if holes(self.windows) and all(window["kind"] != "work" for window in self.windows):
            raise self._none_sound()

    def _check_hope(self, on_gpu: bool) -> None:
        own = [w for w in self.windows if w["part"] == self._part.number and "round" in w]
        if sum("dropout" in causes_of([window]) for window in own[-HOPELESS:]) == HOPELESS:
            cause = f"The sensor was stuck or silent in {HOPELESS} windows in a row."
            raise EnergyError(cause, self.voids.remedy("frozen"))
        if len(own) < HOPELESS or any(window["kind"] == "work" for window in own):
            return
        if on_gpu or causes_of(own)[0] != "other_program":  # a CPU's bursts pass, or turn steady
            raise self._none_sound()

    def _evidence(self) -> Evidence:
        for boundary, sensor in sensors_by_boundary(self._part.sensors).items():
            if not meter_traits(sensor.meter).estimates:
                return Evidence(self.windows, self._spans, sensor, boundary)
        return Evidence(self.windows, self._spans, None)

    def _changes(self, facts: Facts) -> str:
        """A fact that could not be read this time has not changed."""
        was, now = (
            setup_of(replace(self._manifest, parts=[replace(self._part, conditions=conditions)]))
            for conditions in (self._part.conditions, facts)
        )
        return "; with ".join(setup_changes(was, now, was.keys() & now.keys()))

    def _spoil(self, verdicts: dict[int, str]) -> None:
        for index, flag in verdicts.items():
            self.windows[index] = spoiled(self.windows[index], flag)
        if verdicts:
            self.writer.change_windows(
                {self.windows[i]["start_s"]: self.windows[i] for i in verdicts}
            )

    def _tell(self, window: WindowRow) -> None:
        what = f"Round {window['round']}, {Load.of(window)}" if "round" in window else "Idle power"
        self._say(f"{what} is left out: {flag_named(causes_of([window])[0]).reason}.")

    def _none_sound(self) -> EnergyError:
        cause = causes_of([window for window in self.windows if "round" in window])[0]
        return EnergyError(
            f"No measurement was usable: {flag_named(cause).reason}.", self.voids.remedy(cause)
        )

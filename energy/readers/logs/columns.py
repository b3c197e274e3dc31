"""Which columns of a log hold the time and the readings, and which readings add up."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from energy.errors import EnergyError, UsageError
from energy.readers.cells import quoted, tidy, unit_of, words
from energy.readers.logs.formats import LogFormat, matches
from energy.readers.logs.options import LogOptions
from energy.readers.logs.timestamps import (
    Spelling,
    column_spelling,
    find_time,
    is_length_name,
    is_time_name,
)
from energy.readers.sheet import Sheet
from energy.readers.units import Unit, size_in, stated_unit, without_units

_POWER = {"power", "pwr", "apower", "wattage", "leistung", "puissance", "potencia"}
_QUANTITIES = {*_POWER, "energy", "voltage", "current", "temperature"}  # in a name, the last counts
MAYBE_ENERGY = re.compile("energ|consum|counter", re.IGNORECASE)
_NOT_DRAWN = {"limit", "limits", "cap", "tdp", "rated", "max", "maximum", "min", "minimum", "peak"}
_NOT_DRAWN |= {"factor", "apparent", "reactive", "state", "status", "mode", "management", "per"}
_NOT_DRAWN |= {"smoothing", "reasons", "target", "budget", "std", "on", "capping", "capped", "pl"}
_NOT_DRAWN |= {"tgp", "setpoint", "threshold", "capacity", "remaining", "stdev", "stddev", "lim"}
_BOUNDARY_WORDS = {"wall": "wall", "plug": "wall", "system": "system", "package": "chip"}
_TWIN = re.compile(r" \(column \d+\)$")  # what tells two columns of one name apart


def score(names: Sequence[str]) -> int:
    return 2 * any(map(kind_of, names)) + any(map(is_time_name, names))


class LogTable:
    """A sheet of readings, with what each of its columns holds."""

    def __init__(self, sheet: Sheet, form: LogFormat, options: LogOptions) -> None:
        self.sheet, self.form, self.options = sheet, form, options
        self.names = _distinct_names(sheet)
        self._kinds = {i: k for i, name in enumerate(self.names) if (k := kind_of(name, sheet, i))}
        self._chosen = list(dict.fromkeys(map(self._named_power, options.column)))
        self.time = self._time_columns()  # none, one, or a date and a clock
        self.first_time = sheet.first_cell(self.time[0]) if self.time else ""
        # The columns of power or energy, each with its unit if one is stated.
        self.readings = {i: _unit(sheet, i, self.names[i]) for i in self._reading_columns()}
        self.length = self._length_column()

    def is_energy(self, index: int) -> bool:
        return (self.readings[index] or Unit("W")).base == "J"

    def counted(self, filled: Collection[int]) -> list[int]:
        """The columns that add up, where there can be no doubt about it."""
        if whole := self.form.overlapping([self.names[i] for i in self._chosen]):
            raise UsageError(
                f"{whole!r} overlaps with the other columns, so they do not add up.",
                "Give it to --column alone.",
            )
        if self._chosen:
            return self._chosen
        live = {i: self.names[i] for i in self.readings if i in filled or not filled}
        if sums := self.form.boundaries(live):
            return next((parts for b, parts in sums if b == self.options.boundary), sums[0][1])
        each_gpu = {
            re.sub(r"(gpu|card) ?\d+", "gpu#", without_units(name)) for name in live.values()
        }
        if len(live) == 1 or (len(each_gpu) == 1 and "gpu#" in each_gpu.pop()):
            return list(live)
        if live:
            raise EnergyError(
                f"{self.sheet.name} has several power columns, which may overlap: "
                f"{quoted(list(live.values()), 20)}.",
                "Choose with --column NAME, and repeat it to add up columns that do not overlap.",
            )
        lacks = "no column of power or energy in a known unit. Its columns are"
        if not self.sheet.names:
            lacks = "no header, and no column that is clearly the power draw:"
        raise EnergyError(
            f"{self.sheet.name} has {lacks} {quoted(self.sheet.names or self.sheet.sample[0])}.",
            "If one is in watts, give its name or number to --column. Otherwise add its true "
            "unit to its header, like `Power (mW)`, or `Energy (Wh)` if it counts up.",
        )

    def boundary(self, counted: list[int], gpus: bool) -> str | None:
        form, stated = self.form, self.options.boundary
        sums = form.boundaries({i: self.names[i] for i in self.readings})
        if known := next((b for b, parts in sums if {*parts} == {*counted}), form.boundary):
            if stated not in (None, known):
                raise UsageError(
                    f"This {form.name} log measures the boundary {known}, not {stated}.",
                    f"Give --boundary {known}, or a log of that boundary.",
                )
            return known
        hints = {"gpu" if gpus else _boundary_in(self.names[i]) for i in counted}
        return stated or (hints.pop() if len(hints) == 1 else None)

    def _named_power(self, wanted: str) -> int:
        only_watts = self.form.gpus and not self.sheet.names and len(self._kinds) == 1
        if only_watts and matches("power draw", wanted):  # nvidia-smi's, without its header
            return next(iter(self._kinds))
        return self._named(wanted, "--column")

    def _named(self, wanted: str, option: str) -> int:
        """The column that the user means, by its name with or without the unit, or its number."""
        names, bare = self.names, [_TWIN.sub("", name) for name in self.names]
        for spelling in (tidy, words, without_units):
            found = [i for i, name in enumerate(bare) if spelling(name) == spelling(wanted)]
            if len(found) == 1 and spelling(wanted):
                return found[0]
            if len(found) > 1 and spelling(wanted):
                raise UsageError(
                    f"{self.sheet.name} has several columns called {wanted!r}.",
                    f"Give {option} the number of one: {', '.join(str(i + 1) for i in found)}.",
                )
        if wanted in names:
            return names.index(wanted)
        if re.fullmatch("[0-9]{1,6}", wanted) and 1 <= int(wanted) <= len(names):
            return int(wanted) - 1
        fitting = list(filter(kind_of if option == "--column" else is_time_name, names))
        raise UsageError(
            f"{self.sheet.name} has no column {wanted!r}.",
            f"Give {option} a number, or one of {quoted(fitting or names)}.",
        )

    def _time_columns(self) -> tuple[int, ...]:
        if (wanted := self.options.time_column) is None:
            time = find_time(self.sheet, self.names, {*self._chosen, *self._kinds})
        else:
            time = () if wanted.casefold() == "none" else (self._named(wanted, "--time-column"),)
        spellings = [column_spelling(self.sheet, i) for i in time]
        return () if self.form.bare_dates and spellings == [Spelling(date=True)] else time

    def _reading_columns(self) -> list[int]:
        if self._chosen and not self.form.sums:
            return self._chosen
        in_watts = [i for i, kind in self._kinds.items() if kind == "W"]
        if not self.sheet.names:
            return [*self._chosen, *self._without_header(in_watts)]
        if self.form.sums:
            return [*self._chosen, *self._kinds]
        return in_watts or list(self._kinds)  # beside power, a counter only says the same again

    def _without_header(self, in_watts: list[int]) -> list[int]:
        """The columns that may be the power drawn, where only their cells can tell."""
        cells, others = self.sheet.cells, [i for i in range(self.sheet.width) if i not in self.time]
        if in_watts:
            # A reading that is missing throughout would leave its limit as the only one in watts.
            steady = all(len(set(cells(i))) == 1 for i in in_watts)
            return [] if steady and not all(map(cells, others)) else in_watts
        if not self.time or len(others) != 1:
            return []
        # nvidia-smi prints watts with decimals, and temperatures, clocks and loads without.
        return others if not self.form.gpus or any("." in c for c in cells(others[0])) else []

    def _length_column(self) -> int | None:
        """The column of each row's length, where the rows are whole runs and not moments."""
        names, time, options = self.names, self.time, self.options
        index = next((i for i, name in enumerate(names) if is_length_name(name)), None)
        if index is None or self.form.runs:
            return index
        if options.time_column is not None or (options.period and not time):
            return None if time or options.period else index
        means = any({"avg", "mean"} & {*words(names[i])} for i in self._kinds)
        totals = means or "J" in self._kinds.values()
        if not time or (totals and {"duration", "runtime"} & {*words(names[index])}):
            raise EnergyError(
                f"{self.sheet.name} has {names[index]!r}, "
                "so its rows may be whole runs, not readings.",
                "If that is each row's duration, give --time-column none to add them up. If they "
                "are readings, name their timestamps with --time-column, or give --period.",
            )
        return None


def _boundary_in(name: str) -> str | None:
    if matches(r"gpu ?\d* (power|power draw|pwr|energy)|power gpu ?\d*", name):
        return "gpu"
    return next((_BOUNDARY_WORDS[word] for word in words(name) if word in _BOUNDARY_WORDS), None)


def _distinct_names(sheet: Sheet) -> list[str]:
    if sheet.names and any(map(tidy, sheet.usual_row[len(sheet.headings[0]) :])):
        raise EnergyError(
            f"{sheet.name} has {sheet.width} cells in a row, under a header of {len(sheet.names)}.",
            "Name every column. With decimal commas, separate the cells by semicolons.",
        )
    names = [*sheet.names, *[""] * sheet.width][: sheet.width]
    names = [name or f"column {i + 1}" for i, name in enumerate(names)]
    count = Counter(names)
    return [f"{name} (column {i + 1})" if count[name] > 1 else name for i, name in enumerate(names)]


def kind_of(name: str, sheet: Sheet | None = None, index: int = 0) -> str | None:
    """`W` for a column of power drawn and `J` for one of energy used, by its name and cells."""
    unit = stated_unit(name)
    spoken = [word.rstrip("0123456789") for word in words(re.sub(r"\d ?min\b", "", name))]
    quantity = next((word for word in reversed(spoken) if word in _QUANTITIES), None)
    rate = unit and unit.base == "W" and re.search(r"(j|joules?) per s", " ".join(words(name)))
    harmless = {"per" if rate else "", "state" if unit else ""}
    if (_NOT_DRAWN - harmless) & {*spoken} or (unit and unit.base == "other"):
        return None
    named = unit.base if unit else "W" if quantity in _POWER else None
    units = [unit_of(cell) for cell in sheet.cells(index)[:20]] if sheet else []
    for base in ("W", "J"):
        stated = sum(bool(text and size_in(base, text)) for text in units)
        if 2 * stated > len(units) or (
            base == named and 2 * (stated + units.count("")) >= len(units)
        ):
            return base
    return None


def _unit(sheet: Sheet, index: int, name: str) -> Unit | None:
    """The unit of a column's bare numbers: that of its other cells, or else that of its name."""
    own, named = unit_of(sheet.first_cell(index)), stated_unit(name)
    unit = (stated_unit(own, name.isupper()) or Unit("other")) if own else named
    if (unit and unit.base == "other") or column_spelling(sheet, index).clock:
        raise UsageError(f"{name!r} is not in watts.", "Give --column a column of power or energy.")
    if not unit and MAYBE_ENERGY.search(name) and not kind_of(name):
        raise UsageError(
            f"{name!r} has no unit, and may be power or energy.",
            "Add the unit to its column's header, like (W), (J) or (kWh).",
        )
    if not unit:
        sheet.check_no_unit_elsewhere(name)
    return named if own and named and unit and named.base == unit.base else unit

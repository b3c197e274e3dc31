"""CodeCarbon's `emissions.csv`."""

import math

from energy.errors import EnergyError
from energy.readers.cells import Numbers, words
from energy.readers.logs.formats import LogFormat, has_columns
from energy.readers.sheet import Sheet, holds_data


def _last_of_each_run(sheet: Sheet) -> Sheet:
    """A row is a whole run up to its stamp, so a later row of that run includes the earlier ones.

    Its powers may be last readings, and its kilowatt-hours include the building's overhead (PUE).
    """
    at = {"_".join(words(name)): i for i, name in enumerate(sheet.names)}
    parts = [part for part in ("cpu", "gpu", "ram") if f"{part}_energy" in at]
    energies = [*(f"{part}_energy" for part in parts), "energy_consumed"]
    figures = ["duration", *energies, *(["pue"] if "pue" in at else [])]
    numbers = {name: Numbers(sheet.mark(at[name]) or ".", lambda _: None) for name in figures}
    runs = {}
    for line, row in sheet.rows():
        if not holds_data(row):
            continue
        if len(row) != sheet.width:
            raise EnergyError(f"{sheet.at(line)} does not fit the header.", "Remove it.")
        value = {name: numbers[name][row[at[name]]] for name in figures}
        seconds = value["duration"] if value["duration"] > 0 else math.nan
        joules = [3.6e6 * value[name] / (value.get("pue") or 1) for name in energies]
        watts = [energy / seconds for energy in joules[:-1]]
        run = tuple(row[at[name]] for name in ("run_id", "task_name") if name in at) or line
        runs[run] = line, [row[at["timestamp"]], *map(str, (seconds, *joules, *watts))]
    names = ["timestamp", "duration [s]", *(f"{name} [J]" for name in energies)]
    names += [f"{part}_power [W]" for part in parts]
    return Sheet.of(sheet.name, names, lambda: sorted(runs.values()))


FORMATS = [
    LogFormat(
        "CodeCarbon",
        table_signature=has_columns("timestamp", "project name", "duration", "energy consumed"),
        rewrite=_last_of_each_run,
        sums=(("module", "energy consumed"), ("gpu", "gpu energy"), ("gpu", "gpu power")),
        nested=(
            ("energy consumed", ".*"),
            *((f"{part} power", f"{part} energy") for part in ("cpu", "gpu", "ram")),
        ),
        intervals=True,
        runs=True,
        modelled="(?!gpu).*",
    )
]

"""The runs that ship with the package."""

import json
import re
from functools import cache
from importlib.resources import files
from pathlib import Path

import pandas as pd

from energy.errors import EnergyError
from energy.flags import join_flags, split_flags
from energy.results.quality import flag_rows
from energy.results.rows import Row, by_run
from energy.results.savings import summarise_rows
from energy.results.stored import read_stored
from energy.sources.runs import read_run
from energy.store.folder import MANIFEST

REFERENCE, MEASURED = "reference", "measured"
_SETTING = re.compile(r"-(\d+w|\d+mhz|stock-clock)$")


def shipped_folder() -> Path:
    """The project's `runs/`, wherever it is installed."""
    return Path(str(files("energy_runs")))


def shipped_rows(run_id: str | None = None) -> list[Row]:
    """Others' figures, flagged `external`, then the runs measured with this tool; or one run."""
    return flag_rows(summarise_rows(row for row in _stored() if run_id in (None, row["run_id"])))


def series_of(run_id: str) -> str | None:
    """The name of a run at a power limit or a clock, without that."""
    return _SETTING.sub("", run_id) if _SETTING.search(run_id) else None


def shipped_series(name: str) -> list[Row]:
    return flag_rows(summarise_rows(row for row in _stored() if series_of(row["run_id"]) == name))


def shipped_ids() -> list[str]:
    return list(by_run(_stored()))


def overview(results: pd.DataFrame) -> pd.DataFrame:
    """One row for each run, of its main sweep, with its credit."""
    sweep = ["workload", "boundary"]
    main = (results[sweep] == results.groupby("run_id")[sweep].transform("first")).all(axis=1)
    same = ("device", "n_devices", "model", "precision", "workload", "boundary", "source")
    runs = (
        results[main]
        .groupby("run_id", sort=False, as_index=False)
        .agg(
            **{name: (name, "first") for name in same},
            min_batch=("batch", "min"),
            max_batch=("batch", "max"),
            min_j_per_token=("j_per_token", "min"),
            flags=("flags", lambda cells: join_flags(split_flags(*cells))),
        )
    )
    credits = [{"by": source} | credit_for(source) for source in runs["source"]]
    shown = pd.DataFrame(credits, columns=["by", "licence", "caveats"])
    return runs.join(shown.rename(columns={"by": "published_by"}))


def credit_for(source: str) -> dict[str, str]:
    """The entry of credits.json for a reference figure's source; empty if it is not listed."""
    matching = (c for c in _credits() if re.match(re.escape(c["path"]) + "(/| |$)", source))
    return next(matching, {})


def notice_of(credit: dict[str, str]) -> str:
    """The text that the source's licence requires with each copy."""
    return (shipped_folder() / REFERENCE / credit["notice"]).read_text(encoding="utf-8")


def _stored() -> list[Row]:
    root, rows = shipped_folder(), []
    for path in sorted(root.glob(f"{REFERENCE}/*.csv")):
        stored = read_stored(path)
        if stored.faults:
            raise EnergyError(
                f"Cannot read the shipped runs: {path}: {stored.faults[0].message}.",
                "Restore the file, or install energy-per-token again.",
            )
        rows += [row | {"run_id": row["run_id"] or path.stem} for row in stored.rows]
    for path in sorted(root.glob(f"{MEASURED}/*/{MANIFEST}")):
        rows += read_run(path.parent).rows
    return rows


@cache
def _credits() -> list[dict[str, str]]:
    return list(json.loads((shipped_folder() / REFERENCE / "credits.json").read_bytes()))

"""What a dataset may carry of a measured run besides its results: its rounds and versions."""

import json
import math
from pathlib import Path
from typing import Any

import pandas as pd

from energy.dataset.problems import read_intact
from energy.errors import first_line
from energy.results.columns import BY_NAME, KEY, WINDOW_FIGURES, Column, Role
from energy.results.rows import Row, rows_of, table_of
from energy.results.stored import read_text
from energy.store.derive import read_rounds
from energy.store.folder import damaged
from energy.store.manifest import Manifest

ROUNDS, VERSIONS = "rounds.csv", "versions.json"
_FIGURES = ("tokens_per_s", "power_w", "idle_w", "j_per_token", *WINDOW_FIGURES, "flags")
ROUND_COLUMNS = {
    **{name: BY_NAME[name] for name in KEY},
    "round": Column(
        "round", "integer", Role.MEASURED, "The pass over the loads that this window was part of"
    ),
    **{name: BY_NAME[name] for name in _FIGURES},
}


def rounds_table(rounds: list[Row]) -> pd.DataFrame:
    numbers = pd.array([row["round"] for row in rounds], "Int64")
    return table_of(rounds).assign(round=numbers)[list(ROUND_COLUMNS)]


def rounds_of(folder: Path, manifest: Manifest) -> list[Row]:
    return [
        row | {"j_per_token": row["power_w"] / (row["tokens_per_s"] or math.nan)}
        for row in rows_of(read_rounds(folder, manifest), by_load=False)
    ]


def versions_of(manifest: Manifest) -> dict[str, Any]:
    return {
        "facts": manifest.facts,
        # The label is a column, where a correction may have replaced it.
        "settings": {name: value for name, value in manifest.settings.items() if name != "label"},
        "conditions": [part.conditions for part in manifest.parts if not part.discarded],
    }


def read_carried(dataset: Path) -> tuple[list[Row], dict[str, Any]]:
    """The rounds and versions of a built dataset, if it has them."""
    if not (dataset / ROUNDS).is_file() or not (dataset / VERSIONS).is_file():
        return [], {}
    try:
        versions = dict(json.loads(read_text(dataset / VERSIONS)))
    except (ValueError, TypeError, RecursionError) as error:
        raise damaged(dataset / VERSIONS, first_line(error)) from error
    return read_intact(dataset / ROUNDS, ROUND_COLUMNS), versions

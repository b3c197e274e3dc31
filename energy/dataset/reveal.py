"""What run folders reveal, in words. It is read from their files, so no field can be missed."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from energy.dataset.personal import entries_of
from energy.results.stored import read_text
from energy.settings.options import as_text
from energy.store.folder import MANIFEST, POWER, RESULTS, STUDY, WINDOWS

# An entry of run.json goes under the first heading that matches its place there.
_HEADINGS = {
    "Name": r"run_id",
    "Label": r"\w+\.label",
    "Time": r"date|parts\.(unix_s|clock_s)",
    "Device": r".*columns\.(n_)?device.*",
    "Model": r"(columns|facts)\.(model|precision|(active_)?params_b|weight_bytes|kv_).*",
    "System": r"facts\..*",
    "Work": r"columns\..*",
    "Settings": r"settings\..*",
    "Withheld": r"withheld|digests\..*",
    "Sensors": r"parts\.sensors\..*",
    "Conditions": r"parts\.conditions\..*",
    "Other": r".*",
}
_NAMES = {"unix_s": "started", "clock_s": "uptime in seconds"}
_CHECKSUMS = re.compile(rf"seal|sha256\.({POWER}|{WINDOWS}|{RESULTS})")


def revealed(folders: Sequence[Path]) -> list[tuple[str, str]]:
    """Headings with their texts. What several runs share is said once."""
    found: dict[str, dict[str, dict[str, None]]] = {name: defaultdict(dict) for name in _HEADINGS}
    for place, value in (pair for folder in folders for pair in _entries(folder)):
        heading = next(h for h, rule in _HEADINGS.items() if re.fullmatch(rule, place, re.DOTALL))
        name = re.sub(
            r"^(parts\.)?(sensors\.|conditions\.)?(columns\.|facts\.|settings\.)?", "", place
        )
        name = "" if name in ("run_id", heading.lower()) else _NAMES.get(name, name)
        found[heading][name][value] = None
    lines = [
        (heading, "; ".join(f"{name} {', '.join(values)}".strip() for name, values in own.items()))
        for heading, own in found.items()
        if own
    ]
    return [*lines, *dict.fromkeys(line for folder in folders for line in _other_files(folder))]


def _entries(folder: Path) -> Iterator[tuple[str, str]]:
    for place, value in entries_of(json.loads(read_text(folder / MANIFEST))):
        if value in (None, "") or isinstance(value, dict | list) or _CHECKSUMS.fullmatch(place):
            continue
        if place == "parts.unix_s":
            with suppress(OverflowError, OSError, ValueError, TypeError):
                value = f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S} UTC"
        yield place, as_text(round(value, 3) if isinstance(value, float) and value > 1 else value)


def _other_files(folder: Path) -> Iterator[tuple[str, str]]:
    for name, row in ((POWER, "power reading"), (WINDOWS, "timed window")):
        with (folder / name).open(encoding="utf-8-sig") as file:
            yield name, f"Every {row}: {file.readline().strip().replace(',', ', ')}"
    yield RESULTS, f"The figures that follow from these files and {MANIFEST}"
    if (folder / STUDY).is_file():
        yield STUDY, " ".join(read_text(folder / STUDY).split())

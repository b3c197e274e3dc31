"""The `setup` cell: the facts of a run's set-up that have no column of their own."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from energy.results.formats import finite


def setup_cell(facts: Mapping[str, Any]) -> str:
    if not facts:
        return ""
    return json.dumps(finite(dict(facts)), separators=(",", ":"), sort_keys=True)


@lru_cache(maxsize=4096)
def facts_in(cell: str) -> Mapping[str, Any]:
    """Anyone's table may describe a set-up in words, which then are its one fact."""
    with suppress(ValueError, RecursionError):
        if isinstance(facts := json.loads(cell), dict):
            return facts
    return {"description": cell} if cell else {}

"""`energy.run`."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from energy.report.html import write_run_page
from energy.settings.options import parse_options
from energy.store.derive import read_results
from energy.sweep.job import Job, run_job
from energy.sweep.observer import Observer


def run(
    backend: str | None = None,
    *,
    batch: str | int | Iterable[int] | None = None,
    out: str | PathLike[str] | None = None,
    resume: str | PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Sweep batch sizes, write a run folder, and return its results table.

    The options are those of `energy run`, with underscores: `model`, `meter`, `new_tokens`, ...
    The folder's path is in the table's `attrs["folder"]`. Failures raise `EnergyError`.
    """
    given = parse_options({"backend": backend, "batch": batch, **options})
    out_path, resume_path = (Path(p).expanduser() if p else None for p in (out, resume))
    folder = run_job(Job.at(given, out_path, resume_path), Observer())
    results = read_results(folder)
    write_run_page(folder, results)
    results.attrs["folder"] = str(folder)
    return results

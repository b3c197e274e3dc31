"""Which runs may be replicates, where their set-up was not recorded whole.

Unknown never equals unknown, unless one file says that its runs are replicates.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from energy.findings.setups import ORIGIN, key_of
from energy.results.recorded import facts_in, setup_cell
from energy.settings.private import WITHHELD
from energy.sources.runs import OpenedRun, distinct

_DESCRIBING = ("setup", "label", "device", "model", "precision", "engine")
_OF_A_STUDY = re.compile(r"(.+)-r\d+")
_NUMBERED = re.compile(r"(.*?)(\d{1,6})")


def with_origins(runs: Sequence[OpenedRun]) -> pd.DataFrame:
    """The runs' rows, with the caller's own columns and `origin`."""
    origins = origins_of(runs)
    return pd.DataFrame(
        {ORIGIN: origins.get(run.name, "")} | row for run in runs for row in run.rows
    )


def origins_of(runs: Sequence[OpenedRun]) -> dict[str, str]:
    """By run, for those that need one. Runs of different origins are never pooled."""
    files = defaultdict(list)
    for run in runs:
        if not run.uid or WITHHELD in run.rows[0]["setup"]:
            files[run.folder.parent if run.folder else run.table].append(run)
    groups = [group for together in files.values() for group in _said_to_be_alike(together)]
    labels = distinct(label if group[1:] else group[0].name for label, group in groups)
    return {
        run.name: name for name, (_, group) in zip(labels, groups, strict=True) for run in group
    }


def kept_apart(runs: Sequence[OpenedRun]) -> list[OpenedRun]:
    """For runs that go into one table, which would otherwise say that they are replicates."""
    origins, alike = origins_of(runs), defaultdict(set)
    keys = {run.name: key_of(run.rows[0], ("source", *_DESCRIBING)) for run in runs}
    for name, origin in origins.items():
        alike[keys[name]].add(origin)
    marked = []
    for run in runs:
        if run.name in origins and len(alike[keys[run.name]]) > 1:
            mark = {"table": origins[run.name]}
            rows = [r | {"setup": setup_cell({**facts_in(r["setup"]), **mark})} for r in run.rows]
            run = replace(run, rows=rows)
        marked.append(run)
    return marked


def _said_to_be_alike(runs: list[OpenedRun]) -> Iterator[tuple[str, list[OpenedRun]]]:
    """A table says so by describing its runs alike, or else by numbering them; a study by its
    names. An earlier release's table of ours describes too little: it left facts out.
    """
    described, stems = [], defaultdict(list)
    for run in runs:
        names = ("setup",) if run.is_ours else _DESCRIBING
        if not run.uid and any(run.rows[0][name] for name in names):
            described.append(run)
        elif numbered := (_OF_A_STUDY if run.uid else _NUMBERED).fullmatch(run.name):
            stems[numbered[1], bool(run.uid)].append(run)
        else:
            yield run.name, [run]
    if described:
        yield described[0].path.stem if described[0].path else "table", described
    for (stem, of_a_study), group in stems.items():
        numbers = [] if of_a_study else sorted(int(run.name.removeprefix(stem)) for run in group)
        if numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1))):
            yield f"{stem}-r*" if of_a_study else f"{stem}*", group
        else:
            yield from ((run.name, [run]) for run in group)

"""Building a dataset from its sources."""

from collections.abc import Sequence
from pathlib import Path

from energy.dataset.archive import archive_of, published_sources, published_under
from energy.dataset.check import check
from energy.dataset.check_built import content_problems
from energy.dataset.collect import Contents, collect
from energy.dataset.credit import Metadata
from energy.dataset.raw import raw_folders
from energy.dataset.render import render
from energy.dataset.write import write
from energy.errors import EnergyError, UsageError
from energy.sources.inputs import find_inputs
from energy.sources.shipped import MEASURED, shipped_folder
from energy.store.place import DEFAULT_PARENT


def build(
    sources: Sequence[str],
    out: Path,
    metadata: Metadata,
    include_estimated: bool = False,
    include_rounds: bool = False,
    include_raw: bool = False,
) -> Contents:
    """Write the dataset to `out`. With no sources, it holds everything under `runs/`."""
    if archive := archive_of(out):
        others = [source for source in sources if Path(source).resolve() != archive.resolve()]
        if others or include_estimated or include_raw or metadata != Metadata():
            raise UsageError(
                f"{out} is the project's own dataset, which takes no sources or options.",
                f"Move your run to {archive / MEASURED} to publish it there, or use another --out.",
            )
        contents = _published(archive)
    elif sources or DEFAULT_PARENT.is_dir():
        # A dataset that is built over itself may hold the only copy of its samples.
        keeps_raw = include_raw or out.resolve() in (
            Path(s).expanduser().resolve() for s in sources
        )
        contents = collect(
            sources or [DEFAULT_PARENT], include_estimated, include_rounds, keeps_raw
        )
    else:
        shipped = [path for path in published_sources(shipped_folder()) if path.is_dir()]
        contents = collect(shipped, include_rounds=include_rounds, include_raw=include_raw)
        contents.notes.append(f"There is no {DEFAULT_PARENT}/ here, so the shipped runs are used.")
    if not contents.rows:
        raise EnergyError(
            " ".join(["There is no run to publish.", *contents.notes[:3]]),
            "Name run folders, tables or shipped runs, or a folder that holds some.",
        )
    if include_rounds and not contents.rounds:
        contents.notes.append("There are no rounds to include: they come from run folders.")
    if include_raw and not contents.raw:
        contents.notes.append("There are no raw samples to include: they come from run folders.")
    contents.notes += write(out, render(contents, metadata))
    contents.raw = raw_folders(out)
    if problems := list(content_problems(out, contents)):
        contents.notes.append(
            f"warning: {problems[0]}. Before you publish, see all {len(problems)} with "
            f"`energy dataset check {out}`."
        )
    return contents


def _published(archive: Path) -> Contents:
    """The archive's own runs. They are checked first, so that a refused run never gets in."""
    sources = published_sources(archive)
    if problems := check(sources).problems:
        raise EnergyError(
            f"{problems[0]}.", f"Nothing was written. `energy dataset check {archive}` lists all."
        )
    contents = collect(sources, include_rounds=True)
    inputs = find_inputs(archive)
    if local := sum(i.kind != "dataset" and not published_under(i.path) for i in inputs):
        contents.notes.append(f"Left out the runs that are not in {archive / MEASURED}: {local}.")
    return contents

"""Building a dataset from its sources."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from energy.dataset.archive import archive_of, published_sources, published_under
from energy.dataset.check import check
from energy.dataset.check_built import content_problems
from energy.dataset.collect import Contents, collect
from energy.dataset.credit import Metadata
from energy.dataset.raw import as_published, folder_name, raw_folders
from energy.dataset.render import render
from energy.dataset.write import write
from energy.errors import EnergyError, UsageError
from energy.sources.inputs import find_inputs
from energy.sources.shipped import MEASURED, shipped_folder
from energy.sources.zips import Zips
from energy.store.files import replace_file, writing
from energy.store.folder import read_manifest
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
    with Zips() as zips:
        if archive := archive_of(out):
            others = [source for source in sources if Path(source).resolve() != archive.resolve()]
            if others or include_estimated or include_raw or metadata != Metadata():
                raise UsageError(
                    f"{out} is the project's own dataset, which takes no sources or options.",
                    f"To publish a run there, first move its folder or zip to {archive / MEASURED}."
                    " Otherwise use another --out.",
                )
            contents = _published(archive, zips)
        elif sources or DEFAULT_PARENT.is_dir():
            # A dataset that is built over itself may hold the only copy of its samples.
            own = out.resolve() in (Path(source).expanduser().resolve() for source in sources)
            given = sources or [str(DEFAULT_PARENT)]
            contents = collect(given, zips, include_estimated, include_rounds, include_raw or own)
        else:
            shipped = [path for path in published_sources(shipped_folder()) if path.is_dir()]
            contents = collect(shipped, zips, False, include_rounds, include_raw)
            contents.notes.append(f"There is no {DEFAULT_PARENT}/ here; the shipped runs are used.")
        if not contents.rows:
            raise EnergyError(
                " ".join(["There is no run to publish.", *contents.notes[:3]]),
                "Name run folders, tables or shipped runs, or a folder that holds some.",
            )
        written = write(out, render(contents, metadata))
    notes = contents.notes = [*map(zips.named, contents.notes), *written]
    if include_rounds and not contents.rounds:
        notes.append("There are no rounds to include: they come from run folders.")
    if include_raw and not contents.raw:
        notes.append("There are no raw samples to include: they come from run folders.")
    contents.raw = raw_folders(out)
    if problems := list(content_problems(out, contents)):
        notes.append(
            f"warning: {problems[0]}. Before you publish, see all {len(problems)} with "
            f"`energy dataset check {out}`."
        )
    return contents


def _published(archive: Path, zips: Zips) -> Contents:
    """The archive's own runs. They are checked first, so that a refused run never gets in."""
    sources = published_sources(archive)
    if problems := check(sources).problems:
        raise EnergyError(
            f"{problems[0]}.",
            f"Nothing was written. `energy dataset check {archive}` lists every problem.",
        )
    contents = collect(sources, zips, include_rounds=True)
    contents.notes += _unpack_received(archive / MEASURED, zips)
    inputs = find_inputs(archive)
    if local := sum(i.kind != "dataset" and not published_under(i.path) for i in inputs):
        contents.notes.append(
            f"Runs left out because they are not in {archive / MEASURED}: {local}."
        )
    return contents


def _unpack_received(measured: Path, zips: Zips) -> Iterator[str]:
    """Folders are what ships: git shows their text, and they hold nothing that was not checked."""
    inputs = find_inputs(measured)
    present = {read_manifest(found.path).run_id for found in inputs if found.kind == "run"}
    for folder in (one for i in inputs if i.kind == "zip" for one in zips.unpack(i.path)):
        if (run_id := read_manifest(folder).run_id) not in present:
            present.add(run_id)
            with writing(target := measured / folder_name(run_id)):
                target.mkdir()
            for name, content in as_published(folder, run_id).items():
                replace_file(target / name, content)
            yield f"Unpacked {folder} into {target}. The zip can now be deleted."

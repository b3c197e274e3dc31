"""Packing checked runs into a zip that their owner can send in."""

import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from energy.dataset.check_run import check_run
from energy.dataset.personal import is_personal
from energy.dataset.problems import CheckResult, Problem, copied_runs
from energy.dataset.raw import as_published, safe_name
from energy.dataset.reveal import revealed
from energy.dataset.rules import barring_flags
from energy.errors import EnergyError
from energy.flags import flag_named
from energy.results.rows import Row, measured
from energy.sources.inputs import find_inputs
from energy.sources.runs import distinct
from energy.sources.shipped import shipped_ids, shipped_rows, shipped_series
from energy.sources.zips import MOST_ZIP_BYTES, RUN_FILES, Zips
from energy.store.files import replace_file, writing
from energy.store.folder import MANIFEST
from energy.store.place import how_to_resume
from energy.words import command_line

Runs = dict[Path, list[Row]]  # by folder

_MARK = "Written by energy share:"  # the zip's comment, followed by each run's `run_uid`
_NEEDS_A_SENSOR = (
    "`energy doctor` shows this machine's sensors. With a wall meter, measure with `--meter none`, "
    "add its log with `energy report RUN --power-log LOG --boundary wall`, and share that copy."
)
_NOT_A_RUN = {
    "watch": "is a watch, and only runs of `energy run` are published",
    "table": "is not a run folder, so it has no raw samples to check",
    "dataset": "is a built dataset, not a run",
    "zip": "is a zip already",
}


def share(
    source: Path, out: Path | None, say: Callable[[str], None]
) -> tuple[Path, list[tuple[str, str]]]:
    """Write the zip of a run, or of the runs in a folder. Returns it, and what it reveals."""
    runs = _fit_runs(source, _run_folders(source), say)
    first, *others = (rows[0] for rows in runs.values())
    out = out or Path(f"{safe_name(source.resolve().name if others else first['run_id'])}.zip")
    uids = [row["run_uid"] for row in (first, *others)]
    with writing(out), TemporaryDirectory() as scratch, Zips() as zips:
        if out.is_symlink() or (out.exists() and not _is_earlier_zip(out, uids)):
            raise EnergyError(
                f"{out} exists, and is not an earlier zip of this run.", "Give another --out FILE."
            )
        _pack(runs, draft := Path(scratch, out.name), " ".join([_MARK, *uids]))
        try:
            folders = zips.unpack(draft)  # as its receiver will
        except EnergyError as error:
            raise EnergyError(
                f"The zip {error.cause.removeprefix(f'{draft} ')} GitHub takes attachments of up "
                f"to {MOST_ZIP_BYTES / 1e6:g} MB.",
                "Share fewer runs at a time, or send a pull request as CONTRIBUTING.md describes.",
            ) from error
        lines = revealed(folders)
        replace_file(out, draft)
    return out, lines


def _run_folders(source: Path) -> list[Path]:
    remedy = "Name a folder that `energy run`, `energy tune` or `energy study` wrote."
    try:
        inputs = find_inputs(source)
    except EnergyError:
        if str(source) in shipped_ids() or shipped_series(str(source)):
            raise EnergyError(
                f"{source} is published already: it is a shipped run.", remedy
            ) from None
        raise
    if folders := [found.path for found in inputs if found.kind == "run"]:
        return folders
    if not inputs:
        raise EnergyError(f"There is no run in {source}.", remedy)
    raise EnergyError(f"{inputs[0].path} {_NOT_A_RUN[inputs[0].kind]}.", remedy)


def _fit_runs(source: Path, folders: list[Path], say: Callable[[str], None]) -> Runs:
    runs: Runs = {}
    refused: dict[Path, EnergyError] = {}
    for folder in folders:
        try:
            runs[folder] = _checked(folder)
        except EnergyError as error:
            refused[folder] = error
    # The first of two copies is kept: that is the one with a wall meter's log.
    runs = dict(sorted(runs.items(), key=lambda pair: -len(pair[1])))
    shipped = {Path("the published dataset"): shipped_rows()} if runs else {}
    for copy in copied_runs(shipped | runs, unique_ids=True):
        if runs.pop(folder := Path(copy.file), None):
            rename = f"If it is another run, change run_id in {folder / MANIFEST}."
            remedy = rename if "run_id" in copy.message else "A run is published only once."
            refused[folder] = EnergyError(f"{folder} {copy.message}.", remedy)
    if not folders[1:] and refused:
        raise refused[folders[0]]
    for folder, refusal in refused.items():
        say(f"Left out {folder.name}. {refusal.cause}")
    if not runs:
        raise EnergyError(
            f"No run in {source} can be published.", next(iter(refused.values())).remedy
        )
    return runs


def _checked(folder: Path) -> list[Row]:
    rows = check_run(folder, checked := CheckResult(), to_publish=True)
    flags = [name for row in rows for name in barring_flags(row, shipped=True)]
    if not checked.problems:
        return rows
    reason, remedy = _gist(folder, checked.problems[0]), ""
    if "incomplete" in flags or not rows:
        reason, remedy = "it did not finish", f"Continue it with: {how_to_resume(folder)}"
    elif flags:
        flag = flag_named(flags[0])
        reason, remedy = flag.reason, _NEEDS_A_SENSOR if flags[0] == "estimated" else flag.remedy
    elif not measured(rows, "j_per_token"):
        reason, remedy = "it has no energy figures", _NEEDS_A_SENSOR
    elif is_personal(reason):
        remedy = (
            f"You may correct run_id and both label entries in {folder / MANIFEST}. If it stands "
            "elsewhere, measure again under another name."
        )
    else:
        remedy = (
            f"`{command_line('energy', 'dataset', 'check', folder)}` lists every problem. Restore "
            "the folder from a copy, or measure again."
        )
    raise EnergyError(f"{folder} cannot be published: {reason}.", remedy)


def _gist(folder: Path, problem: Problem) -> str:
    """Without the row, whose name may be the personal detail."""
    name = Path(problem.file).name
    return problem.message if Path(problem.file) == folder else f"{name}: {problem.message}"


def _is_earlier_zip(path: Path, uids: list[str]) -> bool:
    """Nothing is lost if it is replaced: we wrote it, of these runs, and nobody added to it."""
    with suppress(OSError, BadZipFile, ValueError), ZipFile(path) as earlier:
        _, mark, held = earlier.comment.decode().partition(_MARK)
        names = {name.rpartition("/")[2] for name in earlier.namelist()}
        return bool(mark) and set(held.split()) <= set(uids) and names <= set(RUN_FILES)
    return False


def _pack(runs: Runs, path: Path, comment: str) -> None:
    """The same runs give the same bytes: nothing tells of the files' dates, owner or system."""
    places = distinct(safe_name(rows[0]["run_id"]) for rows in runs.values())
    with ZipFile(path, "w") as archive:
        archive.comment = comment.encode()
        for place, (folder, rows) in zip(places, runs.items(), strict=True):
            for name, content in as_published(folder, rows[0]["run_id"]).items():
                member = ZipInfo(f"{place}/{name}")
                member.create_system, member.external_attr = 3, (stat.S_IFREG | 0o644) << 16
                data = content.read_bytes() if isinstance(content, Path) else content
                archive.writestr(member, data, ZIP_DEFLATED)

"""What `energy dataset build` and `check` print."""

from dataclasses import asdict, fields
from pathlib import Path

import pandas as pd

from energy.cli.terminal import Format, emit, out, plain, say
from energy.dataset.build import build
from energy.dataset.check import check
from energy.dataset.credit import Metadata as Metadata
from energy.dataset.problems import Problem
from energy.results.formats import to_csv, to_json
from energy.results.rows import by_run


def print_build(
    sources: list[str], folder: Path, metadata: Metadata, estimated: bool, rounds: bool
) -> None:
    built = build(sources, folder.expanduser(), metadata, estimated, rounds)
    for note in built.notes:
        say(note)
    runs, rows = _count(len(by_run(built.rows)), "run"), _count(len(built.rows), "row")
    _line(f"Wrote {runs} ({rows}) to {folder}.")


def print_check(paths: list[Path], output: Format) -> list[Problem]:
    findings = check([path.expanduser() for path in paths])
    for note in findings.notes:
        say(note)
    if output is Format.json:
        emit(to_json(asdict(findings)))
    elif output is Format.csv:
        names = [field.name for field in fields(Problem)]
        emit(to_csv(pd.DataFrame(map(asdict, findings.problems), columns=names)))
    else:
        for problem in findings.problems:
            _line(str(problem))
        if findings.derived_runs:
            _line(f"Derived {_count(findings.derived_runs, 'run')} again from raw samples.")
        if findings.stated_rows:
            rows = _count(findings.stated_rows, "row")
            _line(f"Checked {rows} without raw samples, for consistency only.")
        for folder in findings.current:
            _line(f"{folder} is current.")
        _line(f"Found {_count(len(findings.problems), 'problem')}.")
    return findings.problems


def _line(text: str) -> None:
    """Unwrapped in a pipe, so that each finding stays one line."""
    out.print(plain(text), soft_wrap=not out.is_terminal)


def _count(number: int, noun: str) -> str:
    return {0: f"no {noun}s", 1: f"1 {noun}"}.get(number, f"{number:,} {noun}s")

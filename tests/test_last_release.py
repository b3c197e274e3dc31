"""Both promises, against what release 0.2 (commit be13cab) stored and printed.

Its runs in data/release-0.2 have estimated or simulated energy. answers.json has what it printed
for the commands of its manual, and examples.txt that manual's Python.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import energy
from energy.flags import split_flags
from energy.store.folder import read_windows

STORED = Path(__file__).parent / "data" / "release-0.2"
ANSWERS = json.loads((STORED / "answers.json").read_text())
RUNS = ["torch", "llama", "served", "interrupted", "study/prompt-tokens-32-r2", "dataset"]
# The figures that may differ, by command. The changelog has the first three.
CHANGED = {
    "report m5-pro-qwen2.5-7b ": r"saving|marginal|repeats",
    "compare m5-pro-qwen2.5-7b-system ": r"repeats",
    "compare llama ": r"ratio_(lo|hi)",
    "measure": "",
}


@pytest.fixture(autouse=True)
def _among_its_files(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        yield path, value
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from leaves(inner, f"{path}.{key}")
    for index, inner in enumerate(value) if isinstance(value, list) else ():
        yield from leaves(inner, f"{path}[{index}]")


def _without_details(path):
    return re.sub(r"\[\d+\]|(?<=versions).*|(?<=facts).*|(?<=idle_w).*|(?<=flags).*", "", path)


@pytest.mark.parametrize("name", RUNS)
def test_what_it_stored_opens_whole(cli, name):
    stored, loaded = pd.read_csv(f"{name}/results.csv"), energy.load(name)
    flags = stored.pop("flags").fillna("")
    stored = stored.dropna(axis="columns", how="all")
    for was, now in zip(flags, loaded["flags"], strict=True):
        assert split_flags(was) <= split_flags(now)
    pd.testing.assert_frame_equal(loaded[stored.columns].astype(stored.dtypes), stored, rtol=1e-6)
    assert cli("dataset", "check", name).returncode == 0


@pytest.mark.slow
def test_its_run_resumes_and_its_study_is_complete(cli):
    begun = read_windows(Path("interrupted"))
    assert cli("run", "--resume", "interrupted", "--repeats", 3).returncode == 0
    assert read_windows(Path("interrupted"))[: len(begun)] == begun
    assert list(energy.load("interrupted")["power_w"]) == pytest.approx([105, 110, 115], rel=0.01)
    before = energy.load("study")
    done = cli("study", "context.toml", "--out", "study")
    assert done.returncode == 0, done.stderr
    pd.testing.assert_frame_equal(energy.load("study"), before)


@pytest.mark.slow
@pytest.mark.parametrize("line", ANSWERS)
def test_its_manuals_commands_give_the_same_keys_and_figures(cli, line):
    words = shlex.split(line)
    at = 2 if words[0] == "dataset" else 1
    now = dict(leaves(json.loads(cli(*words[:at], "--format", "json", *words[at:]).stdout)))
    was = dict(leaves(ANSWERS[line]))
    if line == "doctor":  # what it lists depends on the machine
        was, now = ({_without_details(path): None for path in paths} for paths in (was, now))
    assert was.keys() <= now.keys()
    changed = next((keys for start, keys in CHANGED.items() if re.match(start, line)), "^$")
    figures = {
        p: v for p, v in was.items() if isinstance(v, int | float) and not re.search(changed, p)
    }
    assert {path: now[path] for path in figures} == pytest.approx(figures, rel=3e-3, abs=1e-9)


@pytest.mark.slow
def test_its_manuals_python_runs(capsys):
    exec(Path("examples.txt").read_text(), {})
    assert capsys.readouterr().out.startswith("16\n")
    assert Path("energy.png").stat().st_size and Path("figure.pdf").stat().st_size

"""Run folders of every released format version must go on opening. Never edit those in data/."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import energy
from energy.store.folder import read_windows

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"  # simulated; stopped, then resumed


@pytest.mark.parametrize("source", [FORMAT_1, FORMAT_1 / "results.csv"])
def test_a_version_1_run_opens_whole(source):
    stored = pd.read_csv(FORMAT_1 / "results.csv").dropna(axis="columns", how="all")
    stored["flags"] = "simulated;" + stored["flags"]  # that release had no such flag
    loaded = energy.load(source)[stored.columns]
    pd.testing.assert_frame_equal(loaded, stored, check_dtype=False, rtol=1e-6)
    assert list(loaded["power_w"]) == pytest.approx([105, 110], rel=0.005)  # the simulated truth


def test_a_version_1_run_is_reported(cli):
    done = cli("report", FORMAT_1, "--plot", "trace.png", "--kind", "trace")
    assert done.returncode == 0 and "second sequence saved" in done.stdout


@pytest.mark.slow
def test_an_interrupted_version_1_run_resumes_and_reports(cli):
    shutil.copytree(FORMAT_1.with_name("format-1-interrupted"), "r")
    begun = read_windows(Path("r"))
    assert "incomplete" in cli("report", "r").stdout
    assert cli("run", "--resume", "r").returncode == 0
    assert read_windows(Path("r"))[: len(begun)] == begun
    results = energy.load("r")
    assert list(results["power_w"]) == pytest.approx([105, 110, 115], rel=0.01)
    assert list(results["repeats"]) == [2, 2, 2]
    assert not results["flags"].str.contains("incomplete|modified|other_card").any()
    assert "second sequence saved" in cli("report", "r").stdout


@pytest.mark.parametrize(("column", "cell"), [("start_s", "nan"), ("batch", "9" * 30)])
def test_an_impossible_window_is_named_as_damage(cli, column, cell):
    windows = shutil.copytree(FORMAT_1, Path("r")) / "windows.csv"
    table = pd.read_csv(windows, dtype=str)
    table.loc[1, column] = cell
    table.to_csv(windows, index=False, lineterminator="\n")
    done = cli("report", "r")
    assert done.returncode == 1 and "Cannot read" in done.stderr and "windows.csv" in done.stderr

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import energy
import energy.analysis
from energy.sources.load import open_source
from energy.sources.runs import folders_of
from fakes.run_folder import tokens_per_s, watts, write_run

RELEASED = Path(__file__).parents[1] / "data" / "format-1"


def run_folders(source):
    return folders_of(open_source(source))


def edit_manifest(folder, change):
    manifest = json.loads((folder / "run.json").read_text())
    change(manifest)
    (folder / "run.json").write_text(json.dumps(manifest))


def test_equal_names_from_two_machines_stay_apart():
    for folder in ("all/laptop/small", "all/server/small", "all/server/large"):
        write_run(Path(folder))
    results = energy.load("all")
    assert run_folders("all") == {
        "laptop/small": Path("all/laptop/small"),
        "large": Path("all/server/large"),
        "server/small": Path("all/server/small"),
    }
    assert list(results["run_id"].unique()) == list(run_folders("all"))
    assert list(results["j_per_token"]) == pytest.approx(
        [watts(batch) / tokens_per_s(batch) for batch in (1, 2, 4)] * 3
    )
    assert len(energy.load("all", run="server/small")) == 3


def test_a_copy_is_not_a_second_run(caplog):
    write_run(Path("all/new/r"))
    shutil.copytree("all/new/r", "all/earlier/r")
    windows = Path("all/earlier/r/windows.csv")
    windows.write_text("".join(windows.read_text().splitlines(keepends=True)[:4]))
    assert list(energy.load("all")["repeats"]) == [3, 3, 3]
    assert run_folders("all") == {"r": Path("all/new/r")}
    assert "is a copy of" in caplog.text


def test_each_run_has_the_rows_and_flags_that_it_has_alone():
    changes = {
        "untouched": lambda manifest: None,
        "labelled": lambda manifest: manifest["columns"].update(label="mine"),
        "other-device": lambda manifest: manifest["columns"].update(device="GPU Z"),
        "stricter": lambda manifest: manifest["settings"].update(tolerance=0.1),
        "flagged": lambda manifest: manifest["flags"].append("plain_path"),
    }
    for name, change in changes.items():
        edit_manifest(write_run(Path("all", name)), change)
    write_run(Path("all/unfinished"), status="interrupted")
    write_run(Path("all/too-fast"), bandwidth_gb_s=1.0, weight_bytes=10**9)
    power = write_run(Path("all/edited")) / "power.csv"
    power.write_text(power.read_text().replace(",105.0,", ",106.0,"))
    shutil.copytree(RELEASED, "all/released")

    together = energy.load("all")
    alone = pd.concat(map(energy.load, run_folders("all").values()), ignore_index=True)
    pd.testing.assert_frame_equal(together, alone, rtol=1e-8)
    flags = {"modified", "noisy", "plain_path", "incomplete", "above_roof"}
    assert flags <= set(";".join(together["flags"]).split(";"))


def test_what_is_left_out_is_named(caplog):
    write_run(Path("all/good"), batches=(1,))
    write_run(Path("all/begun"), batches=(), status="running")
    (write_run(Path("all/bare"), batches=(1,)) / "run.json").unlink()
    Path("all/notes.csv").write_text("batch,tokens_per_s\n1,10\n")
    assert list(energy.load("all")["run_id"]) == ["good"]
    assert "begun: it has no finished window" in caplog.text and "bare: there is no" in caplog.text


def test_a_folder_without_runs_is_refused():
    Path("all/empty").mkdir(parents=True)
    with pytest.raises(energy.EnergyError, match="holds none"):
        energy.load("all")


def test_a_results_file_stands_for_its_folder(caplog):
    write_run(Path("all/r"), batches=(1,))
    Path("all/results.csv").write_text("batch,tokens_per_s\n7,10\n")
    assert list(energy.load("all")["batch"]) == [7]
    assert run_folders("all") == {} and "not the run folders beside it" in caplog.text


def test_every_command_counts_a_run_and_its_earlier_snapshot_once(cli):
    write_run(Path("all/new/r"))
    shutil.copytree("all/new/r", "all/earlier/r")
    windows = Path("all/earlier/r/windows.csv")
    windows.write_text("".join(windows.read_text().splitlines(keepends=True)[:5]))
    edit_manifest(windows.parent, lambda m: m.update(status="running", sha256={}, seal=None))
    Path("r.csv").write_text(cli("report", "all/new/r", "--format", "csv").stdout)
    sources = ["all/earlier/r", "r.csv", "all/new/r"]
    whole = energy.load("all/new/r")["j_per_token"]

    cells = energy.analysis.table(*sources)
    assert list(cells["runs"]) == [1, 1, 1] and list(cells["value"]) == pytest.approx(list(whole))
    assert cli("dataset", "build", *sources, "--out", "out").returncode == 0
    published = energy.load("out")
    assert set(published["run_id"]) == {"r"} and list(published["repeats"]) == [3, 3, 3]

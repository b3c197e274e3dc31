"""`energy share`, and the way of its zip into the project's dataset."""

import json
import shutil
import subprocess
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

import energy
from energy.dataset import share as sharing
from energy.power.sensor import Sensor
from energy.results.rows import conform, rows_of
from energy.sources import zips
from energy.store.seal import seal_of
from fakes.run_folder import write_run

ROOT = Path(__file__).parents[2]
FILES = ["power.csv", "results.csv", "run.json", "windows.csv"]


@pytest.fixture(autouse=True)
def _few_shipped_runs(monkeypatch):
    shipped = pd.DataFrame({"run_id": ["taken"], "batch": [1], "j_per_token": [1.0]})
    monkeypatch.setattr(sharing, "shipped_rows", lambda: rows_of(conform(shipped)))


@pytest.fixture
def refusal(cli):
    """The message, once it is known that nothing was written."""

    def call(*arguments):
        before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        done = cli("share", *arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        return done.stderr

    return call


def contents(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def change_manifest(run, change):
    document = json.loads((run / "run.json").read_text())
    change(document)
    document["seal"] = seal_of(json.dumps(document))
    (run / "run.json").write_text(json.dumps(document))


def test_the_zip_holds_the_runs_own_files_and_nothing_about_them(cli):
    run = write_run(Path("runs/a"))
    for name in ("report.html", "notes.txt", "server.log"):
        (run / name).write_text("/home/jdoe")
    done = cli("share", run.resolve())
    assert done.returncode == 0, done.stderr
    assert "Nothing was uploaded" in done.stdout and "Apache-2.0" in done.stdout
    assert contents("a.zip") == {f"a/{name}": (run / name).read_bytes() for name in FILES}
    with ZipFile("a.zip") as archive:
        marks = {(m.date_time, m.extra, m.external_attr >> 16) for m in archive.infolist()}
    assert marks == {((1980, 1, 1, 0, 0, 0), b"", 0o100644)}


def test_it_shows_every_value_of_the_zip_also_in_fields_that_it_does_not_know(cli):
    run = write_run(Path("a"), facts={"os": "Plan 9"}, label="my\x1b[2Jlabel")
    (run / "study.toml").write_text('[run]\nmodel = "in-the-study"\n')

    def add_fields(document):
        document["later"] = {"deep": [{"deeper": "surprise"}]}
        document["parts"][0]["room"] = "attic"

    change_manifest(run, add_fields)
    shown = " ".join(cli("share", run).stdout.split())
    started = pd.Timestamp(
        json.loads((run / "run.json").read_text())["parts"][0]["unix_s"], unit="s"
    )
    for text in (
        *("Device GPU X", "Model model-y", "os Plan 9", r"Label my\x1b[2Jlabel", "tolerance 5"),
        *("date 2026-01-02", f"started {started:%Y-%m-%d %H:%M:%S} UTC", "meter nvml"),
        *("later.deep.deeper surprise", "room attic", "in-the-study", "other_cores", "watts"),
    ):
        assert text in shown


@pytest.mark.parametrize(
    ("options", "cause", "remedy"),
    [
        ({"status": "interrupted"}, "did not finish", "energy run --resume a"),
        ({"status": "running", "batches": ()}, "did not finish", "energy run --resume a"),
        ({"device": "Simulated H100"}, "simulation", "real device"),
        (
            {"sensors": [Sensor("e", {"chip": ("c",)}, 0.5, flags={"estimated"})]},
            "estimated",
            "doctor",
        ),
        ({"sensors": [Sensor("none", {}, 0.5)]}, "no energy", "--power-log"),
        ({"label": "me@example.org"}, "e-mail address", "correct run_id"),
        ({"facts": {"sizes": {"/home/jdoe/m": 1}}}, "home folder", "measure again"),
    ],
)
def test_a_run_that_the_dataset_would_refuse_is_refused(refusal, options, cause, remedy):
    message = refusal(write_run(Path("a"), **options))
    assert cause in message and remedy in message


def test_an_edited_run_and_one_with_a_shipped_name_are_refused(refusal, edit):
    edit(write_run(Path("a")) / "results.csv", ",110,", ",111,")
    assert "results.csv: differs from its checksum" in refusal("a")
    assert "change run_id in" in refusal(write_run(Path("taken")))


def test_what_is_no_run_is_refused_for_what_it_is(refusal, cli):
    Path("t.csv").write_text("batch,j_per_token\n1,2\n")
    Path("empty").mkdir()
    cli("share", write_run(Path("a")))
    for source, cause in {
        "t.csv": "no raw samples",
        ROOT / "tests/data/watch-1": "is a watch",
        ROOT / "tests/data/dataset-0.1": "built dataset",
        "m5-pro-qwen2.5-7b": "published already",
        "a.zip": "zip already",
        "empty": "no run in empty",
        "absent": "Cannot open absent",
    }.items():
        assert cause in refusal(source)


def test_a_corrected_name_and_label_leave_no_trace(cli, edit):
    run = write_run(Path("secret-name"), label="secret-label")
    edit(run / "run.json", "secret-name", "../Public Name")
    edit(run / "run.json", "secret-label", "quiet")
    assert cli("share", run).returncode == 0
    held = contents("public-name.zip")
    assert sorted(held) == [f"public-name/{name}" for name in FILES]
    assert b"secret" not in b"".join(held.values())


def test_only_its_own_earlier_zip_is_replaced(cli, refusal):
    run, other = write_run(Path("a")), write_run(Path("b/a"), batches=(1, 8))
    cli("share", run)
    first = Path("a.zip").read_bytes()
    assert cli("share", run).returncode == 0 and Path("a.zip").read_bytes() == first
    assert "a.zip exists" in refusal(other)
    with ZipFile("a.zip", "a") as archive:
        archive.writestr("a/notes.txt", "mine")
    Path("text.zip").write_text("mine")
    for out in ("a.zip", "text.zip", shutil.make_archive("by-hand", "zip", ".", "a")):
        assert "--out" in refusal(run, "--out", out)


def test_a_zip_too_large_for_an_attachment_is_not_written(refusal, monkeypatch):
    monkeypatch.setattr(zips, "MOST_ZIP_BYTES", 1000)
    assert "pull request" in refusal(write_run(Path("a")))


@pytest.mark.slow
def test_a_folder_of_runs_gives_one_zip_of_those_that_pass(cli, refusal):
    write_run(Path("study/cut"), status="interrupted")
    write_run(Path("study/cut-too"), status="interrupted", batches=(1,))
    assert "No run in study" in refusal("study")
    write_run(Path("study/a"), model="first")
    write_run(Path("study/b"), model="second")
    done = cli("share", "study")
    assert "Left out cut." in done.stderr and "first, second" in done.stdout
    assert set(energy.load("study.zip")["run_id"]) == {"a", "b"}


@pytest.mark.slow
def test_of_a_run_and_its_copy_with_a_wall_meters_log_the_copy_is_sent(cli):
    run = write_run(Path("runs/a"))
    start_s = json.loads((run / "run.json").read_text())["parts"][0]["unix_s"]
    power = pd.read_csv(run / "power.csv")
    log = pd.DataFrame({"time": power["time_s"] + start_s, "watts": power["watts"] + 50})
    log.to_csv("jdoe-plug.csv", index=False)
    done = cli("report", run, "--power-log", "jdoe-plug.csv", "--boundary", "wall", "--offset", 0)
    assert done.returncode == 0, done.stderr
    assert "Left out a." in cli("share", "runs").stderr
    assert b"jdoe" not in b"".join(contents("a-wall.zip").values())
    watts = energy.load("a-wall.zip").set_index(["boundary", "batch"])["power_w"]
    assert (watts["gpu", 2], watts["wall", 2]) == pytest.approx((110, 160), rel=1e-3)


@pytest.mark.slow
def test_a_zip_in_measured_is_unpacked_by_the_build_and_counts_once(cli, archive, problems):
    cli("share", write_run(Path("mine")), "--out", archive / "measured/sent.zip")
    assert "is not current" in problems(archive)
    assert "Unpacked" in cli("dataset", "build", "--out", archive / "dataset").stderr
    [folder] = (archive / "measured").glob("mine-*")
    assert sorted(path.name for path in folder.iterdir()) == FILES
    built = (archive / "dataset/results.csv").read_bytes()
    for step in (lambda: None, (archive / "measured/sent.zip").unlink):
        step()
        assert problems(archive) == ""
        assert cli("dataset", "build", "--out", archive / "dataset").returncode == 0
        assert (archive / "dataset/results.csv").read_bytes() == built
    assert list(energy.load(archive / "dataset", "mine")["power_w"]) == [105, 110, 120]


def test_a_zip_in_measured_is_held_to_its_rules(cli, archive):
    write_run(Path("a"), device="Simulated H100")
    Path("no-run").mkdir()
    for folder, cause in (("a", "sent.zip/a: cannot be published"), ("no-run", "lacks 'run.json'")):
        shutil.make_archive(archive / "measured/sent", "zip", ".", folder)
        done = cli("dataset", "build", "--out", archive / "dataset")
        assert done.returncode == 1 and cause in done.stderr
        assert [path.name for path in (archive / "measured").iterdir()] == ["sent.zip"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not on PATH")
def test_git_stages_only_the_parts_of_runs_that_ship():
    shipped = {"__init__.py", "measured/a/run.json", "reference/t.csv", "dataset/.zenodo.json"}
    local = {"first/run.json", "context/r1/power.csv", "2026-01-02-x/run.json", "t.csv", "a.zip"}
    local |= {"measured/sent.zip", "measured/a/report.html", "measured/a/.DS_Store", "../a.zip"}
    for name in (*shipped, *local):
        Path("runs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("runs", name).touch()
    shutil.copy(ROOT / ".gitignore", ".")
    for command in ("init -q", "add .", "ls-files"):
        done = subprocess.run(["git", *command.split()], check=True, capture_output=True, text=True)
    assert set(done.stdout.split()) == {".gitignore", *(f"runs/{name}" for name in shipped)}

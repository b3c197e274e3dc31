import json
import shutil
import subprocess
from pathlib import Path

import pytest

from energy.dataset.personal import personal_kinds
from energy.power.sensor import Sensor
from energy.sources.shipped import shipped_folder
from energy.store.folder import checksum
from energy.store.seal import seal_of
from fakes.run_folder import write_run


def reseal(run):
    """What someone would do to hide an edit."""
    document = json.loads((run / "run.json").read_text())
    document["sha256"] = {name: checksum(run / name) for name in document["sha256"]}
    document["seal"] = seal_of(json.dumps(document))
    (run / "run.json").write_text(json.dumps(document))


@pytest.mark.slow
def test_the_projects_own_runs_pass_and_its_dataset_is_current(cli):
    done = cli("dataset", "check", shipped_folder())
    assert done.returncode == 0, done.stdout
    assert "dataset is current" in done.stdout


def test_what_energy_run_writes_passes_but_a_simulation_cannot_be_published(cli, archive, problems):
    assert cli("run", "--backend", "fake", "--batch", "1,2", "--out", "a").returncode == 0
    assert problems("a") == ""
    shutil.move("a", archive / "measured")
    assert "cannot be published: the figures come from a simulation" in problems(archive)


@pytest.mark.parametrize(
    ("name", "old", "new", "row"),
    [
        ("results.csv", ",110,", ",111,", "batch 2: power_w is 111, but the raw samples give 110"),
        ("power.csv", ",17.0,108.9,", ",17.0,198.9,", "batch 2: power_w is 110, but"),
        ("windows.csv", ",1000.0,", ",1001.0,", "batch 4: tokens_per_s is 200, but"),
    ],
)
def test_one_changed_digit_is_named_by_file_and_row(problems, edit, name, old, new, row):
    run = write_run(Path("a"))
    edit(run / name, old, new)
    found = problems(run)
    assert f"a/{name}: : differs from its checksum" in found
    assert row in found
    assert "batch 1" not in found
    reseal(run)
    assert row in problems(run)


def test_a_changed_last_digit_or_a_sample_outside_every_window_is_found_too(problems, edit):
    run = write_run(Path("a"))
    edit(run / "results.csv", ",47.6190476,", ",47.6190477,")
    edit(run / "power.csv", ",0.0,20.0,", ",0.0,21.0,")
    found = problems(run)
    assert "batch 2: saving_pct is 47.6190477" in found
    assert "a/power.csv: : differs" in found


def test_lost_doubled_and_mistyped_rows_are_named(problems):
    run = write_run(Path("a"))
    header, one, two, four = (run / "results.csv").read_text().splitlines()
    for lines, message in (
        ([one, two], "batch 4: is missing"),
        ([one, two, two, four], "batch 2: is a duplicate"),
        ([one, two.replace(",110,", ",lots,"), four], "power_w is 'lots', not a valid number"),
        ([one, two, four[:20]], "row 3: has"),
    ):
        (run / "results.csv").write_text("\n".join([header, *lines, ""]))
        reseal(run)
        assert message in problems(run)


@pytest.mark.parametrize("name", ["run.json", "power.csv", "windows.csv", "results.csv"])
@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe\x00junk\n1\n"])
def test_a_damaged_file_is_named_and_the_other_runs_are_still_checked(cli, name, content):
    write_run(Path("runs/b"))
    path = shutil.copytree("runs/b", "runs/a") / Path(name)
    path.unlink() if content is None else path.write_bytes(content)
    done = cli("dataset", "check", "runs")
    assert done.returncode == 1
    assert name in done.stdout
    assert "again from raw samples" in done.stdout


@pytest.mark.parametrize("entry", ["sha256", "columns", "settings", "flags", "run_id"])
def test_a_run_json_of_the_wrong_shape_fails_without_a_traceback(cli, entry):
    path = write_run(Path("a")) / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {entry: 7}))
    assert cli("dataset", "check", "a").returncode == 1
    assert cli("dataset", "build", "a", "--out", "out").returncode in (0, 1)


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("j_per_token", "1.9", "power_w / tokens_per_s is 2"),
        ("idle_w", "900", "idle_w is more than twice"),
        ("achieved_batch", "9", "achieved_batch is above batch"),
        ("params_b,active_params_b", "3,30", "active_params_b is above"),
        ("weight_bytes,bandwidth_gb_s,workload", "16000000000,1000,decode", "faster than memory"),
        ("active_params_b,n_devices,tflops", "70,1,1", "twice the device's tflops"),
        ("j_per_token,j_per_token_lo,j_per_token_hi", "2,3,4", "outside its interval"),
        ("flags", "lucky", "lucky is not a known flag"),
    ],
)
def test_an_impossible_row_is_named(problems, columns, cells, message):
    Path("t.csv").write_text(f"batch,tokens_per_s,power_w,{columns}\n1,100,200,{cells}\n")
    found = problems("t.csv")
    assert "t, batch 1" in found
    assert message in found


def test_a_row_that_no_command_would_read_is_named_by_its_line(problems):
    Path("t.csv").write_text("batch,tokens_per_s,power_w,j_per_token\n1,100,200,0.5\n")
    found = problems("t.csv")
    assert "line 2: the J/token is 0.25 times" in found and found.count("t.csv") == 1


def test_a_roof_that_is_only_assumed_flags_a_row_but_does_not_fail_it(build, problems):
    Path("t.csv").write_text(
        "device,params_b,precision,batch,tokens_per_s,power_w\nH100 SXM,70,bf16,1,60,600\n"
    )
    assert list(build("t.csv").table["flags"]) == ["above_roof"]
    assert problems("t.csv", "out") == ""


def test_power_is_held_against_the_machine_and_against_its_own_wall_meter(problems):
    Path("t.csv").write_text(
        "run_id,device_class,boundary,batch,tokens_per_s,power_w\n"
        "mw,laptop,chip,1,50,21000\nok,laptop,chip,1,50,21\n"
        "nested,desktop,gpu,1,50,300\nnested,desktop,wall,1,50,200\n"
    )
    assert problems("t.csv").splitlines() == [
        "t.csv: mw, chip, batch 1: is impossible: power_w is above 500 W",
        "t.csv: nested, gpu, batch 1: is impossible: power_w is above the wall boundary's",
    ]


def test_rounds_are_no_duplicates_but_a_pasted_row_or_a_copied_run_is(problems, edit):
    Path("t.csv").write_text("batch,j_per_token\n1,2.0\n1,2.1\n")
    assert problems("t.csv") == ""
    edit("t.csv", "2.1", "2.0")
    assert "duplicate" in problems("t.csv")
    write_run(Path("runs/a"))
    write_run(Path("runs/b"), label="again")
    assert problems("runs") == "runs/b: b: is a duplicate of a in runs/a"


def test_a_changed_dataset_is_named_by_checksum_row_and_schema(cli, problems, edit):
    cli("dataset", "build", write_run(Path("a")), "--out", "out")
    assert problems("out") == ""
    edit("out/results.csv", ",110,", ",140,")
    edit("out/results.csv", ",71.4285714,", ",81.4285714,")
    edit("out/datapackage.json", '"integer"', '"string"')
    found = problems("out/results.csv")
    assert "differs from its checksum in datapackage.json" in found
    assert "batch 2: j_per_token is 1.1, but power_w / tokens_per_s is 1.4" in found
    assert "batch 4: total_saving_pct is 81.4286, but its energies give 71.4" in found
    assert "n_devices is integer, not string" in found


@pytest.mark.parametrize(
    "text",
    [
        *("me@example.org", "/home/me/m.gguf", "/Users/me/x", r"C:\Users\me\m", "192.168.1.20"),
        *("http://203.0.113.7/v1", "node7.internal", "Someone's MacBook Pro", "00:1A:2B:3C:4D:5E"),
        *("GPU-12345678-1234-1234-1234-123456789abc", "hf_" + "a" * 34, "http://me:pw@localhost"),
    ],
)
def test_personal_details_are_recognised(text):
    assert personal_kinds(f"see {text} now")


@pytest.mark.parametrize(
    "text",
    [
        *("Qwen/Qwen2.5-1.5B-Instruct", "Intel Xeon CPU @ 2.20GHz", "32.0.15.6094", "12.4.5.8"),
        *("http://127.0.0.1:8080/v1", "Windows 10.0.22631", "model@main", "org/home/model"),
    ],
)
def test_names_and_versions_are_not_personal(text):
    assert not personal_kinds(text)


def test_personal_details_are_named_wherever_a_run_keeps_them(problems, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "jdoe")
    monkeypatch.setattr("socket.gethostname", lambda: "h100")
    sensor = Sensor("prometheus", {"gpu": ("10.1.2.3:9400",)}, 0.5)
    facts = {"reason": "No file /home/jdoe/model"}
    write_run(Path("a"), sensors=[sensor], facts=facts, label="jdoe on h100", device="NVIDIA H100")
    found = problems("a")
    assert "run.json: : facts.reason holds a home folder" in found
    assert "power.csv: : a rail's name holds an IP address" in found
    assert "batch 1: label holds your user name" in found
    assert "machine's name" not in found
    assert "jdoe" not in found


@pytest.mark.slow
def test_a_contribution_makes_the_dataset_stale_until_it_is_built(cli, archive, problems):
    assert cli("dataset", "build", "--out", "runs/dataset").returncode == 0
    local = write_run(archive / "2026-01-02-gpu-x")
    write_run(archive / "2026-01-03-cut-short", status="interrupted", batches=(1,))
    assert problems(archive) == ""

    shutil.copytree(local, archive / "measured" / local.name)
    found = problems(archive)
    assert "2026-01-02-gpu-x, gpu, batch 4: is missing" in found
    assert "energy dataset build --out runs/dataset" in found
    assert cli("dataset", "build", "--out", "runs/dataset").returncode == 0
    assert problems(archive) == ""
    assert "cut-short" not in Path("runs/dataset/results.csv").read_text()

    Path("runs/dataset/README.md").write_text("edited")
    assert "README.md: : is not current" in problems(archive)
    shutil.rmtree("runs/dataset")
    assert "is not current" in problems(archive)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"status": "interrupted"}, "did not finish"),
        ({"device": "Simulated H100"}, "simulation"),
        ({"sensors": [Sensor("e", {"chip": ("c",)}, 0.5, flags={"estimated"})]}, "is estimated"),
        ({"sensors": [Sensor("n", {"gpu": ("b",)}, 0.5, flags={"wrong_device"})]}, "did not see"),
        ({"sensors": [Sensor("none", {}, 0.5)]}, "no energy"),
    ],
)
def test_only_whole_runs_of_real_sensors_enter_measured(cli, archive, problems, options, reason):
    write_run(archive / "measured" / "a", **options)
    assert reason in problems(archive / "measured")
    before = Path("runs/dataset/results.csv").read_bytes()
    assert cli("dataset", "build", "--out", "runs/dataset").returncode == 1
    assert Path("runs/dataset/results.csv").read_bytes() == before


def test_the_archive_refuses_tables_as_measured_and_figures_without_credit(archive, problems):
    for shelf in ("measured", "reference"):
        (archive / shelf / "t.csv").write_text("batch,j_per_token\n1,2\n")
    found = problems(archive)
    assert "takes whole run folders only" in found
    assert "needs the flag external" in found


@pytest.mark.skipif(not shutil.which("git"), reason="git is not on PATH")
def test_a_clone_with_windows_line_ends_passes(cli, archive, problems):
    """Without the project's .gitattributes, so that git really converts the files."""
    write_run(archive / "measured" / "a")
    cli("dataset", "build", "--out", "runs/dataset")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in ("init -q", "add runs", "commit -qm runs", "clone -q -c core.autocrlf=true . b"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    for name in ("measured/a/power.csv", "dataset/results.csv", "reference/published.csv"):
        assert b"\r\n" in Path("b/runs", name).read_bytes()
    assert problems("b/runs") == ""


def test_a_path_with_nothing_to_check_is_an_error(cli):
    Path("empty").mkdir()
    for path in ("empty", "absent"):
        done = cli("dataset", "check", path)
        assert done.returncode == 1
        assert path in done.stderr


def test_every_wrong_row_of_a_lone_results_table_is_named(problems, edit):
    shutil.copy(write_run(Path("a")) / "results.csv", "copy.csv")
    edit("copy.csv", ",105,", ",-105,")
    edit("copy.csv", ",200,", ",0,")
    assert problems("copy.csv").splitlines()[-2:] == [
        "copy.csv: a, gpu, batch 1: is impossible: power_w is -105",
        "copy.csv: a, gpu, batch 4: is impossible: tokens_per_s is 0",
    ]

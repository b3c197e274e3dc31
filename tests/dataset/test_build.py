import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import frictionless
import pandas as pd
import pytest
from huggingface_hub import DatasetCard

import energy
from energy.flags import FLAGS
from energy.power.sensor import Sensor
from energy.results.columns import COLUMNS
from fakes.run_folder import tokens_per_s, watts, write_run

ESTIMATE = Sensor("estimate", {"chip": ("cpu",)}, 0.5, flags=frozenset({"estimated"}))
BLIND = Sensor("nvml", {"gpu": ("board",)}, 0.5, flags=frozenset({"wrong_device"}))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_pandas_alone_reads_the_figures_with_their_types(build):
    write_run(Path("runs/a"), label="first", weight_bytes=141_107_412_992)
    table = build().table
    assert list(table["j_per_token"]) == pytest.approx(
        [watts(b) / tokens_per_s(b) for b in (1, 2, 4)]
    )
    assert list(table.columns) == [column.name for column in COLUMNS]
    kinds = {"integer": "i", "number": "if", "string": "O"}
    for column in COLUMNS:
        if table[column.name].notna().all():
            assert table[column.name].dtype.kind in kinds[column.type], column.name
    assert set(table["weight_bytes"]) == {141_107_412_992}


def test_frictionless_accepts_the_package_and_notices_a_changed_digit(archive, build, edit):
    write_run(archive / "a", label="'it', \"said\"; -1")
    build()
    assert frictionless.validate("out/datapackage.json").valid
    edit("out/results.csv", ",105,", ",106,")
    errors = frictionless.validate("out/datapackage.json").flatten(["type"])
    assert errors == [["hash-count"]]


def test_the_descriptor_gives_units_licence_and_each_sources_credit(build):
    build("8xb200-llama2-70b", "m5-pro-qwen2.5-7b", "--license", "cc-by-4.0")
    package = json.loads(Path("out/datapackage.json").read_text())
    units = {f["name"]: f.get("unit") for f in package["resources"][0]["schema"]["fields"]}
    assert (units["j_per_token"], units["power_w"]) == ("J", "W")
    assert package["licenses"][0]["name"] == "CC-BY-4.0"
    mlperf, spliced = package["sources"]
    assert mlperf["path"] == "https://github.com/mlcommons/inference_results_v5.1"
    assert "Spliced" in spliced["title"]
    dictionary = Path("out/columns.md").read_text(encoding="utf-8")
    assert all(f"`{c.name}`" in dictionary and c.meaning in dictionary for c in COLUMNS)


def test_hugging_face_parses_the_card_and_users_text_stays_text(build):
    title = 'Ours: "<b>fast</b>" ⚡ #1'
    Path("t.csv").write_text("batch,j_per_token,source\n1,2,[x](javascript:1) | <img>\n")
    build("t.csv", "--title", title, "--creator", "Lab, The")
    card = DatasetCard.load("out/README.md")
    assert (card.data.pretty_name, card.data.license) == (title, "apache-2.0")
    assert card.data["configs"][0]["data_files"] == "results.csv"
    assert not any(markup in card.text for markup in ("<b>", "<img>", "[x]"))
    zenodo = json.loads(Path("out/.zenodo.json").read_text())
    assert (zenodo["title"], zenodo["creators"]) == (title, [{"name": "Lab, The"}])


def test_the_same_runs_give_the_same_bytes_in_any_order_place_or_line_ends(build):
    runs = [write_run(Path(name), model=name) for name in ("a", "b")]
    build(*runs, out="one")
    for run in runs:
        moved = shutil.copytree(run, Path("elsewhere", run.name))
        for path in moved.iterdir():
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    build("elsewhere/b", "elsewhere", "a/results.csv", out="two")
    build("one", out="three")
    assert contents("one") == contents("two") == contents("three")


def test_an_earlier_build_under_runs_is_replaced_and_is_not_a_source(build):
    write_run(Path("runs/a"))
    gone = write_run(Path("runs/b"), model="other")
    build(out="runs/built")
    shutil.rmtree(gone)
    assert set(build(out="runs/built").table["run_id"]) == {"a"}


def test_estimates_stay_out_unless_asked_for_and_a_blind_meter_always(build):
    write_run(Path("runs/real"))
    write_run(Path("runs/guess"), sensors=[ESTIMATE])
    write_run(Path("runs/blind"), sensors=[BLIND])
    plain = build()
    assert set(plain.table["run_id"]) == {"real"}
    assert "guess" in plain.stderr and "blind" in plain.stderr
    assert "not measurements" not in Path("out/README.md").read_text()

    table = build("--include-estimated").table
    assert set(table["run_id"]) == {"real", "guess"}
    assert set(table[table["run_id"] == "guess"]["flags"]) == {"estimated"}
    assert "not measurements" in Path("out/README.md").read_text()


def test_a_blind_meter_does_not_take_the_runs_other_meter_with_it(build):
    write_run(Path("runs/a"), sensors=[Sensor("rapl", {"chip": ("package",)}, 0.5), BLIND])
    assert set(build().table["boundary"]) == {"chip"}


@pytest.mark.parametrize(
    "flag", ["mig_slice", "unmetered_gpus", "partial_offload", "implausible_power"]
)
def test_energy_that_is_not_the_works_own_is_never_published(archive, build, problems, flag):
    write_run(archive / "measured/odd", sensors=[replace(BLIND, flags=frozenset({flag}))])
    built = build(archive / "measured", write_run(Path("sound")), "--include-estimated")
    assert set(built.table["run_id"]) == {"sound"}
    assert f"Left out odd: {FLAGS[flag].reason}." in built.stderr.replace("\n", "")
    assert f"cannot be published: {FLAGS[flag].reason}" in problems(archive / "measured")
    assert problems(shutil.move(archive / "measured/odd", "local")) == ""


def test_a_wall_meter_sees_both_parts_of_an_offloaded_model(build, problems):
    split = frozenset({"partial_offload"})
    sensors = [Sensor(name, {name: ("all",)}, 0.5, flags=split) for name in ("gpu", "wall")]
    assert set(build(write_run(Path("a"), sensors=sensors)).table["boundary"]) == {"wall"}
    assert problems("out") == ""


def test_a_table_that_never_rises_above_idle_or_was_edited_is_left_out(build):
    Path("t.csv").write_text(
        "run_id,batch,tokens_per_s,power_w,idle_w,flags\n"
        "blind,1,50,20.1,20,\nedited,1,50,90,20,modified\nsound,1,50,80,20,\n"
    )
    assert list(build("t.csv").table["run_id"]) == ["sound"]


@pytest.mark.parametrize(("old", "new"), [('"model-y"', '"model-z"'), ('"gpu"', '"wall"')])
def test_a_run_with_an_edited_model_or_boundary_is_refused(cli, edit, problems, old, new):
    edit(write_run(Path("runs/a")) / "run.json", old, new)
    done = cli("dataset", "build", "--out", "out")
    assert (done.returncode, "run.json has changed" in done.stderr) == (1, True)
    assert "only run_id and label may be corrected" in problems("runs")


def test_a_run_may_be_renamed_and_labelled_unless_its_folder_is_published(
    archive, build, edit, problems
):
    run = write_run(Path("a"), label="one")
    edit(run / "run.json", '"run_id": "a"', '"run_id": "b"')
    edit(run / "run.json", '"label": "one"', '"label": "two"')
    assert build(run).table[["run_id", "label"]].values[0].tolist() == ["b", "two"]
    assert problems(run) == ""
    assert "is missing" in problems(shutil.move(run, archive / "measured"))


def test_others_figures_keep_their_licences_in_every_file(build):
    build(
        "h100-llama3-8b-vllm", "a100-pcie-qwen2.5-7b", write_run(Path("a")), "--license", "cc0-1.0"
    )
    package = json.loads(Path("out/datapackage.json").read_text())
    assert [one["name"] for one in package["licenses"]] == ["CC0-1.0", "BSD-3-Clause", "MIT"]
    assert {one["runs"][0]: one["licence"] for one in package["sources"]} == {
        "a": "CC0-1.0",
        "h100-llama3-8b-vllm": "BSD-3-Clause",
        "a100-pcie-qwen2.5-7b": "MIT",
    }
    card = DatasetCard.load("out/README.md")
    assert card.data.license == ["cc0-1.0", "bsd-3-clause", "mit"]
    assert "The precision is assumed" in card.text
    assert json.loads(Path("out/.zenodo.json").read_text())["license"] == "other-at"
    assert all(name in Path("out/NOTICE").read_text() for name in ("Argonne, LLC", "MIT License"))
    build("a")
    assert not Path("out/NOTICE").exists()


def test_no_licence_is_claimed_for_others_figures_whose_terms_are_unknown(build):
    Path("t.csv").write_text("batch,j_per_token,flags\n1,2,external\n")
    build("t.csv")
    assert DatasetCard.load("out/README.md").data.license == ["apache-2.0", "other"]
    assert frictionless.validate("out/datapackage.json").valid


@pytest.mark.parametrize("name", ["README.md", ".zenodo.json"])
def test_an_edited_file_is_kept_and_its_new_text_put_beside_it(build, name):
    path, beside = Path("out", name), Path("out", f"{name}.new")
    build(write_run(Path("a")))
    path.write_bytes(edited := path.read_bytes() + "Measured in Malmö.".encode("cp1252"))
    assert "Kept your edited" in build("a").stderr
    assert not beside.exists()
    for _ in range(2):
        built = build("a", "m5-pro-qwen2.5-7b")
        assert "Kept your edited" in built.stderr and built.table["run_id"].nunique() == 2
        assert path.read_bytes() == edited
    assert "splicedso" in beside.read_text(encoding="utf-8")
    beside.replace(path)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))  # as git does, which is no edit
    assert build("a").stderr == ""
    assert "splicedso" not in path.read_text(encoding="utf-8")


def test_a_folder_is_searched_for_workbooks_and_compressed_tables(build):
    Path("tables").mkdir()
    pd.DataFrame({"batch": [1], "j_per_token": [2]}).to_excel("tables/a.xlsx", index=False)
    pd.DataFrame({"batch": [1], "j_per_token": [3]}).to_csv("tables/b.csv.gz", index=False)
    assert build("tables").table.set_index("run_id")["j_per_token"].to_dict() == {"a": 2, "b": 3}


def test_predicted_rows_are_left_out(build):
    Path("t.csv").write_text("batch,j_per_token,flags\n1,4,\n2,3,predicted\n4,1,\n")
    table = build("t.csv").table
    assert list(table["batch"]) == [1, 4]
    assert table["saving_pct"].iloc[1] == 75


@pytest.mark.parametrize(
    "label", ["=SUM(A1)", "+1", "-x", "@me", "'=1", "\t=1", "a\r=1", "né 日本"]
)
def test_a_formula_stays_text_and_reads_back_unchanged(build, cli, label):
    write_run(Path("runs/a"), label=label)
    build()
    with Path("out/results.csv").open(newline="", encoding="utf-8") as file:
        cells = [row["label"] for row in csv.DictReader(file)]
    assert len(cells) == 3
    assert not any(cell.startswith(("=", "+", "-", "@", "\t", "\r")) for cell in cells)
    assert set(energy.load("out")["label"]) == {label}
    assert cli("dataset", "check", "out", "runs").returncode == 0


def test_two_runs_with_one_name_are_both_kept_apart(build):
    write_run(Path("runs/x/run"))
    write_run(Path("runs/y/run"), batches=(1, 2))
    built = build()
    assert sorted(built.table.groupby("run_id").size()) == [2, 3]
    assert "2 runs are called run" in built.stderr


def test_an_unfinished_run_is_flagged_and_an_empty_one_skipped(build):
    write_run(Path("runs/a"), status="running")
    write_run(Path("runs/b"), status="running", batches=())
    built = build()
    assert set(built.table["flags"]) == {"incomplete"}
    assert "no finished window" in built.stderr


def test_a_label_removed_from_run_json_is_not_published(build, edit):
    run = write_run(Path("runs/a"), label="me@example.org")
    assert "label holds an e-mail address" in build().stderr
    edit(run / "run.json", "me@example.org", "anonymous")
    assert set(build().table["label"]) == {"anonymous"}


def test_a_changed_run_is_refused(cli, edit):
    edit(write_run(Path("runs/a")) / "results.csv", ",105,", ",106,")
    done = cli("dataset", "build", "--out", "out")
    assert done.returncode == 1
    assert "results.csv has changed" in done.stderr
    assert not Path("out").exists()


def test_no_file_of_the_users_is_overwritten(cli):
    run = write_run(Path("a"))
    Path("README.md").write_text("mine")
    before = contents(run)
    for out in ("a", ".", "README.md"):
        assert cli("dataset", "build", run, "--out", out).returncode == 1
    assert contents(run) == before
    assert Path("README.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["8xb200-llama2-7b"], 1, "Did you mean 8xb200-llama2-70b"),
        (["empty"], 1, "no run to publish"),
        (["odd.csv"], 1, "boundary"),
        (["--license", "mine"], 2, "Choose from"),
        (["--title", "a\nb"], 2, "one line"),
    ],
)
def test_bad_input_gets_its_cause(cli, arguments, status, message):
    Path("empty").mkdir()
    Path("odd.csv").write_text("batch,j_per_token,boundary\n1,2,moon\n")
    done = cli("dataset", "build", *arguments, "--out", "out")
    assert done.returncode == status
    assert message in done.stderr

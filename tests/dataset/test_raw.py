"""`energy dataset build --include-raw`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import energy
from energy.dataset.descriptor import digest
from fakes.run_folder import write_run


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.fixture
def raw(build):
    Path(write_run(Path("a")), "study.toml").write_text('[run]\nbatch = "1,2,4"\n')
    build("a", "h100-llama3.1-8b", "--include-raw")
    shutil.rmtree("a")
    (folder,) = Path("out/raw").iterdir()
    return folder


def test_the_dataset_alone_is_derived_again_and_is_a_source(raw, said, build):
    assert "Derived 1 run again from raw samples" in said("dataset", "check", "out")
    assert (raw / "study.toml").read_text().startswith("[run]")
    pd.testing.assert_frame_equal(energy.load(raw), energy.load("out", "a"), rtol=1e-6)
    before = files("out")
    build("out", "--include-raw", out="copy")
    build("out")
    assert files("copy") == files("out") == before
    build("out", out="copy")
    assert not Path("copy/raw").exists()


def test_a_changed_figure_is_named_though_its_checksum_was_mended(raw, problems, edit):
    edit("out/results.csv", ",110,20,", ",111,20,")
    package = json.loads(Path("out/datapackage.json").read_text())
    package["resources"][0]["hash"] = digest(Path("out/results.csv"))
    Path("out/datapackage.json").write_text(json.dumps(package))
    assert "batch 2: power_w is 111, but the raw samples give 110" in problems("out")


def test_changed_or_missing_samples_are_named_and_never_sealed_again(raw, cli, problems, edit):
    edit(raw / "power.csv", ",103.95,", ",3.95,")
    assert "power.csv: : differs from its checksum in datapackage.json" in problems("out")
    assert cli("dataset", "build", "out", "--include-raw", "--out", "copy").returncode == 1
    shutil.rmtree(raw)
    assert "run.json: : is missing" in problems("out")


def test_a_corrected_name_and_label_are_in_no_file(build, problems, edit):
    write_run(Path("secret-name"), label="secret-label")
    for word in ("name", "label"):
        edit("secret-name/run.json", f"secret-{word}", f"public-{word}")
    build("secret-name", "--include-raw")
    assert problems("out") == ""
    assert not any(b"secret" in bytes(name) + data for name, data in files("out").items())


@pytest.mark.parametrize("name", ["format-1", "format-1-uneven", "format-1-interrupted"])
def test_an_earlier_releases_samples_are_carried(build, problems, name):
    build(Path(__file__).parents[1] / "data" / name, "--include-raw")
    assert problems("out") == "" and list(Path("out/raw").glob("*/power.csv"))

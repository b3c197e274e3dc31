"""Zips of runs, as users make them by hand and as a hostile sender might."""

import json
import shutil
import stat
import struct
import tempfile
import warnings
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile, ZipInfo

import pandas as pd
import pytest

import energy
from energy.store.folder import checksum
from energy.store.seal import seal_of
from fakes.run_folder import write_run


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    run = write_run(tmp_path_factory.mktemp("run") / "a")
    return {path.name: path.read_bytes() for path in run.iterdir()}


@pytest.fixture(autouse=True)
def _nothing_stays_unpacked(monkeypatch, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert list(scratch.iterdir()) == []


@pytest.fixture
def refused(cli):
    """By build and by check, named or in a folder, with nothing written."""

    def call(cause):
        for source in ("in/sent.zip", "in"):
            built = cli("dataset", "build", source, "--include-raw", "--out", "out")
            checked = cli("dataset", "check", source)
            assert (built.returncode, checked.returncode) == (1, 1)
            assert cause in built.stderr and cause in checked.stdout
            assert (
                "sent.zip" in built.stderr and tempfile.tempdir not in built.stderr + checked.stdout
            )
        assert [path.as_posix() for path in Path().rglob("*")] == ["in", "in/sent.zip"]

    return call


def write_zip(files, *more, prefix="a/", method=ZIP_DEFLATED):
    Path("in").mkdir(exist_ok=True)
    with ZipFile("in/sent.zip", "w", method) as archive, warnings.catch_warnings(action="ignore"):
        for name, content in (*((prefix + name, data) for name, data in files.items()), *more):
            archive.writestr(name, content)
    return Path("in/sent.zip")


def resealed(files, name, old, new):
    """An edit by someone who knows how the checksums are made."""
    assert old in files[name]
    files = files | {name: files[name].replace(old, new)}
    document = json.loads(files["run.json"])
    for one in document["sha256"]:
        (copy := Path(one)).write_bytes(files[one])
        document["sha256"][one] = checksum(copy)
        copy.unlink()
    return files | {"run.json": json.dumps(document | {"seal": seal_of(json.dumps(document))})}


@pytest.mark.parametrize(
    ("prefix", "more"),
    [
        ("a/", ["a/", "a/.DS_Store", "__MACOSX/._a", "__MACOSX/a/._run.json", "a/report.html"]),
        ("", ["Thumbs.db", "desktop.ini"]),
        ("a\\", ["a\\report.html"]),
        ("home/me/runs/a/", ["home/me/runs/a/.lock"]),
    ],
    ids=["Finder", "Explorer", "PowerShell", "zip -r"],
)
def test_a_zip_made_by_hand_is_its_run(cli, files, prefix, more):
    path = write_zip(files, *((name, b"") for name in more), prefix=prefix)
    assert list(energy.load(path)["j_per_token"]) == pytest.approx([105 / 50, 110 / 100, 120 / 200])
    assert cli("dataset", "check", path).returncode == 0


@pytest.mark.slow
def test_a_zip_and_its_folder_are_one_run_with_one_dataset(cli):
    shutil.make_archive("runs/a", "zip", write_run(Path("runs/a")).parent, "a")
    assert "1 run again" in (checked := cli("dataset", "check", "runs")).stdout
    assert checked.returncode == 0 and len(energy.load("runs")) == 3
    built = []
    for number, source in enumerate(("runs/a", "runs/a.zip", "runs")):
        cli("dataset", "build", source, "--include-raw", "--include-rounds", "--out", number)
        built.append(Path(f"{number}/datapackage.json").read_text())  # has every file's checksum
    assert len(set(built)) == 1


@pytest.mark.slow
def test_a_report_of_a_zip_is_that_of_its_folder(cli):
    shutil.make_archive("sent", "zip", ".", write_run(Path("a")))
    of_zip, of_folder = (cli("report", one, "--format", "json").stdout for one in ("sent.zip", "a"))
    assert json.loads(of_zip) == json.loads(of_folder)
    for more in (["--html", "a.html"], ["--methods"], ["--rate", "1", "--new-tokens", "9"]):
        done = cli("report", "sent.zip", *more)
        assert done.returncode == 0 and tempfile.tempdir not in done.stdout


def test_a_zipped_table_is_still_a_table_and_other_zips_are_passed_over(cli):
    table = write_zip({"results.csv": b"batch,j_per_token\n1,2\n"}).rename("table.zip")
    assert list(energy.load(table)["j_per_token"]) == [2]
    write_zip({"one.jpg": b"", "two.jpg": b""})
    assert cli("dataset", "check", write_run(Path("in/a")).parent).returncode == 0


def link(name):
    member = ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("../run.json", b"", "points outside"),
        ("a\\..\\..\\run.json", b"", "points outside"),
        ("/absent/run.json", b"", "points outside"),
        ("C:run.json", b"", "points outside"),
        (link("a/study.toml"), b"run.json", "is a link"),
        ("a/power.csv", b"", "twice"),
        ("a/setup.py", b"", "not one of a run's files"),
        ("a/inner.zip", b"", "not one of a run's files"),
        ("b/power.csv", b"", "lacks 'b/run.json'"),
        ("a/study.toml", bytes(3_000_000), "of over 2 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_member_that_no_run_has_is_refused(files, refused, name, content, cause):
    write_zip(files, (name, content))
    refused(cause)


def test_too_many_files_and_too_many_bytes_are_refused(files, refused):
    write_zip(files, *((f"{number}/", b"") for number in range(2000)))
    refused("more than 2,000 files")
    write_zip(files | {"power.csv": bytes(11_000_000)})
    refused("unpacks to over 10 MB")
    write_zip(files, method=ZIP_BZIP2)
    refused("unusual method")


@pytest.mark.slow
def test_too_many_integrals_are_refused_before_any_is_taken(files, refused):
    rails = b"".join(b"1,nvml,%d,0,1,\n" % number for number in range(500))
    windows = files["windows.csv"] + files["windows.csv"].splitlines(True)[-1] * 2000
    write_zip(files | {"power.csv": files["power.csv"] + rails, "windows.csv": windows})
    refused("too many sensors and windows")
    write_zip(files | {"windows.csv": windows + windows.splitlines(True)[-1] * 8000})
    refused("too many sensors and windows")


@pytest.mark.parametrize("cells", [b"1,,NaN", b"1,,-inf", b"9" * 30 + b",,8.5"])
def test_a_window_with_an_absurd_number_is_refused(files, refused, cells):
    write_zip(resealed(files, "windows.csv", b"work,1,1,,8.5", b"work,1," + cells))
    refused("windows.csv")


@pytest.mark.parametrize(
    ("offset", "field", "cause"),
    [(24, struct.pack("<I", 100), "cannot be unpacked"), (8, b"\x01", "needs a password")],
    ids=["a size that lies", "encrypted"],
)
def test_what_the_index_says_of_a_member_is_held_against_it(files, refused, offset, field, cause):
    others = {name: content for name, content in files.items() if name != "power.csv"}
    path = write_zip(others, ("a/power.csv", bytes(11_000_000)))
    data = bytearray(path.read_bytes())
    start = data.rindex(b"PK\x01\x02") + offset
    data[start : start + len(field)] = field
    path.write_bytes(data)
    refused(cause)


def test_a_window_may_leave_a_figure_unknown(cli, files):
    path = write_zip(resealed(files, "windows.csv", b",250.0,,", b",250.0,nan,"))
    assert cli("dataset", "check", path).returncode == 0


@pytest.mark.parametrize("kept", [0, 1000, -10])
def test_a_download_that_was_cut_short_is_named(files, refused, kept):
    path = write_zip(files)
    path.write_bytes(path.read_bytes()[:kept])
    refused("is cut short")


def test_figures_that_were_edited_and_sealed_again_are_refused_and_never_shown(files, refused):
    path = write_zip(resealed(files, "results.csv", b",1.1,", b",0.1,"))
    refused("j_per_token is 0.1, but the raw samples give 1.1")
    assert energy.load(path)["j_per_token"][1] == pytest.approx(1.1)


@pytest.mark.parametrize("cell", [b"=1+1", b'"@SUM(1)"', b"-1+A1"])
def test_a_formula_among_the_samples_is_refused(files, refused, cell):
    header = b"seconds\n"
    write_zip(resealed(files, "power.csv", header, header + b"1,nvml,%b,-1e-05,1,\n" % cell))
    refused("a spreadsheet would run")


@pytest.mark.parametrize(
    "text", ["../../out-side", "=HYPERLINK(1)", "<img src=x> [a](https://example.org)"]
)
def test_a_senders_text_stays_text_in_its_place(cli, text):
    run = write_run(Path("a"), label=text, device=text, model=text, published_by=text)
    document = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(document | {"run_id": text}))
    shutil.make_archive("sent", "zip", ".", run)
    shutil.rmtree(run)
    assert cli("dataset", "build", "sent.zip", "--include-raw", "--out", "deep/out").returncode == 0
    [raw] = Path("deep/out/raw").iterdir()
    assert {path.parent for path in Path().rglob("run.json")} == {raw}
    for path in (raw / "results.csv", "deep/out/results.csv"):
        assert not pd.read_csv(path, dtype=str).stack().str.match("=").any()
        assert set(energy.load(path)[["run_id", "label"]].stack()) == {text}
    assert text not in Path("deep/out/README.md").read_text(encoding="utf-8")

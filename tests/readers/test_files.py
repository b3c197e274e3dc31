"""Workbooks, compressed files, JSON and standard input give what the plain table gives."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from pytest import approx

from energy.errors import EnergyError
from energy.readers.sweeps.read import read_table

LOG = pd.DataFrame(
    {
        "time": [datetime(2025, 7, 28, 8, 0, t // 2, 500_000 * (t % 2)) for t in range(9)],
        "Power (W)": [100.125 + t for t in range(9)],
    }
)
SWEEP = pd.DataFrame({"batch": [1, 4], "mJ/token": [1.125, 200]})


def as_json(**style):
    return lambda table, path: table.to_json(path, date_format="iso", **style)


WRITERS = {
    **{
        f"t.csv.{end}": lambda t, path: t.to_csv(path, index=False)
        for end in ("gz", "bz2", "xz", "zip")
    },
    "t.xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1),
    "t.jsonl": as_json(orient="records", lines=True),
    "t.jsonl.gz": as_json(orient="records", lines=True),
    "records.json": as_json(orient="records", indent=2),
    "columns.json": as_json(),
    "split.json": as_json(orient="split"),
    "inside.json": lambda table, path: path.write_text(
        json.dumps({"host": "a", "rows": table.to_dict("records")}, default=str)
    ),
    "lists.json": lambda table, path: path.write_text(
        json.dumps(table.to_dict("list"), default=str)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_logs_and_sweeps_in_any_form(integrate, name):
    WRITERS[name](LOG, Path(name))
    result = integrate(Path(name))
    assert (result["joules"], result["flags"]) == (approx(416.5), [])
    WRITERS[name](SWEEP, Path(name))
    table = read_table(Path(name))
    assert list(table["j_per_token"]) == approx([0.001125, 0.2])
    assert set(table["run_id"]) == {name.partition(".")[0]}


@pytest.mark.parametrize("name", ["run [1].csv.gz", "RUN.CSV.GZ"])
def test_a_compressed_files_name_is_taken_as_it_is(integrate, name):
    Path(name).write_bytes(gzip.compress(LOG.to_csv(index=False).encode()))
    assert integrate(Path(name))["joules"] == approx(416.5)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", ["", "\x1a", "\0" * 40])
def test_a_micro_sign_survives_each_encoding_and_padding(integrate, encoding, end):
    log = "time_s,Power (µW)\n" + "".join(f"{t},{t + 1}000000\n" for t in range(5)) + end
    assert integrate(log.encode(encoding))["joules"] == approx(12)


def test_text_may_leave_ascii_far_down(integrate):
    rows = "".join(f"{t},{2 + t % 2} W\n" for t in range(30_000)) + "30000,2000000 µW\n"
    result = integrate("time_s,power\n" + rows)
    assert (result["joules"], result["flags"]) == (approx(75_000), [])


def test_standard_input(integrate, monkeypatch):
    def feed(table):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(table.to_csv().encode())))

    feed(LOG)
    assert integrate(Path("-"))["joules"] == approx(416.5)
    feed(SWEEP)
    assert list(read_table(Path("-"))["run_id"]) == ["stdin", "stdin"]


def test_each_sheet_of_a_workbook_is_a_run():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the method"])
    for title, joules in (("8B", 1), ("70B", 9)):
        sheet = book.create_sheet(title)
        for row in (["batch", "J/token"], [1, joules], [2, joules / 2]):
            sheet.append(row)
    book.save("m.xlsx")
    table = read_table(Path("m.xlsx"))
    assert table.groupby("run_id")["j_per_token"].max().to_dict() == {"m-8B": 1, "m-70B": 9}


@pytest.mark.parametrize("end", ["gz", "bz2", "xz", "zip", "xlsx"])
def test_a_damaged_archive_is_refused(refusal, end):
    path = Path("t.xlsx" if end == "xlsx" else f"t.csv.{end}")
    WRITERS[path.name](LOG, path)
    path.write_bytes(path.read_bytes()[:-30])
    assert "Cannot unpack" in refusal(path)


def test_a_zip_from_a_mac_holds_one_file(integrate):
    with zipfile.ZipFile("one.zip", "w") as archive:
        archive.writestr("logs/", "")
        archive.writestr("__MACOSX/logs/._a.csv", "x")
        archive.writestr("logs/a.csv", LOG.to_csv(index=False))
    assert integrate(Path("one.zip"))["joules"] == approx(416.5)


def test_an_archive_of_several_files_is_refused(refusal):
    with zipfile.ZipFile("two.zip", "w") as archive:
        for name in "ab":
            archive.writestr(name, LOG.to_csv())
    assert "holds 2 files" in refusal(Path("two.zip"))


@pytest.mark.parametrize(("end", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_file_that_expands_past_the_limit_is_refused(refusal, monkeypatch, end, module):
    monkeypatch.setattr("energy.readers.files.FREE_UNPACKED_BYTES", 1000)
    Path(f"t.{end}").write_bytes(module.compress(b"time_s,power_w\n" + b"0,1\n" * 100_000))
    assert "the limit for a compressed file" in refusal(Path(f"t.{end}"))


def test_a_sweep_of_too_many_rows_or_an_endless_line_is_refused(refusal):
    Path("t.csv").write_text("batch,tok/s\n" + "1,2\n" * 200_001)
    with pytest.raises(EnergyError, match="more than 200,000 rows"):
        read_table(Path("t.csv"))
    assert "characters in a line" in refusal("time_s,power_w\n0,1\n1,2\n" + "3" * 2_200_000)

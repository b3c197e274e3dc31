"""A file as people save it gives the same result as a clean one, for logs and sweeps alike."""

import re
from pathlib import Path

import pytest
from pytest import approx

import energy

LOG = "timestamp,Power (W)\n" + "".join(
    f"2025-07-28 08:00:0{t},{990.25 + 5 * t}\n" for t in range(5)
)
SWEEP = "Batch size,Power (W),tok/s\n1,100.50,201.00\n2,110.50,442.00\n8,120.50,1205.00\n"


def european(text):
    return text.replace(",", ";").replace(".", ",")


def by_cell(text, change):
    return "".join(",".join(map(change, line.split(","))) + "\n" for line in text.splitlines())


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old mac line ends": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "semicolons and decimal commas": european,
    "thousands points": lambda text: re.sub(r"(\d)(\d{3},)", r"\1.\2", european(text)),
    "thousands commas": lambda text: re.sub(r"(\d)(\d{3}\.\d+)", r'"\1,\2"', text),
    "quoted decimal commas": lambda text: by_cell(text, lambda c: f'"{c.replace(".", ",")}"'),
    "separator line": lambda text: "sep=;\n" + european(text),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "markdown": lambda text: re.sub(r"(?m)^(.+)$", r"| \1 |", text.replace(",", " | ")).replace(
        "\n", "\n|---|---|\n", 1
    ),
    "capitals": str.upper,
    "units in cells": lambda text: re.sub(r"(\.[27]5|\.50)", r"\1 W", text).replace(" (W)", ""),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,\n"),
    "empty columns": lambda text: re.sub(r"(?m)^(.+)$", r",\1,", text),
    "title": lambda text: "Power and batch size, 28 July,\nRated power,2300 W\n,\n" + text,
    "comments": lambda text: "# power log\n# " + text + "# end\n",
    "cut in the first cell": lambda text: text + "2",
    "cut in the last cell": lambda text: text + text.splitlines()[-1][:-6],
    "cut in a quoted cell": lambda text: by_cell(text, '"{}"'.format) + '"20',
    "totals": lambda text: text + "Total,5001.25\n",
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_log(integrate, save):
    result = integrate(save(LOG))
    assert (result["joules"], result["flags"]) == (approx(4001), [])


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_sweep(save):
    saved = save(SWEEP)
    Path("sweep.csv").write_bytes(saved.encode() if isinstance(saved, str) else saved)
    results = energy.load("sweep.csv")
    assert list(results["batch"]) == [1, 2, 8] and list(results["repeats"]) == [1, 1, 1]
    assert list(results["j_per_token"]) == approx([0.5, 0.25, 0.1])


def test_a_mark_that_may_be_decimal_or_thousands_is_asked_for(integrate, refusal):
    log = "time_s;power_w\n0;1,250\n1;1,750\n"
    assert "line 2" in refusal(log) and "--decimal" in refusal(log)
    assert integrate(log, "--decimal", "comma")["joules"] == approx(1.5)
    assert integrate(log, "--decimal", "point")["joules"] == approx(1500)
    assert integrate(log + "2;0,250\n")["joules"] == approx(2.5)


@pytest.mark.parametrize("cells", [0, 3, 6])
def test_block_edges_change_nothing(integrate, monkeypatch, cells):
    monkeypatch.setattr("energy.readers.logs.rows.BLOCK_CELLS", cells)
    noted = LOG.replace("\n", ",\n").replace("(W),", "(W),note").replace("995.25,", '-1,"a\nb"')
    result = integrate(noted.replace("1005.25", "oops").replace("\n", "\r\n"))
    assert result["joules"] == approx(4001) and "2, first in line 3" in result["notes"][0]
    assert integrate(LOG + "2025-07-28 08:00:05,10")["joules"] == approx(4001)

"""What a command imports decides how soon it starts. `benchmarks/start_up.py` times it."""

import subprocess
import sys
from pathlib import Path

import pytest

HEAVY = {"aiohttp", "clevercsv", "fsspec", "huggingface_hub", "jinja2", "matplotlib", "openpyxl"}
HEAVY |= {"psutil", "scipy.optimize", "scipy.signal", "scipy.stats", "seaborn", "torch"}
LISTING = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from energy.cli.app import main
main()
"""


def imported(*arguments):
    command = [sys.executable, "-c", LISTING, *arguments]
    modules = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    )
    assert "energy.cli.app" in modules
    return modules


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_loads_no_heavy_library(option):
    assert imported(option) & {*HEAVY, "numpy", "pandas", "scipy"} == set()


def test_a_report_of_a_small_table_loads_no_heavy_library():
    Path("small.csv").write_text("batch,j_per_token\n,mJ\n1,1000\n2,553\n")
    assert imported("report", "small.csv") & {*HEAVY, "scipy.special"} == set()


def test_a_report_of_a_shipped_run_adds_only_what_its_intervals_need():
    assert imported("report", "m5-pro-qwen2.5-1.5b") & HEAVY == set()

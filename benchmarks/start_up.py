"""The CPU time, user plus system, of `energy report` on a small table and on a shipped run."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

TURNS, TARGET_S = 7, 1


def cpu_s(source: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "energy", "report", source]
    subprocess.run(command, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled once
with tempfile.TemporaryDirectory() as folder:
    table = Path(folder, "table.csv")
    table.write_text("batch,j_per_token\n,mJ\n1,1000\n2,553\n")
    for name, source in (("a small table", str(table)), ("a shipped run", "m5-pro-qwen2.5-1.5b")):
        seconds = median(cpu_s(source) for _ in range(TURNS))
        print(f"A report of {name}: {seconds:.2f} s of CPU (target: under {TARGET_S} s)")

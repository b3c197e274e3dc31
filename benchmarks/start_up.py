"""The CPU time, user plus system, of `energy report` on a small table and on a shipped run."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

TURNS, TARGET_S = 7, 1


def cpu_s(*arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *arguments]
    subprocess.run(command, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled once
with tempfile.TemporaryDirectory() as folder:
    table = Path(folder, "table.csv")
    rows = "".join(f"{batch},{50 * batch},{100 + 5 * batch}\n" for batch in range(1, 9))
    table.write_text("Batch,Tokens/s,Power (W)\n" + rows)
    for name, source in (("a small table", str(table)), ("a shipped run", "m5-pro-qwen2.5-1.5b")):
        turns = [
            (cpu_s("-m", "energy", "report", source), cpu_s("-c", "import pandas"))
            for _ in range(TURNS)
        ]
        seconds, ratio = median(ours for ours, _ in turns), median(a / b for a, b in turns)
        print(f"A report of {name}: {seconds:.2f} s of CPU, {ratio:.2f}× that of importing pandas")
print(f"Target for the table: under {TARGET_S} s")

"""Time to plan a study of 1,000 runs, and to load a folder of 1,000 runs.

python benchmarks/study_scale.py

Each is a new process, imports included. The runs are simulated, and as large as a default CUDA
sweep: batch 1..8, three rounds, two rails at 20 Hz. They are fresh copies under other names, so
their files are in the page cache.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from energy.power.sensor import Sensor

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fakes.run_folder import write_like, write_run

RUNS = 1000
PLAN_TARGET_S, LOAD_TARGET_S = 5, 10
STUDY = f"""
[grid]
model = {[f"org/model-{number}" for number in range(25)]}
prompt_tokens = {[2**power for power in range(4, 14)]}
dtype = ["float32", "bfloat16"]
workload = ["decode", "prefill"]
"""


def timed(folder: Path, *arguments: str) -> tuple[float, str]:
    start_s = perf_counter()
    output = subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True)
    return perf_counter() - start_s, output


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "study.toml").write_text(STUDY)
        plan_s, plan = timed(root, "-m", "energy", "study", "study.toml", "--out=new", "--dry-run")
        assert f"{RUNS:,} of {RUNS:,}" in plan

        sensor = Sensor("nvml", {"gpu": ("instant", "average")}, 0.05)
        template = write_run(root / "template", range(1, 9), [sensor], poll_s=0.05)
        for number in range(RUNS):
            write_like(template, root / "runs" / f"run-{number}")
        size_mb = sum(path.stat().st_size for path in root.glob("runs/*/*")) / 1e6
        code = "import energy; t = energy.load('runs'); print(t.run_id.nunique(), len(t))"
        load_s, counts = timed(root, "-c", code)
        assert counts.split() == [str(RUNS), str(8 * RUNS)]

    print(f"{size_mb:.0f} MB in the folders")
    print(f"plan {RUNS:,} runs     {plan_s:.1f} s  (target: under {PLAN_TARGET_S} s)")
    print(f"load {RUNS:,} folders  {load_s:.1f} s  (target: under {LOAD_TARGET_S} s)")


if __name__ == "__main__":
    main()

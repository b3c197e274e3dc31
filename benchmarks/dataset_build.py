"""Time and peak memory of `energy dataset build` on 1,000 run folders.

python benchmarks/dataset_build.py [RUNS]

Each run is simulated, and as large as a default CUDA sweep: batch 1..8, three rounds, two rails at
20 Hz. The folders are fresh copies under other names, so their files are in the page cache.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import pandas as pd

from energy.power.sensor import Sensor

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from fakes.run_folder import write_like, write_run

TARGET_S, TARGET_MB = 30, 1000


def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        sensor = Sensor("nvml", {"gpu": ("instant", "average")}, 0.05)
        template = write_run(
            root / "template", range(1, 9), [sensor], poll_s=0.05, model="template"
        )
        for number in range(runs):
            write_like(template, root / "runs" / f"run-{number}")
        read_mb = sum(path.stat().st_size for path in root.glob("runs/*/*")) / 1e6

        start_s = perf_counter()
        command = [sys.executable, "-m", "energy", "dataset", "build", "--out", "built"]
        subprocess.run(command, cwd=root, check=True)
        seconds = perf_counter() - start_s
        table = pd.read_csv(root / "built" / "results.csv")
        assert (table["run_id"].nunique(), len(table)) == (runs, 8 * runs)

    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak_mb = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{runs:,} runs, {read_mb:.0f} MB")
    print(f"time    {seconds:.1f} s   (target for 1,000: under {TARGET_S} s)")
    print(f"memory  {peak_mb:.0f} MB  (target for 1,000: under {TARGET_MB} MB)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)

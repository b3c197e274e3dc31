"""Kill a study at random moments, and check that no finished window is lost or repeated.

python benchmarks/study_kills.py [KILLS] [SEED]

The engine and the meter are simulated; each run has a real new process. To save time, the study's
own process is forked from this one with its imports done, and draws no report.html. A study that
gets to its end is checked, and followed by a new one.
"""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path
from time import perf_counter, sleep

import psutil

TESTS = Path(__file__).parents[1] / "tests"
PLUGIN = [str(TESTS), str(TESTS / "fakes")]
sys.path += PLUGIN
os.environ |= {"PYTHONPATH": os.pathsep.join(PLUGIN), "OMP_NUM_THREADS": "1"}

from fakes import pages  # noqa: E402

pages.leave_out()

import energy.study.runner  # noqa: E402
from energy.store.folder import read_windows  # noqa: E402
from fakes.backend import true_watts  # noqa: E402
from fakes.study_backend import FREEZE, events  # noqa: E402

STUDY = """
run = { backend = "fake-study", batch = "1..3", repeats = 3 }
grid = { model = ["a", "b"] }
study = { replicates = 2 }
"""
RUNS, WINDOWS = 4, 9
KILLS = {
    "SIGKILL to the study alone": (os.kill, signal.SIGKILL),
    "SIGKILL to all its processes": (os.killpg, signal.SIGKILL),
    "SIGTERM to the study alone": (os.kill, signal.SIGTERM),
    "SIGINT to all, as Ctrl-C": (os.killpg, signal.SIGINT),
}
FAULTS = ("windows lost", "windows repeated", "processes left", "wrong rows", "wrong exit statuses")
GRACE_S = 20


def _study(out):
    os.setsid()
    os.dup2(os.open(f"{out}.stderr", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.environ["FAKE_STUDY_LOG"] = f"{out}.log"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        failures = energy.run_study(out.with_name("study.toml"), out).attrs["failures"]
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(str(failures) if failures else 0)


def start(out):
    process = multiprocessing.get_context("fork").Process(target=_study, args=(out,))
    process.start()
    while os.getsid(process.pid) != process.pid:
        sleep(0.001)
    return process


def in_session(leader):
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


def processes_left(leader):
    deadline_s = perf_counter() + GRACE_S
    while (left := in_session(leader)) and perf_counter() < deadline_s:
        sleep(0.02)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    return len(left)


def stored(out):
    files = out.glob("*/windows.csv")
    return [(f.parent.name, w) for f in files for w in read_windows(f.parent) if "batch" in w]


def begun(out):
    """By the engine's own log, which the product does not write."""
    return sum(event["event"] == "window" for event in events(f"{out}.log"))


def one_start(out, tally, delay_s=None, kill=None):
    """True if the study came to its end first."""
    before, begun_before = stored(out), begun(out)
    process = start(out)
    process.join(delay_s)
    if process.is_alive():
        send, number = KILLS[kill]
        send(process.pid, number)
        FREEZE.touch()  # or else a process that was left would soon end by itself
        process.join()
    ended = process.exitcode == 0
    if process.exitcode not in (0, 130, -signal.SIGKILL):
        tally["wrong exit statuses"] += 1
        print(f"Exit status {process.exitcode} after {kill}, {delay_s} s in:")
        print(Path(f"{out}.stderr").read_text()[-2000:])
    tally["processes left"] += processes_left(process.pid)
    FREEZE.unlink(missing_ok=True)
    after, measured = stored(out), begun(out) - begun_before
    # Only the window in hand may be missing: the engine begins none before the last is stored.
    dropped = max(measured - (len(after) - len(before)) - (0 if ended else 1), 0)
    tally["windows lost"] += dropped + sum(window not in after for window in before)
    if not ended:
        tally[kill] += 1
        tally["kills after a window had begun"] += measured > 0
    return ended


def check_whole(out, tally):
    counts = Counter((name, w["round"], w["batch"]) for name, w in stored(out))
    tally["windows"] += counts.total()
    tally["windows repeated"] += counts.total() - len(counts)
    tally["windows lost"] += RUNS * WINDOWS - len(counts)
    results = energy.load(out)
    error = (results["power_w"] / results["batch"].map(true_watts) - 1).abs()
    tally["wrong rows"] += int(
        (~(error < 0.01) | results["flags"].str.contains("incomplete|modified")).sum()
    )
    tally["studies"] += 1


def main(kills=200, seed=0):
    chance, tally = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path(scratch, "study.toml").write_text(STUDY)
        start_s = perf_counter()
        one_start(Path(scratch, "undisturbed"), tally)
        run_s = (perf_counter() - start_s) / RUNS
        while (done := sum(tally[kill] for kill in KILLS)) < kills or tally["open"]:
            out = Path(scratch, f"study-{tally['studies']}")
            delay_s = chance.uniform(0, run_s) if done < kills else None
            ended = one_start(out, tally, delay_s, chance.choice(list(KILLS)))
            tally["open"] = not ended and delay_s is not None
            if not tally["open"]:
                check_whole(out, tally)

    print(f"{done} kills, each 0 to {run_s:.1f} s (one run's time) after a start")
    for name in (*KILLS, "kills after a window had begun", "studies", "windows"):
        print(f"{name:32}{tally[name]:5}")
    for name in FAULTS:
        print(f"{name:32}{tally[name]:5}   (target: 0)")
    return any(tally[name] for name in FAULTS)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

"""Builds the simulated NVIDIA driver, and sets the true power that it reports."""

import os
import subprocess
from pathlib import Path
from time import perf_counter


def build(folder, without=()):
    """`without` names the functions that this driver lacks."""
    source = Path(__file__).with_suffix(".c")
    library = Path(folder, "libnvidia-ml.so.1")
    command = ["cc", "-shared", "-fPIC", "-O1", *(f"-D{name}=no_{name}" for name in without)]
    subprocess.run([*command, "-o", library, source, "-lm"], check=True)
    return Path(folder)


def environment(folder, load=None, **options):
    """The variables that make a new process load the driver, with these quirks."""
    env = {f"FAKE_NVML_{name.upper()}": str(value) for name, value in options.items()}
    return env | {"LD_LIBRARY_PATH": str(folder), "FAKE_NVML_LOAD": str(load or os.devnull)}


def draw(watts, load=None):
    """Make this the true power from now on; gives the time."""
    now_s = perf_counter()
    with Path(load or os.environ["FAKE_NVML_LOAD"]).open("a") as file:
        file.write(f"{now_s:.6f} {watts}\n")
    return now_s


def place(pid, *boards, kind="C", percent=100, load=None):
    """List this process on these boards from now on, and only processes that were so placed.

    `kind` is C for compute, G for graphics and M for a client of MPS.
    """
    with Path(f"{load or os.environ['FAKE_NVML_LOAD']}.clients").open("a") as file:
        file.writelines(f"{kind} {board} {pid} {percent}\n" for board in boards)


def remove(pid, load=None):
    path = Path(f"{load or os.environ['FAKE_NVML_LOAD']}.clients")
    kept = [line for line in path.read_text().splitlines(True) if line.split()[2] != str(pid)]
    path.with_suffix(".new").write_text("".join(kept))
    path.with_suffix(".new").replace(path)


def changes(load=None):
    """Each limit ("L", board, watts) and clock ("C", board, MHz or 0) that was set, in order."""
    path = Path(f"{load or os.environ['FAKE_NVML_LOAD']}.settings")
    lines = map(str.split, path.read_text().splitlines() if path.exists() else [])
    return [(kind, int(board), int(n) / (1000 if kind == "L" else 1)) for kind, board, n in lines]


def setting(board=0, load=None, found_w=None):
    """The board's limit, and its clock or 0."""
    last = {kind: value for kind, own, value in changes(load) if own == board}
    return last.get("L", found_w or float(os.environ.get("FAKE_NVML_LIMIT_W", 700))), last.get(
        "C", 0
    )


def uuid(board):
    return f"GPU-abcd{board:04}-0000-0000-0000-000000000000"

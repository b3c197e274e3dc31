"""The variables that would make a job another than the one that the study describes."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

CLUSTER_VARIABLES = ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")
# What Slurm and submitit tell a job of itself. The exceptions say how to reach the controller.
_OF_A_JOB = re.compile(
    r"SLURM_(?!CONF|JWT).*|(SLURMD|SRUN|PMIX?)_.*|SBATCH_MEM_BIND.*|SUBMITIT_(EXECUTOR|FOLDER)"
    r"|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)
_ALWAYS_OURS = ("array", "output", "error", "open-mode", "signal", "wait")
_NAMED_OTHERWISE = {"time": "TIMELIMIT", "array": "ARRAY_INX", "mem": "MEM_PER_NODE"}


@contextmanager
def submitting(flags: Iterable[str]) -> Iterator[None]:
    """Hide the job that we are in, and SBATCH_* for these flags, since it overrides a script."""
    words = (_NAMED_OTHERWISE.get(flag, flag) for flag in (*flags, *_ALWAYS_OURS))
    names = {*CLUSTER_VARIABLES, *(f"SBATCH_{word.upper().replace('-', '_')}" for word in words)}
    if "SLURM_JOB_ID" in os.environ:
        names.update(filter(_OF_A_JOB.fullmatch, os.environ))
    hidden = {name: os.environ.pop(name) for name in names & os.environ.keys()}
    try:
        yield
    finally:
        os.environ.update(hidden)

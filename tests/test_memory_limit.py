"""The memory that a container or a cluster's job may still take."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from energy import machine

V2 = {
    "/proc/self/cgroup": "0::/job/step",
    "/sys/fs/cgroup/job/memory.max": "1000",
    "/sys/fs/cgroup/job/memory.stat": "anon 300\nfile 500",
    "/sys/fs/cgroup/job/step/memory.max": "max",
    "/sys/fs/cgroup/job/step/memory.stat": "anon 200",
}
V1 = {
    "/proc/self/cgroup": "5:cpuset:/other\n4:memory:/job/step\n0::/",
    "/sys/fs/cgroup/memory/job/memory.limit_in_bytes": "1000",
    "/sys/fs/cgroup/memory/job/memory.stat": "rss 0\ntotal_cache 500\ntotal_rss 300",
    "/sys/fs/cgroup/memory/job/step/memory.limit_in_bytes": "9223372036854771712",
    "/sys/fs/cgroup/memory/job/step/memory.stat": "rss 200\ntotal_rss 200",
}
V1_IN_A_CONTAINER = {  # its own group is mounted as the root
    "/proc/self/cgroup": "4:memory:/docker/abc",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
    "/sys/fs/cgroup/memory/memory.stat": "total_rss 300",
}


@pytest.mark.parametrize(
    ("files", "free"), [(V2, 700), (V1, 700), (V1_IN_A_CONTAINER, 700), ({}, 5000)]
)
def test_the_tightest_limit_counts_less_what_cannot_be_reclaimed(monkeypatch, files, free):
    monkeypatch.setattr(machine, "read_value", lambda path: files.get(Path(path).as_posix(), ""))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5000))
    assert machine.free_memory_bytes() == free

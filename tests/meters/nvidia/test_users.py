"""Whose processes are on which of 8 simulated boards, and what may be said of that."""

import os
import subprocess
import sys

import pytest

from energy.backend import Target
from energy_backends import nvidia
from energy_backends.meters.nvidia.board import Board
from energy_backends.meters.nvidia.users import Users
from fakes import nvml

STRANGER = os.getppid()
ON_HOST = 5_000_000  # an id that no process here has


@pytest.fixture
def eight_gpus(driver_here):
    driver_here(gpus=8)
    with nvidia.nvml():
        yield


@pytest.fixture(scope="module")
def launched():
    """The ids of a server and of its worker."""
    if sys.platform != "linux":
        pytest.skip("the simulated driver needs Linux")
    command = ["sh", "-c", "exec 3<&0; cat <&3 & echo $!; wait"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield server.pid, int(server.stdout.readline())


def flags(target, *metered):
    handles = nvidia.choose_boards((), [str(board) for board in metered])
    return Users(target, [Board(handle, "gpu") for handle in handles]).flags()


@pytest.mark.parametrize(
    ("worker_on", "stranger_on", "expected"),
    [
        ([2, 3], [0, 7], set()),
        ([2, 3], [3], {"other_program"}),
        ([2, 3, 4], [], {"unmetered_gpus"}),
        ([4, 5], [], {"wrong_device"}),
        ([], [2], {"wrong_device", "other_program"}),
    ],
)
def test_a_launched_server_s_workers_are_the_work(
    eight_gpus, launched, worker_on, stranger_on, expected
):
    server, worker = launched
    nvml.place(worker, *worker_on)
    nvml.place(STRANGER, *stranger_on)
    assert flags(Target("cuda", pids=(server,)), 2, 3) == expected
    assert nvidia.uuids_used_by([server]) == tuple(map(nvml.uuid, worker_on))


@pytest.mark.parametrize("hider", ["container", "wsl", "windows", "mig", "mps", "no list"])
def test_hidden_processes_are_never_called_elsewhere(eight_gpus, launched, monkeypatch, hider):
    nvml.place(ON_HOST, 2)
    {
        "container": lambda: monkeypatch.setattr(nvidia, "_HOST_PID_NAMESPACE", "another"),
        "wsl": lambda: monkeypatch.setattr("platform.release", lambda: "6-microsoft-WSL2"),
        "windows": lambda: monkeypatch.setattr(
            nvidia.machine, "sys", type("", (), {"platform": "win32"})
        ),
        "mig": lambda: monkeypatch.setenv("FAKE_NVML_MIG", "1"),
        "mps": lambda: nvml.place(launched[1], 2, kind="M"),
        "no list": lambda: monkeypatch.setenv("FAKE_NVML_LISTS", "0"),
    }[hider]()
    assert flags(Target("cuda", pids=launched[:1]), 2) == {"sharing_unknown"}
    assert nvidia.uuids_used_by(launched[:1]) == ()


def test_in_a_container_an_id_counts_only_if_all_ids_are_its_own(eight_gpus, launched, monkeypatch):
    monkeypatch.setattr(nvidia, "_HOST_PID_NAMESPACE", "another")
    target = Target("cuda", pids=launched[:1])
    nvml.place(launched[1], 5)
    assert flags(target, 2) == {"wrong_device", "sharing_unknown"}
    nvml.place(ON_HOST, 2)  # so the first id was some other process's, on the host
    assert flags(target, 2) == {"sharing_unknown"}


def test_in_a_container_more_processes_than_ours_are_sharing(eight_gpus, monkeypatch):
    monkeypatch.setattr(nvidia, "_HOST_PID_NAMESPACE", "another")
    target = Target("cuda", (nvml.uuid(2),))
    nvml.place(ON_HOST, 2)
    assert flags(target, 2) == set()
    nvml.place(ON_HOST + 1, 2, percent=0)
    assert flags(target, 2) == {"shared_device"}
    nvml.place(ON_HOST + 2, 2)
    assert flags(target, 2) == {"other_program"}


@pytest.mark.parametrize(
    ("percent", "utilisation", "expected"),
    [
        (60, 1, {"other_program"}),
        (12, 1, {"shared_device"}),
        (1, 1, set()),
        (1, 0, {"shared_device"}),
    ],
)
def test_a_graphics_process_shares_unless_it_is_known_to_rest(
    eight_gpus, monkeypatch, percent, utilisation, expected
):
    monkeypatch.setenv("FAKE_NVML_UTILISATION", str(utilisation))
    nvml.place(os.getpid(), 0)
    nvml.place(STRANGER, 0, kind="G", percent=percent)
    assert flags(Target("cuda"), 0) == expected


def test_work_that_is_not_ours_to_see_is_not_missed(eight_gpus):
    nvml.place(STRANGER, 0)
    assert flags(Target("cuda", presumed=True), 0) == {"sharing_unknown"}
    assert "wrong_device" in flags(Target("cuda", presumed=True), 1)
    assert flags(Target("any", pids=(os.getpid(),)), 1) == set()  # the command has ended


def users_of(target, board=0):
    return Users(target, [Board(nvidia.choose_boards((), [str(board)])[0], "gpu")])


@pytest.mark.parametrize("utilisation", [0, 1])
def test_a_program_that_comes_and_goes_is_seen(eight_gpus, monkeypatch, utilisation):
    monkeypatch.setenv("FAKE_NVML_UTILISATION", str(utilisation))
    nvml.place(os.getpid(), 0)
    users = users_of(Target("cuda"))
    nvml.place(STRANGER, 0)
    users.watch()
    nvml.remove(STRANGER)
    assert (users.flags(), users.flags()) == ({"other_program"}, set())


def test_in_a_container_a_process_more_than_measure_has_started_is_another_program(
    eight_gpus, monkeypatch
):
    monkeypatch.setattr(nvidia, "_HOST_PID_NAMESPACE", "another")
    nvml.place(ON_HOST, 7)
    users = users_of(Target("any", pids=(os.getpid(),), presumed=True))
    users.flags()
    nvml.place(ON_HOST + 1, 0)
    assert users.flags() == {"sharing_unknown"}
    nvml.place(ON_HOST + 2, 0)
    assert users.flags() == {"other_program"}


def test_a_program_that_only_holds_memory_is_a_background(eight_gpus):
    nvml.place(os.getpid(), 0)
    nvml.place(STRANGER, 0, percent=0)
    assert flags(Target("cuda"), 0) == {"shared_device"}


@pytest.mark.parametrize(("watts", "spoiled"), [(300, True), (120, False)])
def test_where_nobody_is_listed_a_board_that_never_rests_has_another_user(
    eight_gpus, monkeypatch, watts, spoiled
):
    monkeypatch.setenv("FAKE_NVML_LISTS", "0")
    monkeypatch.setenv("FAKE_NVML_BUSY_AT_REST", "100")  # as a worker that spins shows too
    users = users_of(Target("cuda"))
    users._tallies[nvml.uuid(0)].board.readings(0, watts, watts)
    assert ("other_program" in users.flags()) == spoiled

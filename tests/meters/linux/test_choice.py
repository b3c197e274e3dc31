"""Which of a machine's sensors are read, and what is refused."""

import os
from contextlib import closing

import pytest

from energy import machine
from energy.backend import Target, find_meter
from energy.errors import EnergyError, NoSensor, UsageError
from energy.settings import Settings
from fakes.sysfs import microjoules


def read(clock, target, meter="hwmon", **settings):
    """The watts by boundary, and the sensor."""
    with closing(find_meter(meter)(target, Settings(meter=(meter,), **settings))) as started:
        clock.sleep(0.1)
        watts, sensor = {r.rail: r.watts for r in started.poll()}, started.sensor()
        started.conditions()
    return {b: round(sum(map(watts.get, rails))) for b, rails in sensor.boundaries.items()}, sensor


def amdgpu(sysfs, bus, watts, about=None, **files):
    return sysfs.hwmon("amdgpu", f"0000:{bus}:00.0", about, power1_average=watts * 10**6, **files)


@pytest.fixture
def workstation(sysfs):
    """An APU and two cards, whose hwmon numbers are not in the order of the bus."""
    amdgpu(sysfs, "c1", 30, in1_label="vddnb")
    amdgpu(sysfs, "0b", 200, {"product_name": "AMD Instinct MI210"})
    amdgpu(sysfs, "03", 100)
    return sysfs


@pytest.mark.parametrize(
    ("target", "gpus", "watts", "flags"),
    [
        (Target("rocm", pci_addresses=("0000:0B:00.0",)), (), {"gpu": 200}, set()),
        (Target("rocm", pci_addresses=("00000000:c1:00.0",)), (), {"chip": 30}, set()),
        (Target("rocm", pci_addresses=("03:00.0", "0b:00.0")), (), {"gpu": 300}, set()),
        (
            Target("rocm", pci_addresses=("03:00.0", "0b:00.0")),
            ("0",),
            {"gpu": 100},
            {"unmetered_gpus"},
        ),
        (Target("rocm", pci_addresses=("03:00.0",)), ("1",), {"gpu": 200}, {"wrong_device"}),
        (Target("rocm"), ("0000:03:00.0", "0"), {"gpu": 100}, set()),
        (Target("cpu"), (), {"chip": 30}, set()),
        (Target("cuda"), (), {"gpu": 300, "chip": 30}, {"wrong_device"}),
        (Target("any"), (), {"gpu": 300, "chip": 30}, set()),
    ],
)
def test_the_working_card_is_metered(workstation, clock, target, gpus, watts, flags):
    found, sensor = read(clock, target, gpus=gpus)
    assert (found, sensor.flags) == (watts, flags)


def test_without_an_address_the_card_that_holds_the_model_is_metered(workstation, clock):
    target = Target("rocm", pids=(os.getpid(),))
    with pytest.raises(UsageError, match="not known which one"):
        read(clock, target)
    clients = {
        str(fd): f"drm-driver:\tamdgpu\ndrm-pdev:\t0000:{bus}:00.0\ndrm-memory-vram:\t{kib} KiB"
        for fd, (bus, kib) in enumerate([("03", 12), ("0b", 3_000_000), ("c1", 2048)])
    }
    workstation.write(f"proc/{os.getpid()}/fdinfo", **clients)
    watts, sensor = read(clock, target)
    assert watts == {"gpu": 200}
    assert sensor.columns == {
        "device": "AMD Instinct MI210",
        "device_class": "datacenter",
        "n_devices": 1,
    }


def test_a_card_that_is_not_there_or_silent_is_never_passed_over(workstation, clock):
    with pytest.raises(UsageError, match="no AMD or Intel GPU 7"):
        read(clock, Target("any"), gpus=("7",))
    with pytest.raises(NoSensor, match="--meter rapl"):
        read(clock, Target("intel"))
    amdgpu(workstation, "21", 0)
    with pytest.raises(EnergyError, match="0000:21:00 does not report"):
        read(clock, Target("rocm", pci_addresses=("0000:21:00.0",)))
    watts, sensor = read(clock, Target("any"))
    assert (watts["gpu"], sensor.flags) == (300, {"unmetered_gpus"}) and "0000:21:00" in sensor.note


def test_a_part_of_a_board_is_flagged(sysfs, clock):
    for bus, watts in (("c1", 400), ("c6", 0), ("c9", 90), ("ce", 0)):
        amdgpu(sysfs, bus, watts, {"device": "0x740c"})  # two MI250, each of two dies
    amdgpu(sysfs, "d1", 600, {"current_compute_partition": "CPX"})
    for buses, expected in [
        (["c1", "c6"], (400, set())),
        (["ce"], (90, {"mig_slice"})),
        (["d1"], (600, {"mig_slice"})),
    ]:
        watts, sensor = read(clock, Target("rocm", pci_addresses=[f"{bus}:00.0" for bus in buses]))
        assert (watts["gpu"], sensor.flags) == expected


def test_an_intel_package_alone_is_no_board(sysfs, clock):
    sysfs.hwmon("xe", energy2_input=microjoules())
    assert read(clock, Target("intel"))[0] == {"chip": 10}


def test_a_counter_that_restarts_loses_one_reading_and_invents_none(sysfs, clock):
    folder = sysfs.hwmon("xe", energy1_input=9_000_000)
    with closing(find_meter("hwmon")(Target("intel"), Settings())) as meter:
        found = []
        for count_uj in (5, 1_000_005, 10**15):
            sysfs.write(folder, energy1_input=count_uj)
            clock.sleep(0.1)
            found += [reading.watts for reading in meter.poll()]
        assert (found, meter.sensor().dropped) == ([pytest.approx(10)], 2)


def test_thor_s_input_is_a_boundary_of_its_own(sysfs, clock):
    sysfs.ina3221("2-0040", VDD_GPU=4, VDD_CPU_SOC_MSS=2, VIN_SYS_5V0=1)
    sysfs.hwmon("ina238", "2-0044", power1_input=85_000_000)
    assert read(clock, Target("cuda"))[0] == {"module": 70, "system": 85}


def test_sensors_that_might_overlap_are_not_added_up(sysfs, clock):
    sysfs.ina3221("1-0040", RAIL_A=1, RAIL_B=1)
    for n in range(2):
        sysfs.hwmon("power_meter", f"ACPI000D:0{n}", power1_average=300_000_000)
    with pytest.raises(NoSensor):
        read(clock, Target("any"))


def test_grace_s_modules_are_counted_without_their_parts(sysfs, clock):
    for socket in range(2):
        for part, watts in (("Module", 500), ("Grace", 90), ("CPU", 60), ("SysIO", 5)):
            files = {"power1_oem_info": f"{part} Power Socket {socket}"}
            sysfs.hwmon("power_meter", f"{part}{socket}", power1_average=watts * 10**6, **files)
    assert read(clock, Target("cuda"))[0] == {"module": 1000}


@pytest.mark.parametrize(
    ("interval_ms", "boundaries"), [(1000, ["gpu", "wall"]), (300_000, ["gpu"])]
)
def test_a_slow_server_meter_does_not_hold_up_a_card(sysfs, clock, interval_ms, boundaries):
    files = {"power1_average": 700_000_000, "power1_average_interval": interval_ms}
    sysfs.hwmon("power_meter", "ACPI000D:00", **files)
    assert read(clock, Target("cuda"))[1].shortest_window_s == 4 * interval_ms / 1000
    amdgpu(sysfs, "03", 100)
    assert list(read(clock, Target("rocm"))[0]) == boundaries


@pytest.mark.parametrize(
    ("files", "online", "cause"),
    [
        ({"scope": "Device", "power_now": 1}, 0, "no battery"),
        ({"status": "Charging", "power_now": 9_000_000}, 0, "only while it discharges"),
        ({"power_now": 9_000_000}, 1, "only while it discharges"),  # a charger that is too weak
        ({"capacity": 80}, 0, "neither its power nor its current"),
        ({"power_now": 9_000_000}, 0, "no new, plausible reading"),
    ],
)
def test_a_battery_that_cannot_serve_is_refused(sysfs, clock, files, online, cause):
    sysfs.battery(**files)
    sysfs.charger(online)
    with pytest.raises(EnergyError, match=cause):
        read(clock, Target("cpu"), "battery")


def test_a_mouse_s_battery_makes_no_laptop(sysfs):
    sysfs.battery("hidpp_battery_0", scope="Device", capacity=55)
    assert machine.device_class("AMD Ryzen 9 7950X") == "desktop"
    assert machine.MachineWatch(Target("cuda")).conditions().flags == set()
    sysfs.battery()
    assert machine.device_class("AMD Ryzen 9 7950X") == "laptop"
    assert machine.device_class("NVIDIA H100", here=False) == "datacenter"
    assert machine.MachineWatch(Target("cuda")).conditions().flags == {"on_battery"}


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("datacenter", "NVIDIA H20, AMD Instinct MI300X, MI300X, NVIDIA GH200 480GB, NVIDIA L40S"),
        ("datacenter", "NVIDIA RTX PRO 6000 Blackwell Server Edition, NVIDIA A100-SXM4-80GB"),
        ("datacenter", "NVIDIA B300, Intel Data Center GPU Max 1100, AMD EPYC 9654, NVIDIA A2"),
        ("desktop", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition, NVIDIA RTX A400"),
        ("desktop", "NVIDIA GeForce RTX 4090, NVIDIA GB10, Intel Arc Pro A40, Apple M4 Max"),
        ("laptop", "NVIDIA GeForce RTX 4090 Laptop GPU, GeForce RTX 2080 with Max-Q Design"),
    ],
)
def test_a_device_s_name_gives_its_class(expected, names):
    assert {machine.device_class(name, here=False) for name in names.split(", ")} == {expected}

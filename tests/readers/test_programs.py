"""The logs of other programs, as they write them."""

from pathlib import Path

import pytest
from pytest import approx

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize(
    ("file", "meter", "boundary", "joules"),
    [
        ("tegrastats_orin.log", "tegrastats", "module", 55),
        ("turbostat_per_cpu.txt", "turbostat", "chip", 880),
        ("smi_default_screen.log", "nvidia-smi screen", "gpu", 395),
        ("gpuz_board_and_chip.txt", "GPU-Z", "gpu", 395),
        ("power_gadget_footer.csv", "Intel Power Gadget", "chip", 126),
        ("energibridge_counter.csv", "EnergiBridge", "chip", 60),
        ("codecarbon_emissions.csv", "CodeCarbon", "module", 14256),
    ],
)
def test_a_known_format_is_named_and_needs_no_column(integrate, file, meter, boundary, joules):
    result = integrate(CASES / file, *["--period", 5] * (meter == "turbostat"))
    assert (result["meter"], result["boundary"]) == (meter, boundary)
    assert result["joules"] == approx(joules)
    assert ("estimated" in result["flags"]) == (meter == "CodeCarbon")


@pytest.mark.parametrize(
    "rails",
    [
        "VDD_IN {}mW/9mW VDD_CPU_GPU_CV 700mW/9mW VDD_SOC 900mW/9mW",
        "VDD_IN {}mW VDD_CPU_GPU_CV 700mW VDD_SOC 900mW",
        "POM_5V_IN {}/9 POM_5V_GPU 700/9 POM_5V_CPU 900/9",
    ],
)
def test_a_jetsons_input_is_already_the_total(integrate, refusal, rails):
    start = "RAM 929/7620MB (lfb 1x4MB) SWAP 0/3810MB CPU [1%@729,off] GR3D_FREQ 0% cpu@44C "
    log = "".join(start + rails.format(5000 + 1000 * t) + "\n" for t in range(5))
    result = integrate(log, "--period", 1)
    assert (result["joules"], result["flags"]) == (approx(28), [])
    assert "overlaps" in refusal(log, "--column", 1, "--column", 2)


def test_the_memory_rail_of_an_agx_orin_lies_inside_another(integrate):
    log = (CASES / "tegrastats_orin.log").read_text()
    more = log.replace("\n", " NC 0mW/0mW VDDQ_VDD2_1V8AO 500mW/500mW\n")
    assert integrate(more)["joules"] == approx(55)


def test_turbostat_with_times_joules_and_memory(integrate, refusal):
    log = "turbostat version 2024.05.10\nTime_Of_Day_Seconds\tBusy%\tPkg_J\tCor_J\tRAM_J\n"
    log += "".join(f"175368960{2 * t}.25\t9.00\t{80 + t}.00\t50.00\t4.00\n" for t in range(4))
    result = integrate(log)
    assert (result["joules"], result["seconds"], result["flags"]) == (approx(326), approx(8), [])
    assert integrate(log, "--boundary", "module")["joules"] == approx(342)
    assert "overlaps" in refusal(log, "--column", "Pkg_J", "--column", "Cor_J")
    unmarked = "Busy%\tPkgWatt\n9.00\t40.00\n9.00\t40.00\n9.00\n" * 3
    assert "--Summary" in refusal(unmarked)


def test_nvidia_smi_q_counts_each_gpus_draw_and_no_limit(integrate):
    gpu = """
GPU 00000000:0{n}:00.0
    GPU Power Readings
        Average Power Draw                : {watts:.2f} W
        Instantaneous Power Draw          : {watts:.2f} W
        Current Power Limit               : 700.00 W
    Power Samples
        Avg                               : 1.00 W
    GPU Memory Power Readings
        Average Power Draw                : 30.00 W
    Module Power Readings
        Average Power Draw                : N/A
"""
    log = "".join(
        f"\n==============NVSMI LOG==============\n\nTimestamp    : Sat Mar 14 10:00:0{t} 2026\n"
        + "".join(gpu.format(n=n, watts=100 * n + 10 * t) for n in (1, 2))
        for t in range(5)
    )
    result = integrate(log)
    assert (result["joules"], result["meter"], result["flags"]) == (1360, "nvidia-smi -q", [])


def test_a_log_copied_from_a_terminal_or_a_web_page(integrate):
    log = (CASES / "smi_default_screen.log").read_text()
    copied = log.replace("0  Some", "0\xa0\xa0Some").replace("20W", "\x1b[1m20W\x1b[0m")
    assert integrate(copied.replace("\n", "\r"))["joules"] == approx(395)


def test_gpu_z_may_pad_its_lines_with_nul_bytes(integrate):
    log = (CASES / "gpuz_board_and_chip.txt").read_bytes()
    for padded in (log.replace(b"\r\n", b"\0" * 90 + b"\r\n"), log.replace(b"\n", b"\n\0\0")):
        result = integrate(padded)
        assert (result["joules"], result["flags"]) == (approx(395), [])


def test_power_gadgets_counter_starts_at_zero(integrate):
    column = ("--column", "Cumulative Processor Energy_0(Joules)")
    assert integrate(CASES / "power_gadget_footer.csv", *column)["joules"] == approx(126)


def test_codecarbons_later_rows_of_a_run_include_the_earlier(integrate, refusal):
    header = "timestamp,project_name,run_id,duration,gpu_power,gpu_energy,energy_consumed,pue\n"
    rows = [
        ("10:00:10", "a", 10, 0.001),
        ("10:00:20", "a", 20, 0.002),
        ("10:00:50", "b", 30, 0.004),
    ]
    log = header + "".join(f"2026-03-14T{t},x,{r},{s},1,{e},{2 * e},2\n" for t, r, s, e in rows)
    result = integrate(log, "--boundary", "gpu")
    assert (result["joules"], result["seconds"], result["flags"][:1]) == (10800, 50, [])
    assert "overlaps" in refusal(log.replace("10:00:50", "10:00:30"))

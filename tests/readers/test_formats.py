"""Each format, on small logs whose energy is known in closed form."""

import json
import plistlib
from datetime import datetime
from pathlib import Path

import pytest
from pytest import approx

SMI_HEADER = "timestamp, index, power.draw [W], power.limit [W]\n"


def smi(seconds=10, header=SMI_HEADER, row="{stamp}, {gpu}, {watts:.2f} W, 700.00 W\n", each=""):
    """GPU 0 ramps from 100 W by 10 W a second, and GPU 1 from 300 W: 1,500 J and 3,500 J."""
    return header + "".join(
        each * (gpu == 0 and t > 0)
        + row.format(
            stamp=f"2025/07/28 08:00:{t:02}.{3 * gpu:03}", gpu=gpu, watts=100 + 200 * gpu + 10 * t
        )
        for t in range(seconds + 1)
        for gpu in (0, 1)
    )


def table(header, cells, times=None):
    times = range(len(cells)) if times is None else times
    return header + "\n" + "".join(f"{t},{cell}\n" for t, cell in zip(times, cells, strict=True))


@pytest.mark.parametrize(
    "log",
    [
        smi(),
        smi(each=SMI_HEADER),
        smi(row="{stamp}, {gpu}, {watts:.2f}, 700.00\n"),
        smi(header="", row="{stamp}, {gpu}, 55 %, {watts:.2f} W\n"),
        smi(header="", row="{stamp}, GPU-0123abc{gpu}-aa, {watts:.2f} W\n"),
        smi(header="timestamp, power.draw [W]\n", row="{stamp}, {watts:.2f} W\n"),
        smi(header="timestamp, name, power.draw [W]\n", row="{stamp}, H100, {watts:.2f} W\n"),
    ],
    ids=["plain", "repeated", "nounits", "noheader", "uuid", "no index", "equal names"],
)
def test_gpus_of_nvidia_smi_are_shown_and_added_up(integrate, log):
    result = integrate(log, "--tokens", 1000)
    assert [rail["joules"] for rail in result["rails"]] == approx([1500, 3500])
    assert (result["joules"], result["j_per_token"]) == approx((5000, 5))
    assert (result["boundary"], result["flags"]) == ("gpu", [])


def test_one_gpu_can_be_chosen(integrate, refusal):
    assert integrate(smi(), "--device", 1)["joules"] == approx(3500)
    assert "'0', '1'" in refusal(smi(), "--device", 2)


def test_bare_columns_without_a_header_are_chosen_by_number(integrate, refusal):
    log = smi(header="", row="{stamp}, {gpu}, 61, {watts:.2f}\n")
    assert "--column" in refusal(log)
    assert integrate(log, "--column", 4)["joules"] == approx(5000)


def test_three_readings_of_one_board_are_never_added(integrate, refusal):
    header = "timestamp, power.draw [W], power.draw.instant [W], module.power.draw.instant [W]"
    times = [f"2025/07/28 08:00:{t / 10:06.3f}" for t in range(41)]
    log = table(header, [f"{100 + t}, {110 + t}, {200 + t}" for t in range(41)], times)
    result = integrate(log)
    assert result["joules"] == approx(480)
    assert [rail["counted"] for rail in result["rails"]] == [True, False, False]
    assert integrate(log, "--boundary", "module")["joules"] == approx(880)
    assert "overlaps" in refusal(log, "--column", "power.draw", "--column", "power.draw.instant")
    assert "not wall" in refusal(log, "--boundary", "wall")
    second = ("--from", 1, "--to", 2)
    assert integrate(log, *second)["flags"] == ["short_window"]
    assert integrate(log, *second, "--column", "power.draw.instant")["flags"] == []


def test_dmon_needs_its_period_unless_it_is_stamped(integrate, refusal):
    heading = "# gpu    pwr  gtemp\n# Idx      W      C\n"
    rounds = [f"    0    {100 + t}     40\n    1    {200 + t}      -\n" for t in range(7)]
    log = heading + "".join(rounds[:4]) + heading + "".join(rounds[4:])
    assert "--period" in refusal(log)
    result = integrate(log, "--period", 5)
    assert (result["joules"], result["flags"]) == (approx(30 * 306), [])
    stamped = "#Date       Time        gpu   pwr\n#YYYYMMDD   HH:MM:SS    Idx     W\n" + "".join(
        f" 20250728   08:00:{2 * t:02}      0   {100 + t}\n" for t in range(7)
    )
    result = integrate(stamped)
    assert (result["joules"], result["flags"]) == (approx(12 * 103), [])


def test_mlperf_channels_are_not_added_to_their_total(integrate):
    log = "".join(
        f"Time,03-04-2025 10:00:0{t}.000,Watts,{900 + 2 * t}.0,Volts,-1.0,Mark,x,"
        f"Ch1,Watts,{400 + t}.0,Ch2,Watts,{500 + t}.0\n"
        for t in range(6)
    )
    result = integrate(log)
    assert (result["joules"], result["boundary"]) == (approx(4525), "wall")
    assert [rail["joules"] for rail in result["rails"]] == approx([4525, 2012.5, 2512.5])
    assert result["from"].startswith("2025-03-04")


def test_hwinfo_asks_for_a_column_and_keeps_its_footer_to_itself(integrate, refusal):
    header = 'Date,Time,"CPU Package Power [W]","PL1 Power Limit [W]","GPU Power [W]","T [°C]",\n'
    rows = [f"1.8.2025,14:0:{t}.5,{20 + t}.000,45.0,{50 + t}.000,60,\n" for t in range(11)]
    log = (header + "".join(rows) + header + ",,Drive (SERIAL1),,,,\n").encode("cp1252")
    message = refusal(log)
    assert "'CPU Package Power [W]', 'GPU Power [W]'" in message and "--column" in message
    result = integrate(log, "--column", "gpu power")
    assert (result["joules"], result["boundary"], result["flags"]) == (approx(550), "gpu", [])
    assert result["from"].startswith("2025-08-01") and "SERIAL" not in json.dumps(result)
    both = integrate(log, "--column", "GPU Power [W]", "--column", "CPU Package Power")
    assert (both["joules"], both["boundary"]) == (approx(800), None)


def test_columns_of_one_name_are_chosen_by_number(integrate, refusal):
    log = table("time_s,Power [W],Power [W]", ["1,10", "1,20", "1,30"])
    assert "2, 3" in refusal(log, "--column", "Power [W]")
    assert integrate(log, "--column", 3)["joules"] == approx(40)


def test_a_column_for_each_gpu_adds_up(integrate):
    log = table("time_s,gpu0_power_w,gpu1_power_w", ["10,20", "30,40"])
    assert integrate(log)["joules"] == approx(50)


def test_other_devices_may_overlap_so_they_must_be_chosen(integrate, refusal):
    log = table("t,sensor,watts", ["rack,500", "server,300"] * 3, [0, 0, 1, 1, 2, 2])
    assert "--device" in refusal(log)
    assert integrate(log, "--device", "server")["joules"] == approx(600)


def test_rows_that_share_a_stamp_may_be_one_device_or_two(integrate, refusal):
    log = table("time_s,power_w", [100, 300] * 6, [t // 2 for t in range(12)])
    assert "2 at a time" in refusal(log) and "--devices 2" not in refusal(log)
    assert integrate(log, "--devices", 1)["joules"] == approx(5.5 * 200)
    assert integrate(log, "--devices", 2)["joules"] == approx(2000)


@pytest.mark.parametrize("stamped", [True, False])
def test_gpus_that_only_their_readings_tell_apart_are_not_averaged(integrate, refusal, stamped):
    watts = [f"{100 + 200 * (t % 2) + t // 2:.2f} W" for t in range(42)]
    log, period = "power.draw [W]\n" + "\n".join(watts) + "\n", ("--period", 0.1)
    if stamped:  # so evenly that no query's rows stand together
        times = [f"2025/07/28 08:00:{t / 20:06.3f}" for t in range(42)]
        log, period = table("timestamp, power.draw [W]", watts, times), ()
    assert "like 2 GPUs" in refusal(log, *period)
    assert integrate(log, *period, "--devices", 2)["joules"] == approx(2 * (110 + 310))


def test_a_log_that_names_no_gpu_says_that_it_counts_one(integrate):
    log = "power.draw [W]\n" + "".join(f"{300 + t}.00 W\n" for t in range(21))
    assert "--devices" in " ".join(integrate(log, "--period", 1)["notes"])
    assert integrate(log, "--period", 1, "--devices", 1)["notes"] == []


def test_row_numbers_and_loads_are_not_taken_for_devices(integrate):
    log = table("index,time_s,gpu,power_w", [f"{t},{97 + t % 2 * 2},{10 * t}" for t in range(11)])
    assert integrate(log)["joules"] == approx(500)


def test_powermetrics_sums_its_intervals(integrate):
    records = (
        {
            "elapsed_ns": 10**9,
            "timestamp": datetime(2025, 7, 28, 8, 0, t),
            "processor": {"cpu_energy": 2000 + t, "gpu_energy": 5000, "ane_energy": 0},
        }
        for t in range(3)
    )
    log = b"\0".join(map(plistlib.dumps, records))
    result = integrate(log)
    assert (result["joules"], result["boundary"], result["flags"]) == (approx(21.003), "chip", [])
    assert integrate(log, "--column", "gpu", "--from", 0.5)["joules"] == approx(12.5)
    text = "".join(
        f"*** Sampled system activity (Mon Jul 28 08:00:0{2 * t} 2025 +0200) (2000.00ms elapsed) "
        "***\nCPU Power: 1500 mW\nGPU Power: 500 mW\nANE Power: 0 mW\n"
        for t in range(3)
    )
    assert integrate(text.encode("utf-16"))["joules"] == approx(12)


def test_macmon_offers_its_boundaries(integrate, refusal):
    watts = {"cpu_power": 2, "gpu_power": 5, "ane_power": 0, "ram_power": 1, "sys_power": 20}
    log = "".join(
        json.dumps({"timestamp": f"2025-07-28T08:00:0{t}+00:00"} | watts) + "\n" for t in range(5)
    )
    for boundary, joules in {"chip": 28, "module": 32, "system": 80}.items():
        assert integrate(log, "--boundary", boundary)["joules"] == approx(joules)
    assert "--boundary chip or module or system" in refusal(log, "--boundary", "wall")
    assert "includes the other" in refusal(log, "--column", "system", "--column", "gpu")


def test_macmons_lumps_of_energy_are_spread_over_their_time(integrate):
    stamps = (f"2025-07-28T08:00:{t / 2:04.1f}+00:00" for t in range(13))
    records = (
        {"timestamp": stamp, "cpu_power": 0 if t % 4 else 80, "gpu_power": 0, "ane_power": 0}
        for t, stamp in enumerate(stamps)
    )
    log = "".join(json.dumps(record) + "\n" for record in records)
    assert integrate(log, "--from", 2, "--to", 3)["power_w"] == approx(20)


def test_a_short_gap_is_bridged_and_a_long_one_left_out(integrate):
    short = [*range(10), *range(17, 27)]
    result = integrate(table("time_s,power_w", [100 + t for t in short], short))
    assert (result["joules"], result["flags"]) == (approx(26 * 113), ["gap"])
    assert "8.0 s and 904 J" in result["notes"][0]
    long = [*range(10), *range(1000, 1010)]
    log = table("time_s,power_w", [100 + t % 10 for t in long], long)
    result = integrate(log)
    assert (result["joules"], result["seconds"]) == approx((18 * 104.5, 18))
    assert result["flags"] == ["gap"] and "left out" in result["notes"][0]
    assert integrate(log, "--to", 9)["flags"] == []


def test_a_gpu_that_stops_reporting_is_a_gap_and_not_zero(integrate):
    lines = smi(20).splitlines(keepends=True)
    log = "".join(
        line[:28] + "[N/A], 700.00 W\n" if i > 22 and i % 2 == 0 else line
        for i, line in enumerate(lines)
    )
    result = integrate(log)
    assert [rail["power_w"] for rail in result["rails"]] == approx([200, 350])
    assert result["flags"] == ["gap"]


def test_frozen_readings_are_flagged_where_they_touch_the_window(integrate):
    log = table("time_s,power_w", [46.19 if t > 50 else t for t in range(100)])
    assert integrate(log)["flags"] == ["frozen"]
    assert integrate(log, "--to", 40)["flags"] == []
    assert integrate(table("time_s,power_w", [0] * 6))["flags"] == ["frozen"]


def test_impossible_readings_are_dropped_by_line(integrate):
    result = integrate(smi().replace("150.00", "11000.00").replace("320.00", "-1.00"))
    assert (result["joules"], result["flags"]) == (approx(5000), ["dropped_readings"])
    assert "2, first in line 7" in result["notes"][0]


def test_a_header_that_changes_is_refused(refusal):
    other = "timestamp, index, power.limit [W], power.draw [W]\n"
    assert "line 24 is a header with other columns" in refusal(smi() + smi(header=other))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (bytes(range(256)) * 9, "not a text file"),
        (b"PK\x03\x04workbook", "Save the table as CSV"),
        (b"\x1f\x8b\x08", "compressed"),
        ("It was 1 of those days when the power went out.\nAll 3 of us left.\n", "not a power log"),
        ('{"power": 3}', "no times"),
        ('{"power": 3}\n{"power": \n{"power": 3}\n', "not valid JSON"),
        ("# HELP watts Power.\nwatts 3\n", "Prometheus"),
        ("time_s,power_w\n", "no rows"),
        ("time_s,power_w\n0,5\n", "no two readings"),
        ("time_s,energy\n0,5\n1,6\n", "no column of power"),
        ("time_s,power_w\n0,12,5\n1,13,5\n", "decimal commas"),
        ("time_s,Power (dBm)\n0,12\n1,13\n", "no column of power"),
        ("time_s,Power (0.1 W)\n0,12\n1,13\n", "no column of power"),
        (smi(header="", row="{stamp}, [N/A], 700.00 W\n"), "--column"),
        (smi(header="", row="{stamp}, 6{gpu}\n"), "--column"),
        ("time,power_w\nnoon,5\nlater,6\n", "'noon'"),
        ('time_s,power_w\n0,5\n1,"6\n2,7\n', "line 3"),
        (Path("absent.csv"), "Cannot read"),
        (Path(), "is a folder"),
    ],
)
def test_what_is_no_log_is_refused_with_its_cause(refusal, content, cause):
    assert cause in refusal(content)


def test_a_log_past_the_limits_is_refused(refusal, monkeypatch):
    monkeypatch.setattr("energy.readers.logs.read.MOST_ROWS", 10)
    assert "more than 10 rows" in refusal(smi())
    monkeypatch.setattr("energy.readers.logs.read.MOST_BYTES", 100)
    assert "the limit for a log" in refusal(smi())


@pytest.mark.parametrize(
    "options",
    [
        *(["--period", value] for value in (0, "nan")),
        *(["--zone", value] for value in ("Mars/Olympus", "../etc", "+25")),
        ["--boundary", "rack"],
        ["--column", "index,"],
        ["--from", "soon"],
        ["--from", 5, "--to", 2],
        ["--tokens", 0],
        ["--plot", "plot.doc"],
    ],
)
def test_wrong_options_are_wrong_usage(cli, options):
    Path("log.csv").write_text(smi().replace("index", "uuid"))
    assert cli("integrate", "log.csv", *options).returncode == 2


def test_people_see_the_columns_each_device_and_the_total(cli):
    Path("log.csv").write_text(smi().replace(", 0, ", ", a\x1b[2J, "))
    shown = cli("integrate", "log.csv", "--tokens", 100, "--plot", "power.svg").stdout
    for part in ("power from power.draw", "gpu1", "3,500", "5,000 J in 10.0 s", "50.0 J per token"):
        assert part in shown
    assert "\x1b" not in shown and max(map(len, shown.splitlines())) <= 80
    assert "<svg" in Path("power.svg").read_text(encoding="utf-8")
    assert cli("integrate", "log.csv", "--format", "csv").stdout.splitlines() == [
        "joules,seconds,power_w,meter,boundary,flags",
        "5000,10,500,nvidia-smi CSV,gpu,",
    ]

"""Units, counters, series and the order of time: what is not explained is refused."""

import pytest
from pytest import approx


def table(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "watts"),
    [
        *((name, 1) for name in ("Power (avg)", "J/s", "Power [W] at 230 V", "Power (1 min avg)")),
        *((name, 1e-3) for name in ("power_mw", "powermW", "POWER_MW", "MilliWatts", "P (mWatts)")),
        *((name, 1e3) for name in ("power_w [kW]", "Watts (kilo-watt)", "Leistung in KW")),
        ("Power (MW)", 1e6),
    ],
)
def test_a_stated_unit_of_power_counts(integrate, name, watts):
    log = table(f"time_s,{name}", [(t, f"{(300 + t) / watts:.8f}") for t in range(5)])
    result = integrate(log)
    assert (result["joules"], result["flags"]) == (approx(1208), [])


@pytest.mark.parametrize(
    "name",
    ["power_w [dBm]", "Power (A)", "Power (W x 10)", "Power (BTU/h)", "Power cap (W)", "PL1 [W]"],
)
def test_other_units_and_limits_are_no_power(refusal, name):
    assert "no column of power" in refusal(table(f"time_s,{name}", [(0, 5), (1, 6)]))


@pytest.mark.parametrize(
    ("name", "joules"),
    [("energy_uj", 1e-6), ("Watt hours", 3600), ("Power (W*h)", 3600), ("Total (kWh)", 3.6e6)],
)
def test_a_counter_is_differenced(integrate, name, joules):
    log = table(
        f"time_s,{name}", [(t, f"{(9000 + 300 * t + t * t) / joules:.12f}") for t in range(5)]
    )
    assert integrate(log)["joules"] == approx(1216)
    assert integrate(log, "--column", name, "--from", 1, "--to", 2)["joules"] == approx(303)


def test_a_counter_may_restart_but_energy_by_the_row_is_no_counter(integrate, refusal):
    counts = [(t, 100 * (t % 20) + t) for t in range(40)]
    result = integrate(table("time_s,energy_j", counts))
    assert (result["power_w"], result["seconds"]) == (approx(101), 39)
    assert "wraps or restarts: 1, first in line 22" in result["notes"][0]
    each = table("time_s,energy_j", [(t, 300 + t % 3) for t in range(40)])
    assert "does not count up" in refusal(each)
    bare = table("time_s,Energy", counts)
    assert "may be power or energy" in refusal(bare, "--column", "Energy")


def test_a_coarse_counter_needs_a_long_window(integrate):
    log = table("time_s,energy_kwh", [(t, t // 120 / 100) for t in range(1201)])
    assert integrate(log)["power_w"] == approx(300)
    assert integrate(log, "--from", 100, "--to", 130)["flags"] == ["short_window"]


@pytest.mark.parametrize(
    ("header", "watts", "likely"),
    [
        ("time_s,power.draw [W]", 6500, "in milliwatts, or the sum of several"),
        ("time_s,GPU power (W)", 0.3, "in kilowatts"),
        ("time_s,power", 65000, "in milliwatts"),
        ("time_s,Power (MW)", 65000, "in milliwatts"),
    ],
)
def test_power_that_no_device_draws_is_flagged_with_the_likely_unit(
    integrate, header, watts, likely
):
    result = integrate(table(header, [(t, watts * (1 + t / 100)) for t in range(5)]))
    assert result["flags"] == ["implausible_power"] and likely in " ".join(result["notes"])


def test_a_device_that_joins_far_down_is_still_told_apart(integrate, refusal):
    rows = [(t, "a", 300 + t % 7) for t in range(1000)] + [
        (t + 0.5, "b", 50) for t in range(995, 999)
    ]
    log = table("time_s,Netzteil,power_w", sorted(rows))
    assert "'Netzteil'" in refusal(log)
    assert integrate(log, "--device", "b")["joules"] == approx(150)


def test_gpus_of_two_machines_under_an_unknown_column_are_not_averaged(integrate, refusal):
    rows = [(t + m / 3, f"m{m}", gpu, 100 + t) for t in range(9) for m in (0, 1) for gpu in (0, 1)]
    log = table("time_s,Rechner,gpu_index,power_w", rows)
    assert "'Rechner'" in refusal(log)
    assert integrate(log, "--devices", 4)["power_w"] == approx(416)


def test_a_row_of_totals_or_without_a_name_is_no_further_gpu(integrate, refusal):
    rows = [(t, gpu, 100 + t) for t in range(20) for gpu in (0, 1)]
    totals = sorted(rows + [(t, "all", 200 + 2 * t) for t in range(20)], key=lambda row: row[0])
    assert "'all'" in refusal(table("time_s,gpu_id,power_w", totals))
    rows[4], rows[30] = (2, "", 102), (15, "", 115)
    result = integrate(table("time_s,gpu_id,power_w", rows))
    assert (result["power_w"], result["flags"]) == (approx(219), ["dropped_readings"])


@pytest.mark.parametrize("top", ["All values in kW\ntime_s,power,x", "time_s,power,unit"])
def test_a_unit_that_stands_elsewhere_is_not_ignored(integrate, refusal, top):
    log = table(top, [(t, 2 + t, "kW") for t in range(3)])
    assert "`power (kW)`" in refusal(log)
    assert integrate(log.replace("power", "power (kW)"))["joules"] == approx(6000)


def test_a_phase_or_a_marker_is_no_device(integrate):
    rows = [(t, ("idle", "load")[t // 5 % 2], 100 + t) for t in range(41)]
    assert integrate(table("time_s,phase,power_w", rows))["joules"] == approx(4800)


def test_an_unnamed_device_that_joins_is_refused(refusal):
    rows = [(t, 300 + t) for t in range(20)] + [(t, 100) for t in range(12, 20)]
    assert "2 at a time here and 1" in refusal(table("time_s,power_w", sorted(rows)))


def test_time_that_goes_back_a_little_is_not_sorted(refusal):
    log = table("time_s,power_w", [(t, 100 + t) for t in (0, 1, 2, 4, 3, 5, 6, 7, 8)])
    assert "line 6: the time goes back by 1 s in 'time_s'" in refusal(log)


def test_stamped_runs_are_no_readings(integrate, refusal):
    rows = [(f"2025-07-28 08:0{t}:00", 10 + t, 100) for t in range(4)]
    log = table("timestamp,duration_s,avg_power_w", rows)
    assert "whole runs" in refusal(log)
    assert integrate(log, "--time-column", "none")["joules"] == approx(4600)


def test_a_window_inside_a_gap_is_flagged_or_refused(integrate, refusal):
    def log(hole_s):
        return table("time_s,power_w", [(t + hole_s * (t > 9), 100 + t) for t in range(20)])

    assert "gap" in integrate(log(30), "--from", 20, "--to", 20.9)["flags"]
    assert "lies in a gap" in refusal(log(100), "--from", 20, "--to", 20.9)


def test_a_small_last_reading_without_a_line_end_is_kept(integrate):
    assert integrate("time_s,power_w\n0,300\n1,300\n2,20")["joules"] == approx(460)


def test_devices_that_threads_poll_unevenly_are_not_averaged(integrate, refusal):
    first = [0.055, 0.114, 0.255, 0.384, 0.479, 0.555, 0.671, 0.709]
    second = [0.078, 0.128, 0.202, 0.356, 0.405, 0.582, 0.669, 0.714]
    rows = [(t, "a", 300) for t in first] + [(t, "b", 100) for t in second]
    log = table("time_s,Netzteil,power_w", sorted(rows))
    assert "'Netzteil'" in refusal(log)
    assert integrate(log, "--device", "a", "--device", "b")["power_w"] == approx(400)


def test_a_phase_of_one_gpu_among_blocks_of_gpus_is_no_device(integrate):
    rows = [(t, "idle" if t < 6 else "load", 8, 300 + t) for t in range(9)]
    rows += [(t, "load", 2, 100 + t) for t in range(9)]
    assert integrate(table("time_s,phase,card,power_w", rows))["joules"] == approx(3264)

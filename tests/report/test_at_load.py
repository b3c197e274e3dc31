"""`--rate` on `energy report` and `energy compare`."""

import io
import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import energy
from energy import analysis
from energy.settings.batches import parse_rates
from fakes import traffic
from fakes.arrivals import MACHINES, Machine

MAC, RTX, H100 = "m5-pro-qwen2.5-7b", "rtx-5070-ti-laptop-qwen2.5-7b-p64", "h100-sxm-qwen3-8b-700w"
LOAD = ("--rate", "2/min", "--new-tokens", 500)
PAGE = (Path(__file__).parents[2] / "docs/hardware.md").read_text(encoding="utf-8")


@pytest.fixture
def document(cli):
    def call(*arguments):
        done = cli(*arguments, "--format", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return call


def saved(table, name="a"):
    table.to_csv(f"{name}.csv", index=False)
    return f"{name}.csv"


def test_the_buyers_question_is_answered_in_under_25_lines_as_the_manual_shows(cli):
    command, shown = re.search(r"```console\n\$ (.*?[^\\])\n(.*?)```", PAGE, re.DOTALL).groups()
    words = shlex.split(command.replace("\\\n", ""))[1:]
    assert {MAC, RTX, H100} < set(words)
    assert cli(*words).stdout == shown
    assert len(shown.splitlines()) < 25
    for text in ("Predicted", "Not like for like", "Model, precision and engine", "B left out"):
        assert text in shown


def test_json_and_csv_have_a_predicted_row_for_each_run_and_rate(document, cli):
    command = ("compare", RTX, H100, "--rate", "100/h,2/min", "--rate", 0.5, "--idle-w", 123)
    found = document(*command, "--price-per-kwh", 0.3, "--pue", 1.5)
    rows = pd.DataFrame(found["at_load"])
    assert list(rows["run_id"]) == [RTX] * 3 + [H100] * 3
    assert list(rows["rate_per_s"]) == approx([1 / 36, 1 / 30, 0.5] * 2)
    assert list(rows["idle_w"]) == [21.729] * 3 + [123] * 3
    assert rows["flags"].str.contains("predicted").all()
    kwh = rows["j_per_request"] * rows["rate_per_s"] * 730 / 1000 * 1.5
    assert list(rows["cost_per_month"]) == approx(list(0.3 * kwh))
    there = analysis.at_load(RTX, H100, rate=found["break_even_rate_per_s"] * 1.01, idle_w=123)
    assert there["j_per_token"][0] > there["j_per_token"][1]
    assert found["break_evens"][0]["cheaper_above"] == H100
    table = pd.read_csv(io.StringIO(cli(*command, "--format", "csv").stdout))
    assert list(table["j_per_token"]) == approx(list(rows["j_per_token"]))


def test_the_break_even_is_a_sentence_and_a_point_on_the_plot(said):
    a = MACHINES["one slot"].sweep("a")
    b = Machine(lambda n: 0.02, lambda n: 100, 80, 1).sweep("<b>$x$")
    text = said("compare", saved(a), saved(b, "b"), *LOAD[:3], 100, "--html", "page.html")
    assert "break even at about 6 requests a minute: with less traffic A is cheaper" in text
    page = Path("page.html").read_text(encoding="utf-8")
    assert "birth-death chain" in page and "Predicted from other loads" in page
    assert "PREDICTED" in page and "<b>$x$" not in page
    [axes] = analysis.plot_load(a, b, new_tokens=100, rate="2/min").axes
    assert [(one.get_text(), one.xy[0]) for one in axes.texts] == [
        ("break-even:\n6 a minute", approx(6))
    ]
    assert axes.lines[2].get_xydata()[0] == approx([2, (30 + 270 / 15) * 30 / 100])
    never = said("compare", "a.csv", "b.csv", *LOAD, "--idle-w", "own,10")
    assert "never break even: B takes less at every rate" in never


def test_without_a_rate_compare_says_that_the_machines_are_full(said):
    text = said("compare", MAC, "h100-llama3.1-8b")
    assert "assumes machines that are always busy" in text
    assert "A at batch 16 costs 1.36× as much as on B at batch 512" in text and "--rate" in text


def test_apples_chip_is_not_like_another_makers(said):
    for load in ((), (*LOAD, "--idle-w", "12,2")):
        text = said("compare", "strix-halo-qwen2.5-7b", MAC, *load)
        assert "Not like for like" in text
        assert "the sensor of A covers the whole package. That favours B." in text
    assert "like for like" not in said("compare", "m5-pro-qwen2.5-1.5b", MAC)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (("h100-llama3.1-8b", "--idle-w", 123), "Extrapolated below batch 8 (100% of its work)"),
        ((RTX, "--rate", 5), "requests queue at batch 8, the largest measured (at 5/s)"),
        ((RTX,), "Prefill Left out"),
        ((RTX, "--prompt-tokens", 0), "None: decode alone"),
        ((RTX, "--prompt-tokens", 8000), "Measured at about 320 tokens, and 8,250 will cost more"),
        ((MAC, "--idle-w", "2W", "--prompt-tokens", 0), "As measured (length unknown)"),
        (
            ("dgx-spark-qwen3.6-35b-a3b", "--idle-w", 9, "--prompt-tokens", 900),
            "with the answer, not 900",
        ),
        ((RTX, "--max-latency-s", 2), "No number of devices is fast enough"),
        ((RTX,), "21.7 W (no model loaded)"),
    ],
)
def test_it_says_what_a_prediction_rests_on(said, arguments, text):
    assert text in said("report", *arguments, *LOAD)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"report {MAC} --rate 1", "--idle-w W."),
        (f"compare {MAC} {RTX} {H100} --rate 1 --new-tokens 9", "--idle-w W,own,W"),
        (f"compare {MAC} {H100} --rate 1 --new-tokens 9 --idle-w 5", "--idle-w W,W"),
        (f"compare {MAC} {H100} --rate 1 --new-tokens 9 --idle-w 123,2", "21.8 W at work"),
        (f"compare {MAC} {H100} --rate 1 --new-tokens 9 --idle-w own,2", f"not known for {MAC}"),
        (f"report {MAC} --rate 1 --idle-w 2,1", "a point for decimals"),
        (f"report {MAC} --rate 1 --idle-w nan", "Cannot read --idle-w"),
        (f"compare {MAC} {RTX} --rate 1 --idle-w 2", "had 128 and 512 tokens"),
        (f"report {RTX} --rate 1 --new-tokens 0", "--new-tokens cannot be 0"),
        (f"report {RTX} --rate 1 --max-ttft-ms 99", "needs the time of a prefill"),
        (f"report {RTX} --rate 1,500/h", "ambiguous"),
        (f"report {RTX} --rate 2/week", "Cannot read --rate"),
        (f"report {RTX} --rate 0", "out of range"),
        (f"report {RTX} --rate=", "Cannot read --rate"),
        (f"report {RTX} --new-tokens 9", "belongs to --rate"),
        (f"report {RTX} --plot a.png --kind load", "needs --rate"),
        (f"report {RTX} --rate 1 --predict 16", "does not go with --rate"),
        (f"compare {MAC} {RTX} --rate 1 --at 1", "does not go with --rate"),
        (f"compare {MAC} {RTX} --idle-w 2", "belongs to --rate"),
        ("report 8xb200-llama2-70b --rate 1", "no speed at a known batch size"),
        (f"compare {RTX} rtx-3090-qwen3.6-27b-prefill-370w --rate 1", "generates no tokens"),
    ],
)
def test_what_cannot_be_answered_is_refused_with_its_remedy(cli, command, message):
    done = cli(*command.split())
    assert done.returncode in (1, 2) and not done.stdout
    assert message in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    "text",
    ["0.5,2/min,100/h", "30 / MIN, 2 per minute, 100 requests/hour", [0.5, "2/m", "2400/day"]],
)
def test_rates_are_read_as_people_write_them(text):
    assert parse_rates(text) == approx((1 / 36, 1 / 30, 0.5))


def test_a_run_takes_those_spellings_and_its_report_shows_idle_power(said):
    said("run", "--backend", "fake", "--rate", "61/min,7200/h", "--repeats", 2, "--out", "run")
    assert list(energy.load("run")["rate_per_s"]) == approx([61 / 60, 2], rel=1e-5)
    text = said("report", "run")
    assert re.search(r"Idle power 10.0 W.* costs [\d.]+ mJ at 1.017 requests/s and", text)
    said("run", "--resume", "run", "--rate", "61/min,2", "--repeats", 3)


def test_replicates_are_pooled_and_other_set_ups_are_not(document, cli):
    sweep = MACHINES["one slot"].sweep().drop(columns="j_per_token")
    runs = [sweep.assign(run_id=f"r{n}", power_w=watts) for n, watts in enumerate((290, 310))]
    [row] = document("report", saved(pd.concat(runs)), "--rate", 0.25, *LOAD[2:3], 100)["at_load"]
    assert row["j_per_request"] == approx(660)
    saved(pd.concat([runs[0].assign(model="a"), runs[1].assign(model="b")]))
    assert "several set-ups" in cli("report", "a.csv", *LOAD).stderr
    assert document("report", "a.csv", "--run", "r1", *LOAD)["at_load"][0]["run_id"] == "r1"


def test_speed_alone_gives_latency_and_an_estimate_no_bill(document, said):
    sweep = MACHINES["one slot"].sweep()
    path = saved(sweep.drop(columns=["power_w", "j_per_token", "idle_w"]))
    [row] = document("report", path, *LOAD)["at_load"]
    assert (row["latency_s"], row["j_per_token"], row["kwh_per_month"]) == (
        approx(12.5),
        None,
        None,
    )
    path = saved(sweep.assign(flags="estimated"))
    [row] = document("report", path, *LOAD, "--price-per-kwh", 1)["at_load"]
    assert row["j_per_token"] > 0 and row["cost_per_month"] is None
    assert said("report", path, *LOAD).startswith("SIMULATED; ESTIMATED, not measured: at 2")


def test_a_watched_servers_terms_give_the_prefill(document, said):
    said("watch", "--log", saved(traffic.traffic().log()), "--out", "watch")

    def step_s(batch):
        return traffic.STEP_S + traffic.SEQUENCE_S * batch

    def watts(batch):
        return traffic.j_per_token(batch, 0) * batch / step_s(batch)

    prompt_w = traffic.TRUE["idle_w"] + traffic.TRUE["j_per_prompt_token"] / traffic.PROMPT_S
    machine = Machine(step_s, watts, traffic.TRUE["idle_w"], 64, traffic.PROMPT_S, prompt_w)
    for prompt in (0, 4000):
        found = document(
            "report", "watch", "--rate", 1, "--new-tokens", 100, "--prompt-tokens", prompt
        )
        true = machine.serve(1, 100, prompt, 3000)
        assert found["at_load"][0]["j_per_token"] == approx(true.j_per_token, rel=0.04)
    assert "Prefill: 4,000 tokens, from the watch's fitted term." in found["notes"]

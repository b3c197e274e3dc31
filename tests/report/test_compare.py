import json
import math
from functools import partial

import pytest

import energy
from energy.analysis import crossovers, plot_latency, split_gap

LAPTOP, SERVER = "m5-pro-qwen2.5-7b-system", "8xb200-llama2-70b"


def test_the_factors_are_those_the_runs_were_built_from(table):
    # J/token = weight bytes × joules per byte ÷ batch
    a = table(batch=[2], weight_bytes=4e9, j_per_token=4e9 * 3e-10 / 2)
    b = table(batch=[64], achieved_batch=50, weight_bytes=32e9, j_per_token=32e9 * 1e-10 / 50)
    gap = split_gap(a, b)
    assert (gap.model_size, gap.sequences_per_pass, gap.remainder) == pytest.approx((1 / 8, 25, 3))
    assert gap.ratio == pytest.approx(75 / 8)
    assert gap.bound is None


def test_an_unknown_batch_makes_batchings_share_a_bound_either_way_round():
    laptop, server = energy.load(LAPTOP), energy.load(SERVER)
    gap, reverse = split_gap(laptop, server), split_gap(server, laptop)
    assert gap.ratio == pytest.approx((69.48 + 69.11) / (60.34 + 60.28) / (10401 / 102909))
    assert (gap.bound, gap.sequences_per_pass) == ("at least", pytest.approx(102909 / 1760))
    assert (reverse.bound, reverse.sequences_per_pass) == ("at most", pytest.approx(1760 / 102909))
    assert gap.beyond_size == pytest.approx(gap.sequences_per_pass * gap.remainder)


def test_two_unknown_batches_bound_nothing():
    gap = split_gap(energy.load(SERVER), energy.load("8xb200-llama3.1-8b"))
    assert math.isnan(gap.sequences_per_pass)
    assert math.isnan(gap.remainder)
    assert gap.model_size == pytest.approx(70 / 8)


def test_the_output_names_each_difference_with_its_bias(said):
    text = said("compare", LAPTOP, SERVER)
    assert "costs 11.4× as much as on B" in text
    assert "A's) at least 58 × everything else at most 1.6" in text
    assert "The meter of A sees less of its machine, which favours it" in text
    assert "A leaves out prefill, which favours it" in text
    assert "llama.cpp against TensorRT-LLM" in text
    assert "Q4_0 against fp4" in text
    assert "hardware" not in text


def test_each_run_is_taken_at_its_cheapest_unless_told(said):
    def batches(*more):
        runs = ("m5-pro-qwen2.5-7b", "strix-halo-qwen2.5-7b")
        rows = json.loads(said("compare", *runs, *more, "--format", "json"))["results"]
        return [row["batch"] for row in rows]

    assert batches() == [16, 32]
    assert batches("--at", "1,best") == [1, 32]
    assert batches("--at", "8") == [8, 8]


def test_a_run_against_itself_shows_what_batching_gave(said):
    run = "m5-pro-qwen2.5-1.5b"
    (gap,) = json.loads(said("compare", run, run, "--at", "1,8", "--format", "json"))["gaps"]
    assert (gap["model_size"], gap["sequences_per_pass"]) == (1, 8)
    assert gap["ratio_lo"] < gap["ratio"] < gap["ratio_hi"]


def test_the_crossover_of_two_power_laws_is_where_they_meet(table):
    sizes = [1, 4, 16, 64]
    flat = table(batch=sizes, j_per_token=[n**-0.5 for n in sizes], tokens_per_s=sizes)
    steep = table(run_id="steep", batch=sizes, j_per_token=[3 / n for n in sizes], n_devices=2)
    (found,) = crossovers(flat, steep.assign(tokens_per_s=[10.0 * n for n in sizes]))
    assert (found.batch, found.cheaper_above) == (pytest.approx(9), "steep")
    assert found.tokens_per_s_per_device == pytest.approx({"sample": 9, "steep": 45})


def test_sweeps_that_never_cross_say_which_is_cheaper(said, csv_file):
    a = csv_file("a", model="org/M", batch=[1, 2, 4], j_per_token=[4, 2, 1])
    b = csv_file("b", model="m", batch=[2, 4, 8], j_per_token=[1, 0.5, 0.4])
    assert "None: B is cheaper from batch 2 to 4" in said("compare", a, b)


def test_images_and_tokens_get_no_ratio_but_each_its_gain(said, csv_file):
    decode = csv_file("a", workload="decode", batch=[1, 8], tokens_per_s=[10, 60], power_w=10)
    cnn = csv_file("b", workload="classify", batch=[1, 8], tokens_per_s=[10, 11], power_w=10)
    text = said("compare", decode, cnn)
    assert "count different things" in text
    assert "saved 83% per token. Batch 1 gave 10.0 tokens/s; batch 8 gave 6.00× the speed" in text
    assert "saved 9.1% per image. Batch 1 gave 10.0 images/s; batch 8 gave 10% more speed" in text
    assert "A ÷ B" not in text


def test_an_estimate_is_named_as_one(said, csv_file):
    guess = csv_file(batch=[1], j_per_token=[1], flags="estimated")
    text = said("compare", guess, LAPTOP)
    assert "by estimate" in text.lower()
    assert "A is an estimate, not a measurement" in text


def test_runs_are_picked_from_one_table_in_the_order_asked(said, csv_file):
    path = csv_file(run_id=["x", "y", "z"], batch=1, j_per_token=[1, 2, 3])
    assert "costs 3.00× as much as on B" in said("compare", path, "--run", "z", "--run", "x")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((LAPTOP,), "energy report"),
        ((LAPTOP, SERVER, "--at", "1,2,3"), "--at"),
        ((LAPTOP, SERVER, "--at", "1,64"), "`best`"),
        ((LAPTOP, SERVER, "--boundary", "gpu"), "gpu"),
        ((LAPTOP, SERVER, "--run", "other"), "other"),
    ],
)
def test_wrong_options_are_named(cli, arguments, named):
    done = cli("compare", *arguments)
    assert done.returncode == 2
    assert named in done.stderr


def test_unlike_boundaries_come_before_the_ratio(said):
    text = said("compare", LAPTOP, SERVER)
    assert text.index("Not like for like") < text.index("11.4")
    finding = json.loads(said("compare", LAPTOP, SERVER, "--format", "json"))["finding"]
    assert finding.startswith("Not like for like (system against wall): each token on A")
    assert (
        text.index(f"B {SERVER} (measured by others)") < text.index(finding) < text.index("Watts")
    )


def test_each_side_has_its_second_sequence_and_batch_8_saving(said, csv_file):
    mine = csv_file(batch=[1, 2, 8, 16], j_per_token=[1, 0.9, 0.3, 0.2])
    text = said("compare", mine, "rtx-5070-ti-laptop-qwen2.5-1.5b")
    assert "second sequence saved 10% per token; batch 8 saved 70%; batch 16 saved 80%" in text
    assert "on B Batching a second sequence saved 41% per token; batch 8 saved 74%" in text


def test_no_crossover_is_stated_within_the_intervals(said, csv_file, table):
    def sweep(make, name, small, large, spread):
        rounds = [value * by for value in (small, large) for by in (1 - spread, 1, 1 + spread)]
        return make(run_id=name, model="m", batch=[1, 1, 1, 8, 8, 8], j_per_token=rounds)

    for spread, found in ((0.001, 1), (0.05, 0)):
        a, b = sweep(table, "a", 1, 0.2, spread), sweep(table, "b", 1.03, 0.19, spread)
        assert len(crossovers(a, b)) == found
    a, b = sweep(partial(csv_file, "a"), "a", 1, 0.2, 0.05), sweep(csv_file, "b", 2, 0.19, 0.05)
    assert "None: A is cheaper at batch 1; elsewhere it is within the noise." in said(
        "compare", a, b
    )


def test_a_crossover_without_intervals_is_said_to_lack_them(said):
    text = said("compare", "h100-llama3.1-8b", "b200-llama3.1-8b")
    assert "Without intervals for A and B, that may be chance" in text


@pytest.fixture
def servers(csv_file):
    both = {"workload": "serve", "batch": [1, 8, 64], "boundary": "wall", "requests": [5, 40, 500]}
    return [
        csv_file("a", label="tp4", j_per_token=[36, 7.2, 2], latency_p99_s=[2, 3, 9], **both),
        csv_file("b", label="tp8", j_per_token=[50, 9, 3.6], latency_p99_s=[1, 2, 4], **both),
    ]


def test_a_latency_target_chooses_each_runs_load(cli, said, servers):
    text = said("compare", *servers, "--max-latency-s", 5, "--price-per-kwh", 0.5)
    assert "A tp4 wall 8 7.20 3.00 (of 40) B tp8 wall 64 3.60 4.00" in text
    assert "A 8 2.00 1.00 B 64 1.00 0.500" in text  # kWh and cost of a million tokens
    assert "costs 2.00× as much as on B" in text
    assert cli("compare", *servers, "--max-latency-s", 5, "--at", 1).returncode == 2


def test_a_run_that_misses_the_target_gets_no_ratio(said, servers):
    found = json.loads(said("compare", *servers, "--max-latency-s", 1.5, "--format", "json"))
    assert ([row["run_id"] for row in found["results"]], found["gaps"]) == (["b"], [])
    assert found["fast_enough"]["a"]["batch"] is None
    assert "No run has a load" in said("compare", *servers, "--max-latency-s", 0.5)


def test_the_latency_plot_shows_the_targets_statistic_and_the_target(servers):
    (axes,) = plot_latency(*map(energy.load, servers), max_latency_s=5).axes
    assert [list(line.get_xdata()) for line in axes.lines] == [[2, 3, 9], [1, 2, 4], [5, 5]]
    assert axes.get_xlabel() == "P99 latency (s)"


def test_another_context_is_named_for_prefill_too(table):
    a, b = (table(batch=[1], j_per_token=1, workload="prefill", prompt_tokens=n) for n in (64, 72))
    assert "Contexts differ: 64 prompt against 72 prompt tokens" in split_gap(a, b).caveats[-1]


@pytest.mark.parametrize(
    "flag", ["mig_slice", "partial_offload", "unmetered_gpus", "implausible_power"]
)
def test_a_flag_that_biases_a_run_is_a_caveat(table, flag):
    plain = table(batch=[1], j_per_token=1, boundary="gpu")
    (caveat,) = split_gap(plain, plain.assign(run_id="odd", flags=flag)).caveats
    assert caveat.startswith("odd ")


def test_a_remark_about_every_run_is_made_once(said, csv_file):
    runs = {"run_id": list("aabbcc"), "batch": [1, 2] * 3, "j_per_token": [2, 1] * 3}
    text = said("compare", csv_file(**runs, boundary="gpu", flags="estimated"))
    for remark in ("is an estimate", "the GPU board", "No larger batch"):
        assert text.count(remark) == 1
    assert text.startswith("A a (ESTIMATED, not measured) B b (ESTIMATED, not measured)")


def test_runs_at_unlike_sizes_are_also_held_against_each_other_at_one_size(said, csv_file):
    a = csv_file("a", batch=[1, 16], j_per_token=[4, 1])
    b = csv_file("b", batch=[1, 16, 512], j_per_token=[9, 4, 0.5])
    text = "A at batch 16 costs 2.00× as much as on B at batch 512, or 0.250× with both at batch 16"
    assert text in said("compare", a, b)


@pytest.mark.parametrize("model", ["Qwen/Qwen2.5-1.5B-Instruct-GGUF", "qwen2.5-1.5b-instruct-q4_0"])
def test_a_repeat_of_a_published_sweep_has_its_model_and_engine(said, csv_file, model):
    setup = {"model": model, "precision": "Q4_0", "engine": "llama.cpp/metal"}
    text = said(
        "compare", csv_file(batch=[1, 8], j_per_token=[2, 1], **setup), "m5-pro-qwen2.5-1.5b"
    )
    assert "Crossover, A and B" in text
    assert "Engines differ" not in text


def test_a_ratio_across_boundaries_says_so_in_its_own_sentence(said):
    text = said("compare", "m5-pro-qwen2.5-7b", "h100-llama3.1-8b")
    assert "Not like for like (chip against gpu): each token on A at batch 16 costs" in text
    assert "Each token on A at" in said("compare", "m5-pro-qwen2.5-7b", "m5-pro-qwen2.5-1.5b")

import json
import subprocess
import sys

import pytest

from energy.specs.devices import choose_device, find_device
from energy.specs.models import FAMILIES, model_size, precision_bits

B200S = ("--device", "B200", "--devices", 8, "--params", 70, "--bits", 4)
ROUND = ("--bandwidth", 1000, "--tflops", 100, "--params", 10)  # 20 GB: 50 steps a second


@pytest.fixture
def roofs(said):
    return lambda *arguments: json.loads(said("roofline", *arguments, "--format", "json"))


def test_eight_b200s_need_58_sequences_for_their_mlperf_speed(roofs, said):
    found = roofs(*B200S, "--tokens-per-s", 102909)
    assert found["max_tokens_per_s_batch1"] == pytest.approx(1760)
    assert found["min_implied_batch"] == pytest.approx(102909 / 1760)
    assert "at least 58 sequences at once" in said("roofline", "8xb200-llama2-70b")


def test_the_h100s_ridge_and_critical_batch_are_295(roofs):
    found = roofs("--device", "H100 SXM")
    assert found["ridge_flops_per_byte"] == pytest.approx(295, abs=0.5)
    assert found["critical_batch"] == pytest.approx(295, abs=0.5)
    assert found["max_tokens_per_s_batch1"] is None


def test_weights_that_are_only_stored_narrow_lower_the_critical_batch(roofs):
    found = roofs(*B200S, "--compute", "bf16")
    assert found["critical_batch"] == pytest.approx(roofs(*B200S)["critical_batch"] / 4)


def test_at_the_critical_batch_reading_and_computing_take_equally_long(roofs):
    batch = roofs(*ROUND, "--kv-bytes-per-token", 1e5, "--context", 500)["critical_batch_with_kv"]
    assert (20e9 + batch * 500 * 1e5) / 1000e9 == pytest.approx(batch * 2 * 10e9 / 100e12)


def test_a_long_context_leaves_no_critical_batch(roofs, said):
    long = (*ROUND, "--kv-bytes-per-token", 1e5, "--context", 4000)
    assert roofs(*long)["critical_batch_with_kv"] is None
    assert "no critical batch: bandwidth holds every batch below 2,500" in said("roofline", *long)


def test_a_mixture_of_experts_reads_its_active_weights(roofs):
    found = roofs(*ROUND, "--active-params", 1)
    assert found["max_tokens_per_s_batch1"] == pytest.approx(500)
    assert (found["critical_batch"], found["critical_batch_all_experts"]) == pytest.approx(
        (100, 1000)
    )


def test_a_mac_gets_the_bandwidth_bound_alone(roofs):
    found = roofs("--device", "m4 pro", "--params", 7, "--bits", 4)
    assert found["max_tokens_per_s_batch1"] == pytest.approx(273 / 3.5)
    assert found["ridge_flops_per_byte"] is found["critical_batch"] is None


def test_a_run_shows_its_share_of_each_roof_and_is_flagged_above_it(roofs, said, csv_file):
    sizes = {"bandwidth_gb_s": 1000, "tflops": 100, "params_b": 10, "precision": "bf16"}
    path = csv_file(batch=[1, 2], tokens_per_s=[25, 200], **sizes)
    shares = roofs(path)["shares"]
    assert [row["bandwidth_share"] for row in shares] == pytest.approx([0.5, 2])
    assert [row["compute_share"] for row in shares] == pytest.approx([0.005, 0.04])
    assert [row["flags"] for row in shares] == ["", "above_roof;superlinear"]
    assert "above_roof" in said("report", path)
    assert "above_roof" not in said("roofline", path, "--bandwidth", 4000)


def test_a_speed_above_the_compute_roof_is_flagged(roofs):
    assert roofs(*ROUND, "--tokens-per-s", 5001)["flags"] == "above_roof"


@pytest.mark.parametrize(
    ("name", "known_as"),
    [
        ("NVIDIA H100 80GB HBM3", "H100 SXM"),
        ("NVIDIA A100-SXM4-40GB", "A100 SXM 40GB"),
        ("NVIDIA GeForce RTX 5070 Ti Laptop GPU", "RTX 5070 Ti Laptop"),
        ("Apple M4", "Apple M4"),
        ("NVIDIA GeForce RTX 5070 Ti", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("NVIDIA H100 NVL", None),
        ("NVIDIA H100", None),
        ("", None),
    ],
)
def test_a_near_miss_is_not_taken_for_a_device(name, known_as):
    assert getattr(find_device(name), "name", None) == known_as


def test_a_typed_short_name_means_the_usual_device():
    assert choose_device("h100").name == "H100 SXM"


@pytest.mark.parametrize(
    ("precision", "bits"),
    [("bfloat16", 16), ("Q4_K_M", 4), ("fp8_e4m3", 8), ("4-bit", 4), ("mxfp4", 4), ("awq", None)],
)
def test_precisions_give_their_width(precision, bits):
    assert precision_bits(precision) == bits


def test_llama_8b_has_its_published_size_without_torch():
    program = (
        "import sys; from energy.specs.models import model_size;"
        "size = model_size('random:llama-3.1-8b');"
        "print(round(size.params / 1e7), size.kv_values_per_token, 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["803", "65536.0", "False"]


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_parameters_match_the_model_that_transformers_builds(family, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    changes = {"n_routed_experts": 8, "num_experts_per_tok": 2} if family == "deepseek_v2" else {}
    config = transformers.AutoConfig.for_model(family, **changes)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert model_size(str(tmp_path)).params == pytest.approx(model.num_parameters(), rel=0.002)


def test_mixtral_has_its_published_active_parameters(tmp_path, roofs):
    config = {"model_type": "mixtral", "hidden_size": 4096, "intermediate_size": 14336}
    config |= {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
    config |= {"vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}
    config |= {"quantization_config": {"bits": 4}}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-16")
    found = roofs("--bandwidth", 100, "--model", tmp_path)
    assert (found["params_b"], found["active_params_b"]) == pytest.approx((46.7, 12.9), abs=0.05)
    assert found["weight_bytes"] == pytest.approx(46.7e9 / 2, rel=0.001)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('{"model_type": "mamba"}', "(mamba) is unknown"),
        ('{"model_type": "llama"}', "lacks 'hidden_size'"),
        ("[1]", "Cannot size"),
        ("{", "Cannot read"),
    ],
)
def test_a_config_that_cannot_be_counted_is_refused(cli, tmp_path, config, cause):
    (tmp_path / "config.json").write_text(config)
    done = cli("roofline", "--device", "L4", "--model", tmp_path)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "--params" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((), "--device"),
        (("--device", "H1000"), "H100 SXM"),
        (("--device", "RTX PRO 6000"), "--bandwidth"),
        (("--bandwidth", "nan"), "--bandwidth"),
        (("--device", "L4", "--devices", 0), "--devices"),
        (("--device", "L4", "--compute", "fp4"), "fp8"),
        ((*ROUND, "--active-params", 11), "--active-params"),
        ((*ROUND, "--model", "random:tiny"), "--model"),
    ],
)
def test_wrong_options_are_named(cli, arguments, named):
    done = cli("roofline", *arguments)
    assert done.returncode == 2
    assert named in done.stderr

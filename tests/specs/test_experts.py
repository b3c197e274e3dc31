import pytest

from energy.specs.parameters import active_params


@pytest.mark.parametrize(
    ("config", "in_experts", "active"),
    [
        ({}, 0, 1000),
        ({"num_experts": 1, "num_experts_per_tok": 2}, 0, 1000),
        ({"num_local_experts": 8, "num_experts_per_tok": 2}, 800, 400),
        ({"text_config": {"num_experts": 8, "top_k_experts": 1}}, 800, 300),
        ({"ffn_config": {"moe_num_experts": 4, "moe_top_k": 2}}, 800, 600),
        ({"num_experts": 8}, 800, None),
        ({"num_experts": 8, "num_experts_per_tok": 2}, 0, None),
        ({}, 800, None),
    ],
)
def test_skipped_experts_are_taken_off_or_the_count_is_left_empty(config, in_experts, active):
    assert active_params(config, 1000, in_experts) == active

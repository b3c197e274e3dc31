import pandas as pd
import pytest

from energy.errors import UsageError
from energy.findings.selection import select
from energy.results.rows import conform

TABLE = conform(
    pd.DataFrame(
        {
            "run_id": ["a", "b", "c", "d"],
            "model": ["org/Small", "org/Large[1]", "x, y", None],
            "engine": ["torch/tuned", "llama.cpp b100", "llama.cpp b200", "vllm"],
            "batch": [1, 8, 64, None],
            "flags": ["noisy", "estimated;noisy", "", "estimated"],
        }
    )
)


@pytest.mark.parametrize(
    ("conditions", "runs"),
    [
        ([], "abcd"),
        ("batch=8", "b"),
        ("Batch = 1, 64", "ac"),
        (["batch=1", "batch=8"], "ab"),
        (["batch>1", "batch<=8"], "b"),
        ("batch!=8", "acd"),
        ("batch=", "d"),
        ("model=small", "a"),
        ("model=org/*", "ab"),
        ("model=*large[1]", "b"),
        ("model=x, y", "c"),
        ("engine=llama.cpp", "bc"),
        ("flags=noisy", "ab"),
        ("flags!=estimated,drift", "ac"),
        ({"run-id": ["a", "b"], "batch": 8}, "b"),
    ],
)
def test_conditions_choose_rows(conditions, runs):
    assert "".join(select(TABLE, conditions)["run_id"]) == runs


@pytest.mark.parametrize(
    ("conditions", "named"),
    [
        ("batch", "KEY=VALUE"),
        ("bacth=1", "Did you mean batch"),
        ("batch=1,9", "It holds 1, 8, 64"),
        ("batch=many", "is a number"),
        ("model>1", "is text"),
        ("flags!=nosiy", "nosiy"),
        (["batch=1", "model=x, y"], "No row meets"),
    ],
)
def test_a_slip_is_refused_by_name(conditions, named):
    with pytest.raises(UsageError, match=named):
        select(TABLE, conditions)

import json
from pathlib import Path

import pytest

from energy.errors import UsageError
from energy.settings import private
from energy.specs.gguf_files import gguf_files, is_gguf
from energy.specs.models import model_size
from energy.specs.revisions import split_revision
from energy.specs.shapes import random_config
from energy_backends.engines.hub import locate


@pytest.mark.parametrize(
    ("model", "revision", "stored"),
    [
        ("org/m@v1.0", "v1.0", "org/m@v1.0"),
        ("org/m@refs/pr/1", "refs/pr/1", "org/m@refs/pr/1"),
        ("org/m-GGUF:Q4_0@abc", "abc", "org/m-GGUF:Q4_0@abc"),
        ("ann@lab/m", None, "m"),
        ("ann@lab/absent.gguf", None, "ann@lab/absent.gguf"),
        ("/home/ann@lab/absent/m", "lab/absent/m", "m"),
    ],
)
def test_a_revision_is_stored_and_a_path_with_an_at_is_not(model, revision, stored):
    Path("ann@lab/m").mkdir(parents=True)
    assert (split_revision(model)[1], private.model_name(model)) == (revision, stored)


@pytest.mark.parametrize(
    ("read", "model"), [(locate, "folder@v1"), (model_size, "folder@v1"), (gguf_files, "m.gguf@v1")]
)
def test_a_file_or_folder_has_no_revisions(read, model):
    Path("folder").mkdir()
    assert is_gguf(model) == (read is gguf_files)
    with pytest.raises(UsageError, match="only a model on Hugging Face has revisions"):
        read(model)


def test_a_size_is_that_of_the_revision(in_hub_cache):
    for shape, digit, ref in (("smollm2-135m", "a", "v1"), ("tiny", "b", "main")):
        Path("m").mkdir()
        Path("m/config.json").write_text(json.dumps(random_config(f"random:{shape}")))
        in_hub_cache("m", digit * 40, ref)
    assert model_size("org/model@v1").params == pytest.approx(134.5e6, rel=1e-3)

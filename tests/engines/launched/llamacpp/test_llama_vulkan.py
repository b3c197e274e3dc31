"""The real `llama-server` on Vulkan in software (Mesa's lavapipe), which poses as two GPUs."""

import subprocess
from pathlib import Path

import pytest

from fakes.gguf_model import write_tiny

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _lavapipe(llama_server, monkeypatch):
    if not (drivers := sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))):
        pytest.skip("mesa-vulkan-drivers is not installed")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(drivers[0]))
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0,0")
    listed = subprocess.run(["llama-server", "--list-devices"], capture_output=True, text=True)
    if "Vulkan1" not in listed.stdout:
        pytest.skip("this llama-server has no Vulkan")


@pytest.mark.parametrize(
    ("architecture", "devices", "options", "splits", "partial"),
    [
        ("qwen35", "Vulkan0", [], 2, False),
        ("mamba", "Vulkan0", [], 6, True),  # Vulkan lacks the first Mamba's scan
        ("llama", "Vulkan0,Vulkan1", [], 3, False),
        ("llama", "Vulkan0,Vulkan1", ["split-mode=tensor"], 2, False),
    ],
)
def test_the_devices_and_work_that_moved_to_the_cpu(
    engine, visit, architecture, devices, options, splits, partial
):
    model = write_tiny("tiny.gguf", architecture)
    llama = engine(options, model=model, device=devices, batch=2, window=0.01)
    description = llama.load()
    columns = description.columns
    assert (columns["engine"], columns["n_devices"]) == (
        "llama.cpp/vulkan",
        len(devices.split(",")),
    )
    assert description.facts["graph_splits"] == splits
    assert ("partial_offload" in description.flags) == partial
    assert llama.window(visit(2)).tokens > 0


def test_software_is_no_gpu_unless_it_is_named(engine):
    assert engine().load().columns["engine"] == "llama.cpp/cpu"

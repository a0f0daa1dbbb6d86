"""The graphs of tests/graphs, in their tiny sizes, match the CPU backend with no fallback."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

SOURCES = sorted((Path(__file__).parents[1] / "graphs").glob("*.cpp"))
LAYER = "VK_LAYER_KHRONOS_validation"
LAYER_SETTINGS = str(Path(__file__).parents[1] / "vk_layer_settings.txt")
COMPLAINT = re.compile(r"^.*(?:Validation (?:Error|Warning)|VUID-|SYNC-HAZARD|GEIST_VK_DISABLE).*$", re.MULTILINE)


@pytest.fixture(scope="module")
def graphs(device, llama_bin, llama_package, tmp_path_factory):
    program = tmp_path_factory.mktemp("graphs") / "graphs"
    headers = llama_package / "vendor/llama.cpp/ggml/include"
    libraries = [f"-L{llama_bin}", f"-Wl,-rpath,{llama_bin}", "-lggml", "-lggml-base"]
    subprocess.run(["c++", "-std=c++17", "-O1", f"-I{headers}", *SOURCES, *libraries, "-o", program], check=True)

    def run(mode, pattern, disable=""):
        switches = {"GEIST_VK_DISABLE": disable, "VK_INSTANCE_LAYERS": LAYER, "VK_LOADER_DEBUG": "layer"}
        switches["VK_LAYER_SETTINGS_PATH"] = LAYER_SETTINGS
        done = replace(device, env=device.env | switches).run(program, mode, "tiny", llama_bin, pattern)
        assert re.search(f"Insert instance layer .?{LAYER}", done.stderr), "the validation layer did not load"
        assert COMPLAINT.findall(done.stdout + done.stderr) == []
        return done.stdout

    return run


@pytest.mark.parametrize("disable", ["", "int64,small-storage,subgroups"])
def test_audio_and_vision_ops_match_the_cpu(graphs, disable):
    assert re.search(r"^0 of \d+ cases failed", graphs("check", "^op-", disable), re.MULTILINE)


@pytest.mark.parametrize("model", ["unet", "dit", "vae", "whisper-encoder", "whisper-decoder"])
def test_a_model_matches_the_cpu(graphs, model):
    assert re.search(rf"^ok +{model} ", graphs("check", f"^{model}"), re.MULTILINE)


def test_a_graph_that_changes_on_every_call_can_be_timed(graphs):
    assert re.search(r"^whisper-decoder +[\d.]+ ms", graphs("time", "^whisper-decoder$"), re.MULTILINE)

"""Two devices, unified memory, a device behind RPC, and no device."""

import os
import socket
import subprocess
import time
from dataclasses import replace
from subprocess import DEVNULL

import gguf
import pytest

import parrot
from command import STRICT, graphs_computed, graphs_run
from quality import ANSWER, GLANCE, TOLERANCE

# Splits change which ops are fused, and so the last bits.
SAME = 1e-3


def assert_matches(host, model, on_one_device):
    answer, perplexity = on_one_device
    assert host.answer(model, GLANCE) == answer
    assert host.perplexity(model, GLANCE) == pytest.approx(perplexity, rel=SAME)


def test_one_device_matches_the_cpu(cpu, model, on_one_device):
    answer, perplexity = on_one_device
    assert answer.startswith(ANSWER) and perplexity == pytest.approx(cpu.perplexity(model, GLANCE), rel=TOLERANCE)


@pytest.fixture(scope="module")
def twice(library, env):
    index = env.get("GGML_VK_VISIBLE_DEVICES", "0").split(",")[0]
    return {"GGML_BACKEND_PATH": str(library), "GGML_VK_VISIBLE_DEVICES": f"{index},{index}"}


# By tensors, each device gets a graph up to each of the 60 sums, and one after. ggml's own all-reduce would add more.
@pytest.mark.parametrize(("mode", "graphs"), [("layer", 2), ("tensor", 2 * 61)])
def test_a_model_split_over_two_devices(cpu, twice, model, on_one_device, mode, graphs):
    """Strict mode would refuse a copy through the host."""
    split = cpu.using("Vulkan0,Vulkan1", "--split-mode", mode, "--tensor-split", "1,1", GEIST_VK_VERBOSE="1", **twice)
    log = split.run_model("llama-completion", model, "--prompt", "a", "-n", "1", "-c", "256", "-no-cnv").stderr
    assert graphs_computed(log) in (graphs, 2 * graphs), "llama.cpp may first try two tokens, to learn about its cache"
    assert_matches(split, model, on_one_device)


def peak_bytes(host, model):
    line = [host.folder / "llama-completion", "-m", model, *host.options, "-p", "a", "-n", "1", "-c", "256", "-no-cnv"]
    with subprocess.Popen(line, env=host.env, stdin=DEVNULL, stdout=DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        log = run.stderr.read()
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0, log[-3000:]
    return usage.ru_maxrss * 1024


def test_unified_memory_holds_a_model_once(device, layer, model, small_model):
    """Beyond what the process takes with next to no model. The cache and the working memory count against us."""
    host = replace(device, env=device.env | layer("integrated=1"))
    large, small = (min(peak_bytes(host, file) for _ in range(2)) for file in (model, small_model))
    # llama.cpp itself keeps a second copy of the embeddings where they are the output matrix too.
    embeddings = next(t.n_bytes for t in gguf.GGUFReader(model).tensors if t.name == "token_embd.weight")
    assert large - small <= 1.15 * (model.stat().st_size + embeddings)


@pytest.fixture
def rpc_endpoint(command, llama_bin, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = tmp_path / "server.log"
    line = [llama_bin / "ggml-rpc-server", "--device", "Vulkan0", "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as out:
        server = command.popen("run", "--", *line, options={"stdout": out, "stderr": out}, **STRICT)
    try:
        deadline = time.monotonic() + 120
        while not listens(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"
        assert server.poll() is None, log.read_text()
    finally:
        server.terminate()
        server.wait()
    assert graphs_run(log.read_text()) > 0


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_a_model_served_through_rpc(cpu, rpc_endpoint, model, on_one_device):
    assert_matches(cpu.using("RPC0", "--rpc", rpc_endpoint), model, on_one_device)


def test_the_documented_client_uses_the_server(program, llama_bin, rpc_endpoint, small_model):
    line = [llama_bin / "llama-completion", "-m", small_model, "-ngl", "99", "--rpc", rpc_endpoint]
    assert parrot.ANSWER in program(*line, "-p", parrot.PROMPT, "-n", "4", "--temp", "0", "-no-cnv")


@pytest.fixture(params=["loader", "driver"])
def without_vulkan(request, tmp_path):
    """What is missing, and the variables that take it away."""
    if request.param == "driver":
        return "driver", dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(tmp_path / "absent.json"))
    # The system's loader cannot be removed, but an empty file in front of it stops the search.
    for name in ("libvulkan.so.1", "libvulkan.so"):
        (tmp_path / name).touch()
    return "loader", {"LD_LIBRARY_PATH": str(tmp_path)}


def test_without_vulkan_the_host_runs_on_its_cpu(cpu, library, env, model, without_vulkan):
    missing, switches = without_vulkan
    host = replace(cpu, env=env | switches | {"GGML_BACKEND_PATH": str(library)}, options=())
    listing = host.run("llama-completion", "--list-devices")
    assert "Vulkan0" not in listing.stdout
    (line,) = [line for line in listing.stderr.splitlines() if "geist-vk:" in line]
    assert missing in line and "install" in line.lower()
    assert host.answer(model, GLANCE).startswith(ANSWER)

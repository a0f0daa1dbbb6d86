"""Two devices, a device behind RPC, and no device."""

import re
import socket
import time
from dataclasses import replace

import pytest

import parrot
from command import STRICT, graphs_run
from quality import ANSWER, BRIEF

# Splits change which ops are fused, and so the last bits.
SAME = 1e-3


def assert_matches(host, model, on_one_device):
    answer, perplexity = on_one_device
    assert host.answer(model, BRIEF) == answer
    assert host.perplexity(model, BRIEF) == pytest.approx(perplexity, rel=SAME)


@pytest.fixture(scope="module")
def twice(library, env):
    index = env.get("GGML_VK_VISIBLE_DEVICES", "0").split(",")[0]
    return {"GGML_BACKEND_PATH": str(library), "GGML_VK_VISIBLE_DEVICES": f"{index},{index}"}


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_a_model_split_over_two_devices(cpu, twice, model, on_one_device, mode):
    """Strict mode would refuse a copy through the host."""
    split = cpu.using("Vulkan0,Vulkan1", "--split-mode", mode, "--tensor-split", "1,1", **twice)
    log = split.run_model("llama-completion", model, "--prompt", "a", "-n", "1", "-c", "256", "-no-cnv", "-v").stderr
    assert set(re.findall(r"Vulkan\d", " ".join(re.findall(r"\S+ +model buffer size", log)))) == {"Vulkan0", "Vulkan1"}
    assert_matches(split, model, on_one_device)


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
    assert host.answer(model, BRIEF).startswith(ANSWER)

"""The folders of hosts that cannot be fetched, laid out around a real llama.cpp."""

import re
import shutil

import pytest

from command import assert_lists_only_us, imitation, linked_copy, listed_devices, snapshot

UPSTREAM = [("Vulkan0", "upstream's GPU")]


@pytest.fixture
def ollama(llama_bin, rival, tmp_path):
    """Ollama 0.30 and later: llama-server and ggml in lib/ollama, and each GPU backend in a folder below."""
    folder = linked_copy(llama_bin, tmp_path / "lib" / "ollama")
    (folder / "llama-completion").rename(folder / "llama-server")
    rival(folder / "vulkan" / "libggml-vulkan.so", "Vulkan", UPSTREAM[0][1])
    rival(folder / "cuda_v13" / "libggml-cuda.so", "CUDA", "another GPU")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "ollama").touch()
    return folder


def as_ollama_discovers(folder):
    """The line by which it lists devices: see llm/llama_server.go and discover/llama_server.go in its source."""
    backend = min((folder / "vulkan").glob("libggml-*"))
    variables = [f"GGML_BACKEND_PATH={backend}", f"LD_LIBRARY_PATH={folder}:{backend.parent}"]
    return ["env", *variables, folder / "llama-server", "--list-devices", "--offline", "--verbose"]


@pytest.mark.parametrize("named", [".", "bin/ollama", "lib/ollama", "lib/ollama/vulkan"])
def test_ollama_gets_one_device_and_then_its_own_back(command, program, ollama, tmp_path, named):
    before, backends = snapshot(tmp_path), sorted(ollama.glob("*/*ggml-*"))
    assert "OLLAMA_LLM_LIBRARY=vulkan" in command("install", tmp_path / named)
    assert sorted(ollama.glob("*/*ggml-*")) == backends
    assert_lists_only_us(program(*as_ollama_discovers(ollama)))
    command("uninstall", tmp_path / named)
    assert listed_devices(program(*as_ollama_discovers(ollama))) == UPSTREAM
    assert snapshot(tmp_path) == before


def test_run_reaches_the_server_that_ollama_starts(command, ollama):
    assert_lists_only_us(command("run", "--", *as_ollama_discovers(ollama), status=1))


def test_ollama_knows_the_gpu_by_our_description(command, program, ollama):
    """It compares descriptions without what is in parentheses, to tell one GPU under two backends."""
    command("install", ollama)
    ours = listed_devices(program(*as_ollama_discovers(ollama)))[0][1]
    assert f"Vulkan0: {re.sub(r' [(]geist-vk [^()]*[)]$', '', ours)} (" in command("devices")


def test_an_ollama_without_vulkan_is_left_alone(command, ollama):
    shutil.rmtree(ollama / "vulkan")
    assert "install a release that has Vulkan" in command("install", ollama, status=1)


@pytest.mark.parametrize("named", ["usr", "usr/bin", "usr/lib/x86_64-linux-gnu/ggml/backends0"])
def test_debian_gets_it_where_its_backends_are(command, llama_bin, tmp_path, named):
    libraries = linked_copy(llama_bin, tmp_path / "usr/lib/x86_64-linux-gnu")
    backends = libraries / "ggml/backends0"
    for folder, pattern in (
        (tmp_path / "usr/bin", "llama-*"),
        (libraries / "llama", "libllama*"),
        (backends, "*-cpu.so"),
    ):
        folder.mkdir(parents=True)
        for path in list(libraries.glob(pattern)):
            path.rename(folder / path.name)
    imitation(tmp_path / "usr/local/lib")
    before = snapshot(tmp_path)
    command("install", tmp_path / named)
    assert [tmp_path / path for path, _ in snapshot(tmp_path).items() - before.items()] == [
        backends / "libggml-vulkan-geist.so"
    ]
    command("uninstall", tmp_path / named)
    assert snapshot(tmp_path) == before


def test_of_lm_studios_runtimes_only_that_for_vulkan_is_changed(command, library, tmp_path):
    runtimes = tmp_path / ".lmstudio/extensions/backends"
    vulkan = imitation(runtimes / "llama.cpp-linux-x86_64-vulkan-avx2-2.0.0")
    before = snapshot(cpu := imitation(runtimes / "llama.cpp-linux-x86_64-avx2-2.0.0", linked=False))
    command("install", tmp_path / ".lmstudio")
    assert (vulkan / "libggml-vulkan.so.0").read_bytes() == library.read_bytes()
    assert snapshot(cpu) == before

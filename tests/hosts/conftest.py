"""Options and fixtures. scripts/test.sh builds what the options point at."""

import json
import os
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest

import parrot
from command import PROGRAMS, ROOT, Runner, linked_copy
from quality import GLANCE, LONG, SHORT, Host

PATHS = {
    "--library": "libgeist_vk.so",
    "--llama-bin": "the folder with llama.cpp's programs",
    "--llama-package": "the unpacked source of llama-cpp-python",
    "--models": "the folder with the converted models",
    "--released": "the cache's folder of conda-forge's hosts; without it the released hosts' tests are deselected",
}


def pytest_addoption(parser):
    for option, meaning in PATHS.items():
        parser.addoption(option, type=lambda text: Path(text).resolve(), help=meaning)
    parser.addoption("--long", action="store_true", help="the long form of the model tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--released"):
        released = [item for item in items if item.get_closest_marker("released")]
        config.hook.pytest_deselected(items=released)
        items[:] = [item for item in items if item not in released]


def path_fixture(option):
    @pytest.fixture(scope="session")
    def fixture(pytestconfig):
        path = pytestconfig.getoption(option)
        assert path and path.exists(), f"{option} must name {PATHS[option]}: run scripts/test.sh"
        return path

    return fixture


library, llama_bin, llama_package, models, released = map(path_fixture, PATHS)


@pytest.fixture(scope="session")
def long_form(pytestconfig):
    return pytestconfig.getoption("--long")


@pytest.fixture(scope="session")
def form(long_form):
    return LONG if long_form else SHORT


@pytest.fixture(scope="session")
def env():
    """The caller's choice of driver and device, without the switches that the tests set themselves."""
    ours = ("GGML_BACKEND_PATH", "GEIST_VK_STRICT", "GEIST_VK_DISABLE")
    # A software driver shares the cores with the CPU backend, whose threads must not spin.
    return {key: value for key, value in os.environ.items() if key not in ours} | {"OMP_WAIT_POLICY": "passive"}


@pytest.fixture(scope="session")
def cpu(llama_bin, env):
    return Host(llama_bin, env)


@pytest.fixture(scope="session")
def device(cpu, library):
    return cpu.using("Vulkan0", GGML_BACKEND_PATH=str(library))


@pytest.fixture(scope="session")
def model(models):
    return models / "smollm2-f16.gguf"


@pytest.fixture(scope="session")
def on_one_device(device, model):
    """The answer and the perplexity that other set-ups must reproduce."""
    return device.answer(model, GLANCE), device.perplexity(model, GLANCE)


@pytest.fixture(scope="session")
def small_model(model, tmp_path_factory):
    return parrot.write(tmp_path_factory.mktemp("parrot") / "parrot.gguf", model)


@pytest.fixture(scope="session")
def command(library, env):
    return Runner((library.with_name("geist-vk"),), env)


@pytest.fixture(scope="session")
def program(env):
    return Runner((), env)


@pytest.fixture(scope="session")
def build(llama_bin, llama_package, program):
    """Compiles a file of `programs` against llama.cpp's ggml."""
    ggml = llama_package / "vendor/llama.cpp/ggml"

    def build(source, output, *options):
        output.parent.mkdir(parents=True, exist_ok=True)
        folders = [f"-I{ggml}/include", f"-I{ggml}/src", f"-L{llama_bin}", f"-Wl,-rpath,{llama_bin}"]
        program("cc", "-fPIC", PROGRAMS / source, *folders, *options, "-lggml-base", "-o", output)
        return output

    return build


@pytest.fixture(scope="session")
def rival(build):
    def rival(path, name, *descriptions):
        texts = ",".join(map(json.dumps, descriptions))
        return build("rival.c", path, "-shared", f'-DNAME="{name}"', f"-DDESCRIPTIONS={texts}")

    return rival


@pytest.fixture
def llama_copy(llama_bin, tmp_path):
    """A checkout of llama.cpp with loadable backends, as its releases have."""
    return linked_copy(llama_bin, tmp_path / "llama.cpp" / "build" / "bin")


@pytest.fixture(scope="session")
def layer(library, env, tmp_path_factory):
    """The variables that put tests/layer under the library, with the given settings."""
    folder, name = tmp_path_factory.mktemp("layer"), "VK_LAYER_GEIST_test"
    about = {"name": name, "type": "GLOBAL", "library_path": str(library.with_name("examples") / "libtest_layer.so")}
    about |= {"api_version": "1.4.0", "implementation_version": "1", "description": "Faults and limits"}
    (folder / "layer.json").write_text(json.dumps({"file_format_version": "1.2.0", "layer": about}))
    return lambda settings: {"VK_LAYER_PATH": str(folder), "VK_INSTANCE_LAYERS": name, "GEIST_VK_TEST_LAYER": settings}


@pytest.fixture(scope="session")
def prefix(library, program, tmp_path_factory):
    """What `cmake --install` and a release archive give."""
    folder = tmp_path_factory.mktemp("geist-vk")
    options = [f"-DGEIST_VK_CARGO_TARGET_DIR={library.parents[1]}", "-DCMAKE_INSTALL_LIBDIR=lib"]
    program("cmake", "-S", ROOT, "-B", folder / "build", *options)
    program("cmake", "--build", folder / "build")
    program("cmake", "--install", folder / "build", "--prefix", folder / "prefix")
    return folder / "prefix"


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A file of "the quick brown fox" as whisper's libraries take it: floats at 16 kHz."""
    path = tmp_path_factory.mktemp("speech") / "speech.wav"
    subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, "The quick brown fox is in the garden."], check=True
    )
    with wave.open(str(path)) as speech:
        values, rate = np.frombuffer(speech.readframes(speech.getnframes()), np.int16) / 32768, speech.getframerate()
    resampled = np.interp(np.arange(0, len(values), rate / 16000), np.arange(len(values)), values)
    resampled.astype(np.float32).tofile(path.with_suffix(".f32"))
    return path.with_suffix(".f32")

"""Options and fixtures. scripts/test.sh builds what the options point at."""

import os
from pathlib import Path

import pytest

from quality import BRIEF, LONG, SHORT, Host

PATHS = {
    "--library": "libgeist_vk.so",
    "--llama-bin": "the folder with llama.cpp's programs",
    "--llama-package": "the unpacked source of llama-cpp-python",
    "--models": "the folder with the converted models",
    "--released": "the folder with conda-forge's hosts; without it their tests are deselected",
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
    return device.answer(model, BRIEF), device.perplexity(model, BRIEF)

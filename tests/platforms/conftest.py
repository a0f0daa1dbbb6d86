"""Options and fixtures. scripts/test-platforms.sh builds what the options point at."""

import os
import shutil
from pathlib import Path

import pytest

from archives import unpack
from wine import BINS, build, copy_host

PATHS = {
    "--archives": "the folder with the release archives",
    "--model": "SmolLM2 as GGUF",
    "--host": "the folder with llama.cpp for the system under test",
    "--ggml-headers": "the folder with ggml.h",
    "--arm64-root": "Debian's lavapipe for arm64, unpacked",
    "--toolchains": "the folder with the Linux compilers and their C libraries",
}


def pytest_addoption(parser):
    for option, meaning in PATHS.items():
        parser.addoption(option, type=lambda text: Path(text).resolve(), help=meaning)


@pytest.fixture(scope="session")
def given(pytestconfig):
    def path(option):
        found = pytestconfig.getoption(option)
        assert found and found.exists(), f"{option} must name {PATHS[option]}: run scripts/test-platforms.sh"
        return found

    return path


@pytest.fixture(scope="session", autouse=True)
def _strict_mode():
    os.environ.pop("GGML_BACKEND_PATH", None)
    os.environ.update(GEIST_VK_STRICT="1", OMP_WAIT_POLICY="passive")


@pytest.fixture(scope="session")
def prefix(given, tmp_path_factory):
    """The Windows archive, unpacked where no code page can spell."""
    return unpack(given("--archives"), "windows-x86_64", ".zip", tmp_path_factory.mktemp("Zoë 模型 Москва "))


@pytest.fixture(scope="session")
def programs(given, tmp_path_factory):
    folder, bins = tmp_path_factory.mktemp("programs"), given("--host") / BINS
    dlls = [dll for pattern in ("llama.*.dll", "ggml.*.dll", "ggml-base.dll") for dll in bins.glob(pattern)]
    for name in ("complete", "ggml_user"):
        build(f"{name}.c", folder / f"{name}.exe", "-isystem", given("--ggml-headers"), *dlls)
    return folder


@pytest.fixture
def project(given, programs, tmp_path):
    """A project with node-llama-cpp's Windows build, and the test programs among its DLLs."""
    folder = copy_host(given("--host"), tmp_path / "Søren's 項目 (old)")
    shutil.copytree(programs, folder / BINS, dirs_exist_ok=True)
    return folder

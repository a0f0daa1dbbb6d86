"""The Linux archives, unpacked outside the checkout."""

import functools
import re

import pytest

from archives import RAN, VERSION, run, unpack

GLIBC = (2, 28)
SYSTEM_LIBRARY = r"(libc|libm|libdl|librt|libutil|libpthread|libgcc_s|ld-linux[-\w]*)\.so\.\d+"


@pytest.fixture(scope="session")
def unpacked(given, tmp_path_factory):
    @functools.cache
    def prefix(processor):
        return unpack(given("--archives"), f"linux-{processor}", ".tar.gz", tmp_path_factory.mktemp(processor))

    return prefix


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
@pytest.mark.parametrize("file", ["bin/geist-vk", "lib/libgeist_vk.so"])
def test_it_needs_only_an_old_systems_own_libraries(unpacked, processor, file):
    headers = run("llvm-objdump", "--private-headers", unpacked(processor) / file).stdout
    assert [name for name in re.findall(r"NEEDED\s+(\S+)", headers) if not re.fullmatch(SYSTEM_LIBRARY, name)] == []
    assert max((int(major), int(minor)) for major, minor in re.findall(r"GLIBC_(\d+)\.(\d+)", headers)) <= GLIBC
    assert not re.search("RPATH|RUNPATH", headers)


def test_the_command_and_the_library_load_on_the_oldest_glibc(unpacked, given):
    prefix, toolchains = unpacked("x86_64"), given("--toolchains")
    old = toolchains / "x86_64-conda-linux-gnu/sysroot/lib64"
    loader = old / "ld-{}.{}.so".format(*GLIBC)
    line = [loader, "--library-path", f"{old}:{toolchains}/lib", prefix / "bin/geist-vk", "--version"]
    done = run(*line, LD_BIND_NOW=1, LD_PRELOAD=prefix / "lib/libgeist_vk.so")
    assert (done.stdout, done.stderr) == (f"geist-vk {VERSION}\n", "")


def test_x86_64_runs_a_model(unpacked, given, tmp_path):
    llama = [given("--host") / "llama-completion", "-m", given("--model"), "-ngl", 99, "-no-cnv", "--temp", 0, "-n", 4]
    done = run(unpacked("x86_64") / "bin/geist-vk", "run", "--", *llama, "-p", "The capital of France is", cwd=tmp_path)
    assert "The capital of France is Paris" in done.stdout
    assert RAN.search(done.stderr)


def test_aarch64_lists_a_device(unpacked, given):
    root = given("--arm64-root")
    driver = root / "usr/share/vulkan/icd.d/lvp_icd.aarch64.json"
    line = ["qemu-aarch64", "-L", root, unpacked("aarch64") / "bin/geist-vk", "devices"]
    # The command holds its own copy of the code, so the library is loaded beside it.
    line[1:1] = ["-E", f"LD_PRELOAD={unpacked('aarch64')}/lib/libgeist_vk.so", "-E", "LD_BIND_NOW=1"]
    done = run(*line, VK_DRIVER_FILES=driver, LD_LIBRARY_PATH="", VK_LOADER_LAYERS_DISABLE="~all~")
    assert re.search(r"Vulkan0.*llvmpipe", done.stdout)
    assert "LD_PRELOAD" not in done.stderr

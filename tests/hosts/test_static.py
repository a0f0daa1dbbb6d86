"""Hosts with ggml built in, through the CMake hook and the pkg-config file, as docs/hosts.md describes."""

import hashlib
import re
import shutil
from pathlib import Path

import pytest

from command import PROGRAMS, STRICT, graphs_run

HOOK = "lib/cmake/GeistVk/GgmlVulkan.cmake"
# The GPU does the work, so no time is spent on optimising.
UNOPTIMISED = {"CMAKE_C_FLAGS_RELEASE": "-DNDEBUG", "CMAKE_CXX_FLAGS_RELEASE": "-DNDEBUG"}

HOST = """
cmake_minimum_required(VERSION 3.14)
project(host C CXX)
set(BUILD_SHARED_LIBS OFF)
set(GGML_CPU OFF)
set(GGML_VULKAN ON)
add_subdirectory("{ggml}" ggml)
add_executable(scale "{source}")
target_link_libraries(scale ggml)
"""


def test_the_installed_docs_link_only_to_each_other(prefix):
    pages = list((prefix / "share/doc/geist-vk").rglob("*.md"))
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_a_program_linked_against_cargos_folder_starts(program, library, tmp_path):
    (tmp_path / "main.c").write_text(
        "const char *geist_vk_version(void); int main(void) { return !geist_vk_version(); }"
    )
    folder = library.parent
    program("cc", tmp_path / "main.c", f"-L{folder}", "-lgeist_vk", f"-Wl,-rpath,{folder}", "-o", tmp_path / "main")
    program(tmp_path / "main")


@pytest.mark.released
def test_a_cmake_project_that_asks_for_vulkan(command, program, prefix, llama_package, tmp_path):
    ggml = llama_package / "vendor/llama.cpp/ggml"
    (tmp_path / "CMakeLists.txt").write_text(HOST.format(ggml=ggml, source=PROGRAMS / "scale.c"))
    build = tmp_path / "build"
    options = [f"-D{name}={value}" for name, value in UNOPTIMISED.items()]
    program("cmake", "-S", tmp_path, "-B", build, f"-DCMAKE_PROJECT_INCLUDE={prefix / HOOK}", *options)
    program("cmake", "--build", build, "--parallel", "2")
    assert program.outputs(build / "scale", "1", **STRICT)[0] == "0 42\n"
    assert graphs_run(command("run", "--", build / "scale", "3", **STRICT)) == 3

    # Without its Vulkan backend, it is like any static build.
    hidden = {"GGML_DISABLE_VULKAN": "1"}
    assert "rebuilt with geist-vk's CMake hook" in command("run", "--", build / "scale", "1", status=1, **hidden)
    assert "rebuilt with geist-vk's CMake hook" in command("install", build, status=1)


@pytest.mark.released
def test_whisper_rs(command, program, prefix, released, models, samples, tmp_path):
    project = shutil.copytree(Path(__file__).with_name("whisper_rs"), tmp_path / "project")
    # The crate builds whisper.cpp once, whatever changes, so each version of the hook gets a folder.
    target = released.with_name("whisper-rs") / hashlib.sha256((prefix / HOOK).read_bytes()).hexdigest()[:8]
    flags = program("pkg-config", "--libs", "geist-vk-ggml", PKG_CONFIG_PATH=prefix / "lib/pkgconfig").strip()
    switches = {
        "CMAKE_PROJECT_INCLUDE": prefix / HOOK,
        "CARGO_TARGET_DIR": target,
        "WHISPER_DONT_GENERATE_BINDINGS": "1",
    }
    line = ["cargo", "rustc", "--release", "--locked", "--", "-C", f"link-args={flags}"]
    program(*line, options={"cwd": project}, **switches, **UNOPTIMISED)
    out, log = command.outputs(
        "run", "--", target / "release/transcribe", models / "whisper-tiny.bin", samples, **STRICT
    )
    assert "quick brown" in out.lower() and graphs_run(log) > 0

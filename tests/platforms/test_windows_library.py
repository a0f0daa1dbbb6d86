"""The DLL and its package, from the Windows archive, under Wine."""

import re
import shutil

import pytest

from archives import ROOT, run
from wine import BINS, CC, CXX, build, wine

SYSTEM_DLL = (
    r"(kernel32|ntdll|msvcrt|advapi32|bcryptprimitives|ole32|combase|shell32|user32|userenv|ws2_32|api-ms-win-core-.*)"
)


@pytest.mark.parametrize("file", ["geist-vk.exe", "geist_vk.dll"])
def test_it_needs_only_windows_own_dlls(prefix, file):
    headers = run("llvm-objdump", "--private-headers", prefix / "bin" / file).stdout
    needed = [name.lower() for name in re.findall(r"DLL Name: (\S+)\.dll", headers)]
    assert "kernel32" in needed
    assert [name for name in needed if not re.fullmatch(SYSTEM_DLL, name)] == []


def test_the_c_harness_passes_through_find_package(prefix, tmp_path):
    source, folder = shutil.copytree(ROOT / "ffi-tests", tmp_path / "source"), tmp_path / "build"
    options = {
        "CMAKE_SYSTEM_NAME": "Windows",
        "CMAKE_C_COMPILER": CC,
        "CMAKE_CXX_COMPILER": CXX,
        "CMAKE_CROSSCOMPILING_EMULATOR": "wine",
        "CMAKE_PREFIX_PATH": prefix,
        "SHADER_DIR": ROOT / "shaders",
    }
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *(f"-D{name}={value}" for name, value in options.items()))
    run("cmake", "--build", folder)
    run("ctest", "--test-dir", folder, "--output-on-failure", "--no-tests=error", GEIST_VK_STRICT=0)


def test_other_toolchains_get_an_import_library_in_microsofts_form(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(User NONE)\nfind_package(GeistVk REQUIRED)\n"
        'file(GENERATE OUTPUT imports CONTENT "$<TARGET_PROPERTY:GeistVk::geist_vk,IMPORTED_IMPLIB>")\n'
    )
    run("cmake", "-B", ".", "-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    imports = (tmp_path / "imports").read_text()
    assert imports == str(prefix / "lib/geist_vk.lib")

    (tmp_path / "user.c").write_text(
        "#include <geist_vk.h>\nint start(void) { return geist_vk_version() == GEIST_VK_VERSION ? 42 : 1; }\n"
    )
    run(CC, "-c", "user.c", "-I", prefix / "include", cwd=tmp_path)
    assert "__imp_geist_vk_version" in run("llvm-nm", "user.o", cwd=tmp_path).stdout
    run("rust-lld", "-flavor", "link", "-entry:start", "-subsystem:console", "user.o", imports, cwd=tmp_path)
    shutil.copy(prefix / "bin/geist_vk.dll", tmp_path)
    wine(tmp_path / "user.exe", status=42)


def test_static_destructors_do_not_reach_the_driver(prefix, tmp_path):
    shutil.copy(prefix / "bin/geist_vk.dll", tmp_path)
    package = ["-I", prefix / "include", "-L", prefix / "lib", "-lgeist_vk"]
    engine = build("late_free.c", tmp_path / "engine.dll", "-shared", *package)
    program = build("late_free.c", tmp_path / "program.exe", "-DPROGRAM", engine)
    before, after = wine(program, WINEDEBUG="-all,+vulkan").stderr.split("destructor starts")
    assert "vkQueueSubmit" in before
    assert after.strip() == "destructor ends: geist_vk_context_free: the process is exiting"


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("allocations", {}),
        ("buffer_limit", {"GGML_VK_FORCE_MAX_BUFFER_SIZE": 2 << 30}),
        ("threads", {}),
        ("second_ggml", {}),
        ("unload", {}),
    ],
)
def test_a_mingw_program_uses_it_through_msvcs_ggml(prefix, project, case, settings):
    bins = project / BINS
    shutil.copy(prefix / "bin/geist_vk.dll", bins)
    assert wine("ggml_user.exe", "geist_vk.dll", case, cwd=bins, **settings).stdout == "passed\n"

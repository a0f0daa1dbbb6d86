"""The shared object as a file: its size, what it needs and what it offers."""

import re
import subprocess
from pathlib import Path

HEADER = Path(__file__).parents[2] / "include" / "geist_vk.h"
GGML_EXPORTS = {
    "ggml_backend_init",
    "ggml_backend_score",
    "ggml_backend_is_vk",
    "ggml_backend_vk_reg",
    "ggml_backend_vk_init",
    "ggml_backend_vk_buffer_type",
    "ggml_backend_vk_host_buffer_type",
    "ggml_backend_vk_get_device_count",
    "ggml_backend_vk_get_device_description",
    "ggml_backend_vk_get_device_memory",
}
SYSTEM_LIBRARY = r"(libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+|ld-linux[-\w]*)\.so\.\d+"


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols(library, which):
    return {line.split()[-1] for line in output("nm", "--dynamic", which, library).splitlines()}


def declared_functions():
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", HEADER.read_text(), flags=re.DOTALL)
    return set(re.findall(r"\b(geist_vk_\w+)\s*\((?!\s*\*)", code))


def test_it_is_under_10_mb(library):
    assert library.stat().st_size < 10_000_000


def test_it_needs_only_system_libraries(library):
    needed = re.findall(r"NEEDED\s+(\S+)", output("objdump", "--private-headers", library))
    assert "libc.so.6" in needed
    assert [name for name in needed if not re.fullmatch(SYSTEM_LIBRARY, name)] == []


def test_it_imports_nothing_from_ggml_or_vulkan(library):
    assert [name for name in symbols(library, "--undefined-only") if re.match(r"ggml|vk[A-Z]", name)] == []


def test_no_assert_can_end_the_host(library):
    assert [name for name in symbols(library, "--undefined-only") if "assert" in name] == []


def test_it_exports_exactly_the_documented_symbols(library):
    assert symbols(library, "--defined-only") == GGML_EXPORTS | declared_functions()

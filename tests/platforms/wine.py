"""Builds Windows programs, and runs them under Wine."""

import shutil
from pathlib import Path

from archives import run

HERE = Path(__file__).parent
CC, CXX = "x86_64-w64-mingw32-gcc-posix", "x86_64-w64-mingw32-g++-posix"
BINS = "node_modules/@node-llama-cpp/win-x64-vulkan/bins/win-x64-vulkan"


def wine(*command, **options):
    return run("wine", *command, **options)


def windows(path):
    """A path as Windows programs write it."""
    return "Z:" + str(path).replace("/", "\\")


def build(source, out, *options):
    run(CC, "-std=c11", "-Wall", "-Wextra", "-Werror", HERE / source, "-o", out, *options)
    return out


def copy_host(project, into):
    """Of the builds of the CPU backend, one that any processor runs is enough."""

    def spare(_, names):
        return [name for name in names if name.startswith("ggml-cpu-") and name != "ggml-cpu-sse42.dll"]

    return shutil.copytree(project, into, ignore=spare)

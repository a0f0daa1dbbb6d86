#!/usr/bin/env python3
"""Compare backends' start-up time, with empty and with warm caches, and their video memory. Needs NVIDIA's driver.

usage: startup.py ours=libgeist_vk.so upstream=peer/libggml-vulkan.so
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace

from rig import Rig, add_rig_options, backend

START_MODEL = "qwen3-0.6b-q8_0"
START_OPTIONS = ("-p", "32", "-n", "1", "-r", "1", "--no-warmup")
WARM_RUNS = 5
MEMORY_OPTIONS = ("-p", "512", "-n", "32", "-r", "4", "-fa", "on")
WATCH_MEMORY = ("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-i", "0", "-lms", "20")


def seconds(rig: Rig, model: str, options: tuple[str, ...]) -> float:
    path = rig.model_file(model)
    started = time.monotonic()
    if not rig.run("./llama-bench", "-m", path, *options):
        sys.exit(1)
    return time.monotonic() - started


def peak_mib(rig: Rig, model: str) -> int:
    with subprocess.Popen(WATCH_MEMORY, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            seconds(rig, model, MEMORY_OPTIONS)
        finally:
            watcher.terminate()
        return max(int(line) for line in watcher.communicate()[0].split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="+", type=backend, metavar="NAME=LIBRARY")
    parser.add_argument("--models", type=lambda text: text.split(","), default=[START_MODEL], help="for memory")
    add_rig_options(parser)
    args = parser.parse_args()
    for name, library in args.backends:
        rig = replace(Rig.of(args), library=library)
        with tempfile.TemporaryDirectory() as caches:
            fresh = replace(rig, env={"GEIST_VK_CACHE_DIR": caches, "__GL_SHADER_DISK_CACHE_PATH": caches})
            cold, *warm = (seconds(fresh, START_MODEL, START_OPTIONS) for _ in range(1 + WARM_RUNS))
        print(f"{name}: starts in {cold:.2f} s with empty caches, {statistics.median(warm):.3f} s with warm ones")
        for model in args.models:
            print(f"{name}: {model} peaks at {peak_mib(rig, model)} MiB", flush=True)


if __name__ == "__main__":
    main()

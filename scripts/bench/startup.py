#!/usr/bin/env python3
"""Compare backends' start-up time, with empty and with warm caches, and their video memory. Needs NVIDIA's driver.

usage: startup.py ours=libgeist_vk.so upstream=peer/libggml-vulkan.so
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from compare import HERE, model_file

START_MODEL = "qwen3-0.6b-q8_0"
START_OPTIONS = ("-p", "32", "-n", "1", "-r", "1", "--no-warmup")
WARM_RUNS = 5
MEMORY_OPTIONS = ("-p", "512", "-n", "32", "-r", "4", "-fa", "on")
WATCH_MEMORY = ("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-i", "0", "-lms", "20")


def seconds(model: str, options: tuple[str, ...], env: dict[str, str], args: argparse.Namespace) -> float:
    command = ["./llama-bench", "-m", str(model_file(model, None, args.folder)), *options]
    started = time.monotonic()
    subprocess.run(command, env=os.environ | env, cwd=args.bin, capture_output=True, check=True)
    return time.monotonic() - started


def peak_mib(model: str, env: dict[str, str], args: argparse.Namespace) -> int:
    with subprocess.Popen(WATCH_MEMORY, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            seconds(model, MEMORY_OPTIONS, env, args)
        finally:
            watcher.terminate()
        return max(int(line) for line in watcher.communicate()[0].split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="+", metavar="NAME=LIBRARY")
    parser.add_argument("--models", type=lambda text: text.split(","), default=[START_MODEL], help="for memory")
    parser.add_argument("--bin", type=Path, default=HERE / "bin", help="folder with llama-bench")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"), help="where the models are written")
    args = parser.parse_args()
    for name, _, library in (pair.partition("=") for pair in args.backends):
        env = {"GGML_BACKEND_PATH": str(Path(library).resolve())}
        with tempfile.TemporaryDirectory() as caches:
            fresh = env | {"GEIST_VK_CACHE_DIR": caches, "__GL_SHADER_DISK_CACHE_PATH": caches}
            cold, *warm = (seconds(START_MODEL, START_OPTIONS, fresh, args) for _ in range(1 + WARM_RUNS))
        print(f"{name}: starts in {cold:.2f} s with empty caches, {statistics.median(warm):.3f} s with warm ones")
        for model in args.models:
            print(f"{name}: {model} peaks at {peak_mib(model, env, args)} MiB", flush=True)


if __name__ == "__main__":
    main()

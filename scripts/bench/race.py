#!/usr/bin/env python3
"""Profile many tile choices in one go, on shortened models.

usage: race.py libgeist_vk.so RUNS.txt

Each line of RUNS.txt is a model, tests such as tg128,pp512,tg64@8192, and any number of settings: `name=number` for
GEIST_VK_TUNE, `NAME=value` for the environment, and anything else for llama-bench.
"""

import argparse
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import Rig, add_rig_options

# Enough work for NVIDIA's driver to finish optimising new pipelines.
REPETITIONS = {"tg": 10, "pp": 80}


def bench(line: str, library: Path, rig: Rig) -> str:
    """What one line's run prints."""
    model, tests, *settings = line.split()
    kinds = [test.partition("@")[0] for test in tests.split(",")]
    sizes = {kind: ",".join(test[2:] for test in kinds if test.startswith(kind)) or "0" for kind in REPETITIONS}
    pairs = [setting for setting in settings if "=" in setting]
    env = os.environ | {
        "GGML_BACKEND_PATH": str(library.resolve()),
        "GEIST_VK_PROFILE": "1",
        "GEIST_VK_STRICT": "1",
    }
    env |= {"GEIST_VK_TUNE": ",".join(pair for pair in pairs if pair[0].islower())}
    env |= dict(pair.split("=", 1) for pair in pairs if pair[0].isupper())
    command = [
        *("./llama-bench", "-m", str(rig.model_file(model)), "-fa", "on", "-o", "json"),
        *("-p", sizes["pp"], "-n", sizes["tg"]),
        *("-d", tests.partition("@")[2] or "0", "-r", str(REPETITIONS[tests[:2]])),
        *(setting for setting in settings if "=" not in setting),
    ]
    try:
        done = subprocess.run(
            command, env=env, cwd=rig.bin, capture_output=True, text=True, timeout=rig.timeout, check=False
        )
    except subprocess.TimeoutExpired:
        return "no answer"
    if done.returncode:
        return f"exit {done.returncode}\n{done.stderr[-2000:]}"
    rates = " ".join(f"{max(row['samples_ts'][-3:]):.0f}" for row in json.loads(done.stdout))
    return f"tokens/s {rates}\n{done.stderr}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--deadline", type=float, default=float("inf"), help="seconds after which no run starts")
    add_rig_options(parser, layers=4, timeout=30)
    args = parser.parse_args()
    rig = Rig.of(args)
    started = time.monotonic()
    lines = [line for line in args.runs.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(rig.model_file, {line.split()[0] for line in lines}))
    for line in lines:
        if (elapsed := time.monotonic() - started) < args.deadline:
            print(f"== {line}  ({elapsed:.0f} s)\n{bench(line, args.library, rig)}", flush=True)


if __name__ == "__main__":
    main()

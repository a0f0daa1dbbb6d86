#!/usr/bin/env python3
"""Time prompts of many sizes, and fail if one takes over 10% longer than a larger one.

usage: cliffs.py libgeist_vk.so [--model llama3-8b-q4_k_m] [--sizes 1,2,3]

The usual sizes are all up to 10, then those on both sides of each place where a kernel or a tile may change.
A size's time is that of its fastest repetition in two passes, because new pipelines start slowly.
"""

import argparse
import json
import math
import sys
from dataclasses import replace
from pathlib import Path

from rig import Rig, add_rig_options

EDGES = (12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 448, 512, 768, 1024)
SIZES = sorted({*range(1, 11), *EDGES, *(edge + 1 for edge in EDGES), 1537, 2047, 2048})
REPETITIONS = 3
CLIFF = 1.1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("--model", default="llama3-8b-q4_k_m")
    parser.add_argument("--sizes", default=",".join(map(str, SIZES)))
    parser.add_argument("--keep-log", action="store_true")
    add_rig_options(parser, timeout=300)
    args = parser.parse_args()
    rig = replace(Rig.of(args), library=args.library.resolve(), keep_log=args.keep_log)
    model = rig.model_file(args.model)
    passes = f"{args.sizes},{args.sizes}"
    command = ["./llama-bench", "-m", str(model), "-p", passes, "-n", "0", "-fa", "on", "-o", "json"]
    # From about a hundred tokens the host looks embeddings up on several threads, whose waking takes milliseconds.
    command += ["-t", "1"]
    rows = json.loads(rig.run(*command, "-r", str(REPETITIONS)) or "[]")
    if not rows or not rows[0]["gpu_info"]:
        sys.exit(f"{args.library} ran nothing on a GPU")

    times: dict[int, float] = {}
    for row in rows:
        times[row["n_prompt"]] = min(times.get(row["n_prompt"], math.inf), min(row["samples_ns"]) / 1e6)
    worst = 0.0
    print("tokens        ms  over the fastest larger batch")
    for size, time in sorted(times.items()):
        ratio = time / min((other for larger, other in times.items() if larger > size), default=time)
        worst = max(worst, ratio)
        print(f"{size:6} {time:9.3f} {ratio:6.2f}{'  cliff' if ratio > CLIFF else ''}")
    print(f"{args.model}: the worst of {len(times)} sizes is {worst:.2f}")
    return int(worst > CLIFF)


if __name__ == "__main__":
    sys.exit(main())

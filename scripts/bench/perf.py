#!/usr/bin/env python3
"""Time a fixed sample of test-backend-ops' perf cases on two backends, and print how many times faster ours is.

usage: perf.py libgeist_vk.so peer/libggml-vulkan.so [--ops 'ROPE|SOFT_MAX'] [--per-group 2] [--deadline 70]

The sample depends only on what the peer accepts: evenly spaced cases of each op group, and each weight type's
4096 x 14336 product with 1 and 512 columns. Cases are set up many at a time, then timed one by one with the GPU
otherwise idle. A case's time is that of its fastest graph in 80 ms. build_perf.sh makes the program.
"""

import argparse
import math
import os
import queue
import re
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Larger cases take too long to set up and run.
MOST_BYTES = 1 << 30
MOST_FLOPS = 2 * 10**12
WEIGHT_CASE = re.compile(r"type_a=\w+,type_b=f32,m=4096,n=(1|512),k=14336,")
# Groups that hide many kernels get this many times the usual number of cases.
SHARES = {"FLASH_ATTN_EXT": 6, "MUL_MAT_ID": 3, "MUL_MAT": 2, "CPY": 2, "TOP_K": 2}
PATIENCE_SECONDS = 30
CLIFF = 0.5


@dataclass(frozen=True)
class PerfCase:
    index: int
    size: int
    flops: int
    op: str
    params: str


@dataclass(frozen=True)
class Row:
    case: PerfCase
    ours: float  # microseconds; infinite when the case was declined or failed
    peer: float

    @property
    def ratio(self) -> float:
        return self.peer / self.ours

    def __str__(self) -> str:
        return f"{self.ratio:6.2f} {self.ours:10.1f} {self.peer:10.1f}  {self.case.op}({self.case.params})"


class Backend:
    """One process of the program, spoken to as perf_turns.h describes."""

    def __init__(self, library: Path, args: argparse.Namespace) -> None:
        self.library = library
        self.alive = True
        self.ready: set[int] = set()
        self.lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        env = os.environ | {"GGML_BACKEND_PATH": str(library.resolve()), "TEST_ARG_HARDWARE_CONCURRENCY": "2"}
        env.pop("GEIST_VK_STRICT", None)  # it accepts every op, to fail later with a reason
        command = [str(args.program.resolve()), "perf", "-b", args.device]
        self.process = subprocess.Popen(
            command, cwd=args.bin, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        assert self.process.stdout
        with open(self.process.stdout.fileno(), errors="replace", closefd=False) as lines:
            for line in lines:
                self.lines.put(line)
        self.lines.put("")

    def send(self, verb: str, index: int) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(f"{verb} {index}\n".encode())
        except BrokenPipeError:
            self.stop()

    def answers(self, *verbs: str) -> Iterator[list[str]]:
        """The words of each line that starts with one of `verbs`, until the process dies or goes silent."""
        while self.alive:
            try:
                line = self.lines.get(timeout=PATIENCE_SECONDS)
            except queue.Empty:
                line = ""
            if not line:
                print(f"{self.library} stopped answering (status {self.process.poll()})", flush=True)
                self.stop()
            elif line.startswith(verbs):
                yield line.rstrip("\n").split(" ", 5)

    def accepted(self) -> list[PerfCase]:
        cases: list[PerfCase] = []
        for verb, *words in self.answers("case ", "listed"):
            if verb == "listed":
                return cases
            cases.append(PerfCase(int(words[0]), int(words[1]), int(words[2]), words[3], words[4]))
        raise RuntimeError(f"{self.library} did not list its cases")

    def await_ready(self, count: int) -> None:
        answers = zip(range(count), self.answers("ready ", "done "), strict=False)
        self.ready = {int(words[1]) for _, words in answers if words[0] == "ready"}

    def time(self, case: PerfCase, wakes: bool) -> float:
        if case.index not in self.ready:
            return math.inf
        self.send("wake" if wakes else "time", case.index)
        return next((float(words[2]) for words in self.answers("done ")), math.inf)

    def stop(self) -> None:
        self.alive = False
        self.process.kill()
        self.process.wait()


def sample(accepted: list[PerfCase], args: argparse.Namespace) -> list[PerfCase]:
    """One case of every group comes first, so that a run cut short has still seen them all."""
    groups: dict[str, list[PerfCase]] = defaultdict(list)
    weights: dict[str, PerfCase] = {}
    for case in accepted:
        if re.fullmatch(args.ops, case.op) and re.search(args.params, case.params):
            if case.op == "MUL_MAT" and WEIGHT_CASE.match(case.params):
                weights.setdefault(case.params, case)
            else:
                groups[case.op].append(case)
    ranked = [(1, case) for case in weights.values()]
    for op, cases in groups.items():
        fit = [case for case in cases if case.size <= MOST_BYTES and case.flops <= MOST_FLOPS]
        fit = fit or [min(cases, key=lambda case: case.size)]
        share = SHARES.get(op, 1)
        count = min(len(fit), args.per_group * share)
        ranked += [(i % args.per_group, fit[(2 * i + 1) * len(fit) // (2 * count)]) for i in range(count)]
    return [case for _, case in sorted(ranked, key=lambda pair: pair[0])]


def measure(cases: list[PerfCase], backends: list[Backend], args: argparse.Namespace, end: float) -> Iterator[Row]:
    for first in range(0, len(cases), args.at_once):
        batch = cases[first : first + args.at_once]
        started = time.monotonic()
        for i, backend in enumerate(backends):
            if not backend.alive:
                backends[i] = Backend(backend.library, args)
                backends[i].accepted()
            for case in batch:
                backends[i].send("prepare", case.index)
        for backend in backends:
            backend.await_ready(len(batch))
            print(f"{backend.library} set up {len(batch)} cases within {time.monotonic() - started:.1f} s", flush=True)
        for case in batch:
            yield Row(case, *(backend.time(case, case is batch[0]) for backend in backends))
            if time.monotonic() > end:
                return


def report(rows: list[Row], planned: int) -> bool:
    timed = sorted((row for row in rows if math.isfinite(row.peer)), key=lambda row: row.ratio)
    print("\n ratio    ours us    peer us  from the worst", *timed, sep="\n")
    ratios = [row.ratio for row in timed if row.ratio > 0]
    if ratios:
        print(
            f"geometric mean {statistics.geometric_mean(ratios):.2f}, minimum {ratios[0]:.2f},"
            f" {sum(ratio < CLIFF for ratio in ratios)} under {CLIFF}"
        )
    print(f"{len(ratios)} of {planned} cases compared; {len(timed) - len(ratios)} ran only on the peer")
    return len(ratios) == planned > 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--ops", default=".*", help="a pattern that matches whole group names")
    parser.add_argument("--params", default="", help="a pattern to search for in each case's parameters")
    parser.add_argument("--per-group", type=int, default=2, help="cases to take from each op group")
    parser.add_argument("--at-once", type=int, default=48, help="cases that share the device's memory")
    parser.add_argument("--list", action="store_true", help="print the sample, and run nothing")
    parser.add_argument("--deadline", type=float, default=math.inf, help="seconds after which no case starts")
    parser.add_argument("--device", default="Vulkan0")
    parser.add_argument("--program", type=Path, default=HERE / "perf-ops", help="what build_perf.sh made")
    parser.add_argument("--bin", type=Path, default=HERE / "bin", help="folder with ggml's libraries")
    args = parser.parse_args()
    if min(args.per_group, args.at_once) < 1:
        parser.error("--per-group and --at-once must be at least 1")
    return args


def main() -> int:
    args = parse_arguments()
    end = time.monotonic() + args.deadline
    backends = [Backend(args.library, args), Backend(args.peer, args)]
    try:
        backends[0].accepted()
        cases = sample(backends[1].accepted(), args)
        print(f"{len(cases)} cases of {len({case.op for case in cases})} op groups", flush=True)
        if args.list:
            print(*(f"{case.size >> 20:5} MiB  {case.op}({case.params})" for case in cases), sep="\n")
            return 0
        rows = []
        for row in measure(cases, backends, args, end):
            print(row, flush=True)
            rows.append(row)
        return 0 if report(rows, len(cases)) else 1
    finally:
        for backend in backends:
            backend.stop()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RuntimeError, OSError) as error:
        sys.exit(f"perf.py: {error}")

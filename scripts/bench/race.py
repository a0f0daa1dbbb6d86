#!/usr/bin/env python3
"""Profile many tile choices in one go, on shortened models.

usage: race.py libgeist_vk.so RUNS.txt

Each line of RUNS.txt is a model (with :8, of that many layers), tests such as tg64,pp512@8192,batch16, and any
settings: `name=number` for GEIST_VK_TUNE, `NAME=value` for the environment, and a bare type such as q8_0 for the cache.
The runs of a heat load and build their kernels together, and then have the GPU in turn.
"""

import argparse
import contextlib
import os
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rig import Rig, add_rig_options

BATCH_STEPS = 16
# The first finds the GPU's clocks low.
TURNS = 3


@dataclass(frozen=True)
class Run:
    model: str
    test: str
    settings: tuple[str, ...]

    def model_file(self, rig: Rig) -> Path:
        name, _, layers = self.model.partition(":")
        return rig.model_file(name, int(layers) if layers else None)

    def arguments(self) -> list[str]:
        """Those of turn.c, from TOKENS to KV_TYPE."""
        found = re.fullmatch(r"(pp|tg|batch)(\d+)(?:@(\d+))?", self.test)
        if not found:
            raise SystemExit(f"{self.test} is no test: one looks like pp512, tg64@8192 or batch16")
        kind, count, depth = found.groups("0")
        shape = {"pp": [count, "1", "1"], "tg": ["1", count, "1"], "batch": ["1", str(BATCH_STEPS), count]}[kind]
        return [*shape, depth, next((word for word in self.settings if "=" not in word), "f16")]

    def environment(self, library: Path) -> dict[str, str]:
        pairs = [setting for setting in self.settings if "=" in setting]
        env = os.environ | {
            "GGML_BACKEND_PATH": str(library.resolve()),
            "GEIST_VK_PROFILE": "1",
            "GEIST_VK_STRICT": "1",
            "GEIST_VK_DISABLE": "prebuild",
            "GEIST_VK_TUNE": ",".join(pair for pair in pairs if pair[0].islower()),
        }
        return env | dict(pair.split("=", 1) for pair in pairs if pair[0].isupper())


class Runner:
    def __init__(self, run: Run, library: Path, rig: Rig, seconds: float) -> None:
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (open until `finish`)
        self.process = subprocess.Popen(
            ["timeout", str(rig.timeout), "./turn", str(run.model_file(rig)), *run.arguments(), str(seconds)],
            env=run.environment(library),
            cwd=rig.bin,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
        )

    def answer(self) -> str:
        """Empty if the process has ended."""
        assert self.process.stdout
        return self.process.stdout.readline().decode().strip()

    def take_turn(self) -> str:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")
        return self.answer() or "none"

    def finish(self) -> str:
        """What it printed, and how it failed."""
        self.process.communicate()
        with self.log:
            self.log.seek(0)
            return self.log.read() + (f"exit {self.process.returncode}\n" if self.process.returncode else "")


def take_turns(runners: list[Runner]) -> list[str]:
    return [runner.take_turn() for runner in runners]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--heat", type=int, default=16, help="runs that are in the GPU's memory at once")
    parser.add_argument("--seconds", type=float, default=0.07, help="that a turn takes")
    parser.add_argument("--deadline", type=float, default=float("inf"), help="seconds after which no heat starts")
    add_rig_options(parser, layers=4, timeout=60)
    args = parser.parse_args()
    rig = Rig.of(args)
    started = time.monotonic()
    lines = [line.split() for line in args.runs.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    runs = [Run(model, test, tuple(settings)) for model, tests, *settings in lines for test in tests.split(",")]
    with ThreadPoolExecutor(max(args.heat, os.cpu_count() or 1)) as pool:
        list(pool.map(lambda run: run.model_file(rig), {run.model: run for run in runs}.values()))
        for first in range(0, len(runs), args.heat):
            if (elapsed := time.monotonic() - started) > args.deadline:
                break
            heat = runs[first : first + args.heat]
            runners = [Runner(run, args.library, rig, args.seconds) for run in heat]
            for runner in runners:
                runner.answer()
            rates = [" ".join(turns) for turns in zip(*(take_turns(runners) for _ in range(TURNS)), strict=True)]
            for run, rate, log in zip(heat, rates, pool.map(Runner.finish, runners), strict=True):
                print("==", run.model, run.test, *run.settings, f" ({elapsed:.0f} s)")
                print(f"tokens/s {rate}\n{log}", flush=True)


if __name__ == "__main__":
    main()

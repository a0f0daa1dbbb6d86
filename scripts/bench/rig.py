"""Runs llama.cpp's programs on one backend, with models of random weights, and reads their figures."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
CHECKED_LAYERS = 4


def add_rig_options(parser: argparse.ArgumentParser, layers: int | None = None, timeout: int = 120) -> None:
    parser.add_argument("--layers", type=int, default=layers, help="time a shortened model")
    parser.add_argument("--timeout", type=int, default=timeout, help="seconds for one process")
    parser.add_argument("--bin", type=Path, default=HERE / "bin", help="folder with llama.cpp's programs")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"), help="where the models are written")


def backend(text: str) -> tuple[str, Path]:
    """Reads the argument NAME=LIBRARY."""
    name, _, library = text.partition("=")
    if not Path(library).is_file():
        raise argparse.ArgumentTypeError(f"{text} names no file; a backend looks like ours=libgeist_vk.so")
    return name, Path(library).resolve()


@dataclass(frozen=True)
class Rig:
    bin: Path
    folder: Path
    timeout: int
    layers: int | None = None
    library: Path | None = None  # None: the CPU backend
    kv: str = "f16"
    keep_log: bool = False
    env: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(args: argparse.Namespace) -> "Rig":
        return Rig(args.bin.resolve(), args.folder.resolve(), args.timeout, args.layers)

    def model_file(self, name: str, layers: int | None = None) -> Path:
        layers = layers or self.layers
        path = self.folder / f"{name}-{layers or 'all'}.gguf"
        if not path.exists():
            partial = path.with_suffix(".part")
            cut = ["--layers", str(layers)] if layers else []
            subprocess.run([sys.executable, HERE / "make_model.py", name, partial, *cut], check=True)
            partial.rename(path)
        return path

    def run(self, *command: str | Path, on_cpu: bool = False, may_fail: bool = False) -> bytes:
        """The standard output. A failure is reported, and gives none unless it `may_fail`."""
        env = {key: value for key, value in os.environ.items() if key != "GGML_BACKEND_PATH"} | dict(self.env)
        if self.library and not on_cpu:
            env["GGML_BACKEND_PATH"] = str(self.library)
        try:
            done = subprocess.run(
                command, env=env, cwd=self.bin, capture_output=True, timeout=self.timeout, check=False
            )
        except subprocess.TimeoutExpired:
            print(f"{self.library}: no answer in {self.timeout} s", file=sys.stderr)
            return b""
        if done.returncode or self.keep_log:
            log = done.stderr.decode(errors="replace")[-6000:]
            print(f"{self.library}: exit {done.returncode}\n{log}", file=sys.stderr)
        return b"" if done.returncode and not may_fail else done.stdout

    def gpu(self) -> str:
        """The description of the backend's first device. Without one, the figures would be the CPU's."""
        listing = self.run("./llama-bench", "--list-devices").decode(errors="replace")
        found = re.search(r"^  \S+: (.*) \(\d+ MiB", listing, re.MULTILINE)
        return found[1] if found else sys.exit(f"{self.library} offers no GPU")

    def speeds(self, name: str, tests: Iterable[str]) -> dict[str, float]:
        """Steady tokens per second by test; tests of one kind and depth share a process.

        A GPU that has been idle, as it is while kernels are built, takes a moment to raise its clocks,
        so the figure is the median of the last third of many repetitions.
        """
        groups: dict[tuple[str, str], list[str]] = {}
        for test in tests:
            size, _, depth = test[2:].partition("@")
            groups.setdefault((test[:2], depth), []).append(size)
        found: dict[str, float] = {}
        for (kind, depth), sizes in groups.items():
            prompts, steps = (",".join(sizes), "0") if kind == "pp" else ("0", ",".join(sizes))
            repetitions = 6 if kind == "tg" else 15 if depth else 60
            output = self.run(
                *("./llama-bench", "-m", self.model_file(name), "-p", prompts, "-n", steps, "-d", depth or "0"),
                *("-fa", "on", "-ctk", self.kv, "-ctv", self.kv, "-r", str(repetitions), "-o", "json"),
            )
            for row in json.loads(output or "[]"):
                test = f"{kind}{row['n_prompt'] or row['n_gen']}" + (f"@{depth}" if depth else "")
                found[test] = float(np.median(row["samples_ts"][-repetitions // 3 :]))
        return found

    def batch_speed(self, name: str, sequences: int) -> float:
        """Generated tokens per second over all sequences, in a second pass: the first builds kernels."""
        output = self.run(
            *("./llama-batched-bench", "-m", self.model_file(name), "-fa", "on", "-c", "16384"),
            *("-npp", "128", "-ntg", "128", "-npl", f"{sequences},{sequences}", "--output-format", "jsonl"),
        )
        passes = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]
        return float(passes[1]["speed_tg"]) if len(passes) == 2 else np.nan

    def graph_milliseconds(self, name: str) -> dict[str, float]:
        """For a case of tests/graphs at its full size, by variant, such as unet+direct+flash."""
        # A backend that declines one variant of the case still times the others.
        output = self.run("./graphs", "time", "full", self.bin, f"^{name}$", may_fail=True).decode()
        return {label: float(time) for label, time in re.findall(r"^(\S+) +([\d.]+) ms", output, re.MULTILINE)}

    def logits(self, name: str, on_cpu: bool = False) -> bytes:
        cache_type = [] if self.kv == "f16" else [self.kv]
        return self.run("./logits", self.model_file(name, CHECKED_LAYERS), *cache_type, on_cpu=on_cpu)

    def reference_logits(self, name: str) -> Path:
        path = self.model_file(name, CHECKED_LAYERS).with_suffix(f".{self.kv}.cpu")
        if not path.exists():
            path.write_bytes(self.logits(name, on_cpu=True) or sys.exit("the CPU reference failed"))
        return path

    def logit_error(self, name: str) -> float:
        """The normalised mean squared error against the CPU backend."""
        reference, output = self.reference_logits(name), self.logits(name)
        if not output:
            return np.nan
        want, got = np.fromfile(reference, np.float32), np.frombuffer(output, np.float32)
        return float(np.square(got - want, dtype=np.float64).sum() / np.square(want, dtype=np.float64).sum())

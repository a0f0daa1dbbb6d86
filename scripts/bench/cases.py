"""Lists and runs the cases of llama.cpp's test-backend-ops, and reads what it prints."""

import csv
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# Groups whose cases are whole graphs. The `support` mode leaves them out, so only their names can select them.
GRAPH_GROUPS = (
    "ADD_ADD",
    "ADD_RMS_NORM",
    "GATED_DELTA_NET_CACHE_FUSION",
    "GROUP_NORM_MUL_ADD",
    "L2_NORM_BATCH",
    "MOE_REDUCE",
    "MUL_MAT_ADD",
    "MUL_MAT_FUSION",
    "MUL_MAT_FUSION_W4A8",
    "MUL_MAT_ID_FUSION",
    "MUL_MAT_ID_SHARED",
    "NORM_MUL_ADD",
    "NORM_SCALE",
    "RELU_SQR",
    "RMS_NORM_MUL_ADD",
    "RMS_NORM_MUL_ROPE",
    "RMS_NORM_SCALE",
    "ROPE_SET_ROWS",
    "SNAKE_FUSE",
    "SOFTCAP",
    "SSM_CONV_BIAS_SILU",
    "SSM_SCAN_CACHE_FUSION",
    "SSM_SCAN_ROLLBACK",
    "TOPK_MOE",
    "TOPK_QSA",
    "_MUL$",  # a pattern: SILU_MUL, ADD_RMS_NORM_MUL and their kin
)

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Another worker's note on a failure can land just before a verdict.
VERDICT = re.compile(r"^(.*?)  ([A-Z][A-Z0-9_]*)\((.*)\): .*?(OK|FAIL|not supported \[.*\])", re.MULTILINE)
# Why a case failed. With several workers it may land on any other case's line.
REASON = re.compile(
    r"\[[A-Z0-9_]+\] (?:ERR = \S+ > \S+|(?:NaN|inf) [^\n]*?=\S+ \S+=\S+|not deterministic)|sentinel mismatch: \S+"
)
BACKEND_LINE = re.compile(r"geist-vk: .*")
SUMMARY = re.compile(r"^ *\d+/(\d+) tests passed", re.MULTILINE)


@dataclass(frozen=True)
class Case:
    op: str
    params: str

    def __str__(self) -> str:
        return f"{self.op}({self.params})"


@dataclass
class Outcome:
    """What one process reported. `trouble` says why its cases may be incomplete."""

    output: str
    passed: list[Case] = field(default_factory=list)
    failed: list[tuple[Case, str]] = field(default_factory=list)
    declined: list[Case] = field(default_factory=list)
    no_reference: list[Case] = field(default_factory=list)
    trouble: str | None = None

    def reasons(self) -> list[str]:
        """What the suite and the backend said of failures, in no case's name."""
        return REASON.findall(self.output) + BACKEND_LINE.findall(self.output)


@dataclass(frozen=True)
class OpRunner:
    folder: Path
    env: Mapping[str, str] = field(repr=False)
    device: str = "Vulkan0"

    def start(self, mode: str, options: Sequence[str], timeout: float, stderr: int) -> tuple[int | None, str, str]:
        """The exit status (None after a timeout) and both streams, line-buffered so that a crash loses none."""
        command = ["stdbuf", "-oL", "./test-backend-ops", mode, "-b", self.device, *options]
        status: int | None
        try:
            done = subprocess.run(
                command,
                cwd=self.folder,
                env=self.env,
                stdout=subprocess.PIPE,
                stderr=stderr,
                timeout=timeout,
                check=False,
            )
            status, out, err = done.returncode, done.stdout, done.stderr
        except subprocess.TimeoutExpired as late:
            status, out, err = None, late.stdout or b"", late.stderr or b""
        return status, out.decode(errors="replace"), (err or b"").decode(errors="replace")

    def support(self, timeout: float = 300) -> list[tuple[Case, bool]]:
        """Every single-op case in running order, and whether the device accepts it."""
        status, out, err = self.start("support", ["--output", "csv"], timeout, subprocess.PIPE)
        if status != 0:
            raise RuntimeError(f"test-backend-ops support ended with status {status}:\n{err[-2000:]}")
        rows = csv.DictReader(line for line in out.splitlines() if line.startswith('"'))
        return [(Case(row["op_name"], row["op_params"]), row["supported"] == "1") for row in rows]

    def test(self, names: Sequence[str], params: str | None, timeout: float, workers: int = 1) -> Outcome:
        """Runs the groups or whole cases in `names` whose parameters match the pattern `params`."""
        options = ["-o", ",".join(names), *(["-p", params] if params else [])]
        if workers == 1:
            status, out, err = self.start("test", options, timeout, subprocess.STDOUT)
        else:
            # One worker's log lines would cut another's verdicts in two.
            status, out, err = self.start("test", [*options, "-j", str(workers)], timeout, subprocess.PIPE)
        return read_outcome(COLOUR.sub("", out + err), status, self.device)


def read_outcome(output: str, status: int | None, device: str) -> Outcome:
    outcome = Outcome(output)
    for note, op, params, verdict in VERDICT.findall(output):
        case = Case(op, params)
        if verdict == "OK":
            outcome.passed.append(case)
        elif verdict == "FAIL":
            outcome.failed.append((case, note.strip()))
        else:
            (outcome.declined if device in verdict else outcome.no_reference).append(case)
    summary = SUMMARY.search(output)
    if status is None:
        outcome.trouble = "ran out of time"
    elif status not in (0, 1):
        outcome.trouble = f"crashed with status {status}"
    elif summary:
        unnamed = int(summary[1]) - len(outcome.passed) - len(outcome.failed)
        outcome.trouble = f"{unnamed} cases failed before they could run" if unnamed else None
    elif "no test case matches the filters" not in output:
        outcome.trouble = f"ended early with status {status}"
    return outcome

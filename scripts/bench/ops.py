#!/usr/bin/env python3
"""Run all of test-backend-ops on a backend, each op group in processes of its own, and count the results.

usage: ops.py libgeist_vk.so [--peer peer/libggml-vulkan.so] [--ops 'MUL_MAT|ROPE'] [--deadline 300]

A crash or a hang costs only the rest of that process's cases, and the report names the case that was due.
Every process's output and the full lists of failing and declined cases are written to --out.
"""

import argparse
import itertools
import os
import re
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cases import GRAPH_GROUPS, Case, OpRunner, Outcome

HERE = Path(__file__).resolve().parent
CASES_PER_PROCESS = 300
# A large group is halved by whether each of these occurs an even or an odd number of times in a case's parameters.
SPLITTERS = "12460"


@dataclass(frozen=True)
class Job:
    group: str
    odd: tuple[bool, ...]  # one answer for each splitter in use
    known: tuple[Case, ...]  # the accepted cases that `support` lists

    @property
    def name(self) -> str:
        return self.group.strip("$") + "".join(f".{int(odd)}" for odd in self.odd)

    def pattern(self, params: str | None) -> str | None:
        counts = [
            f"(?=[^{c}]*{f'{c}[^{c}]*' if odd else ''}(?:{c}[^{c}]*{c}[^{c}]*)*$)"
            for c, odd in zip(SPLITTERS, self.odd, strict=False)
        ]
        return "^" + "".join(counts) + (f".*(?:{params})" if params else "") if counts else params


def plan(support: list[tuple[Case, bool]], ops: str, params: str | None) -> list[Job]:
    accepted: dict[str, list[Case]] = {group: [] for group in GRAPH_GROUPS}
    for case, yes in support:
        cases = accepted.setdefault(case.op, [])
        if yes and re.search(params or "", case.params):
            cases.append(case)
    jobs = []
    for group, cases in accepted.items():
        if not re.fullmatch(ops, group.strip("$")):
            continue
        splitters = SPLITTERS[: (len(cases) // CASES_PER_PROCESS).bit_length()]
        for odd in itertools.product((False, True), repeat=len(splitters)):
            mine = (case for case in cases if tuple(case.params.count(c) % 2 == 1 for c in splitters) == odd)
            jobs.append(Job(group, odd, tuple(mine)))
    # One part of every group first, so that a run cut short by the deadline has still seen them all.
    return sorted(jobs, key=lambda job: (sum(odd << i for i, odd in enumerate(job.odd)), -len(job.known)))


def make_runner(library: Path | None, args: argparse.Namespace) -> OpRunner:
    # The processes already fill the cores: the reference's own threads must sleep, not spin.
    env = {"OMP_WAIT_POLICY": "passive", "TEST_ARG_HARDWARE_CONCURRENCY": "4", **os.environ}
    env.pop("GEIST_VK_STRICT", None)  # it accepts every op, to fail later with a reason
    if library:
        env["GGML_BACKEND_PATH"] = str(library.resolve())
    return OpRunner(args.bin, env, args.device)


def run_all(jobs: list[Job], runner: OpRunner, args: argparse.Namespace) -> list[Outcome]:
    end = time.monotonic() + args.deadline

    def run(job: Job) -> Outcome:
        left = end - time.monotonic()
        if left <= 0:
            return Outcome("", trouble="not started before the deadline")
        outcome = runner.test([job.group], job.pattern(args.params), min(args.timeout, left))
        (args.out / f"{job.name}.log").write_text(outcome.output)
        return outcome

    with ThreadPoolExecutor(args.jobs) as pool:
        return list(pool.map(run, jobs))


def not_run(job: Job, outcome: Outcome) -> list[Case]:
    seen = {*outcome.passed, *outcome.declined, *outcome.no_reference, *(case for case, _ in outcome.failed)}
    return [case for case in job.known if case not in seen]


def report_counts(results: list[tuple[Job, Outcome]], brief: bool) -> Counter[str]:
    columns = ("passed", "failed", "declined", "not run")
    table: dict[str, Counter[str]] = defaultdict(Counter)
    for job, outcome in results:
        lists = (outcome.passed, [case for case, _ in outcome.failed], outcome.declined, not_run(job, outcome))
        for column, cases in zip(columns, lists, strict=True):
            for case in cases:
                table[case.op][column] += 1
    total = sum(table.values(), Counter[str]())
    print(f"{'op':30}", *(f"{column:>8}" for column in columns))
    for op, row in [*sorted(table.items()), ("all", total)]:
        if not brief or row["passed"] < row.total() or row is total:
            print(f"{op:30}", *(f"{row[column]:8}" for column in columns))
    return total


def report_failures(results: list[tuple[Job, Outcome]], args: argparse.Namespace) -> None:
    failures = sorted((failure for _, outcome in results for failure in outcome.failed), key=lambda f: f[0].op)
    (args.out / "failed.txt").write_text("".join(f"{case} {note}\n" for case, note in failures))
    (args.out / "declined.txt").write_text("".join(f"{case}\n" for _, outcome in results for case in outcome.declined))
    for _, group in itertools.groupby(failures, key=lambda failure: failure[0].op):
        for case, note in itertools.islice(group, args.show):
            print(f"FAIL {case} {note[:160]}")
    for job, outcome in results:
        if outcome.trouble and outcome.output:
            due = not_run(job, outcome)
            print(f"{job.name} {outcome.trouble}" + (f"; due was {due[0]}" if due else ""))


def report_peer(ours: list[tuple[Case, bool]], args: argparse.Namespace) -> None:
    theirs = make_runner(args.peer, args).support()
    accepted = {case for case, yes in ours if yes}
    missing = [case for case, yes in theirs if yes and case not in accepted and re.fullmatch(args.ops, case.op)]
    (args.out / "peer-only.txt").write_text("".join(f"{case}\n" for case in missing))
    print(f"The peer accepts {sum(yes for _, yes in theirs)}; {len(missing)} of those are declined here")
    if missing:
        print(", ".join(f"{op} {count}" for op, count in Counter(case.op for case in missing).most_common()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path, nargs="?", help="the backend (default: GGML_BACKEND_PATH)")
    parser.add_argument("--peer", type=Path, help="also list the cases that this backend accepts and ours declines")
    parser.add_argument("--support-only", action="store_true", help="ask what is accepted, and run nothing")
    parser.add_argument("--ops", default=".*", help="a pattern that matches whole group names")
    parser.add_argument("--params", help="a pattern to search for in each case's parameters")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes at once")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one process")
    parser.add_argument("--deadline", type=float, default=float("inf"), help="seconds for all of them")
    parser.add_argument("--show", type=int, default=2, help="failing cases to print for each op")
    parser.add_argument("--brief", action="store_true", help="leave out the rows where every case passed")
    parser.add_argument("--device", default="Vulkan0")
    parser.add_argument("--bin", type=Path, default=HERE / "bin", help="folder with test-backend-ops")
    parser.add_argument("--out", type=Path, default=Path("ops-report"), help="folder for the logs and lists")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    args.out.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    runner = make_runner(args.library, args)
    support = runner.support()
    print(f"{args.device} accepts {sum(yes for _, yes in support)} of {len(support)} single-op cases", flush=True)
    if args.peer:
        report_peer(support, args)
    if args.support_only:
        return 0
    jobs = plan(support, args.ops, args.params)
    results = list(zip(jobs, run_all(jobs, runner, args), strict=True))
    total = report_counts(results, args.brief)
    report_failures(results, args)
    troubled = sum(outcome.trouble is not None for _, outcome in results)
    print(
        f"{total['passed']} passed, {total['failed']} failed, {total['declined']} declined, {total['not run']} not run;"
        f" {troubled} of {len(jobs)} processes did not finish; {time.monotonic() - started:.0f} s; see {args.out}"
    )
    return 0 if total["passed"] and not (total["failed"] or total["not run"] or troubled) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RuntimeError, OSError) as error:
        sys.exit(f"ops.py: {error}")

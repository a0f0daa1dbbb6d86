#!/usr/bin/env python3
"""Run all of test-backend-ops on a backend, in one process with a thread for each core, and count the results.

usage: ops.py libgeist_vk.so [--peer peer/libggml-vulkan.so] [--ops 'MUL_MAT|ROPE'] [--deadline 300]

After a crash or a hang the unfinished groups run again, apart, so it costs only the rest of the group that caused it.
Every process's output and the full lists of failing and declined cases are written to --out.
"""

import argparse
import itertools
import os
import re
import sys
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path

from cases import GRAPH_GROUPS, Case, OpRunner, Outcome

HERE = Path(__file__).resolve().parent
MAX_REASONS = 20


@dataclass
class Group:
    name: str
    known: list[Case] = field(default_factory=list)  # the accepted cases that `support` lists
    outcome: Outcome = field(default_factory=lambda: Outcome(""))

    @property
    def pattern(self) -> str:
        return self.name if self.name.endswith("$") else f"^{self.name}$"

    def not_run(self) -> list[Case]:
        seen = set(verdicts(self.outcome))
        return [case for case in self.known if case not in seen]

    def take(self, run: Outcome) -> None:
        """Keeps the run that got furthest in this group, and every run's failures."""
        mine = re.compile(self.pattern).search
        new = Outcome("", failed=[failure for failure in run.failed if mine(failure[0].op)])
        new.passed, new.declined, new.no_reference = (
            [case for case in cases if mine(case.op)] for cases in (run.passed, run.declined, run.no_reference)
        )
        lesser, self.outcome = sorted((self.outcome, new), key=lambda outcome: len(verdicts(outcome)))
        failed = {case for case, _ in self.outcome.failed}
        self.outcome.failed += [failure for failure in lesser.failed if failure[0] not in failed]
        failed = {case for case, _ in self.outcome.failed}
        self.outcome.passed = [case for case in self.outcome.passed if case not in failed]


def verdicts(outcome: Outcome) -> list[Case]:
    return [*outcome.passed, *outcome.declined, *outcome.no_reference, *(case for case, _ in outcome.failed)]


def plan(support: list[tuple[Case, bool]], ops: str, params: str | None) -> list[Group]:
    groups = {name: Group(name) for name in GRAPH_GROUPS}
    for case, yes in support:
        group = groups.setdefault(case.op, Group(case.op))
        if yes and re.search(params or "", case.params):
            group.known.append(case)
    return [group for group in groups.values() if re.fullmatch(ops, group.name.strip("$"))]


def make_runner(library: Path | None, args: argparse.Namespace) -> OpRunner:
    # The workers already fill the cores: the reference's own threads must sleep, not spin.
    env = {"OMP_WAIT_POLICY": "passive", "TEST_ARG_HARDWARE_CONCURRENCY": "4", **os.environ}
    env.pop("GEIST_VK_STRICT", None)  # it accepts every op, to fail later with a reason
    if library:
        env["GGML_BACKEND_PATH"] = str(library.resolve())
    return OpRunner(args.bin, env, args.device)


def after_trouble(batch: list[Group]) -> list[list[Group]]:
    """What to run next: the groups that were not reached, then each that was under way by itself."""
    if len(batch) == 1:
        return []
    # Nothing says when a group of whole graphs is complete, so those always run again.
    left = [group for group in batch if group.not_run() or group.name in GRAPH_GROUPS]
    begun = [group for group in left if group.known and verdicts(group.outcome) and group.name not in GRAPH_GROUPS]
    rest = [group for group in left if group not in begun]
    parts = [rest] if len(rest) < len(batch) else [rest[: len(rest) // 2], rest[len(rest) // 2 :]]
    return [part for part in parts if part] + [[group] for group in begun]


def run_all(groups: list[Group], runner: OpRunner, args: argparse.Namespace) -> list[str]:
    """Fills in each group's outcome. Returns a line for each process that did not finish."""
    end = time.monotonic() + args.deadline
    batches = deque([groups] if groups else [])
    troubles = []
    for number in itertools.count(1):
        if not batches or (left := end - time.monotonic()) <= 0:
            break
        batch = batches.popleft()
        names = "|".join(group.pattern for group in batch)
        run = runner.test([names], args.params, min(args.timeout, left), args.jobs)
        (args.out / f"process-{number}.log").write_text(run.output)
        if run.failed:
            for reason in list(dict.fromkeys(run.reasons()))[:MAX_REASONS]:
                print(f"process {number} said: {reason}")
        for group in batch:
            group.take(run)
        if run.trouble:
            what = batch[0].name if len(batch) == 1 else f"{len(batch)} groups"
            due = batch[0].not_run() if len(batch) == 1 else []
            troubles.append(f"process {number} ({what}) {run.trouble}" + (f"; due was {due[0]}" if due else ""))
            batches.extendleft(reversed(after_trouble(batch)))
    return troubles


def report_counts(groups: list[Group], brief: bool) -> Counter[str]:
    columns = ("passed", "failed", "declined", "not run")
    table: dict[str, Counter[str]] = defaultdict(Counter)
    for group in groups:
        outcome = group.outcome
        lists = (outcome.passed, [case for case, _ in outcome.failed], outcome.declined, group.not_run())
        for column, cases in zip(columns, lists, strict=True):
            for case in cases:
                table[case.op][column] += 1
    total = sum(table.values(), Counter[str]())
    print(f"{'op':30}", *(f"{column:>8}" for column in columns))
    for op, row in [*sorted(table.items()), ("all", total)]:
        if not brief or row["passed"] < row.total() or row is total:
            print(f"{op:30}", *(f"{row[column]:8}" for column in columns))
    return total


def report_failures(groups: list[Group], args: argparse.Namespace) -> None:
    failures = sorted((failure for group in groups for failure in group.outcome.failed), key=lambda f: f[0].op)
    (args.out / "failed.txt").write_text("".join(f"{case} {note}\n" for case, note in failures))
    (args.out / "declined.txt").write_text("".join(f"{case}\n" for group in groups for case in group.outcome.declined))
    for _, alike in itertools.groupby(failures, key=lambda failure: failure[0].op):
        for case, note in itertools.islice(alike, args.show):
            print(f"FAIL {case} {note[:160]}")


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
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="cases at once")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one process")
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
    groups = plan(support, args.ops, args.params)
    troubles = run_all(groups, runner, args)
    total = report_counts(groups, args.brief)
    report_failures(groups, args)
    for trouble in troubles:
        print(trouble)
    print(
        f"{total['passed']} passed, {total['failed']} failed, {total['declined']} declined, {total['not run']} not run;"
        f" {len(troubles)} processes did not finish; {time.monotonic() - started:.0f} s; see {args.out}"
    )
    return 0 if total["passed"] and not (total["failed"] or total["not run"] or troubles) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (RuntimeError, OSError) as error:
        sys.exit(f"ops.py: {error}")

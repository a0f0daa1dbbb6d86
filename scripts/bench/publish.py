#!/usr/bin/env python3
"""Measure every figure of docs/performance.md, and write its tables and the README's chart.

usage: publish.py ours=libgeist_vk.so upstream=peer/libggml-vulkan.so [cuda=libggml-cuda.so]

It works in pieces. When its minutes are over it exits with status 3, and the same command goes on from there. The page
is written once all figures are in. A peer that is not named keeps the column that it has.
"""

import argparse
import hashlib
import json
import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from chart import draw
from rig import HERE, Rig, add_rig_options, backend
from tables import COLUMNS, SPEED, TABLES, Row, Table, subject, with_block

UNFINISHED = 3


class Cell(NamedTuple):
    table: Table
    row: Row
    backend: str
    key: str  # under which the figure is kept between pieces

    def batch(self) -> tuple[str, str, str]:
        """Cells that agree in this are measured together."""
        return subject(self.row), self.table.name, self.backend


def cells_of(rigs: dict[str, Rig]) -> list[Cell]:
    """Those of one model come together. A key holds the library's hash, so that two builds never share a page."""
    cells = []
    for name, rig in rigs.items():
        build = hashlib.sha256(rig.library.read_bytes() if rig.library else b"").hexdigest()[:16]
        for table in (table for table in TABLES if name in table.backends):
            keys = {row: " ".join([table.name, *row, name, build, str(rig.layers or "all")]) for row in table.rows}
            cells += [Cell(table, row, name, key) for row, key in keys.items()]
    return sorted(cells, key=Cell.batch)


def prepare(cells: list[Cell], rig: Rig) -> None:
    """Writes the files that the cells need side by side, so that nothing runs beside a measurement."""
    steps = {(cell.table.prepare, subject(cell.row)) for cell in cells}
    # The references share the cores: their threads must sleep, not spin.
    rig = replace(rig, env={**rig.env, "OMP_WAIT_POLICY": "passive"})
    with ThreadPoolExecutor(len(steps)) as pool:
        list(pool.map(lambda step: step[0](rig, step[1]), steps))


def measure_batch(cells: list[Cell], rig: Rig) -> dict[str, float]:
    figures = cells[0].table.measure(rig, [cell.row for cell in cells])
    for cell, figure in zip(cells, figures, strict=True):
        print(cell.table.name, *cell.row, cell.backend, f"{figure:g}", flush=True)
        if cell.backend == "ours" and math.isnan(figure):
            sys.exit("geist-vk gave no result")
    return {cell.key: figure for cell, figure in zip(cells, figures, strict=True)}


def measure(cells: list[Cell], rigs: dict[str, Rig], store: Path, deadline: float, at_once: int) -> dict[str, float]:
    """Adds figures to the store until the deadline, and at least one batch."""
    known: dict[str, float] = json.loads(store.read_text()) if store.exists() else {}
    cells = [cell for cell in cells if cell.key not in known]
    turns = {name: nth // at_once for nth, name in enumerate(dict.fromkeys(subject(cell.row) for cell in cells))}
    for _, turn in groupby(cells, lambda cell: turns[subject(cell.row)]):
        with tempfile.TemporaryDirectory(dir=rigs["ours"].folder) as folder:
            group = list(turn)
            prepare(group, replace(rigs["ours"], folder=Path(folder)))
            for (*_, name), batch in groupby(group, Cell.batch):
                known |= measure_batch(list(batch), replace(rigs[name], folder=Path(folder)))
                store.with_suffix(".part").write_text(json.dumps(known, indent=1))
                store.with_suffix(".part").replace(store)
                if time.monotonic() > deadline:
                    return known
    return known


def write(docs: Path, gpu: str, cells: list[Cell], known: dict[str, float]) -> None:
    path = docs / "performance.md"
    page = with_block(path.read_text(), "device", f"Measured on {gpu}.")
    for table in TABLES:
        figures = table.read(page)
        for cell in (cell for cell in cells if cell.table is table):
            figures.setdefault(cell.row, {})[cell.backend] = known[cell.key]
        page = table.write(page, figures)
    path.write_text(page)
    (docs / "speed.svg").write_text(draw(SPEED.read(page)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="+", type=backend, metavar="NAME=LIBRARY")
    parser.add_argument("--minutes", type=float, default=6, help="after which no measurement starts")
    parser.add_argument("--models-at-once", type=int, default=1, help="written side by side; each takes up to 25 GB")
    parser.add_argument("--docs", type=Path, default=HERE / "docs", help="folder with performance.md")
    parser.add_argument("--store", type=Path, default=HERE / "figures.json", help="keeps the figures between pieces")
    add_rig_options(parser)
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes
    rig = replace(Rig.of(args), env={"GEIST_VK_STRICT": "1"})
    rigs = {name: replace(rig, library=library) for name, library in args.backends}
    if "ours" not in rigs or rigs.keys() - COLUMNS.keys():
        parser.error("the backends are ours and, if you like, upstream and cuda")
    if args.models_at_once < 1:
        parser.error("--models-at-once is at least 1")
    if not (args.docs / "performance.md").is_file():
        parser.error(f"{args.docs} has no performance.md")
    gpus = {name: rig.gpu() for name, rig in rigs.items()}

    cells = cells_of(rigs)
    known = measure(cells, rigs, args.store, deadline, args.models_at_once)
    if left := sum(cell.key not in known for cell in cells):
        print(f"{left} of {len(cells)} figures are left: run the command again")
        return UNFINISHED
    write(args.docs, gpus["ours"], cells, known)
    print(f"Wrote performance.md and speed.svg in {args.docs}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

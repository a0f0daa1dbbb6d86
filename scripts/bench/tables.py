"""The tables of docs/performance.md: their rows, how a figure is measured, and their Markdown."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from models import DEFAULT_MODELS
from rig import Rig

COLUMNS = {"ours": "geist-vk", "upstream": "ggml Vulkan", "cuda": "ggml CUDA"}
NO_FIGURE = "none"

Row = tuple[str, ...]  # the labels before the figures
Figures = dict[Row, dict[str, float]]  # by backend; NaN where it gave no result


@dataclass(frozen=True)
class Table:
    name: str
    labels: Row
    rows: list[Row]
    measure: Callable[[Rig, list[Row]], list[float]]  # rows of one subject, which may share a process
    prepare: Callable[[Rig, str], object] = lambda rig, model: rig.model_file(model)  # for a subject
    show: Callable[[float], str] = "{:,.0f}".format
    backends: tuple[str, ...] = tuple(COLUMNS)
    speed_up: Callable[[float, float], float] | None = lambda ours, peer: ours / peer

    def read(self, page: str) -> Figures:
        figures = {}
        for line in block(page, self.name).splitlines()[2:]:
            cells = [cell.strip() for cell in line.split("|")[1:-1]]
            row, rest = tuple(cells[: len(self.labels)]), cells[len(self.labels) :]
            figures[row] = {name: number(cell) for name, cell in zip(self.backends, rest, strict=False) if cell}
        return figures

    def write(self, page: str, figures: Figures) -> str:
        peers = self.backends[1:] if self.speed_up else ()
        heads = [COLUMNS[name] for name in self.backends] + [COLUMNS[name].replace("ggml", "Times") for name in peers]
        lines = [markdown([*self.labels, *heads]), "|---" * len(self.labels) + "|---:" * len(heads) + "|"]
        for row in filter(figures.get, self.rows):
            cells = {name: NO_FIGURE if math.isnan(value) else self.show(value) for name, value in figures[row].items()}
            ratios = [self.ratio(cells.get("ours"), cells.get(name)) for name in peers]
            lines.append(markdown([*row, *(cells.get(name, "") for name in self.backends), *ratios]))
        return with_block(page, self.name, "\n".join(lines))

    def ratio(self, ours: str | None, peer: str | None) -> str:
        """Of the figures as they are shown, so that a page that is read and written stays the same."""
        ratio = self.speed_up(number(ours), number(peer)) if self.speed_up and ours and peer else math.nan
        return "" if math.isnan(ratio) else f"{ratio:.2f}"


def number(cell: str) -> float:
    return math.nan if cell == NO_FIGURE else float(cell.replace(",", ""))


def markdown(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def find_block(page: str, name: str) -> re.Match[str]:
    found = re.search(rf"<!-- {name} -->\n(.*?)\n+<!-- end -->", page, re.DOTALL)
    if not found:
        raise ValueError(f"the page has no <!-- {name} --> with an <!-- end -->")
    return found


def block(page: str, name: str) -> str:
    return find_block(page, name)[1]


def with_block(page: str, name: str, text: str) -> str:
    found = find_block(page, name)
    return page[: found.start(1)] + text + page[found.end(1) :]


def subject(row: Row) -> str:
    """The model, or the graph without its variant."""
    return row[0].partition("+")[0]


def speed(rig: Rig, rows: list[Row]) -> list[float]:
    found = rig.speeds(subject(rows[0]), [row[1] for row in rows])
    return [found.get(row[1], math.nan) for row in rows]


def speed_on_path(rig: Rig, row: Row) -> float:
    switches = {f"GGML_VK_DISABLE_{name}": "1" for name in row[2].split(", ")}
    return speed(replace(rig, env={**rig.env, **switches}), [row])[0]


def graph_time(rig: Rig, rows: list[Row]) -> list[float]:
    found = rig.graph_milliseconds(subject(rows[0]))
    return [found.get(row[0], math.nan) for row in rows]


def grid(models: tuple[str, ...], *tests: str) -> list[Row]:
    return [(model, test) for test in tests for model in models]


LLAMA3, MOE = "llama3-8b-q4_k_m", "qwen3-30b-a3b-q4_k_m"
FAMILIES = ("qwen3.5-9b", "qwen3.5-35b-a3b", "glm4.7-flash", "gemma4-26b-a4b")
FORMATS = ("qwen3-4b-f16", "qwen3-4b-bf16", "llama3-8b-q3_k", "llama3-8b-iq3_xxs")
GRAPHS = (
    *("whisper-encoder", "whisper-encoder+flash", "whisper-decoder", "whisper-decoder-flash"),
    *("unet", "unet+direct+flash", "dit", "dit+flash", "vae", "vae+direct"),
)
VULKAN = ("ours", "upstream")

SPEED = Table(
    "speed",
    ("Model", "Test"),
    grid(DEFAULT_MODELS, "tg128")
    + grid((LLAMA3, MOE), "tg128@16384")
    + grid(DEFAULT_MODELS, "pp512")
    + grid((LLAMA3, MOE), "pp512@16384")
    + grid(DEFAULT_MODELS, "pp32", "pp8"),
    speed,
)
TABLES = (
    SPEED,
    Table(
        "families",
        ("Model", "Test"),
        grid(FAMILIES + FORMATS, "tg128", "pp512")
        + grid(FAMILIES, "pp8")
        + grid(("glm4.7-flash",), "tg128@16384", "pp512@16384"),
        speed,
    ),
    Table(
        "paths",
        ("Model", "Test", "`GGML_VK_DISABLE_` +"),
        [
            (LLAMA3, test, switches)
            for switches in ("COOPMAT2", "COOPMAT2, COOPMAT", "COOPMAT2, COOPMAT, F16")
            for test in ("tg32", "pp512", "pp512@8192")
        ],
        lambda rig, rows: [speed_on_path(rig, row) for row in rows],
        backends=VULKAN,
    ),
    Table(
        "batches",
        ("Model", "Sequences"),
        grid((LLAMA3,), "4", "16", "64"),
        lambda rig, rows: [rig.batch_speed(model, int(sequences)) for model, sequences in rows],
        backends=VULKAN,
    ),
    Table(
        "graphs",
        ("Graph",),
        [(label,) for label in GRAPHS],
        graph_time,
        prepare=lambda rig, graph: None,
        show=lambda value: f"{value:.{(value < 100) + (value < 10)}f}",
        backends=VULKAN,
        speed_up=lambda ours, peer: peer / ours,
    ),
    Table(
        "accuracy",
        ("Model",),
        [(model,) for model in DEFAULT_MODELS + FAMILIES + FORMATS],
        lambda rig, rows: [rig.logit_error(model) for (model,) in rows],
        prepare=Rig.reference_logits,
        show=lambda value: f"{value:.1e}".replace("e-0", "e-"),
        speed_up=None,
    ),
)

#!/usr/bin/env python3
"""Draw docs/speed.svg from the first table of docs/performance.md, so that the figures stand in one place."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
ROW = re.compile(r"^\| (\S+) \| (tg128|pp512) \| \**([\d,]+)\** \| ([\d,]+) \| ([\d,]+) \|", re.MULTILINE)
SERIES = (("geist-vk", "#d9480f"), ("ggml Vulkan", "#adb5bd"), ("ggml CUDA", "#495057"))
PANELS = (("tg128", "Generating, tokens/s"), ("pp512", "512-token prompt, tokens/s"))
LABEL_WIDTH, PANEL_WIDTH, LONGEST_BAR = 160, 320, 250
TOP, BAR_PITCH, GROUP_PITCH = 58, 15, 58


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR_PITCH - 3}" fill="{colour}"/>'


def main() -> None:
    rows = ROW.findall((DOCS / "performance.md").read_text())
    models = list(dict.fromkeys(row[0] for row in rows))
    parts = [text(8, TOP + GROUP_PITCH * place + 26, model) for place, model in enumerate(models)]
    for place, (name, colour) in enumerate(SERIES):
        parts += [bar(LABEL_WIDTH + 130 * place, 8, 12, colour), text(LABEL_WIDTH + 130 * place + 18, 18, name)]
    for panel, (test, title) in enumerate(PANELS):
        left = LABEL_WIDTH + PANEL_WIDTH * panel
        parts.append(text(left, TOP - 10, title, 'font-weight="bold"'))
        for model, _, *figures in (row for row in rows if row[1] == test):
            rates = [int(figure.replace(",", "")) for figure in figures]
            # Each model has a scale of its own.
            for place, (rate, (_, colour)) in enumerate(zip(rates, SERIES, strict=True)):
                y, width = TOP + GROUP_PITCH * models.index(model) + BAR_PITCH * place, LONGEST_BAR * rate / max(rates)
                parts += [bar(left, y, width, colour), text(left + width + 5, y + 10, f"{rate:,}")]
    size = f'width="{LABEL_WIDTH + PANEL_WIDTH * len(PANELS)}" height="{TOP + GROUP_PITCH * len(models)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    (DOCS / "speed.svg").write_text("\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()

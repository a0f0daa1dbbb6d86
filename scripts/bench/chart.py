"""Draws the README's chart."""

from tables import COLUMNS, Figures

COLOURS = {"ours": "#d9480f", "upstream": "#adb5bd", "cuda": "#495057"}
# Panels side by side show the same models.
PANELS = (
    {"tg128": "Generating", "pp512": "512-token prompt"},
    {"pp8": "8-token batch", "pp32": "32-token batch"},
    {"tg128@16384": "Generating after 16,384 tokens", "pp512@16384": "512-token prompt after 16,384 tokens"},
)
LABEL_WIDTH, PANEL_WIDTH, LONGEST_BAR = 160, 320, 250
LEGEND_HEIGHT, TITLE_HEIGHT, BAR_PITCH, GROUP_PITCH = 28, 30, 15, 54


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR_PITCH - 3}" fill="{colour}"/>'


def bars(left: float, top: float, rates: dict[str, float]) -> list[str]:
    """One model's figures in one test, on a scale of their own."""
    parts, rates = [], {name: rate for name, rate in rates.items() if rate > 0}
    for place, (name, rate) in enumerate(rates.items()):
        y, width = top + BAR_PITCH * place, LONGEST_BAR * rate / max(rates.values())
        parts += [bar(left, y, width, COLOURS[name]), text(left + width + 5, y + 10, f"{rate:,.0f}")]
    return parts


def draw(rates: Figures) -> str:
    parts, top = [text(8, 18, "Tokens per second")], LEGEND_HEIGHT
    for place, (name, colour) in enumerate(COLOURS.items()):
        left = LABEL_WIDTH + 130 * place
        parts += [bar(left, 8, 12, colour), text(left + 18, 18, COLUMNS[name])]
    for titles in PANELS:
        measured = [test for test in titles if any(row[1] == test for row in rates)]
        lefts = {test: LABEL_WIDTH + PANEL_WIDTH * place for place, test in enumerate(measured)}
        top += TITLE_HEIGHT
        parts += [text(left, top - 10, titles[test], 'font-weight="bold"') for test, left in lefts.items()]
        for model in dict.fromkeys(model for model, test in rates if test in titles):
            parts.append(text(8, top + 26, model))
            for test, left in lefts.items():
                if (model, test) in rates:
                    parts += bars(left, top, rates[model, test])
            top += GROUP_PITCH
    size = f'width="{LABEL_WIDTH + PANEL_WIDTH * len(PANELS[0])}" height="{top}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])

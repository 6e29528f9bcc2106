"""Draws speed ratios as an SVG bar chart."""

import html
import statistics

WIDTH, LABELS, BARS, TOP, ROW = 720, 210, 440, 44, 32


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, dashes: str = "none") -> str:
    path = f"M{x1:.0f} {y1:.0f}L{x2:.0f} {y2:.0f}"
    return f'<path d="{path}" stroke="#222" stroke-dasharray="{dashes}"/>'


def draw_ratios(rows: dict[str, list[float]]) -> str:
    """A bar for each row's median, and a line over its range."""
    scale = BARS / max(1, *(max(ratios) for ratios in rows.values()))
    bottom = TOP + ROW * len(rows)
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(LABELS, 24, "Times as fast as ik_llama.cpp: median and range"),
    ]
    for index, (name, ratios) in enumerate(rows.items()):
        middle = TOP + ROW * (index + 0.5)
        median = statistics.median(ratios)
        low, high = (LABELS + scale * end for end in (min(ratios), max(ratios)))
        shapes += [
            text(LABELS - 10, middle + 5, name.removesuffix(", s"), "end"),
            f'<rect x="{LABELS}" y="{middle - 10:.0f}" width="{scale * median:.0f}" height="20" '
            'fill="#6aa5dc"/>',
            line(low, middle, high, middle),
            text(high + 8, middle + 5, f"{median:.2f}×"),
        ]
    shapes += [
        line(LABELS + scale, TOP, LABELS + scale, bottom, "4 3"),
        text(LABELS + scale, bottom + 18, "ik_llama.cpp", "middle"),
    ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="14">'
    )
    return "\n".join([opening, *shapes, "</svg>", ""])

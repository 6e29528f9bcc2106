"""Draws speeds and their ratios as SVG charts."""

import html
import statistics

WIDTH, LABELS, BARS, TOP, ROW = 720, 210, 440, 44, 32


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, dashes: str = "none") -> str:
    path = f"M{x1:.0f} {y1:.0f}L{x2:.0f} {y2:.0f}"
    return f'<path d="{path}" stroke="#222" stroke-dasharray="{dashes}"/>'


def document(shapes: list[str], height: int) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *shapes, "</svg>", ""])


def draw_ratios(rows: dict[str, list[float]]) -> str:
    """A bar for each row's median, and a line over its range."""
    scale = BARS / max(1, *(max(ratios) for ratios in rows.values()))
    bottom = TOP + ROW * len(rows)
    shapes = [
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
    return document(shapes, bottom + 30)


def draw_speeds(curves: dict[str, dict[float, float]]) -> str:
    """A line for each engine, through its tokens a second in each size of memory."""
    left, height = 70, 260
    sizes = sorted(next(iter(curves.values())))
    fastest = max(max(curve.values()) for curve in curves.values())

    def point(size: float, speed: float) -> tuple[float, float]:
        across = (size - sizes[0]) / max(sizes[-1] - sizes[0], 1)
        return left + across * (WIDTH - 2 * left - 50), TOP + height * (1 - speed / fastest)

    shapes = [
        text(left, 20, "Decode, tokens a second, by the memory that the server may use"),
        line(*point(sizes[0], 0), *point(sizes[-1], 0)),
        *(text(point(size, 0)[0], TOP + height + 20, f"{size:g} GB", "middle") for size in sizes),
    ]
    for (name, curve), colour, rise in zip(
        curves.items(), ("#2a78c2", "#888"), (8, -18), strict=True
    ):
        points = [point(size, curve[size]) for size in sizes]
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="3"/>')
        for size, (x, y) in zip(sizes, points, strict=True):
            shapes.append(text(x, y - rise, f"{curve[size]:.1f}", "middle"))
        shapes.append(text(points[-1][0] + 22, points[-1][1] - rise, name))
    return document(shapes, TOP + height + 34)

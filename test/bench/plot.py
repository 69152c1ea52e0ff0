"""Figures against size, as SVG. Latency has a logarithmic scale, and bandwidth a linear one."""

import math

from contenders import LIMIT
from measure import Figure

WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM = 640, 360, 56, 36, 620, 320
COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#777777"]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def line(points: list[tuple[float, float]], colour: str, style: str = "") -> str:
    path = " ".join(f"{x:.0f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def size_name(size: int) -> str:
    shift = (size.bit_length() - 1) // 10
    return f"{size >> 10 * shift} {['B', 'KiB', 'MiB'][shift]}"


def ticks_for(values: list[float], logarithmic: bool) -> list[float]:
    if logarithmic:
        return [10.0 ** power for power in range(math.floor(math.log10(min(values))),
                                                 math.ceil(math.log10(max(values))) + 1)]
    step = next(step for step in (0.5, 1, 2, 5, 10, 20, 50, 100) if max(values) <= 7 * step)
    return [step * count for count in range(math.ceil(max(values) / step) + 1)]


def draw(title: str, names: list[str], figures: dict[int, dict[str, Figure]]) -> str:
    every = [figure for row in figures.values() for figure in row.values()]
    unit = every[0].unit
    ticks = ticks_for([figure.median for figure in every], unit == "us")

    def scale(value: float) -> float:
        return math.log10(value) if unit == "us" else value

    def across(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log2(size) / math.log2(max(figures))

    def up(value: float) -> float:
        part = (scale(value) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0]))
        return BOTTOM - (BOTTOM - TOP) * part

    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
             f'width="{WIDTH}" font-family="sans-serif" font-size="12">',
             f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
             text(LEFT, 20, f"{title} ({unit})", "start")]
    for tick in ticks:
        parts += [line([(LEFT, up(tick)), (RIGHT, up(tick))], "#ddd"),
                  text(LEFT - 6, up(tick) + 4, f"{tick:g}", "end")]
    for size in (1 << shift for shift in range(0, max(figures).bit_length(), 4)):
        parts += [line([(across(size), TOP), (across(size), BOTTOM)], "#ddd"),
                  text(across(size), BOTTOM + 18, size_name(size))]
    for index, (name, colour) in reversed(list(enumerate(zip(names, COLOURS)))):
        style = 'stroke-dasharray="4 3"' if name == LIMIT else f'stroke-width="{1.5 if index else 3}"'
        y = TOP + 16 + 16 * index
        parts += [line([(across(size), up(row[name].median)) for size, row in figures.items()
                        if name in row], colour, style),
                  line([(LEFT + 10, y - 4), (LEFT + 34, y - 4)], colour, style),
                  text(LEFT + 40, y, "bare loops" if name == LIMIT else name, "start")]
    return "\n".join([*parts, "</svg>\n"])

"""Each row's ratio and target, as an SVG."""

import math
from collections.abc import Sequence
from html import escape

from bench.rows import Measured

WIDTH, LEFT, RIGHT, TOP, STEP = 920, 440, 790, 62, 26
COLOURS = {"met": "#0b6fb8", "missed": "#c2500a"}


def chart(results: Sequence[Measured]) -> str:
    ratios = [result.ratio(result.row.against) for result in results]
    values = [1, *filter(None, ratios), *(result.row.target for result in results)]
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    bottom = TOP + STEP * len(results)

    def x(ratio: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log10(ratio) - low) / max(1, high - low))

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 34}" role="img" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="16" y="26" font-size="15" font-weight="bold">Our median time over the other\'s</text>',
        '<text x="16" y="45" fill="#555">Left of 1 is faster. A black mark is a target. Log scale.</text>',
    ]
    for tick in (10.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{"#777" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick:g}</text>')
    for index, (result, ratio) in enumerate(zip(results, ratios, strict=True)):
        y = TOP + STEP * index + STEP // 2
        label = f'{escape(result.work.replace("`", ""))} <tspan fill="#777">/ {result.row.against}</tspan>'
        parts.append(f'<text x="{LEFT - 14}" y="{y + 4}" text-anchor="end">{label}</text>')
        verdict, colour = result.verdict, COLOURS.get(result.verdict, "#555")
        if ratio:
            parts.append(f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="12"/>')
            verdict = f"{ratio:.2f} {verdict}"
        parts.append(f'<path d="M{x(result.row.target)} {y - 10}v20" stroke="#000" stroke-width="2"/>')
        parts.append(f'<text x="{RIGHT + 16}" y="{y + 4}" fill="{colour}">{verdict}</text>')
    return "\n".join([*parts, "</svg>\n"])

"""Draws a race's ratios as an SVG, in colours that read on a light page and on a dark one."""

import math
import statistics
from collections.abc import Iterator, Mapping
from xml.sax.saxutils import escape

from bench.harness import RELEASE, processor
from bench.peers import OURS
from bench.race import OBJECTS, Result

_INK, _OURS_COLOUR = "#737b85", "#1f9d63"
_MARKS = {  # a shape each, so that colour is not all that tells them apart
    "pickle": '<circle r="5.5" fill="#e0553c"/>',
    "stock msgpack": '<path d="M-5-5h10v10h-10z" fill="#3584e4"/>',
    "bare msgspec": '<path d="M-4-4h8v8h-8z" fill="none" stroke="#3584e4" stroke-width="2"/>',
    "Fory": '<path d="M0-6.5l6.5 11h-13z" fill="#c48a00"/>',
    "vLLM": '<path d="M0-6.5l6.5 6.5l-6.5 6.5l-6.5-6.5z" fill="#a865d9"/>',
    OBJECTS: f'<path d="M0-7v14" stroke="{_INK}" stroke-width="3"/>',
}
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 820, 190, 795, 104, 34
_TICKS = [digit * 10.0**power for power in range(-3, 4) for digit in (1, 2, 5)]


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _mark(name: str, x: float, y: float) -> str:
    return f'<g transform="translate({x:.1f} {y:.1f})">{_MARKS[name]}</g>'


def _legend(names: list[str]) -> Iterator[str]:
    x = _LEFT
    for name in names:
        yield _mark(name, x, 64) + _text(x + 12, 68, name)
        x += 38 + 7 * len(name)


def _plot(rows: Mapping[str, Mapping[str, float]], bottom: int) -> Iterator[str]:
    values = [1, *(value for row in rows.values() for value in row.values())]
    low = max(tick for tick in _TICKS if tick <= min(values))
    high = min(tick for tick in _TICKS if tick >= max(values))

    def x(value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * math.log(value / low, high / low)

    for tick in (tick for tick in _TICKS if low <= tick <= high):
        style = f'"{_OURS_COLOUR}" stroke-width="2.5"' if tick == 1 else f'"{_INK}" opacity=".25"'
        yield f'<path d="M{x(tick):.1f} {_TOP}V{bottom}" stroke={style}/>'
        yield _text(
            x(tick), bottom + 18, f"{tick:g}\N{MULTIPLICATION SIGN}", 'text-anchor="middle"'
        )
    yield _text(
        x(1), _TOP - 7, OURS, f'text-anchor="middle" fill="{_OURS_COLOUR}" font-weight="600"'
    )

    for number, (label, row) in enumerate(rows.items()):
        y = _TOP + _ROW * (number + 0.5)
        yield f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="{_INK}" opacity=".25"/>'
        yield _text(_LEFT - 14, y + 4, label, 'text-anchor="end"')
        for place, (name, value) in enumerate(row.items()):  # staggered, so that ties show
            yield _mark(name, x(value), y if name == OBJECTS else y + 3.5 * (place - 2))


def draw(results: Mapping[str, Result]) -> str:
    rows = {
        label: {
            name: statistics.median(result.speedups(name))
            for name in _MARKS
            if name in result.times
        }
        for label, result in results.items()
    }
    bottom = _TOP + _ROW * len(rows)
    title = "Time to encode and decode a message, as a multiple of tokenwire's"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 32}" role="img" '
        f'width="{_WIDTH}" font-family="sans-serif" font-size="13" fill="{_INK}">',
        f"<title>{title}</title>",
        _text(12, 20, title, 'font-size="16" font-weight="600"'),
        _text(12, 40, f"Further right is slower. Log scale. SGLang {RELEASE}, {processor()}."),
        *_legend([name for name in _MARKS if any(name in row for row in rows.values())]),
        *_plot(rows, bottom),
        "</svg>\n",
    ]
    return "\n".join(lines)

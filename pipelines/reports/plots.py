"""The two kinds of plot: curves, and dots with their spread."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from .svg import COLOURS, GRID, INK, QUIET, element, line, picture, text, width_of

MOST_POINTS = 400  # on a curve
Curve = Sequence[tuple[float, float]]


class Dot(NamedTuple):
    label: str
    value: float
    spread: float = 0.0  # drawn to either side
    members: Sequence[float] = ()  # what the value is the mean of, such as each seed's score


@dataclass(frozen=True)
class Axis:
    """Round numbers that cover some values, laid between two places in the picture."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        ordered = sorted(values) or [0.0]
        low, high = ordered[0], ordered[-1]
        rough = (high - low or abs(high) or 1) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls([step * count for count in range(first, last + 1)], start, end)

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self.start + share * (self.end - self.start)


def curves(title: str, series: Mapping[str, Curve]) -> Markup:
    width, height = 340, 210
    shown = {name: _thinned(curve) for name, curve in series.items()}
    points = [point for curve in shown.values() for point in curve]
    across = Axis.over([0, *(x for x, _ in points)], 50, width - 18)
    up = Axis.over((y for _, y in points), height - 36, 28)
    parts = [text(0, 9, title, font_weight=600)]
    parts.append(text((across.start + across.end) / 2, height - 8, "step", "middle", fill=QUIET))
    for tick in up.ticks:
        parts.append(line(across.start, up(tick), across.end, up(tick), GRID))
        parts.append(text(across.start - 6, up(tick), _short(tick), "end", fill=QUIET))
    parts += [text(across(x), up.start + 12, _short(x), "middle", fill=QUIET) for x in across.ticks]

    legend = across.end
    for (name, curve), colour in zip(shown.items(), COLOURS, strict=False):
        path = " ".join(f"{across(x):.1f},{up(y):.1f}" for x, y in curve)
        parts.append(element("polyline", points=path, fill="none", stroke=colour, stroke_width=1.6))
        for x, y in curve if len(curve) <= 25 else ():
            hint = element("title", f"{name}: {y:.4g} at step {x:,}")
            parts.append(element("circle", hint, cx=across(x), cy=up(y), r=2.8, fill=colour))
        if len(shown) > 1:
            parts.append(text(legend, 9, name, "end", fill=colour))
            legend -= width_of([name]) + 8
    return picture(width, height, parts, title)


def dots(title: str, rows: Sequence[Dot], decimals: int = 1) -> Markup:
    """A row for each dot, with its label on the left and its value on the right."""
    left, top, pitch = width_of(row.label for row in rows) + 20, 24, 22
    bottom = top + pitch * len(rows)
    ends = [row.value + side * row.spread for row in rows for side in (-1, 1)]
    across = Axis.over([*ends, *(each for row in rows for each in row.members)], left, left + 200)
    parts = [text(0, 9, title, font_weight=600)]
    for tick in across.ticks:
        parts.append(line(across(tick), top, across(tick), bottom, GRID))
        parts.append(text(across(tick), bottom + 10, _short(tick), "middle", fill=QUIET))
    for number, row in enumerate(rows):
        y, low, high = top + pitch * (number + 0.5), row.value - row.spread, row.value + row.spread
        parts += [
            text(left - 12, y, row.label, "end"),
            line(across(low), y, across(high), y, COLOURS[0], stroke_width=6, stroke_opacity=0.3),
            *(line(across(each), y - 5, across(each), y + 5, INK) for each in row.members),
            element("circle", cx=across(row.value), cy=y, r=4, fill=COLOURS[0]),
            text(across.end + 12, y, f"{row.value:.{decimals}f}"),
        ]
    return picture(max(across.end + 52, width_of([title])), bottom + 22, parts, title)


def _thinned(curve: Curve) -> Curve:
    finite = [(x, y) for x, y in curve if math.isfinite(y)]
    return finite[:: -(len(finite) // MOST_POINTS + 1)][::-1]  # counted from the last, which stays


def _short(number: float) -> str:
    for limit, letter in ((1e6, "M"), (1e3, "k")):
        if abs(number) >= limit:
            return f"{number / limit:.4g}{letter}"
    return f"{number:.4g}"

"""The two kinds of plot: curves, and dots with their spread."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from .svg import COLOURS, GRID, INK, QUIET, element, line, picture, text, width_of

MOST_POINTS = 400  # on a curve
MOST_MARKERS = 25  # a curve with more points is only a line
Curve = Sequence[tuple[float, float]]


class Dot(NamedTuple):
    """One row of a dot plot: a labelled value, with its spread."""

    label: str
    value: float
    spread: float = 0.0  # drawn to either side
    members: Sequence[float] = ()  # what the value is the mean of, such as each seed's score


@dataclass(frozen=True)
class Axis:
    """An axis of a plot, which maps values to coordinates between `start` and `end`."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        """Build an axis whose ticks are about five round steps that cover these values."""
        ordered = sorted(values) or [0.0]
        low = ordered[0]
        high = ordered[-1]
        rough = (high - low or abs(high) or 1) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls([step * count for count in range(first, last + 1)], start, end)

    def __call__(self, value: float) -> float:
        """Return the coordinate of a value in the picture."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self.start + share * (self.end - self.start)


def curves(title: str, series: Mapping[str, Curve]) -> Markup:
    """Draw named series of points (step, value) as an SVG line chart."""
    width = 340
    height = 210
    shown = {name: _thinned(curve) for name, curve in series.items()}
    points = [point for curve in shown.values() for point in curve]
    x_axis = Axis.over([0, *(x for x, _ in points)], 50, width - 18)
    y_axis = Axis.over((y for _, y in points), height - 36, 28)
    parts = [text(0, 9, title, font_weight=600)]
    parts.append(text((x_axis.start + x_axis.end) / 2, height - 8, "step", "middle", fill=QUIET))
    for tick in y_axis.ticks:
        parts.append(line(x_axis.start, y_axis(tick), x_axis.end, y_axis(tick), GRID))
        parts.append(text(x_axis.start - 6, y_axis(tick), _tick_label(tick), "end", fill=QUIET))
    for tick in x_axis.ticks:
        parts.append(text(x_axis(tick), y_axis.start + 12, _tick_label(tick), "middle", fill=QUIET))

    legend_x = x_axis.end
    for (name, curve), colour in zip(shown.items(), COLOURS, strict=False):
        parts += _curve_elements(name, curve, colour, x_axis, y_axis)
        if len(shown) > 1:
            parts.append(text(legend_x, 9, name, "end", fill=colour))
            legend_x -= width_of([name]) + 8
    return picture(width, height, parts, title)


def _curve_elements(
    name: str, curve: Curve, colour: str, x_axis: Axis, y_axis: Axis
) -> list[Markup]:
    """Return a curve's SVG line and, if it has few points, a marker with a tooltip for each."""
    path = " ".join(f"{x_axis(x):.1f},{y_axis(y):.1f}" for x, y in curve)
    parts = [element("polyline", points=path, fill="none", stroke=colour, stroke_width=1.6)]
    if len(curve) <= MOST_MARKERS:
        for x, y in curve:
            tooltip = element("title", f"{name}: {y:.4g} at step {x:,}")
            parts.append(element("circle", tooltip, cx=x_axis(x), cy=y_axis(y), r=2.8, fill=colour))
    return parts


def dots(title: str, rows: Sequence[Dot], decimals: int = 1) -> Markup:
    """Draw an SVG dot plot, with each dot's label on its left and its value on its right."""
    left = width_of(row.label for row in rows) + 20
    top = 24
    pitch = 22  # from one row to the next
    bottom = top + pitch * len(rows)
    spread_ends = [row.value + sign * row.spread for row in rows for sign in (-1, 1)]
    members = [member for row in rows for member in row.members]
    axis = Axis.over([*spread_ends, *members], left, left + 200)
    parts = [text(0, 9, title, font_weight=600)]
    for tick in axis.ticks:
        parts.append(line(axis(tick), top, axis(tick), bottom, GRID))
        parts.append(text(axis(tick), bottom + 10, _tick_label(tick), "middle", fill=QUIET))
    for number, row in enumerate(rows):
        y = top + pitch * (number + 0.5)
        low = axis(row.value - row.spread)
        high = axis(row.value + row.spread)
        parts += [
            text(left - 12, y, row.label, "end"),
            line(low, y, high, y, COLOURS[0], stroke_width=6, stroke_opacity=0.3),
            *(line(axis(member), y - 5, axis(member), y + 5, INK) for member in row.members),
            element("circle", cx=axis(row.value), cy=y, r=4, fill=COLOURS[0]),
            text(axis.end + 12, y, f"{row.value:.{decimals}f}"),
        ]
    return picture(max(axis.end + 52, width_of([title])), bottom + 22, parts, title)


def _thinned(curve: Curve) -> Curve:
    """Return at most `MOST_POINTS` of a curve's finite points, evenly spaced, with the last one."""
    finite = [(x, y) for x, y in curve if math.isfinite(y)]
    stride = len(finite) // MOST_POINTS + 1
    from_the_last = finite[::-stride]
    return from_the_last[::-1]


def _tick_label(number: float) -> str:
    """Format a number briefly for an axis, such as "0.25", "12k" or "1.5M"."""
    for limit, letter in ((1e6, "M"), (1e3, "k")):
        if abs(number) >= limit:
            return f"{number / limit:.4g}{letter}"
    return f"{number:.4g}"

"""Attention, drawn: as a heat map, or as lines between words like the paper's figures 3 to 5."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from markupsafe import Markup

from ... import InputError
from ...model.attention_maps import AttentionMaps, Weights
from .svg import COLOURS, GRID, QUIET, element, line, picture, text, width_of

TITLES = {
    "cross": "Encoder-decoder attention",
    "encoder": "Encoder self-attention",
    "decoder": "Decoder self-attention",
}
PITCH = 19  # from one piece to the next
FAINTEST = 0.02  # a lower weight is not drawn
_BYTE = re.compile("<0x([0-9A-F]{2})>")


def draw(
    maps: AttentionMaps,
    kind: str | None = None,
    layer: int | None = None,
    heads: Sequence[int] = (),
    style: str = "heatmap",
) -> Markup:
    """An SVG. Layers and heads count from 1; left out, they are the last layer and all heads.

    A heat map shows the mean of the heads, and lines show each in its own colour.
    """
    kind = kind or maps.kinds[0]
    if not (layers := maps.layers(kind)):
        raise InputError(f"This model has no {kind} attention, only {' and '.join(maps.kinds)}.")
    layer = layer or len(layers)
    _check("layer", [layer], len(layers))
    _check("head", heads, len(layers[0]))
    numbers = list(heads or range(1, len(layers[0]) + 1))
    weights = layers[layer - 1][[number - 1 for number in numbers]]
    queries, keys = labels(maps.queries(kind)), labels(maps.keys(kind))
    title = f"{TITLES[kind]}, layer {layer}"
    if style == "lines":
        return _lines(title, queries, keys, dict(zip(numbers, weights, strict=True)))
    which = f"heads {', '.join(map(str, heads))}" if heads else f"all {len(numbers)} heads"
    about = f"head {numbers[0]}" if len(numbers) == 1 else f"mean of {which}"
    return _heat_map(title, about, queries, keys, weights.mean(axis=0))


def labels(pieces: Sequence[str]) -> list[str]:
    """Pieces as a reader would have them. A dot marks one that carries on a word."""
    spelled = [
        each
        for are_bytes, run in groupby(pieces, key=lambda piece: bool(_BYTE.fullmatch(piece)))
        for each in (_characters(list(run)) if are_bytes else run)
    ]
    return [
        "·" + piece
        if _is_letter(before[-1:]) and _is_letter(piece[:1])
        else piece.replace("▁", " ").replace("\n", "↵").strip() or "␣"
        for before, piece in zip(["", *spelled], spelled, strict=False)
    ]


def _characters(pieces: list[str]) -> list[str]:
    """A character that is spelled in bytes stands at its first byte."""
    text = bytes(int(piece[3:5], 16) for piece in pieces).decode(errors="surrogateescape")
    spelled = (character.encode(errors="replace") for character in text)
    return [label for each in spelled for label in (each.decode(), *"…" * (len(each) - 1))]


def _is_letter(character: str) -> bool:
    """Not so in Chinese or Japanese, where every piece would be marked."""
    return character.isalnum() and unicodedata.east_asian_width(character) != "W"


def _heat_map(
    title: str, about: str, queries: list[str], keys: list[str], weights: Weights
) -> Markup:
    left, top = width_of(queries) + 14, width_of(keys) + 50
    right, bottom = left + PITCH * len(keys), top + PITCH * len(queries)
    parts = [text(4, 10, title, font_weight=600), text(4, 26, about, fill=QUIET)]
    parts += [text(left - 6, top + PITCH * (n + 0.5), q, "end") for n, q in enumerate(queries)]
    parts += [_upright(left + PITCH * (n + 0.5), top - 6, key) for n, key in enumerate(keys)]
    for row, column in np.argwhere(weights >= FAINTEST).tolist():
        weight = float(weights[row, column])
        cell = {"x": left + PITCH * column, "y": top + PITCH * row, "width": PITCH, "height": PITCH}
        hint = element("title", f"{weight:.2f}")
        parts.append(element("rect", hint, **cell, fill="#0b4a86", fill_opacity=weight))
    frame = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    parts.append(element("rect", **frame, fill="none", stroke=GRID))
    return picture(max(right + 6, width_of([title, about]) + 12), bottom + 6, parts, title)


def _lines(title: str, queries: list[str], keys: list[str], heads: dict[int, Weights]) -> Markup:
    top = width_of(queries) + 50
    bottom, span = top + 130, PITCH * max(len(queries), len(keys))

    def place(number: int, count: int) -> float:
        return 4 + span * (number + 0.5) / count

    parts = [text(4, 10, title, font_weight=600), text(4, 26, "head", fill=QUIET)]
    parts += [_upright(place(n, len(queries)), top - 6, query) for n, query in enumerate(queries)]
    parts += [_upright(place(n, len(keys)), bottom + 6, key, "end") for n, key in enumerate(keys)]
    for count, (head, weights) in enumerate(heads.items()):
        colour = COLOURS[(head - 1) % len(COLOURS)]
        parts.append(text(48 + 18 * count, 26, str(head), "middle", fill=colour, font_weight=600))
        for query, key in np.argwhere(weights >= FAINTEST).tolist():
            ends = place(query, len(queries)), top, place(key, len(keys)), bottom
            strength = float(weights[query, key])
            parts.append(line(*ends, colour, stroke_width=1.8, stroke_opacity=strength))
    width = max(span + 8, width_of([title]) + 12, 48 + 18 * len(heads))
    return picture(width, bottom + width_of(keys) + 14, parts, title)


def _upright(x: float, y: float, words: str, anchor: str = "start") -> Markup:
    return text(x, y, words, anchor, transform=f"rotate(-90 {x:.2f} {y:.2f})")


def _check(what: str, numbers: Sequence[int], count: int) -> None:
    for number in numbers:
        if not 1 <= number <= count:
            raise InputError(f"There is no {what} {number}: the model has 1 to {count} here.")

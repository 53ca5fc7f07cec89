"""Attention, drawn: as a heat map, or as lines between words like the paper's figures 3 to 5."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby, pairwise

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
    """Draw one layer's attention as an SVG, in the style "heatmap" or "lines".

    A heat map shows the mean of the heads, and lines show each in its own colour. Layers and heads
    count from 1. Left out, they are the last layer and all heads.
    """
    kind = kind or maps.kinds[0]
    layers = maps.layers(kind)
    if not layers:
        raise InputError(f"This model has no {kind} attention, only {' and '.join(maps.kinds)}.")
    layer = layer or len(layers)
    head_count = len(layers[0])
    _check_numbers("layer", [layer], len(layers))
    _check_numbers("head", heads, head_count)
    shown_heads = list(heads or range(1, head_count + 1))
    weights = layers[layer - 1][[head - 1 for head in shown_heads]]
    queries = labels(maps.queries(kind))
    keys = labels(maps.keys(kind))
    title = f"{TITLES[kind]}, layer {layer}"
    if style == "lines":
        return _lines(title, queries, keys, dict(zip(shown_heads, weights, strict=True)))
    if len(shown_heads) == 1:
        subtitle = f"head {shown_heads[0]}"
    elif heads:
        subtitle = f"mean of heads {', '.join(map(str, heads))}"
    else:
        subtitle = f"mean of all {head_count} heads"
    return _heat_map(title, subtitle, queries, keys, weights.mean(axis=0))


def labels(pieces: Sequence[str]) -> list[str]:
    """Return a readable label for each subword piece. A dot marks one that carries on a word."""
    decoded: list[str] = []
    for are_bytes, run in groupby(pieces, key=lambda piece: bool(_BYTE.fullmatch(piece))):
        group = list(run)
        decoded += _decode_bytes(group) if are_bytes else group
    return [_label(piece, previous) for previous, piece in pairwise(["", *decoded])]


def _label(piece: str, previous: str) -> str:
    """Return one piece's label, with a dot if it carries on the word of the piece before."""
    if _is_letter(previous[-1:]) and _is_letter(piece[:1]):
        return "·" + piece
    return piece.replace("▁", " ").replace("\n", "↵").strip() or "␣"


def _decode_bytes(pieces: list[str]) -> list[str]:
    """Label byte pieces such as <0xC3>: each character at its first byte, and "…" at the rest."""
    characters = bytes(int(piece[3:5], 16) for piece in pieces).decode(errors="surrogateescape")
    decoded = []
    for character in characters:
        encoded = character.encode(errors="replace")  # A stray byte becomes "?".
        decoded.append(encoded.decode())
        decoded += ["…"] * (len(encoded) - 1)
    return decoded


def _is_letter(character: str) -> bool:
    """Return whether a character is a letter or a digit, and not a wide East Asian one.

    In Chinese or Japanese, every piece would otherwise be marked as carrying on a word.
    """
    return character.isalnum() and unicodedata.east_asian_width(character) != "W"


def _heat_map(
    title: str, subtitle: str, queries: list[str], keys: list[str], weights: Weights
) -> Markup:
    """Draw the weights (queries, keys) as an SVG grid, whose cells darken with their weight."""
    left = width_of(queries) + 14
    top = width_of(keys) + 50
    right = left + PITCH * len(keys)
    bottom = top + PITCH * len(queries)
    parts = [text(4, 10, title, font_weight=600), text(4, 26, subtitle, fill=QUIET)]
    for row, query in enumerate(queries):
        parts.append(text(left - 6, top + PITCH * (row + 0.5), query, "end"))
    for column, key in enumerate(keys):
        parts.append(_vertical_text(left + PITCH * (column + 0.5), top - 6, key))
    for row, column in np.argwhere(weights >= FAINTEST).tolist():
        weight = float(weights[row, column])
        cell = {"x": left + PITCH * column, "y": top + PITCH * row, "width": PITCH, "height": PITCH}
        tooltip = element("title", f"{weight:.2f}")
        parts.append(element("rect", tooltip, **cell, fill="#0b4a86", fill_opacity=weight))
    frame = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    parts.append(element("rect", **frame, fill="none", stroke=GRID))
    width = max(right + 6, width_of([title, subtitle]) + 12)
    return picture(width, bottom + 6, parts, title)


def _lines(title: str, queries: list[str], keys: list[str], heads: dict[int, Weights]) -> Markup:
    """Draw an SVG with lines from a row of queries to a row of keys, in a colour for each head."""
    top = width_of(queries) + 50
    bottom = top + 130
    span = PITCH * max(len(queries), len(keys))
    query_x = [4 + span * (index + 0.5) / len(queries) for index in range(len(queries))]
    key_x = [4 + span * (index + 0.5) / len(keys) for index in range(len(keys))]
    parts = [text(4, 10, title, font_weight=600), text(4, 26, "head", fill=QUIET)]
    for x, label in zip(query_x, queries, strict=True):
        parts.append(_vertical_text(x, top - 6, label))
    for x, label in zip(key_x, keys, strict=True):
        parts.append(_vertical_text(x, bottom + 6, label, "end"))
    for index, (head, weights) in enumerate(heads.items()):
        colour = COLOURS[(head - 1) % len(COLOURS)]
        parts.append(text(48 + 18 * index, 26, str(head), "middle", fill=colour, font_weight=600))
        for query, key in np.argwhere(weights >= FAINTEST).tolist():
            ends = query_x[query], top, key_x[key], bottom
            weight = float(weights[query, key])
            parts.append(line(*ends, colour, stroke_width=1.8, stroke_opacity=weight))
    width = max(span + 8, width_of([title]) + 12, 48 + 18 * len(heads))
    return picture(width, bottom + width_of(keys) + 14, parts, title)


def _vertical_text(x: float, y: float, label: str, anchor: str = "start") -> Markup:
    """Return an SVG text element that is turned to read upwards."""
    return text(x, y, label, anchor, transform=f"rotate(-90 {x:.2f} {y:.2f})")


def _check_numbers(noun: str, numbers: Sequence[int], count: int) -> None:
    """Raise InputError if any of these layer or head numbers lies outside 1 to `count`."""
    for number in numbers:
        if not 1 <= number <= count:
            raise InputError(f"There is no {noun} {number}: the model has 1 to {count} here.")

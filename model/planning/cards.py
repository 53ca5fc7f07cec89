"""The memory and the peak speed of common GPUs, and the way to name some, as in `8xH100`."""

import re
from typing import NamedTuple

from ... import InputError

MOST_GPUS = 100_000


class Card(NamedTuple):
    """A model of GPU, with the figures of its data sheet."""

    name: str
    gigabytes: float
    teraflops: float  # of dense products in 16 bits that are summed in fp32
    fp32_teraflops: float  # without the matrix units, as PyTorch multiplies in fp32


CARDS = (
    Card("B200", 180, 2250, 75),
    Card("H200", 141, 989, 67),
    Card("H200-NVL", 141, 835, 60),
    Card("H100", 80, 989, 67),
    Card("H100-NVL", 94, 835, 60),
    Card("H100-PCIe", 80, 756, 51),
    Card("A100", 80, 312, 19.5),
    Card("A100-80GB", 80, 312, 19.5),
    Card("A100-40GB", 40, 312, 19.5),
    Card("L40S", 48, 362, 91.6),
    Card("L40", 48, 181, 90.5),
    Card("L4", 24, 121, 30.3),
    Card("A40", 48, 150, 37.4),
    Card("A10", 24, 125, 31.2),
    Card("A10G", 24, 70, 31.2),
    Card("V100", 16, 125, 15.7),
    Card("V100-16GB", 16, 125, 15.7),
    Card("V100-32GB", 32, 125, 15.7),
    Card("T4", 16, 65, 8.1),
    Card("RTX-A6000", 48, 155, 38.7),
    Card("RTX-5090", 32, 210, 105),
    Card("RTX-4090", 24, 165, 82.6),
    Card("RTX-3090", 24, 71, 35.6),
    Card("MI300X", 192, 1307, 163),
)
GPUS = re.compile(r"(?:(?P<count>\d{1,9})\s*[x*]\s*)?(?P<card>.*)", re.IGNORECASE | re.DOTALL)
NUMBER = r"\d{1,6}(?:\.\d{1,6})?"
OTHER_CARD = re.compile(rf"({NUMBER})GB:({NUMBER})TFLOPS", re.IGNORECASE)
FP32_SHARE = 1 / 8  # of the rate in 16 bits, for a card that is named by its figures


def parse_gpus(text: str) -> tuple[int, Card]:
    """Return the count and the card of a text such as `8xH100`, `L4` or `2x48GB:180TFLOPS`."""
    match = GPUS.fullmatch(text.strip())
    assert match
    count = int(match["count"] or 1)
    if not 1 <= count <= MOST_GPUS:
        raise InputError(f"--gpus: the count must be from 1 to {MOST_GPUS:,}, not {count:,}.")
    name = match["card"]
    for card in CARDS:
        if "".join(_words(card.name)) == "".join(_words(name)):
            return count, card
    if figures := OTHER_CARD.fullmatch(name):
        gigabytes, teraflops = map(float, figures.groups())
        if gigabytes and teraflops:
            return count, Card(name, gigabytes, teraflops, FP32_SHARE * teraflops)
    known = ", ".join(card.name for card in CARDS)
    raise InputError(
        f"--gpus: {text[:80]!r} names no card that attnflow knows. Write a count and a card, as "
        "in 8xH100, or give a card's memory and its dense rate in 16 bits, as in "
        f"2x48GB:180TFLOPS. The known cards are {known}."
    )


def card_named(driver_name: str) -> Card | None:
    """Return the card that a driver calls, say, `NVIDIA A100-SXM4-40GB`, or None if unknown."""
    words = set(_words(driver_name))
    if words & {"mig", "laptop"}:  # These have only a part of the card's speed.
        return None
    matching = [card for card in CARDS if words.issuperset(_words(card.name))]
    return max(matching, key=lambda card: len(card.name), default=None)


def _words(name: str) -> list[str]:
    """Return the runs of letters and digits in a card's name, in lower case."""
    return re.findall(r"[a-z0-9]+", name.lower())

"""Drawing text at random, token by token."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..network.base import Decoder, Network
from ..settings import DecodeSettings
from ..tokens import FinishReason, Hypothesis
from .beam import Rules
from .lengths import LengthLimit


def draw(log_p: Tensor, settings: DecodeSettings, uniform: NDArray[np.float64]) -> Tensor:
    """Draw a token (..., 1) for each row of log_p (..., V), by numbers (..., 1) from [0, 1)."""
    tempered = (log_p - log_p.amax(-1, keepdim=True)) / max(settings.temperature, 1e-30)
    if 0 < settings.top_k < log_p.shape[-1]:
        least = tempered.topk(settings.top_k).values[..., -1:]
        tempered.masked_fill_(tempered < least, -math.inf)
    p = tempered.softmax(-1)
    if settings.top_p < 1:
        ranked, order = p.sort(descending=True)
        mass_above = ranked.cumsum(-1) - ranked
        p = p.scatter(-1, order, ranked.masked_fill(mass_above >= max(settings.top_p, 1e-30), 0))
    bounds = p.cumsum(-1)
    return torch.searchsorted(bounds, bounds.new_tensor(1 - uniform) * bounds[..., -1:])


def sample(
    decoder: Decoder,
    limits: Sequence[LengthLimit],
    rules: Rules,
    settings: DecodeSettings,
    generators: Sequence[np.random.Generator],
    n: int = 1,
) -> list[list[Hypothesis]]:
    """Return n draws for each sentence, best first.

    Each sentence has a random generator of its own, so that its batch plays no part.
    """
    device = rules.blank.device
    results: list[list[Hypothesis]] = [[] for _ in limits]
    reasons: list[list[FinishReason]] = [["end"] * n for _ in limits]  # why each draw ended
    live = list(range(len(limits)))  # the sentences that are still open
    prefixes = torch.full((len(live), n, 1), rules.eos_id, device=device)  # (B, W, length)
    scores = torch.zeros(len(live), n, device=device)
    ended = torch.zeros(len(live), n, dtype=torch.bool, device=device)
    for length in range(1, max(limit.hard for limit in limits) + 1):
        log_p = decoder.step(prefixes)
        rules.apply(log_p, prefixes, [])
        uniform = np.stack([generators[sentence].random((n, 1)) for sentence in live])
        tokens = draw(log_p, settings, uniform)
        for row, sentence in enumerate(live):
            if not limits[sentence].is_near(length):
                continue
            goes_on = ~ended[row] & (tokens[row, :, 0] != rules.eos_id)
            written = prefixes[row, :, 1:].tolist()
            totals = scores[row].tolist()
            for index in goes_on.nonzero()[:, 0].tolist():
                if reason := limits[sentence].reason_to_end(written[index], totals[index]):
                    reasons[sentence][index] = reason
                    tokens[row, index] = rules.eos_id
        scores += log_p.gather(2, tokens)[:, :, 0].masked_fill(ended, 0)
        prefixes = torch.cat([prefixes, tokens], dim=2)
        ended |= tokens[:, :, 0] == rules.eos_id

        for row in ended.all(1).nonzero()[:, 0].tolist():
            sentence = live[row]
            draws = prefixes[row, :, 1:].tolist()
            for drawn, total, why in zip(
                draws, scores[row].tolist(), reasons[sentence], strict=True
            ):
                end = drawn.index(rules.eos_id)
                score = total / settings.penalty(end + 1)
                results[sentence].append(Hypothesis(drawn[:end], score, why))
        rows = (~ended.all(1)).nonzero()[:, 0]
        if not len(rows):
            break
        live = [live[row] for row in rows.tolist()]
        prefixes = prefixes[rows]
        scores = scores[rows]
        ended = ended[rows]
        decoder.reorder(rows, (rows[:, None] * n + torch.arange(n, device=device)).flatten())
    return [sorted(hypotheses, key=lambda hypothesis: -hypothesis.score) for hypotheses in results]


@torch.inference_mode()
def continuation(
    model: Network,
    tokens: list[int],
    eos_id: int,
    reserved: list[int],
    settings: DecodeSettings,
    draw_number: int,
) -> Iterator[tuple[int, float]]:
    """Yield each token that a language model writes after these, with its log-probability.

    There is at least one, and none is `reserved`. Each `draw_number` gives another sample.
    """
    window = model.settings.max_length
    decoder = model.start_decoding([])
    random = np.random.default_rng([settings.seed, draw_number, *tokens])
    for count in range(settings.max_tokens or window):
        if len(tokens) > window:
            # Keys are tied to their positions, so a window that moves must be read again. It moves
            # by a quarter, to do that rarely.
            tokens = tokens[-(3 * window // 4) :]
            decoder = model.start_decoding([])
        log_p = decoder.step(torch.tensor([[tokens]], device=model.device))[0, 0]
        log_p[reserved if count else [*reserved, eos_id]] = -math.inf
        chosen = draw(log_p, settings, random.random(1)) if settings.temperature else log_p.argmax()
        token = int(chosen)
        if token == eos_id:
            return
        yield token, float(log_p[token])
        tokens = [*tokens, token]

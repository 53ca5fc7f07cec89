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
from ..vocabulary.tokenizer import Tokenizer
from .beam import Rules
from .lengths import LengthLimit


def draw(log_p: Tensor, settings: DecodeSettings, uniform: NDArray[np.float64]) -> Tensor:
    """A token (..., 1) for each row of log_p (..., V), by numbers (..., 1) drawn from [0, 1)."""
    tempered = (log_p - log_p.amax(-1, keepdim=True)) / max(settings.temperature, 1e-30)
    if 0 < settings.top_k < log_p.shape[-1]:
        least = tempered.topk(settings.top_k).values[..., -1:]
        tempered.masked_fill_(tempered < least, -math.inf)
    p = tempered.softmax(-1)
    if settings.top_p < 1:
        ranked, order = p.sort(descending=True)
        above = ranked.cumsum(-1) - ranked
        p = p.scatter(-1, order, ranked * (above < max(settings.top_p, 1e-30)))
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
    """n draws for each sentence, from its own generator, so that its batch plays no part."""
    device, found = rules.blank.device, dict[int, list[Hypothesis]]()
    live = list(range(len(limits)))
    prefixes = torch.full((len(live), n, 1), rules.eos_id, device=device)  # (B, W, length)
    scores = torch.zeros(len(live), n, device=device)
    ended = torch.zeros(len(live), n, dtype=torch.bool, device=device)
    reasons: dict[tuple[int, int], FinishReason] = {}  # by sentence and draw
    for length in range(1, max(limit.hard for limit in limits) + 1):
        log_p = decoder.step(prefixes)
        rules.apply(log_p, prefixes, [])
        tokens = draw(log_p, settings, np.stack([generators[i].random((n, 1)) for i in live]))
        for row in (row for row, i in enumerate(live) if limits[i].is_near(length)):
            going = ~ended[row] & (tokens[row, :, 0] != rules.eos_id)
            written = prefixes[row, :, 1:].tolist()
            totals = scores[row].tolist()
            for number in going.nonzero()[:, 0].tolist():
                if reason := limits[live[row]].reason_to_end(written[number], totals[number]):
                    reasons[live[row], number] = reason
                    tokens[row, number] = rules.eos_id
        scores += log_p.gather(2, tokens)[:, :, 0].masked_fill(ended, 0)
        prefixes = torch.cat([prefixes, tokens], dim=2)
        ended |= tokens[:, :, 0] == rules.eos_id

        for row in ended.all(1).nonzero()[:, 0].tolist():
            drawn = [each[: each.index(rules.eos_id)] for each in prefixes[row, :, 1:].tolist()]
            found[live[row]] = [
                Hypothesis(
                    each,
                    score / settings.penalty(len(each) + 1),
                    reasons.get((live[row], number), "end"),
                )
                for number, (each, score) in enumerate(
                    zip(drawn, scores[row].tolist(), strict=True)
                )
            ]
        if not len(rows := (~ended.all(1)).nonzero()[:, 0]):
            break
        live = [live[row] for row in rows.tolist()]
        prefixes, scores, ended = prefixes[rows], scores[rows], ended[rows]
        decoder.reorder(rows, (rows[:, None] * n + torch.arange(n, device=device)).flatten())
    return [sorted(found[i], key=lambda each: -each.score) for i in range(len(limits))]


@torch.inference_mode()
def continuation(
    model: Network, tokenizer: Tokenizer, tokens: list[int], settings: DecodeSettings, attempt: int
) -> Iterator[tuple[int, float]]:
    """What a language model writes after these tokens, with each log-probability: at least one."""
    limit, reserved, eos_id = model.settings.max_length, tokenizer.reserved(), tokenizer.eos_id
    decoder = model.start_decoding([])
    random = np.random.default_rng([settings.seed, attempt, *tokens])
    for count in range(settings.max_tokens or limit):
        if len(tokens) > limit:
            # Keys are tied to their positions, so a window that moves must be read again. It moves
            # by a quarter, to do that rarely.
            tokens, decoder = tokens[-(3 * limit // 4) :], model.start_decoding([])
        log_p = decoder.step(torch.tensor([[tokens]], device=model.device))[0, 0]
        log_p[reserved if count else [*reserved, eos_id]] = -math.inf
        chosen = draw(log_p, settings, random.random(1)) if settings.temperature else log_p.argmax()
        if (token := int(chosen)) == eos_id:
            return
        yield token, float(log_p[token])
        tokens = [*tokens, token]

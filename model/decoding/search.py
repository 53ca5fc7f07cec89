"""Beam search (section 6.1). B sentences are still open, each with W hypotheses.

Every limit and decision is a sentence's own, so its result does not depend on its batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..kernels.cpu import best_continuations
from ..network.base import Decoder
from ..settings import DecodeSettings
from .text import Hypothesis


@dataclass(frozen=True)
class Rules:
    """Which tokens may come next."""

    eos_id: int
    reserved: Tensor  # ids that never may
    blank: Tensor  # ids that show nothing, the end token among them

    @classmethod
    def of(cls, eos_id: int, reserved: list[int], blank: list[int], device: torch.device) -> Self:
        reserved_ids = torch.tensor(reserved, dtype=torch.int64, device=device)
        return cls(eos_id, reserved_ids, torch.tensor(blank, device=device))

    def apply(self, log_p: Tensor, prefixes: Tensor, must_end: Tensor) -> None:
        log_p.index_fill_(2, self.reserved, -math.inf)
        # An empty translation is cheap and would often win. A lone space may open one, but no more.
        if prefixes.shape[2] == 1:
            log_p[:, :, self.eos_id] = -math.inf
        elif prefixes.shape[2] == 2:
            blank = torch.isin(torch.arange(log_p.shape[2], device=log_p.device), self.blank)
            log_p.masked_fill_(blank[prefixes[:, :, 1:]] & blank, -math.inf)
        if must_end.any():
            log_p[must_end, :, : self.eos_id] = -math.inf
            log_p[must_end, :, self.eos_id + 1 :] = -math.inf


def length_penalty(length: int, settings: DecodeSettings) -> float:
    base = (5 + length) / 6 if settings.penalty_form == "gnmt" else length
    return math.pow(base, settings.length_penalty)


@dataclass
class _Sentence:
    limit: int  # most tokens, the end token included
    finished: list[Hypothesis]

    def settled(self, leader: float, length: int, n_best: int, settings: DecodeSettings) -> bool:
        """Whether to stop, given the log-probability of the best unfinished hypothesis."""
        self.finished.sort(key=lambda hypothesis: -hypothesis.score)
        if len(self.finished) < n_best:
            return leader == -math.inf
        if settings.stop_early and len(self.finished) >= settings.beam:
            return True
        # With a full beam of results, stop once the leader is behind. Until then, stop only when
        # it could not catch up even by running to the limit at no cost.
        horizon = length if len(self.finished) >= settings.beam else self.limit
        return leader / length_penalty(horizon, settings) <= self.finished[n_best - 1].score


def beam_search(
    decoder: Decoder, limits: Sequence[int], rules: Rules, settings: DecodeSettings, n_best: int = 1
) -> list[list[Hypothesis]]:
    """The best hypotheses of each sentence, best first."""
    device, beam = rules.blank.device, settings.beam
    live = sentences = [_Sentence(limit, []) for limit in limits]
    prefixes = torch.full((len(live), 1, 1), rules.eos_id, device=device)  # (B, W, length)
    scores = torch.zeros(len(live), 1, device=device)  # (B, W)
    for length in range(1, max(limits) + 1):
        log_p = decoder.step(prefixes)
        rules.apply(log_p, prefixes, torch.tensor([s.limit == length for s in live], device=device))
        # At most W of these end, so twice the beam leaves enough that go on.
        scores, choices = best_continuations(log_p, scores, 2 * beam)
        parents, tokens = choices // log_p.shape[2], choices % log_p.shape[2]

        ends = tokens == rules.eos_id
        rows, ranks = (ends & scores.isfinite())[:, :beam].nonzero(as_tuple=True)
        closed = prefixes[rows, parents[rows, ranks], 1:].tolist()
        closing = (scores[rows, ranks] / length_penalty(length, settings)).tolist()
        for row, prefix, score in zip(rows.tolist(), closed, closing, strict=True):
            live[row].finished.append(Hypothesis(prefix, score))

        scores, ranks = scores.masked_fill(ends, -math.inf).topk(min(beam, scores.shape[1]))
        leaders = enumerate(scores[:, 0].tolist())
        going = [i for i, best in leaders if not live[i].settled(best, length, n_best, settings)]
        if not going:
            break
        live, rows = [live[i] for i in going], torch.tensor(going, device=device)
        scores, parents, tokens = (
            each[rows] for each in (scores, parents.gather(1, ranks), tokens.gather(1, ranks))
        )
        prefixes = torch.cat([prefixes[rows[:, None], parents], tokens[:, :, None]], dim=2)
        decoder.reorder(rows, (rows[:, None] * log_p.shape[1] + parents).flatten())
    return [sentence.finished[:n_best] for sentence in sentences]

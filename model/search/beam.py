"""Beam search (section 6.1). B sentences are still open, each with W hypotheses.

Every limit and decision is a sentence's own, so its result does not depend on its batch. On a CPU,
a twin of this search in `fast/` runs our own Transformer, and tests hold it to this one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.cpu import best_continuations
from ..network.base import Decoder
from ..network.packing import send
from ..settings import DecodeSettings
from ..tokens import FinishReason, Hypothesis
from .lengths import LengthLimit

LIKELY_END = math.log(0.3)  # an end token this likely would have come without being forced


@dataclass(frozen=True)
class Rules:
    """The rules on which tokens may come next, which hold for every kind of search."""

    eos_id: int
    reserved: Tensor  # ids that never may
    blank: Tensor  # ids that show nothing, the end token among them

    @classmethod
    def of(cls, eos_id: int, reserved: list[int], blank: list[int], device: torch.device) -> Self:
        """Make the rules from lists of token ids, with their tensors on this device."""
        reserved_ids = torch.tensor(reserved, dtype=torch.int64, device=device)
        return cls(eos_id, reserved_ids, torch.tensor(blank, device=device))

    def apply(self, log_p: Tensor, prefixes: Tensor, must_end: Sequence[bool]) -> None:
        """Set the log_p (B, W, V) of each token that may not follow its prefix to minus infinity.

        Only the end token is left to a sentence that `must_end`.
        """
        log_p.index_fill_(2, self.reserved, -math.inf)
        # An empty translation is cheap and would often win. A lone space may open one, but no more.
        if prefixes.shape[2] == 1:
            log_p[:, :, self.eos_id].fill_(-math.inf)
        elif prefixes.shape[2] == 2:
            blank = log_p.new_zeros(log_p.shape[2], dtype=torch.bool).index_fill_(0, self.blank, 1)
            log_p.masked_fill_(blank[prefixes[:, :, 1:]] & blank, -math.inf)
        if any(must_end):
            rows = send(np.flatnonzero(must_end), log_p.device)
            for others in (log_p[:, :, : self.eos_id], log_p[:, :, self.eos_id + 1 :]):
                others.index_fill_(0, rows, -math.inf)


@dataclass
class Outcome:
    """The finished hypotheses of one source, and the decisions on when its search ends."""

    limit: LengthLimit
    finished: list[Hypothesis]
    is_cut_short: bool = False  # whether the limit stopped a hypothesis that was the best so far

    def is_done(self, leader: float, length: int, n_best: int, settings: DecodeSettings) -> bool:
        """Whether to stop, given the log-probability of the best unfinished hypothesis."""
        self.finished.sort(key=lambda hypothesis: -hypothesis.score)
        if len(self.finished) < n_best:
            return leader == -math.inf
        if settings.stop_early and len(self.finished) >= settings.beam:
            return True
        # With a full beam of results, stop once the leader is behind. Until then, stop only when
        # it could not catch up even by running to the limit at no cost.
        horizon = length if len(self.finished) >= settings.beam else self.limit.hard
        return leader / settings.penalty(horizon) <= self.finished[n_best - 1].score

    def reason_to_end(self, prefix: NDArray[np.int64], leader: float) -> FinishReason | None:
        """Return why all hypotheses must end now, if so, given the best one and its log p."""
        if not self.limit.is_near(len(prefix)):
            return None
        return self.limit.reason_to_end(prefix[1:].tolist(), leader)

    def confirm_forced_end(
        self, reason: FinishReason, leader: float, ended_leader: float, penalty: float
    ) -> FinishReason:
        """Return `reason` for an end that was forced, or "end" if it would have come anyway.

        The best hypothesis's log-probability is `leader` before its end token, and `ended_leader`
        with it. This also notes whether the length limit cut the sentence short.
        """
        if ended_leader - leader > LIKELY_END:
            return "end"
        if reason == "length":
            # The forced end costs the leader much, so one that left text out may now win.
            self.is_cut_short = all(other.score < leader / penalty for other in self.finished)
        return reason

    def best(self, n: int) -> list[Hypothesis]:
        """Return the n best finished hypotheses."""
        best = self.finished[:n]
        if self.is_cut_short:
            return [hypothesis._replace(finish_reason="length") for hypothesis in best]
        return best


def log_probs_of(history: Sequence[float]) -> list[float]:
    """Return each token's log-probability, from a hypothesis's totals before and after each."""
    return [after - before for before, after in pairwise(history)]


def beam_search(
    decoder: Decoder,
    limits: Sequence[LengthLimit],
    rules: Rules,
    settings: DecodeSettings,
    n_best: int = 1,
) -> list[list[Hypothesis]]:
    """Return the best hypotheses of each sentence, best first.

    The host keeps the hypotheses, and waits for the device once at each position.
    """
    to_device = partial(send, device=rules.blank.device)
    beam = settings.beam
    sentences = [Outcome(limit, []) for limit in limits]
    live = sentences
    prefixes = np.full((len(live), 1, 1), rules.eos_id)  # (B, W, length)
    scores = np.zeros((len(live), 1), dtype=np.float32)  # (B, W)
    histories = scores[:, :, None]  # (B, W, length): the score of each prefix, token by token
    for length in range(1, max(limit.hard for limit in limits) + 1):
        # Score each next token. At most W of the best end, so 2 W leave enough that go on.
        device_prefixes = to_device(prefixes)
        log_p = decoder.step(device_prefixes)
        reasons = [
            sentence.reason_to_end(prefixes[row, 0], float(scores[row, 0]))
            for row, sentence in enumerate(live)
        ]
        rules.apply(log_p, device_prefixes, list(map(bool, reasons)))
        best = best_continuations(log_p, to_device(scores), 2 * beam)
        totals, choices = torch.stack([column.double() for column in best]).cpu().numpy()
        parents, tokens = np.divmod(choices.astype(np.int64), log_p.shape[2])  # each (B, 2 W)

        # Set aside the hypotheses that end among the W best.
        ends = tokens == rules.eos_id
        penalty = settings.penalty(length)
        for row, reason in enumerate(reasons):
            if reason:
                leader = float(scores[row, 0])
                ended = totals[row, ends[row] & (parents[row] == 0)].max(initial=-math.inf)
                reasons[row] = live[row].confirm_forced_end(reason, leader, ended, penalty)
        for row, rank in np.argwhere((ends & np.isfinite(totals))[:, :beam]).tolist():
            prefix = prefixes[row, parents[row, rank], 1:].tolist()
            score = float(totals[row, rank]) / penalty
            history = [*histories[row, parents[row, rank]].tolist(), float(totals[row, rank])]
            ending = reasons[row] or "end"
            live[row].finished.append(Hypothesis(prefix, score, ending, log_probs_of(history)))

        # Go on with the W best of the others, for the sentences that are not done.
        totals[ends] = -math.inf
        leaders = totals.max(axis=1).tolist()
        going_on = [
            row
            for row, sentence in enumerate(live)
            if not sentence.is_done(leaders[row], length, n_best, settings)
        ]
        if not going_on:
            break
        live = [live[row] for row in going_on]
        rows = np.array(going_on)[:, None]
        ranks = np.argsort(-totals, axis=1, kind="stable")[going_on, :beam]
        parents = parents[rows, ranks]
        prefixes = np.concatenate([prefixes[rows, parents], tokens[rows, ranks, None]], axis=2)
        scores = totals[rows, ranks].astype(np.float32)
        histories = np.concatenate([histories[rows, parents], scores[:, :, None]], axis=2)
        decoder.reorder(to_device(rows[:, 0]), to_device((rows * log_p.shape[1] + parents).ravel()))
    return [sentence.best(n_best) for sentence in sentences]

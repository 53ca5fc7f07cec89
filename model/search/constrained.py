"""Beam search whose output holds given phrases (after Post and Vilar 2018).

A phrase that is begun is written to its end. Beside the best hypotheses, the beam keeps the best
for each amount of the phrases that is written, so one that holds them all is always reached.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.cpu import best_continuations
from ..network.base import Decoder
from ..network.packing import send
from ..settings import DecodeSettings
from ..tokens import FinishReason, Hypothesis
from .beam import Rules
from .lengths import LengthLimit, is_lost
from .searcher import Constraints, Phrase, Spelling

EXTRA_WIDTH = 6  # places in the beam for hypotheses that are ahead with the phrases
SPARE_TOKENS = 3  # tried beside a beam's worth of each hypothesis's best, as some are refused
MOST_BARRED_LOOPS = 3  # A model whose best token closed so many loops is lost.


@dataclass(slots=True)
class _BeamItem:
    """A hypothesis that has not ended, with how far it has come with the phrases."""

    tokens: Spelling = ()
    score: float = 0.0  # the log-probability of all its tokens
    phrase_score: float = 0.0  # the log-probability of the tokens of the phrases
    begun: frozenset[int] = frozenset()  # the phrases that it has begun or written
    open_pairs: tuple[int | None, ...] = (None,)  # the phrases that opened them, innermost last
    progress: int = 0  # the size of what it has written of the phrases
    last: Phrase | None = None  # the phrase that is being written, or after which nothing is
    pending: Spelling = ()  # the tokens that are left of that phrase
    row: int = 0  # of the hypothesis that it came from

    @property
    def ends_word(self) -> bool:
        """Whether it has just written a phrase that the next token may not continue."""
        return bool(self.last and self.last.ends_word)


class _Start(NamedTuple):
    """The beginning of a phrase: its index, and the spelling that is then written."""

    phrase: int
    spelling: Spelling


class _Beam:
    """The hypotheses of one source."""

    def __init__(
        self,
        constraints: Constraints,
        limit: LengthLimit,
        eos_id: int,
        settings: DecodeSettings,
        source_length: int,
    ) -> None:
        self.phrases = constraints.phrases
        self.bans_loops = constraints.bans_loops
        self.traits = constraints.traits
        self.bans = _minus_infinity_at(constraints.banned)
        self.bans_after_word = _minus_infinity_at(self.traits.continues_word)
        self.eos_id = eos_id
        self.settings = settings
        self.source_penalty = settings.penalty(source_length)
        self.phrase_lengths = [_tokens_needed(phrase) for phrase in self.phrases]

        self.soft_limit = limit.soft
        self.limit = limit.hard  # most tokens, the end token included
        self.at_limit: FinishReason = limit.at_hard
        self.barred_loops = 0
        self.is_cut_short = False  # whether the best hypothesis had to end before it would have
        self.patience: int | None = None  # steps left, since the best hypothesis would have ended
        self.items = [_BeamItem()]
        self.finished: list[Hypothesis] = []

    def advance(self, log_p: Tensor, width: int) -> None:
        """Grow the beam by one token, given the log p (W, V) of each hypothesis's next one."""
        table = log_p.numpy()
        if self.patience is not None:
            self.patience -= 1
        elif table[0].argmax() == self.eos_id:
            self.patience = sum(self.phrase_lengths)
        self._watch_length()
        candidates = []
        for row, free_tokens in enumerate(self._best_free_tokens(log_p)):
            item = self.items[row]
            for token, start in self._next_tokens(item, free_tokens):
                token_score = table.item(row, token)
                if math.isfinite(token_score):
                    candidates.append((item.score + token_score, row, token, start))
        candidates.sort(key=lambda candidate: -candidate[0])
        self._select(candidates, width)

    def _best_free_tokens(self, log_p: Tensor) -> list[list[int]]:
        """Return each hypothesis's likeliest next tokens among those allowed outside a phrase."""
        allowed = log_p + self.bans
        for row, item in enumerate(self.items):
            if item.ends_word:
                allowed[row] += self.bans_after_word
        count = self.settings.beam + SPARE_TOKENS
        best, tokens = best_continuations(allowed[:, None], allowed.new_zeros(len(log_p), 1), count)
        counts = (best > -math.inf).sum(1).tolist()
        return [row[:possible] for row, possible in zip(tokens.tolist(), counts, strict=True)]

    def _select(self, candidates: list[tuple[float, int, int, _Start | None]], width: int) -> None:
        """Keep a beam of the best candidates, and fill `width` with some that are further ahead.

        Each is a score, a hypothesis's row, a token and the phrase that this begins, best first.
        """
        best: list[_BeamItem] = []
        ahead: list[_BeamItem] = []
        furthest = -1
        for score, row, token, start in candidates:
            parent = self.items[row]
            progress = parent.progress
            if start or parent.pending:
                progress += self.traits.sizes[token]
            is_among_best = len(best) < self.settings.beam
            if not is_among_best and progress <= furthest:
                continue
            if token == self.eos_id:
                final_score = self._final_score(parent, score)
                self.finished.append(Hypothesis(list(parent.tokens), final_score))
            elif item := self._extend(parent, token, start, score):
                item.progress = progress
                item.row = row
                (best if is_among_best else ahead).append(item)
                furthest = max(furthest, progress)
            elif not best and self.bans_loops and self.traits.closes_loop((*parent.tokens, token)):
                self.barred_loops += 1
        spread = np.linspace(len(ahead) - 1, 0, min(len(ahead), width - len(best))).round()
        self.items = best + [ahead[int(index)] for index in spread]
        self.finished.sort(key=lambda hypothesis: -hypothesis.score)

    def _watch_length(self) -> None:
        """Past the soft limit, leave a model that loops no more room than the phrases need."""
        leader = self.items[0]
        length = len(leader.tokens) + 1
        needed = length + sum(self.phrase_lengths)
        free_score = leader.score - leader.phrase_score
        is_near = length >= self.soft_limit or needed >= self.limit >= self.soft_limit
        keeps_looping = self.barred_loops >= MOST_BARRED_LOOPS
        if is_near and (keeps_looping or is_lost(leader.tokens, free_score)):
            self.limit = min(self.limit, needed)
            self.at_limit = "loop"
        if self.patience is None and not self._has_room(leader):
            self.is_cut_short = True

    def _missing(self, item: _BeamItem) -> list[int]:
        """Return the indices of the phrases that a hypothesis has not begun."""
        return [index for index in range(len(self.phrases)) if index not in item.begun]

    def _has_room(self, item: _BeamItem) -> bool:
        """Whether a free token would leave room for the phrases that are yet to come."""
        needed = sum(self.phrase_lengths[index] for index in self._missing(item))
        return len(item.tokens) + 1 + needed < self.limit

    def _next_tokens(
        self, item: _BeamItem, free_tokens: list[int]
    ) -> Iterator[tuple[int, _Start | None]]:
        """Yield each token that may follow a hypothesis, with the phrase that it begins, if any."""
        if item.pending:
            yield item.pending[0], None
            return
        missing = self._missing(item)
        has_room = self._has_room(item)
        if has_room:
            yield from ((token, None) for token in free_tokens if token != self.eos_id)
        if not missing:
            if self.eos_id in free_tokens or not has_room:
                yield self.eos_id, None
            return
        is_in_word = self.traits.ends_in_word(item.tokens)
        for index in missing:
            phrase = self.phrases[index]
            is_due = phrase.after <= item.begun and phrase.parent == item.open_pairs[-1]
            leaves_pair_empty = phrase.closes and item.last and item.last.opens
            if not is_due or (leaves_pair_empty and has_room):
                continue
            must_not_join = is_in_word and (phrase.starts_word or item.ends_word)
            for spelling in phrase.spellings:
                if not (must_not_join and self.traits.continues_word[spelling[0]]):
                    yield spelling[0], _Start(index, spelling)

    def _extend(
        self, parent: _BeamItem, token: int, start: _Start | None, score: float
    ) -> _BeamItem | None:
        """Return a hypothesis with one more token, or None if it may not have that token."""
        tokens = (*parent.tokens, token)
        item = _BeamItem(tokens, score, parent.phrase_score, parent.begun, parent.open_pairs)
        if start:
            item.last = self.phrases[start.phrase]
            item.pending = start.spelling[1:]
            item.begun |= {start.phrase}
            if item.last.closes:
                item.open_pairs = item.open_pairs[:-1]
            elif item.last.opens:
                item.open_pairs += (start.phrase,)
        elif parent.pending:
            item.last = parent.last
            item.pending = parent.pending[1:]
        else:
            return self._checked_after_free_token(item, parent)
        item.phrase_score += score - parent.score
        return item

    def _checked_after_free_token(self, item: _BeamItem, parent: _BeamItem) -> _BeamItem | None:
        """Return a hypothesis, unless its free token closes a loop or spells a missing phrase."""
        for index in self._missing(parent):
            for spelling in self.phrases[index].spellings:
                if item.tokens[-len(spelling) :] == spelling:
                    return None
        if self.bans_loops and self.traits.closes_loop(item.tokens):
            return None
        if parent.last and parent.last.opens and self.traits.is_blank[item.tokens[-1]]:
            item.last = parent.last  # The pair is still empty.
            return item if self._has_room(item) else None
        return item

    def _final_score(self, item: _BeamItem, log_p: float) -> float:
        """Return the score by which a hypothesis ranks if it ends with this log-probability.

        The phrases' cost is divided by the source's length, or a long output would dilute it.
        """
        free_score = (log_p - item.phrase_score) / self.settings.penalty(len(item.tokens) + 1)
        return free_score + item.phrase_score / self.source_penalty

    def is_done(self) -> bool:
        """Whether the search of this source can stop."""
        if not self.finished or self.patience is None or self.patience > 0:
            return not self.items
        complete = (item for item in self.items if len(item.begun) == len(self.phrases))
        best_score = self.finished[0].score
        return all(self._final_score(item, item.score) <= best_score for item in complete)

    def results(self) -> list[Hypothesis]:
        """Return a beam of the finished hypotheses, best first, with why they ended."""
        reason = self.at_limit if self.is_cut_short else "end"
        best = self.finished[: self.settings.beam]
        return [hypothesis._replace(finish_reason=reason) for hypothesis in best]


def _minus_infinity_at(is_banned: NDArray[np.bool_]) -> Tensor:
    """Return what to add to log-probabilities (V,), so that these tokens become impossible."""
    return torch.zeros(len(is_banned)).masked_fill_(torch.from_numpy(is_banned), -math.inf)


def _tokens_needed(phrase: Phrase) -> int:
    """Count the tokens to keep room for. One that opens a pair needs a token within that too."""
    longest = max(map(len, phrase.spellings), default=0)
    return longest + 1 if phrase.opens else longest


def constrained_search(
    decoder: Decoder,
    source_lengths: Sequence[int],
    limits: Sequence[LengthLimit],
    constraints: Sequence[Constraints],
    rules: Rules,
    settings: DecodeSettings,
) -> list[list[Hypothesis]]:
    """Return each source's best hypotheses that hold its phrases: none, if those do not fit."""
    to_device = partial(send, device=rules.blank.device)
    width = settings.beam
    if any(wanted.phrases for wanted in constraints):
        width += EXTRA_WIDTH
    beams = [
        _Beam(wanted, limit, rules.eos_id, settings, source_length)
        for wanted, limit, source_length in zip(constraints, limits, source_lengths, strict=True)
    ]
    live = beams
    prefixes = np.full((len(live), 1, 1), rules.eos_id)  # (B, W, length)
    for length in range(1, max(limit.hard for limit in limits) + 1):
        device_prefixes = to_device(prefixes)
        log_p = decoder.step(device_prefixes)
        rules.apply(log_p, device_prefixes, [beam.limit == length for beam in live])
        for beam, rows in zip(live, log_p.float().cpu(), strict=True):
            beam.advance(rows[: len(beam.items)], width)
        going_on = [index for index, beam in enumerate(live) if not beam.is_done()]
        if not going_on:
            break
        live = [live[index] for index in going_on]
        padded = [(beam.items * width)[:width] for beam in live]  # The copies go unread.
        prefixes = np.array([[(rules.eos_id, *item.tokens) for item in items] for items in padded])
        parents = np.array([[item.row for item in items] for items in padded])
        parents += np.array(going_on)[:, None] * log_p.shape[1]
        decoder.reorder(to_device(np.array(going_on)), to_device(parents.ravel()))
    return [beam.results() for beam in beams]

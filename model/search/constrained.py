"""Beam search whose output holds given phrases (after Post and Vilar 2018).

A phrase that is begun is written to its end. Beside the best hypotheses, the beam keeps the best
for each amount of the phrases that is written, so one that holds them all is always reached.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from ...data.text.loops import LONGEST_UNIT, ROUNDS, closes_loop
from ...data.text.placeholders import Kind
from ...data.text.words import is_word_character
from ..network.base import Decoder
from ..network.packing import send
from ..settings import DecodeSettings
from ..tokens import FinishReason, Hypothesis
from ..translation.constraints import ROOT, Constraints, Phrase
from ..vocabulary.tokenizer import Tokenizer
from .beam import Rules
from .lengths import LengthLimit, is_lost

EXTRA_WIDTH = 6  # places in the beam for hypotheses that are ahead with the phrases
MOST_BARRED_LOOPS = 3  # a model whose best token closed so many loops is lost
_BLANK = bytes([*range(0x21), 0x7F])  # what decoding turns into a space
Spelling = tuple[int, ...]


class Speller:
    """What a vocabulary's tokens show, and how it spells a phrase."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.bytes = tokenizer.spellings
        starts = (each.decode(errors="replace")[:1] for each in self.bytes)
        self.continues_word = torch.tensor([bool(is_word_character(each)) for each in starts])
        self.continues_word[tokenizer.eos_id] = False
        self.tokens_with = cache(self._tokens_with)

    def _tokens_with(self, characters: str) -> Tensor:
        banned = set(characters.encode())
        mask = torch.tensor([not banned.isdisjoint(each) for each in self.bytes])
        mask[self.tokenizer.eos_id] = False
        return mask

    def spellings(self, text: str) -> list[Spelling]:
        """After a space, and with none before it."""
        encode, found = partial(self.tokenizer.encode_exactly, target=True), []
        for space in (" ", ""):
            tries = ((encode(anchor), encode(anchor + space + text)) for anchor in "a(0")
            found += [tuple(all_[len(own) :]) for own, all_ in tries if all_[: len(own)] == own][:1]
        return [each for each in dict.fromkeys(found) if each]


@lru_cache(maxsize=4)
def speller_for(tokenizer: Tokenizer) -> Speller:
    """Making one reads the whole vocabulary, so all copies of a model share it."""
    return Speller(tokenizer)


@dataclass(slots=True)
class _BeamItem:
    """A hypothesis that has not ended."""

    tokens: Spelling = ()
    text: bytes = b""
    score: float = 0.0  # the log-probability of all its tokens,
    forced: float = 0.0  # and of those of the phrases
    progress: int = 0  # bytes of the phrases
    begun: frozenset[int] = frozenset()
    unclosed: tuple[int, ...] = (ROOT,)
    last: Phrase | None = None  # the phrase that is being written, or after which nothing is
    pending: Spelling = ()
    row: int = 0  # of the hypothesis that it came from

    @property
    def ends_word(self) -> bool:
        return bool(self.last and self.last.is_word[1])


class _Sentence:
    def __init__(
        self,
        constraints: Constraints,
        limit: LengthLimit,
        speller: Speller,
        settings: DecodeSettings,
        size: int,
    ) -> None:
        self.phrases, banned, self.bans_loops = constraints
        self.speller, self.settings = speller, settings
        self.soft_limit = limit.soft
        self.limit = limit.hard  # most tokens, the end token included
        self.at_limit: FinishReason = limit.at_hard
        self.barred_loops = 0
        self.is_cut_short = False  # whether the best path had to end before it would have
        self.spellings = [speller.spellings(phrase.text) for phrase in self.phrases]
        self.sizes = [max(map(len, each), default=0) for each in self.spellings]
        for number, phrase in enumerate(self.phrases):
            if phrase.kind == Kind.OPEN:  # room for a token between it and its partner
                self.sizes[number] += 1
        self.banned, self.eos_id = speller.tokens_with(banned), speller.tokenizer.eos_id
        self.source_penalty = settings.penalty(size)
        self.paths, self.finished = [_BeamItem()], list[Hypothesis]()
        self.patience: int | None = None  # steps left, since the best path would have ended

    def advance(self, log_p: Tensor, width: int) -> None:
        """From the log p (W, V) of each path's next token, to the next paths."""
        beam, free = self.settings.beam, log_p.masked_fill(self.banned, -math.inf)
        for row in (row for row, path in enumerate(self.paths) if path.ends_word):
            free[row].masked_fill_(self.speller.continues_word, -math.inf)
        best, table = free.topk(min(beam + 3, free.shape[1])).indices.tolist(), log_p.numpy()
        if self.patience is not None:
            self.patience -= 1
        elif table[0].argmax() == self.eos_id:
            self.patience = sum(self.sizes)
        self._watch_length()
        candidates = [
            (path.score + value, row, token, begins)
            for row, path in enumerate(self.paths)
            for token, begins in self._choices(path, best[row])
            if math.isfinite(value := table.item(row, token))
        ]
        kept, ahead, furthest = list[_BeamItem](), list[_BeamItem](), -1
        for score, row, token, begins in sorted(candidates, key=lambda each: -each[0]):
            old = self.paths[row]
            progress = old.progress + bool(begins or old.pending) * self._size(token)
            among_best = len(kept) < beam
            if not among_best and progress <= furthest:
                continue
            if token == self.eos_id:
                self.finished.append(Hypothesis(list(old.tokens), self._ranked(old, score)))
            elif path := self._extended(old, token, begins, score):
                path.progress, path.row = progress, row
                (kept if among_best else ahead).append(path)
                furthest = max(furthest, progress)
            elif not kept and self.bans_loops:
                shown = self.speller.bytes[token]
                self.barred_loops += _ends_in_loop(old.text + shown, len(shown))
        spread = np.linspace(len(ahead) - 1, 0, min(len(ahead), width - len(kept))).round()
        self.paths = kept + [ahead[int(at)] for at in spread]
        self.finished.sort(key=lambda each: -each.score)

    def _watch_length(self) -> None:
        """Past the soft limit, leave a model that loops no more room than the phrases need."""
        leader = self.paths[0]
        length = len(leader.tokens) + 1
        needed = length + sum(self.sizes)
        free = leader.score - leader.forced
        is_near = length >= self.soft_limit or needed >= self.limit >= self.soft_limit
        if is_near and (self.barred_loops >= MOST_BARRED_LOOPS or is_lost(leader.tokens, free)):
            self.limit = min(self.limit, needed)
            self.at_limit = "loop"
        if self.patience is None and not self._has_room(leader):
            self.is_cut_short = True

    def _has_room(self, path: _BeamItem) -> bool:
        """Whether a free token would leave room for the phrases that are yet to come."""
        left = sum(size for number, size in enumerate(self.sizes) if number not in path.begun)
        return len(path.tokens) + 1 + left < self.limit

    def best(self, n: int) -> list[Hypothesis]:
        reason = self.at_limit if self.is_cut_short else "end"
        return [each._replace(finish_reason=reason) for each in self.finished[:n]]

    def _size(self, token: int) -> int:
        return len(self.speller.bytes[token].strip())

    def _choices(
        self, path: _BeamItem, best: list[int]
    ) -> Iterator[tuple[int, tuple[int, Spelling] | None]]:
        """Each token that may come next, with the phrase that it begins, if any."""
        if path.pending:
            yield path.pending[0], None
            return
        left = [number for number in range(len(self.phrases)) if number not in path.begun]
        has_room = self._has_room(path)
        if has_room:
            yield from ((token, None) for token in best if token != self.eos_id)
        if not left and (self.eos_id in best or not has_room):
            yield self.eos_id, None
        in_word = is_word_character(path.text[-4:].decode(errors="ignore")[-1:])
        for number, phrase in ((number, self.phrases[number]) for number in left):
            is_empty = phrase.kind == Kind.CLOSE and path.last and path.last.kind == Kind.OPEN
            if phrase.after <= path.begun and phrase.parent == path.unclosed[-1]:
                for spelling in () if is_empty and has_room else self.spellings[number]:
                    joins = in_word and self.speller.continues_word[spelling[0]]
                    if not (joins and (phrase.is_word[0] or path.ends_word)):
                        yield spelling[0], (number, spelling)

    def _extended(
        self, old: _BeamItem, token: int, begins: tuple[int, Spelling] | None, score: float
    ) -> _BeamItem | None:
        """None for a free token that closes a loop, or spells a phrase that is yet to come."""
        shown = self.speller.bytes[token]
        path = _BeamItem((*old.tokens, token), old.text + shown, score, old.forced)
        path.begun, path.unclosed, pending = old.begun, old.unclosed, old.pending
        if begins:
            number, pending = begins
            path.last, path.begun = self.phrases[number], old.begun | {number}
            path.unclosed = old.unclosed[:-1] if path.last.kind == Kind.CLOSE else old.unclosed
            path.unclosed += (number,) * (path.last.kind == Kind.OPEN)
        if pending:
            path.last, path.pending = path.last or old.last, pending[1:]
            path.forced += score - old.score
            return path
        left = (s for n, each in enumerate(self.spellings) if n not in old.begun for s in each)
        if any(path.tokens[-len(spelling) :] == spelling for spelling in left):
            return None
        if self.bans_loops and _ends_in_loop(path.text, len(shown)):
            return None
        if old.last and old.last.kind == Kind.OPEN and not shown.strip(_BLANK):  # still empty
            path.last = old.last
            return path if self._has_room(path) else None
        return path

    def _ranked(self, path: _BeamItem, score: float) -> float:
        """The phrases' cost is not divided by the length, or a long output would dilute it."""
        own = (score - path.forced) / self.settings.penalty(len(path.tokens) + 1)
        return own + path.forced / self.source_penalty

    def is_settled(self) -> bool:
        if not self.finished or self.patience is None or self.patience > 0:
            return not self.paths
        whole = (path for path in self.paths if len(path.begun) == len(self.phrases))
        return all(self._ranked(path, path.score) <= self.finished[0].score for path in whole)


def _ends_in_loop(text: bytes, new: int) -> bool:
    return closes_loop(text[-2 * ROUNDS * LONGEST_UNIT :].decode(errors="ignore"), new)


def constrained_search(
    decoder: Decoder,
    sizes: Sequence[int],
    limits: Sequence[LengthLimit],
    constraints: Sequence[Constraints],
    rules: Rules,
    speller: Speller,
    settings: DecodeSettings,
    n_best: int,
) -> list[list[Hypothesis]]:
    """The best hypotheses for sources of these sizes. There are none if the phrases do not fit."""
    to_device = partial(send, device=rules.blank.device)
    width = settings.beam + EXTRA_WIDTH * any(each.phrases for each in constraints)
    live = sentences = [
        _Sentence(each, limit, speller, settings, size)
        for each, limit, size in zip(constraints, limits, sizes, strict=True)
    ]
    prefixes = np.full((len(live), 1, 1), rules.eos_id)  # (B, W, length)
    for length in range(1, max(limit.hard for limit in limits) + 1):
        log_p = decoder.step(sent := to_device(prefixes))
        rules.apply(log_p, sent, [sentence.limit == length for sentence in live])
        for sentence, rows in zip(live, log_p.float().cpu(), strict=True):
            sentence.advance(rows[: len(sentence.paths)], width)
        if not (going := [i for i, sentence in enumerate(live) if not sentence.is_settled()]):
            break
        live = [live[i] for i in going]
        filled = [(sentence.paths * width)[:width] for sentence in live]  # the copies go unread
        prefixes = np.array([[(rules.eos_id, *path.tokens) for path in paths] for paths in filled])
        rows = np.array([[path.row for path in paths] for paths in filled])
        rows += np.array(going)[:, None] * log_p.shape[1]
        decoder.reorder(to_device(np.array(going)), to_device(rows.ravel()))
    return [sentence.best(n_best) for sentence in sentences]

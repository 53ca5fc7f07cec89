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

from ..network.base import Decoder
from ..network.packing import send
from ..settings import DecodeSettings
from ..tokenizer import Tokenizer
from ..tokens import Hypothesis
from .drafts import ROOT, Constraints, Phrase
from .fidelity import LONGEST_UNIT, LOOP, letters, loop_pattern
from .placeholders import Kind, is_word_character
from .search import Rules

EXTRA_WIDTH = 6  # places in the beam for hypotheses that are ahead with the phrases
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
        limit: int,
        speller: Speller,
        settings: DecodeSettings,
        size: int,
    ) -> None:
        self.phrases, banned, self.bans_loops = constraints
        self.limit, self.speller, self.settings = limit, speller, settings
        self.spellings = [speller.spellings(phrase.text) for phrase in self.phrases]
        self.sizes = [max(map(len, each), default=0) for each in self.spellings]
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
        spread = np.linspace(len(ahead) - 1, 0, min(len(ahead), width - len(kept))).round()
        self.paths = kept + [ahead[int(at)] for at in spread]
        self.finished.sort(key=lambda each: -each.score)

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
        has_room = len(path.tokens) + 1 + sum(self.sizes[n] for n in left) < self.limit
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
        if old.last and old.last.kind == Kind.OPEN and not shown.strip():  # the pair is still empty
            path.last = old.last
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


_LOOP = loop_pattern(LOOP)


def _ends_in_loop(text: bytes, new: int) -> bool:
    backwards = letters(text[-2 * LOOP * LONGEST_UNIT :].decode(errors="ignore"))[::-1]
    return any(_LOOP.match(backwards, start) for start in range(new))


def constrained_search(
    decoder: Decoder,
    sizes: Sequence[int],
    limits: Sequence[int],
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
    for length in range(1, max(limits) + 1):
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
    return [sentence.finished[:n_best] for sentence in sentences]

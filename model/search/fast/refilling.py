"""Beam search in batches that are refilled as their sentences end, one batch for each thread.

A step is one call of C. When a sentence stops, and why, is decided by the plain search's code.
"""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from ...settings import DecodeSettings
from ...tokens import FinishReason, Hypothesis, Tokens
from ..batches import BATCH_TOKENS
from ..beam import Outcome, Rules, log_probs_of
from ..lengths import LengthLimit
from . import structs
from .decoder import Runner, Sentence
from .weights import PackedNetwork

MOST_ROWS = 96  # hypotheses in a batch; more gain no speed
LEAST_ROWS = 16  # for a batch of its own; with fewer, the threads share each product
REFILL_AT = 0.75  # of a batch, so that the encoder gets several sentences at once
MOST_BATCHES = 8  # at once, since each takes its own memory


class _Search:
    """The search of one source: its hypotheses in C, and those that have finished."""

    def __init__(self, index: int, sentence: Sentence, limit: LengthLimit) -> None:
        self.index = index
        self.sentence = sentence
        self.outcome = Outcome(limit, [])
        self.reason: FinishReason | None = None  # why the next token must be the end token
        self._watch_length()

    def goes_on(self, n_best: int, settings: DecodeSettings) -> bool:
        """Take in the step that was just made, and return whether another is needed."""
        sentence = self.sentence
        length = sentence.position
        if sentence.endings:
            self._set_aside_ended(settings.penalty(length), n_best)
        if self.outcome.is_done(sentence.leader, length, n_best, settings):
            return False
        self._watch_length()
        return True

    def _watch_length(self) -> None:
        """Leave the hypotheses only the end token, if the length limit says so."""
        sentence = self.sentence
        if self.outcome.limit.is_near(sentence.position + 1):
            tokens, _ = self._path(sentence.position, 0)
            self.reason = self.outcome.limit.reason_to_end(tokens, sentence.leader)
            sentence.must_end = bool(self.reason)

    def _set_aside_ended(self, penalty: float, n_best: int) -> None:
        """Add the hypotheses that the last step has ended to the finished ones."""
        position = self.sentence.position - 1
        nodes = self.sentence.tree[position].tolist()
        reason: FinishReason = "end"
        if self.reason:
            _, _, leader, ended_leader = nodes[0]
            reason = self.outcome.confirm_forced_end(self.reason, leader, ended_leader, penalty)
        finished = self.outcome.finished
        for place, (_, _, _, ended) in enumerate(nodes):
            if ended == -math.inf:
                continue
            score = ended / penalty
            if len(finished) >= n_best and all(other.score >= score for other in finished[:n_best]):
                finished.append(Hypothesis([], score))  # It counts, but will never be returned.
                continue
            tokens, totals = self._path(position, place)
            finished.append(Hypothesis(tokens, score, reason, log_probs_of([0.0, *totals, ended])))

    def _path(self, position: int, place: int) -> tuple[list[int], list[float]]:
        """Return the tokens of the hypothesis at this position and place, and its total at each."""
        tokens = []
        totals = []
        for earlier in range(position, 0, -1):
            token, place, total, _ = self.sentence.tree.item(earlier, place)
            tokens.append(token)
            totals.append(total)
        return tokens[::-1], totals[::-1]


class RefillingSearch:
    """One call's beam search of many sources, which its threads take from one queue."""

    def __init__(
        self,
        network: PackedNetwork,
        sources: Sequence[Tokens],
        limits: Sequence[LengthLimit],
        rules: Rules,
        settings: DecodeSettings,
        n_best: int,
    ) -> None:
        self.network = network
        self.sources = sources
        self.limits = limits
        self.rules = rules
        self.settings = settings
        self.n_best = n_best
        # The shortest come last, so that the threads end together.
        self.waiting = deque(sorted(range(len(sources)), key=lambda index: -len(sources[index])))
        self.results: list[list[Hypothesis]] = [[] for _ in sources]
        self.is_abandoned = False

    def run(self) -> list[list[Hypothesis]]:
        """Return the best hypotheses of each source, best first."""
        cores = torch.get_num_threads()
        worthwhile = len(self.sources) * self.settings.beam // LEAST_ROWS
        least_threads = math.ceil(cores / MOST_BATCHES)  # for each batch
        batches = max(1, min(cores // least_threads, worthwhile, len(self.sources)))
        threads = cores // batches
        share = math.ceil(len(self.sources) / batches)
        with ThreadPoolExecutor(batches) as pool:
            try:
                others = [pool.submit(self._work, share, threads) for _ in range(batches - 1)]
                self._work(share, threads)
                for other in others:
                    other.result()
            finally:
                self.is_abandoned = True  # After an error or Ctrl-C, the others stop at once.
        return self.results

    def _work(self, most_sentences: int, threads: int) -> None:
        """Step and refill one batch until no source is left."""
        runner = Runner(self.network, threads)
        reserved, blank = self.rules.reserved, self.rules.blank
        rules = structs.Rules(
            self.rules.eos_id, reserved.data_ptr(), len(reserved), blank.data_ptr(), len(blank)
        )
        batch: list[_Search] = []
        while not self.is_abandoned:
            if joining := self._take(batch, most_sentences):
                runner.encode([search.sentence for search in joining])
                batch += joining
            if not batch:
                return
            runner.beam_step([search.sentence for search in batch], rules)
            going_on = []
            for search in batch:
                if search.goes_on(self.n_best, self.settings):
                    going_on.append(search)
                else:
                    self.results[search.index] = search.outcome.best(self.n_best)
            batch = going_on

    def _take(self, batch: list[_Search], most_sentences: int) -> list[_Search]:
        """Take as many sources from the queue as a batch has room for, if that is enough."""
        beam = self.settings.beam
        size = max(1, min(most_sentences, MOST_ROWS // beam))
        most_tokens = max(1, BATCH_TOKENS["cpu"] // beam)
        tokens = sum(search.sentence.source_length for search in batch)
        if len(batch) > REFILL_AT * size or tokens > REFILL_AT * most_tokens:
            return []
        joining: list[_Search] = []
        while len(batch) + len(joining) < size and tokens < most_tokens:
            try:
                index = self.waiting.popleft()
            except IndexError:
                break
            source = self.sources[index]
            sentence = Sentence(self.network, source, beam, self.rules.eos_id)
            joining.append(_Search(index, sentence, self.limits[index]))
            tokens += len(source)
        return joining

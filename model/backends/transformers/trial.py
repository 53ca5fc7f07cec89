"""The trial that an architecture passes when it is loaded, on a few tokens.

`transformers` has hundreds of architectures, and gains more. No table says which of them can be
trained on padded batches and searched with a cache: each loaded model shows it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .... import InputError
from ...devices import is_out_of_memory
from .checkpoint import CAUSAL, CLASSIFIER, MASKED, SEQ2SEQ, CheckpointConfig
from .configs import text_setting, vocab_size
from .decoder import PretrainedDecoder, UncachedDecoder
from .library import quietly

LENGTHS = (6, 3)  # The trial's two texts have these lengths, so that one of them is padded.
# Two routes to the same logits may differ by this share of their spread, from rounding alone.
FP32_TOLERANCE = 0.005
HALF_TOLERANCE = 0.2


@contextmanager
def refusing(model_type: str) -> Iterator[None]:
    """Turn an error of the library's model in the block into an InputError that names it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each architecture fails in its own way.
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise _refusal(model_type, f"it fails on plain text, with: {cause}") from error


def try_out(
    module: Any, checkpoint: CheckpointConfig, dtype: torch.dtype
) -> type[PretrainedDecoder]:
    """Return the fastest decoder that is right for a model which computes in this dtype.

    Raises InputError if the model cannot learn its task from a padded batch of tokens.
    """
    was_training = module.training
    module.eval()
    with refusing(checkpoint.model_type), quietly(), torch.no_grad(), torch.random.fork_rng([]):
        tolerance = FP32_TOLERANCE if dtype == torch.float32 else HALF_TOLERANCE
        decoder = _Trial(module, checkpoint, tolerance).choose_decoder()
    module.train(was_training)
    return decoder


class _Trial:
    """Two texts, each of which goes on in two ways, as four hypotheses of a search would."""

    def __init__(self, module: Any, checkpoint: CheckpointConfig, tolerance: float) -> None:
        self.module = module
        self.checkpoint = replace(checkpoint, generation={}, end_tokens=[])
        self.tolerance = tolerance
        self.device = module.device
        self.padding = text_setting(checkpoint.config, "pad_token_id") or 0
        # Special tokens lie at either end of a vocabulary.
        first_word = vocab_size(checkpoint.config) // 3
        words = iter(range(first_word, first_word + sum(LENGTHS) + 5))
        self.texts = [[next(words) for _ in range(length)] for length in LENGTHS]
        self.parents = [0, 0, 1, 1]
        self.written = [next(words) for _ in self.parents]
        self.start = [next(words)]  # An encoder-decoder's answers open with this.

    def choose_decoder(self) -> type[PretrainedDecoder]:
        """Run the model as training does, and return the decoder that gives the same logits."""
        if self.checkpoint.head in (CLASSIFIER, MASKED):
            self._check_encoder()
            return PretrainedDecoder
        before, after = self._whole_logits()
        if self._differs(before[0::2], before[1::2]).any():
            cause = "its predictions depend on the tokens that they are to predict"
            raise _refusal(self.checkpoint.model_type, cause)
        try:
            differs = self._differs(self._stepped_log_probs(), after)
        except Exception:  # The whole pass has worked, so only the cache or the padding is amiss.
            return UncachedDecoder
        # Rounding may send one hypothesis to another expert. A fault shows in both of a text.
        return UncachedDecoder if differs.view(2, 2).all(1).any() else PretrainedDecoder

    def _check_encoder(self) -> None:
        """Raise InputError unless a classifier has logits for each text, or else for each token."""
        closing = list(self.checkpoint.template.after)  # BART classifies by its end token.
        arguments = self._padded([text + closing for text in self.texts])
        expected = arguments["input_ids"].shape
        if self.checkpoint.head == CLASSIFIER:
            expected = expected[:1]
        if self.module(**arguments).logits.shape[:-1] != expected:
            cause = "its predictions do not match the tokens that it reads"
            raise _refusal(self.checkpoint.model_type, cause)

    def _whole_logits(self) -> tuple[Tensor, Tensor]:
        """Return each hypothesis's logits just before its written token, and those after it."""
        texts = [self.texts[parent] for parent in self.parents]
        openings = texts if self.checkpoint.head == CAUSAL else [self.start for _ in texts]
        pairs = zip(openings, self.written, strict=True)
        arguments = self._padded([[*opening, token] for opening, token in pairs])
        if self.checkpoint.head == SEQ2SEQ:
            arguments = self._padded(texts) | {"decoder_input_ids": arguments["input_ids"]}
        logits = self.module(**arguments, use_cache=False).logits.float()
        rows = list(range(len(texts)))
        before = logits[rows, [len(opening) - 1 for opening in openings]]
        after = logits[rows, [len(opening) for opening in openings]]
        return before, after

    def _stepped_log_probs(self) -> Tensor:
        """Return the log-probabilities after each written token, from a search with the cache."""
        size = vocab_size(self.checkpoint.config)
        starts = [self.start for _ in self.texts]
        sources = self._padded(self.texts)
        decoder = PretrainedDecoder(self.module, self.checkpoint, size, sources, starts)
        decoder.step(self._tensor([[[0]], [[0]]]))  # It skips the first token of each prefix.
        decoder.reorder(self._tensor([0, 1]), self._tensor(self.parents))
        prefixes = self._tensor([[0, token] for token in self.written])
        return decoder.step(prefixes.view(2, 2, 2)).flatten(0, 1)

    def _differs(self, actual: Tensor, expected: Tensor) -> Tensor:
        """Return whether each row of logits differs from another by more than a constant."""
        size = min(actual.shape[1], expected.shape[1], vocab_size(self.checkpoint.config))
        possible = (expected[:, :size] > -1e4).all(0)  # Some models rule out tokens for images.
        actual = actual[:, :size][:, possible]
        expected = expected[:, :size][:, possible]
        return (actual - expected).std(1) > self.tolerance * expected.std(1)

    def _padded(self, rows: list[list[int]]) -> dict[str, Tensor]:
        """Return rows of tokens as the library's ids and attention mask, padded on the right."""
        width = max(map(len, rows))
        tokens = self._tensor([row + [self.padding] * (width - len(row)) for row in rows])
        lengths = self._tensor([[len(row)] for row in rows])
        mask = torch.arange(width, device=self.device) < lengths
        return {"input_ids": tokens, "attention_mask": mask.long()}

    def _tensor(self, values: list[Any]) -> Tensor:
        """Return whole numbers as a tensor on the model's device."""
        return torch.tensor(values, device=self.device)


def _refusal(model_type: str, cause: str) -> InputError:
    """Return the refusal of an architecture."""
    return InputError(f"attnflow cannot use this {model_type} model: {cause}.")

"""Loss and BLEU on the validation set, shared out among the workers."""

import math
from collections.abc import Callable, Sequence
from itertools import chain

import torch

from ... import RunError
from ..decoding.translator import Translator
from ..scoring import bleu
from ..settings import DecodeSettings
from ..vocabulary import Vocabulary
from .compiling import uncompiled
from .trainer import Trainer, micro_batches

GREEDY = DecodeSettings(beam=1, split_sentences=False, keep_placeholders=False)
SAMPLES = 5
Show = Callable[[int, list[list[str]]], None]  # the step; some sources, references, translations


class Validator:
    def __init__(
        self,
        vocabulary: Vocabulary,
        sources: Sequence[str],
        targets: Sequence[str],
        language: str,
        show: Show = lambda step, samples: None,
    ) -> None:
        self.vocabulary, self.language, self.show = vocabulary, language, show
        self.sources, self.targets = sources, targets

    @torch.no_grad()
    def __call__(self, trainer: Trainer) -> dict[str, float]:
        trainer.model.eval()
        with trainer.autocast(), uncompiled(trainer.model):
            loss = self._loss(trainer)
            if not math.isfinite(loss):
                raise RunError(
                    f"Training diverged: the validation loss at step {trainer.progress.step} is "
                    f"{loss}. The checkpoints from before are kept. Lower train.learning_rate."
                )
            scores = {"loss": loss, "bleu": self._bleu(trainer)}
        trainer.model.train()
        return scores

    def _loss(self, trainer: Trainer) -> float:
        """Per token and without smoothing: the logarithm of the perplexity."""
        model = trainer.model
        sides = (
            self.vocabulary.encode(self.sources, model.settings.max_length),
            self.vocabulary.encode(self.targets, model.settings.max_length, target=True),
        )
        examples = sorted(zip(*sides, strict=True), key=lambda pair: max(map(len, pair)))
        total = torch.zeros(1, dtype=torch.float64, device=model.device)
        for part in micro_batches(trainer.team.share(examples), trainer.micro_batch_tokens):
            total += model.loss(part, smoothing=0.0)
        return trainer.team.sum(total)[0] / model.predictions(examples)

    def _bleu(self, trainer: Trainer) -> float:
        count, team = min(trainer.settings.valid_sentences, len(self.sources)), trainer.team
        mine = team.share([index * len(self.sources) // count for index in range(count)])
        translator = Translator(trainer.model, self.vocabulary, GREEDY)
        outputs = translator.translate([self.sources[index] for index in mine])
        done = sorted(chain(*team.gather(list(zip(mine, outputs, strict=True)))))
        rows = [[self.sources[index], self.targets[index], output] for index, output in done]
        self.show(trainer.progress.step, rows[:: math.ceil(count / SAMPLES)])
        _, references, hypotheses = zip(*rows, strict=True)
        return bleu(hypotheses, [references], self.language)

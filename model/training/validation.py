"""The loss and the task's own score on the validation set, shared out among the workers."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean

import numpy as np
import torch

from ... import RunError
from ..metrics import measure
from ..predictor import TextWarning
from ..settings import DecodeSettings
from ..tasks import TRANSLATE, Task
from ..tasks.losses import cross_entropy
from ..vocabulary.directions import Direction, leads_for, name_of, with_lead
from ..vocabulary.tokenizer import Tokenizer
from .compiling import uncompiled
from .trainer import Trainer, micro_batches

GREEDY = DecodeSettings(beam=1).unaided()
SAMPLES = 5
SAMPLE_TOKENS = 100  # of a language model's continuation
Show = Callable[[int, list[list[str]]], None]  # the step; some texts, right answers, and answers


class Validator:
    def __init__(
        self,
        tokenizer: Tokenizer,
        sources: Sequence[str],
        targets: Sequence[str],
        language: str,
        show: Show = lambda step, samples: None,
        task: Task = TRANSLATE,
        direction: Direction | None = None,  # of a multilingual model
    ) -> None:
        self.tokenizer, self.language, self.show, self.task = tokenizer, language, show, task
        self.sources, self.targets, self.direction = sources, targets, direction
        temperature = task.default_decode.temperature  # where greedy text would go round in circles
        drawn = replace(GREEDY, temperature=temperature, max_tokens=SAMPLE_TOKENS)
        self.decode = drawn if temperature else GREEDY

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
            scores = {"loss": loss} | self._trial(trainer)
        trainer.model.train()
        return scores

    def _loss(self, trainer: Trainer) -> float:
        """Per prediction and without smoothing: the logarithm of the perplexity."""
        model = trainer.model
        maker = self.task.examples_for(self.tokenizer, model.settings.max_length)
        examples, _ = maker.held_out(self.sources, self.targets)
        if self.direction:
            lead = leads_for(self.tokenizer, [self.direction])[self.direction]
            examples = [
                (np.array(with_lead(self.tokenizer, lead, source.tolist())), target)
                for source, target in examples
            ]
        examples.sort(key=lambda example: max(map(len, example)))
        total = torch.zeros(1, dtype=torch.float64, device=model.device)
        for part in micro_batches(trainer.group.share(examples), trainer.micro_batch_tokens):
            total += cross_entropy(model, self.task.inputs(model, part))
        return trainer.group.sum(total)[0] / (sum(len(target) for _, target in examples) or 1)

    def _trial(self, trainer: Trainer) -> dict[str, float]:
        """Answer some of the texts, show a few, and score them if the task scores answers."""
        model, group, metric = trainer.model, trainer.group, self.task.metrics[:1]
        count = min(trainer.settings.valid_sentences if metric else SAMPLES, len(self.sources))
        ask = self.task.examples_for(self.tokenizer, model.settings.max_length).question
        picked = (index * len(self.sources) // count for index in range(count))
        questions = [ask(self.sources[index], self.targets[index]) for index in picked]
        mine = group.share(range(count))
        with warnings.catch_warnings(action="ignore", category=TextWarning):
            asked = self.task.predictor(self.task, model, self.tokenizer, self.decode)
            asked.directions = [self.direction] if self.direction else []
            answers = asked.predict([questions[index][0] for index in mine])
        done = sorted(chain(*group.gather(list(zip(mine, answers, strict=True)))))
        rows = [[*questions[index], answer] for index, answer in done]
        self.show(trainer.progress.step, rows[:: math.ceil(count / SAMPLES)])
        _, references, outputs = zip(*rows, strict=True)
        found = measure(metric, outputs, [references], self.language)
        return {key: each.score for key, each in found.items()}


def by_direction(
    tokenizer: Tokenizer, sets: Mapping[Direction, tuple[list[str], list[str]]], show: Show
) -> Callable[[Trainer], dict[str, float]]:
    """Validation for a multilingual model: each direction's scores, and their mean."""

    def validate(trainer: Trainer) -> dict[str, float]:
        scores, samples = {}, list[list[str]]()
        for direction, texts in sets.items():
            one = Validator(
                tokenizer,
                *texts,
                direction[1],
                lambda _, rows: samples.append(rows[len(samples) % len(rows)]),
                direction=direction,
            )
            scores[name_of(direction)] = one(trainer)
        show(trainer.progress.step, samples)
        own = {
            f"{name}/{key}": value for name, each in scores.items() for key, value in each.items()
        }
        return {key: fmean(each[key] for each in scores.values()) for key in ("loss", "bleu")} | own

    return validate

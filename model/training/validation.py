"""The loss and the task's own score on the validation set, shared out among the workers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from statistics import fmean

import numpy as np
import torch

from ... import RunError
from ..metrics import Measurement, Metric, Outputs
from ..prediction import Prediction
from ..predictor import Predictor
from ..search.batches import Halving
from ..settings import DecodeSettings
from ..tasks import TRANSLATE, Task
from ..tasks.losses import cross_entropy
from ..tasks.scores import evaluate
from ..tokens import Example
from ..vocabulary.directions import Direction, leads_for, name_of, with_lead
from ..vocabulary.tokenizer import Tokenizer
from .compiling import uncompiled
from .parallelism.base import Parallelism
from .trainer import Trainer, micro_batches

GREEDY = DecodeSettings(beam=1).unaided()
SAMPLES = 5
SAMPLE_TOKENS = 100  # of a language model's continuation
Show = Callable[[int, list[list[str]]], None]  # the step; some texts, right answers, and answers


class Validator:
    """A function from a trainer to its scores on a validation set. It shows some answers too."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        sources: Sequence[str],
        targets: Sequence[str],
        language: str,
        show: Show = lambda step, samples: None,
        task: Task = TRANSLATE,
        direction: Direction | None = None,  # of a multilingual model
        metric: Metric | None = None,  # to measure beside the task's first
    ) -> None:
        self.tokenizer = tokenizer
        self.sources = sources
        self.targets = targets
        self.language = language
        self.show = show
        self.task = task
        self.direction = direction
        self.metric = metric
        self.decode = GREEDY
        # A task that samples does so here too, since its greedy text would go round in circles.
        if temperature := task.default_decode.temperature:
            self.decode = replace(GREEDY, temperature=temperature, max_tokens=SAMPLE_TOKENS)

    @torch.no_grad()
    def __call__(self, trainer: Trainer) -> dict[str, float]:
        """Return the loss and the answers' scores, or raise RunError if training diverged."""
        trainer.model.eval()
        with trainer.autocast(), uncompiled(trainer.model):
            loss = self._loss(trainer)
            if not math.isfinite(loss):
                raise RunError(
                    f"Training diverged: the validation loss at step {trainer.progress.step} is "
                    f"{loss}. The checkpoints from before are kept. Lower train.learning_rate."
                )
            scores = {"loss": loss} | self._score_answers(trainer)
        trainer.model.train()
        return scores

    def _loss(self, trainer: Trainer) -> float:
        """Return the cross-entropy per prediction, unsmoothed: the logarithm of the perplexity."""
        model = trainer.model
        examples = self._examples(model.settings.max_length)
        total = torch.zeros(1, dtype=torch.float64, device=model.device)
        own_examples = trainer.group.share(examples)
        # A micro-batch's limit may be far above what a step has held, and has shown to fit.
        step_tokens = math.ceil(trainer.settings.batch_tokens / trainer.group.world_size)
        tokens = min(trainer.micro_batch_tokens, step_tokens)

        def add_loss(indices: list[int]) -> list[int]:
            part = [own_examples[index] for index in indices]
            total.add_(cross_entropy(model, self.task.inputs(model, part)))
            return indices

        def add_own_share() -> None:
            add_in_parts_that_fit = Halving(add_loss)
            start = 0
            for part in micro_batches(own_examples, tokens):
                add_in_parts_that_fit(list(range(start, start + len(part))))
                start += len(part)

        trainer.parallelism.evaluate(add_own_share)
        predictions = sum(len(target) for _, target in examples)
        return trainer.group.sum(total)[0] / max(1, predictions)

    def _examples(self, max_length: int) -> list[Example]:
        """Return the whole validation set as the task's examples, shortest first."""
        maker = self.task.examples_for(self.tokenizer, max_length)
        examples, _ = maker.held_out(self.sources, self.targets)
        if self.direction:
            lead = leads_for(self.tokenizer, [self.direction])[self.direction]
            examples = [
                (np.array(with_lead(self.tokenizer, lead, source.tolist())), target)
                for source, target in examples
            ]
        return sorted(examples, key=lambda example: max(map(len, example)))

    def _score_answers(self, trainer: Trainer) -> dict[str, float]:
        """Answer some of the texts, show a few, and score them if the task scores answers."""
        metrics = self.task.metrics[:1]
        count = min(trainer.settings.valid_sentences if metrics else SAMPLES, len(self.sources))
        predictor = self.task.predictor(self.task, trainer.model, self.tokenizer, self.decode)
        predictor.directions = [self.direction] if self.direction else []
        maker = self.task.examples_for(self.tokenizer, trainer.model.settings.max_length)
        picked = [number * len(self.sources) // count for number in range(count)]
        pairs = [maker.question(self.sources[index], self.targets[index]) for index in picked]
        questions = [question for question, _ in pairs]
        references = [reference for _, reference in pairs]
        system = _SharedPredictor(self.task, predictor, trainer.parallelism)
        result = evaluate(system, questions, [references], metrics, self.language)
        rows = [list(row) for row in zip(questions, references, result.answers, strict=True)]
        self.show(trainer.progress.step, rows[:: math.ceil(count / SAMPLES)])
        scores = {key: measurement.score for key, measurement in result.measurements.items()}
        if self.metric:
            # One worker measures, so that all rank the checkpoints alike whatever a metric does.
            outputs = Outputs(result.answers, [references], self.language, questions)
            score = Measurement.of(self.metric, outputs).score if trainer.group.rank == 0 else 0.0
            scores[self.metric.key] = trainer.group.gather(score)[0]
        return scores


@dataclass(frozen=True)
class _SharedPredictor:
    """A predictor of which each worker runs a share of the texts, and all get every answer."""

    task: Task
    predictor: Predictor
    parallelism: Parallelism

    def predict_with_details(self, texts: list[str], /) -> list[Prediction]:
        """Return the prediction for each text, in order. All workers must call this alike."""
        group = self.parallelism.group
        indices = group.share(range(len(texts)))
        own_texts = [texts[index] for index in indices]
        predict = partial(self.predictor.predict_with_details, own_texts)
        predictions = self.parallelism.evaluate(predict)
        shares = group.gather(list(zip(indices, predictions, strict=True)))
        by_index = dict(chain(*shares))
        return [by_index[index] for index in range(len(texts))]


def by_direction(
    tokenizer: Tokenizer,
    sets: Mapping[Direction, tuple[list[str], list[str]]],
    show: Show,
    metric: Metric | None = None,
) -> Callable[[Trainer], dict[str, float]]:
    """Return the validation of a multilingual model: each direction's scores, and their mean."""

    def validate(trainer: Trainer) -> dict[str, float]:
        """Validate each direction, and show one sample of each."""
        samples: list[list[str]] = []

        def keep_one_sample(step: int, rows: list[list[str]]) -> None:
            """Keep another row for each direction, since they may all have the same texts."""
            samples.append(rows[len(samples) % len(rows)])

        by_name = {}
        for direction, (sources, targets) in sets.items():
            _, language = direction
            validator = Validator(
                tokenizer,
                sources,
                targets,
                language,
                keep_one_sample,
                direction=direction,
                metric=metric,
            )
            by_name[name_of(direction)] = validator(trainer)
        show(trainer.progress.step, samples)
        keys = next(iter(by_name.values()))
        result = {key: fmean(scores[key] for scores in by_name.values()) for key in keys}
        for name, scores in by_name.items():
            result |= {f"{name}/{key}": value for key, value in scores.items()}
        return result

    return validate

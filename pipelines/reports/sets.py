"""What a run's report shares with that of `attnflow evaluate`: scores, and answers to look at."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from ...data.text.normalization import tidy
from ...model.metrics import METRICS, Scores, signature_key
from ...model.metrics.names import for_one_text, headline, leading, metrics_in
from ...model.metrics.text_checks import TITLES as CHECK_TITLES
from .data import DataReport
from .pages import render
from .plots import Dot, dots
from .scored import ScoredSet, Sentence

EXTREMES = 5  # sentences at either end
MOST_LABELS = 30  # in a confusion matrix


@dataclass
class SetsReport:
    """The part of a report that shows scored sets. Its templates call these methods.

    In the report of `attnflow evaluate`, each model stands where a run's report has a set.
    """

    sets: dict[str, ScoredSet]
    by_length: dict[str, list[Any]]
    data: DataReport
    places: dict[str, list[str]] = field(default_factory=dict)  # where each set's texts were read

    def render(self, template: str, scores: dict[str, Scores], **values: object) -> str:
        """Return the HTML of a template, filled with this report, these scores and `values`."""
        first = next(iter(scores.values()))
        return render(
            template,
            run=self,
            scores=scores,
            metrics={key: metric.title for key, metric in metrics_in(first).items()},
            figures=METRICS | metrics_in(first),
            main=headline(first),
            single=METRICS[for_one_text(first)],
            leading=leading(first),
            signature_key=signature_key,
            report=self.data,
            checks=CHECK_TITLES,
            **values,
        )

    def length_plots(self) -> list[Markup]:
        """Draw, for each set, its main score by the length of its texts."""
        first = next(iter(self.sets.values()))
        decimals = METRICS[headline(first.measurements)].decimals - 1
        return [
            dots(name, [Dot(*group) for group in groups], decimals)
            for name, groups in self.by_length.items()
        ]

    def confused_labels(self, name: str) -> list[str]:
        """Return a set's commonest labels, which are its confusion matrix's rows and columns."""
        scored = self.sets[name]
        labels = map(tidy, [*scored.references[0], *scored.translations])
        counts = Counter(label for label in labels if label)
        return sorted(label for label, _ in counts.most_common(MOST_LABELS))

    def least_faithful(self, name: str) -> list[tuple[Sentence, list[str]]]:
        """Return the few lines of a set whose translations have the most faults, with the faults.

        Of lines with equally many, the worst translated come first.
        """
        scored = self.sets[name]
        faults = scored.checks.flawed
        flawed = [sentence for sentence in scored.sentences() if sentence.line in faults]
        flawed.sort(key=lambda sentence: (-len(faults[sentence.line]), sentence.score))
        return [(sentence, faults[sentence.line]) for sentence in flawed[:EXTREMES]]

    def extremes(self, name: str) -> dict[str, list[Sentence]]:
        """Return the few lines of a set that score lowest and highest, as "worst" and "best"."""
        scored = self.sets[name]
        metric = METRICS[for_one_text(scored.measurements)]
        if any(scored.references[0]):
            lines = [line for line in scored.sentences() if line.references[0].strip()]
        else:
            lines = [line for line in scored.sentences() if line.source.strip()]
        if metric.is_per_token:  # 0 means that nothing was predicted, as for an unknown label.
            lines = [line for line in lines if line.score]
        # Of equally good answers, the longer ones say more.
        lines.sort(key=lambda line: (metric.sign * line.score, len(line.source)))
        return {"worst": lines[:EXTREMES], "best": lines[::-1][:EXTREMES]}

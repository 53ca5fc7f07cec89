"""What a run's report shares with that of `attnflow evaluate`: scores, and answers to look at."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from ...data.text.normalization import tidy
from ...model.metrics import Scores, signature_key
from ...model.metrics.names import METRICS, for_one_text, headline, leading
from ...model.metrics.text_checks import TITLES as FIDELITY
from .data import DataReport
from .pages import render
from .plots import Dot, dots
from .presentation import TITLES
from .scored import ScoredSet, Sentence

EXTREMES = 5  # sentences at either end
MOST_LABELS = 30  # in a confusion matrix


@dataclass
class SetsReport:
    """In the report of `attnflow evaluate`, each model stands where a run's has a set."""

    sets: dict[str, ScoredSet]
    by_length: dict[str, list[Any]]
    data: DataReport
    places: dict[str, list[str]] = field(default_factory=dict)  # where each set's texts were read

    def render(self, template: str, scores: dict[str, Scores], **values: object) -> str:
        first = next(iter(scores.values()))
        return render(
            template,
            run=self,
            scores=scores,
            metrics={key: title for key, title in TITLES.items() if key in first},
            figures=METRICS,
            main=headline(first),
            single=METRICS[for_one_text(first)],
            leading=leading(first),
            signature_key=signature_key,
            report=self.data,
            fidelity=FIDELITY,
            **values,
        )

    def length_plots(self) -> list[Markup]:
        decimals = METRICS[headline(next(iter(self.sets.values())).measurements)].decimals - 1
        return [
            dots(name, [Dot(*r) for r in rows], decimals) for name, rows in self.by_length.items()
        ]

    def confused_labels(self, name: str) -> list[str]:
        """The rows and columns of a set's confusion matrix: the commonest labels."""
        scored = self.sets[name]
        counts = Counter(filter(None, map(tidy, [*scored.references[0], *scored.translations])))
        return sorted(label for label, _ in counts.most_common(MOST_LABELS))

    def least_faithful(self, name: str) -> list[tuple[Sentence, list[str]]]:
        """The lines with the most faults, and among those the worst translated, with the faults."""
        scored = self.sets[name]
        flawed = scored.fidelity.flawed
        found = [(each, flawed[each.line]) for each in scored.sentences() if each.line in flawed]
        return sorted(found, key=lambda each: (-len(each[1]), each[0].score))[:EXTREMES]

    def extremes(self, name: str) -> dict[str, list[Sentence]]:
        """Of equally good answers, the longer ones say more."""
        scored = self.sets[name]
        key, answered = for_one_text(scored.measurements), any(scored.references[0])
        sentences = [
            s for s in scored.sentences() if (s.references[0] if answered else s.source).strip()
        ]
        if key == "loss":  # 0 means that nothing was predicted, as for a label that is unknown
            sentences = [each for each in sentences if each.score]
        ranked = sorted(
            sentences, key=lambda each: (METRICS[key].sign * each.score, len(each.source))
        )
        return {"worst": ranked[:EXTREMES], "best": ranked[::-1][:EXTREMES]}

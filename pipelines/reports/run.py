"""The report of a run. It is put together from what the stages stored, and computes little."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from markupsafe import Markup

from ...data.cleaning.rules import SETTINGS
from ...infra.tracking.tracker import Point
from ...model.attention_maps import AttentionMaps
from ...model.scoring import Scores, signature_key
from ...model.tasks.metrics import METRICS, for_one_text, headline, leading
from ...model.tokenizer import tidy
from ..records.record import Record
from . import attention
from .data import DataReport
from .pages import render
from .plots import Dot, curves, dots
from .presentation import TITLES
from .samples import Samples, histories
from .scored import ScoredSet, Sentence

REPORT = "report.html"
EXTREMES = 5  # sentences at either end
MOST_LABELS = 30  # in a confusion matrix
PLOTS = {
    "Loss": {"validation": "valid/loss", "training": "train/loss"},
    "Validation BLEU, greedy": {"BLEU": "valid/bleu"},
    "Validation ROUGE-1, greedy": {"ROUGE-1": "valid/rouge1"},
    "Validation accuracy": {"accuracy": "valid/accuracy"},
    "Learning rate": {"rate": "train/learning_rate"},
    "Gradient norm": {"norm": "train/gradient_norm"},
}


class Averaging(NamedTuple):
    last_step: int
    how: str
    before: Scores
    after: Scores  # with p-values against `before`


@dataclass
class RunReport:
    record: Record
    sets: dict[str, ScoredSet]
    by_length: dict[str, list[Any]]
    data: DataReport
    points: list[Point] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)
    averaging: Averaging | None = None
    attention: AttentionMaps | None = None
    places: dict[str, list[str]] = field(default_factory=dict)  # where each set's texts were read

    def page(self) -> str:
        scores = self.record.scores
        return render(
            "run.html",
            run=self,
            scores=scores,
            metrics={key: title for key, title in TITLES.items() if key in scores["valid"]},
            figures=METRICS,
            main=headline(scores["valid"]),
            single=METRICS[for_one_text(scores["valid"])],
            leading=leading(scores["valid"]),
            signature_key=signature_key,
            histories=histories(self.samples),
            draw=attention.draw,
            kinds=attention.TITLES,
            report=self.data,
            keys=SETTINGS,
        )

    def curves(self) -> list[Markup]:
        by_name = defaultdict(list)
        for point in self.points:
            by_name[point.name].append((point.step, point.value))
        return [
            curves(title, {label: by_name[name] for label, name in series.items()})
            for title, series in PLOTS.items()
            if any(by_name[name] for name in series.values())
        ]

    def length_plots(self) -> list[Markup]:
        decimals = METRICS[headline(self.record.scores["valid"])].decimals - 1
        return [
            dots(name, [Dot(*r) for r in rows], decimals) for name, rows in self.by_length.items()
        ]

    def confused_labels(self, name: str) -> list[str]:
        """The rows and columns of a set's confusion matrix: the commonest labels."""
        scored = self.sets[name]
        counts = Counter(filter(None, map(tidy, [*scored.references[0], *scored.translations])))
        return sorted(label for label, _ in counts.most_common(MOST_LABELS))

    def sharpest_head(self, maps: AttentionMaps) -> Markup:
        """Of the first stack's last layer. The lines of all heads together are a tangle."""
        kind = "encoder" if maps.encoder else "decoder"
        head = int(maps.layers(kind)[-1].max(axis=2).mean(axis=1).argmax())
        return attention.draw(maps, kind, heads=[head + 1], style="lines")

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

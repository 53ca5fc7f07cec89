"""The report of a run. It is put together from what the stages stored, and computes little."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from markupsafe import Markup

from ...data.cleaning.rules import SETTINGS
from ...infra.tracking.tracker import Point
from ...model.attention_maps import AttentionMaps
from ...model.scoring import Scores, signature_key
from ..runs.record import Record
from . import attention
from .data import DataReport
from .pages import render
from .plots import Dot, curves, dots
from .presentation import TITLES
from .samples import Samples, histories
from .scored import ScoredSet, Sentence

REPORT = "report.html"
EXTREMES = 5  # sentences at either end
PLOTS = {
    "Loss": {"validation": "valid/loss", "training (label-smoothed)": "train/loss"},
    "Validation BLEU, greedy": {"BLEU": "valid/bleu"},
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

    def page(self) -> str:
        scores = self.record.scores
        return render(
            "run.html",
            run=self,
            scores=scores,
            metrics={key: title for key, title in TITLES.items() if key in scores["valid"]},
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
        return [dots(name, [Dot(*row) for row in rows]) for name, rows in self.by_length.items()]

    def sharpest_head(self, maps: AttentionMaps) -> Markup:
        """Of the encoder's last layer. The lines of all heads together are a tangle."""
        head = int(maps.encoder[-1].max(axis=2).mean(axis=1).argmax())
        return attention.draw(maps, "encoder", heads=[head + 1], style="lines")

    def extremes(self, name: str) -> dict[str, list[Sentence]]:
        """Of equally good translations, the longer ones say more."""
        sentences = [each for each in self.sets[name].sentences() if each.references[0].strip()]
        ranked = sorted(sentences, key=lambda each: (each.chrf, len(each.source)))
        return {"worst": ranked[:EXTREMES], "best": ranked[::-1][:EXTREMES]}

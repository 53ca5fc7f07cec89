"""The report of a run. It is put together from what the stages stored, and computes little."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import Markup

from ...data.cleaning.rules import SETTINGS
from ...infra.tracking.tracker import Point
from ...model.attention_maps import AttentionMaps
from ...model.metrics import Scores
from ..records.record import Record
from . import attention
from .directions import by_direction
from .plots import curves
from .samples import Samples, histories
from .sets import SetsReport

REPORT = "report.html"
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


@dataclass(kw_only=True)
class RunReport(SetsReport):
    record: Record
    points: list[Point] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)
    averaging: Averaging | None = None
    attention: AttentionMaps | None = None

    def page(self) -> str:
        return self.render(
            "run.html",
            by_direction(self.record.scores, means=True),
            rows_are="Set",
            histories=histories(self.samples),
            draw=attention.draw,
            kinds=attention.TITLES,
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

    def sharpest_head(self, maps: AttentionMaps) -> Markup:
        """Of the first stack's last layer. The lines of all heads together are a tangle."""
        kind = "encoder" if maps.encoder else "decoder"
        head = int(maps.layers(kind)[-1].max(axis=2).mean(axis=1).argmax())
        return attention.draw(maps, kind, heads=[head + 1], style="lines")

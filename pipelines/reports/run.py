"""The report of a run. It is put together from what the stages stored, and computes little."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import Markup

from ...data.cleaning.rules import SETTINGS
from ...infra.tracking.tracker import Point
from ...model.attention_maps import AttentionMaps
from ...model.metrics import Scores
from ...model.metrics.names import main_key, metric_for
from . import attention
from .confidence import Ranking
from .directions import by_direction
from .plots import curves
from .samples import Samples, histories
from .sets import SetsReport

REPORT = "report.html"
# Each plot's title, with the label and the metric of each of its curves.
PLOTS = {
    "Loss": {"validation": "valid/loss", "training": "train/loss"},
    "Validation BLEU, greedy": {"BLEU": "valid/bleu"},
    "Validation ROUGE-1, greedy": {"ROUGE-1": "valid/rouge1"},
    "Validation accuracy": {"accuracy": "valid/accuracy"},
    "Learning rate": {"rate": "train/learning_rate"},
    "Gradient norm": {"norm": "train/gradient_norm"},
}


class Averaging(NamedTuple):
    """The validation scores of the last checkpoint, and of the average of the checkpoints."""

    last_step: int
    how: str  # what was averaged, in words
    before: Scores
    after: Scores  # with p-values against `before`

    def gain(self) -> tuple[str, float]:
        """Return the main metric's key, and by how much averaging has raised that score."""
        key = main_key(self.after)
        return key, self.after[key] - self.before[key]


@dataclass(kw_only=True)
class RunReport(SetsReport):
    """All that a run's `report.html` shows: its scores, curves, samples, attention and data."""

    name: str
    description: str
    command: str  # that runs it again
    scores: dict[str, Scores]
    points: list[Point] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)
    attention: AttentionMaps | None = None
    averaging: Averaging | None = None
    asks_for_averaging: bool = True  # whether the recipe asks for that comparison
    rankings: dict[str, Ranking] = field(default_factory=dict)  # of each set's lines by confidence
    is_confidence_fitted: bool = False

    def html(self) -> str:
        """Render the report as one page of HTML."""
        return self.render(
            "run.html",
            by_direction(self.scores, means=True),
            rows_are="Set",
            histories=histories(self.samples),
            draw=attention.draw,
            kinds=attention.TITLES,
            keys=SETTINGS,
        )

    def curves(self) -> list[Markup]:
        """Draw each plot of training curves that the run has points for."""
        main = metric_for(main_key(next(iter(self.scores.values()))))
        plots = dict(PLOTS)
        if not any(f"valid/{main.key}" in series.values() for series in plots.values()):
            plots[f"Validation {main.title}, greedy"] = {main.title: f"valid/{main.key}"}
        by_name = defaultdict(list)
        for point in self.points:
            by_name[point.name].append((point.step, point.value))
        return [
            curves(title, {label: by_name[name] for label, name in series.items()})
            for title, series in plots.items()
            if any(by_name[name] for name in series.values())
        ]

    def sharpest_head(self, maps: AttentionMaps) -> Markup:
        """Draw as lines the most focused attention head in the last layer of the first stack.

        The lines of all heads together would be a tangle.
        """
        kind = "encoder" if maps.encoder else "decoder"
        last_layer = maps.layers(kind)[-1]  # (heads, queries, keys)
        sharpness = last_layer.max(axis=2).mean(axis=1)
        return attention.draw(maps, kind, heads=[int(sharpness.argmax()) + 1], style="lines")

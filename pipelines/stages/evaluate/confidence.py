"""Fitting a model's confidence on the validation sets, and measuring how it ranks each set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ....infra.storage.artifact import Artifact, ArtifactWriter
from ....model.confidence import ConfidenceFit, least_confidence
from ....model.folder import CONFIDENCE
from ....model.metrics.references import by_line
from ....model.prediction import Grounds, lowered
from ...reports.confidence import Ranking
from ...reports.scored import ScoredSet
from ...runner.workspace import Workspace
from .scorer import grounds_file


class _Line(NamedTuple):
    """A translated line of a set: what its confidence rests on, and how good it is."""

    grounds: Grounds
    chrf: float


@dataclass(frozen=True)
class Confidence:
    """A model's fit, if it could have one, and the ranking of each set that has enough lines."""

    fit: ConfidenceFit | None
    rankings: dict[str, Ranking]

    @classmethod
    def of(
        cls, results: Artifact, sets: Mapping[str, ScoredSet], validation_sets: Sequence[str]
    ) -> Self:
        """Fit on the validation sets alone, from what the scorer has stored of the answers."""
        lines = {name: _lines_of(results, name, scored) for name, scored in sets.items()}
        valid = [line for name in validation_sets for line in lines[name]]
        evidence = [line.grounds.evidence for line in valid]
        fit = ConfidenceFit.of(evidence, [line.chrf for line in valid])
        rankings = {}
        for name, of_set in lines.items():
            confidences = [
                lowered(least_confidence(grounds.evidence, fit), grounds.problem_kinds)
                for grounds, _ in of_set
            ]
            unfitted = [least_confidence(grounds.evidence, None) for grounds, _ in of_set]
            if ranking := Ranking.of(confidences, unfitted, [line.chrf for line in of_set]):
                rankings[name] = ranking
        return cls(fit, rankings)

    def added_to(self, workspace: Workspace, model: Artifact) -> Artifact:
        """Return a model's folder with the fit in it. Its other files are linked."""
        if self.fit is None or workspace.run.is_dry_run:
            return model
        content = self.fit.to_json()

        def make(writer: ArtifactWriter) -> None:
            for name in model.names():
                writer.adopt(name, model, name)
            writer.write(CONFIDENCE, content)

        spec = {"finished model": model.digest(), "confidence": content.decode()}
        return workspace.cache.build_aside(spec, make)


def _lines_of(results: Artifact, name: str, scored: ScoredSet) -> list[_Line]:
    """Return those lines of a set that have a reference. A set without a chrF has none."""
    if "chrf" not in scored.measurements:
        return []
    stored = results.json(grounds_file(name))
    scores = scored.measurements["chrf"].by_sentence()
    rows = zip(stored, scores, by_line(scored.references), strict=True)
    return [
        _Line(Grounds(*grounds), chrf)
        for grounds, chrf, references in rows
        if any(map(str.strip, references))
    ]

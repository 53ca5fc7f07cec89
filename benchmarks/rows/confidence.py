"""How well confidence ranks test2016, when it is fitted on the validation set as a run fits it."""

from bench import Bench
from sacrebleu.metrics import CHRF

from attnflow.model.backends.loading import open_folder, open_model
from attnflow.model.confidence import ConfidenceFit, least_confidence
from attnflow.model.prediction import Prediction
from attnflow.pipelines.reports.confidence import worst_found

WHAT = "% of the worst fifth by chrF in the least confident fifth"


def confidence(bench: Bench) -> None:
    model = open_model(open_folder(bench.trained_model()), device="cpu")

    def translated(split: str) -> tuple[list[Prediction], list[float]]:
        results = model.predict_with_details(bench.lines(f"{split}.en"))
        pairs = zip(results, bench.lines(f"{split}.de"), strict=True)
        return results, [CHRF().sentence_score(one.text, [other]).score for one, other in pairs]

    results, chrf = translated("valid")
    model.confidence_fit = ConfidenceFit.of([each.grounds.evidence for each in results], chrf)
    results, chrf = translated("test")
    fitted = [each.confidence for each in results]
    bench.results.add(WHAT, "fitted confidence", 100 * worst_found(fitted, chrf))
    unfitted = [least_confidence(each.grounds.evidence, None) for each in results]
    bench.results.add(WHAT, "mean token probability", 100 * worst_found(unfitted, chrf))
    scores = [each.answers[0].score for each in results]
    bench.results.add(WHAT, "the search's score", 100 * worst_found(scores, chrf))

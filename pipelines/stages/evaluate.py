"""evaluate: a model folder -> translations of the validation and test sets, and their scores."""

import warnings
from collections.abc import Callable
from functools import partial

from ...infra.storage.artifact import Artifact, Attempt, Spec
from ...infra.tracking.tracker import Point
from ...model.folder import ModelFolder
from ...model.scoring import Scores, score, tokenizer_for
from ...model.settings import DecodeSettings
from ..recipe.schema import chosen
from ..runs.context import Run, stage
from .clean import Corpus
from .exports import score_exports
from .parent import score_parent

SENTENCES_FOR_A_TASK = 512
SAMPLES = 3
Translate = Callable[[Artifact, DecodeSettings, str, list[str]], tuple[list[str], int]]


@stage(version=2)
def evaluate(run: Run, model: Artifact, corpus: Corpus) -> dict[str, Scores]:
    names, (source, target) = list(corpus.sizes), run.recipe.data.languages
    results = _evaluated(run, corpus, model)
    report = results.json("scores.json")
    scores: dict[str, Scores] = report["scores"]

    for name in names:
        sources, references = corpus.held_out(name)
        translations = results.read(f"{name}.{target}").decode()
        run.tracker.text(f"translations/{name}.{target}.txt", translations)
        run.tracker.text(f"translations/{name}.source.{source}.txt", _lines(sources))
        run.tracker.text(f"translations/{name}.reference.{target}.txt", _lines(references))
        for key, value in scores[name].items():
            if isinstance(value, float):
                run.tracker.points([Point(f"scores/{name}/{key}", value)])
            else:
                run.tracker.tags({f"scores.{name}.{key}": value})
        run.record.scores[name] = {**scores[name], "leaks": corpus.leaks[name]}
        run.record.samples = list(zip(sources[:SAMPLES], translations.split("\n"), strict=False))
    if report["long"]:
        run.warn(
            f"{report['long']} sentences exceed model.max_length, and were translated in parts."
        )
    score_parent(run, partial(_evaluated, run, corpus))
    score_exports(run, model, partial(_evaluated, run, corpus))
    run.report(", ".join(f"{name} BLEU {scores[name]['bleu']:.1f}" for name in names), results)
    return scores


def _evaluated(
    run: Run, corpus: Corpus, model: Artifact, translate: Translate | None = None
) -> Artifact:
    names = list(corpus.sizes)
    make = partial(translate_and_score, run, model, corpus, names, translate=translate)
    return run.build(evaluation_spec(run, model.digest(), corpus, names), make)


def evaluation_spec(run: Run, model_digest: str, corpus: Corpus, names: list[str]) -> Spec:
    return {
        "model": model_digest,
        "text": {name: corpus.digest(name) for name in names},
        "decode": chosen(run.recipe.decode),
        "evaluate": chosen(run.recipe.evaluate),
        "tokenizer": tokenizer_for(run.recipe.data.target),
    }


def translate_and_score(
    run: Run,
    model: Artifact,
    corpus: Corpus,
    names: list[str],
    attempt: Attempt,
    translate: Translate | None = None,
) -> None:
    recipe, sets = run.recipe, {name: corpus.held_out(name) for name in names}
    texts = [text for sources, _ in sets.values() for text in sources]
    chunks = [
        texts[i : i + SENTENCES_FOR_A_TASK] for i in range(0, len(texts), SENTENCES_FOR_A_TASK)
    ]
    gpus = any(node["Resources"].get("GPU") for node in run.cluster.nodes())
    device = "cuda" if gpus and recipe.compute.device != "cpu" else "cpu"
    work = partial(translate or _translate, model, recipe.decode, device)
    done = run.map(work, chunks, int(device == "cuda"))

    outputs, scores = (text for translations, _ in done for text in translations), {}
    for name, (_, references) in sets.items():
        hypotheses = [next(outputs) for _ in references]
        attempt.write(f"{name}.{recipe.data.target}", _lines(hypotheses).encode())
        kinds = recipe.evaluate.paper_bleu, recipe.evaluate.tokenized_bleu
        scores[name] = score(hypotheses, [references], recipe.data.target, *kinds)
    attempt.write_json("scores.json", {"scores": scores, "long": sum(long for _, long in done)})


def _translate(
    model: Artifact, decode: DecodeSettings, device: str, texts: list[str]
) -> tuple[list[str], int]:
    from ...model.decoding.translator import LongInputWarning, Translator

    translator = Translator.of(ModelFolder.read(model.read), decode, device)
    with warnings.catch_warnings(record=True, action="always", category=LongInputWarning) as caught:
        translations = translator.translate(texts)
    return translations, sum(each.category is LongInputWarning for each in caught)


def _lines(texts: list[str]) -> str:
    return "".join(f"{text}\n" for text in texts)

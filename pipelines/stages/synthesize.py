"""synthesize: text of one language -> pairs, whose other side a model supplies.

A model into the recipe's source language gives back-translation, and one into its target language
gives distillation. Each piece of the text is an artifact of its own, so a new try resumes there.
"""

from dataclasses import replace
from functools import partial

from ... import InputError
from ...data.readers import Pair
from ...data.readers.languages import side_of
from ...data.shards import from_parquet, table_of, to_parquet
from ...data.source import Languages, Synthesis
from ...infra.storage.artifact import Artifact, Attempt, digest_of
from ...infra.tracking.tracker import Point
from ...model.folder import CONFIG, ModelFolder
from ...model.settings import DecodeSettings
from ..recipe.schema import chosen
from ..references import find
from ..runs.context import Run, stage
from ..terminal import plural
from .average import write_model
from .ingest import Text

LINES_IN_A_PIECE = 5000
PAIRS = "pairs.parquet"


@stage(version=1)
def synthesize(run: Run, texts: list[Text]) -> list[Text]:
    paired = [_paired(run, text, text.synthesis) if text.synthesis else text for text in texts]
    made = [text for text in paired if text.synthesis]
    pairs, models = sum(text.pairs for text in made), run.record.teachers.values()
    names = ", ".join(reference for reference, _ in models)
    run.tracker.points([Point("data/synthetic_pairs", pairs)])
    run.tracker.tags({"synthesize.models": names})
    run.report(f"{plural(pairs, 'pair')} by {names}", made[0].shards)
    return paired


def _paired(run: Run, text: Text, synthesis: Synthesis) -> Text:
    model = _model(run, str(synthesis.model))
    backwards = _is_backwards(model, run.recipe.data.languages, synthesis)
    decode = DecodeSettings(
        beam=synthesis.beam, temperature=synthesis.temperature, top_k=synthesis.top_k
    )
    how = {"model": model.digest(), "backwards": backwards, "decode": chosen(decode)}
    jobs = [
        (
            {**how, "text": text.shards.files[name].sha256, "rows": [rows.start, rows.stop]},
            partial(_translate, model, decode, backwards, text.shards, name, rows),
        )
        for name in text.shards.names("pairs/")
        for rows in _pieces(text.rows[name])
    ]
    pieces = run.build_all(jobs, on_cluster=True, on_gpu=True)

    def gather(attempt: Attempt) -> None:
        for number, piece in enumerate(pieces):
            attempt.adopt(f"pairs/{number:06}.parquet", piece, PAIRS)

    shards = run.build({"pieces": digest_of([piece.digest() for piece in pieces])}, gather)
    return replace(text, shards=shards)


def _pieces(rows: int) -> list[slice]:
    return [slice(first, first + LINES_IN_A_PIECE) for first in range(0, rows, LINES_IN_A_PIECE)]


def _model(run: Run, name: str) -> Artifact:
    """A copy in the store, where workers can read it. A retry keeps the one that it began with."""
    if name not in run.record.teachers:
        found = find(name, run.home)
        run.record.teachers[name] = found.reference, found.digest
    reference, digest = run.record.teachers[name]

    def copy(attempt: Attempt) -> None:
        if (found := find(reference, run.home)).digest != digest:
            raise InputError(f"{reference} has changed since this run began. Start a new run.")
        folder, _ = found.read()
        folder.task.require("translate", name)
        write_model(folder, attempt)

    return run.build({"model": digest}, copy)


def _is_backwards(model: Artifact, languages: Languages, synthesis: Synthesis) -> bool:
    if synthesis.supplies:
        return synthesis.supplies == "source"
    config = model.json(CONFIG)
    direction = config["source"], config["target"]
    sides = [side_of(code, languages) for code in direction]
    if sides not in ([0, 1], [1, 0]):
        raise InputError(
            f"data.train: {synthesis.model} translates {' to '.join(direction)}. That is neither "
            f"{' to '.join(languages)} nor the other way. To use it, set `supplies` on its source."
        )
    return sides == [1, 0]


def _translate(
    model: Artifact,
    decode: DecodeSettings,
    backwards: bool,
    shards: Artifact,
    name: str,
    rows: slice,
    attempt: Attempt,
) -> None:
    import ray

    from ...model.decoding.translator import Translator

    device = "cuda" if ray.get_gpu_ids() else "cpu"
    translator = Translator.of(ModelFolder.read(model.read), decode, device)
    piece = from_parquet(shards.read(name))[rows].to_pydict()
    given, made = piece["source"], translator.translate(piece["source"])
    sources, targets = (made, given) if backwards else (given, made)
    attempt.write(PAIRS, to_parquet(table_of(map(Pair, sources, targets, piece["line"]))))

"""synthesize: text of one language -> pairs, whose other side a model supplies.

A model into the recipe's source language gives back-translation, and one into its target language
gives distillation. Each piece of the text is an artifact of its own, so a new try resumes there.
"""

from dataclasses import replace
from functools import partial

from ... import InputError
from ...data.readers.languages import side_of
from ...data.source import Languages, Synthesis
from ...infra.home import Home
from ...infra.storage.artifact import Artifact, ArtifactWriter, Miss, Spec, digest_of
from ...infra.tracking.tracker import Point
from ...model.backends.transformers.task_setup import Use, is_untuned_checkpoint
from ...model.folder import config_of
from ...model.settings import DecodeSettings
from ...model.tasks import TRANSLATE
from ...model.translation.translator import VERSION as TEXT_HANDLING
from ..console.terminal import plural
from ..dataset_operations.reading import read_shard
from ..dataset_operations.synthesizing import PAIRS, load_teacher, publish_piece
from ..models.references import find
from ..models.storage import write_fitted, write_model
from ..recipe.schema import non_default
from ..runner.stage import current_context, stage
from .ingest import Text

LINES_IN_A_PIECE = 5000


@stage(version=1)
def synthesize(texts: list[Text], languages: Languages) -> list[Text]:
    context = current_context()
    paired = [_paired(t, t.synthesis, languages) if t.synthesis else t for t in texts]
    made = [text for text in paired if text.synthesis]
    pairs, models = sum(text.pairs for text in made), context.pins.teachers.values()
    names = ", ".join(reference for reference, _ in models)
    context.tracker.points([Point("data/synthetic_pairs", pairs)])
    context.tracker.tags({"synthesize.models": names})
    context.log.report(f"{plural(pairs, 'pair')} by {names}", made[0].shards)
    return paired


def _paired(text: Text, synthesis: Synthesis, languages: Languages) -> Text:
    context, model = current_context(), _teacher(str(synthesis.model))
    backwards = _is_backwards(model, languages, synthesis)
    direction = languages.swapped if backwards else languages
    is_tuned = config_of(model.read).get("checkpoint", {}).get("tuned", True)
    if not is_tuned:  # a public checkpoint has to be told its direction
        use = Use(TRANSLATE, direction.source, direction.target)
        fit = partial(write_fitted, model, use, str(synthesis.model))
        model = context.cache.build({"model": model.digest(), "use": use.described()}, fit)
    decode = DecodeSettings(
        beam=synthesis.beam, temperature=synthesis.temperature, top_k=synthesis.top_k
    )
    how: Spec = {"model": model.digest(), "backwards": backwards, "decode": non_default(decode)}
    how |= {"text handling": TEXT_HANDLING}
    how |= {"direction": list(direction)} if "directions" in config_of(model.read) else {}
    cuts = [
        (name, slice(first, first + LINES_IN_A_PIECE))
        for name in text.shards.names("pairs/")
        for first in range(0, text.rows[name], LINES_IN_A_PIECE)
    ]

    def translate(misses: dict[int, Miss]) -> None:
        lines = context.read_shards([partial(read_shard, text.shards, *cuts[n]) for n in misses])
        teacher = partial(load_teacher, model, decode, direction, backwards, context.device)
        lines.map_on_actors(teacher, context.gpus).write(partial(publish_piece, [*misses.values()]))

    def gather(writer: ArtifactWriter) -> None:
        for number, piece in enumerate(pieces):
            writer.adopt(f"pairs/{number:06}.parquet", piece, PAIRS)

    specs = [
        {**how, "text": text.shards.files[name].sha256, "rows": [rows.start, rows.stop]}
        for name, rows in cuts
    ]
    pieces = context.cache.build_all(specs, translate)
    whole = {"pieces": digest_of([piece.digest() for piece in pieces])}
    return replace(text, shards=context.cache.build(whole, gather))


def _teacher(name: str) -> Artifact:
    """A copy in the store, where workers can read it. A retry keeps the one that it began with."""
    context = current_context()
    if name not in context.pins.teachers:
        found = find(name, Home(context.run.home))
        context.pins.teachers[name] = found.reference, found.digest
    reference, digest = context.pins.teachers[name]

    def copy(writer: ArtifactWriter) -> None:
        if (found := find(reference, Home(context.run.home))).digest != digest:
            raise InputError(f"{reference} has changed since this run began. Start a new run.")
        folder, _ = found.read()
        if not is_untuned_checkpoint(folder):
            folder.task.require(TRANSLATE.command, name)
        write_model(folder, writer)

    return context.cache.build({"model": digest}, copy)


def _is_backwards(model: Artifact, languages: Languages, synthesis: Synthesis) -> bool:
    if synthesis.supplies:
        return synthesis.supplies == "source"
    config = config_of(model.read)
    if "directions" in config:
        raise InputError(
            f"data.train: {synthesis.model} is multilingual. Set `supplies` on its source."
        )
    direction = config["source"], config["target"]
    sides = [side_of(code, languages) for code in direction]
    if sides not in ([0, 1], [1, 0]):
        raise InputError(
            f"data.train: {synthesis.model} translates {' to '.join(direction)}. That is neither "
            f"{' to '.join(languages)} nor the other way. To use it, set `supplies` on its source."
        )
    return sides == [1, 0]

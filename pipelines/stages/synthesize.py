"""synthesize: text of one language -> pairs, whose other side a model supplies.

A model into the recipe's source language gives back-translation, and one into its target language
gives distillation. Each piece of the text is an artifact of its own, so a new try resumes there.
"""

from dataclasses import replace
from functools import partial

from ... import InputError
from ...data.readers.languages import side_of
from ...data.source import Languages, Synthesis
from ...infra.storage.artifact import Artifact, ArtifactWriter, Miss, Spec, digest_of
from ...infra.tracking.tracker import Point
from ...model.description import Use
from ...model.settings import DecodeSettings
from ...model.tasks import TRANSLATE
from ...model.translation.translator import VERSION as TEXT_HANDLING
from ..console.terminal import plural
from ..dataset_operations.reading import SKIPPED_FOLDER, read_shard
from ..dataset_operations.synthesizing import PAIRS, load_teacher, publish_piece
from ..models.references import find
from ..models.storage import checked_weights, read_description, write_fitted, write_model
from ..recipe.schema import non_default
from ..runner.report import Report, StageResult
from ..runner.stage import stage
from ..runner.workspace import Workspace
from .ingest import Text

LINES_IN_A_PIECE = 5000


@stage(version=1)
def synthesize(
    workspace: Workspace, texts: list[Text], languages: Languages
) -> StageResult[list[Text]]:
    """Return the texts, with each one of a single language turned into pairs by its teacher."""
    paired = [
        _pair_up(workspace, text, text.synthesis, languages) if text.synthesis else text
        for text in texts
    ]
    synthetic = [text for text in paired if text.synthesis]
    pairs = sum(text.pairs for text in synthetic)
    teachers = ", ".join(reference for reference, _ in workspace.resolved.teachers.values())
    report = Report(
        f"{plural(pairs, 'pair')} by {teachers}",
        str(synthetic[0].shards.folder),
        metrics=[Point("data/synthetic_pairs", pairs)],
        tags={"synthesize.models": teachers},
    )
    return StageResult(paired, report)


def _pair_up(workspace: Workspace, text: Text, synthesis: Synthesis, languages: Languages) -> Text:
    """Translate a text of one language piece by piece, and return it with shards of pairs."""
    model = _copy_teacher(workspace, str(synthesis.model), synthesis.model_checksum)
    backwards = _supplies_source(model, languages, synthesis)
    direction = languages.swapped if backwards else languages
    model = _set_direction(workspace, model, direction, str(synthesis.model))
    decode = DecodeSettings(
        beam=synthesis.beam, temperature=synthesis.temperature, top_k=synthesis.top_k
    )
    teacher_spec: Spec = {
        "model": model.digest(),
        "backwards": backwards,
        "decode": non_default(decode),
        "text handling": TEXT_HANDLING,
    }
    if read_description(model).directions:
        teacher_spec["direction"] = list(direction)
    slices = [
        (shard, slice(first, first + LINES_IN_A_PIECE))
        for shard in text.shards.names("pairs/")
        for first in range(0, text.rows[shard], LINES_IN_A_PIECE)
    ]
    specs = [
        {**teacher_spec, "text": text.shards.files[shard].sha256, "rows": [rows.start, rows.stop]}
        for shard, rows in slices
    ]

    def translate(misses: dict[int, Miss]) -> None:
        readers = [partial(read_shard, text.shards, *slices[index]) for index in misses]
        lines = workspace.read_shards(readers)
        teacher = partial(load_teacher, model, decode, direction, backwards, workspace.device)
        pairs = lines.map_on_actors(teacher, workspace.gpus)
        pairs.write(partial(publish_piece, list(misses.values())))

    pieces = workspace.cache.build_all(specs, translate)
    whole_spec = {"pieces": digest_of([piece.digest() for piece in pieces])}
    whole_spec["skipped"] = text.shards.digest(SKIPPED_FOLDER)
    link = partial(_link_pieces, pieces, text.shards)
    return replace(text, shards=workspace.cache.build(whole_spec, link))


def _link_pieces(pieces: list[Artifact], ingested: Artifact, writer: ArtifactWriter) -> None:
    """Put the pairs of all pieces and the skipped lines into one artifact, without copying them."""
    for name in ingested.names(SKIPPED_FOLDER):
        writer.adopt(name, ingested, name)
    for number, piece in enumerate(pieces):
        writer.adopt(f"pairs/{number:06}.parquet", piece, PAIRS)


def _copy_teacher(workspace: Workspace, name: str, checksum: str | None) -> Artifact:
    """Return a copy of the named model in the store, where workers can read it.

    A retry keeps the model that the name stood for when the run began.
    """
    teachers = workspace.resolved.teachers
    if name not in teachers:
        chosen = find(name, workspace.home)
        teachers[name] = chosen.reference, chosen.digest
    reference, digest = teachers[name]

    def copy(writer: ArtifactWriter) -> None:
        current = find(reference, workspace.home)
        if current.digest != digest:
            raise InputError(f"{reference} has changed since this run began. Start a new run.")
        folder = current.read()
        if not folder.backend.is_untuned:
            folder.task.require(TRANSLATE.command, name)
        write_model(replace(folder, decode=folder.task.default_decode), writer)

    model = workspace.cache.build({"model": digest}, copy)
    weights = checked_weights(model, checksum, reference, "the source's model_checksum")
    workspace.resolved.weights[reference] = weights
    return model


def _set_direction(
    workspace: Workspace, model: Artifact, direction: Languages, name: str
) -> Artifact:
    """Return the model, set up to translate in this direction if it has to be told one."""
    if not read_description(model).backend.is_untuned:
        return model
    use = Use(TRANSLATE, direction.source, direction.target)
    spec = {"model": model.digest(), "use": use.described()}
    return workspace.cache.build(spec, partial(write_fitted, model, use, name))


def _supplies_source(model: Artifact, languages: Languages, synthesis: Synthesis) -> bool:
    """Return whether the teacher writes the recipe's source side, as in back-translation."""
    if synthesis.supplies:
        return synthesis.supplies == "source"
    teacher = read_description(model)
    if teacher.directions:
        raise InputError(
            f"data.train: {synthesis.model} is multilingual. Set `supplies` on its source."
        )
    direction = teacher.source, teacher.target
    sides = [side_of(code, languages) for code in direction]
    if sides not in ([0, 1], [1, 0]):
        raise InputError(
            f"data.train: {synthesis.model} translates {' to '.join(direction)}. That is neither "
            f"{' to '.join(languages)} nor the other way. To use it, set `supplies` on its source."
        )
    return sides == [1, 0]

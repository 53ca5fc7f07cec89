"""vocab: the training split -> one SentencePiece model for both sides, or the parent's."""

import hashlib
from functools import partial

from ...data.settings import VocabSettings
from ...data.shards import from_parquet
from ...data.source import ROLES, Roles
from ...data.vocabulary import learn, read_model, size_of
from ...infra.storage.artifact import Artifact, Attempt, Spec
from ...model.folder import VOCABULARY
from ...model.vocabulary import Vocabulary
from ..recipe.schema import chosen
from ..runs.context import Run, stage
from ..terminal import plural
from .clean import Corpus
from .parent import adopt_parent


@stage(version=1)
def vocab(run: Run, corpus: Corpus) -> bytes:
    if run.recipe.finetune.model:
        vocabulary = adopt_parent(run, corpus)
        run.report(f"the parent's {plural(Vocabulary(vocabulary).size, 'piece')}", run.parent)
        return vocabulary

    settings = run.recipe.vocab
    if settings.model:
        own = read_model(settings.model, lossless=run.recipe.learns_from_text_alone)
        spec = {"own model": hashlib.sha256(own).hexdigest()}
        artifact = run.build(spec, lambda attempt: attempt.write(VOCABULARY, own))
    else:
        job: Spec = {"training text": corpus.digest("train"), "vocab": chosen(settings)}
        roles = ROLES.get(run.recipe.traits.reads)
        job |= {"sides": list(roles)} if roles else {}
        (artifact,) = run.build_all(
            [(job, partial(_learn, corpus.shards, settings, roles))], on_cluster=True
        )

    vocabulary = artifact.read(VOCABULARY)
    pieces = size_of(vocabulary)
    if not settings.model and settings.type != "char" and pieces < settings.size:
        run.warn(f"vocab.size is {settings.size:,}, but this text yields only {pieces:,} pieces.")
    run.report(plural(pieces, "piece"), artifact)
    return vocabulary


def _learn(
    corpus: Artifact, settings: VocabSettings, roles: Roles | None, attempt: Attempt
) -> None:
    shards = (from_parquet(corpus.read(name)) for name in corpus.names("train/"))
    attempt.write(VOCABULARY, learn(shards, settings, roles))

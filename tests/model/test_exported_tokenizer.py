"""SentencePiece alone, on an export, cuts untidy text as attnflow does."""

import unicodedata

import pytest
import tiny
from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor

from attnflow.model.backends.native.normalizer import with_normalization
from attnflow.model.export.export import export
from attnflow.model.export.formats import Export
from attnflow.model.vocabulary.sentencepiece_model import SENTENCEPIECE as FILE
from attnflow.model.vocabulary.tokenizer import load_tokenizer

UNTIDY = [
    "  The  dog\tsees \x0b a\u2028cat. \r",
    "\ufeffThe dog\xa0sees ² ﬁ … Ａ.",
    unicodedata.normalize("NFD", "Bäcker, Việt, 한글, がぎ"),
    "ê\u0323 e\u0302\u0323 \u212b \u0958",
    " \t ",
]


@pytest.mark.parametrize(("kind", "file"), [("ctranslate2", FILE), ("huggingface", "source.spm")])
def test_an_export_tidies_text_by_itself(tmp_path, kind, file):
    network = tiny.model(400)
    folder = tiny.folder(network)
    export(folder, Export(kind), tmp_path / "out")
    ours = [tokens[:-1].tolist() for tokens in load_tokenizer(tiny.pieces()).encode(UNTIDY)]
    assert SentencePieceProcessor(str(tmp_path / "out" / file)).encode(UNTIDY) == ours


def test_a_vocabulary_with_rules_of_its_own_keeps_them():
    own = tiny.pieces() + SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_model_proto()
    assert with_normalization(tiny.vocabulary(own)).files == {FILE: own}

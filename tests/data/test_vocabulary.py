import numpy as np
import pyarrow as pa
import pytest
import tiny
from sentencepiece import SentencePieceTrainer

from attnflow import InputError
from attnflow.data.settings import VocabSettings
from attnflow.data.tokens import bulk_encoder, drop_too_long, lengths_of, pair_rows
from attnflow.data.vocabulary import learn, read_model, size_of
from attnflow.model.vocabulary.tokenizer import load_tokenizer


def shard(sources, targets):
    lines = list(range(1, len(sources) + 1))
    return pa.table({"source": sources, "target": targets, "line": lines, "part": [0] * len(lines)})


FIFTY = shard(tiny.text("valid", "en")[:50], tiny.text("valid", "de")[:50])


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_vocabulary_too_large_for_its_corpus_shrinks_and_is_repeatable(kind):
    model = learn([FIFTY], VocabSettings(size=37_000, type=kind))
    assert 300 < size_of(model) < 3000
    assert model == learn([FIFTY], VocabSettings(size=37_000, type=kind))


@pytest.mark.parametrize(
    "text",
    [
        "你好，世界！（１２３）",
        "สวัสดีครับ",
        "½ … ﬁ\u00a0€ 🙂",
        "a\u3000b",
        "<unk> </s> <0x41> %s {name}",
    ],
)
def test_text_comes_back_unchanged_even_if_never_seen(text):
    vocabulary = load_tokenizer(tiny.pieces())
    assert vocabulary.decode(vocabulary.encode([text])[0].tolist()) == text


def chinese(alphabet, skew):
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, alphabet + 1) ** skew
    codes = random.choice(alphabet, (2000, 20), p=shares / shares.sum()) + 0x4E00
    return shard(["Some text."] * 2000, ["".join(map(chr, row)) for row in codes])


def test_a_large_alphabet_leaves_room_for_longer_pieces():
    vocabulary = load_tokenizer(learn([chinese(6000, skew=1.4)], VocabSettings(size=1500)))
    assert vocabulary.vocab_size == 1500
    assert len(vocabulary.encode(["Some text."])[0]) <= 4


def test_an_alphabet_that_cannot_fit_gets_a_size_that_would():
    with pytest.raises(InputError, match=r"vocab\.size is 500, .* Raise it to \d+"):
        learn([chinese(3000, skew=0)], VocabSettings(size=500))


def test_bulk_tokens_equal_the_models_and_long_pairs_are_counted():
    sources, targets = ["The dog.", "the " * 30, "A cat?"], ["Der Hund.", "x", "Eine Katze?"]
    text = shard(sources, targets)
    rows, dropped = drop_too_long(pair_rows(text, bulk_encoder(tiny.pieces())(text), max_length=20))
    expected = load_tokenizer(tiny.pieces()).encode(targets[::2])
    assert rows["target"].to_pylist() == [tokens.tolist() for tokens in expected]
    assert rows["target_length"].to_pylist() == list(map(len, expected))
    assert [pair.line for pair in dropped.examples[0, "too_many_tokens"]] == [2]
    assert lengths_of(rows)[1].tolist() == list(map(len, expected))


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_file_that_is_no_sentencepiece_model_is_refused(tmp_path, content):
    (tmp_path / "mine.model").write_bytes(content)
    with pytest.raises(InputError, match=r"vocab\.model: .*mine\.model"):
        read_model(str(tmp_path / "mine.model"))


def test_a_model_that_loses_text_is_refused_only_where_that_matters(tmp_path):
    text, usual = iter(tiny.text("valid", "en")), str(tmp_path / "usual")
    SentencePieceTrainer.train(sentence_iterator=text, model_prefix=usual, vocab_size=100)
    assert size_of(read_model(f"{usual}.model")) == 100
    with pytest.raises(InputError, match="loses spaces or rare characters"):
        read_model(f"{usual}.model", lossless=True)
    (tmp_path / "ours").write_bytes(tiny.pieces())
    assert read_model(str(tmp_path / "ours"), lossless=True) == tiny.pieces()

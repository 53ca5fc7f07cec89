import hashlib
import re

import pytest

from attnflow import InputError
from attnflow.data.source import Languages, Source
from attnflow.data.sources import fetch, locate, version_of

EN_DE = Languages("en", "de")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """For each split, the German of each English sentence."""
    target = tmp_path_factory.mktemp("demo") / "side"

    def lines(address):
        fetch(address, target)
        return target.read_bytes().decode().splitlines()

    def pairs(split):
        (part,) = locate(Source(path=f"synthetic://demo/{split}.{{lang}}"), EN_DE)
        return list(zip(*map(lines, part.locations), strict=True))

    return {split: pairs(split) for split in ("train", "valid", "test")}


def words(pairs):
    return {word for pair in pairs for side in pair for word in re.findall(r"\w+", side)}


def test_no_sentence_occurs_twice_in_any_split_or_across_them(corpus):
    assert [len(pairs) for pairs in corpus.values()] == [12_000, 200, 200]
    sentences = [side for pairs in corpus.values() for pair in pairs for side in pair]
    assert len(set(sentences)) == len(sentences)
    assert {len(sentence.split()) for sentence in sentences} == set(range(4, 14))


def test_training_shows_every_word_that_is_tested(corpus):
    assert words(corpus["valid"] + corpus["test"]) <= words(corpus["train"])


def test_the_text_changes_only_with_its_version(corpus):
    digest = hashlib.sha256(repr(corpus).encode()).hexdigest()[:16]
    assert (version_of("synthetic://demo/train.en"), digest) == ("1", "c74349a7f6ff15dc")


@pytest.mark.parametrize(
    ("english", "german"),
    [
        (r"^An old man ", r"^Ein alter Mann "),
        (r"^A young girl ", r"^Ein junges Mädchen "),
        (r"^The old man ", r"^Der alte Mann "),
        (r"^My young sisters ", r"^Meine jungen Schwestern "),
        (r" (see|hear|ask|love)s? the old man\b", r" den alten Mann\b"),
        (r" helps? the woman\b", r" der Frau\b"),
        (r" thanks? my children\b", r" meinen Kindern\b"),
        (r" gives? a child a ", r" einem Kind ein"),
        (r" a red ball\b", r" einen roten Ball\b"),
        (r"^Today she has bought ", r"^Heute hat sie .+ gekauft\.$"),
        (r"^Now they can ", r"^Jetzt können sie .+en\.$"),
        (r" that he has seen ", r", dass er .+ gesehen hat\.$"),
        (r" because we must ", r", weil wir .+en müssen\.$"),
        (r"^If .+, he will ", r"^Wenn .+, wird er .+en\.$"),
    ],
)
def test_the_german_agrees_and_is_reordered(corpus, english, german):
    translations = [de for en, de in corpus["train"] if re.search(english, en)]
    assert translations
    assert all(re.search(german, translation) for translation in translations)


def test_a_mirror_does_not_replace_it(mirror):
    (mirror / "train.en").touch()
    (part,) = locate(Source(path="synthetic://demo/train.{lang}"), EN_DE, mirror)
    assert part.locations == ("synthetic://demo/train.en", "synthetic://demo/train.de")


def test_another_language_is_refused():
    with pytest.raises(InputError, match="in en and de"):
        locate(Source(path="synthetic://demo/train.{lang}"), Languages("en", "fr"))

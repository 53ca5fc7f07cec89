import gzip
from collections import Counter

import pytest

from attnflow.data.readers import InputFile, Pair, read_pairs
from attnflow.data.source import Languages, ReadOptions


def outcomes(languages, *paths):
    files = [InputFile(path, path.name) for path in paths]
    return list(read_pairs(files, ReadOptions(), Languages(*languages.split("-"))))


def lines(path):
    return gzip.decompress(path.read_bytes()).decode().removesuffix("\n").split("\n")


@pytest.mark.parametrize(
    ("name", "languages", "pairs", "untranslated", "source", "target"),
    [
        ("angular.en-de.v12.xlf", "en-de", 411, 4, "Activate", "aktivieren"),
        ("angular.en-de.v20.xlf", "en-de", 25, 0, "My first i18n", "Meine erste I18N"),
        ("anki.en-hi.txt", "en-hi", 2915, 0, "Wow!", "वाह!"),
        ("django.en-de.po", "en-de", 362, 1, "Afrikaans", "Afrikaans"),
        ("hf-array.iwslt2017.de-en.json", "en-de", 888, 0, "Last year", "Letztes Jahr"),
        ("hf.wmt16.en-ro.jsonl", "en-ro", 10, 0, "Membership of", "Componenţa"),
        ("lisa-kit.en-fr.utf16.tmx", "en-fr", 7, 0, "The big black cat", "Le gros chat noir"),
        ("newstest2021.de-fr.all.xml.gz", "de-fr", 1000, 0, "Mattersburg-Bank", ""),
        ("opentm2.de-en.utf8.tmx", "de-en", 686, 2, "Consulting, Unter", "Consulting, Support"),
    ],
)
def test_real_files_give_their_pairs(corpora, name, languages, pairs, untranslated, source, target):
    found = outcomes(languages, corpora / "formats" / name)
    counts = Counter("pair" if isinstance(item, Pair) else item.reason for item in found)
    assert counts == Counter(pair=pairs, untranslated=untranslated)
    assert found[0].source.startswith(source)
    assert found[0].target.startswith(target)


def test_tatoeba_keeps_every_quotation_mark(corpora):
    path = corpora / "ende" / "tatoeba.en-de.tsv.gz"
    assert [f"{pair.source}\t{pair.target}" for pair in outcomes("en-de", path)] == lines(path)


def test_the_csv_holds_the_same_pairs_as_the_plain_files(corpora):
    found = outcomes("en-de", corpora / "formats" / "wmt14-validation.de-en.csv")
    sides = (lines(corpora / "wmt" / f"newstest2013.{language}.gz") for language in ("en", "de"))
    assert sorted(pair[:2] for pair in found) == sorted(zip(*sides, strict=True))


@pytest.mark.parametrize("other", ["de", "fr"])
@pytest.mark.parametrize("into_english", [False, True])
def test_sgml_holds_the_same_pairs_as_the_plain_files(corpora, other, into_english):
    source, target = (other, "en") if into_english else ("en", other)
    stem = corpora / "wmt" / "test-full" / f"newstest2014-{other}en"
    paths = (
        stem.with_name(f"{stem.name}-{end}.sgm.gz") for end in (f"src.{source}", f"ref.{target}")
    )
    found = outcomes(f"{source}-{target}", *paths)
    for side, language in enumerate((source, target)):
        plain = lines(corpora / "wmt" / f"newstest2014.en-{other}.{language}.gz")
        assert [pair[side].split() for pair in found] == [line.split() for line in plain]

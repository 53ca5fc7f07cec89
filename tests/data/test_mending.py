"""Garbled text is mended as it is read, and sound text never changes. Model-written sentences."""

import json
import unicodedata
from pathlib import Path

import pytest
from workspaces import LocalRun

from attnflow.data.cleaning.mending import mended
from attnflow.data.readers import InputFile, Pair, read_pairs
from attnflow.data.source import DOCUMENTS, Languages, ReadOptions

EN_DE = Languages("en", "de")


def mend(*pairs, sides=EN_DE):
    return [pair[:2] for pair in mended([Pair(*pair, 1) for pair in pairs], sides)]


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Die Straße ist für Öl gesperrt.", "cp1252"),
        ("It doesn\u2019t work.", "cp1252"),
        ("Il va à Paris cet été.", "latin-1"),
        ("Привет, как дела?", "cp1251"),
        ("Привет, как дела?", "latin-1"),
        ("Żółta łódź", "latin-1"),
        ("今日は晴れです。", "latin-1"),
        ("مرحبا بالعالم", "latin-1"),
        ("Die Tür ist grün.", "mac-roman"),
    ],
)
def test_utf8_that_was_read_in_another_encoding_is_mended(text, encoding, times):
    garbled = text
    for _ in range(times):
        garbled = garbled.encode().decode(encoding)
    assert mend(("Text", garbled), (garbled, "Text")) == [("Text", text), (text, "Text")]
    assert mend(("Text", unicodedata.normalize("NFD", garbled))) == [("Text", text)]
    decomposed = unicodedata.normalize("NFD", text)
    assert mend(("Text", decomposed)) == [("Text", decomposed)]


@pytest.mark.parametrize(
    ("garbled", "sound"),
    [
        (("tired", "m&uuml;de f&#252;r &#xDF;"), ("tired", "müde für ß")),
        (("Mr M&uuml;ller", "Herr M&uuml;ller"), ("Mr Müller", "Herr Müller")),
        (("<b>door</b>", "<b>T&amp;uuml;r</b>"), ("<b>door</b>", "<b>Tür</b>")),
        (("Tom &amp; Ann", "Tom und Ann"), ("Tom & Ann", "Tom und Ann")),
        (("It&#39;s &quot;on&quot;", "&quot;An&quot;"), ('It\'s "on"', '"An"')),
        (("Q&amp;A for you", "Q&amp;A f&uuml;r Sie"), ("Q&amp;A for you", "Q&amp;A für Sie")),
        (("one&#10;two", "T&Atilde;&frac14;r"), ("one two", "Tür")),
    ],
)
def test_entities_are_mended(garbled, sound):
    assert mend(garbled) == [sound]


@pytest.mark.parametrize(
    "pair",
    [
        ("Click <b>Q&amp;A</b>.", "Klicken Sie auf <b>Fragen und Antworten</b>."),
        ("Tom &amp; Ann", "Tom &amp; Ann kommen"),
        ("Type &nbsp; or &auml; here.", "Hier &nbsp; oder &auml; tippen."),
        ("AT&T; and &kde;", "AT&T und KDE"),
        ("Sister", "SÃO PAULO: NÃO, IRMÃ"),
        ("Apple", "“MAÇÃ” e «AMANHÃ», IRMÃ…"),
        ("Tomorrow", "ATÉ AMANHÃ…"),
        ("Sister", "IRMÃ»"),
        ("The letter Ã is rare.", "A letra Ã é rara."),
        ("Big", "„Das ist groß“, sagte er. »Spaß«"),
        ("Summer", "L\u2019ÉTÉ\u00a0: «\u00a0café\u00a0»"),
        ("Her tree", "«Её ёлка» — ВСЁ…"),
        ("Knife", "PÍŠE, že nůž těší. ÚŽAS"),
    ],
)
def test_sound_text_stays(pair):
    assert mend(pair) == [pair]


def test_an_escape_stays_in_a_source_of_markup_and_in_another_task():
    pairs = [("<b>A</b>", "<b>B</b>")] * 10 + [("Tom &amp; Ann", "Tom und Ann")]
    assert mend(*pairs) == pairs
    assert mend(("m&uuml;de", ""), sides=DOCUMENTS) == [("m&uuml;de", "")]


def test_inspect_and_a_run_mend_and_skip_the_same(command, tmp_path):
    rows = "A door\tDie TÃ¼r\nA raft\t<range>\nTired\tm\ufffdde\nNot available\tk. A.\n"
    Path("a.tsv").write_text(f"en\tde\n{rows}")
    seen = json.loads(command("inspect", "a.tsv", "--source=en", "--target=de", "--json").out)
    assert (seen["pairs"], seen["mended"]) == (2, 1)
    assert seen["sample"][0] == ["A door", "Die Tür"]
    run = LocalRun(
        tmp_path / "home", "data.train=a.tsv", "data.test=a.tsv", "clean.drop_leaks=false"
    )
    corpus = run.until("clean")
    assert corpus.report.dropped == seen["skipped"] == {"filler": 1, "garbled": 1}
    assert corpus.held_out("test")[1] == ["Die Tür", "<range>", "m\ufffdde", "k. A."]


@pytest.mark.parametrize("name", ["wmt/newstest2013.{}.gz"])
def test_a_real_test_set_is_read_as_it_is(corpora, name):
    files = [InputFile(corpora / name.format(code), name.format(code)) for code in EN_DE]
    pairs = list(read_pairs(files, ReadOptions(), EN_DE))
    assert list(mended(pairs, EN_DE)) == pairs

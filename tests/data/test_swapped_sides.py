"""Files whose two sides are swapped, wholly or in part. The sentences are model-written."""

import pytest

from attnflow.data.cleaning import swapped
from attnflow.data.cleaning.swapped import SideCheck
from attnflow.data.readers import Pair, Skipped
from attnflow.data.source import SUMMARIES, Languages

TEXTS = {
    "en": "The bus stops at the bridge.|We cooked rice and beans.|She lost her gloves.|"
    "Where is the harbour?|They painted the kitchen.|I don't drink coffee.|This box is heavy.",
    "de": "Der Bus hält an der Brücke.|Wir haben Reis und Bohnen gekocht.|Sie hat ihre Handschuhe "
    "verloren.|Wo ist der Hafen?|Sie haben die Küche gestrichen.|Ich trinke keinen Kaffee.|"
    "Diese Kiste ist schwer.",
    "fr": "Le bus s'arrête au pont.|Nous avons cuit du riz et des haricots.|Elle a perdu ses "
    "gants.|Où est le port ?|Ils ont peint la cuisine.|Je ne bois pas de café.|"
    "Cette boîte est lourde.",
    "ja": "バスは橋で止まります。|ご飯と豆を炊きました。|彼女は手袋をなくしました。|"
    "港はどこですか。|彼らは台所を塗りました。|コーヒーは飲みません。|この箱は重いです。",
}


def pairs_of(source, target, times=1):
    sides = [TEXTS[language].split("|") * times for language in (source, target)]
    return list(map(Pair, *sides, range(1, 7 * times + 1)))


def turned(pairs):
    return [Pair(pair.target, pair.source, pair.line) for pair in pairs]


@pytest.mark.parametrize(
    ("languages", "tags"),
    [("en de", "en de"), ("ja en", "jpn en-GB"), ("de fr", "de fr"), ("fr ja", "fr ain")],
)
def test_swapped_sides_are_put_right_and_straight_ones_are_left(languages, tags):
    pairs = pairs_of(*languages.split())
    check = SideCheck(Languages(*tags.split()))
    assert list(check.put_right(pairs)) == pairs
    assert check.warning() is None

    check = SideCheck(Languages(*tags.split()))
    skipped = Skipped("untranslated", 8)
    assert list(check.put_right([*turned(pairs), skipped])) == [*pairs, skipped]
    assert check.warning().startswith("the sides look swapped: ")


def test_only_the_swapped_part_of_a_file_is_turned_round(monkeypatch):
    monkeypatch.setattr(swapped, "BLOCK", 100)
    pairs = pairs_of("en", "de", times=43)
    check = SideCheck(Languages("en", "de"))
    assert list(check.put_right([*pairs[:140], *turned(pairs[140:])])) == pairs
    assert "in 161 pairs, the first in line 141" in check.warning()


@pytest.mark.parametrize(
    ("pairs", "sides"),
    [
        (pairs_of("de", "en")[:3], Languages("en", "de")),
        (pairs_of("de", "de"), Languages("en", "de")),
        (pairs_of("en", "en"), Languages("en", "de")),
        (pairs_of("de", "en"), Languages("en-US", "en-GB")),
        (pairs_of("de", "en"), Languages("source", "target")),
        (pairs_of("de", "en"), SUMMARIES),
    ],
)
def test_sides_stay_where_the_text_does_not_show_that_they_are_swapped(pairs, sides):
    assert list(SideCheck(sides).put_right(pairs)) == pairs

"""A fragment of English and German that cannot be translated word by word.

German articles and adjectives agree with gender, number and case, and the verb decides its
object's case. The finite verb stands second in a main clause and last in a subordinate one,
and an infinitive or a participle follows the objects. Each English sentence has one translation.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple, TypeVar

T = TypeVar("T")

SENTENCE_WORDS = range(4, 14)


class Phrase(NamedTuple):
    """A word, a phrase or a sentence, in English and in German."""

    en: str
    de: str


class Noun(NamedTuple):
    """A noun's singular and plural in both languages, with its German gender: m, f or n."""

    en: str
    en_plural: str
    gender: str
    de: str
    de_plural: str


class Verb(NamedTuple):
    """A verb's forms and objects. In both languages the plural is spelt like the infinitive."""

    singular: Phrase
    plural: Phrase
    participle: Phrase
    objects: tuple[tuple[Sequence[Noun], str], ...]
    """What each object may be, and its case."""


def _phrases(text: str) -> list[Phrase]:
    """Parse a list such as "old alt, new neu" into phrases."""
    return [Phrase(*entry.split()) for entry in text.split(",")]


def _nouns(text: str) -> list[Noun]:
    """Parse a list such as "man men m Mann Männer, ..." into nouns."""
    return [Noun(*entry.split()) for entry in text.split(",")]


def _verbs(text: str, *objects: tuple[Sequence[Noun], str]) -> list[Verb]:
    """Parse a list of three forms for each verb into verbs that all take these objects."""
    forms = _phrases(text)
    triples = zip(forms[::3], forms[1::3], forms[2::3], strict=True)
    return [Verb(singular, plural, participle, objects) for singular, plural, participle in triples]


PEOPLE = _nouns("""
    man men m Mann Männer, teacher teachers m Lehrer Lehrer, doctor doctors m Arzt Ärzte,
    friend friends m Freund Freunde, brother brothers m Bruder Brüder, guest guests m Gast Gäste,
    king kings m König Könige, woman women f Frau Frauen, sister sisters f Schwester Schwestern,
    daughter daughters f Tochter Töchter, aunt aunts f Tante Tanten,
    child children n Kind Kinder, girl girls n Mädchen Mädchen""")
THINGS = _nouns("""
    ball balls m Ball Bälle, table tables m Tisch Tische, chair chairs m Stuhl Stühle,
    hat hats m Hut Hüte, coat coats m Mantel Mäntel, lamp lamps f Lampe Lampen,
    bag bags f Tasche Taschen, flower flowers f Blume Blumen, bottle bottles f Flasche Flaschen,
    cup cups f Tasse Tassen, book books n Buch Bücher, car cars n Auto Autos,
    house houses n Haus Häuser, picture pictures n Bild Bilder, shirt shirts n Hemd Hemden""")
PEOPLE_ADJECTIVES = _phrases("old alt, young jung, clever klug, sad traurig")
THING_ADJECTIVES = _phrases("old alt, new neu, small klein, red rot, green grün")

VERBS = [
    *_verbs(
        """buys kauft, buy kaufen, bought gekauft, finds findet, find finden, found gefunden,
        needs braucht, need brauchen, needed gebraucht, paints malt, paint malen, painted gemalt,
        takes nimmt, take nehmen, taken genommen""",
        (THINGS, "accusative"),
    ),
    *_verbs(
        """sees sieht, see sehen, seen gesehen, hears hört, hear hören, heard gehört,
        asks fragt, ask fragen, asked gefragt, loves liebt, love lieben, loved geliebt""",
        (PEOPLE, "accusative"),
    ),
    *_verbs(
        """helps hilft, help helfen, helped geholfen, thanks dankt, thank danken, thanked gedankt,
        answers antwortet, answer antworten, answered geantwortet""",
        (PEOPLE, "dative"),
    ),
    *_verbs(
        "gives gibt, give geben, given gegeben, shows zeigt, show zeigen, shown gezeigt",
        (PEOPLE, "dative"),
        (THINGS, "accusative"),
    ),
]

# In these, the singular comes first and the plural second, so that `plural` indexes them.
PRONOUNS = (_phrases("he er, she sie"), _phrases("we wir, they sie"))
PERFECT = _phrases("has hat, have haben")
MODALS = (
    _phrases("can kann, must muss, will wird"),
    _phrases("can können, must müssen, will werden"),
)
REPORTING = (
    _phrases("says sagt, knows weiß, hopes hofft"),
    _phrases("say sagen, know wissen, hope hoffen"),
)
ADVERBS = _phrases("today heute, now jetzt, perhaps vielleicht, sometimes manchmal")
CONJUNCTIONS = _phrases("because weil, although obwohl, if wenn")

# By case, then by gender, with p for the plural.
DEFINITE = {
    "nominative": {"m": "der", "f": "die", "n": "das", "p": "die"},
    "accusative": {"m": "den", "f": "die", "n": "das", "p": "die"},
    "dative": {"m": "dem", "f": "der", "n": "dem", "p": "den"},
}
EIN_ENDINGS = {
    "nominative": {"m": "", "f": "e", "n": "", "p": "e"},
    "accusative": {"m": "en", "f": "e", "n": "", "p": "e"},
    "dative": {"m": "em", "f": "er", "n": "em", "p": "en"},
}


class Clause(NamedTuple):
    """A clause: the English in its order, and the German in the pieces that change places."""

    en: str
    subject: str
    finite_verb: str
    rest: str

    def main(self) -> str:
        """Return the German as a main clause, with the subject first and the verb second."""
        return f"{self.subject} {self.finite_verb} {self.rest}"

    def inverted(self) -> str:
        """Return the German with its verb first, to follow whatever has taken the first place."""
        return f"{self.finite_verb} {self.subject} {self.rest}"

    def subordinate(self) -> str:
        """Return the German as a subordinate clause, with the finite verb last."""
        return f"{self.subject} {self.rest} {self.finite_verb}"


class Grammar:
    """A seeded generator of random English sentences with their German translations.

    It draws only through `Random.random`, whose sequence every Python version keeps. The order of
    the draws decides the corpus.
    """

    def __init__(self, seed: int) -> None:
        self.random = Random(seed).random

    def pick(self, choices: Sequence[T]) -> T:
        """Draw one of the choices, each with the same chance."""
        return choices[int(self.random() * len(choices))]

    def sentence(self) -> Phrase:
        """Draw a whole sentence of any shape, with its capital letter and its full stop."""
        shapes = (self.one_clause, self.fronted_adverb, self.reported_speech, self.two_clauses)
        draw_phrase = self.pick(shapes)
        phrase = draw_phrase()
        return Phrase(_as_sentence(phrase.en), _as_sentence(phrase.de))

    def one_clause(self) -> Phrase:
        """Draw a single main clause, such as "he buys a book"."""
        clause = self.clause()
        return Phrase(clause.en, clause.main())

    def fronted_adverb(self) -> Phrase:
        """Draw a clause that follows an adverb, such as "today he buys a book"."""
        adverb = self.pick(ADVERBS)
        clause = self.clause()
        return Phrase(f"{adverb.en} {clause.en}", f"{adverb.de} {clause.inverted()}")

    def reported_speech(self) -> Phrase:
        """Draw a clause that someone reports, such as "she says that he buys a book"."""
        subject, plural = self.subject()
        verb = self.pick(REPORTING[plural])
        clause = self.clause()
        return Phrase(
            f"{subject.en} {verb.en} that {clause.en}",
            f"{subject.de} {verb.de}, dass {clause.subordinate()}",
        )

    def two_clauses(self) -> Phrase:
        """Draw a main clause and a subordinate one with a conjunction, in either order."""
        conjunction = self.pick(CONJUNCTIONS)
        main = self.clause()
        subordinate = self.clause()
        en = f"{conjunction.en} {subordinate.en}"
        de = f"{conjunction.de} {subordinate.subordinate()}"
        if self.random() < 0.5:
            return Phrase(f"{en}, {main.en}", f"{de}, {main.inverted()}")
        return Phrase(f"{main.en} {en}", f"{main.main()}, {de}")

    def clause(self) -> Clause:
        """Draw a subject, a verb and its objects: in the present, the perfect or with a modal."""
        subject, plural = self.subject()
        verb = self.pick(VERBS)
        objects = []
        for nouns, case in verb.objects:
            phrase, _ = self.noun_phrase(nouns, case)
            objects.append(phrase)
        objects_en = " ".join(phrase.en for phrase in objects)
        objects_de = " ".join(phrase.de for phrase in objects)
        if self.random() < 0.5:
            finite = verb.plural if plural else verb.singular
            en = f"{subject.en} {finite.en} {objects_en}"
            return Clause(en, subject.de, finite.de, objects_de)
        if self.random() < 0.5:
            finite = PERFECT[plural]
            non_finite = verb.participle
        else:
            finite = self.pick(MODALS[plural])
            non_finite = verb.plural
        en = f"{subject.en} {finite.en} {non_finite.en} {objects_en}"
        return Clause(en, subject.de, finite.de, f"{objects_de} {non_finite.de}")

    def subject(self) -> tuple[Phrase, bool]:
        """Draw a subject, as a noun phrase or a pronoun. Return it, and whether it is plural."""
        if self.random() < 0.7:
            return self.noun_phrase(PEOPLE, "nominative")
        plural = self.random() < 0.5
        return self.pick(PRONOUNS[plural]), plural

    def noun_phrase(self, nouns: Sequence[Noun], case: str) -> tuple[Phrase, bool]:
        """Draw a noun phrase in a German case. Return it, and whether it is plural."""
        noun = self.pick(nouns)
        plural = self.random() < 0.35
        gender = "p" if plural else noun.gender
        en = noun.en_plural if plural else noun.en
        de = noun.de_plural if plural else noun.de
        if plural and case == "dative" and not de.endswith(("n", "s")):
            de += "n"
        determiner = self.pick(("the", "the", "my") if plural else ("the", "the", "my", "a", "a"))
        article = _article(determiner, gender, case)
        if self.random() < 0.35:
            adjective = self.pick(PEOPLE_ADJECTIVES if nouns is PEOPLE else THING_ADJECTIVES)
            ending = _adjective_ending(article, gender, case)
            en = f"{adjective.en} {en}"
            de = f"{adjective.de}{ending} {de}"
        if determiner == "a" and en[0] in "aeiou":
            determiner = "an"
        return Phrase(f"{determiner} {en}", f"{article} {de}"), plural


def _as_sentence(text: str) -> str:
    """Return a text with a capital first letter and a full stop."""
    return f"{text[0].upper()}{text[1:]}."


def _article(determiner: str, gender: str, case: str) -> str:
    """Return the German for "the", "a" or "my", in a gender and a case."""
    if determiner == "the":
        return DEFINITE[case][gender]
    return {"a": "ein", "my": "mein"}[determiner] + EIN_ENDINGS[case][gender]


def _adjective_ending(article: str, gender: str, case: str) -> str:
    """Return the ending of a German adjective after this article, in a gender and a case."""
    if article in ("ein", "mein"):  # the article does not show the gender, so the adjective does
        return "er" if gender == "m" else "es"
    if gender == "p" or case == "dative" or (gender, case) == ("m", "accusative"):
        return "en"
    return "e"


def distinct_sentences(seed: int) -> Iterator[Phrase]:
    """Yield sentence pairs without end, of which no two share either side."""
    grammar = Grammar(seed)
    seen: set[str] = set()
    while True:
        pair = grammar.sentence()
        if all(len(side.split()) in SENTENCE_WORDS for side in pair) and seen.isdisjoint(pair):
            seen.update(pair)
            yield pair

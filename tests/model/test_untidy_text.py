"""What happens to a text before and after the search, shown with a search that is a function."""

import warnings

import pytest
from test_texts import Scripted

from attnflow import InputError
from attnflow.data.text.checks import faults
from attnflow.data.text.glossary import Glossary
from attnflow.data.text.invisible import visible
from attnflow.data.text.placeholders import Kind, parse
from attnflow.model.metrics.text_checks import audit
from attnflow.model.prediction import FidelityWarning


def read(text, source="en", **decode):
    """The sentences that the model is given, and the output if it copies them."""
    seen = []
    model = Scripted(lambda each: seen.append(each) or each, **decode)
    model.source = source
    with warnings.catch_warnings(action="error"):
        (output,) = model.translate([text])
    return seen, output


@pytest.mark.parametrize("marks", ['""', "''", "“”", "„“", "«»", "‘’", "()", "[]", "「」"])
def test_each_sentence_of_a_quotation_is_translated(marks):
    text = f"He said: {marks[0]}The dog's here. The cat sleeps.{marks[1]} Then he left."
    assert read(text) == (["He said:", "The dog's here.", "The cat sleeps.", "Then he left."], text)


def test_a_quotation_of_one_sentence_stays_in_its_sentence():
    text = '"Stop," he said (twice).'
    assert read(text) == ([text], text)


@pytest.mark.parametrize(
    "sentences",
    [
        ['The dog is 15" tall.', 'The cat is 9" tall.', "Good."],
        ['The dog (15" tall) runs.', 'The cat (9" tall) sleeps.'],
        ['He said "I am 15" and left.', 'She said "I am 9" too.'],
    ],
)
def test_inch_marks_hide_no_sentences_end(sentences):
    assert read(" ".join(sentences)) == (sentences, " ".join(sentences))


@pytest.mark.parametrize("unseen", "\xad\u200b\u200c\u200d\u200e\u202a\u2060\u2066\ufeff")
def test_invisible_characters_go(unseen):
    assert read(f"The wo{unseen}man {unseen}sleeps.")[0] == ["The woman sleeps."]


@pytest.mark.parametrize("text", ["می\u200cخواهم", "क्\u200dष", "👨\u200d👩\u200d👧", "❤️\u200d🔥"])
def test_a_joiner_that_is_part_of_the_spelling_stays(text):
    assert visible(text) == text


@pytest.mark.parametrize("text", ["-", "***", " 3.14  7 ", "00:01:02,500 --> 00:01:04,000", "🎉"])
def test_a_line_without_letters_is_copied(text):
    assert read(text) == ([], text)


@pytest.mark.parametrize("marks", ["## ", "    - ", "\t* ", "> > ", "12. ", "- [x] ", "a) ", "  "])
def test_list_marks_are_copied(marks):
    assert read(f"{marks}The dog runs.") == (["The dog runs."], f"{marks}The dog runs.")


@pytest.mark.parametrize(
    ("source", "marks", "sentence"),
    [
        ("de", "", "3. Mai ist ein Tag."),
        ("de", "- ", "3. Mai ist ein Tag."),
        ("de", "3. ", "Mais ist gelb."),
        ("en", "3. ", "April is a month."),
    ],
)
def test_a_german_date_is_no_list_number(source, marks, sentence):
    assert read(marks + sentence, source) == ([sentence], marks + sentence)


@pytest.mark.parametrize(
    ("text", "given", "output"),
    [
        ("THE DOG SEES THE CAT.", "The dog sees the cat.", "THE DOG SEES THE CAT."),
        ("The Dog Sees the Cat", "The dog sees the cat", "The dog sees the cat"),
        ("THE DOG SEES {name}.", "The dog sees {name}.", "THE DOG SEES {name}."),
        ("The dog sees Anna Smith.", "The dog sees Anna Smith.", "The dog sees Anna Smith."),
        ("The dog reads the README.", "The dog reads the README.", "The dog reads the README."),
    ],
)
def test_capitals_are_made_ordinary(text, given, output):
    assert read(text) == ([given], output)


def test_mending_can_be_switched_off():
    text = "- THE\xadDOG 🎉"
    assert read(text, mend_text=False) == ([text], text)


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ("<p>The dog runs.</p><p>The cat sleeps.</p>", ["The dog runs.", "The cat sleeps."]),
        ("<b>The dog runs. The cat sleeps.</b> &amp;", ["The dog runs.", "The cat sleeps."]),
        ("🎉 The dog runs. 👍🏽🇩🇪 The cat sleeps. ❤️", ["The dog runs.", "The cat sleeps."]),
        ("<b>The dog</b> runs.<br>The cat sleeps.", ["<b>The dog</b> runs.", "The cat sleeps."]),
        ("{n, plural, =0 {no dog} other {# dogs}}", ["no dog", "# dogs"]),
    ],
)
def test_markup_between_sentences_is_copied(text, given):
    assert read(text) == (given, text)


@pytest.mark.parametrize(
    ("source", "translation", "kinds"),
    [
        ("It is 1,234.50 at 09:30", "Es ist 1 234,50 um 9.30", set()),
        ("In 1874", "Im Jahr ١٨٧٤", set()),
        ("It is 283.75", "Es ist 28375", {"numbers"}),
        ("5 euros", "5,99 Euro", {"numbers"}),
        ("It is -5 or .5", "Es ist −5 oder 0,5", set()),
        ("It is -5", "Es ist 5", {"numbers"}),
        ("1 000 000 on 3/4/2020", "1.000.000 am 4.3.2020", set()),
        ("<g1>Save</g1> 1 file", "<g1>Sichere</g1> eine Datei", {"numbers"}),
        ("For %dms", "Für kurz", {"tags"}),
        ("7 and 7", "7 und 77", {"numbers"}),
        ("A <b>a</b> <i>b</i>", "<i>B</i> <b>A</b>", set()),
        ("A <b>a</b> <i>b</i>", "<b>A <i></b>B</i>", {"tags"}),
        ("A <b>a</b>", "A <b></b> B", {"tags"}),
        ("A %s and %d", "%d und %s", {"tags"}),
        ("A {a} and {b}", "{b} und {a}", set()),
        ("A %s", "%s %s", {"tags"}),
        ("A %s", "%s 5 %", {"tags"}),
        ("A and B", "A & B", set()),
        ("A and B", "A <b>B</b>", {"tags"}),
        ("<b>A</b> and B", "<b>A</b> & B", {"tags"}),
        ("See www.a.org", "Siehe www.a.orgs", {"tags"}),
        ("A 🐶 b 🎉 c", "A 🎉 b 🐶 c", {"tags"}),
        ("Drain", "Abflussussussuss", {"repeats"}),
        ("No", "Nein, nein, NEIN, nein", {"repeats"}),
        ("Ha ha ha ha", "Ha ha ha ha", set()),
    ],
)
def test_faults_are_found(source, translation, kinds):
    assert faults(parse(source), translation).keys() == kinds


def test_what_cannot_be_mended_is_reported_with_its_number():
    with pytest.warns(FidelityWarning) as caught:
        Scripted(lambda text: "la la la la" if "dog" in text else text).translate(["Yes", "A dog"])
    assert [str(each.message) for each in caught] == ["text 2: the translation repeats itself"]


@pytest.mark.parametrize(
    ("text", "bare", "output"),
    [
        ("Ages 10&ndash;12 play", "Ages 10 12 play", "AGES 10&ndash;12 PLAY"),
        ("The dog&mdash;the cat", "The dog the cat", "THE DOG&mdash;THE CAT"),
        (
            "See [the snow](a/b.md) and **run** now",
            "See the snow and run now",
            "SEE [THE SNOW](a/b.md) AND **RUN** NOW",
        ),
        ("The <b>😀</b> dog", "The dog", "THE <b>😀</b> DOG"),
        ("The r&eacute;sum&eacute; ends", "The 12 ends", "THE r&eacute;sum&eacute; ENDS"),
    ],
)
def test_a_model_that_drops_markup_reads_the_bare_text(text, bare, output):
    model = Scripted(lambda each: each.upper() if each == bare else "no")
    assert model.translate([text]) == [output]


def test_a_number_that_was_spoilt_comes_back_by_a_stand_in():
    spoil = Scripted(lambda text: text.replace("48213", "444122"))
    assert spoil.translate(["Runner 48213 won an MP3."]) == ["Runner 48213 won an MP3."]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("A hot dog stand and a Dog.", ["dog stand", "Dog"]),
        ("Dogs and hotdog, at www.a.org/dog", []),
        ("A web address, a Web Address", ["Web Address"]),
        ("我的狗粮和狗。", ["狗粮", "狗"]),
        ("Open <b>Q&amp;A</b>.", ["Q&amp;A"]),
    ],
)
def test_terms_are_whole_words_and_the_longest_wins(text, terms):
    glossary = Glossary(
        dict.fromkeys(["dog", "hot dog", "dog stand", "Web Address", "狗", "狗粮", "Q&amp;A"], "X")
    )
    assert [part.text for part in glossary.marked(parse(text)) if part.kind == Kind.TERM] == terms


def test_a_term_that_the_search_cannot_place_is_reported_and_not_pasted():
    with pytest.warns(FidelityWarning, match="text 1: .* Köter for dog"):
        found = Scripted(lambda text: "Ein Hund").translate(
            ["A dog", "dog"], glossary={"dog": "Köter"}
        )
    assert found == ["Ein Hund", "Köter"]
    with pytest.raises(InputError, match="two texts"):
        Scripted(str).translate(["A dog"], glossary={"dog": ""})


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("The <b>dog</b> runs.", "The <b>F&amp;E</b> runs."),
        ("<h1>The dog runs.</h1>", "<h1>The F&amp;E runs.</h1>"),
        ("The <b>cat</b> runs.", "The <b>Q&amp;A</b> runs."),
        ("The dog runs {n} times.", "The F&E runs {n} times."),
        ("The <g1>dog</g1> runs.", "The <g1>F&E</g1> runs."),  # XLIFF's writer escapes it
        ("The <b>dog</b> & I run.", "The <b>F&E</b> & I run."),
    ],
)
def test_a_terms_ampersand_is_escaped_in_xml(text, output):
    glossary = {"dog": "F&E", "cat": "Q&amp;A"}
    with warnings.catch_warnings(action="error"):
        assert Scripted(str).translate([text], glossary=glossary) == [output]
    assert not audit([text], [output], glossary).flawed


def test_the_shares_are_of_the_lines_that_have_such_things():
    sources = ["A <b>dog</b>", "A <b>cat</b>", "3 cats", "Yes"]
    found = audit(
        sources, ["Ein <b>Köter</b>", "Eine Katze", "3 Katzen", "Ja ja ja ja"], {"dog": "Köter"}
    )
    assert found.shares == {"tags_kept": 0.5, "numbers_kept": 1, "terms_kept": 1, "repeating": 0.25}
    assert list(found.flawed) == [2, 4]

"""Right text is left alone, placeholders are kept whole, and text past a limit is refused."""

import gzip
import lzma
import warnings

import pytest
from test_texts import Scripted

from attnflow import InputError
from attnflow.data.text import limits
from attnflow.data.text.checks import faults
from attnflow.data.text.loops import repeats
from attnflow.data.text.placeholders import Kind, parse
from attnflow.model.metrics.text_checks import audit
from attnflow.model.requests import LIMITS, Limits, configured, read_parameters


@pytest.mark.parametrize(
    ("source", "translation"),
    [
        ("Coffee is served in the morning.", "Kahvia saa aamulla."),
        ("Henry the Eighth is dead.", "Heinrich VIII. ist tot."),
        ("The ice edge is near.", "Jäääär on lähedal."),
        ("In 1990, 1991, 1992 and 1993", "1990年、1991年、1992年、1993年"),
        ("入乡随俗。", "When you are in a village, you should follow its customs, as in Rome."),
        ("哈哈哈哈", "Ha ha ha ha"),
    ],
)
def test_right_text_is_no_loop(source, translation):
    assert not faults(parse(source), translation)


@pytest.mark.parametrize(
    ("source", "translation"),
    [
        ("Privacy policy", "Ein Piiii."),
        ("Привет, как дела?", "Abflussussussuss"),
        ("never", "nie, nie nie. Nie"),
        ("Settings", "a a a a"),
        ("A man stands and looks.", "Ein Mann und ein Mann und ein Mann und ein Mann und"),
        ("anti", "Ein Mann in einem blauen Hemd steht vor einem Haus und sieht sich um."),
        ("你好", "Hello there hello there hello there hello there"),
    ],
)
def test_a_loop_is_caught(source, translation):
    assert repeats(source, translation)


def lines_of(path):
    opener = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)
    with opener(path, "rt", encoding="utf-8", newline="\n") as file:
        return [line.strip() for line in file]


@pytest.mark.parametrize(
    ("files", "languages"),
    [
        ("multi30k/val.{}.gz", "de fr"),
        ("wmt/newstest2014.en-de.{}.gz", "de"),
        ("kyoto/dev.{}", "ja"),
        ("kyoto/test.{}", "ja"),
        pytest.param("multi30k/train.{}.gz", "de fr", marks=pytest.mark.slow),
        pytest.param("wmt/newstest2013.{}.gz", "de fr", marks=pytest.mark.slow),
        pytest.param("wmt/newstest2014.en-fr.{}.gz", "fr", marks=pytest.mark.slow),
        pytest.param("kyoto/train.{}.xz", "ja", marks=pytest.mark.slow),
    ],
)
def test_fewer_than_one_reference_in_2000_is_taken_for_a_loop(corpora, files, languages):
    english = lines_of(corpora / files.format("en"))
    for language in languages.split():
        other = lines_of(corpora / files.format(language))
        for sources, references in ((english, other), (other, english)):
            assert sum(map(repeats, sources, references)) < len(sources) / 2000


@pytest.mark.parametrize(
    ("source", "translation", "is_kept"),
    [
        ("At 11pm", "Um 23 Uhr", True),
        ("Um 17:30 Uhr", "At 5:30 p.m.", True),
        ("At 5 pm", "Um 18 Uhr", False),
        ("At 9:30", "À 9 h 30", True),
        ("About 20,000 students", "約2万人", True),
        ("1万5000人", "15,000 people", True),
        ("約1億円", "about 100 million yen", True),
        ("約1億円", "about 10 million yen", False),
        ("5 elders", "五大老", True),
        ("2002年（平成14年）11月", "In November 2002", True),
        ("元弘3年に生まれた", "He was born in 1333", True),
        ("元弘3年に生まれた", "He was born", False),
        ("1333年から連続3年間", "From 1333 on", False),
        ("山田（？-867年）", "Yamada (? - 867)", True),
        ("3人の子と8代将軍", "Three children and the eighth shogun", True),
        ("3人の子と3匹の犬", "Three children and dogs", False),
        ("25歳", "At twenty-five", True),
        ("5歳", "At twenty-five", False),
        ("2人", "Two hundred people", False),
        ("2002年11月3日", "In November 2002", False),
        ("1月1日：新年祭", "January 1: New Year's Festival", True),
        ("1月1日：新年祭", "January: New Year's Festival", False),
        ("1991年（平成3年）3月3日", "March 3, 1991", True),
        ("3月の3人", "Three people in March", True),
        ("2万円を2回", "20,000 yen, 2 times", True),
        ("At 5 pm, 5 people left", "Um 17 Uhr gingen 5 Leute", True),
        ("At 5 pm, 5 people left", "Um 17 Uhr gingen Leute", False),
        ("A bill of $6 million", "Eine Rechnung über 6 Millionen Dollar", True),
    ],
)
def test_a_number_may_take_the_other_languages_form(source, translation, is_kept):
    assert faults(parse(source), translation).keys() == (set() if is_kept else {"numbers"})


@pytest.mark.parametrize(
    "field",
    [
        *("%#@files@", "%1$#@files@", "%<PRIu64>", "%08<PRIx32>", "%2$<PRId64>", "%<name>s"),
        *("%1$tY", "%<s", "%[1]s", "%1!s!", "%I64d", "%2$*1$d", "%USERNAME%", "#{user.name}"),
        *("${a + b}", "$(NAME)", "$t(a.b)", "\\(name)", "{{{raw}}}", "{0, spellout}", "{x:{w}}"),
        *("{0,number,#.##}", "{ -brand }", "{ NUMBER($n) }", "<%= name %>", "{0, -10}"),
    ],
)
def test_a_field_is_one_placeholder(field):
    assert [part.text for part in parse(f"See {field} now")] == ["See ", field, " now"]


def test_only_fields_that_name_no_value_keep_their_turn():
    parts = parse("%<PRIu64> %#@files@ %<name>s %[1]s %1!s! %s")
    assert [part.text for part in parts if part.keeps_its_turn] == ["%<PRIu64>", "%s"]


@pytest.mark.parametrize(
    ("text", "output"),
    [
        (
            "{0,choice,0#no dog|1#one dog|1<{0,number,integer} dogs} here",
            "{0,choice,0#NO DOG|1#ONE DOG|1<{0,number,integer} DOGS} HERE",
        ),
        (
            "{a.b, select, x {{n, plural, offset:1 =0 {no dog} other {# dogs}}} other {a | b}}",
            "{a.b, select, x {{n, plural, offset:1 =0 {NO DOG} other {# DOGS}}} other {A | B}}",
        ),
    ],
)
def test_the_messages_of_a_field_are_translated_and_its_frame_is_kept(text, output):
    assert Scripted(str.upper).translate([text]) == [output]


@pytest.mark.parametrize(
    "form",
    [
        '<img src="data:image/png;base64,{}">',
        '<a href="https://a.example/{}">big</a>',
        "![dog](data:image/png;base64,{})",
        "data:image/png;base64,{}",
        "https://a.example/{}",
        "<!-- {} -->",
    ],
)
def test_a_placeholder_costs_the_model_the_same_whatever_its_length(form):
    def read(size):
        seen = []
        text = f"The dog sees {form.format('a' * size)} now."
        with warnings.catch_warnings(action="error"):
            assert Scripted(lambda each: seen.append(each) or each).translate([text]) == [text]
        assert not audit([text], [text], {}).flawed
        return seen

    assert read(100) == read(20_000) == read(200_000)


def test_a_long_placeholder_survives_a_model_that_spoils_it():
    image = f'<img src="data:image/png;base64,{"a" * 2_000_000}"/>'
    assert Scripted(str.upper).translate([f"A dog {image} runs."]) == [f"A DOG {image} RUNS."]


def test_a_line_of_many_tags_and_no_full_stop_keeps_them_all():
    text = " ".join(["a <b>dog</b>"] * 300)
    with warnings.catch_warnings(action="ignore"):
        (output,) = Scripted(str).translate([text])
    assert output == text and sum(part.kind == Kind.OPEN for part in parse(output)) == 300


@pytest.mark.parametrize(
    ("text", "glossary", "cause"),
    [
        ("A dog", {"dog": "Hund " * 4000}, "20,000 characters, and the limit is 400"),
        ("A dog", {"dog " * 100: "Hund"}, "400 characters, and the limit is 200"),
        ("dog " * 2499, {"dog": "Hund" * 100}, "text 2: the glossary would take its 9,995"),
        ("a" + "\u0301\u0323" * 200, None, "text 2: it has over 200 combining marks"),
        ("See www." + "a" * 1000, None, "text 2: the placeholder .* the limit is 1,000"),
    ],
    ids=["translation", "term", "growth", "marks", "placeholder"],
)
def test_what_is_past_a_limit_is_refused_before_any_search(text, glossary, cause, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_PLACEHOLDER", 1000)
    with pytest.raises(InputError, match=cause):
        Scripted(pytest.fail).translate(["Yes", text], glossary=glossary)


def test_a_served_requests_glossary_cannot_multiply_it():
    limits = Limits(LIMITS)
    parameters = read_parameters({"glossary": "dog\t" + "K" * 30}, limits)
    model = configured(Scripted(pytest.fail), parameters, limits)
    with pytest.raises(InputError, match="with the glossary's translations is 309,872"):
        limits.check_work(model, ["dog " * 2499] * 8)

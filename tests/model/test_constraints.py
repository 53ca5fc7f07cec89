"""The constrained search and the alignment, on networks with random weights, which keep nothing."""

import warnings
from collections import Counter
from xml.etree import ElementTree

import pretrained
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_texts import Scripted, translator

import attnflow
from attnflow.data.text.checks import faults
from attnflow.data.text.masking import MaskedSentence
from attnflow.data.text.placeholder_syntax import PLACEHOLDER
from attnflow.data.text.placeholders import joined, parse
from attnflow.model.prediction import FidelityWarning
from attnflow.model.settings import DecodeSettings
from attnflow.model.translation.alignment import Alignment
from attnflow.model.translation.constraints import encode_constraints

pytestmark = pytest.mark.filterwarnings("ignore::attnflow.model.prediction.TextWarning")
WORDS = [
    "the",
    "dog",
    "Cat",
    "runs.",
    "12",
    "3.5",
    "{name}",
    "%s",
    "%d",
    "&amp;",
    "&nbsp;",
    "<x1/>",
    "<br/>",
    "🎉",
    "a@b.org",
    '"',
    "?",
]
MARKUP = st.recursive(
    st.sampled_from(WORDS),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}", "<b>{}</b>", '<a id="12">{}</a>', "<p>{}</p>"]),
        st.builds(str.join, st.sampled_from([" ", " ", ""]), st.lists(inner, max_size=4)),
    ),
    max_leaves=10,
)


def assert_survives(source, output):
    if PLACEHOLDER.search(source):
        ElementTree.fromstring(f"<_>{output.replace('&nbsp;', ' ')}</_>")
    for each, count in Counter(PLACEHOLDER.findall(source)).items():
        assert count <= output.count(each) <= source.count(each), output
    assert output.count("🎉") == source.count("🎉")


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    MARKUP,
    st.sampled_from(
        [str.upper, lambda t: t + t, lambda t: t[::-1], lambda t: "<b> & no", lambda t: "."]
    ),
)
def test_placeholders_survive_whatever_a_model_writes(text, spoil):
    assert_survives(text, *Scripted(spoil).translate([text]))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(MARKUP)
def test_they_survive_a_random_network(text):
    assert_survives(text, *translator(mend_text=True).translate([text]))


@pytest.mark.parametrize("beam", [1, 4])
def test_the_search_itself_writes_tags_well_nested_and_fields_in_turn(beam):
    text, model = (
        "The <b>big <i>dog</i> %s</b> and <b>%d</b> cats",
        translator(beam=beam, max_extra_tokens=20),
    )
    masked = MaskedSentence.of(parse(text), text, model.tokenizer.lacks)
    constraints = encode_constraints(masked.constraints(True), model.tokenizer)
    (found,) = model.searcher.search_constrained(
        model.tokenizer.encode([text]), [constraints], model.decode
    )
    assert masked.keeps_markup and found
    assert all(
        "tags" not in faults(parse(text), model.tokenizer.decode(each.tokens)) for each in found
    )


def test_with_nothing_to_hold_it_finds_what_the_plain_search_finds():
    model = translator(beam=1)
    sources = model.tokenizer.encode(["The dog sees the cat.", "Now."])
    free = MaskedSentence.of(parse("1 < 2 & 3"), "", model.tokenizer.lacks).constraints(False)
    free = encode_constraints(free, model.tokenizer)
    plain, steered = (
        model.searcher.search(sources, model.decode, 1),
        model.searcher.search_constrained(sources, [free] * 2, model.decode),
    )
    assert [each[0].tokens for each in plain] == [each[0].tokens for each in steered]


@pytest.mark.parametrize("kind", [None, "t5", "bart", "nllb", "gpt2"])
def test_terms_and_numbers_come_out_and_other_lines_do_not_change(kind, tmp_path):
    model = translator(max_extra_tokens=12)
    if kind:
        model = attnflow.load(
            pretrained.make(kind, tmp_path / kind), task="translate", source="en", target="de"
        )
        model = model.using(DecodeSettings(beam=2, max_extra_tokens=12))
    texts, glossary = (
        ["The dog sees the old man and the dog.", "The <b>child</b> waits."],
        {"dog": "Kind", "old man": "alte Freund"},
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        termed, other = model.translate(texts, glossary=glossary)
    assert termed.count("Kind") >= 2 and "alte Freund" in termed
    assert not [w for w in caught if w.category is FidelityWarning and "glossary" in str(w.message)]
    assert [other] == model.translate(texts[1:]) and other.count("<b>") == other.count("</b>") == 1


def test_tags_go_to_the_words_that_their_span_makes_likely():
    alignment = Alignment(parse("I <b>saw</b> the <i>cat</i> 🎉 now."), "Nun die Katze, ich sah.")
    spellings = [b"Nun", b" die", b" Katze", b",", b" ich", b" sah", b"."]
    wanted = {"saw": {5}, "cat": {2}, "I saw the cat": {0, 1, 2}}
    log_p = [
        [
            0 if n in wanted.get(probe.strip(), ()) else -9 if probe.strip() in wanted else -4
            for n in range(8)
        ]
        for probe in alignment.probes()
    ]
    assert joined(alignment.placed(spellings, log_p)) == "Nun die <i>Katze</i> 🎉, ich <b>sah</b>."

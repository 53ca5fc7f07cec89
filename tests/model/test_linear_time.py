"""No text takes long: the work on a text that repeats a piece n times grows in proportion to n."""

import re

import pytest
import regex
from hypothesis import example, given, settings
from hypothesis import strategies as st
from work import CountingMatcher, curvature, executed_lines, in_standard_syntax

from attnflow.data.text import (
    casing,
    checks,
    glossary,
    loops,
    masking,
    numbers,
    placeholder_syntax,
    sentences,
    unknown_words,
)
from attnflow.data.text.placeholders import joined, parse
from attnflow.data.text.stand_ins import StandIns

PIECES = [
    *"aA0 .,:-_%$#&@*`|\\=\"'<>{}[]()“”‘«万年🎉🇩\u0301",
    *("<a ", "<b>", "</b>", "</i>", "<p>", 'b="', "b='", "<!--", "<?", "<%", "](", "![", "[url="),
    *("{{", "{%", "{#", "${", "{a:", "{n,plural,", "one {", "{0,choice,0#", "|1#", "%(", "%<"),
    *("www.", "data:a/b;", "a@b", "&amp;", "&eacute;", " 000", "12 ", "5 pm ", "The dog runs. "),
]
ALPHABET = set("".join(PIECES))
RUNS = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)
SEARCHES = [  # the patterns that are tried at every place of a text of any length
    placeholder_syntax.IN_MESSAGES,  # which holds PLACEHOLDER and both heads
    placeholder_syntax.MAY_HOLD_PLACEHOLDER,
    placeholder_syntax.EMOJI,
    checks._TAG,
    loops._LETTERS,
    loops._STUTTER,
    loops._SPELT_SO,
    numbers.NUMBER,
    numbers._DATE,
    numbers._FIGURE,
    numbers._ERA_YEAR,
    numbers._HAN_NUMERAL,
    unknown_words._WORD,
    masking._FIGURE,
    glossary._BARE_AMPERSAND,
    casing._WORD,
    sentences._QUOTED,
    sentences._GERMAN_DATE,
]
MATCHERS = {each: CountingMatcher(in_standard_syntax(each, ALPHABET)) for each in SEARCHES}
LINEAR = 0.4  # the most curvature that counts as none; the mildest square has 1


def search_curvature(pattern, matcher, before, piece, after):
    def steps(n):
        text = before + piece * n + after
        spans, count = matcher.search(text)
        if isinstance(pattern, re.Pattern):  # the count is of the very search that `re` makes
            assert spans == [found.span() for found in pattern.finditer(text)]
        return count

    return curvature(steps, 12)


@pytest.mark.parametrize(
    ("pattern", "before", "piece"),
    [(r"%[-+0]*\d*[a-z]", "%", "0"), (r"<!--.*?-->", "", "<!--"), (r"\p{L}+@", "", "a")],
)
def test_the_count_of_steps_sees_backtracking(pattern, before, piece):
    pattern = regex.compile(pattern)
    matcher = CountingMatcher(in_standard_syntax(pattern, ALPHABET))
    assert search_curvature(pattern, matcher, before, piece, "") >= 1


@settings(max_examples=20, deadline=None, derandomize=True)
@given(RUNS, RUNS, RUNS)
@example("%", "0", "")
@example("www.", "a", "")
@example("", "<!--", "")
@example("", "“a", "")
@example("1", " 000", "0")
def test_every_pattern_searches_in_linear_time(before, piece, after):
    for pattern, matcher in MATCHERS.items():
        assert search_curvature(pattern, matcher, before, piece, after) < LINEAR, pattern.pattern


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", "%", "<a ", "{", "1"])
def test_no_single_piece_makes_a_pattern_quadratic(before):
    slow = [
        (piece, pattern.pattern[:40])
        for piece in PIECES
        for pattern, matcher in MATCHERS.items()
        if search_curvature(pattern, matcher, before, piece, "") >= LINEAR
    ]
    assert not slow


def test_the_pattern_of_a_loop_reads_a_bounded_stretch_at_each_place():
    pattern = loops._run_pattern(1, loops.ROUNDS, "a" * 1000).pattern
    assert re._parser.parse(pattern).getwidth()[1] == loops.ROUNDS * loops.LONGEST_UNIT


def prepare_and_check(text):
    parts = parse(text)
    stand_ins = StandIns(parts)
    parts = glossary.Glossary({"dog": "Köter", "a a": "b"}).marked(stand_ins.shortened(parts))
    sentences.split(parts, "en", at_sentences=True, clean_up=True)
    checks.faults(parts, joined(parts))
    stand_ins.restored(joined(parts))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(RUNS, RUNS, RUNS)
@example("", "<p>The <b>dog</b> runs.</p>", "")
@example("", "<b>a</i>", "")
@example("", "12 ", "a")
def test_preparing_and_checking_a_text_runs_a_linear_number_of_lines(before, piece, after):
    def lines(n):
        return executed_lines(prepare_and_check, before + piece * n + after)

    lines(1)  # imports and compiled patterns
    assert curvature(lines, 96) < LINEAR

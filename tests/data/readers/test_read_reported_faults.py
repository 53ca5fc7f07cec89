"""Kinds of file that other tools have misread. The examples in cases/ are model-written."""

import csv
import io
import json
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from attnflow import InputError
from attnflow.data.cleaning.mending import mended
from attnflow.data.readers import Pair, revision, xml_stream
from attnflow.data.source import LABELS, SUMMARIES, Languages, ReadOptions
from attnflow.data.warnings import warning_about

CASES = Path(__file__).with_name("cases")
EN_DE = Languages("en", "de")


def case(*names):
    return {name: (CASES / name).read_bytes() for name in names}


def texts(outcomes):
    return [item[:2] if isinstance(item, Pair) else item.reason for item in outcomes]


def xliff(unit, header=""):
    file = f'<file source-language="en" target-language="de">{header}<body>{unit}</body></file>'
    return {"a.sdlxliff": f'<xliff xmlns:sdl="urn:sdl">{file}</xliff>'}


def segment(mid, text):
    return f'<mrk mtype="seg" mid="{mid}">{text}</mrk>'


def test_each_xliff_segment_is_a_pair_of_its_own(read):
    assert texts(read(case("segments.xlf"))) == [
        ("Open the lid.", "Öffnen Sie den Deckel."),
        ("Fill the tank.", "Füllen Sie den Tank."),
        ("Close the lid.", "Schließen Sie den Deckel."),
        ("The lamp turns green.", "Die Lampe wird grün."),
        "untranslated",
    ]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (f"<g>{segment(2, 'y')}</g>{segment(1, 'x')}", [("a", "x"), ("b", "y")]),
        (segment(2, "y"), ["untranslated", ("b", "y")]),
        ("", ["untranslated", "untranslated"]),
        ("x y", [("a b", "x y")]),
    ],
)
def test_segments_are_matched_by_id(read, target, expected):
    source = (
        f"<source>a b</source><seg-source><g>{segment(1, 'a')}</g>{segment(2, 'b')}</seg-source>"
    )
    unit = f"<trans-unit>{source}<target>{target}</target></trans-unit>"
    assert texts(read(xliff(unit))) == expected


def test_only_what_trados_calls_confirmed_is_read(read):
    assert texts(read(case("trados-status.sdlxliff")))[1:] == [
        "fuzzy",
        "fuzzy",
        ("Check the hose.", "Prüfen Sie den Schlauch."),
    ]
    marks = segment("1_x0020_a", "a") + segment(2, "b") + segment(3, "c")
    statuses = '<sdl:seg id="1 a" conf="ApprovedTranslation"/><sdl:seg id="2"/>'
    statuses += '<sdl:seg id="3" conf="RejectedSignOff"/>'
    unit = f"<seg-source>{marks}</seg-source><target>{marks}</target>"
    unit = f"<trans-unit>{unit}<sdl:seg-defs>{statuses}</sdl:seg-defs></trans-unit>"
    assert texts(read(xliff(unit))) == [("a", "a"), "untranslated", "fuzzy"]


def test_tracked_changes_are_accepted(read):
    targets = [pair.target for pair in read(case("tracked-changes.sdlxliff"))]
    assert targets == ["Drücken Sie die rote Taste.", "Öffnen Sie das Ventil."]
    source = '<mrk mtype="x-sdl-deleted">no </mrk><mrk mtype="x-sdl-comment">a</mrk>'
    unit = f"<trans-unit><source>{source}</source><target>b</target></trans-unit>"
    assert texts(read(xliff(unit))) == [("a", "b")]


@pytest.mark.parametrize(
    ("target", "expected", "other_script"),
    [
        ("zh-Hans", ["请开门。", "我在读书。"], 0),
        ("zho_Hant", ["這輛車是新的。", "馬在跑。"], 0),
        ("zh", ["请开门。", "我在读书。"], 2),
        ("sr", ["Dobro jutro."], 1),
        ("sr-Cyrl", ["Лаку ноћ."], 0),
    ],
)
def test_two_scripts_are_never_mixed(read, target, expected, other_script):
    found = read(case("script-tags.tmx"), ("en", target))
    assert [item.target for item in found if isinstance(item, Pair)] == expected
    assert texts(found).count("other_script") == other_script


def test_scripts_are_kept_apart_in_xliff_and_json_too(read):
    tags = "zh-HK", "zh-SG", "zh-MO"
    unit = "<trans-unit><source>a</source><target>b</target></trans-unit>"
    files = "".join(f'<file source-language="en" target-language="{t}">{unit}</file>' for t in tags)
    records = json.dumps([{"en": "a", tag: "b"} for tag in tags])
    for contents in ({"a.xlf": f"<xliff>{files}</xliff>"}, {"a.json": records}):
        assert texts(read(contents, ("en", "zh"))) == [("a", "b"), "other_script", ("a", "b")]


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16"])
@pytest.mark.parametrize("character", ["&#xB;", "&#1;", "&#xD83D;", "\x0b", "\x1f", "\uffff"])
def test_a_character_that_xml_forbids_becomes_a_space(read, character, encoding):
    memory = (CASES / "bad-character.tmx").read_text().replace("UTF-8", encoding)
    memory = memory.replace("&#xB;", character).replace("Quit", "Save &amp; qu&#105;t")
    sources = [pair.source for pair in read({"a.tmx": memory.encode(encoding)})]
    assert sources[2:] == [
        "First line second line",
        "Close the window.",
        "Save & quit the program.",
    ]


def test_a_reference_is_mended_wherever_a_read_ends():
    text = "<a>one&#x0B;two&#65;&amp;</a>"
    for at in range(len(text)):
        assert "".join(
            xml_stream._without_forbidden_characters([text[:at], text[at:]])
        ).strip() == ("<a>one two&#65;&amp;</a>")


def test_a_code_for_a_line_break_is_a_space(read):
    assert [pair.source for pair in read(case("line-break-codes.tmx"))] == [
        "Turn off the tap before you leave.",
        "Wash the cup with warm water.",
        "The jar is unopened.",
        "Dry the plate with a towel.",
    ]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('<ph>&lt;BR class="x" /></ph>', "a b"),
        (r"<ph>\n</ph>", "a b"),
        (r"<ph>{\line }</ph>", "a b"),
        ('<x equiv-text="&lt;br/>"/>', "a b"),
        ('<x id="7"/>', "a b"),
        ('<x id="8"/>', "ab"),
        ("<ph>&lt;break-even/></ph>", "ab"),
    ],
)
def test_a_line_break_is_known_by_any_form_of_its_code(read, code, expected):
    header = '<header><sdl:tag id="7"><sdl:ph>&lt;br/></sdl:ph></sdl:tag></header>'
    unit = f"<trans-unit><source>a{code}b</source><target>c</target></trans-unit>"
    assert texts(read(xliff(unit * 2, header))) == [(expected, "c")] * 2


def test_xliff_2_keeps_a_codes_markup_apart(read):
    unit = '<originalData><data id="d">&lt;br/></data></originalData><segment>'
    unit += '<source>a<ph id="1" dataRef="d"/>b</source><target>c</target></segment>'
    assert texts(read({"a.xlf": f"<xliff><unit>{unit}</unit></xliff>"})) == [("a b", "c")]


def test_moses_escapes_are_undone_with_a_warning(command):
    output = command("inspect", CASES / "moses-escapes.tsv", "--source=en", "--target=de", "--json")
    assert json.loads(output.out)["sample"] == [
        ["It 's a well-known song .", "Es ist ein bekanntes Lied ."],
        ['She said " hello " to us .', 'Sie sagte " Hallo " zu uns .'],
        ["We don 't sell e-books .", "Wir verkaufen keine E-Books ."],
        ["Tea & cake cost little .", "Tee & Kuchen kosten wenig ."],
    ]
    assert "Moses escapes, first in line 1" in output.err


@pytest.mark.parametrize(
    ("text", "warns"),
    [("l&apos; eau", True), ("a &#124; b", True), ("e @-@ book", True), ("R&amp;D", False)],
)
def test_what_counts_as_a_moses_escape(text, warns):
    assert bool(warning_about(list(mended([Pair("a", text, 1)], EN_DE)), EN_DE)) == warns


@pytest.mark.parametrize("label", ["GOOD", "good.", "ｇｏｏｄ"])
def test_one_label_in_two_spellings_gets_a_warning(label):
    pairs = [Pair("a", "good", 1), Pair("b", " good", 2), Pair("c", label, 3)]
    assert warning_about(pairs[:2], LABELS) is None
    assert f"{label!r} in line 3 is another class than 'good'" in warning_about(pairs, LABELS)


def test_subtitles_are_paired_cue_by_cue(read):
    assert texts(read(case("subtitles.de.srt", "subtitles.en.srt"))) == [
        ("We have to leave before it gets dark.", "Wir müssen vor der Dunkelheit los."),
        ("Where is the car?", "Wo ist das Auto?"),
        ("Behind the house.", "Es steht hinter dem Haus."),
    ]


def test_webvtt_loses_its_header_notes_and_styling(read):
    english = "WEBVTT\nKind: captions\n\nNOTE draft\n\nintro\n00:01.000 --> 00:03.500 line:0\n"
    english += "<v Kim><i>Tea</i> &amp;\n{\\an8}cake\n\n00:04.000 --> 00:06.500\n42\n"
    found = read({"a.en.vtt": english, **case("subtitles.de.srt")})
    assert texts(found) == [
        ("Tea & cake", "Wir müssen vor der Dunkelheit los."),
        ("42", "Wo ist das Auto?"),
        "untranslated",
    ]


def test_subtitles_are_never_paired_as_lines(read):
    english, german = case("subtitles.en.srt", "subtitles.de.srt").values()
    with pytest.raises(InputError, match="subtitles of 3 and 3 cues, of which only 0"):
        read({"a.en.srt": english, "a.de.srt": german.replace(b",000", b",900")})
    with pytest.raises(InputError, match="`format` to subtitles"):
        read({"a.en": english, "a.de": german})
    assert len(read({"a.en": english, "a.de": german}, format="subtitles")) == 3


def flores(suffix, *rows):
    records = [{"id": n, "iso_639_3": "x", "text": text, "topic": "news"} for n, text in rows]
    if suffix == "jsonl":
        return "\n".join(map(json.dumps, records))
    if suffix == "csv":
        return "Export\n\nid,text\n" + "".join(f"{n},{text}\n" for n, text in rows)
    pq.write_table(pa.Table.from_pylist(records), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_one_table_for_each_language_is_paired_by_row_and_checked_by_id(read, suffix):
    def against(*rows):
        english = flores(suffix, (0, "cat"), (1, ""), (2, "dog"))
        return read({f"eng_Latn.{suffix}": english, f"deu_Latn.{suffix}": flores(suffix, *rows)})

    rows = (0, "Katze"), (1, "Maus"), (2, "Hund")
    assert texts(against(*rows)) == [("cat", "Katze"), "empty", ("dog", "Hund")]
    with pytest.raises(InputError, match=r"\(id 0\) would be paired with row \d \(id 2\)"):
        against(*reversed(rows))
    with pytest.raises(InputError, match="the first has more rows"):
        against(*rows[:2])


def test_two_tables_without_ids_must_keep_in_step(read):
    tables = {"a.csv": "s\ncat\ndog\n", "b.csv": "t\nKatze\nHund\n"}
    assert texts(read(tables, columns=("s", "t"))) == [("cat", "Katze"), ("dog", "Hund")]
    with pytest.raises(InputError, match=r"row 3 .* row 4"):
        read(tables | {"b.csv": "t\nKatze\n\nHund\n"}, columns=("s", "t"))
    with pytest.raises(InputError, match="cannot find the column text"):
        read(dict.fromkeys(("a.csv", "b.csv"), "source,target\ncat,Katze\n"))


@pytest.mark.parametrize(("code", "target"), [("zh_cn", "zh-CN"), ("cmn", "zh"), ("zh_TW", "zh")])
def test_an_opus_archive_is_read_however_it_spells_the_language(read, code, target):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for ending, text in {"en": "cat", code: "猫", "ids": "1"}.items():
            archive.writestr(f"Corpus.en-{code}.{ending}", text)
    assert read({"a.txt.zip": buffer.getvalue()}, ("en", target)) == [("cat", "猫", 1)]


@pytest.mark.parametrize(
    ("name", "options", "sides", "is_revised"),
    [
        ("https://example.org/a.tmx.gz?key=1", {}, EN_DE, True),
        ("a.dat", {"format": "xliff"}, EN_DE, True),
        ("a.zip", {}, EN_DE, True),
        ("a.tgz", {"member": "memories/*"}, EN_DE, True),
        ("a.tgz", {"member": "training/europarl.{lang}"}, EN_DE, False),
        ("a.tgz", {"member": ("src.en.sgm", "ref.de.sgm")}, EN_DE, False),
        ("train.en.gz", {}, EN_DE, False),
        ("train.jsonl", {}, SUMMARIES, False),
    ],
)
def test_only_what_may_read_differently_is_read_again(name, options, sides, is_revised):
    assert (revision([name], ReadOptions(**options), sides) > 1) == is_revised


def test_escape_sequences_reach_the_terminal_as_text(command):
    Path("a\x1b[2J.tsv").write_text("a \x1b]0;title\x07 b\tc \x9b31m d\n")
    flags = "--source=en", "--target=de"
    shown = command("inspect", "a\x1b[2J.tsv", *flags).out
    assert r"a\x1b[2J.tsv" in shown and r"a \x1b]0;title" in shown and r"\x9b31m" in shown
    assert r"b\x1b[2J.tsv" in command("inspect", "b\x1b[2J.tsv", *flags, status=2).err


def test_an_error_in_a_quoted_cell_leaves_the_csv_modules_limit_as_it_was(read):
    before = csv.field_size_limit()
    table = b"text,summary\n" + b"a b c,d\n" * 300 + b'"' + b"long\n" * 20_000 + b"\xff"
    with pytest.raises(InputError, match="byte 0xFF"):
        read({"a.csv": table}, SUMMARIES)
    assert csv.field_size_limit() == before

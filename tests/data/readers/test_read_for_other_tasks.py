"""Documents, and texts with a label or a summary."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from attnflow import InputError
from attnflow.data.readers import Pair, Skipped
from attnflow.data.source import DOCUMENTS, LABELS, SUMMARIES

ROWS = [(f"The film number {n} was, well, a film", "good" if n % 2 else "bad") for n in range(8)]
RECORDS = [{"id": n, "label": label, "text": text} for n, (text, label) in enumerate(ROWS)]
PLAY = "ONE:\r\n  Speak.\r\n\r\n\r\nTWO:\r\nNo.\r\n"


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), sink := io.BytesIO())
    return sink.getvalue()


def written(form, header=""):
    return header + "".join(form.format(text=text, label=label) + "\n" for text, label in ROWS)


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": written("{label} {text}")},
        {"a.train": written("__label__{label} {text}")},
        {"a.txt": written("{text} __label__{label}")},
        {"a.txt": written("{text};{label}")},
        {"a.txt": written('"{text}",{label}', "text,label\n")},
        {"a.csv": written('Web,"{text}",{label}', "source,tweet_text,sentiment\n")},
        {"a.txt": written("{label}\t{text}")},
        {"a.tsv": written("{text}\t{label}", "sentence\tlabel\n")},
        {"a.csv": written('{label},"{text}"')},
        {"a.csv": written('7,"{text}",{label}', "id,Review,Sentiment\n")},
        {"a.csv": written("{text};{label}", "Beitrag;Stimmung\n")},
        {"a.jsonl": "\n".join(map(json.dumps, RECORDS))},
        {"a.json": json.dumps(RECORDS, indent=1)},
        {"a.parquet": parquet(RECORDS)},
        {"a.text": written("{text}"), "a.label": written("{label}")},
    ],
)
def test_texts_and_labels_are_found_in_every_usual_layout(read, files):
    assert [pair[:2] for pair in read(files, LABELS)] == ROWS


def test_labels_may_be_numbers_or_be_cut_short_but_not_be_several(read):
    assert read({"a": "NUM:date When ?\n\nNUM:x"}, LABELS, label_until=":") == [
        Pair("When ?", "NUM", 1),
        Skipped("empty", 3),
    ]
    lines = [{"text": "a", "label": label} for label in (0, None, ["x", "y"])]
    assert read({"a.jsonl": "\n".join(map(json.dumps, lines))}, LABELS) == [
        Pair("a", "0", 1),
        Skipped("no_label", 2),
        Skipped("several_labels", 3),
    ]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.parquet"])
def test_a_text_may_be_a_list_of_sentences_and_have_several_summaries(read, name):
    records = [{"source": ["One.", "Two."], "target": ["A\nsum.", "Other."], "title": "T"}] * 2
    forms = json.dumps(records), "\n".join(map(json.dumps, records)), parquet(records)
    content = forms[["a.json", "a.jsonl", "a.parquet"].index(name)]
    assert read({name: content}, SUMMARIES)[1] == Pair("One. Two.", "A sum.\nOther.", 2)


@pytest.mark.parametrize(
    ("options", "documents"),
    [
        ({"documents": "lines"}, [("ONE:", 1), ("  Speak.", 2), ("TWO:", 5), ("No.", 6)]),
        ({"documents": "paragraphs"}, [("ONE:\n  Speak.", 1), ("TWO:\nNo.", 5)]),
        ({"documents": "file", "lines": (2, 5)}, [("  Speak.\n\n\nTWO:", 2)]),
        ({}, [("ONE:\n  Speak.\n\n\nTWO:\nNo.", 1)]),
    ],
)
def test_plain_text_is_cut_into_documents_that_keep_their_layout(read, options, documents):
    assert read({"a.txt": PLAY}, DOCUMENTS, **options) == [Pair(t, "", n) for t, n in documents]


def test_passages_are_of_a_middling_size_and_lose_no_text(read):
    for text in (PLAY * 200, "A line with no blank one after it.\n" * 200):
        passages = [pair.source for pair in read({"a.txt": text}, DOCUMENTS)]
        assert all(290 < len(each) < 1100 for each in passages[:-1]) and len(passages) > 5
        assert " ".join(passages).split() == text.split()


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"a.csv": 'id,text\n1,"One,\ntwo"\n2,Three\n'}, {}),
        ({"a.csv": 'id,tweet_text\n1,"One,\ntwo"\n2,Three\n'}, {}),
        ({"a.csv": 'text\n"One,\ntwo"\nThree\n'}, {}),
        ({"a.csv": 'id,Inhalt\n1,"One,\ntwo"\n2,Three\n'}, {"columns": ("Inhalt",)}),
        ({"a.jsonl": '{"text": "One,\\ntwo"}\n{"text": "Three"}'}, {}),
        ({"a.json": '{"text": ["One,\\ntwo", "Three"]}'}, {}),
        ({"a.parquet": parquet([{"content": "One,\ntwo"}, {"content": "Three"}])}, {}),
    ],
)
def test_a_tables_documents_keep_their_line_breaks(read, files, options):
    assert [pair.source for pair in read(files, DOCUMENTS, **options)] == ["One,\ntwo", "Three"]


@pytest.mark.parametrize(
    ("files", "sides", "options", "message"),
    [
        (
            {"a.csv": "a,b,c\n1,2,3\n"},
            LABELS,
            {},
            "a.csv:1: cannot find the columns text and label",
        ),
        (
            {"a.jsonl": '{"x": 1}\n{"x": 2}'},
            DOCUMENTS,
            {},
            "cannot find the column text. It has 'x'",
        ),
        ({"a.csv": "en,de\n"}, ("en", "de"), {"columns": ("en",)}, "must name source and target"),
        ({"a.en": "x", "a.de": "y"}, DOCUMENTS, {}, "documents have one side"),
        ({"a.txt": "so good,joy\nso bad,anger\n"}, LABELS, {}, "set the source's `separator`"),
        ({"a.csv": "id,text\n1,A long text.\n2,And one more.\n"}, SUMMARIES, {}, "summary"),
        ({"a.tmx": "<tmx/>"}, SUMMARIES, {}, "only for translation"),
    ],
)
def test_what_is_unclear_is_refused(read, files, sides, options, message):
    with pytest.raises(InputError, match=message):
        read(files, sides, **options)


def test_every_record_is_read_by_the_same_fields(read):
    lines = [{"text": "a", "title": "T"}, {"text": "b", "title": "T", "summary": "S"}]
    items = read({"a.jsonl": "\n".join(map(json.dumps, lines))}, SUMMARIES)
    assert items == [Skipped("missing_column", 1), Pair("b", "S", 2)]


def test_a_cell_may_hold_a_book_and_a_lone_column_its_commas(read):
    book = "A line, and more of it. " * 10 + "\n"
    first, second = read({"a.csv": f'text,label\n"{book * 1500}",x\nShort,y\n'}, LABELS)
    assert len(first.source) == len(book) * 1500 and second == Pair("Short", "y", 1503)
    assert read({"a.csv": "text\nOne, two\n"}, DOCUMENTS) == [Pair("One, two", "", 2)]

"""Whatever the sentences hold, every format gives each one its own translation."""

import csv
import io
import json
from xml.sax.saxutils import escape

import openpyxl
import polib
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

AWKWARD = [*'""\',;|\t\\<>&# aü猫\r\n\x85\u2028\u2029', "NA", "007", "en", "</seg>", "%s"]
sentences = st.lists(st.sampled_from(AWKWARD), max_size=5).map("".join)
drawn = st.lists(st.tuples(sentences, sentences, sentences, sentences), min_size=1, max_size=6)


def lines(pairs):
    source, target = ("\n".join(p[side].replace("\n", " ") for p in pairs) for side in (0, 1))
    return {"a.en": source + "\n", "a.de": target + "\r\n"}


def sgml(pairs):
    segments = [
        [f'<seg id="{i}">{escape(p[s])}</seg>' for i, p in enumerate(pairs)] for s in (0, 1)
    ]
    return {"a.sgm": "\n".join(segments[0]), "b.sgm": "\n".join(reversed(segments[1]))}


def written_by_csv(pairs, delimiter):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("de", "en"), *(p[::-1] for p in pairs)])
    return {"a.csv": buffer.getvalue()}


def records(pairs):
    return [{"translation": {"de": target, "en": source}} for source, target in pairs]


def xlsx(pairs):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in [("en", "de"), *pairs]:
        book.active.append(row)
    book.save(buffer)
    return {"a.xlsx": buffer.getvalue()}


def parquet(pairs):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records(pairs)), buffer, row_group_size=2)
    return {"a.parquet": buffer.getvalue()}


def xml(outer, unit):
    def write(pairs):
        return {"a.xml": outer.format("".join(unit.format(*map(escape, p)) for p in pairs))}

    return write


def po(pairs):
    quoted = [[polib.escape(text) for text in pair] for pair in pairs]
    return {"a.po": "".join('msgid "{}"\nmsgstr "{}"\n\n'.format(*pair) for pair in quoted)}


SIDES = "<source>{}</source><target>{}</target>"
WRITERS = {
    "lines": lines,
    "sgml": sgml,
    "comma": lambda pairs: written_by_csv(pairs, ","),
    "semicolon": lambda pairs: written_by_csv(pairs, ";"),
    "json": lambda pairs: {"a.json": json.dumps(records(pairs))},
    "jsonl": lambda pairs: {
        "a.jsonl": "\n".join(json.dumps(record, ensure_ascii=False) for record in records(pairs))
    },
    "xlsx": xlsx,
    "parquet": parquet,
    "po": po,
    "tmx": xml(
        "<tmx><body>{}</body></tmx>",
        '<tu><tuv lang="de"><seg>{1}</seg></tuv><tuv lang="en"><seg>{0}</seg></tuv></tu>',
    ),
    "xliff1": xml(
        '<xliff><file source-language="en">{}</file></xliff>', f"<trans-unit>{SIDES}</trans-unit>"
    ),
    "xliff2": xml(
        '<xliff srcLang="en" trgLang="de"><unit>{}</unit></xliff>', f"<segment>{SIDES}</segment>"
    ),
    "wmt": xml(
        "<dataset>{}</dataset>",
        '<doc><src lang="en"><seg id="1">{}</seg></src><hyp lang="de"><seg id="1">no</seg></hyp>'
        '<ref lang="de"><seg id="1">{}</seg></ref></doc>',
    ),
}


def numbered(corpus):
    return [(f"{a}S{i}{b}", f"{c}T{i}{d}") for i, (a, b, c, d) in enumerate(corpus)]


def words(pairs):
    return [(pair[0].split(), pair[1].split()) for pair in pairs]


@pytest.mark.parametrize("kind", WRITERS)
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(corpus=drawn)
def test_every_pair_comes_back_on_one_line(read, kind, corpus):
    pairs = numbered(corpus)
    found = read(WRITERS[kind](pairs))
    assert words(found) == words(pairs)
    assert all(len(f"{pair.source}{pair.target}.".splitlines()) == 1 for pair in found)


@pytest.mark.parametrize("by_spreadsheet", [False, True])
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(corpus=drawn)
def test_tsv_keeps_its_rows_apart_whoever_wrote_it(read, by_spreadsheet, corpus):
    """Whether quotes are text can be undecidable, but which sentences belong together is not."""
    pairs = [[text.replace("\t", " ") for text in pair] for pair in numbered(corpus)]
    plain = "".join("\t".join(text.replace("\n", " ") for text in pair) + "\n" for pair in pairs)
    found = read(written_by_csv(pairs, "\t") if by_spreadsheet else {"a.tsv": plain})
    assert len(found) == len(pairs)
    assert all(f"S{i}" in pair.source and f"T{i}" in pair.target for i, pair in enumerate(found))

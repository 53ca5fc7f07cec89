import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from attnflow import InputError

CAT, DOG = ("cat", "Katze"), ("dog", "Hund")


def texts(outcomes):
    return [outcome[:-1] for outcome in outcomes]


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def test_an_unclosed_quote_in_tsv_is_text_and_an_odd_row_is_reported(read):
    outcomes = read({"a.tsv": '"Hi\tHallo\na\tb\tc\nnull\tNA\n'})
    assert outcomes == [('"Hi', "Hallo", 1), ("wrong_column_count", 2), ("null", "NA", 3)]


def test_an_unclosed_quote_in_csv_costs_only_its_own_row(read):
    outcomes = read({"a.csv": 'en,de\n"Hi,Hallo\n007,NA\n"a, b","c\nd"\nHi, you,\ne,f'})
    assert outcomes == [
        ("bad_quoting", 2),
        ("007", "NA", 3),
        ("a, b", "c d", 4),
        ("wrong_column_count", 6),
        ("e", "f", 7),
    ]


@pytest.mark.parametrize(
    ("row", "pair"),
    [
        ('"Say ""hi"""\t"a\nb"', ('Say "hi"', "a b")),
        ('"Hi."\t"Hallo."', ('"Hi."', '"Hallo."')),
        ('"Hi\tHallo"', ('"Hi', 'Hallo"')),
    ],
)
def test_tsv_quotes_are_removed_only_where_a_spreadsheet_put_them(read, row, pair):
    assert texts(read({"a.tsv": "cat\tKatze\n" * 300 + row}))[-2:] == [CAT, pair]


@pytest.mark.parametrize(
    "table",
    [
        "cat,Katze\ndog,Hund",
        "de;en\r\nKatze;cat\r\n;\r\n\r\nHund;dog\r\n",
        "sep=|\nen|de\ncat|Katze\ndog|Hund",
        "en,de\rcat,Katze\rdog,Hund\r",
        "Animals, 2024\n\nid;Deutsch;English (US);note\n1;Katze;cat;x\n2;Hund;dog",
        "source,text_de-DE,eng_Latn\nweb,Katze,cat\nweb,Hund,dog",
        "Target text,Source text\nKatze,cat,\nHund,dog,",
        "en,de\ncat,Katze\nen,de\ndog,Hund",
        "cat ||| Katze\ndog ||| Hund",
        "cat\tKatze\t\ndog\tHund\n",
        "17\tcat\t4\tKatze\n18\tdog\t5\tHund",
        "cat\tKatze\tCC-BY 2.0 (France)\ndog\tHund\tCC-BY 2.0 (France)",
    ],
)
def test_the_ways_people_lay_out_a_table_give_the_same_pairs(read, table):
    assert texts(read({"a.csv": table})) == [CAT, DOG]


@pytest.mark.parametrize("row", [("English", "Englisch"), ("No", "Nein"), ("German.", "Deutsch.")])
def test_a_first_row_about_languages_is_not_a_header(read, row):
    assert texts(read({"a.tsv": "\t".join(row) + "\ncat\tKatze"})) == [row, CAT]


@pytest.mark.parametrize(
    ("table", "columns"),
    [("a,b,c\nKatze,x,cat", ("C", "a")), ("Katze,x,cat", (3, 1)), ("de,x,en\nKatze,x,cat", (3, 1))],
)
def test_columns_can_be_given(read, table, columns):
    assert texts(read({"a.csv": table}, columns=columns)) == [CAT]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "en,fr\ncat,chat", "a.csv:1: .*'en', 'fr'.*`columns`"),
        ("a.csv", "fr,de,source\nchat,Katze,web", "`columns`"),
        ("a.csv", "en-US,en-GB,de\na,b,c", "more than one column"),
        ("a.tsv", "cat\tchat\tKatze", "`columns`"),
        ("a.en", "Well, yes.\nNo, never.", "give both files"),
        ("a.tsv", "Well, yes.\nNo, never.", "found no columns"),
        ("a.xls", "", "Save it as xlsx"),
        ("a.xlsx", "en,de", "not an xlsx workbook"),
        ("a.parquet", "en,de", "not Parquet"),
        ("a.jsonl", '{"translation": {"en": "a", "ro": "b"}}', "translation.ro"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": \n', "a.jsonl:2: "),
        ("a.json", '[{"en": "a", "de": "b"}, {"en"', "entry 2"),
        ("a.json", '{"en": ["a"], "de": []}', "has 1 entries, the target 0"),
        ("a.json", '[{"en": "\\udc00", "de": "b"}]', "entry 1"),
        ("a.json", "[" * 5000, "nests deeper"),
        ("a.jsonl", "{}\n" + "[" * 100_000, "nests deeper"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unclear_or_broken_table_is_refused_with_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read({name: content})


def test_a_workbook_gives_cells_as_text_with_their_row_numbers(read):
    rows = [["Glossary"], [], [None, "German", "English"], [None, "NA", "007"], [None, 3, 2.5]]
    book = workbook(notes=[["by", "Kim"]], words=[*rows, [None, "#N/A", "cat", "check"]])
    assert read({"a.xlsx": book}) == [("007", "NA", 4), ("2.5", "3", 5), ("untranslated", 6)]


def test_a_workbook_with_two_tables_needs_the_sheet(read):
    book = workbook(one=[CAT], two=[DOG])
    assert texts(read({"a.xlsx": book}, sheet="two")) == [DOG]
    with pytest.raises(InputError, match="`sheet` to one of 'one', 'two'"):
        read({"a.xlsx": book})


@pytest.mark.parametrize(
    "value",
    [
        [{"translation": {"de": "Katze", "en": "cat"}, "id": 1}],
        {"version": 1, "data": [{"source": "cat", "target": "Katze"}]},
        {"de": ["Katze"], "en": ["cat"]},
        {"de": {"0": "Katze"}, "en": {"0": "cat"}},
        {"en": "cat", "de": "Katze", "tags": [{"kind": "animal"}]},
        [["cat", "Katze"]],
    ],
)
def test_the_usual_json_layouts_give_the_same_pair(read, value):
    assert texts(read({"a.json": json.dumps(value, indent=1)})) == [CAT]


def test_json_lines_that_hold_no_pair_are_skipped_by_line(read):
    lines = ['{"en": "a", "de": null}', "", '{"en": "a"}', '{"en": "\\ud83d", "de": "b"}']
    outcomes = read({"a.json": "\n".join([*lines, '{"de": 1.50, "en": "NA"}'])})
    assert outcomes == [
        ("untranslated", 1),
        ("missing_language", 3),
        ("not_text", 4),
        ("NA", "1.50", 5),
    ]


def test_parquet_is_read_through_compression(read):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"de": ["Katze", None], "en": ["cat", "dog"]}), buffer)
    outcomes = read({"a.parquet.gz": gzip.compress(buffer.getvalue())})
    assert outcomes == [(*CAT, 1), ("untranslated", 2)]

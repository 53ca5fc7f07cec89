"""PO and XLIFF files, filled in; their inline codes as training text; and glossaries."""

# ruff: noqa: E501

import re
import shutil
import subprocess
from pathlib import Path

import polib
import pytest
import tiny
from lxml import etree
from translate.storage import xliff, xliff2

from attnflow import InputError
from attnflow.data.catalogues import Translation, open_catalogue
from attnflow.data.glossary import read_glossary
from attnflow.data.readers import InputFile, read_pairs
from attnflow.data.source import Languages, ReadOptions

TEMPLATE = r"""# A comment.
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: a.py:1
#, c-format
msgctxt "menu"
msgid "%d file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#| msgid "old"
msgid ""
"Say \"yes\"\n"
"or no.\n"
msgstr ""

msgid "Done"
msgstr  "Fertig"

#~ msgid "Gone"
#~ msgstr ""
"""
FIRST = """<?xml version='1.0' encoding="{encoding}"?>
<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2"><!-- <target> -->
 <file source-language='en' datatype="html" original="a"><body>
  <trans-unit id="1" approved="yes">
   <source>Hi <g id="a">dear <x id="n" equiv-text="a>b"/></g> &amp; <bpt id="2">&lt;i></bpt>you<ept id="2">&lt;/i></ept></source>
   <note>Kept</note>
  </trans-unit>
  <group translate="no"><trans-unit id="2"><source>Brand</source></trans-unit></group>
  <trans-unit id="3"><source>Use <mrk mtype="protected">git</mrk></source><target state="new"/></trans-unit>
  <trans-unit id="4"><source>Done</source><target state="new">Fertig</target></trans-unit>
  <trans-unit id="5"><source>Copy</source><target state='needs-translation'>Copy</target></trans-unit>
  <trans-unit id="6"><source>A. B.</source><seg-source><mrk mtype="seg" mid="1">A.</mrk> <mrk mtype="seg" mid="2">B.</mrk></seg-source><target><mrk mtype="seg" mid="1">X.</mrk> <mrk mtype="seg" mid="2"/></target></trans-unit>
 </body></file>
</xliff>
"""


def filled(path, target="de", translate=lambda text: f"é{text}"):
    catalogue = open_catalogue(str(path), None, "utf-8")
    entries = catalogue.untranslated(target, count_pieces=len)
    return catalogue.filled([Translation(translate(each.text), 0.5) for each in entries], target)


def assert_msgfmt_accepts(path):
    if not shutil.which("msgfmt"):
        pytest.skip("gettext's msgfmt is not installed")
    subprocess.run(["msgfmt", "--check", "--use-fuzzy", "-o", "/dev/null", path], check=True)


@pytest.fixture
def model(tmp_path):
    network = tiny.model(400)
    folder = tiny.folder(network)
    (tmp_path / "model").mkdir()
    folder.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("language", "forms"), [("de", 2), ("ja", 1), ("ru", 3), ("ar", 6)])
def test_a_template_gets_its_languages_plural_forms(language, forms, newline, tmp_path):
    (path := tmp_path / "a.pot").write_bytes(TEMPLATE.replace("\n", newline).encode())
    path.write_bytes(result := filled(path, language))
    files, lines, done, _ = catalogue = polib.pofile(str(path))
    assert catalogue.metadata["Language"] == language and len(files.msgstr_plural) == forms
    assert list(files.msgstr_plural.values()).count("é%d file") == (forms > 1)
    assert (files.flags, lines.flags, done.flags) == (["fuzzy", "c-format"], ["fuzzy"], [])
    assert lines.msgstr == 'éSay "yes"\nor no.\n'
    assert result.endswith(
        TEMPLATE[TEMPLATE.index('msgid "Done') :].replace("\n", newline).encode()
    )
    assert result.count(b"\n") == result.count(newline.encode())
    assert_msgfmt_accepts(path)


@pytest.mark.parametrize(("added", "charset"), [("é", "ISO-8859-1"), ("я", "UTF-8")])
def test_a_catalogue_keeps_its_charset_if_that_will_do(added, charset, tmp_path):
    text = TEMPLATE.replace("CHARSET", "ISO-8859-1").replace("Fertig", "Schön")
    (path := tmp_path / "a.po").write_text(text, encoding="latin-1")
    result = filled(path, translate=added.__add__).decode(charset)
    assert f"charset={charset}" in result and "Schön" in result and f"{added}Say" in result


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1"])
def test_xliff_changes_only_where_a_translation_is_missing(encoding, tmp_path):
    (path := tmp_path / "a.xlf").write_text(
        text := FIRST.format(encoding=encoding), encoding=encoding
    )
    state = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
    its = 'xmlns:its="http://www.w3.org/2005/11/its" its:version="2.0"'
    its += ' its:mtConfidence="0.50" its:annotatorsRef="mt-confidence|attnflow"'
    source = re.search("<source>(.*)</source>", text)[1]
    for old, new in {
        'original="a"': 'original="a" target-language="de"',
        '"yes"': '"no"',
        "\n   <note>": f"\n   <target {state} {its}>é{source}</target>\n   <note>",
        '<target state="new"/>': f'<target {state} {its}>éUse <mrk mtype="protected">git</mrk></target>',
        "<target state='needs-translation'>": f"<target {state} {its}>é",
        "<target><mrk": f"<target {state}><mrk",
        'mid="2"/>': f'mid="2" {its}>éB.</mrk>',
    }.items():
        text = text.replace(old, new)
    assert filled(path).decode(encoding) == text


def test_xliff_that_states_ascii_stays_in_ascii(tmp_path):
    (path := tmp_path / "a.xlf").write_text(FIRST.format(encoding="us-ascii"))
    assert etree.fromstring(filled(path)).findtext(".//{*}target") == "éHi "


def test_control_codes_and_spans_that_are_not_to_be_translated_stay(tmp_path):
    (po := tmp_path / "a.po").write_text(r'msgid "a \033[1mb\007 c"' + '\nmsgstr ""\n')
    assert rb'msgstr "A \033[1mB\007 C"' in filled(
        po, translate=lambda text: re.sub(r"\b[abc]\b", lambda c: c[0].upper(), text)
    )
    span = '<sm id="m" translate="no"/>big <ph id="1"/>dog<em startRef="m"/>'
    unit = f"<unit id='1'><segment><source>a {span} runs</source></segment></unit>"
    (path := tmp_path / "a.xlf").write_text(
        f'<xliff version="2.0" srcLang="en"><file id="f">{unit}</file></xliff>'
    )
    assert (
        f"<target>A {span} RUNS</target>"
        in filled(path, translate=lambda text: text.upper().replace("<X", "<x")).decode()
    )


def test_the_command_fills_half_of_a_real_catalogue(corpora, model, command):
    whole = polib.pofile(str(corpora / "formats/django.en-de.po"))
    whole[:] = [entry for entry in whole if entry.msgid_plural or "%" in entry.msgid][:30]
    for entry in whole[::2]:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    whole.save("half.po")
    assert (
        "marked them for review"
        in command("translate", model, "-i", "half.po", "-o", "half.po", "--beam", 1).err
    )
    result = polib.pofile("half.po")
    assert list(map(str, result[1::2])) == list(map(str, whole[1::2]))
    assert all(
        entry.fuzzy and (entry.msgstr or all(entry.msgstr_plural.values())) for entry in result[::2]
    )
    assert_msgfmt_accepts("half.po")


@pytest.mark.parametrize(("name", "reader"), [("v12", xliff.xlifffile), ("v20", xliff2.Xliff2File)])
def test_real_xliff_opens_in_translate_toolkit(name, reader, corpora, tmp_path):
    tree = etree.parse(corpora / f"formats/angular.en-de.{name}.xlf")
    targets = tree.findall(".//{*}target")
    for target in targets[::2]:
        target.getparent().remove(target)
    tree.write(path := tmp_path / "half.xlf", encoding="UTF-8")
    found = etree.fromstring(result := filled(path)).findall(".//{*}target")
    assert list(map(etree.tostring, found[1::2])) == list(map(etree.tostring, targets[1::2]))
    for target in found[::2]:
        codes = (
            [dict(each.attrib) for each in side.iterdescendants()]
            for side in (target, target.getprevious())
        )
        assert next(codes) == next(codes) and "é" in target.text
    assert len(reader.parsestring(result).units) == len(found) == len(targets)


@pytest.mark.parametrize("name", ["a.json", "a.xlsx", "a.srt", "a.tmx.gz", "a.csv", "a.docx"])
def test_another_structured_file_is_refused_by_name(name, model, command):
    Path(name).write_text("The dog.\n")
    assert (
        f"{name}: this is a file of the format"
        in command("translate", model, "-i", name, status=2).err
    )
    if name == "a.json":
        assert command("translate", model, "-i", name, "--format", "lines").out.count("\n") == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.po", 'msgid "a"\nnonsense\n'),
        ("b.po", 'msgid "a"\rmsgid "b"\rmsgstr ""\r'),
        ("a.xlf", "<xliff>\n<file></xliff>"),
    ],
)
def test_a_broken_file_is_named_with_its_line_and_left_alone(name, text, model, command):
    Path(name).write_text(text)
    assert f"{name}:2: " in command("translate", model, "-i", name, "-o", name, status=2).err
    assert Path(name).read_bytes() == text.encode()


def test_inline_codes_are_kept_as_tags_that_match_on_both_sides(tmp_path):
    bold = '<bpt i="1" x="1">&lt;b></bpt>{}<ept i="1">&lt;/b></ept>'.format
    (path := tmp_path / "a.tmx").write_text(
        f'<tmx><body><tu><tuv xml:lang="en"><seg>{bold("Save")} <ph x="2">%s</ph><ph type="lb"/></seg></tuv>'
        f'<tuv xml:lang="de"><seg><ph x="2">%s</ph> <ph x="9"/>{bold("sichern")}</seg></tuv></tu></body></tmx>'
    )
    (pair,) = read_pairs(
        [InputFile(path, "a.tmx")], ReadOptions(keep_codes=True), Languages("en", "de")
    )
    assert pair[:2] == ("<g1>Save</g1> <x2/><lb3/>", "<x2/> <g1>sichern</g1>")


@pytest.mark.parametrize(
    "names",
    [("martif", "termEntry", "langSet", "tig"), ("tbx", "conceptEntry", "langSec", "termSec")],
)
def test_tbx_gives_each_term_the_preferred_translation(names, tmp_path):
    root, concept, language, group = names

    def section(code, *terms):
        notes = (
            f'<{group}><term>{t}</term><termNote type="administrativeStatus">{s}Term-admn-sts</termNote></{group}>'
            for t, s in terms
        )
        return f'<{language} xml:lang="{code}">{"".join(notes)}</{language}>'

    english = section("en-US", ("dog", "preferred"), ("hound", "admitted"))
    german = section("de", ("Töle", "deprecated"), ("Köter", "admitted"), ("Hund", "preferred"))
    (path := tmp_path / "terms.tbx").write_text(
        f"<{root}><text><body><{concept}>{english}{german}</{concept}></body></text></{root}>"
    )
    assert read_glossary(str(path), [("en", "de")]) == {"dog": "Hund", "hound": "Hund"}


def test_a_table_gives_the_terms_of_each_direction_that_it_has(tmp_path):
    (path := tmp_path / "terms.csv").write_text("de,en\nHund,dog\n")
    found = read_glossary(str(path), [("en", "de"), ("de", "en"), ("en", "fr")])
    assert found == {"en-de": {"dog": "Hund"}, "de-en": {"Hund": "dog"}}
    path.write_text("dog,Hund\n")
    with pytest.raises(InputError, match="name the language of each column"):
        read_glossary(str(path), [("en", "de"), ("en", "fr")])


def test_the_command_takes_a_glossary(model, command):
    Path("terms.tsv").write_text("en\tde\ndog\tKöter\n")
    assert "Köter" in command("translate", model, "The dog runs.", "--glossary", "terms.tsv").out
    assert (
        "no such glossary" in command("translate", model, "A", "--glossary", "x.tsv", status=2).err
    )

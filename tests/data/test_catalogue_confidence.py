"""The confidence that each filled entry of a PO or XLIFF file carries."""

import json
import shutil
import subprocess
from pathlib import Path

import polib
import pytest
import tiny
from lxml import etree
from test_po_and_xliff import FIRST, TEMPLATE

from attnflow.data.catalogues import Translation, open_catalogue

CONFIDENCE = "{http://www.w3.org/2005/11/its}mtConfidence"


def fill(path, content, *confidences):
    path.write_text(content)
    catalogue = open_catalogue(str(path), None, "utf-8")
    entries = catalogue.untranslated("de", count_pieces=len)
    pairs = zip(entries, confidences, strict=True)
    path.write_bytes(catalogue.filled([Translation(e.text, c) for e, c in pairs], "de"))
    return path.read_text()


def version_2(*units):
    body = "".join(f'<unit id="u{number}">{unit}</unit>' for number, unit in enumerate(units))
    namespace = 'xmlns="urn:oasis:names:tc:xliff:document:2.0"'
    return f'<xliff {namespace} version="2.0" srcLang="en"><file id="f">{body}</file></xliff>'


def segment(source, target=""):
    return f"<segment><source>{source}</source>{target and f'<target>{target}</target>'}</segment>"


def test_a_po_entry_has_its_least_sure_forms_confidence_in_a_comment(tmp_path):
    fill(path := tmp_path / "a.po", TEMPLATE, 0.9, 0.31, 0.777)
    comments = ["attnflow: confidence 0.31", "attnflow: confidence 0.78", ""]
    assert [entry.tcomment for entry in polib.pofile(str(path))[:3]] == comments
    if not shutil.which("msgmerge"):
        pytest.skip("gettext's msgmerge is not installed")
    (template := tmp_path / "a.pot").write_text(TEMPLATE)
    merged = subprocess.check_output(["msgmerge", "--quiet", path, template], text=True)
    assert [entry.tcomment for entry in polib.pofile(merged)[:3]] == comments


def test_a_po_entry_that_is_filled_again_has_one_confidence_and_keeps_other_comments(tmp_path):
    entry = '# Ask Jo.\n# attnflow: confidence 0.10\n#, fuzzy\nmsgid "Yes"\nmsgstr ""\n'
    result = fill(tmp_path / "a.po", entry, 0.6)
    assert polib.pofile(result)[0].tcomment == "Ask Jo.\nattnflow: confidence 0.60"


@pytest.mark.parametrize("declared", ["", 'xmlns:w3="http://www.w3.org/2005/11/its" '])
def test_each_target_and_segment_of_xliff_1_has_its_own_confidence(tmp_path, declared):
    content = FIRST.format(encoding="UTF-8").replace('version="1.2"', declared + 'version="1.2"')
    root = etree.fromstring(fill(tmp_path / "a.xlf", content, 0.1, 0.2, 0.3, 0.4).encode())
    marked = [each for each in root.iter("*") if CONFIDENCE in each.attrib]
    found = [(each.text.strip(), each.get(CONFIDENCE)) for each in marked]
    assert found == [("Hi", "0.10"), ("Use", "0.20"), ("Copy", "0.30"), ("B.", "0.40")]


def test_a_unit_of_xliff_2_gets_a_note_for_each_filled_segment_and_keeps_a_bare_target(tmp_path):
    data = '<originalData><data id="d">x</data></originalData>'
    notes = "<notes><note>Kept</note><note>attnflow: confidence 0.99 in segment 3</note></notes>"
    three = segment("One.") + segment("Two.", "Zwei.") + segment("Three.")
    content = version_2(data + segment("Yes"), notes + three, segment("Done", "Fertig"))
    root = etree.fromstring(fill(tmp_path / "a.xlf", content, 0.1, 0.2, 0.3))
    first, second, third = root.iter("{*}unit")
    assert [etree.QName(each).localname for each in first] == ["notes", "originalData", "segment"]
    assert first.findtext(".//{*}note") == "attnflow: confidence 0.10"
    assert first.findtext(".//{*}target") == "Yes"
    assert [note.text for note in second.iter("{*}note")] == [
        "Kept",
        "attnflow: confidence 0.30 in segment 3",
        "attnflow: confidence 0.20 in segment 1",
    ]
    assert third.find("{*}notes") is None


def test_the_command_writes_the_confidence_that_json_gives(command):
    tiny.folder().save(Path("model"))
    Path("a.po").write_text('msgid "The dog waits."\nmsgstr ""\n')
    (entry,) = polib.pofile(command("translate", "model", "-i", "a.po", "--beam", 1).out)
    line = json.loads(command("translate", "model", "The dog waits.", "--json", "--beam", 1).out)
    assert entry.tcomment == f"attnflow: confidence {line['confidence']:.2f}"

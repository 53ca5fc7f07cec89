"""What a file says of its own entries: who wrote them, and which are locked or rejected."""

import pytest
from lxml import etree
from test_po_and_xliff import filled

from attnflow import InputError
from attnflow.data.glossary import read_glossary
from attnflow.data.readers import InputFile, Pair, read_pairs
from attnflow.data.source import Languages, ReadOptions

TOOLS = 'xmlns:sdl="urn:sdl" xmlns:mq="MQXliff" xmlns:m="http://www.memsource.com/mxlf/2.0"'
STATUS = '<termNote type="administrativeStatus">{}</termNote>'
SUGGESTION = '<alt-trans origin="machine-trans"><target>{}</target></alt-trans>'


def version_1(target="", attributes="", source="<source>a</source>"):
    unit = f"<trans-unit {attributes}>{source}{target}</trans-unit>"
    return f'<xliff {TOOLS}><file source-language="en" target-language="de">{unit}</file></xliff>'


def version_2(attributes="", target="<target>b</target>"):
    unit = f"<unit><segment {attributes}><source>a</source>{target}</segment></unit>"
    return f'<xliff version="2.0" srcLang="en" trgLang="de"><file>{unit}</file></xliff>'


def memory(attributes):
    sides = '<tuv xml:lang="en"><seg>a</seg></tuv><tuv xml:lang="de"><seg>b</seg></tuv>'
    return f"<tmx><body><tu {attributes}>{sides}</tu></body></tmx>"


def marks(*segments):
    return " ".join(f'<mrk mtype="seg" {mid}>{text}</mrk>' for mid, text in segments)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.xlf"


def outcomes(path):
    items = read_pairs([InputFile(path, path.name)], ReadOptions(), Languages("en", "de"))
    return [item[:2] if isinstance(item, Pair) else item.reason for item in items]


@pytest.mark.parametrize(
    "content",
    [
        version_1('<target state-qualifier="mt-suggestion">b</target>'),
        version_1('<target state="translated" state-qualifier="leveraged-mt">b</target>'),
        version_1('<target state="x-machine-translated">b</target>'),
        version_1("<target>b</target>" + SUGGESTION.format("b")),
        version_1("<target>b</target>", 'mq:status="MachineTranslated"'),
        version_1('<target state="translated">b</target>', 'm:confirmed="0"'),
        version_2('state="translated" subState="attnflow:machine-translation"'),
        version_2('state="translated" subState="other:MT"'),
        memory('creationid="MT!"'),
    ],
)
def test_unreviewed_machine_output_is_not_trained_on(path, content):
    path.write_text(content)
    assert outcomes(path) == ["fuzzy"]


@pytest.mark.parametrize(
    "content",
    [
        version_1('<target state="signed-off" state-qualifier="mt-suggestion">b</target>'),
        version_1('<target state-qualifier="mt-suggestion">b</target>', 'approved="yes"'),
        version_1("<target>b</target>" + SUGGESTION.format("c")),
        version_1("<target>b</target>", 'mq:status="ManuallyConfirmed"'),
        version_1("<target>b</target>", 'm:confirmed="1" m:trans-origin="mt"'),
        version_2('state="reviewed" subState="attnflow:machine-translation"'),
        version_2('state="translated"'),
        memory('creationid="MT!" changeid="kim"'),
    ],
)
def test_what_a_person_has_written_or_reviewed_is_trained_on(path, content):
    path.write_text(content)
    assert outcomes(path) == [("a", "b")]


@pytest.mark.parametrize(
    "content",
    [
        version_1(),
        version_1("<target/>", 'approved="yes"'),
        version_1("<target/>", 'mq:status="ManuallyConfirmed"'),
        version_1("<target/>", 'm:confirmed="1"'),
        version_2(target=""),
        version_2('state="final"', "<target/>"),
    ],
)
def test_a_file_that_was_filled_in_gives_no_pairs(path, content):
    path.write_text(content)
    path.write_bytes(filled(path))
    assert outcomes(path) == ["fuzzy"]


@pytest.mark.parametrize("lock", ['mq:locked="locked"', 'm:locked="true"'])
def test_a_unit_that_a_tool_has_locked_is_not_filled_in(path, lock):
    path.write_text(version_1("<target/>", lock))
    assert filled(path) == path.read_bytes()


@pytest.mark.parametrize(
    "target",
    ["", "<target/>", f"""<target>{marks(('mid="1"', ""), ('mid="2"', ""))}</target>"""],
)
def test_trados_keeps_its_locked_segments_and_gets_drafts_in_the_others(path, target):
    segmented = marks(('mid="1"', "Brand."), ('mid="2"', "Go."))
    records = '<sdl:seg id="1" locked="true"/><sdl:seg id="2" conf="Translated" percent="100"/>'
    source = f"<source>Brand. Go.</source><seg-source>{segmented}</seg-source>"
    path.write_text(version_1(f"{target}<sdl:seg-defs>{records}</sdl:seg-defs>", source=source))
    path.write_bytes(filled(path))
    tree = etree.parse(path)
    assert [mark.text for mark in tree.iterfind(".//target/mrk")] == [None, "éGo."]
    assert [dict(record.attrib) for record in tree.iter("{*}seg")] == [
        {"id": "1", "locked": "true"},
        {"id": "2", "conf": "Draft", "origin": "mt", "origin-system": "attnflow"},
    ]
    assert outcomes(path) == ["untranslated", "fuzzy"]


@pytest.mark.parametrize(
    ("source_ids", "target_ids", "expected"),
    [
        (['mid="1"', 'mid="2"'], ['mid="2"', 'mid="1"'], [("A.", "X."), ("B.", "Y.")]),
        (["", ""], ["", ""], [("A. B.", "Y. X.")]),
        (['mid="0"', 'mid="1"'], ["", ""], [("A. B.", "Y. X.")]),
        (['mid="1"', 'mid="2"'], ['mid="2"', 'mid="3"'], [("A. B.", "Y. X.")]),
    ],
)
def test_reordered_segments_are_paired_by_id_or_else_read_whole(
    path, source_ids, target_ids, expected
):
    segmented = marks(*zip(source_ids, ["A.", "B."], strict=True))
    reordered = marks(*zip(target_ids, ["Y.", "X."], strict=True))
    source = f"<source>A. B.</source><seg-source>{segmented}</seg-source>"
    path.write_text(version_1(f"<target>{reordered}</target>", source=source))
    assert outcomes(path) == expected


def test_empty_segments_without_ids_are_filled_as_one_unit(path):
    source = f"<source>A. B.</source><seg-source>{marks(('', 'A.'), ('', 'B.'))}</seg-source>"
    path.write_text(version_1(f"<target>{marks(('', ''), ('', ''))}</target>", source=source))
    assert etree.fromstring(filled(path)).findtext(".//target") == "éA. B."


def concept(note="", **languages):
    """Each language has terms such as "boat" or, with a status, "boat/deprecated"."""
    sections = ""
    for language, terms in languages.items():
        groups = "".join(
            f"<tig><term>{term}</term>{STATUS.format(status)}</tig>"
            for term, _, status in (each.partition("/") for each in terms)
        )
        sections += f'<langSet xml:lang="{language}">{groups}</langSet>'
    return f"<termEntry>{note}{sections}</termEntry>\n"


def glossary(path, *concepts, direction=("en", "de")):
    path.write_text(f"<martif><text><body>\n{''.join(concepts)}</body></text></martif>")
    return read_glossary(str(path), [direction])


@pytest.mark.parametrize("name", ["terms.tbx", "terms.xml"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("status", ["notRecommended", "deprecatedTerm-admn-sts", "Forbidden", ""])
def test_the_concept_that_recommends_a_term_most_translates_it(tmp_path, name, order, status):
    ship = concept(en=["ship/preferred", f"boat/{status}", f"vessel/{status}"], de=["Schiff"])
    boat = concept(en=["boat/preferred"], de=["Kahn/Not recommended", "Boot"])
    terms = glossary(tmp_path / name, *[ship, boat][::order])
    assert terms == {"ship": "Schiff", "boat": "Boot", "vessel": "Schiff"}


def test_a_term_is_not_translated_by_a_concept_that_rejects_it_for_another(tmp_path):
    ship = concept(en=["ship", "boat/deprecated"], de=["Schiff"])
    assert glossary(tmp_path / "a.tbx", ship, concept(en=["boat"])) == {"ship": "Schiff"}
    assert outcomes(tmp_path / "a.tbx") == [("ship", "Schiff"), "obsolete", "missing_language"]


@pytest.mark.parametrize("direction", [("en", "de"), ("de", "en")])
@pytest.mark.parametrize(
    "note",
    [
        '<descrip type="Translation needed">No</descrip>',
        '<descripGrp><descrip type="doNotTranslate">true</descrip></descripGrp>',
    ],
)
def test_a_term_that_needs_no_translation_stays_as_it_is(tmp_path, note, direction):
    name = concept(note, en=["Red Dog/preferred", "RD/admitted"])
    terms = glossary(tmp_path / "a.tbx", name, direction=direction)
    assert terms == {"Red Dog": "Red Dog", "RD": "RD"}


def test_names_alone_do_not_make_a_term_base_one_of_another_language(tmp_path):
    name = concept('<descrip type="Translation needed">No</descrip>', en=["Red Dog"])
    with pytest.raises(InputError, match="no pairs of en and de"):
        glossary(tmp_path / "a.tbx", name, concept(en=["dog"], fr=["chien"]))


def test_a_term_past_the_limit_is_refused_with_its_line(tmp_path):
    with pytest.raises(InputError, match=r"a\.tbx:3: .* the limit is 400"):
        glossary(tmp_path / "a.tbx", concept(en=["a"], de=["b"]), concept(en=["c"], de=["d" * 401]))
    table = tmp_path / "a.tsv"
    table.write_text(f"en\tde\n{'a' * 201}\tb\n")
    with pytest.raises(InputError, match=r"a\.tsv:2: .* the limit is 200"):
        read_glossary(str(table), [("en", "de")])

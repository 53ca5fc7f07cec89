"""TMX, XLIFF and PO."""

import pytest

from attnflow import InputError


def tmx(*units, prolog=""):
    body = "".join(
        "<tu>"
        + "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit.items())
        + "</tu>\n"
        for unit in units
    )
    return f"{prolog}<tmx><body>{body}</body></tmx>"


def po(body, language="de", rule="n != 1"):
    header = f"Language: {language}\\nPlural-Forms: nplurals=6; plural={rule};\\n"
    return f'msgid ""\nmsgstr "{header}"\n\n{body}'


def test_inline_codes_go_and_placeholders_stay(read):
    source = '<bpt i="1">&lt;b></bpt>%s<ept i="1">&lt;/b></ept><ph type="lb"/><hi>{name}</hi>'
    memory = tmx({"de-AT": "\n  a\n  b\n", "EN_us": source}, {"en": "x", "fr": "y"})
    assert read({"a.tmx": memory}) == [("%s {name}", "a b", 1), ("missing_language", 2)]


def test_a_region_that_was_asked_for_is_not_replaced_by_another(read):
    memory = tmx({"en": "a", "zh-TW": "b", "zh": "c", "zh-CN": "d"}, {"en": "a", "zh-TW": "b"})
    assert read({"a.tmx": memory}, ("en", "zh-CN")) == [("a", "d", 1), ("missing_language", 2)]


@pytest.mark.parametrize(
    "files", [{"a.tmx": tmx({"es": "a", "fr": "b"})}, {"a.po": po('msgid "a"\nmsgstr "b"', "fr")}]
)
def test_a_file_in_other_languages_says_which(read, files):
    with pytest.raises(InputError, match=r"Its languages are: .*fr"):
        read(files)


def test_xliff_skips_unfinished_units_and_swaps_an_opposite_direction(read):
    xliff = """<xliff><file source-language="de" target-language="en-GB"><body>
      <trans-unit><source>a</source><alt-trans><target>guess</target></alt-trans></trans-unit>
      <trans-unit><source>b</source><target state="needs-review-translation">c</target></trans-unit>
      <trans-unit><source>d</source><target state="new">d</target></trans-unit>
      <trans-unit><source><g id="1">Katze</g><x id="2"/></source><target>cat</target></trans-unit>
    </body></file></xliff>"""
    outcomes = read({"a.xlf": xliff})
    assert outcomes == [("untranslated", 1), ("fuzzy", 2), ("untranslated", 3), ("cat", "Katze", 4)]


def test_xml_is_read_in_the_encoding_it_states_or_that_is_set(read):
    memory = tmx({"en": "a", "de": "Grüße"})
    stated = '<?xml version="1.0" encoding="ISO-8859-1"?>' + memory
    assert read({"a.tmx": stated.encode("latin-1")}) == [("a", "Grüße", 1)]
    assert read({"a.tmx": memory.encode("latin-1")}, encoding="latin-1") == [("a", "Grüße", 1)]
    with pytest.raises(InputError, match=r"a\.tmx:1: .*`encoding`"):
        read({"a.tmx": memory.encode("latin-1")})


def test_xml_loads_no_outside_entity_or_dtd(read, tmp_path):
    text, dtd = tmp_path / "outside.txt", tmp_path / "outside.dtd"
    text.write_text("fetched")
    dtd.write_text('<!ENTITY e "fetched">')
    for doctype in (
        f'[<!ENTITY e SYSTEM "{text.as_uri()}">]',
        f'[<!ENTITY % p SYSTEM "{dtd.as_uri()}"> %p;]',
        f'SYSTEM "{dtd.as_uri()}"',
    ):
        with pytest.raises(InputError, match="not defined"):
            read({"a.tmx": tmx({"en": "a &e;", "de": "b"}, prolog=f"<!DOCTYPE tmx {doctype}>")})


def test_xml_that_is_cut_too_deep_or_explosive_is_refused(read):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    for memory in (
        tmx({"en": "a", "de": "b"})[:-8],
        tmx({"en": "<hi>" * 300 + "</hi>" * 300, "de": "b"}),
        tmx({"en": "&e10;", "de": "b"}, prolog=f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{entities}]>'),
    ):
        with pytest.raises(InputError, match=r"a\.tmx:\d+: the XML is not valid"):
            read({"a.tmx": memory})


def test_po_skips_fuzzy_untranslated_and_obsolete_entries(read):
    body = '#, fuzzy\nmsgid "a"\nmsgstr "b"\n\nmsgid "c"\nmsgstr ""\n\n'
    body += 'msgctxt "x"\nmsgid "%s\\n"\n"cat"\nmsgstr "Katze"\n\n#~ msgid "d"\n#~ msgstr "e"\n'
    outcomes = read({"a.po": po(body)}, ("de", "en"))
    assert outcomes == [("fuzzy", 1), ("untranslated", 2), ("Katze", "%s cat", 3), ("obsolete", 4)]


def test_po_plurals_follow_the_catalogues_own_rule(read):
    body = 'msgid "day"\nmsgid_plural "days"\n'
    body += "".join(f'msgstr[{i}] "{x}"\n' for i, x in enumerate(["zero", "one", "two", "few"]))
    catalogue = po(body, "ar", "n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : 3")
    assert read({"a.po": catalogue}, ("en", "ar")) == [("day", "one", 1), ("days", "few", 1)]


def test_broken_po_is_reported_by_line(read):
    with pytest.raises(InputError, match=r"a\.po:5: "):
        read({"a.po": po('msgid "a"\nmessage "b"')})


def test_wmt_xml_gives_reference_a_wherever_it_stands_and_no_test_suite(read):
    def doc(attributes):
        refs = (f'<ref lang="de" translator="{t}"><seg id="1">{t}</seg></ref>' for t in "BA")
        return f'<doc {attributes}><src lang="en"><seg id="1">x</seg></src>{"".join(refs)}</doc>'

    suite = doc('testsuite="t"')
    items = read({"a.xml": f"<dataset>{doc('')}{suite}</dataset>"})
    assert items == [("x", "A", 1), ("test_suite", 2)]


@pytest.mark.parametrize(
    ("stated", "codec"),
    [
        ("UTF-16", "utf-16"),
        ("UTF-16BE", "utf-16be"),
        ("UTF-16LE", "utf-16le"),
        ("windows-1252", "utf-8-sig"),
        ("MacRoman", "macroman"),
    ],
)
def test_xml_is_read_by_its_declaration_or_its_byte_order_mark(read, stated, codec):
    memory = tmx({"en": "a", "de": "Grüße"}, prolog=f'<?xml version="1.0" encoding="{stated}"?>')
    assert read({"a.tmx": memory.encode(codec)}) == [("a", "Grüße", 1)]


@pytest.mark.parametrize(
    ("charset", "codec"),
    [
        (" charset=ISO-8859-1", "latin-1"),
        (" charset=macintosh", "macroman"),
        (" charset=CHARSET", "utf-8"),
    ],
)
def test_po_is_read_in_the_encoding_it_states(read, charset, codec):
    catalogue = po(f'"Content-Type: text/plain;{charset}\\n"\n\nmsgid "a"\nmsgstr "Grüße"')
    assert read({"a.po": catalogue.encode(codec)}) == [("a", "Grüße", 1)]


def test_a_file_that_is_not_in_the_encoding_it_states_is_refused_with_the_line(read):
    memory = tmx({"en": "a", "de": "Grüße"}, prolog='<?xml version="1.0" encoding="US-ASCII"?>\n')
    with pytest.raises(InputError, match=r"a\.tmx:2: byte 0xC3 is not valid here in US-ASCII"):
        read({"a.tmx": memory})
    catalogue = po('"Content-Type: text/plain; charset=ASCII\\n"\n\nmsgid "a"\nmsgstr "Grüße"')
    with pytest.raises(InputError, match=r"a\.po:7: byte 0xC3 is not valid here in ASCII"):
        read({"a.po": catalogue})

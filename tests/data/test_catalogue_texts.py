"""What a model is given for a catalogue's entry, and what is written from its translation."""

import re
from pathlib import Path

import polib
import pytest
from lxml import etree
from test_po_and_xliff import assert_msgfmt_accepts, model  # noqa: F401

from attnflow import InputError
from attnflow.data.catalogues import Translation, open_catalogue
from attnflow.data.readers import InputFile, read_pairs
from attnflow.data.source import Languages, ReadOptions
from attnflow.data.text.limits import MOST_COMBINING_MARKS

FRENCH = "nplurals=2; plural=(n > 1);"
WORDS = {"children", "woman", "wo", "man", "user", "name", "username", "exit"}


def count_pieces(word):
    return 1 if word.lower() in WORDS else (len(word) + 1) // 2


def po(*messages, language="de", rule="", charset="UTF-8"):
    header = [f"Language: {language}", f"Content-Type: text/plain; charset={charset}"]
    if rule:
        header.append(f"Plural-Forms: {rule}")
    entries = ['msgid ""\nmsgstr ""\n' + "".join(f'"{line}\\n"\n' for line in header)]
    for message in messages:
        if isinstance(message, str):
            entries.append(f'msgid "{message}"\nmsgstr ""\n')
        else:
            entries.append('msgid "{}"\nmsgid_plural "{}"\nmsgstr[0] ""\n'.format(*message))
    return "\n".join(entries)


def xliff(*sources, language="de"):
    units = "".join(
        f"<trans-unit><source>{text.replace('&', '&amp;')}</source></trans-unit>\n"
        for text in sources
    )
    return f'<xliff><file source-language="en" target-language="{language}">{units}</file></xliff>'


@pytest.fixture
def fill(tmp_path):
    """Fills a catalogue in. Gives the texts that the model got, and the translations written."""

    def fill(content, translate=str, language="de"):
        is_xliff = content.startswith("<")
        path = tmp_path / ("a.xlf" if is_xliff else "a.po")
        path.write_text(content)
        catalogue = open_catalogue(str(path), None, "utf-8")
        entries = catalogue.untranslated(language, count_pieces)
        translations = []
        for entry in entries:
            first = translate(entry.text)
            second_text = entry.second_try(first)
            translations.append(translate(second_text) if second_text else first)
        path.write_bytes(
            catalogue.filled([Translation(text, 1) for text in translations], language)
        )
        if is_xliff:
            written = [target.text for target in etree.parse(path).iter("target")]
        else:
            messages = polib.pofile(str(path))
            written = [t for each in messages for t in each.msgstr_plural.values() or [each.msgstr]]
        return [entry.text for entry in entries], written

    return fill


@pytest.mark.parametrize("catalogue", [po, xliff])
@pytest.mark.parametrize(
    ("source", "given", "translation", "written"),
    [
        ("A &dog runs.", "A dog runs.", "Ein Hund rennt.", "Ein Hun&d rennt."),
        ("A wo&man plays.", "A woman plays.", "Eine Frau spielt.", "&Eine Frau spielt."),
        ("A wo_man plays.", "A woman plays.", "Eine Frau macht Musik.", "Eine Frau _macht Musik."),
        ("A _boy jumps.", "A boy jumps.", "Ein Bub springt.", "Ein _Bub springt."),
        ("Two chi_ldren play.", "Two children play.", "Kinder spielen.", "Kinder spie_len."),
        ("E_xit", "Exit", "Beenden", "_Beenden"),
        ("~Open", "Open", "Öffnen", "~Öffnen"),
        ("O&K", "OK", "OK", "O&K"),
        ("&Save %s", "Save %s", "%s ablegen", "%s &ablegen"),
        ("Save && &Quit", "Save & Quit", "Sichern & Ende", "&Sichern && Ende"),
        ("Drag & &drop", "Drag & drop", "Ziehen & ablegen", "&Ziehen & ablegen"),
        ("&Open", "Open", "Ö&ffnen", "&Öffnen"),
        ("_Open...", "Open...", "開く...", "開く(_O)..."),
        ("開く(_O)", "開く", "Open", "_Open"),
    ],
)
def test_a_shortcut_mark_is_hidden_from_the_model_and_written_once(
    fill, catalogue, source, given, translation, written
):
    assert fill(catalogue(source), lambda _: translation) == ([given], [written])


@pytest.mark.parametrize(
    "text",
    [
        "Cats & dogs",
        "Our R&D team",
        "Tom &amp; Ann",
        "Set the user_name first.",
        "Set max_len to 3.",
        "Set JAVA_HOME first.",
        "Open my_notes.txt now.",
        "It is _very good_ indeed.",
        "Hello %(first_name)s and {last_name}",
        "See https://example.org/?a=1&b now.",
    ],
)
def test_a_sign_that_marks_no_shortcut_is_left_alone(fill, text):
    assert fill(po(text)) == ([text], [text])


@pytest.mark.parametrize(
    ("language", "rule", "message", "given"),
    [
        ("fr", FRENCH, ("One file", "%d files"), ["1 file", "2 files"]),
        ("fr", FRENCH, ("Cut this file?", "Cut {n} files?"), ["Cut 1 file?", "Cut 2 files?"]),
        ("fr", FRENCH, ("Yesterday", "%d days ago"), ["0 days ago", "2 days ago"]),
        ("ru", "", ("%d file", "%d files"), ["1 file", "2 files", "5 files"]),
        ("ru", "", ("Yesterday", "%s days ago"), ["21 days ago", "2 days ago", "5 days ago"]),
        (
            "ar",
            "",
            ("%(count)s file", "%(count)s files"),
            ["0 files", "1 file", "2 files", "3 files", "11 files", "100 files"],
        ),
        ("ja", "", ("One file", "%d files"), ["2 files"]),
        ("ja", "", ("%d file of 2 MB", "%d files of 2 MB"), ["3 files of 2 MB"]),
        ("ja", "", ("%s has %s file", "%s has %s files"), ["%s has 2 files"]),
        ("ja", "", ("%d of %d file", "%d of %d files"), ["%d of 2 files"]),
        ("ja", "", ("One file in %s", "%d files in %s"), ["2 files in %s"]),
    ],
)
def test_each_plural_form_is_translated_with_a_number_that_takes_it(
    fill, language, rule, message, given, tmp_path
):
    texts, written = fill(po(message, language=language, rule=rule), language=language)
    assert texts == given
    fields = re.compile(r"%\S+|\{n\}")
    assert all(fields.findall(form) == fields.findall(message[1]) for form in written)
    assert_msgfmt_accepts(tmp_path / "a.po")


def test_the_forms_that_a_model_gives_for_each_number_reach_the_file(fill):
    russian = {"1 file": "1 файл", "2 files": "2 файла", "5 files": "файлов: ５"}
    _, written = fill(po(("One file", "%d files"), language="ru"), russian.get, "ru")
    assert written == ["%d файл", "%d файла", "файлов: %d"]


def test_a_form_for_one_alone_needs_no_number(fill):
    assert fill(po(("One file", "%d files"))) == (["One file", "2 files"], ["One file", "%d files"])


@pytest.mark.parametrize("first_try", ["zwei Dateien in %s", "in %s 2 Dateien", "2 x 2 in %s"])
def test_a_translation_with_no_sound_place_for_the_count_is_made_again(fill, first_try):
    answers = {"2 files in %s": first_try, "%d files in %s": "%d Dateien in %s"}
    catalogue = po(("%d file in %s", "%d files in %s"), rule="nplurals=1; plural=0;")
    assert fill(catalogue, answers.get)[1] == ["%d Dateien in %s"]


def test_forms_of_another_rule_are_not_taken_for_the_languages_own(fill):
    translated = '\nmsgid "a"\nmsgid_plural "b"\nmsgstr[0] "x"\nmsgstr[1] "y"\n'
    with pytest.raises(InputError, match=r"a\.po:6: this entry has 2 plural forms"):
        fill(po(language="ar") + translated, language="ar")


@pytest.mark.parametrize(
    ("charset", "escaped"),
    [("UTF-8", r"Caf\303\251"), ("UTF-8", 'Caf\\xc3"\n"\\xa9'), ("ISO-8859-1", r"Caf\351")],
)
def test_escaped_bytes_are_read_in_the_files_charset(fill, charset, escaped, tmp_path):
    texts, _ = fill(po(rf"{escaped} \\351", charset=charset), lambda _: "Кафе")
    assert texts == [r"Café \351"]
    path = tmp_path / "a.po"
    path.write_text(path.read_text().replace("#, fuzzy\n", ""))
    pairs = read_pairs([InputFile(path, "a.po")], ReadOptions(), Languages("en", "de"))
    assert list(pairs) == [(r"Café \351", "Кафе", 1)]


@pytest.mark.parametrize("catalogue", [po, xliff])
@pytest.mark.parametrize(
    "keys",
    [
        ["menu.file.open", "cart.empty.title"],
        ["file_open", "cart_is_empty", "cancel"],
        ["FILE_OPEN", "ERR_404", "OK"],
        ["menuFileOpen", "cart-empty-title", "A sentence."],
    ],
)
def test_a_catalogue_of_keys_is_refused(command, catalogue, keys):
    path = Path("a.po" if catalogue is po else "a.xlf")
    path.write_text(catalogue(*keys))
    inspecting = command("inspect", path, "--source=en", "--target=de", status=2)
    translating = command("translate", "any-model", "-i", path, status=2)
    for output in (inspecting, translating):
        assert re.search(rf"{path}:\d: its (msgid|source)s are keys, such as {keys[0]}", output.err)


def test_a_few_identifiers_among_texts_are_no_keys(fill):
    texts = ["config.yaml", "max_len", "Open", "E_xit", "Save the file.", "cancel"]
    assert len(fill(po(*texts))[1]) == len(texts)


@pytest.mark.parametrize("catalogue", [po, xliff])
def test_a_file_in_another_language_is_refused_and_another_region_is_not(
    command, catalogue, request
):
    folder = request.getfixturevalue("model")
    path = Path("a.po" if catalogue is po else "a.xlf")
    for flags in ([], ["--target=de"], ["--to=de"]):
        path.write_text(catalogue("The dog.", language="fr"))
        error = command("translate", folder, "-i", path, "-o", path, *flags, status=2).err
        assert f"{path}: " in error and "to fr" in error
        assert path.read_text() == catalogue("The dog.", language="fr")
    path.write_text(catalogue("The dog.", language="de-Cyrl"))
    command("translate", folder, "-i", path, status=2)
    path.write_text(catalogue("The dog.", language="de_AT"))
    assert "Translated 1 text" in command("translate", folder, "-i", path, "--beam=1").err


@pytest.mark.parametrize("flag", ["--source=fr", "--target=fr"])
@pytest.mark.parametrize(
    "words", ["translate A", "evaluate --test a.tsv", "export --format ctranslate2 -o out"]
)
def test_every_command_refuses_a_language_that_the_model_lacks(command, words, flag, request):
    Path("a.tsv").write_text("The dog.\tDer Hund.\n")
    name, *rest = words.split()
    error = command(name, request.getfixturevalue("model"), *rest, flag, status=2).err
    assert "translates en to de, and not" in error


def test_a_text_past_a_limit_is_refused_with_its_file_and_line(command, request):
    folder = request.getfixturevalue("model")
    text = "a" + "\u0301" * (MOST_COMBINING_MARKS + 1)
    Path("a.po").write_text(po("The dog.", text))
    assert "a.po:9: " in command("translate", folder, "-i", "a.po", "--beam=1", status=2).err
    Path("a.txt").write_text(f"A.\nB.\n{text}\nC.\n")
    output = command("translate", folder, "-i", "a.txt", "--beam=1", status=2)
    assert "a.txt:3: " in output.err and output.out.count("\n") == 2

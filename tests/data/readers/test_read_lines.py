import bz2
import gzip
import io
import lzma
import subprocess
import sys

import pyarrow as pa
import pytest

from attnflow import InputError
from attnflow.data.readers import InputFile, decode_lines, read_lines
from attnflow.data.readers.text import MAX_LINE_CHARACTERS

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_carriage_return_inside_a_line_does_not_end_it(read, ending):
    files = {"a.en": f"a\rb{ending}c{ending}", "a.de": f"x{ending}y"}
    assert read(files) == [("a b", "x", 1), ("c", "y", 2)]


@pytest.mark.parametrize("separator", "\u2028\u2029\x85\f\v\x1c")
def test_unicode_separators_do_not_change_the_pairing(read, separator):
    files = {"a.en": f"a{separator}a\nb\nc\n", "a.de": f"x\ny\nz{separator}z\n"}
    assert read(files) == [("a a", "x", 1), ("b", "y", 2), ("c", "z z", 3)]


def test_blank_lines_keep_their_place(read):
    pairs = read({"a.en": "a\n\nc\nd\n", "a.de": "x\ny\n\nw\n"})
    assert pairs == [("a", "x", 1), ("", "y", 2), ("c", "", 3), ("d", "w", 4)]


def test_unequal_files_fail_naming_both_counts(read):
    with pytest.raises(InputError, match=r"a\.en has 1 lines but a\.de has 3"):
        read({"a.en": "a\n", "a.de": "x\n\nz\n"})


def test_surplus_blank_lines_at_the_end_do_no_harm(read):
    assert read({"a.en": "a\n\n \n", "a.de": "x"}) == [("a", "x", 1)]


def test_files_named_for_the_opposite_sides_are_swapped(read):
    assert read({"a.de": "x", "a.en": "a"}) == [("a", "x", 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16le", "utf-16be"])
def test_a_byte_order_mark_changes_nothing(encoding):
    stream = io.BytesIO("\ufeffGrüße\r\nzwei".encode(encoding))
    assert list(decode_lines(stream, "ref")) == ["Grüße", "zwei"]


def test_an_undecodable_byte_is_reported_with_file_line_and_setting():
    stream = io.BytesIO(b"good\n" * 30_000 + b"Gr\xfc\xdfe\n")
    with pytest.raises(InputError, match=r"ref\.de:30001: byte 0xFC.*`encoding`"):
        list(decode_lines(stream, "ref.de"))


def test_an_undecodable_byte_has_its_true_line_in_utf_16():
    stream = io.BytesIO("\ufeff上上\n上\n".encode("utf-16le") + b"\x00\xdc")  # 上 holds 0x0A
    with pytest.raises(InputError, match=r"a:3: byte 0x00 is not valid here in utf-16le"):
        list(decode_lines(stream, "a"))


class Pipe(io.BufferedIOBase):
    def __init__(self, content, size):
        self.pieces = (content[at : at + size] for at in range(0, len(content), size))

    def read1(self, size=-1):
        return next(self.pieces, b"")


@pytest.mark.parametrize("size", [1, 2, 3, 5, 7, 4096, 1 << 16])
@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("one\rtwo\rthree\r", ["one", "two", "three"]),
        ("a\rb\rc\nd\n", ["a b c", "d"]),
        ("a\r\r\nb\r\n", ["a", "b"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_lines_do_not_depend_on_how_a_pipe_cuts_the_text(text, lines, size, encoding):
    assert list(decode_lines(Pipe(text.encode(encoding), size), "a")) == lines


def test_a_file_without_line_feeds_ends_its_lines_at_carriage_returns(read):
    assert read({"a.en": "a\rb\r", "a.de": "x\ny\n"}) == [("a", "x", 1), ("b", "y", 2)]


@pytest.mark.parametrize("encoding", ["latin-1", "windows-1252", "utf-16le", "cp850", "utf-32-be"])
def test_another_encoding_is_a_setting(encoding):
    assert list(decode_lines(io.BytesIO("Grüße\n".encode(encoding)), "a", encoding)) == ["Grüße"]


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        ("one\ntwo\n".encode("utf-16le"), "utf-8", "zero bytes"),
        (b"one", "klingon", "unknown"),
        (b"x\n" + b"a" * (MAX_LINE_CHARACTERS + 1), "utf-8", "a:2: the line is longer"),
    ],
    ids=["unmarked-utf-16", "no-such-encoding", "long-line"],
)
def test_what_would_be_misread_is_refused(content, encoding, cause):
    with pytest.raises(InputError, match=cause):
        list(decode_lines(io.BytesIO(content), "a", encoding))


@pytest.mark.parametrize("first", ["", "I", "Hello"])
def test_each_typed_line_is_yielded_before_the_next_is_asked_for(first):
    typed = [f"{first}\n".encode(), b"second\n"]

    class Keyboard(io.BufferedIOBase):
        def read1(self, size=-1):
            return typed.pop(0)

    assert next(decode_lines(Keyboard(), "standard input")) == first
    assert typed == [b"second\n"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files_are_read_whole_or_refused(tmp_path, suffix):
    lines = [f"line {number}" for number in range(5000)]
    packed = PACKERS[suffix]("\n".join(lines).encode())
    file = InputFile(tmp_path / "bytes", f"a.en.{suffix}")
    file.path.write_bytes(packed)
    assert list(read_lines(file)) == lines
    file.path.write_bytes(packed[:-20])
    with pytest.raises(InputError, match=rf"a\.en\.{suffix}: it is cut short"):
        list(read_lines(file))


def test_sgml_is_paired_by_document_and_id(read):
    source = '<doc docid="a"><seg id="1">R&D < 5</seg></doc>\n<DOC docid=b><seg id=1>two</seg>'
    target = '<doc docid="b"><seg id="1">zwei</seg><doc docid="a"><seg id="1">F&amp;E</seg>'
    assert read({"s.sgm": source, "r.sgm": target}) == [("R&D < 5", "F&E", 1), ("two", "zwei", 2)]
    with pytest.raises(InputError, match="segment 1 of document 'b'"):
        read({"s.sgm": source, "r.sgm": target.replace('"b"', '"c"')})


def test_importing_the_readers_loads_no_format_library():
    code = "import sys, attnflow.data.readers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"babel", "ijson", "lxml", "openpyxl", "polib", "pyarrow"} & set(loaded)

"""Choose the reader for a file. Each format's library is imported when it is first needed."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ... import InputError
from ..source import DOCUMENTS, LABELS, Languages, ReadOptions, Roles
from .aligned import read_aligned_lines, read_sgml
from .joined import Reader, read_two_tables
from .plain import has_columns, read_documents, read_labelled
from .records import InputFile, Pair, Skipped
from .subtitles import TIMING, read_subtitles
from .text import document_lines
from .unpack import Document

FORMATS = {
    "lines": (),
    "labelled": (),
    "sgml": (".sgm", ".sgml"),
    "subtitles": (".srt", ".vtt"),
    "tsv": (".tsv", ".tab"),
    "csv": (".csv",),
    "xlsx": (".xlsx", ".xlsm"),
    "json": (".json",),
    "jsonl": (".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "tmx": (".tmx",),
    "xliff": (".xlf", ".xliff", ".xlf2", ".sdlxliff", ".mqxliff", ".mxliff"),
    "tbx": (".tbx",),
    "xml": (".xml",),
    "po": (".po", ".pot"),
}
FORMAT_OF_SUFFIX = {suffix: name for name, suffixes in FORMATS.items() for suffix in suffixes}
TABLES = {"tsv", "csv", "xlsx", "json", "jsonl", "parquet"}
# Raise a format's number when a file that it could read before gives other pairs.
REVISIONS = {
    "tmx": 3,
    "xliff": 3,
    "xml": 3,
    "tbx": 2,
    "po": 2,
    "subtitles": 2,
    "json": 2,
    "jsonl": 2,
}
UNSUPPORTED = (".xls", ".ods", ".numbers", ".doc", ".docx", ".pdf", ".mo", ".7z", ".rar")


def read_pairs(
    files: Sequence[InputFile], options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Stream one file that holds both sides, or a source file and a target file."""
    for documents in _documents([Document(file) for file in files], options, languages):
        for document in documents:
            if document.is_named_archive:
                raise InputError(f"{document.name}: it is an archive in an archive. Unpack it.")
        items: Iterator[Pair | Skipped]
        if len(documents) == 1:
            items = _reader(documents[0], options, languages)(documents[0], options, languages)
        else:
            items = _read_sides(documents, options, languages)
        for item in _in_range(items, options):
            if options.label_until and isinstance(item, Pair) and languages == LABELS:
                item = item._replace(target=item.target.partition(options.label_until)[0])
            yield item


def read_lines(file: InputFile, encoding: str = "utf-8") -> Iterator[str]:
    """Stream a text file's lines, through any compression."""
    return document_lines(single_document(file), encoding)


def single_document(file: InputFile) -> Document:
    """The file itself, or the one member of it if it is an archive."""
    document = Document(file)
    if document.is_named_archive and document.is_archive():
        from .members import only_member

        return only_member(document)
    return document


def read_one_side(file: InputFile, options: ReadOptions) -> Iterator[Pair | Skipped]:
    """Text of one language, as pairs that have yet to get their target."""
    lines = enumerate(read_lines(file, options.encoding), start=1)
    items = (Pair(line, "", at) if line.strip() else Skipped("empty", at) for at, line in lines)
    return _in_range(items, options)


def revision(names: Sequence[str], options: ReadOptions, languages: Languages) -> int:
    """Which version of the readers a stored result of these files must come from."""
    if isinstance(languages, Roles):  # nothing has changed for the other tasks
        return 1
    members = [options.member] if isinstance(options.member, str) else options.member
    documents = [Document(InputFile(Path(), name)) for name in members or names]
    if not options.format and any(d.is_named_archive or d.name[-1] in "*?]" for d in documents):
        return max(REVISIONS.values())  # as the names do not tell what is inside
    return max(REVISIONS.get(_format(document, options) or "", 1) for document in documents)


def _in_range(items: Iterator[Pair | Skipped], options: ReadOptions) -> Iterator[Pair | Skipped]:
    if options.lines is None:
        return items
    first, last = options.lines
    return (item for item in items if first <= item.line <= last)


def _documents(
    files: list[Document], options: ReadOptions, languages: Languages
) -> list[tuple[Document, ...]]:
    from .members import choose_members, only_member

    archives = [_is_archive(file, options) for file in files]
    if options.member and not any(archives):
        raise InputError(f"{files[0].name}: this is not an archive. Remove the source's `member`.")
    if len(files) == 1:
        return choose_members(files[0], options.member, languages) if archives[0] else [(files[0],)]
    if len(files) != 2:
        raise InputError(f"A source is one file, or one for each side, not {len(files)}.")
    patterns = options.member if isinstance(options.member, tuple) else [options.member] * 2
    sides = (
        only_member(file, pattern and pattern.replace("{lang}", language)) if is_archive else file
        for file, is_archive, pattern, language in zip(
            files, archives, patterns, languages, strict=True
        )
    )
    return [tuple(sides)]


def _is_archive(document: Document, options: ReadOptions) -> bool:
    # A workbook is a zip too.
    is_workbook = _format(document, options) == "xlsx" and document.suffix != ".zip"
    return not is_workbook and document.is_archive()


def _format(document: Document, options: ReadOptions) -> str | None:
    if options.format is not None and options.format not in FORMATS:
        raise InputError(
            f"{document.name}: the `format` {options.format!r} is unknown. "
            f"Choose from {', '.join(FORMATS)}."
        )
    if options.format is None and document.suffix in UNSUPPORTED:
        raise InputError(
            f"{document.name}: {document.suffix} files cannot be read. "
            "Save it as xlsx, CSV, TMX or plain text, in a zip if you wish."
        )
    return options.format or FORMAT_OF_SUFFIX.get(document.suffix)


def _reader(document: Document, options: ReadOptions, languages: Languages) -> Reader:
    is_table = options.columns or options.separator
    match _format(document, options):
        case "lines" | "subtitles" | None if languages == DOCUMENTS and not is_table:
            return read_documents
        case None if languages == LABELS and not (
            is_table or has_columns(document, options.encoding)
        ):
            return read_labelled
        case "labelled" if languages == LABELS:
            return read_labelled
        case "labelled":
            raise InputError(f"{document.name}: the `format` labelled is for `task: classify`.")
        case "tmx" | "tbx" | "xliff" | "xml" | "po" | "sgml" if isinstance(languages, Roles):
            raise InputError(
                f"{document.name}: this format is read only for translation. Give a table or plain "
                "text, or set the source's `format`."
            )
        case "lines" | "sgml" | "subtitles" as kind:
            raise InputError(
                f"{document.name}: a file of {kind} holds one side only. Give both files, as a "
                "pair of paths or with {lang} in the path."
            )
        case "tmx" | "tbx" | "xliff" | "xml":
            from .markup import read_xml

            return read_xml
        case "po":
            from .po import read_po

            return read_po
        case "xlsx":
            from .workbook import read_xlsx

            return read_xlsx
        case "parquet":
            from .parquet import read_parquet

            return read_parquet
        case "json" | "jsonl":
            from .json_records import read_json

            return read_json
        case _:
            from .delimited import read_delimited

            return read_delimited


def _read_sides(
    documents: Sequence[Document], options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    from .members import named_side

    source, target = documents
    if languages == DOCUMENTS:
        raise InputError(
            f"{source.name} and {target.name}: documents have one side. List each file as a "
            "source of its own, without {lang}."
        )
    if [named_side(document, languages) for document in documents] == [1, 0]:
        source, target = target, source  # a shell expands train.* to train.de, train.en
    formats = {_format(document, options) or "lines" for document in documents}
    if formats == {"lines"}:
        for document in () if options.format else documents:
            if any(map(TIMING.match, islice(document_lines(document, options.encoding), 10))):
                raise InputError(
                    f"{document.name}: these are subtitles. Set the source's `format` to subtitles."
                )
        return read_aligned_lines(source, target, options.encoding)
    if formats <= {"sgml", "xml"}:
        return read_sgml(source, target, options.encoding)
    if formats == {"subtitles"}:
        return read_subtitles(source, target, options.encoding)
    if formats <= TABLES:
        left, right = ((each, _reader(each, options, languages)) for each in (source, target))
        return read_two_tables(left, right, options)
    raise InputError(
        f"{source.name} and {target.name}: two files are read as the two sides of one corpus, so "
        "both must be plain lines, SGML, subtitles or tables. List files that hold both sides as "
        "separate sources, or set the source's `format`."
    )

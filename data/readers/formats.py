"""Choose the reader for a file. Each format's library is imported when it is first needed."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ... import InputError
from ..source import DOCUMENTS, LABELS, Languages, ReadOptions, Roles
from .aligned import read_aligned_lines, read_sgml
from .plain import has_columns, read_documents, read_labelled
from .records import InputFile, Pair, Skipped
from .subtitles import TIMING, read_subtitles
from .text import document_lines
from .two_tables import Reader, Table, read_two_tables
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
    """Stream the pairs of one file that holds both sides, or of a source and a target file."""
    label_until = options.label_until if languages == LABELS else None
    for documents in _document_groups([Document(file) for file in files], options, languages):
        for document in documents:
            if document.is_named_archive:
                raise InputError(f"{document.name}: it is an archive in an archive. Unpack it.")
        if len(documents) == 1:
            read = _choose_reader(documents[0], options, languages)
            items = read(documents[0], options, languages)
        else:
            items = _read_two_files(documents, options, languages)
        for item in _within_line_range(items, options):
            if label_until and isinstance(item, Pair):
                item = item._replace(target=item.target.partition(label_until)[0])
            yield item


def read_lines(file: InputFile, encoding: str = "utf-8") -> Iterator[str]:
    """Stream a text file's lines, through any compression."""
    return document_lines(single_document(file), encoding)


def single_document(file: InputFile) -> Document:
    """Return a file as a document to read: itself, or its one member if it is an archive."""
    document = Document(file)
    if document.is_named_archive and document.is_archive():
        from .members import only_member

        return only_member(document)
    return document


def read_one_side(file: InputFile, options: ReadOptions) -> Iterator[Pair | Skipped]:
    """Stream the lines of a monolingual file, as pairs with an empty target."""
    lines = enumerate(read_lines(file, options.encoding), start=1)
    items = (
        Pair(line, "", number) if line.strip() else Skipped("empty", number)
        for number, line in lines
    )
    return _within_line_range(items, options)


def revision(names: Sequence[str], options: ReadOptions, languages: Languages) -> int:
    """Return the version of the readers for files of these names, for use in a cache key.

    Each format has its own, so that a change to one reader leaves the other corpora unread. Shards
    name the pyarrow that wrote them, so reading again could cost a stopped run its checkpoint.
    """
    if isinstance(languages, Roles):  # REVISIONS counts changes to the reading of translations.
        return 1
    members = [options.member] if isinstance(options.member, str) else options.member
    documents = [Document(InputFile(Path(), name)) for name in members or names]
    if not options.format and any(map(_name_hides_format, documents)):
        return max(REVISIONS.values())
    formats = [_format_of(document, options) or "" for document in documents]
    return max(REVISIONS.get(name, 1) for name in formats)


def _name_hides_format(document: Document) -> bool:
    """Return whether a name is an archive's or ends in a wildcard, and so tells no format."""
    return document.is_named_archive or document.name.endswith(("*", "?", "]"))


def _within_line_range(
    items: Iterator[Pair | Skipped], options: ReadOptions
) -> Iterator[Pair | Skipped]:
    """Keep the items from the range that a source's `lines` gives, or all if it gives none."""
    if options.lines is None:
        return items
    first, last = options.lines
    return (item for item in items if first <= item.line <= last)


def _document_groups(
    files: list[Document], options: ReadOptions, languages: Languages
) -> list[tuple[Document, ...]]:
    """Return what to read from one or two files, with each archive replaced by its members.

    A group is one document that holds both sides, or a source document and a target document.
    """
    from .members import choose_members, only_member

    are_archives = [_is_archive(file, options) for file in files]
    if options.member and not any(are_archives):
        raise InputError(f"{files[0].name}: this is not an archive. Remove the source's `member`.")
    if len(files) == 1:
        if are_archives[0]:
            return choose_members(files[0], options.member, languages)
        return [(files[0],)]
    if len(files) != 2:
        raise InputError(f"A source is one file, or one for each side, not {len(files)}.")
    documents = []
    for side, file in enumerate(files):
        if not are_archives[side]:
            documents.append(file)
            continue
        pattern = options.member[side] if isinstance(options.member, tuple) else options.member
        if pattern:
            pattern = pattern.replace("{lang}", languages[side])
        documents.append(only_member(file, pattern))
    return [tuple(documents)]


def _is_archive(document: Document, options: ReadOptions) -> bool:
    """Return whether a file is a zip or tar archive. An xlsx workbook does not count as one."""
    is_workbook = _format_of(document, options) == "xlsx" and document.suffix != ".zip"
    return not is_workbook and document.is_archive()


def _format_of(document: Document, options: ReadOptions) -> str | None:
    """Return the format that is set, or else the one that a file's suffix tells, or else None.

    Raises InputError for a format that cannot be read.
    """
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


def _choose_reader(document: Document, options: ReadOptions, languages: Languages) -> Reader:
    """Return the function that reads a single file, by its format and by the task."""
    is_table = options.columns or options.separator
    match _format_of(document, options):
        case "lines" | "subtitles" | None if languages == DOCUMENTS and not is_table:
            return read_documents
        case None if (
            languages == LABELS and not is_table and not has_columns(document, options.encoding)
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
            from .xml_formats import read_xml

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


def _read_two_files(
    documents: Sequence[Document], options: ReadOptions, languages: Languages
) -> Iterator[Pair | Skipped]:
    """Stream the pairs of a source file and a target file, with the reader for their format."""
    from .members import named_side

    source, target = documents
    if languages == DOCUMENTS:
        raise InputError(
            f"{source.name} and {target.name}: documents have one side. List each file as a "
            "source of its own, without {lang}."
        )
    if named_side(source, languages) == 1 and named_side(target, languages) == 0:
        source, target = target, source  # A shell expands train.* to train.de, train.en.
    formats = {_format_of(document, options) or "lines" for document in documents}
    if formats == {"lines"}:
        if not options.format:
            for document in documents:
                _refuse_subtitles(document, options.encoding)
        return read_aligned_lines(source, target, options.encoding)
    if formats <= {"sgml", "xml"}:
        return read_sgml(source, target, options.encoding)
    if formats == {"subtitles"}:
        return read_subtitles(source, target, options.encoding)
    if formats <= TABLES:
        source_table = Table(source, _choose_reader(source, options, languages))
        target_table = Table(target, _choose_reader(target, options, languages))
        return read_two_tables(source_table, target_table, options)
    raise InputError(
        f"{source.name} and {target.name}: two files are read as the two sides of one corpus, so "
        "both must be plain lines, SGML, subtitles or tables. List files that hold both sides as "
        "separate sources, or set the source's `format`."
    )


def _refuse_subtitles(document: Document, encoding: str) -> None:
    """Raise InputError if a file that is named as plain text starts like subtitles."""
    first_lines = islice(document_lines(document, encoding), 10)
    if any(TIMING.match(line) for line in first_lines):
        raise InputError(
            f"{document.name}: these are subtitles. Set the source's `format` to subtitles."
        )

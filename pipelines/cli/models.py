"""translate, summarize, classify, fill and generate: the commands that use a model."""

import gc
import os
import sys
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from ... import InputError
from ...data.text.languages import UNKNOWN, serves
from ..console.terminal import Terminal, plural
from .lines import count_lines, lines_of, output_to
from .prediction import predict_locally, predict_on_ray

if TYPE_CHECKING:
    from ...data.catalogues import Catalogue


def translate(arguments: Namespace) -> None:
    """Translate lines of text, or fill in a PO or XLIFF file."""
    from ...data.catalogues import open_catalogue

    name, is_file = arguments.input, arguments.input not in (None, "-") and not arguments.texts
    if is_file and (catalogue := open_catalogue(name, arguments.format, arguments.encoding)):
        _fill(catalogue, name, arguments)
    elif arguments.format in (None, "lines"):
        answer(arguments)
    else:
        raise InputError(f"--format {arguments.format} needs a file. Give it with -i.")


def _fill(catalogue: "Catalogue", name: str, arguments: Namespace) -> None:
    """Translate what a PO or XLIFF file lacks, and write the whole file."""
    if arguments.n_best:
        raise InputError(f"{name} has room for one translation of an entry, and not for --n-best.")
    arguments.source = arguments.source or catalogue.source or None
    arguments.target = arguments.target or catalogue.target or None
    with output_to(arguments.output) as output:
        model = _load_for_catalogue(catalogue, name, arguments)

        def count_pieces(word: str) -> int:
            return len(model.tokenizer.encode([word])[0]) - 1  # without the end token

        def translated(texts: list[str], lines: list[int]) -> list[str]:
            return _translate_entries(model, texts, lines, name, on_ray=arguments.ray)

        entries = catalogue.untranslated(model.target, count_pieces)
        lines = [entry.line for entry in entries]
        translations = translated([entry.text for entry in entries], lines)
        second_tries = {}
        for index, entry in enumerate(entries):
            if text := entry.second_try(translations[index]):
                second_tries[index] = text
                Terminal().warn(
                    f"{name}:{entry.line}: the translation of {entry.text!r} has no place for the "
                    "count, so this plural form is translated without a number. Check its grammar."
                )
        second_lines = [lines[index] for index in second_tries]
        second_translations = translated(list(second_tries.values()), second_lines)
        for index, translation in zip(second_tries, second_translations, strict=True):
            translations[index] = translation
        output.write(catalogue.filled(translations, model.target))
    Terminal().say(f"Translated {plural(len(entries), 'text')}, and marked them for review.")


def _load_for_catalogue(catalogue: "Catalogue", name: str, arguments: Namespace) -> Any:
    """The model, which must translate between the languages that the file states."""
    from ...model.vocabulary.directions import LanguageRefused

    try:
        model = _load(arguments)
    except LanguageRefused as error:
        raise InputError(f"{name}: {error}") from None
    stated = {"from": catalogue.source, "to": catalogue.target}
    asked = " ".join(f"{word} {language}" for word, language in stated.items() if language)
    # A flag may have chosen other languages than the file's.
    for own, wanted in ((model.source, catalogue.source), (model.target, catalogue.target)):
        if wanted and own != UNKNOWN and not serves(own, wanted):
            raise InputError(
                f"{name}: it is to be translated {asked}, and not from {model.source} to "
                f"{model.target}. Use a model of its languages, or correct those that it states."
            )
    return model.using(replace(model.decode, keep_placeholders=True))


def _translate_entries(
    model: Any, texts: list[str], lines: list[int], name: str, on_ray: bool
) -> list[str]:
    """A translation of each text. `lines` says where each stands in the file, for warnings."""
    if not texts:
        return []
    terminal = Terminal()
    predict = predict_on_ray if on_ray else predict_locally
    translations: list[str] = []
    with terminal.progress("translate") as advance:
        for n_best, remarks, refusal in predict(model, 1, iter(texts)):
            for number, cause in remarks:
                terminal.warn(f"{name}:{lines[len(translations) + number - 1]}: {cause}.")
            translations += [best.text for best, *_ in n_best]
            if refusal:
                raise InputError(f"{name}:{lines[len(translations)]}: {refusal}.")
            advance(len(translations), len(texts), f"{len(translations):,} texts")
    return translations


def answer(arguments: Namespace) -> None:
    """One line for each line that is read, or for each text on the command line."""
    name = arguments.input if arguments.input not in (None, "-") else None
    texts, terminal = getattr(arguments, "texts", []), Terminal()
    if texts and arguments.input:
        raise InputError("Give texts or --input, not both.")
    for text in filter(os.path.isfile, texts):
        if "." in text or "/" in text:
            raise InputError(
                f"{text} is a file. To read it, give -i before it. To take its name as the text, "
                "give that on standard input."
            )
        terminal.warn(f"{text} is taken as a text. To read that file, give -i before it.")
    lines = iter(texts) if texts else lines_of(name, arguments.encoding)
    typed = bool(texts) or (name is None and sys.stdin.isatty())
    if name is None and not texts:  # a thread reads it, and Python would abort at exit to close it
        sys.stdin.detach()  # type: ignore[union-attr]
    place = "text " if texts else f"{name or 'standard input'}:"
    with output_to(arguments.output) as output:
        work = predict_on_ray if getattr(arguments, "ray", False) else predict_locally
        results = work(_load(arguments), arguments.n_best or 1, lines)
        # A bar would get in the way of typing, or of answers on the same screen.
        watched = typed or output.isatty()
        with nullcontext(None) if watched else terminal.progress(arguments.command) as advance:
            done, total = 0, cache(partial(count_lines, name, arguments.encoding))
            for n_best, remarks, refusal in results:
                for number, cause in remarks:
                    terminal.warn(f"{place}{done + number}: {cause}.")
                for done, best in enumerate(n_best, start=done + 1):  # noqa: B020
                    listed = (f"{done}\t{each.score:.4f}\t{each.text}" for each in best)
                    text = "\n".join(listed) if arguments.n_best else best[0].text
                    output.write(f"{text}\n".encode())
                output.flush()
                if refusal:
                    raise InputError(f"{place}{done + 1}: {refusal}.")
                if advance:
                    advance(done, total(), f"{done:,} lines")


def generate(arguments: Namespace) -> None:
    """The prompt, and then its continuation as it is written."""
    model, prompt = _load(arguments), arguments.prompt
    if prompt == "-":
        prompt = "\n".join(lines_of(None, "utf-8"))
    print(prompt, end="")
    for piece in model.stream(prompt):
        print(piece, end="", flush=True)
    print()


def _load(arguments: Namespace) -> Any:
    """The model, with the decoding settings that flags of the same name give."""
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # or a busy machine slows PyTorch tenfold
    gc.disable()  # it would spend half a second on the objects that importing PyTorch makes
    from ..api import load_for
    from ..models.references import is_export

    flags = {key: value for key, value in vars(arguments).items() if value is not None}
    if flags.get("ray") and is_export(arguments.model):
        raise InputError("--ray cannot use a CTranslate2 export. Give the model it was made from.")
    references = [arguments.model, *flags.get("ensemble", [])]
    device = "cpu" if flags.get("ray") else None
    model = load_for(
        arguments.command,
        references,
        device,
        arguments.trust_code,
        flags.get("source"),
        flags.get("to") or flags.get("target"),
        flags.pop("glossary", None),
    )
    if to := flags.get("to"):  # unlike --target, it is refused where it cannot be followed
        model = model.between(flags.get("source") if model.directions else None, to)
    gc.freeze()
    gc.enable()
    given = {key.name: flags[key.name] for key in fields(model.decode) if key.name in flags}
    if flags.get("sample") or given.keys() & {"top_k", "top_p"}:
        given.setdefault("temperature", model.decode.temperature or 1.0)
    try:
        return model.using(replace(model.decode, **given))
    except ValueError as error:
        raise InputError(f"{error}.") from None

"""translate, summarize, classify, fill and generate: the commands that use a model."""

import gc
import json
import os
import sys
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from ... import InputError
from ...data.text.languages import UNKNOWN, serves
from ...model.prediction import Prediction, Problem
from ..console.terminal import Terminal, plural
from .lines import count_lines, lines_of, output_to
from .prediction import predict_locally, predict_on_ray

if TYPE_CHECKING:
    from ...data.catalogues import Catalogue, Translation


def translate(arguments: Namespace) -> None:
    """Translate lines of text, or fill in a PO or XLIFF file."""
    from ...data.catalogues import open_catalogue

    catalogue = None
    if arguments.input not in (None, "-") and not arguments.texts:
        catalogue = open_catalogue(arguments.input, arguments.format, arguments.encoding)
    if catalogue:
        _fill_catalogue(catalogue, arguments.input, arguments)
    elif arguments.format in (None, "lines"):
        answer(arguments)
    else:
        raise InputError(f"--format {arguments.format} needs a file. Give it with -i.")


def _fill_catalogue(catalogue: "Catalogue", name: str, arguments: Namespace) -> None:
    """Translate what a PO or XLIFF file lacks, and write the whole file."""
    if arguments.n_best:
        raise InputError(f"{name} has room for one translation of an entry, and not for --n-best.")
    if arguments.json:
        raise InputError(f"{name} is written in its own format. --json is for lines of text.")
    arguments.source = arguments.source or catalogue.source or None
    arguments.target = arguments.target or catalogue.target or None
    with output_to(arguments.output) as output:
        model = _load_for_catalogue(catalogue, name, arguments)

        def count_pieces(word: str) -> int:
            return len(model.tokenizer.encode([word])[0]) - 1  # without the end token

        translate_texts = partial(_translate_entries, model, name, arguments.ray)
        entries = catalogue.untranslated(model.target, count_pieces)
        lines = [entry.line for entry in entries]
        translations = translate_texts([entry.text for entry in entries], lines)
        second_tries = {}
        for index, entry in enumerate(entries):
            if text := entry.second_try(translations[index].text):
                second_tries[index] = text
                Terminal().warn(
                    f"{name}:{entry.line}: the translation of {entry.text!r} has no place for the "
                    "count, so this plural form is translated without a number. Check its grammar."
                )
        second_lines = [lines[index] for index in second_tries]
        second_translations = translate_texts(list(second_tries.values()), second_lines)
        for index, translation in zip(second_tries, second_translations, strict=True):
            translations[index] = translation
        output.write(catalogue.filled(translations, model.target))
    Terminal().say(f"Translated {plural(len(entries), 'text')}, and marked them for review.")


def _load_for_catalogue(catalogue: "Catalogue", name: str, arguments: Namespace) -> Any:
    """Load the model, and refuse it unless it translates between the file's languages."""
    from ...model.vocabulary.directions import LanguageRefused

    try:
        model = _load(arguments)
    except LanguageRefused as error:
        raise InputError(f"{name}: {error}") from None
    stated = {"from": catalogue.source, "to": catalogue.target}
    asked = " ".join(f"{word} {language}" for word, language in stated.items() if language)
    # A flag may have chosen other languages than the file's.
    for language, wanted in ((model.source, catalogue.source), (model.target, catalogue.target)):
        if wanted and language != UNKNOWN and not serves(language, wanted):
            raise InputError(
                f"{name}: it is to be translated {asked}, and not from {model.source} to "
                f"{model.target}. Use a model of its languages, or correct those that it states."
            )
    return model.using(replace(model.decode, keep_placeholders=True))


def _translate_entries(
    model: Any, name: str, on_ray: bool, texts: list[str], lines: list[int]
) -> "list[Translation]":
    """Return a translation of each text, and print its problems with its line in the file."""
    from ...data.catalogues import Translation

    if not texts:
        return []
    terminal = Terminal()
    predict = predict_on_ray if on_ray else predict_locally
    translations: list[Translation] = []
    with terminal.progress("translate") as advance:
        for predictions, refusal in predict(model, 1, iter(texts)):
            for prediction in predictions:
                _print_problems(terminal, f"{name}:{lines[len(translations)]}", prediction.problems)
                translations.append(Translation(prediction.text, prediction.confidence))
            if refusal:
                raise InputError(f"{name}:{lines[len(translations)]}: {refusal}.")
            advance(len(translations), len(texts), f"{len(translations):,} texts")
    return translations


def answer(arguments: Namespace) -> None:
    """Write the model's answer to each line that is read, or to each text on the command line."""
    if arguments.json and arguments.n_best:
        raise InputError("--json prints the best answer alone. Give --json or --n-best, not both.")
    name = arguments.input if arguments.input not in (None, "-") else None
    texts = arguments.texts
    terminal = Terminal()
    _check_texts(arguments, terminal)
    lines = iter(texts) if texts else lines_of(name, arguments.encoding)
    is_typed = bool(texts) or (name is None and sys.stdin.isatty())
    if name is None and not texts:  # A thread reads it, and Python would abort at exit to close it.
        sys.stdin.detach()  # type: ignore[union-attr]
    place = "text " if texts else f"{name or 'standard input'}:"
    total = cache(partial(count_lines, name, arguments.encoding))
    with output_to(arguments.output) as output:
        predict = predict_on_ray if getattr(arguments, "ray", False) else predict_locally
        results = predict(_load(arguments), arguments.n_best or 1, lines)
        # A bar would get in the way of typing, or of answers on the same screen.
        is_watched = is_typed or output.isatty()
        with nullcontext(None) if is_watched else terminal.progress(arguments.command) as advance:
            done = 0
            for predictions, refusal in results:
                for prediction in predictions:
                    done += 1
                    _print_problems(terminal, f"{place}{done}", prediction.problems)
                    output.write(f"{_format_answer(prediction, done, arguments)}\n".encode())
                output.flush()
                if refusal:
                    raise InputError(f"{place}{done + 1}: {refusal}.")
                if advance:
                    advance(done, total(), f"{done:,} lines")


def _check_texts(arguments: Namespace, terminal: Terminal) -> None:
    """Refuse texts on the command line beside `--input`, and those that are meant as files."""
    if arguments.texts and arguments.input:
        raise InputError("Give texts or --input, not both.")
    for text in filter(os.path.isfile, arguments.texts):
        if "." in text or "/" in text:
            raise InputError(
                f"{text} is a file. To read it, give -i before it. To take its name as the text, "
                "give that on standard input."
            )
        terminal.warn(f"{text} is taken as a text. To read that file, give -i before it.")


def _format_answer(prediction: Prediction, number: int, arguments: Namespace) -> str:
    """Return the output for one line: its answer, a JSON object, or the rows of `--n-best`."""
    if arguments.json:
        return json.dumps(prediction.as_json(), ensure_ascii=False)
    if arguments.n_best:
        return "\n".join(f"{number}\t{score:.4f}\t{text}" for text, score in prediction.answers)
    return prediction.text


def _print_problems(terminal: Terminal, place: str, problems: list[Problem]) -> None:
    """Print a text's problems on standard error, each after the place of that text."""
    for message in sorted(problem.message for problem in problems):
        terminal.warn(f"{place}: {message}.")


def generate(arguments: Namespace) -> None:
    """Print the prompt, and then its continuation as a language model writes it."""
    model = _load(arguments)
    prompt = arguments.prompt
    if prompt == "-":
        prompt = "\n".join(lines_of(None, "utf-8"))
    pieces, problems = model.stream_with_problems(prompt)
    _print_problems(Terminal(), "the prompt", problems)
    print(prompt, end="")
    for piece in pieces:
        print(piece, end="", flush=True)
    print()


def _load(arguments: Namespace) -> Any:
    """Load the command's model, with the decoding settings that flags of the same name give."""
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # or a busy machine slows PyTorch tenfold
    gc.disable()  # It would spend half a second on the objects that importing PyTorch makes.
    from ..api import load_for

    flags = {key: value for key, value in vars(arguments).items() if value is not None}
    model = load_for(
        arguments.command,
        [arguments.model, *flags.get("ensemble", [])],
        "cpu" if flags.get("ray") else None,
        arguments.trust_code,
        flags.get("source"),
        flags.get("to") or flags.get("target"),
        flags.pop("glossary", None),
    )
    if flags.get("ray"):  # A model that cannot travel is refused before Ray starts.
        model = model.on("cpu")
    if to := flags.get("to"):  # Unlike --target, it is refused where it cannot be followed.
        model = model.between(flags.get("source") if model.directions else None, to)
    gc.freeze()
    gc.enable()
    changes = {
        field.name: flags[field.name] for field in fields(model.decode) if field.name in flags
    }
    if flags.get("sample") or changes.keys() & {"top_k", "top_p"}:
        changes.setdefault("temperature", model.decode.temperature or 1.0)
    try:
        return model.using(replace(model.decode, **changes))
    except ValueError as error:
        raise InputError(f"{error}.") from None

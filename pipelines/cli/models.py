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
from ..terminal import Terminal, plural
from .lines import count_lines, lines_of, output_to
from .prediction import predict_locally, predict_on_ray, warn_of_languages

if TYPE_CHECKING:
    from ...data.catalogues import Catalogue


def translate(arguments: Namespace) -> None:
    from ...data.catalogues import open_catalogue

    name, is_file = arguments.input, arguments.input not in (None, "-") and not arguments.texts
    if is_file and (catalogue := open_catalogue(name, arguments.format, arguments.encoding)):
        _fill(catalogue, name, arguments)
    elif arguments.format in (None, "lines"):
        answer(arguments)
    else:
        raise InputError(f"--format {arguments.format} needs a file. Give it with -i.")


def _fill(catalogue: "Catalogue", name: str, arguments: Namespace) -> None:
    if arguments.n_best:
        raise InputError(f"{name} has room for one translation of an entry, and not for --n-best.")
    arguments.source = arguments.source or catalogue.source or None
    arguments.target = arguments.target or catalogue.target.partition("@")[0] or None
    terminal, translations = Terminal(), list[str]()
    work = predict_on_ray if arguments.ray else predict_locally
    with output_to(arguments.output) as output:
        model = _load(arguments)
        model = model.using(replace(model.decode, keep_placeholders=True))
        entries = catalogue.untranslated(model.target)
        with terminal.progress("translate") as advance:
            for n_best, remarks in work(model, 1, (entry.text for entry in entries)):
                for number, cause in remarks:
                    entry = entries[len(translations) + number - 1]
                    terminal.warn(f"{name}:{entry.line}: {cause}.")
                translations += [best.text for best, *_ in n_best]
                advance(len(translations), len(entries), f"{len(translations):,} texts")
        output.write(catalogue.filled(translations, model.target))
    terminal.say(f"Translated {plural(len(entries), 'text')}, and marked them for review.")


def answer(arguments: Namespace) -> None:
    """One line for each line that is read, or for each text on the command line."""
    name = arguments.input if arguments.input not in (None, "-") else None
    texts, terminal = getattr(arguments, "texts", []), Terminal()
    if texts and arguments.input:
        raise InputError("Give texts or --input, not both.")
    for text in filter(os.path.isfile, texts):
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
            for n_best, remarks in results:
                for number, cause in remarks:
                    terminal.warn(f"{place}{done + number}: {cause}.")
                for done, best in enumerate(n_best, start=done + 1):  # noqa: B020
                    listed = (f"{done}\t{each.score:.4f}\t{each.text}" for each in best)
                    text = "\n".join(listed) if arguments.n_best else best[0].text
                    output.write(f"{text}\n".encode())
                output.flush()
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
    from ..references import is_export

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
    warn_of_languages(model, arguments.model, arguments)
    given = {key.name: flags[key.name] for key in fields(model.decode) if key.name in flags}
    if flags.get("sample") or given.keys() & {"top_k", "top_p"}:
        given.setdefault("temperature", model.decode.temperature or 1.0)
    try:
        return model.using(replace(model.decode, **given))
    except ValueError as error:
        raise InputError(f"{error}.") from None

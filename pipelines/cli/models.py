"""translate, summarize, classify, fill and generate: the commands that use a model."""

import gc
import os
import sys
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import cache, partial
from typing import Any

from ... import InputError
from ..terminal import Terminal
from .lines import count_lines, lines_of, output_to
from .translation import here, on_ray, warn_of_languages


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
        work = on_ray if getattr(arguments, "ray", False) else here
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
        flags.get("target"),
    )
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
